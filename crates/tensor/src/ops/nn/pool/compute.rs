//! Lays out the windows of a pooling op, and reduces each of them.

use tapegrad_core::Sizes;
use tapegrad_core::ops::pool::Windows;
use tapegrad_core::ops::resample::{Axis, Divisor, Filter};

use super::{AvgPoolOptions, LpPoolOptions, MaxPoolOptions, MaxUnpoolOptions};
use crate::args::{Axes, IntList};
use crate::call::apply_many;
use crate::primitive::PoolOp;
use crate::{AsTensor, DType, Ints, Result, RoundingMode, Selected, Shape, Tensor, bail, ensure};

/// The windows of each pooled dimension, and how many there are.
pub(super) struct Pooling {
    op: &'static str,
    windows: Vec<Windows>,
    outputs: Sizes,
}

/// The sizes of the last `spatial` dimensions, which must follow the channels and perhaps a batch.
#[track_caller]
pub(crate) fn spatial_sizes<'a>(op: &'static str, x: &'a Tensor, spatial: usize) -> Result<&'a [usize]> {
    let shape = x.shape();
    let least = spatial + 1;
    let fits = (least..=least + 1).contains(&shape.len());
    ensure!(fits, Shape, op, "expected {least} or {} dimensions, but the shape is {shape:?}", least + 1);
    let sizes = &shape[shape.len() - spatial..];
    ensure!(!sizes.contains(&0), Shape, op, "a spatial dimension of {shape:?} is empty");
    Ok(sizes)
}

impl Pooling {
    #[track_caller]
    pub(super) fn sliding(
        op: &'static str,
        x: &Tensor,
        spatial: usize,
        kernel: &IntList,
        options: MaxPoolOptions,
    ) -> Result<Self> {
        let inputs = spatial_sizes(op, x, spatial)?;
        let sizes = kernel.per_dim(op, "the kernel size", spatial, 1)?;
        let strides =
            if options.stride.is_empty() { kernel } else { &options.stride }.per_dim(op, "stride", spatial, 1)?;
        let paddings = options.padding.per_dim(op, "padding", spatial, 0)?;
        let dilations = options.dilation.per_dim(op, "dilation", spatial, 1)?;
        let mut windows = Vec::new();
        let mut outputs = Sizes::new();
        for i in 0..spatial {
            let size = sizes[i];
            let stride = strides[i];
            let padding = paddings[i];
            let dilation = dilations[i];
            ensure!(
                padding <= size / 2,
                Argument,
                op,
                "padding {paddings:?} is more than half of the kernel {sizes:?}"
            );
            let [input, step, pad] = [inputs[i], stride, padding].map(|value| value as i128);
            let room = input + 2 * pad - (size - 1) as i128 * dilation as i128 - 1;
            let count = (room + if options.ceil_mode { step - 1 } else { 0 }).div_euclid(step) + 1;
            // No window may start in the padding at the far end.
            let count = count.min((input + pad - 1) / step + 1);
            if count < 1 {
                bail!(Shape, op, "a kernel of {sizes:?} with dilation {dilations:?} does not fit {:?}", x.shape());
            }
            windows.push(Windows::Sliding { size, stride, padding, dilation });
            outputs.push(count as usize);
        }
        Self { op, windows, outputs }.checked(x)
    }

    #[track_caller]
    pub(super) fn adaptive(op: &'static str, x: &Tensor, spatial: usize, size: &IntList) -> Result<Self> {
        spatial_sizes(op, x, spatial)?;
        let outputs = size.per_dim(op, "the output size", spatial, 0)?;
        Self { op, windows: vec![Windows::Adaptive; spatial], outputs }.checked(x)
    }

    #[track_caller]
    fn checked(self, x: &Tensor) -> Result<Self> {
        [&x.shape()[..x.dim() - self.outputs.len()], &self.outputs].concat().to_sizes(self.op)?;
        Ok(self)
    }

    #[track_caller]
    pub(super) fn max(self, x: &Tensor) -> Result<Tensor> {
        let [values, _] = self.search(x, false)?;
        Ok(values)
    }

    #[track_caller]
    pub(super) fn max_with_indices(self, x: &Tensor) -> Result<Selected> {
        let [values, indices] = self.search(x, true)?;
        Ok(Selected { values, indices })
    }

    #[track_caller]
    fn search(self, x: &Tensor, with_indices: bool) -> Result<[Tensor; 2]> {
        let Self { op, windows, outputs } = self;
        ensure!(!x.is_complex(), DType, op, "complex numbers have no maximum");
        apply_many(op, PoolOp::Max { windows, outputs, with_indices }, [x.clone()])
    }

    #[track_caller]
    pub(super) fn average(&self, x: &Tensor, divisor: Divisor) -> Result<Tensor> {
        ensure!(x.dtype().is_inexact(), DType, self.op, "it is not defined for {}", x.dtype());
        let first = x.dim() - self.outputs.len();
        let whole = self.windows.iter().zip(&self.outputs).all(|pair| pair == (&Windows::Adaptive, &1));
        if whole && !x.is_empty() {
            return x.mean(Axes::of(first..x.dim()).kept());
        }
        let dims = (first..).zip(&self.windows).zip(&self.outputs);
        let axis =
            |((dim, &windows), &outputs)| Axis::new(dim, x.shape()[dim], outputs, Filter::Average { windows, divisor });
        x.resampled(self.op, dims.map(axis).collect())
    }

    /// Whether the resampler's tables, which list every element of every window, are no larger than the data.
    fn has_small_tables(&self, x: &Tensor) -> bool {
        /// A table of this many entries takes a few megabytes, which is worth the speed however small the data.
        const SMALL_TABLE: usize = 1 << 20;

        let terms = |(windows, &count): (&Windows, &usize)| match *windows {
            Windows::Sliding { size, .. } => size.min(x.numel()).saturating_mul(count),
            Windows::Adaptive => 0,
        };
        self.windows.iter().zip(&self.outputs).map(terms).all(|terms| terms <= x.numel().max(SMALL_TABLE))
    }

