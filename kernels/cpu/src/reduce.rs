//! Sums, products and extremes over any set of dimensions.
//!
//! The input is read, close to memory order, as `[outer, reduced, inner]`. A pass folds each block of the middle
//! dimension into one value, and passes repeat until one is left. So rounding error grows with the logarithm of
//! the length, and the blocks are what threads share.

use std::ops::Range;

use num_complex::Complex64;
use tapegrad_core::ops::reduce::Op;

use crate::element::with_wide;
use crate::iterate::{Reader, TILE};
use crate::simd::dispatch;
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, Buffer, Element, Layout, Result, Sizes, Wide};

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
        match self {
            Self::Sum => a.plus(b),
            Self::Prod => a.times(b),
            Self::Max if b.exceeds(a) | b.is_unordered() => b,
            Self::Min if a.exceeds(b) | b.is_unordered() => b,
            Self::Max | Self::Min => a,
        }
    }

    fn accumulate<W: Number>(self, totals: &mut [W], values: &[W]) {
        vectorised!(self, OP => for row in values.chunks(totals.len().max(1)) {
            totals.iter_mut().zip(row).for_each(|(to, &from)| *to = OP.apply(*to, from));
        });
    }

    fn fold_rows<W: Number>(self, totals: &mut [W], values: &[W], len: usize) {
        vectorised!(self, OP => for (total, row) in totals.iter_mut().zip(values.chunks(len)) {
            *total = OP.fold(row);
        });
    }

    #[inline(always)]
    fn fold<W: Number>(self, values: &[W]) -> W {
        // A choice that heeds NaN is three dependent instructions, and one that does not is one.
        let unordered = || values.iter().fold(false, |found, value| found | value.is_unordered());
        match self {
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
    let (mut lanes, (blocks, rest)) = ([identity; 8], values.as_chunks::<64>());
    if let Some((&first, blocks)) = blocks.split_first() {
        // Hidden from the optimiser, which would otherwise narrow the loop's vectors to suit the steps after it.
        lanes = absorb(lanes, std::hint::black_box(&absorb(first, blocks, combine)).as_chunks().0, combine);
    }
    let (blocks, rest) = rest.as_chunks();
    let [a, b, c, d, e, f, g, h] = absorb(lanes, blocks, combine);
    let total = combine(combine(combine(a, e), combine(c, g)), combine(combine(b, f), combine(d, h)));
    rest.iter().fold(total, |total, &value| combine(total, value))
}

/// Evaluates `$body` with vector instructions enabled and `$OP` a constant equal to `$op`.
macro_rules! vectorised {
    ($op:expr, $OP:ident => $body:expr) => {
        vectorised!($op, $OP => $body; Sum Prod Max Min)
    };
    ($op:expr, $OP:ident => $body:expr; $($variant:ident)*) => {
        match $op {
            $(Op::$variant => {
                const $OP: Op = Op::$variant;
                dispatch!(_S => $body)
            })*
        }
    };
}
use vectorised;

/// Reduces the dimensions whose bits are set in `dims` to size 1. The result has the dtype of `x`.
pub fn reduce(op: Op, x: &Array, dims: u64) -> Result<Array> {
    with_wide!(x.dtype, W => match few(x, dims).filter(|_| x.dtype == W::DTYPE) {
        Some(reduced) => at_once::<W>(op, x, reduced),
        None => reduce_as::<W>(op, x, dims)?.into_dtype(x.dtype),
    })
}

/// The reduced dimensions, if they are neighbours in a row-major array that is too small to repay planning.
#[inline]
fn few(x: &Array, dims: u64) -> Option<Range<usize>> {
    let reduced = dims.trailing_zeros() as usize..dims.checked_ilog2()? as usize + 1;
    let are_neighbours = reduced.len() == dims.count_ones() as usize && reduced.end <= x.layout.rank();
    if !are_neighbours || !(1..=2 * TILE).contains(&x.numel()) || !x.layout.is_contiguous() {
        return None;
    }
    let is_shallow = reduced.end == x.layout.rank() || x.shape()[reduced.clone()].iter().product::<usize>() <= DEPTH;
    is_shallow.then_some(reduced)
}

fn at_once<W: Number>(op: Op, x: &Array, reduced: Range<usize>) -> Result<Array> {
    let (mut shape, values) = (x.layout.shape.clone(), &x.data::<W>()[..x.numel()]);
    let inner: usize = shape[reduced.end..].iter().product();
    let len: usize = shape[reduced].iter_mut().map(|size| std::mem::replace(size, 1)).product();
    let mut out = Array::empty(W::DTYPE, &shape)?;
    let totals = out.data_mut::<W>();
    if inner == 1 {
        op.fold_rows(totals, values, len);
    } else {
        totals.fill(op.identity());
        totals.chunks_mut(inner).zip(values.chunks(len * inner)).for_each(|(totals, rows)| op.accumulate(totals, rows));
    }
    Ok(out)
}

fn reduce_as<W: Number>(op: Op, x: &Array, dims: u64) -> Result<Array> {
    let is_reduced = |dim: usize| dim < 64 && dims >> dim & 1 == 1;
    let (shape, rank) = (x.shape(), x.layout.rank());
    let mut order = x.layout.order();
    let kept: Sizes = (0..rank).map(|dim| if is_reduced(dim) { 1 } else { shape[dim] }).collect();
    let mut out = Array::allocate(W::DTYPE, Layout::ordered(&kept, &order), false)?;
    let count = out.numel();
    if x.numel() == 0 {
        out.data_mut()[..count].fill(op.identity::<W>());
        return Ok(out);
    }
    let split = order.iter().rposition(|&dim| is_reduced(dim) && shape[dim] > 1).map_or(0, |last| last + 1);
    order[..split].sort_by_key(|&dim| is_reduced(dim));
    let inner = order[split..].iter().map(|&dim| shape[dim]).product();
    let mut pass = Pass { op, len: x.numel() / count, inner };
    let (mut partial, mut layout) = (None, x.layout.permute(&order));
    while pass.blocks() > 1 {
        let mut totals = Array::empty(W::DTYPE, &[count * pass.blocks()])?;
        pass.run::<W>(&Reader::new(partial.as_ref().unwrap_or(x), &layout), totals.data_mut())?;
        (layout, pass.len) = (totals.layout.clone(), pass.blocks());
        partial = Some(totals);
    }
    pass.run::<W>(&Reader::new(partial.as_ref().unwrap_or(x), &layout), out.data_mut())?;
    Ok(out)
}

/// The most tiles that are combined one after another.
const DEPTH: usize = 64;
/// The most neighbouring values that are folded at once, which gives each of the lanes as many.
const SPAN: usize = 64 * DEPTH;

/// One step from `[outer, len, inner]` to `[outer, blocks, inner]`.
struct Pass {
    op: Op,
    len: usize,
    inner: usize,
}

impl Pass {
    /// How many slices of `inner` elements share a tile.
    fn slices_per_tile(&self) -> usize {
        (TILE / self.inner).max(1)
    }

    fn block(&self) -> usize {
        DEPTH * self.slices_per_tile()
    }

    fn blocks(&self) -> usize {
        self.len.div_ceil(self.block())
    }

    fn run<W: Number>(&self, reader: &Reader<W>, out: &mut [W]) -> Result<()> {
        if self.inner == 1 && self.len <= SPAN { self.short_rows(reader, out) } else { self.blocked(reader, out) }
    }

    /// Whole rows are folded at once.
    fn short_rows<W: Number>(&self, reader: &Reader<W>, out: &mut [W]) -> Result<()> {
        let rows_per_task = 2 * GRAIN / self.len;
        threads::try_for_chunks(out, rows_per_task, |task, out| {
            let (mut start, mut tile) = (task * rows_per_task * self.len, Buffer::scratch::<W>(SPAN)?);
            for totals in out.chunks_mut(SPAN / self.len) {
                let values = reader.read(start, &mut tile.as_mut_slice()[..totals.len() * self.len]);
                self.op.fold_rows(totals, values, self.len);
                start += values.len();
            }
            Ok(())
        })
    }

    /// A unit of work is one block of at most a tile's columns.
    fn blocked<W: Number>(&self, reader: &Reader<W>, out: &mut [W]) -> Result<()> {
        let Self { op, len, inner } = *self;
        let (block, blocks, strips, step) = (self.block(), self.blocks(), inner.div_ceil(TILE), self.slices_per_tile());
        let units = out.len() / inner * strips;
        let units_per_task = GRAIN.div_ceil(block.min(len) * inner.min(TILE));
        let out = Disjoint::new(out);
        threads::try_for_each(units.div_ceil(units_per_task), |task| {
            let (mut tile, mut totals) = (Buffer::scratch::<W>(SPAN)?, Buffer::scratch::<W>(TILE)?);
            let (tile, totals) = (tile.as_mut_slice::<W>(), totals.as_mut_slice::<W>());
            for unit in task * units_per_task..units.min((task + 1) * units_per_task) {
                let (row, column) = (unit / strips, unit % strips * TILE);
                let (first, width) = (row % blocks * block, TILE.min(inner - column));
                let (start, slices) = ((row / blocks * len + first) * inner + column, block.min(len - first));
                // SAFETY: each unit has its own row and columns.
                let out = unsafe { out.slice(row * inner + column, width) };
                if inner == 1 {
                    let (mut done, mut spans) = (0, 0);
                    while done < slices {
                        let len = reader.reach(start + done, SPAN.min(slices - done));
                        op.fold_rows(&mut totals[spans..=spans], reader.read(start + done, &mut tile[..len]), SPAN);
                        (done, spans) = (done + len, spans + 1);
                    }
                    op.fold_rows(out, &totals[..spans], SPAN);
                    continue;
                }
                let mut live = step.min(slices);
                totals[..live * width].fill(op.identity());
                for done in (0..slices).step_by(step) {
                    let values = reader.read(start + done * inner, &mut tile[..step.min(slices - done) * width]);
                    op.accumulate(totals, values);
                }
                while live > 1 {
                    let (low, high) = totals[..live * width].split_at_mut(live.div_ceil(2) * width);
                    op.accumulate(low, high);
                    live = live.div_ceil(2);
                }
                out.copy_from_slice(&totals[..width]);
            }
            Ok(())
        })
    }
}
