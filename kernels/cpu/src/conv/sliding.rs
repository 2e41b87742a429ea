//! Depthwise convolution along a line of pixels whose windows overlap.
//!
//! The general [kernel](super::depthwise) loads a source for every multiply-add. Here a tile is some neighbouring
//! results, and each source is loaded once for all the results and taps that meet it. The terms are added in the same
//! order, so both give the same bits.

// The loops index register arrays, and must unroll.
#![allow(clippy::needless_range_loop)]

use std::slice;

use crate::Real;
use crate::matmul::tile::{CACHE_LINE, Left, Panel, Target};
use crate::simd::{Vector, dispatch, opaque, prefetch};

/// The results of a tile, which hide the latency of a multiply-add. The end of a line may have half as many.
const WIDTH: usize = 8;

/// How the rows and the runs of a [`Left`] lie: in lines of pixels, and in lines of taps.
#[derive(Clone, Copy)]
pub(super) struct Lines {
    pixels: usize,
    taps: usize,
    /// The distance between neighbouring taps.
    step: usize,
    /// The distance between neighbouring windows, in those steps.
    stride: usize,
}

impl Lines {
    /// `None` unless the windows overlap, and fill a tile. The steps are between windows and between taps.
    pub(super) fn new(pixels: usize, taps: usize, [window_step, step]: [usize; 2]) -> Option<Self> {
        let step = if taps == 1 { window_step } else { step };
        let stride = [1, 2].into_iter().find(|&stride| step.checked_mul(stride) == Some(window_step))?;
        (pixels >= WIDTH / 2 && taps >= stride).then_some(Self { pixels, taps, step, stride })
    }
}

/// Computes the panel's columns.
///
/// # Safety
///
/// As for [`super::depthwise::multiply`], with at least a vector of valid values at each element of `left`. The target
/// must have a scale of one, and not be its own base.
pub(super) unsafe fn multiply<T: Real>(left: &Left<'_, T>, lines: Lines, panel: Panel<T>, target: &Target<'_, T>) {
    dispatch!(S => {
        for line in (0..left.rows).step_by(lines.pixels) {
            let mut done = 0;
            while done < lines.pixels {
                let is_wide = lines.pixels >= WIDTH && lines.pixels - done > WIDTH / 2;
                let width = if is_wide { WIDTH } else { WIDTH / 2 };
                // The last tile goes back over results that are done already, and so stays within the line.
                done = lines.pixels.min(done + width);
                let first = line + done - width;
                // SAFETY: the caller's promise.
                unsafe {
                    match (is_wide, lines.stride) {
                        (true, 1) => tile::<T, T::Vector<S>, WIDTH, 1>(left, lines, first, panel, target),
                        (true, _) => tile::<T, T::Vector<S>, WIDTH, 2>(left, lines, first, panel, target),
                        (_, 1) => tile::<T, T::Vector<S>, { WIDTH / 2 }, 1>(left, lines, first, panel, target),
                        _ => tile::<T, T::Vector<S>, { WIDTH / 2 }, 2>(left, lines, first, panel, target),
                    }
                }
            }
        }
    });
}

/// Computes all columns of `RESULTS` neighbouring pixels, from the `first` on.
#[inline(always)]
unsafe fn tile<T: Real, V: Vector<Element = T>, const RESULTS: usize, const STRIDE: usize>(
    left: &Left<'_, T>,
    lines: Lines,
    first: usize,
    panel: Panel<T>,
    target: &Target<'_, T>,
) {
    let window = left.data.wrapping_add(left.starts.of(first));
    let results = target.data.wrapping_add(target.starts.of(first));
    let result_step = target.starts.of(first + 1) - target.starts.of(first);
    // The next tile has met its other lines of sources before, but not the last.
    let coming = window.wrapping_add(left.runs[left.runs.len() - 1][0] + RESULTS * STRIDE * lines.step);
    for col in (0..panel.cols).step_by(V::LANES) {
        if (col * size_of::<T>()).is_multiple_of(CACHE_LINE) {
            (0..RESULTS * STRIDE).for_each(|i| prefetch(coming.wrapping_add(col + i * lines.step)));
        }
        // The last vector goes back over columns that are done already.
        let col = col.min(panel.cols.saturating_sub(V::LANES));
        let mut sums = [V::zero(); RESULTS];
        let [window, weights] = [window, panel.data].map(|data| data.wrapping_add(col));
        let mut rest = left.runs;
        while let Some((mut taps, later)) = rest.split_at_checked(lines.taps) {
            rest = later;
            // SAFETY: the caller vouches for both factors.
            unsafe {
                // More weights at once would not fit in the registers beside the sums.
                while let Some((three, others)) = taps.split_first_chunk::<3>() {
                    add_taps::<T, V, RESULTS, STRIDE, 3>(&mut sums, window, lines.step, weights, three);
                    taps = others;
                }
                match *taps {
                    [a, b] => add_taps::<T, V, RESULTS, STRIDE, 2>(&mut sums, window, lines.step, weights, &[a, b]),
                    [a] => add_taps::<T, V, RESULTS, STRIDE, 1>(&mut sums, window, lines.step, weights, &[a]),
                    _ => {}
                }
            }
        }
        // SAFETY: the caller vouches for the target, whose base is the same for all rows.
        unsafe {
            let base = target.right(col).base.of(results);
            if panel.cols >= V::LANES {
                let base = V::read(base);
                for i in 0..RESULTS {
                    (sums[i] + base).write(results.add(i * result_step + col));
                }
            } else {
                let base = V::load_partial(slice::from_raw_parts(base, panel.cols));
                for i in 0..RESULTS {
                    (sums[i] + base).store_partial(slice::from_raw_parts_mut(results.add(i * result_step), panel.cols));
                }
            }
        }
    }
}

/// Adds the terms of some neighbouring taps, each given by its place in a window and among the weights.
#[inline(always)]
unsafe fn add_taps<T: Real, V: Vector<Element = T>, const RESULTS: usize, const STRIDE: usize, const TAPS: usize>(
    sums: &mut [V; RESULTS],
    window: *const T,
    step: usize,
    weights: *const T,
    taps: &[[usize; 2]; TAPS],
) {
    // SAFETY: the caller's promise.
    unsafe {
        let mut factors = [V::zero(); TAPS];
        for tap in 0..TAPS {
            factors[tap] = V::read(weights.add(taps[tap][1]));
        }
        let mut offset = taps[0][0];
        let mut sources = [V::zero(); TAPS];
        for result in 0..RESULTS {
            for tap in 0..TAPS {
                if result > 0 && tap + STRIDE < TAPS {
                    sources[tap] = sources[tap + STRIDE];
                } else {
                    sources[tap] = V::read(window.add(offset));
                    // A single tap steps over the sources between two windows.
                    offset = opaque(offset + step * (1 + STRIDE.saturating_sub(TAPS)));
                }
                sums[result] = sources[tap].mul_add(factors[tap], sums[result]);
            }
        }
    }
}
