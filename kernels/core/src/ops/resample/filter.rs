//! Which input positions each output position is made of, and with what weights.
//!
//! Positions are computed as PyTorch computes them, rounding included: a different rounding would pick a
//! different pixel, and move the weights of a large image by more than its tolerance.

use std::f64::consts::PI;

use num_traits::Float;

use crate::Wide;
use crate::ops::pool::Windows;

/// A linear map from one dimension's input positions to its output positions.
///
/// A `step` is the distance between neighbouring outputs, measured in inputs.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Filter {
    /// The input under each output's left edge, or under its centre.
    Nearest { step: f64, centered: bool },
    /// Two neighbours. Positions are those of the cells' centres, and the first ones coincide if `align_corners`.
    Linear { step: f64, align_corners: bool },
    /// Four neighbours, placed as for `Linear`, under Keys' cubic with a = -0.75.
    Cubic { step: f64, align_corners: bool },
    /// A curve that is widened to the step and normalised, as in Pillow.
    Antialiased { step: f64, curve: Curve },
    /// Every input, by how much of it the output covers: OpenCV's `INTER_AREA` when it shrinks.
    Coverage { step: f64 },
    /// Two neighbours, blended only where an output lies across both: OpenCV's `INTER_AREA` when it enlarges.
    Straddle { step: f64 },
    /// The sum of each window, over a divisor.
    Average { windows: Windows, divisor: Divisor },
    /// The input moved right by `before`, and continued past both ends.
    Pad { before: isize, border: Border },
    /// The input from last to first.
    Reverse,
}

/// The shape of an antialiasing filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Curve {
    /// `1 - |x|`.
    Triangle,
    /// Keys' cubic with a = -0.5.
    CatmullRom,
    /// `sinc(x) sinc(x / 3)`.
    Lanczos,
}

/// What the sum of a window is divided by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Divisor {
    /// Nothing: the result is the sum.
    One,
    /// The number of inputs in the window.
    Inputs,
    /// The number of inputs and of padded positions in the window.
    InputsAndPadding,
}

/// How an input goes on past its ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Border {
    /// Mirrored about the first and last elements.
    Reflect,
    /// The first and last elements, repeated.
    Replicate,
    /// From the other end.
    Circular,
}

impl Filter {
    /// Whether each output is a copy of one input.
    pub fn selects(self) -> bool {
        matches!(self, Self::Nearest { .. } | Self::Pad { .. } | Self::Reverse)
    }

    /// Calls `tap(source, weight)` for each term of output `at`. `T` is the precision of positions.
    ///
    /// Terms of weight zero, and repeats at the borders, are kept: they decide where an infinity becomes NaN.
    pub(super) fn taps<T: Wide + Float>(
        self,
        at: usize,
        inputs: usize,
        outputs: usize,
        mut tap: impl FnMut(usize, f64),
    ) {
        let last = inputs.saturating_sub(1);
        match self {
            Self::Nearest { step, centered } => {
                let position = (at as f64 + if centered { 0.5 } else { 0.0 }) * step;
                tap((position as f32 as usize).min(last), 1.0);
            }
            Self::Linear { step, align_corners } => {
                let position = position::<T>(at, step, align_corners, false).max(T::zero());
                let (left, t) = if inputs == outputs { (at as isize, 0.0) } else { split(position, last) };
                tap(left as usize, 1.0 - t);
                tap((left as usize + usize::from(inputs != outputs)).min(last), t);
            }
            Self::Cubic { step, align_corners } => {
                let (left, t) = split(position::<T>(at, step, align_corners, true), last);
                for offset in -1..=2 {
                    tap((left + offset).clamp(0, last as isize) as usize, keys(offset as f64 - t, -0.75));
                }
            }
            Self::Antialiased { step, curve } => {
                let width = T::narrow(step.max(1.0));
                let half = T::narrow(0.5);
                let centre = T::narrow(step) * T::narrow(at as f64 + 0.5);
                let reach = width * T::narrow(curve.radius());
                let bound = |position: T| ((position + half).to_double() as usize).min(inputs);
                let sources = bound(centre - reach)..bound(centre + reach);
                let weight = |source| curve.at(((T::narrow(source as f64) - centre + half) / width).to_double());
                let total: f64 = sources.clone().map(weight).sum();
                sources.for_each(|source| tap(source, weight(source) / if total == 0.0 { 1.0 } else { total }));
            }
            Self::Coverage { step } => {
                let start = at as f64 * step;
                let end = ((at + 1) as f64 * step).min(inputs as f64);
                for source in start as usize..end.ceil() as usize {
                    let covered = end.min(source as f64 + 1.0) - start.max(source as f64);
                    // OpenCV drops slivers, and keeps weights in f32.
                    if covered > 1e-3 {
                        tap(source, f64::from((covered / (end - start)) as f32));
                    }
                }
            }
            Self::Straddle { step } => {
                let left = ((at as f64 * step) as usize).min(last);
                let past = ((at + 1) as f64 - (left + 1) as f64 / step) as f32;
                let t = if left == last { 0.0 } else { past.max(0.0).fract() };
                tap(left, (1.0 - t).into());
                tap((left + 1).min(last), t.into());
            }
            Self::Average { windows, divisor } => {
                let span = windows.span(at, inputs, outputs);
                let count = match (divisor, windows) {
                    (Divisor::One, _) => 1,
                    (Divisor::InputsAndPadding, Windows::Sliding { size, stride, padding, .. }) => {
                        size.min(inputs + 2 * padding - at * stride)
                    }
                    _ => span.len,
                };
                (0..span.len).for_each(|i| tap(span.start + i * span.step, 1.0 / count as f64));
            }
            Self::Pad { before, border } => {
                let position = at as isize - before;
                let last = last as isize;
                let source = match border {
                    _ if (0..=last).contains(&position) => position,
                    Border::Reflect => last - (position.rem_euclid((2 * last).max(1)) - last).abs(),
                    Border::Replicate => position.clamp(0, last),
                    Border::Circular => position.rem_euclid(last + 1),
                };
                tap(source as usize, 1.0);
            }
            Self::Reverse => tap(last - at, 1.0),
        }
    }
}

impl Curve {
    fn radius(self) -> f64 {
        match self {
            Self::Triangle => 1.0,
            Self::CatmullRom => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn at(self, x: f64) -> f64 {
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) };
        match self {
            _ if x.abs() >= self.radius() => 0.0,
            Self::Triangle => 1.0 - x.abs(),
            Self::CatmullRom => keys(x, -0.5),
            Self::Lanczos => sinc(x) * sinc(x / 3.0),
        }
    }
}

/// Keys' cubic convolution kernel, for `|x| <= 2`.
fn keys(x: f64, a: f64) -> f64 {
    let x = x.abs();
    if x <= 1.0 { ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0 } else { (((x - 5.0) * x + 8.0) * x - 4.0) * a }
}

/// Where the centre of an output lies among the centres of the inputs. PyTorch rounds once, `fused`, in its
/// cubic kernel and twice in its linear ones.
fn position<T: Wide + Float>(at: usize, step: f64, align_corners: bool, fused: bool) -> T {
    let shift = T::narrow(if align_corners { 0.0 } else { 0.5 });
    let step = T::narrow(step);
    let centre = T::narrow(at as f64) + shift;
    if fused { step.mul_add(centre, -shift) } else { step * centre - shift }
}

/// The input to the left of a position, and the fraction of the way to the next.
fn split<T: Wide + Float>(position: T, last: usize) -> (isize, f64) {
    let left = (position.to_single().floor() as isize).min(last as isize);
    (left, (position.to_double() - left as f64).clamp(0.0, 1.0))
}
