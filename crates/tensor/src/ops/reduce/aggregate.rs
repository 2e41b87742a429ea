//! Reductions.

use tapegrad_core::Sizes;
use tapegrad_core::broadcasts_to;
use tapegrad_core::ops::reduce::Op;

use crate::args::Axes;
use crate::autocast::{Policy, Scope};
use crate::call::apply;
use crate::ops::elementwise::promotion::inexact;
use crate::primitive::Primitive;
use crate::{DType, Dims, Result, Shape, Tensor, ensure, options};

options! {
    /// The options of reductions that accumulate.
    SumOptions {
        /// The dtype that the input is converted to first, and that the result has.
        dtype: Option<DType>,
    }
}

/// # Sums, means and extremes
impl Tensor {
    #[track_caller]
    pub(crate) fn reduce(&self, name: &'static str, op: Op, axes: Axes) -> Result<Tensor> {
        apply(name, axes.primitive(op, None), [self.clone()])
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
        options(Default::default()).convert(Policy::FULL_ON_CUDA, self)?.reduce(
            "sum",
            Op::Sum,
            dims.to_axes("sum", self.dim())?,
        )
    }

    /// Sums away what broadcasting from `shape` would have added: the adjoint of [`expand`](Self::expand).
    #[doc(alias("reduce_as"))]
    #[track_caller]
    pub fn sum_to_size(&self, shape: impl Shape) -> Result<Tensor> {
        let op = "sum_to_size";
        let own = self.shape();
        let shape = shape.to_sizes(op)?;
        ensure!(broadcasts_to(&shape, own), Shape, op, "{shape:?} does not broadcast to {own:?}");
        let added = own.len() - shape.len();
        let axes = Axes::of((0..own.len()).filter(|&dim| own[dim] != 1 && (dim < added || shape[dim - added] == 1)));
        // Where PyTorch sums, even over one element, integers become i64.
        let is_unchanged = axes.mask == 0 && (self.dtype().is_inexact() || added == 0 && !own.is_empty());
        match () {
            () if is_unchanged => self.reshaped(op, shape),
            () if self.dtype().is_inexact() => {
                let dropped = Axes::of(0..added).mask;
                let sum = Primitive::Reduce { op: Op::Sum, dims: axes.mask | dropped, dropped, divisor: None };
                apply(op, sum, [self.clone()])
            }
            () => self.sum(axes.kept())?.reshaped(op, shape),
        }
    }

