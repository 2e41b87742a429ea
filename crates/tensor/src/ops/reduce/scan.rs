//! Running totals, differences and integrals along one dimension.

use tapegrad_core::ops::scan::Op;

use super::aggregate::require_ordered;
use crate::args::OptionalTensor;
use crate::autocast::Policy;
use crate::call::apply;
use crate::ops::elementwise::promotion::inexact;
use crate::ops::in_place::in_place;
use crate::ops::index::gather::{reshape_along, scalar_as_vector};
use crate::primitive::ScanOp;
use crate::{DType, Dim, Result, Selected, SumOptions, Tensor, ensure, options};

options! {
    /// The options of [`Tensor::diff_with`].
    DiffOptions {
        /// How many times differences are taken.
        n: i64 = 1,
        /// Values that are joined before the input first.
        prepend: OptionalTensor,
        /// Values that are joined after the input first.
        append: OptionalTensor,
    }

    /// Where the samples of the trapezoid rule lie.
    TrapezoidOptions {
        /// Their positions: a vector with one per sample, or a tensor that broadcasts with the samples.
        x: OptionalTensor,
        /// Their even spacing, if `x` is not given. It is 1 without either.
        dx: Option<f64>,
    }
}

/// # Running totals and differences
impl Tensor {
    #[track_caller]
    fn scan(&self, name: &'static str, op: Op, dim: impl Dim) -> Result<Tensor> {
        let dim = dim.resolve(name, self.dim())?;
        apply(name, ScanOp::Running { op, dim, reverse: false }, [scalar_as_vector(self)?])?.reshape(self.shape())
    }

