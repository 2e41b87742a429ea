//! Running totals and extremes along one dimension.
//!
//! `lanes` makes the scanned dimension the innermost. Each lane is then scanned in order by one thread, and it is
//! the lanes that threads share.

use std::array;

use num_complex::Complex64;
use tapegrad_core::ops::scan::{Op, ScanKernels};

use crate::combine::Number;
use crate::element::with_wide;
use crate::{Array, Buffer, Cpu, DType, Element, Result, copy, lanes};

/// Each step of a lane waits for the one before. So many lanes fill that time, and their pointers fit in registers.
const LANES_AT_ONCE: usize = 4;

impl ScanKernels<Buffer> for Cpu {
    fn scan(self, op: Op, x: &Array, dim: usize, reverse: bool) -> Result<Array> {
        let totals = match (op, x.dtype) {
            (Op::ArgMax | Op::ArgMin, _) => {
                return with_wide!(x.dtype, W => running_extremes::<W>(x, dim, op == Op::ArgMax));
            }
            (Op::LogSumExp, dtype) if dtype.is_complex() => {
                running::<Complex64, _>(x, dim, reverse, complex_log_add_exp)
            }
            (Op::LogSumExp, _) => running::<f64, _>(x, dim, reverse, log_add_exp),
            (_, DType::F16 | DType::BF16 | DType::F32) => arithmetic::<f32, f64>(op, x, dim, reverse),
            (_, dtype) => with_wide!(dtype, W => arithmetic::<W, W>(op, x, dim, reverse)),
        };
        totals?.cast(x.dtype)
    }

    fn recurrence(self, factors: &Array, terms: &Array, dim: usize, reverse: bool) -> Result<Array> {
        let both = copy::concat(&[terms, factors], dim)?;
        let len = terms.shape()[dim];
        let solve = match terms.dtype {
            DType::F16 | DType::BF16 | DType::F32 => solve::<f32, f64>,
            dtype if dtype.is_complex() => solve::<Complex64, Complex64>,
            _ => solve::<f64, f64>,
        };
        solve(&both, dim, len, reverse)?.cast(terms.dtype)
    }
}

fn arithmetic<T: Element, W: Number>(op: Op, x: &Array, dim: usize, reverse: bool) -> Result<Array> {
    if op == Op::Sum { running::<T, W>(x, dim, reverse, W::plus) } else { running::<T, W>(x, dim, reverse, W::times) }
}

fn running<T: Element, W: Number>(
    x: &Array,
    dim: usize,
    reverse: bool,
    combine: impl Fn(W, W) -> W + Sync,
) -> Result<Array> {
    let len = x.shape()[dim];
    lanes::map::<T, T>(x, dim, len, |lanes, results| {
        let mut groups = lanes.chunks_exact(LANES_AT_ONCE * len);
        let mut result_groups = results.chunks_exact_mut(LANES_AT_ONCE * len);
        for (lanes, results) in groups.by_ref().zip(&mut result_groups) {
            side_by_side::<T, W, LANES_AT_ONCE>(lanes, results, reverse, &combine);
        }
        let others = groups.remainder().chunks_exact(len).zip(result_groups.into_remainder().chunks_exact_mut(len));
        others.for_each(|(lane, results)| side_by_side::<T, W, 1>(lane, results, reverse, &combine));
        Ok(())
    })
}

/// The running totals of `N` lanes, which take their steps in turn.
#[inline(always)]
fn side_by_side<T: Element, W: Number, const N: usize>(
    lanes: &[T],
    mut results: &mut [T],
    reverse: bool,
    combine: impl Fn(W, W) -> W,
) {
    let len = lanes.len() / N;
    let lanes: [&[T]; N] = array::from_fn(|lane| &lanes[lane * len..][..len]);
    let mut results: [&mut [T]; N] = array::from_fn(|_| results.split_off_mut(..len).expect("each lane has results"));
    let first = if reverse { len - 1 } else { 0 };
    let mut totals: [W; N] = lanes.map(|lane| lane[first].cast());
    (0..N).for_each(|lane| results[lane][first] = lanes[lane][first]);
    let step = |position: usize| {
        for lane in 0..N {
            totals[lane] = combine(totals[lane], lanes[lane][position].cast());
            results[lane][position] = totals[lane].cast();
        }
    };
    if reverse { (0..first).rev().for_each(step) } else { (1..len).for_each(step) }
}

fn solve<T: Element, W: Number>(both: &Array, dim: usize, len: usize, reverse: bool) -> Result<Array> {
    lanes::map::<T, T>(both, dim, len, |lanes, results| {
        for (lane, y) in lanes.chunks(2 * len - 1).zip(results.chunks_mut(len)) {
            let (terms, factors) = lane.split_at(len);
            let first = if reverse { len - 1 } else { 0 };
            let mut carried: W = terms[first].cast();
            y[first] = terms[first];
            let step = |((y, term), factor): ((&mut T, &T), &T)| {
                carried = term.cast::<W>() + factor.cast::<W>() * carried;
                *y = carried.cast();
            };
            if reverse {
                y.iter_mut().zip(terms).zip(factors).rev().for_each(step);
            } else {
                y[1..].iter_mut().zip(&terms[1..]).zip(factors).for_each(step);
            }
        }
        Ok(())
    })
}

/// The position of the extreme so far. The last of equals wins, and NaN beats every number.
fn running_extremes<W: Number>(x: &Array, dim: usize, largest: bool) -> Result<Array> {
    let len = x.shape()[dim];
    lanes::map::<W, i64>(x, dim, len, |lanes, results| {
        for (lane, results) in lanes.chunks(len).zip(results.chunks_mut(len)) {
            let mut best_position = 0;
            for (position, &value) in lane.iter().enumerate() {
                let best = lane[best_position];
                let holds = best.is_unordered() || if largest { best.exceeds(value) } else { value.exceeds(best) };
                if value.is_unordered() || !holds {
                    best_position = position;
                }
                results[position] = best_position as i64;
            }
        }
        Ok(())
    })
}

fn log_add_exp(a: f64, b: f64) -> f64 {
    // The difference of equal infinities would be NaN.
    if a == b && a.is_infinite() { a } else { a.max(b) + (-(a - b).abs()).exp().ln_1p() }
}

fn complex_log_add_exp(a: Complex64, b: Complex64) -> Complex64 {
    let (low, high) = if a.re < b.re { (a, b) } else { (b, a) };
    match low.re {
        f64::NEG_INFINITY => high,
        f64::INFINITY => (a.exp() + b.exp()).ln(),
        _ => high + ((low - high).exp() + 1.0).ln(),
    }
}