    /// The product over `dims`. Integers and booleans give i64.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([[1, 2], [3, 4]])?.prod(1)?.to_vec::<i64>()?, [2, 12]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn prod(&self, dims: impl Dims) -> Result<Tensor> {
        self.prod_with(dims, |o| o)
    }

    /// [`prod`](Self::prod) in a given dtype.
    #[track_caller]
    pub fn prod_with(&self, dims: impl Dims, options: impl FnOnce(SumOptions) -> SumOptions) -> Result<Tensor> {
        options(Default::default()).convert(Policy::FULL, self)?.reduce(
            "prod",
            Op::Prod,
            dims.to_axes("prod", self.dim())?,
        )
    }

    /// The mean over `dims`, which is NaN for no elements. Integers need [`mean_with`](Self::mean_with) and a dtype.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([[1.0f32, 2.0], [3.0, 6.0]])?;
    /// assert_eq!(x.mean(..)?.item::<f32>()?, 3.0);
    /// assert_eq!(x.mean(0)?.to_vec::<f32>()?, [2.0, 4.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("mean_all"))]
    #[track_caller]
    pub fn mean(&self, dims: impl Dims) -> Result<Tensor> {
        self.mean_with(dims, |o| o)
    }

    /// [`mean`](Self::mean) in a given dtype.
    #[track_caller]
    pub fn mean_with(&self, dims: impl Dims, options: impl FnOnce(SumOptions) -> SumOptions) -> Result<Tensor> {
        let dtype = options(Default::default()).dtype;
        let axes = dims.to_axes("mean", self.dim())?;
        let dtype = require_inexact("mean", dtype.unwrap_or(self.dtype()))?;
        let sum_over_count = axes.primitive(Op::Sum, Some(axes.count(self.shape())));
        apply("mean", sum_over_count, [self.clone().into_dtype(dtype)?])
    }

    /// [`sum`](Self::sum), counting NaN as zero.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([1.0, f32::NAN, 3.0])?.nansum(..)?.item::<f32>()?, 4.0);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn nansum(&self, dims: impl Dims) -> Result<Tensor> {
        self.nansum_with(dims, |o| o)
    }

    /// [`nansum`](Self::nansum) in a given dtype.
    #[track_caller]
    pub fn nansum_with(&self, dims: impl Dims, options: impl FnOnce(SumOptions) -> SumOptions) -> Result<Tensor> {
        self.masked_fill(self.isnan()?, 0)?.sum_with(dims.to_axes("nansum", self.dim())?, options)
    }

    /// The mean of the elements that are not NaN.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([1.0, f32::NAN, 3.0])?.nanmean(..)?.item::<f32>()?, 2.0);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn nanmean(&self, dims: impl Dims) -> Result<Tensor> {
        self.nanmean_with(dims, |o| o)
    }

    /// [`nanmean`](Self::nanmean) in a given dtype.
    #[track_caller]
    pub fn nanmean_with(&self, dims: impl Dims, options: impl FnOnce(SumOptions) -> SumOptions) -> Result<Tensor> {
        let dtype = options(Default::default()).dtype;
        let axes = dims.to_axes("nanmean", self.dim())?;
        let dtype = require_inexact("nanmean", dtype.unwrap_or(self.dtype()))?;
        self.to(dtype)?.widened()?.nansum(axes)?.div(self.eq(self)?.sum(axes)?)?.to(dtype)
    }

    /// `log(sum(exp(x)))` over `dims`, without overflow.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([[0.0f32, 0.0], [1000.0, 0.0]])?.logsumexp(1)?;
    /// assert!(y.allclose_with(Tensor::new([0.6931, 1000.0])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn logsumexp(&self, dims: impl Dims) -> Result<Tensor> {
        if let Some(scope) = Scope::enter(Policy::FULL_ON_CUDA, [self]) {
            return scope.cast(self)?.logsumexp(dims);
        }
        let axes = dims.to_axes("logsumexp", self.dim())?;
        let dtype = inexact(self.dtype());
        let x = self.to(dtype)?.widened()?;
        if x.is_empty() {
            // This is the logarithm of the empty sum, without the division by zero in its derivative.
            return x.exp()?.sum(axes)?.sub(f64::INFINITY)?.to(dtype);
        }
        let max = x.detach().to(x.dtype().to_real())?.amax(axes.kept())?;
        let max = max.masked_fill(max.abs()?.eq(f64::INFINITY)?, 0)?;
        let total = x.sub(&max)?.exp()?.sum(axes.kept())?;
        total.log()?.add(max)?.reshaped("logsumexp", axes.reduced(self.shape()))?.to(dtype)
    }

    /// The largest element over `dims`, or NaN if any element is NaN. Equal maxima share the gradient evenly.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([[1, 7], [9, 2]])?.amax(1)?.to_vec::<i32>()?, [7, 9]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn amax(&self, dims: impl Dims) -> Result<Tensor> {
        self.extreme("amax", Op::Max, dims.to_axes("amax", self.dim())?)
    }

    /// The smallest element over `dims`, or NaN if any element is NaN. Equal minima share the gradient evenly.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([[1, 7], [9, 2]])?.amin(1)?.to_vec::<i32>()?, [1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn amin(&self, dims: impl Dims) -> Result<Tensor> {
        self.extreme("amin", Op::Min, dims.to_axes("amin", self.dim())?)
    }

    /// Both [`amin`](Self::amin) and [`amax`](Self::amax).
    #[track_caller]
    pub fn aminmax(&self, dims: impl Dims) -> Result<MinMax> {
        let axes = dims.to_axes("aminmax", self.dim())?;
        Ok(MinMax { min: self.extreme("aminmax", Op::Min, axes)?, max: self.extreme("aminmax", Op::Max, axes)? })
    }

    #[track_caller]
    pub(crate) fn extreme(&self, name: &'static str, op: Op, axes: Axes) -> Result<Tensor> {
        require_candidates(name, self, axes)?;
        self.reduce(name, op, axes)
    }

    /// Whether any element over `dims` is not zero. As in PyTorch, a u8 tensor answers in u8.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([[true, false], [false, false]])?.any(1)?;
    /// assert_eq!(y.to_vec::<bool>()?, [true, false]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn any(&self, dims: impl Dims) -> Result<Tensor> {
        self.reduce_truth("any", Op::Sum, dims.to_axes("any", self.dim())?)
    }

    /// Whether every element over `dims` is true, or is not zero. As in PyTorch, a u8 tensor answers in u8.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([[true, false], [true, true]])?.all(1)?;
    /// assert_eq!(y.to_vec::<bool>()?, [false, true]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn all(&self, dims: impl Dims) -> Result<Tensor> {
        self.reduce_truth("all", Op::Prod, dims.to_axes("all", self.dim())?)
    }

    #[track_caller]
    fn reduce_truth(&self, name: &'static str, op: Op, axes: Axes) -> Result<Tensor> {
        let truth = self.to(DType::Bool)?.reduce(name, op, axes)?;
        if self.dtype() == DType::U8 { truth.to(DType::U8) } else { Ok(truth) }
    }

    /// How many elements over `dims` are not zero.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([0, 3, 0, 5])?.count_nonzero(..)?.item::<i64>()?, 2);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn count_nonzero(&self, dims: impl Dims) -> Result<Tensor> {
        self.to(DType::Bool)?.sum(dims.to_axes("count_nonzero", self.dim())?)
    }

    /// This tensor with the dimensions `axes` merged into a last one, in row-major order.
    #[doc(hidden)]
    #[track_caller]
    pub fn merged_last(&self, axes: Axes) -> Result<Tensor> {
        let mut shape = Axes { keep: false, ..axes }.reduced(self.shape());
        shape.push(axes.count(self.shape()));
        self.permute(axes.moved_last(self.dim()))?.reshape(shape)
    }
}

