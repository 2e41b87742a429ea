//! Reading and writing along one dimension at the positions that an `i64` index gives.
//!
//! An index out of range is reported when the host next waits for the device.

use tapegrad_core::ops::gather::IndexKernels;
use tapegrad_core::ops::reduce::Op;
use tapegrad_core::ops::sort::SortKernels;
use tapegrad_core::{DType, Layout, Result, Sizes};

use crate::array::without_repeats;
use crate::catalog::wide;
use crate::launch::{Fixed, Param, Walk, Words, Work, counter, line_starts};
use crate::variant::Access;
use crate::{Array, Buffer, Context};

/// A line of a scatter that is shorter than this is not cut into pieces. One thread folds it sooner than a launch ends.
const SHORT_LINE: usize = 256;

impl IndexKernels<Buffer> for &'static Context {
    fn gather(self, x: &Array, dim: usize, index: &Array) -> Result<Array> {
        let order = x.layout.order();
        let out = self.allocate(x.dtype, Layout::ordered(index.shape(), &order))?;
        let walk = Walk::along([&index.layout, &line_starts(&x.layout, dim)], &order)?;
        let size = x.shape()[dim];
        let stride = x.layout.strides[dim];
        let moves_rows = walk.dims[0].1 == [0, 1];
        let access = if moves_rows { Access::in_packs(out.numel(), [x]) } else { Access::singly(out.numel()) };
        self.launch(
            "gather",
            x.dtype,
            access.along(&walk).dividing(stride).threads(),
            &[x, &size, &stride, index, &out, &walk],
        )?;
        Ok(out)
    }

    /// Repeated positions are folded in a fixed order, so the results repeat.
    fn scatter(self, target: &mut Array, dim: usize, index: &Array, source: &Array, op: Option<Op>) -> Result<()> {
        if index.numel() == 0 {
            return Ok(());
        }
        target.make_writable()?;
        let target = &*target;
        let dtype = target.dtype;
        let order = target.layout.order();
        let size = target.shape()[dim];
        let len = index.shape()[dim];
        let lines = |x: &Array| Layout { shape: index.layout.shape.clone(), ..line_starts(&x.layout, dim) };
        if dtype == DType::I64 && op == Some(Op::Sum) {
            let walk = Walk::along([&lines(target), &index.layout, &source.layout], &order)?;
            let stride = target.layout.strides[dim];
            let work = Work::threads(index.numel());
            return self.launch("scatter_count", dtype, work, &[target, &size, &stride, index, source, &walk]);
        }
        // Lines that share their indices, as the columns of an embedding do, share one sort.
        let mut distinct = without_repeats(&index.layout);
        distinct.shape[dim] = len;
        let ranked = (len > 1).then(|| self.argsort(&index.view(distinct), dim, false, 0..len)).transpose()?;
        let ranked = ranked.map(|ranked| ranked.view(ranked.layout.broadcast(index.shape())));
        // With pieces of about the root of a line's length, no thread folds more than three times that many values.
        let piece_len = len.isqrt().next_power_of_two();
        let mut pieces: Sizes = index.shape().into();
        pieces[dim] = len / piece_len;
        let has_pieces = op.is_some() && len >= SHORT_LINE;
        let totals = has_pieces.then(|| self.allocate(wide(dtype), Layout::ordered(&pieces, &order))).transpose()?;
        let lines = Ranked { target, index, source, ranked, totals, dim, piece_len, op: op.unwrap_or(Op::Sum) };
        if has_pieces {
            let items = lines.items(&pieces)?;
            self.launch("scatter_pieces", dtype, items.access().threads(), &[&items])?;
        }
        let items = lines.items(index.shape())?;
        self.launch("scatter", dtype, items.access().threads(), &[target, &size, &items, &op.is_some()])
    }
}

/// The lines of a scatter, each in the order of its indices.
struct Ranked<'a> {
    target: &'a Array,
    index: &'a Array,
    source: &'a Array,
    ranked: Option<Array>,
    totals: Option<Array>,
    dim: usize,
    piece_len: usize,
    op: Op,
}

/// The C++ `Ranked`: the lines, and a walk over one launch's items.
struct Items<'a> {
    lines: &'a Ranked<'a>,
    walk: Walk<6>,
}

impl Ranked<'_> {
    /// In the kernel's order. The index stands in for an array that is left out.
    fn arrays(&self) -> [&Array; 5] {
        let [ranked, totals] = [&self.ranked, &self.totals].map(|array| array.as_ref().unwrap_or(self.index));
        [self.target, self.index, self.source, ranked, totals]
    }

    fn items(&self, shape: &[usize]) -> Result<Items<'_>> {
        let starts = |x: &Array| Layout { shape: shape.into(), ..line_starts(&x.layout, self.dim) };
        let [a, b, c, d, e] = self.arrays().map(starts);
        let walk = Walk::along([&a, &b, &c, &d, &e, &counter(&a, self.dim)], &self.target.layout.order())?;
        Ok(Items { lines: self, walk })
    }
}

impl Items<'_> {
    /// Neighbouring lines that share their indices go in packs.
    fn access(&self) -> Access {
        let Ranked { target, source, totals, dim, .. } = self.lines;
        let elements = self.walk.numel();
        let (_, [target_step, index_step, _, ranked_step, _, position_step]) = self.walk.dims[0];
        if [target_step, index_step, ranked_step, position_step] != [1, 0, 0, 0] {
            return Access::singly(elements);
        }
        let packed = || [*target, *source].into_iter().chain(totals);
        let access = Access::in_packs(elements, packed()).along(&self.walk);
        packed().map(|array| array.layout.strides[*dim]).fold(access, Access::dividing)
    }
}

impl Param for Items<'_> {
    fn write(&self, words: &mut Words) {
        let Ranked { index, source, ranked, totals, dim, piece_len, op, .. } = self.lines;
        [Some(*index), Some(*source), ranked.as_ref(), totals.as_ref()].write(words);
        self.walk.write(words);
        self.lines.arrays().map(|array| array.layout.strides[*dim]).write(words);
        [index.shape()[*dim], *piece_len].write(words);
        Fixed(*op as usize).write(words);
        words.note_size(self.lines.target.numel());
    }
}
