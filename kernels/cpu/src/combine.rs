//! The arithmetic of sums, products and extremes, which reductions, scans, scatters and searches share.

use num_complex::Complex64;
use tapegrad_core::ops::reduce::Op;

use crate::simd::dispatch;
use crate::{DType, Wide};

/// The independent totals of a fold: four of the widest vectors, which hides the latency of combining one.
pub(crate) const ACCUMULATORS: usize = 64;

/// A wide type with the arithmetic of [`Op`].
pub(crate) trait Number: Wide {
    const LOWEST: Self;
    const HIGHEST: Self;

    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn exceeds(self, other: Self) -> bool;

    #[inline(always)]
    #[allow(clippy::eq_op)]
    fn is_unordered(self) -> bool {
        self != self
    }
}

macro_rules! numbers {
    ($($type:ty: $lowest:expr, $highest:expr, |$a:ident, $b:ident| $plus:expr, $times:expr, $exceeds:expr;)*) => {$(
        impl Number for $type {
            const LOWEST: Self = $lowest;
            const HIGHEST: Self = $highest;

            #[inline(always)]
            fn plus(self, $b: Self) -> Self {
                let $a = self;
                $plus
            }

            #[inline(always)]
            fn times(self, $b: Self) -> Self {
                let $a = self;
                $times
            }

            #[inline(always)]
            fn exceeds(self, $b: Self) -> bool {
                let $a = self;
                $exceeds
            }
        }
    )*};
}

numbers! {
    i64: i64::MIN, i64::MAX, |a, b| a.wrapping_add(b), a.wrapping_mul(b), a > b;
    f32: f32::NEG_INFINITY, f32::INFINITY, |a, b| a + b, a * b, a > b;
    f64: f64::NEG_INFINITY, f64::INFINITY, |a, b| a + b, a * b, a > b;
    Complex64: Complex64::new(f64::NEG_INFINITY, 0.0), Complex64::new(f64::INFINITY, 0.0),
        |a, b| a + b, a * b, a.re > b.re;
}

/// The arithmetic of an [`Op`], on single values and on slices.
pub(crate) trait Combine: Copy {
    /// The result for no values.
    fn identity<W: Number>(self) -> W;

    fn apply<W: Number>(self, a: W, b: W) -> W;

    /// Cuts `values` into rows as long as `totals`, and combines each total with the values in its column.
    fn accumulate<W: Number>(self, totals: &mut [W], values: &[W]);

    /// Folds each `len` neighbouring values into one of `totals`.
    fn fold_rows<W: Number>(self, totals: &mut [W], values: &[W], len: usize);

    fn fold<W: Number>(self, values: &[W]) -> W;
}

impl Combine for Op {
    fn identity<W: Number>(self) -> W {
        match self {
            Self::Sum => W::zero(),
            Self::Prod => W::one(),
            Self::Max => W::LOWEST,
            Self::Min => W::HIGHEST,
        }
    }

    #[inline(always)]
    fn apply<W: Number>(self, a: W, b: W) -> W {
        // A NaN in `b` is brought in by a product. A choice between `a` and `b` would be compiled to a masked store,
        // which is very slow on AMD's processors.
        let nan_or_one = if b.is_unordered() { b } else { W::one() };
        match self {
            Self::Sum => a.plus(b),
            Self::Prod => a.times(b),
            Self::Max => if b.exceeds(a) { b } else { a }.times(nan_or_one),
            Self::Min => if a.exceeds(b) { b } else { a }.times(nan_or_one),
        }
    }

    fn accumulate<W: Number>(self, totals: &mut [W], values: &[W]) {
        vectorised!(self, W, OP => for row in values.chunks(totals.len().max(1)) {
            totals.iter_mut().zip(row).for_each(|(to, &from)| *to = OP.apply(*to, from));
        });
    }

    fn fold_rows<W: Number>(self, totals: &mut [W], values: &[W], len: usize) {
        vectorised!(self, W, OP => for (total, row) in totals.iter_mut().zip(values.chunks(len)) {
            *total = OP.fold(row);
        });
    }

    #[inline(always)]
    fn fold<W: Number>(self, values: &[W]) -> W {
        // A choice that heeds NaN is three dependent instructions, and one that does not is one.
        let unordered = || values.iter().fold(false, |found, value| found | value.is_unordered());
        match self {
            // Integers may be combined in any order, so the compiler vectorises the plain loop.
            _ if W::DTYPE == DType::I64 => values.iter().fold(self.identity(), |a, &b| self.apply(a, b)),
            Self::Sum | Self::Prod => fold_lanes(
                values,
                self.identity(),
                #[inline(always)]
                |a, b| self.apply(a, b),
            ),
            _ if unordered() => values.iter().fold(self.identity(), |a, &b| self.apply(a, b)),
            Self::Max => fold_lanes(
                values,
                W::LOWEST,
                #[inline(always)]
                |a, b| if b.exceeds(a) { b } else { a },
            ),
            Self::Min => fold_lanes(
                values,
                W::HIGHEST,
                #[inline(always)]
                |a, b| if a.exceeds(b) { b } else { a },
            ),
        }
    }
}

/// The lanes are as many on every instruction set, so the bits are the same too.
#[inline(always)]
fn fold_lanes<W: Copy>(values: &[W], identity: W, combine: impl Fn(W, W) -> W + Copy) -> W {
    #[inline(always)]
    fn absorb<W: Copy, const N: usize>(mut lanes: [W; N], blocks: &[[W; N]], combine: impl Fn(W, W) -> W) -> [W; N] {
        for block in blocks {
            lanes.iter_mut().zip(block).for_each(|(lane, &value)| *lane = combine(*lane, value));
        }
        lanes
    }
    let mut lanes = [identity; 8];
    let (blocks, rest) = values.as_chunks::<ACCUMULATORS>();
    if let Some((&first, blocks)) = blocks.split_first() {
        // Hidden from the optimiser, which would otherwise narrow the loop's vectors to suit the steps after it.
        lanes = absorb(lanes, std::hint::black_box(&absorb(first, blocks, combine)).as_chunks().0, combine);
    }
    let (blocks, rest) = rest.as_chunks();
    let [a, b, c, d, e, f, g, h] = absorb(lanes, blocks, combine);
    let total = combine(combine(combine(a, e), combine(c, g)), combine(combine(b, f), combine(d, h)));
    rest.iter().fold(total, |total, &value| combine(total, value))
}

/// Evaluates `$body` with `$OP` a constant equal to `$op`, and with vector instructions enabled. Complex numbers
/// and products of integers are too rare to repay a copy for each instruction set.
macro_rules! vectorised {
    ($op:expr, $W:ty, $OP:ident => $body:expr) => {
        vectorised!($op, $W, $OP => $body; Sum Prod Max Min)
    };
    ($op:expr, $W:ty, $OP:ident => $body:expr; $($variant:ident)*) => {
        match $op {
            $(Op::$variant => {
                const $OP: Op = Op::$variant;
                if const { <$W>::DTYPE.is_complex() && matches!($OP, Op::Max | Op::Min) } {
                    unreachable!("complex numbers have no order")
                } else if const { <$W>::DTYPE.is_complex() || matches!((<$W>::DTYPE, $OP), (DType::I64, Op::Prod)) } {
                    $body
                } else {
                    dispatch!(_S => $body)
                }
            })*
        }
    };
}
use vectorised;
