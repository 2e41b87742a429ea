//! Sums, products and extremes over any set of dimensions.
//!
//! The input is read, close to memory order, as `[outer, reduced, inner]`. A pass folds each block of the middle
//! dimension into one value, and passes repeat until one is left. So rounding error grows with the logarithm of
//! the length, and the blocks are what threads share.

use num_complex::Complex64;

use crate::element::with_wide;
use crate::iterate::{Reader, TILE};
use crate::simd::dispatch;
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, Layout, Result, Sizes, Wide};

/// How two values become one. Integers wrap, and NaN wins an extreme. Complex numbers have no extremes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// `a + b`.
    Sum,
    /// `a * b`.
    Prod,
    /// The larger.
    Max,
    /// The smaller.
    Min,
}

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

impl Op {
    /// The result for no values.
    pub(crate) fn identity<W: Number>(self) -> W {
        match self {
            Self::Sum => W::zero(),
            Self::Prod => W::one(),
            Self::Max => W::LOWEST,
            Self::Min => W::HIGHEST,
        }
    }

    #[inline(always)]
    pub(crate) fn apply<W: Number>(self, a: W, b: W) -> W {
        match self {
            Self::Sum => a.plus(b),
            Self::Prod => a.times(b),
            Self::Max if b.exceeds(a) | b.is_unordered() => b,
            Self::Min if a.exceeds(b) | b.is_unordered() => b,
            Self::Max | Self::Min => a,
        }
    }

    /// Combines each of `totals` with the value in the same place.
    pub(crate) fn accumulate<W: Number>(self, totals: &mut [W], values: &[W]) {
        vectorised!(self, OP => totals.iter_mut().zip(values).for_each(|(to, &from)| *to = OP.apply(*to, from)));
    }

    /// Folds each `len` neighbouring values into one of `totals`.
    pub(crate) fn fold_rows<W: Number>(self, totals: &mut [W], values: &[W], len: usize) {
        vectorised!(self, OP => for (total, row) in totals.iter_mut().zip(values.chunks(len)) {
            *total = OP.fold(row);
        });
    }

    /// The lanes are as many on every instruction set, so the bits are the same too.
    #[inline(always)]
    fn fold<W: Number>(self, values: &[W]) -> W {
        let (blocks, rest) = values.as_chunks::<32>();
        let mut total = self.identity();
        if let Some((&(mut lanes), blocks)) = blocks.split_first() {
            for block in blocks {
                lanes.iter_mut().zip(block).for_each(|(lane, &value)| *lane = self.apply(*lane, value));
            }
            for half in [16, 8, 4, 2, 1] {
                (0..half).for_each(|i| lanes[i] = self.apply(lanes[i], lanes[i + half]));
            }
            total = self.apply(total, lanes[0]);
        }
        rest.iter().fold(total, |total, &value| self.apply(total, value))
    }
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
    with_wide!(x.dtype, W => reduce_as::<W>(op, x, dims))?.cast(x.dtype)
}

fn reduce_as<W: Number>(op: Op, x: &Array, dims: u64) -> Result<Array> {
    let is_reduced = |dim: usize| dim < 64 && dims >> dim & 1 == 1;
    let (shape, rank) = (x.shape(), x.layout.rank());
    let mut order = if x.layout.is_contiguous() { (0..rank).collect() } else { x.layout.order() };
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
    let mut source = x.view(x.layout.permute(&order));
    while pass.blocks() > 1 {
        let mut partial = Array::empty(W::DTYPE, &[count * pass.blocks()])?;
        pass.run::<W>(&source, &mut partial.data_mut()[..count * pass.blocks()]);
        (source, pass.len) = (partial, pass.blocks());
    }
    pass.run::<W>(&source, &mut out.data_mut()[..count]);
    Ok(out)
}

/// The most tiles that are combined one after another.
const DEPTH: usize = 64;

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

    fn run<W: Number>(&self, source: &Array, out: &mut [W]) {
        let reader = Reader::new(source, &source.layout);
        if self.inner == 1 && self.len <= TILE { self.short_rows(&reader, out) } else { self.blocked(&reader, out) }
    }

    /// Several whole rows fit in a tile.
    fn short_rows<W: Number>(&self, reader: &Reader<W>, out: &mut [W]) {
        let rows_per_task = GRAIN / self.len;
        threads::for_chunks(out, rows_per_task, |task, out| {
            let mut start = task * rows_per_task * self.len;
            if let Some(values) = reader.borrow(start, out.len() * self.len) {
                return self.op.fold_rows(out, values, self.len);
            }
            let mut tile = [W::zero(); TILE];
            for totals in out.chunks_mut(TILE / self.len) {
                let values = reader.read(start, &mut tile[..totals.len() * self.len]);
                self.op.fold_rows(totals, values, self.len);
                start += values.len();
            }
        });
    }

    /// A unit of work is one block of at most a tile's columns.
    fn blocked<W: Number>(&self, reader: &Reader<W>, out: &mut [W]) {
        let Self { op, len, inner } = *self;
        let (block, blocks, strips, step) = (self.block(), self.blocks(), inner.div_ceil(TILE), self.slices_per_tile());
        let units = out.len() / inner * strips;
        let units_per_task = GRAIN.div_ceil(block.min(len) * inner.min(TILE));
        let out = Disjoint::new(out);
        threads::for_each(units.div_ceil(units_per_task), |task| {
            let (mut tile, mut totals) = ([W::zero(); TILE], [W::zero(); TILE]);
            for unit in task * units_per_task..units.min((task + 1) * units_per_task) {
                let (row, column) = (unit / strips, unit % strips * TILE);
                let (first, width) = (row % blocks * block, TILE.min(inner - column));
                let (start, slices) = ((row / blocks * len + first) * inner + column, block.min(len - first));
                // SAFETY: each unit has its own row and columns.
                let out = unsafe { out.slice(row * inner + column, width) };
                if inner == 1 {
                    let tiles = &mut totals[..slices.div_ceil(TILE)];
                    for (total, done) in tiles.chunks_mut(1).zip((0..slices).step_by(TILE)) {
                        op.fold_rows(total, reader.read(start + done, &mut tile[..TILE.min(slices - done)]), TILE);
                    }
                    op.fold_rows(out, tiles, TILE);
                    continue;
                }
                let mut live = step.min(slices);
                totals[..live * width].fill(op.identity());
                for done in (0..slices).step_by(step) {
                    let values = reader.read(start + done * inner, &mut tile[..step.min(slices - done) * width]);
                    op.accumulate(&mut totals, values);
                }
                while live > 1 {
                    let (low, high) = totals[..live * width].split_at_mut(live.div_ceil(2) * width);
                    op.accumulate(low, high);
                    live = live.div_ceil(2);
                }
                out.copy_from_slice(&totals[..width]);
            }
        });
    }
}
