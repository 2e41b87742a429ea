//! Reductions.

use tapegrad_cpu::reduce::Op;

use crate::seam::{Axes, Primitive, apply};
use crate::{DType, Dims, Result, Shape, Tensor, ensure, options};

options! {
    /// The options of reductions that accumulate.
    SumOptions {
        /// The dtype that the input is converted to first, and that the result has.
        dtype: Option<DType>,
    }
}

impl Tensor {
    #[track_caller]
    pub(crate) fn reduce(&self, name: &'static str, op: Op, axes: Axes) -> Result<Tensor> {
        let kept = apply(name, Primitive::Reduce { op, dims: axes.mask }, [self.clone()])?;
        kept.reshaped(name, axes.reduced(self.shape()))
    }

    /// The sum over `dims`. Integers and booleans sum to i64; f16 and bf16 accumulate in f32.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::ones([2, 3, 4])?;
    /// assert_eq!(x.sum(..)?.item::<f32>()?, 24.0);
    /// assert_eq!(x.sum([0, -1])?.shape(), [3]);
    /// assert_eq!(x.sum(Keep(1))?.shape(), [2, 1, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("sum_all", "sum_keepdim"))]
    #[track_caller]
    pub fn sum(&self, dims: impl Dims) -> Result<Tensor> {
        self.sum_with(dims, |o| o)
    }

    /// [`sum`](Self::sum) in a given dtype.
    #[track_caller]
    pub fn sum_with(&self, dims: impl Dims, options: impl FnOnce(SumOptions) -> SumOptions) -> Result<Tensor> {
        let natural = if self.dtype().is_inexact() { self.dtype() } else { DType::I64 };
        let axes = dims.to_axes("sum", self.dim())?;
        self.to(options(Default::default()).dtype.unwrap_or(natural))?.reduce("sum", Op::Sum, axes)
    }

    /// Sums away what broadcasting from `shape` would have added: the adjoint of [`expand`](Self::expand).
    #[doc(alias("reduce_as"))]
    #[track_caller]
    pub fn sum_to_size(&self, shape: impl Shape) -> Result<Tensor> {
        let (op, own) = ("sum_to_size", self.shape());
        let shape = shape.to_sizes(op)?;
        let fits = shape.iter().rev().zip(own.iter().rev()).all(|(&size, &own)| size == 1 || size == own);
        ensure!(fits && shape.len() <= own.len(), Shape, op, "{shape:?} does not broadcast to {own:?}");
        let added = own.len() - shape.len();
        let axes = Axes::of((0..own.len()).filter(|&dim| own[dim] != 1 && (dim < added || shape[dim - added] == 1)));
        if axes.mask == 0 { self.reshaped(op, shape) } else { self.sum(axes.kept())?.reshaped(op, shape) }
    }
}