    /// Sums views of the windows, and then divides once: slower than the resampler, but exact and without tables.
    #[track_caller]
    fn average_of_views(&self, x: &Tensor, count_padding: bool, divisor: Option<i64>) -> Result<Tensor> {
        let dtype = x.dtype();
        ensure!(dtype.is_inexact() || dtype == DType::I64, DType, self.op, "it is not defined for {dtype}");
        let mut sums = x.widened()?;
        let mut counts = Tensor::ones_with((), |o| o.like(&sums))?;
        for (dim, (&windows, &outputs)) in (x.dim() - self.outputs.len()..).zip(self.windows.iter().zip(&self.outputs))
        {
            let Windows::Sliding { size, stride, padding, .. } = windows else { continue };
            let slide = |line: Tensor, before: usize| {
                let after = ((outputs - 1) * stride + size) as i128 - (before + line.size(-1)?) as i128;
                line.pad((before, after as i64))?.unfold(-1, size, stride)?.sum(-1)
            };
            let counted = if count_padding { padding } else { 0 };
            let ones = Tensor::ones_with(x.shape()[dim] + 2 * counted, |o| o.like(&sums))?;
            counts = counts.unsqueeze(-1)?.mul(slide(ones, padding - counted)?)?;
            sums = slide(sums.movedim(dim, -1)?, padding)?.movedim(-1, dim)?;
        }
        let divisor = divisor.map_or(Ok(counts), |divisor| divisor.to_tensor())?;
        if dtype.is_inexact() {
            return sums.div(divisor)?.to(dtype);
        }
        sums.div_with(divisor, |o| o.rounding_mode(RoundingMode::Trunc))
    }
}

impl AvgPoolOptions {
    #[track_caller]
    pub(crate) fn pool(self, op: &'static str, x: &Tensor, spatial: usize, kernel: &IntList) -> Result<Tensor> {
        let Self { stride, padding, ceil_mode, count_include_pad, divisor_override } = self;
        let options = MaxPoolOptions { stride, padding, ceil_mode, ..Default::default() };
        let pooling = Pooling::sliding(op, x, spatial, kernel, options)?;
        let divisor = if count_include_pad { Divisor::InputsAndPadding } else { Divisor::Inputs };
        ensure!(divisor_override != Some(0), Argument, op, "divisor_override is 0");
        if divisor_override.is_none() && x.dtype() != DType::I64 && pooling.has_small_tables(x) {
            return pooling.average(x, divisor);
        }
        pooling.average_of_views(x, count_include_pad, divisor_override)
    }
}

impl LpPoolOptions {
    #[track_caller]
    pub(super) fn pool(self, op: &'static str, x: &Tensor, spatial: usize, p: f64, kernel: &IntList) -> Result<Tensor> {
        let Self { stride, ceil_mode } = self;
        ensure!(p != 0.0, Argument, op, "norm_type is 0");
        let options = MaxPoolOptions { stride, ceil_mode, ..Default::default() };
        let pooling = Pooling::sliding(op, x, spatial, kernel, options)?;
        if p.is_infinite() {
            return pooling.max(&x.abs()?.mul(p.signum())?)?.mul(p.signum());
        }
        // Powers that cancel must give exactly zero, which the resampler's weights of 1 / size would miss.
        let mean = pooling.average_of_views(&x.pow(p)?, true, None)?;
        let area: f64 = kernel.per_dim(op, "the kernel size", spatial, 1)?.iter().map(|&size| size as f64).product();
        // The mask stops the root's infinite slope at zero from reaching the input.
        mean.masked_fill(mean.eq(0)?, 0)?.mul(area)?.pow(1.0 / p)
    }
}

impl MaxUnpoolOptions {
    #[track_caller]
    pub(super) fn unpool(
        self,
        op: &'static str,
        x: &Tensor,
        indices: &Tensor,
        spatial: usize,
        kernel: &IntList,
    ) -> Result<Tensor> {
        let pooled = spatial_sizes(op, x, spatial)?;
        let shape = x.shape();
        let found = indices.shape();
        ensure!(found == shape, Shape, op, "the indices have shape {found:?}, but the values have {shape:?}");
        let sizes = kernel.per_dim(op, "the kernel size", spatial, 1)?;
        let strides = if self.stride.is_empty() { kernel } else { &self.stride }.per_dim(op, "stride", spatial, 1)?;
        let paddings = self.padding.per_dim(op, "padding", spatial, 0)?;
        let given = self.output_size.as_ref().map(|size| &size[if size.len() == spatial + 2 { 2 } else { 0 }..]);
        ensure!(given.is_none_or(|size| size.len() == spatial), Argument, op, "output_size needs {spatial} values");
        let first = x.dim() - spatial;
        let mut result = shape.to_list();
        for i in 0..spatial {
            let least = (pooled[i] - 1) as i128 * strides[i] as i128 + sizes[i] as i128 - 2 * paddings[i] as i128;
            let size = given.map_or(least, |size| size[i].into());
            let fits = (size - least).abs() < strides[i] as i128;
            ensure!(fits, Shape, op, "the output size {size} is not within a stride of {least}");
            result.0[first + i] = size.clamp(-1, i64::MAX.into()) as i64;
        }
        let result = result.sizes(op)?;
        let zeros = Tensor::zeros_with(&result, |o| o.like(x))?.flatten(first, -1)?;
        zeros.scatter(first, indices.flatten(first, -1)?, x.flatten(first, -1)?)?.reshaped(op, result)
    }
}