impl Axes {
    fn primitive(self, op: Op, divisor: Option<usize>) -> Primitive {
        Primitive::Reduce { op, dims: self.mask, dropped: if self.keep { 0 } else { self.mask }, divisor }
    }

    /// The permutation of `rank` dimensions that puts these after the others.
    pub fn moved_last(self, rank: usize) -> Sizes {
        let others = (0..rank).filter(|&dim| !self.contains(dim));
        others.chain((0..rank).filter(|&dim| self.contains(dim))).collect()
    }
}

impl SumOptions {
    /// `x` in the dtype of the result.
    #[track_caller]
    pub(crate) fn convert(self, policy: Policy, x: &Tensor) -> Result<Tensor> {
        match self.dtype {
            None if x.dtype().is_inexact() => x.autocast_for(policy),
            dtype => x.to(dtype.unwrap_or(DType::I64)),
        }
    }
}

/// The result of [`Tensor::aminmax`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MinMax {
    /// The smallest elements.
    pub min: Tensor,
    /// The largest elements.
    pub max: Tensor,
}

#[track_caller]
pub(crate) fn require_inexact(op: &'static str, dtype: DType) -> Result<DType> {
    ensure!(dtype.is_inexact(), DType, op, "expected a floating-point or complex dtype, but it is {dtype}");
    Ok(dtype)
}

#[track_caller]
pub(crate) fn require_ordered(op: &'static str, dtype: DType) -> Result<()> {
    ensure!(!dtype.is_complex(), DType, op, "{dtype} numbers have no order");
    Ok(())
}

/// Checks that one element can be chosen, by its size, from each set that `axes` reduces.
#[track_caller]
pub(crate) fn require_candidates(op: &'static str, x: &Tensor, axes: Axes) -> Result<()> {
    let shape = x.shape();
    ensure!(axes.count(shape) > 0, Shape, op, "there is nothing to choose from: a reduced dim of {shape:?} is empty");
    require_ordered(op, x.dtype())
}