    /// The running sum along `dim`. Integers and booleans give i64.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let totals = Tensor::new([1, 2, 3])?.cumsum(0)?;
    /// assert_eq!(totals.to_vec::<i64>()?, [1, 3, 6]);
    /// assert_eq!(totals.diff(0)?.to_vec::<i64>()?, [2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn cumsum(&self, dim: impl Dim) -> Result<Tensor> {
        self.cumsum_with(dim, |o| o)
    }

    /// [`cumsum`](Self::cumsum) in a given dtype.
    #[track_caller]
    pub fn cumsum_with(&self, dim: impl Dim, options: impl FnOnce(SumOptions) -> SumOptions) -> Result<Tensor> {
        options(Default::default()).convert(Policy::FULL_ON_CUDA, self)?.scan("cumsum", Op::Sum, dim)
    }

    /// The running product along `dim`. Integers and booleans give i64. Its derivatives hold at zeros too.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([2, 3, 4])?.cumprod(0)?.to_vec::<i64>()?, [2, 6, 24]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn cumprod(&self, dim: impl Dim) -> Result<Tensor> {
        self.cumprod_with(dim, |o| o)
    }

    /// [`cumprod`](Self::cumprod) in a given dtype.
    #[track_caller]
    pub fn cumprod_with(&self, dim: impl Dim, options: impl FnOnce(SumOptions) -> SumOptions) -> Result<Tensor> {
        options(Default::default()).convert(Policy::FULL_ON_CUDA, self)?.scan("cumprod", Op::Prod, dim)
    }

    /// `log(cumsum(exp(x)))` along `dim`, without overflow.
    #[track_caller]
    pub fn logcumsumexp(&self, dim: impl Dim) -> Result<Tensor> {
        self.to(inexact(self.dtype()))?.scan("logcumsumexp", Op::LogSumExp, dim)
    }

    /// The running maximum along `dim`. The last of equals is chosen, and NaN beats every number.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([1, 3, 2])?.cummax(0)?.values.to_vec::<i32>()?, [1, 3, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn cummax(&self, dim: impl Dim) -> Result<Selected> {
        require_ordered("cummax", self.dtype())?;
        Selected::new(self, dim, self.detach().scan("cummax", Op::ArgMax, dim)?)
    }

    /// The running minimum along `dim`. The last of equals is chosen, and NaN beats every number.
    #[track_caller]
    pub fn cummin(&self, dim: impl Dim) -> Result<Selected> {
        require_ordered("cummin", self.dtype())?;
        Selected::new(self, dim, self.detach().scan("cummin", Op::ArgMin, dim)?)
    }

    /// Each element along `dim` minus the one before it. For booleans, whether the two differ.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([1, 4, 9])?.diff(0)?.to_vec::<i32>()?, [3, 5]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn diff(&self, dim: impl Dim) -> Result<Tensor> {
        self.diff_with(dim, |o| o)
    }

    /// [`diff`](Self::diff) of a higher order, or with values added at the ends.
    #[track_caller]
    pub fn diff_with(&self, dim: impl Dim, options: impl FnOnce(DiffOptions) -> DiffOptions) -> Result<Tensor> {
        self.differences(dim.resolve_strictly("diff", self.dim())?, options(Default::default()))
    }

    #[track_caller]
    fn differences(&self, dim: usize, DiffOptions { n, prepend, append }: DiffOptions) -> Result<Tensor> {
        ensure!(n >= 0, Argument, "diff", "the order must not be negative, but is {n}");
        let mut x = match [prepend.get()?, Some(self.clone()), append.get()?] {
            parts @ ([Some(_), ..] | [.., Some(_)]) if n > 0 => Tensor::cat(parts.into_iter().flatten(), dim)?,
            _ => self.clone(),
        };
        for _ in 0..x.shape()[dim].min(n as usize) {
            let later = x.slice(dim, 1..)?;
            let earlier = x.slice(dim, ..-1)?;
            x = if x.dtype() == DType::Bool { later.ne(earlier)? } else { later.sub(earlier)? };
        }
        x.unshared_with(self)
    }

    /// The integral along `dim` by the trapezoid rule, for samples that lie 1 apart.
    #[doc(alias("trapz", "trapezoid_x", "trapz_dx"))]
    #[track_caller]
    pub fn trapezoid(&self, dim: impl Dim) -> Result<Tensor> {
        self.trapezoid_with(dim, |o| o)
    }

    /// [`trapezoid`](Self::trapezoid) with another spacing.
    #[track_caller]
    pub fn trapezoid_with(
        &self,
        dim: impl Dim,
        options: impl FnOnce(TrapezoidOptions) -> TrapezoidOptions,
    ) -> Result<Tensor> {
        let dim = dim.resolve_strictly("trapezoid", self.dim())? as i64 - self.dim() as i64;
        self.trapezoids("trapezoid", dim, options(Default::default()))?.sum(dim)
    }

    /// The [`trapezoid`](Self::trapezoid) integral up to each sample but the first.
    #[track_caller]
    pub fn cumulative_trapezoid(&self, dim: impl Dim) -> Result<Tensor> {
        self.cumulative_trapezoid_with(dim, |o| o)
    }

    /// [`cumulative_trapezoid`](Self::cumulative_trapezoid) with another spacing.
    #[track_caller]
    pub fn cumulative_trapezoid_with(
        &self,
        dim: impl Dim,
        options: impl FnOnce(TrapezoidOptions) -> TrapezoidOptions,
    ) -> Result<Tensor> {
        let dim = dim.resolve_strictly("cumulative_trapezoid", self.dim())? as i64 - self.dim() as i64;
        self.trapezoids("cumulative_trapezoid", dim, options(Default::default()))?.cumsum(dim)
    }

    /// The area between each two neighbours. `dim` counts from the end, so that broadcasting leaves it valid.
    #[track_caller]
    fn trapezoids(&self, op: &'static str, dim: i64, TrapezoidOptions { x, dx }: TrapezoidOptions) -> Result<Tensor> {
        ensure!(self.dtype() != DType::Bool, DType, op, "it is not defined for bool");
        let heights = self.slice(dim, 1..)?.add(self.slice(dim, ..-1)?)?;
        let Some(mut x) = x.get()? else { return heights.mul(dx.unwrap_or(1.0) / 2.0) };
        ensure!(dx.is_none(), Argument, op, "only one of x and dx may be given");
        if let &[count] = x.shape() {
            let samples = self.size(dim)?;
            ensure!(count == samples, Shape, op, "there are {samples} samples, but {count} positions");
            x = reshape_along(&x, dim.resolve(op, self.dim())?, self.dim())?;
        }
        while x.dim() < self.dim() {
            x = x.unsqueeze(0)?;
        }
        heights.mul(x.diff(dim)?)?.div(2)
    }
}

in_place! {
    cumsum_ = cumsum(dim: impl Dim);
    cumprod_ = cumprod(dim: impl Dim);
}
