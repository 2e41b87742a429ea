//! Cache blocking: the loops around the micro-kernel, for a product on one thread.
//!
//! A block of the left factor stays in the second-level cache while the panels of the right factor pass by. Either is
//! packed into a buffer first, unless it is as quick to read where it lies.

use std::cell::RefCell;

use bytemuck::Pod;

use super::kept::Packed;
use super::pack::pack;
use super::product::Output;
use super::tile::{self, Left, Panel, Starts, TILE_ROWS, Target};
use super::{Matrix, Pieces};
use crate::Real;
use crate::simd::prefetch;

/// The terms that are summed in registers at once, `kc` in BLIS. More would store the result less often, but make a
/// panel outgrow the cache. Summing in such blocks also bounds the rounding error.
pub(crate) const DEPTH: usize = 384;
/// Terms are cut at multiples of the widest vector, so a block may be up to this much deeper than [`DEPTH`].
const TERM_UNIT: usize = 16;
/// The bytes of a block of the left factor. With a panel, they fill a second-level cache of 512 KiB. A smaller block
/// would have the right factor packed more often.
pub(super) const LEFT_BYTES: usize = 400 << 10;
/// The bytes of the largest panel, whose rows are four vectors of 64 bytes.
const PANEL_BYTES: usize = (DEPTH + TERM_UNIT) * 4 * 64;

/// Panels that are packed already need no tall block to repay that. A block with this many rows for each of a panel's
/// columns hides their reading, and stays in the cache even if its rows are a page apart.
const ROWS_PER_PACKED_COLUMN: usize = 6;

/// A block of the right factor with fewer elements is likely to be in a cache already.
const FEWEST_FETCHED: usize = 1 << 14;

/// So many rows are at most two tiles, which read a panel too seldom to repay packing either factor.
pub(super) const FEW_ROWS: usize = 12;

/// Which factors of a product are packed, and how deep its blocks are.
struct Blocking {
    packs_left: bool,
    /// A ragged last panel is packed in any case, because the micro-kernel reads whole vectors.
    packs_right: bool,
    depth: usize,
}

impl Blocking {
    /// So many rows are one tile, whose time goes to reading the right factor from memory.
    const STREAMING_ROWS: usize = 4;
    /// Such a tile sweeps along only this many rows of the right factor at once, which the prefetcher can follow.
    const STREAMING_DEPTH: usize = 32;
    /// Each shallow block adds one rounding to the result, so longer sums than this keep the full depth.
    const MOST_STREAMED_TERMS: usize = Self::STREAMING_DEPTH * DEPTH;

    #[inline(always)]
    fn choose<T: Real>(a: Matrix<'_, T>, b: Matrix<'_, T>, lanes: usize) -> Self {
        let panel_width = tile::panel_width::<T>();
        let has_few_rows = a.rows <= FEW_ROWS;

        let right_is_compact = b.row_step <= 2 * panel_width;
        let packs_right = b.col_step != 1 || !(has_few_rows || right_is_compact);

        // Elements that lie far apart share a few cache sets, and evict each other before the next panel comes.
        let left_is_scattered = a.col_step > 2 * lanes || a.row_step > 4 * DEPTH;
        let packs_left = b.cols > panel_width && !has_few_rows && left_is_scattered;

        // The depth decides the order of the sums, so it must not follow from the width of this task's block.
        let streams =
            !packs_right && !right_is_compact && a.rows <= Self::STREAMING_ROWS && b.rows <= Self::MOST_STREAMED_TERMS;
        Self { packs_left, packs_right, depth: if streams { Self::STREAMING_DEPTH } else { DEPTH } }
    }
}

/// `kept` holds `b` already packed.
///
/// # Safety
///
/// As for [`product_into`](super::product::product_into).
pub(super) unsafe fn blocked<T: Real>(out: Output<T>, a: Matrix<'_, T>, b: Matrix<'_, T>, kept: Option<Packed<T>>) {
    let lanes = tile::lanes::<T>();
    let Blocking { packs_left, packs_right, depth } = Blocking::choose(a, b, lanes);
    with_packing_room(|[panel_buffer, left_buffer]| {
        let panel_buffer = reserve(panel_buffer, PANEL_BYTES);
        let is_one_block = a.cols <= depth && a.rows * a.cols * size_of::<T>() <= LEFT_BYTES;
        if is_one_block && !packs_left && kept.is_none() {
            // SAFETY: the caller's promise.
            return unsafe { by_panels(out.at(0), a, b, None, packs_right, panel_buffer) };
        }
        let mut rows_per_block = LEFT_BYTES / size_of::<T>() / a.cols.min(DEPTH);
        if kept.is_some() {
            rows_per_block = rows_per_block.min(ROWS_PER_PACKED_COLUMN * tile::panel_width::<T>());
        }
        for rows in Pieces::new(a.rows, rows_per_block, TILE_ROWS).iter() {
            for terms in Pieces::new(a.cols, depth, TERM_UNIT).iter() {
                let target = out.at(rows.start).term(terms.start == 0);
                let mut block = a.block(rows.clone(), terms.clone());
                if packs_left {
                    // An odd number of vectors per row spreads the rows over all cache sets.
                    let step = (block.cols.div_ceil(lanes) | 1) * lanes;
                    let packed = reserve(left_buffer, block.rows * step * size_of::<T>());
                    pack(packed, step, block);
                    block = Matrix::new(packed, [block.rows, block.cols], [step, 1]);
                }
                let kept = kept.map(|kept| kept.below(terms.start));
                // SAFETY: the target is a block of `out`.
                unsafe { by_panels(target, block, b.block(terms, 0..b.cols), kept, packs_right, panel_buffer) };
            }
        }
    });
}

