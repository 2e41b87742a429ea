//! The product of two matrices of [pairs](super::pairs) on one thread, by Intel's matrix unit.
//!
//! It is blocked as any other product is. Its micro-kernel keeps a square of four tiles as accumulators, and reads two
//! tiles of each factor for every four products. Both factors are packed with their terms padded to whole tiles. A sum
//! starts from its base and takes its terms in order, so no cut of the work changes its bits.

use super::blocked::{LEFT_BYTES, reserve, with_packing_room};
use super::pack::pack;
use super::product::Output;
use super::tile::{Base, Target};
use super::{Matrix, Pieces};
use crate::simd::amx::{SIDE, Tiles};

/// The rows and columns of the micro-kernel's square.
const SQUARE: usize = 2 * SIDE;
/// The pairs that are summed at once. A panel of this depth takes 32 KiB, and so stays in the first-level cache.
const DEPTH: usize = 256;

/// # Safety
///
/// As for [`product_into`](super::product::product_into). The scale must be one.
pub(super) unsafe fn product(out: Output<f32>, a: Matrix<'_, f32>, b: Matrix<'_, f32>) {
    debug_assert_eq!(out.scale, 1.0);
    let tiles = Tiles::configure();
    let rows_per_block = LEFT_BYTES / size_of::<f32>() / a.cols.clamp(SIDE, DEPTH);
    with_packing_room(|[panel_room, left_room]| {
        for rows in Pieces::new(a.rows, rows_per_block, SQUARE).iter() {
            for terms in Pieces::new(a.cols, DEPTH, SIDE).iter() {
                let depth = terms.len().next_multiple_of(SIDE);
                // An odd number of cache lines per row spreads the rows over all cache sets.
                let step = ((depth / SIDE) | 1) * SIDE;
                // The rows and columns past the end hold whatever was there, and their results are not stored.
                let left = reserve::<f32>(left_room, rows.len().next_multiple_of(SQUARE) * step * size_of::<f32>());
                let panel = reserve::<f32>(panel_room, depth * SQUARE * size_of::<f32>());
                pack(left, step, a.block(rows.clone(), terms.clone()));
                panel[terms.len() * SQUARE..depth * SQUARE].fill(0.0);
                for col in (0..b.cols).step_by(SQUARE) {
                    let cols = col..b.cols.min(col + SQUARE);
                    pack(panel, SQUARE, b.block(terms.clone(), cols.clone()));
                    for row in (0..rows.len()).step_by(SQUARE) {
                        let factors = Factors { left: &left[row * step..][..SQUARE * step], step, panel, depth };
                        let target = out.at(rows.start + row).term(terms.start == 0).right(col);
                        // SAFETY: the target is a block of `out`.
                        unsafe { factors.add_to(&tiles, target, SQUARE.min(rows.len() - row), cols.len()) };
                    }
                }
            }
        }
    });
}

/// The packed factors of one square, with `depth` pairs in each sum.
struct Factors<'a> {
    left: &'a [f32],
    step: usize,
    panel: &'a [f32],
    depth: usize,
}

impl Factors<'_> {
    /// Gives so many rows and columns of the square to `target`, which must have them.
    unsafe fn add_to(&self, tiles: &Tiles, target: Target<'_, f32>, rows: usize, cols: usize) {
        let step = target.starts.of(1);
        let base = target.base.of(target.data);
        let base_step = if matches!(target.base, Base::Target) { step } else { 0 };
        // SAFETY: the caller vouches for the base and the target, and only a whole square is read or written there.
        unsafe {
            if rows == SQUARE && cols == SQUARE {
                return self.multiply(tiles, (base, base_step), (target.data, step));
            }
            let mut square = [0.0; SQUARE * SQUARE];
            let square = square.as_mut_ptr();
            (0..rows).for_each(|row| square.add(row * SQUARE).copy_from(base.add(row * base_step), cols));
            self.multiply(tiles, (square, SQUARE), (square, SQUARE));
            (0..rows).for_each(|row| square.add(row * SQUARE).copy_to(target.data.add(row * step), cols));
        }
    }

    /// Sets the square at `to` to the one at `from` plus the product. Each comes with the distance of its rows.
    #[inline(always)]
    unsafe fn multiply(&self, tiles: &Tiles, (from, from_step): (*const f32, usize), (to, to_step): (*mut f32, usize)) {
        // SAFETY: the caller vouches for the squares, and the factors are padded to whole tiles.
        unsafe {
            tiles.load::<0, true>(from, from_step);
            tiles.load::<1, true>(from.add(SIDE), from_step);
            tiles.load::<2, true>(from.add(SIDE * from_step), from_step);
            tiles.load::<3, true>(from.add(SIDE * from_step + SIDE), from_step);
            for term in (0..self.depth).step_by(SIDE) {
                let left = self.left.as_ptr().add(term);
                let right = self.panel.as_ptr().add(term * SQUARE);
                tiles.load::<4, true>(left, self.step);
                tiles.load::<6, false>(right, SQUARE);
                tiles.add_product::<0, 4, 6>();
                tiles.load::<7, false>(right.add(SIDE), SQUARE);
                tiles.add_product::<1, 4, 7>();
                tiles.load::<5, true>(left.add(SIDE * self.step), self.step);
                tiles.add_product::<2, 5, 6>();
                tiles.add_product::<3, 5, 7>();
            }
            tiles.store::<0>(to, to_step);
            tiles.store::<1>(to.add(SIDE), to_step);
            tiles.store::<2>(to.add(SIDE * to_step), to_step);
            tiles.store::<3>(to.add(SIDE * to_step + SIDE), to_step);
        }
    }
}
