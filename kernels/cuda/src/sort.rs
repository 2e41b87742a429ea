//! Sorting, selection and binary search, all of which answer with `i64` positions, in the CPU's order of values.

use std::ops::Range;

use tapegrad_core::ops::sort::SortKernels;
use tapegrad_core::{DType, Layout, Result, Sizes, Span};

use crate::launch::{Lines, Param, Words, Work};
use crate::{Array, Buffer, Context, copy};

/// The length of the runs that are sorted by counting. Each element is compared with all of its run, but each doubling
/// saves a launch.
const RUN: usize = 32;

impl SortKernels<Buffer> for &'static Context {
    /// It is a merge sort that drops whatever falls behind the last of the ranks, so finding the first few takes time in
    /// proportion to a line's length.
    fn argsort(self, x: &Array, dim: usize, descending: bool, ranks: Range<usize>) -> Result<Array> {
        let lines = Lines::new([x], dim)?;
        let order: Sizes = x.layout.order().into_iter().filter(|&other| other != dim).chain([dim]).collect();
        let new =
            |span: usize| Runs::new(self, [lines.starts.numel(), lines.len.div_ceil(span), span.min(ranks.end)], span);
        let mut runs = new(RUN)?;
        self.launch("sort_runs", x.dtype, Work::threads(x.numel()), &[x, &lines, &descending, &runs])?;
        while runs.span < lines.len {
            let merged = new(2 * runs.span)?;
            self.launch("merge_runs", DType::I64, Work::threads(runs.keys.numel()), &[&runs, &lines.len, &merged])?;
            runs = merged;
        }
        let mut shape = x.layout.shape.clone();
        shape[dim] = ranks.end;
        let first = runs.positions.view(Layout::ordered(&shape, &order));
        if ranks.start == 0 {
            return Ok(first);
        }
        copy::copy(
            &first.view(first.layout.clone().narrow(dim, Span::new(ranks.start, ranks.len()))),
            DType::I64,
            &order,
        )
    }

    fn searchsorted(self, sorted: &Array, values: &Array, right: bool) -> Result<Array> {
        let sorted = sorted.contiguous()?;
        let values = values.contiguous()?;
        let [len, per_row] = [&sorted, &values].map(|array| array.shape()[array.layout.rank() - 1]);
        let out = self.empty(DType::I64, values.shape())?;
        let work = Work::threads(values.numel());
        self.launch("searchsorted", sorted.dtype, work, &[&sorted, &len, &values, &per_row, &right, &out])?;
        Ok(out)
    }
}

/// The C++ `Runs`. The arrays are `[lines, runs of a line, elements that a run keeps]`.
struct Runs {
    keys: Array,
    positions: Array,
    span: usize,
}

impl Runs {
    fn new(context: &'static Context, shape: [usize; 3], span: usize) -> Result<Self> {
        Ok(Self { keys: context.empty(DType::I64, &shape)?, positions: context.empty(DType::I64, &shape)?, span })
    }
}

impl Param for Runs {
    fn write(&self, words: &mut Words) {
        [&self.keys, &self.positions].write(words);
        [self.keys.shape()[1], self.span, self.keys.shape()[2]].write(words);
    }
}
