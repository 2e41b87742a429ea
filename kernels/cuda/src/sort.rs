//! Sorting, selection and searching, all of which answer with `i64` positions, in the CPU's order of values.

use std::ops::Range;

use tapegrad_core::ops::scan::Op;
use tapegrad_core::{DType, Layout, Result, Sizes, Span};

use crate::catalog::wide;
use crate::launch::{Lines, Param, Words, Work, counter};
use crate::reduce::Sets;
use crate::scan::scan;
use crate::variant::Access;
use crate::{Array, Context, OnDevice, copy};

/// The length of the runs that are sorted by counting. Each element is compared with all of its run, but each doubling
/// saves a launch.
const RUN: usize = 32;

/// The position of the largest or smallest element along `dim`, which must not be empty and is left with
/// size 1. The first of equals wins, and NaN beats every number.
pub fn arg_extreme(x: &Array, dim: usize, largest: bool) -> Result<Array> {
    extreme_among(x, None, dim, largest)
}

/// `given` holds the position that each element of `x` stands for, and has its layout.
fn extreme_among(x: &Array, given: Option<&Array>, dim: usize, largest: bool) -> Result<Array> {
    let context = x.context();
    let order = x.layout.order();
    let mut shape = x.layout.shape.clone();
    shape[dim] = 1;
    let kept: Sizes = order.iter().copied().filter(|&other| other != dim).collect();
    let sets = Sets::new([&x.layout, &counter(&x.layout, dim)], &kept, Access::GENERAL)?;
    let positions = context.empty(DType::I64, &[sets.chunks, sets.count()])?;
    let values = (sets.chunks > 1).then(|| positions.like(wide(x.dtype))).transpose()?;
    context.launch("arg_extreme", x.dtype, sets.work, &[x, &given, &sets, &largest, &values.as_ref(), &positions])?;
    let positions =
        values.map_or(Ok(positions.clone()), |values| extreme_among(&values, Some(&positions), 0, largest))?;
    Ok(positions.view(Layout::ordered(&shape, &order)))
}

/// The positions of the elements that a stable sort along `dim` would put at `ranks`. It is a merge sort that drops
/// whatever falls behind the last of those, so finding the first few takes time in proportion to a line's length.
pub fn argsort(x: &Array, dim: usize, descending: bool, ranks: Range<usize>) -> Result<Array> {
    let context = x.context();
    let lines = Lines::new([x], dim)?;
    let order: Sizes = x.layout.order().into_iter().filter(|&other| other != dim).chain([dim]).collect();
    let new =
        |span: usize| Runs::new(context, [lines.starts.numel(), lines.len.div_ceil(span), span.min(ranks.end)], span);
    let mut runs = new(RUN)?;
    context.launch("sort_runs", x.dtype, Work::threads(x.numel()), &[x, &lines, &descending, &runs])?;
    while runs.span < lines.len {
        let merged = new(2 * runs.span)?;
        context.launch("merge_runs", DType::I64, Work::threads(runs.keys.numel()), &[&runs, &lines.len, &merged])?;
        runs = merged;
    }
    let mut shape = x.layout.shape.clone();
    shape[dim] = ranks.end;
    let first = runs.positions.view(Layout::ordered(&shape, &order));
    if ranks.start == 0 {
        return Ok(first);
    }
    copy::copy(&first.view(first.layout.clone().narrow(dim, Span::new(ranks.start, ranks.len()))), DType::I64, &order)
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

/// For each of `values`, how many elements of its row of `sorted` are less, or with `right` not greater.
/// The two share a dtype and all dimensions but the last.
pub fn searchsorted(sorted: &Array, values: &Array, right: bool) -> Result<Array> {
    let context = sorted.context();
    let sorted = sorted.contiguous()?;
    let values = values.contiguous()?;
    let [len, per_row] = [&sorted, &values].map(|array| array.shape()[array.layout.rank() - 1]);
    let out = context.empty(DType::I64, values.shape())?;
    let work = Work::threads(values.numel());
    context.launch("searchsorted", sorted.dtype, work, &[&sorted, &len, &values, &per_row, &right, &out])?;
    Ok(out)
}

/// The row-major positions of the elements that are not zero, in one dimension. It waits for the device, as the
/// size of the result depends on the data.
pub fn nonzero(x: &Array) -> Result<Array> {
    let context = x.context();
    let len = x.numel();
    let Some(last) = len.checked_sub(1) else { return context.empty(DType::I64, &[0]) };
    let counts = scan(Op::Sum, &x.cast(DType::Bool)?.reshape(&[len])?.cast(DType::I64)?, 0)?;
    let count = counts.view(counts.layout.clone().narrow(0, Span::new(last, 1))).download()?.data::<i64>()[0];
    let out = context.empty(DType::I64, &[count as usize])?;
    context.launch("compact", DType::I64, Work::threads(len), &[&counts, &out])?;
    Ok(out)
}
