//! The positions of extremes, and of the elements that are not zero.

use tapegrad_core::ops::scan::{Op, ScanKernels};
use tapegrad_core::ops::search::SearchKernels;
use tapegrad_core::{DType, Layout, Result, Sizes, Span};

use crate::catalog::wide;
use crate::launch::{Work, counter};
use crate::reduce::Sets;
use crate::variant::Access;
use crate::{Array, Buffer, Context, OnDevice};

impl SearchKernels<Buffer> for &'static Context {
    fn arg_extreme(self, x: &Array, dim: usize, largest: bool) -> Result<Array> {
        extreme_among(x, None, dim, largest)
    }

    /// It waits for the device, as the size of the result depends on the data.
    fn nonzero(self, x: &Array) -> Result<Array> {
        let len = x.numel();
        let Some(last) = len.checked_sub(1) else { return self.empty(DType::I64, &[0]) };
        let counts = self.scan(Op::Sum, &x.cast(DType::Bool)?.reshape(&[len])?.cast(DType::I64)?, 0, false)?;
        let count = counts.view(counts.layout.clone().narrow(0, Span::new(last, 1))).download()?.data::<i64>()[0];
        let out = self.empty(DType::I64, &[count as usize])?;
        self.launch("compact", DType::I64, Work::threads(len), &[&counts, &out])?;
        Ok(out)
    }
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
