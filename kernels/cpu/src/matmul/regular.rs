//! The [micro-kernel](super::tile) for its usual case: whole tiles of evenly spaced rows, one run of terms, and a
//! packed panel.
//!
//! The general kernel works out every address anew for each tile, which is a twentieth of the time of a product with 64
//! terms. Here the addresses only move on. The terms are added in the same order, so both give the same bits.
//!
//! It serves `f32` on x86 alone. On Arm its unrolled loop could run out of registers, and has not been timed. For `f64`
//! it would not repay its size.

// The loops index several register arrays at once, and must unroll.
#![allow(clippy::needless_range_loop)]

use super::lookahead::Pending;
use super::tile::{Base, Left, PREFETCH_INTERVAL, Panel, Starts, Target, UNROLLED, accumulate, prefetch_results};
use crate::Real;
use crate::simd::{Vector, opaque};

/// The rows of a tile that is as wide as a panel.
const ROWS: usize = 6;

/// Computes the first rows if the case is the usual one, and returns how many that was.
///
/// # Safety
///
/// As for [`super::tile::multiply`]. A whole panel must be `VECTORS` wide.
#[inline(always)]
pub(super) unsafe fn sweep<T: Real, V: Vector<Element = T>, const VECTORS: usize>(
    left: &Left<'_, T>,
    panel: Panel<T>,
    target: &Target<'_, T>,
    ahead: Pending<'_>,
) -> usize {
    let (Starts::Every(row_step), Starts::Every(result_step), [[0, 0]]) = (left.starts, target.starts, left.runs)
    else {
        return 0;
    };
    let is_packed = panel.cols == VECTORS * V::LANES && panel.step == panel.cols;
    if !is_packed || left.run == 0 || !left.run.is_multiple_of(UNROLLED) {
        return 0;
    }
    // Eight rows that remain are better done as two fours than as a six and two ones.
    let tiles = (left.rows / ROWS).saturating_sub(usize::from(left.rows % ROWS == 2));
    let mut results = Results {
        to: target.data,
        step: result_step,
        base: target.base.of(target.data),
        base_step: if let Base::Target = target.base { result_step } else { 0 },
        scale: target.scale,
    };
    // SAFETY: the caller's promise. A step that is known to be one costs no instruction.
    unsafe {
        match [row_step, left.step] {
            [_, 1] => run::<T, V, VECTORS>(tiles, left, [row_step, 1], panel.data, &mut results, ahead),
            [1, _] => run::<T, V, VECTORS>(tiles, left, [1, left.step], panel.data, &mut results, ahead),
            _ => return 0,
        }
    }
    tiles * ROWS
}

/// Where the next row of results goes, and what is added to it.
struct Results<T> {
    to: *mut T,
    step: usize,
    base: *const T,
    base_step: usize,
    scale: T,
}

#[inline(always)]
unsafe fn run<T: Real, V: Vector<Element = T>, const VECTORS: usize>(
    tiles: usize,
    left: &Left<'_, T>,
    [row_step, term_step]: [usize; 2],
    panel: *const T,
    results: &mut Results<T>,
    ahead: Pending<'_>,
) {
    let width = VECTORS * V::LANES;
    let terms = left.run;
    let mut first_row = left.data;
    for _ in 0..tiles {
        let mut rows = [first_row; ROWS];
        for i in 0..ROWS {
            rows[i] = first_row.wrapping_add(i * row_step);
        }
        let mut accumulators = [[V::zero(); VECTORS]; ROWS];
        let mut from = panel;
        let mut offset = 0;
        let mut done = 0;
        let mut to_prefetch = results.to;
        loop {
            done = terms.min(done + PREFETCH_INTERVAL);
            let end = panel.wrapping_add(done * width);
            loop {
                for term in 0..UNROLLED {
                    let offset = offset + term * term_step;
                    // SAFETY: the caller vouches for both factors.
                    unsafe { accumulate(&mut accumulators, &rows, offset, from.add(term * width), width) };
                }
                offset = opaque(offset + UNROLLED * term_step);
                from = from.wrapping_add(UNROLLED * width);
                if from == end {
                    break;
                }
            }
            ahead.advance();
            if done == terms {
                break;
            }
            if done <= ROWS * PREFETCH_INTERVAL {
                prefetch_results::<V, VECTORS>(to_prefetch);
                to_prefetch = to_prefetch.wrapping_add(results.step);
            }
        }
        let scale = V::splat(results.scale);
        for i in 0..ROWS {
            for j in 0..VECTORS {
                // SAFETY: the caller vouches for the base and the target.
                unsafe {
                    let base = V::read(results.base.add(j * V::LANES));
                    accumulators[i][j].mul_add(scale, base).write(results.to.add(j * V::LANES));
                }
            }
            results.base = results.base.wrapping_add(opaque(results.base_step));
            results.to = results.to.wrapping_add(opaque(results.step));
        }
        first_row = first_row.wrapping_add(ROWS * row_step);
    }
}