/// Multiplies a block of `a` that fits the cache by every panel of `b`, which is packed into `buffer` if it must be.
#[inline]
unsafe fn by_panels<T: Real>(
    target: Target<'_, T>,
    a: Matrix<'_, T>,
    b: Matrix<'_, T>,
    kept: Option<Packed<T>>,
    packs_right: bool,
    buffer: &mut [T],
) {
    // The lane count is a power of two, so a mask spares a division.
    let lane_mask = tile::lanes::<T>() - 1;
    let panel_width = tile::panel_width::<T>();
    let left = Left {
        data: a.data.as_ptr(),
        rows: a.rows,
        starts: Starts::Every(a.row_step),
        runs: &[[0, 0]],
        run: a.cols,
        step: a.col_step,
        paired: b.paired,
    };
    // The processor does not foresee the reads of a panel that takes only one cache line from each row.
    let is_narrow = b.col_step == 1 && panel_width * size_of::<T>() <= size_of::<CacheLine>();
    let fetches_ahead = packs_right && kept.is_none() && is_narrow && b.rows * b.cols >= FEWEST_FETCHED;
    let mut col = 0;
    while col < b.cols {
        let part = b.block(0..b.rows, col..b.cols.min(col + panel_width));
        let mut panel = Panel { data: part.data.as_ptr(), cols: part.cols, step: part.row_step };
        let is_ragged = part.cols & lane_mask != 0;
        if let Some(kept) = kept {
            panel = kept.panel(col, part.cols);
        } else if packs_right || is_ragged {
            let step = (part.cols + lane_mask) & !lane_mask;
            pack(buffer, step, part);
            panel = Panel { data: buffer.as_ptr(), step, ..panel };
        }
        let target = target.right(col);
        col += panel_width;
        // SAFETY: both factors come from matrices, and the caller vouches for the target.
        unsafe {
            if fetches_ahead && col < b.cols {
                multiply_and_fetch(&left, panel, &target, b.block(0..b.rows, col..b.cols));
            } else {
                tile::multiply(&left, panel, &target);
            }
        }
    }
}

/// [`tile::multiply`], which meanwhile asks for the first cache line of each row of `next`, a few at a time. All at
/// once, the requests would stall the core for as long as the reads do.
unsafe fn multiply_and_fetch<T: Real>(
    left: &Left<'_, T>,
    panel: Panel<T>,
    target: &Target<'_, T>,
    next: Matrix<'_, T>,
) {
    /// Two of the tiles of a whole panel. Shorter parts would spread the requests better, but make more calls.
    const ROWS: usize = 12;

    let parts = Pieces::new(left.rows, ROWS, ROWS);
    let lines_per_part = next.rows.div_ceil(parts.count);
    for (index, rows) in parts.iter().enumerate() {
        let lines = index * lines_per_part..next.rows.min((index + 1) * lines_per_part);
        lines.for_each(|line| prefetch(next.data.as_ptr().wrapping_add(line * next.row_step)));
        let left = Left { data: left.data.wrapping_add(left.starts.of(rows.start)), rows: rows.len(), ..*left };
        let target = Target { data: target.data.wrapping_add(target.starts.of(rows.start)), ..*target };
        // SAFETY: the caller's promise, as the rows of both are evenly spaced.
        unsafe { tile::multiply(&left, panel, &target) };
    }
}

#[derive(Clone, Copy, Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub(super) struct CacheLine([u8; 64]);

/// Lends this thread's room for one packed panel, and for one packed block of the left factor.
#[inline]
pub(super) fn with_packing_room(body: impl FnOnce(&mut [Vec<CacheLine>; 2])) {
    thread_local! {
        static ROOM: RefCell<[Vec<CacheLine>; 2]> = const { RefCell::new([Vec::new(), Vec::new()]) };
    }
    ROOM.with_borrow_mut(body);
}

/// Grows `lines` to at least `bytes`, and returns all of it.
pub(super) fn reserve<T: Pod>(lines: &mut Vec<CacheLine>, bytes: usize) -> &mut [T] {
    if lines.len() * 64 < bytes {
        lines.resize(bytes.div_ceil(64), CacheLine([0; 64]));
    }
    bytemuck::cast_slice_mut(lines)
}
