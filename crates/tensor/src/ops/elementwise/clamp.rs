//! Keeping values within bounds, or finite.

use tapegrad_core::ops::elementwise::Op;

use super::promotion::{elementwise, result_type};
use crate::args::OptionalTensor;
use crate::ops::create::random::whole_numbers;
use crate::ops::in_place::in_place;
use crate::scalar::greatest_float;
use crate::{AsTensor, Result, Tensor, bail, ensure, options};

options! {
    /// The options of [`Tensor::clamp_with`]. At least one must be given.
    ClampOptions {
        /// The lower bound.
        min: OptionalTensor,
        /// The upper bound.
        max: OptionalTensor,
    }

    /// The options of [`Tensor::nan_to_num_with`].
    NanToNumOptions {
        /// What replaces NaN.
        nan: f64 = 0.0,
        /// What replaces infinity. The default is the dtype's greatest finite value.
        posinf: Option<f64>,
        /// What replaces minus infinity. The default is the dtype's least finite value.
        neginf: Option<f64>,
    }
}

/// # Clamping
impl Tensor {
    /// Limits values to `min..=max`; all become `max` if that is the lower. NaN stays NaN.
    ///
    /// A value equal to a bound that is a number gets no gradient. It shares it with a bound that is a tensor.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([-2.0f32, 0.5, 3.0])?;
    /// assert_eq!(x.clamp(0, 1)?.to_vec::<f32>()?, [0.0, 0.5, 1.0]);
    /// assert_eq!(x.pow(2)?.clamp_max(5)?.to_vec::<f32>()?, [4.0, 0.25, 5.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("clip"))]
    #[track_caller]
    pub fn clamp(&self, min: impl AsTensor, max: impl AsTensor) -> Result<Tensor> {
        self.clamped(min.to_tensor()?, max.to_tensor()?)
    }

    #[track_caller]
    fn clamped(&self, min: Tensor, max: Tensor) -> Result<Tensor> {
        if min.is_number() && max.is_number() {
            let is_ordinary =
                |bound: &Tensor| !bound.is_complex() && bound.item().is_ok_and(|value: f64| !value.is_nan());
            if self.is_floating_point() && is_ordinary(&min) && is_ordinary(&max) {
                return elementwise(Op::Clamp, [self.clone(), min, max]);
            }
            return self.clamp_min(min)?.clamp_max(max);
        }
        let x = self.to(result_type(&[self.clone(), min.clone(), max.clone()]))?;
        // Where the bounds meet there is no tie to share: the gradient goes whole to the value that was chosen.
        let chosen = x.lt(&min)?.where_cond(&min, x.gt(&max)?.where_cond(&max, &x)?)?;
        min.eq(&max)?.where_cond(chosen, x.maximum(&min)?.minimum(&max)?)
    }

    /// [`clamp`](Self::clamp) with either bound left out.
    #[track_caller]
    pub fn clamp_with(&self, options: impl FnOnce(ClampOptions) -> ClampOptions) -> Result<Tensor> {
        let options = options(Default::default());
        match (options.min.get()?, options.max.get()?) {
            (Some(min), Some(max)) => self.clamped(min, max),
            (Some(min), None) => self.clamp_min(min),
            (None, Some(max)) => self.clamp_max(max),
            (None, None) => bail!(Argument, "clamp", "neither min nor max is given"),
        }
    }

    /// Raises the values below `min` to it: [`clamp`](Self::clamp) with only a lower bound.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([-2, 5])?.clamp_min(0)?.to_vec::<i32>()?, [0, 5]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn clamp_min(&self, min: impl AsTensor) -> Result<Tensor> {
        let min = min.to_tensor()?;
        if min.is_number() { self.bounded(Op::ClampMin, min) } else { self.maximum(min) }
    }

    /// Lowers the values above `max` to it: [`clamp`](Self::clamp) with only an upper bound.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([-2, 5])?.clamp_max(3)?.to_vec::<i32>()?, [-2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn clamp_max(&self, max: impl AsTensor) -> Result<Tensor> {
        let max = max.to_tensor()?;
        if max.is_number() { self.bounded(Op::ClampMax, max) } else { self.minimum(max) }
    }

    /// Applies a bound that is a number. It may lie outside an integer dtype only on the side where it has no effect.
    #[track_caller]
    fn bounded(&self, op: Op, bound: Tensor) -> Result<Tensor> {
        if self.is_integer() && bound.is_integer() {
            let dtype = self.dtype();
            let value = bound.item::<i64>()?;
            let (least, greatest) = whole_numbers(dtype);
            let fits = if op == Op::ClampMin { value <= greatest } else { value >= least };
            ensure!(fits, Argument, "clamp", "every element would become {value}, which {dtype} cannot hold");
        }
        elementwise(op, [self.clone(), bound])
    }

    /// [`maximum`](Self::maximum), but a NaN yields to the other value.
    #[track_caller]
    pub fn fmax(&self, other: impl AsTensor) -> Result<Tensor> {
        self.ignoring_nan(Op::Maximum, other.to_tensor()?)
    }

    /// [`minimum`](Self::minimum), but a NaN yields to the other value.
    #[track_caller]
    pub fn fmin(&self, other: impl AsTensor) -> Result<Tensor> {
        self.ignoring_nan(Op::Minimum, other.to_tensor()?)
    }

    #[track_caller]
    fn ignoring_nan(&self, op: Op, other: Tensor) -> Result<Tensor> {
        let chosen = elementwise(op, [self.clone(), other.clone()])?;
        other.isnan()?.where_cond(self, self.isnan()?.where_cond(&other, chosen)?)
    }

    /// Replaces NaN with zero, and the infinities with the dtype's extreme finite values.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([f32::NAN, f32::INFINITY, 1.0])?.nan_to_num()?;
    /// assert_eq!(y.to_vec::<f32>()?, [0.0, f32::MAX, 1.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn nan_to_num(&self) -> Result<Tensor> {
        self.nan_to_num_with(|o| o)
    }

    /// [`nan_to_num`](Self::nan_to_num) with other replacements. The parts of a complex number are treated apart.
    #[track_caller]
    pub fn nan_to_num_with(&self, options: impl FnOnce(NanToNumOptions) -> NanToNumOptions) -> Result<Tensor> {
        self.made_finite(options(Default::default()))
    }

    #[track_caller]
    fn made_finite(&self, options: NanToNumOptions) -> Result<Tensor> {
        if self.is_complex() {
            return self.view_as_real()?.made_finite(options)?.view_as_complex();
        }
        if !self.is_floating_point() {
            return self.copy();
        }
        let greatest = greatest_float(self.dtype());
        let posinf = options.posinf.unwrap_or(greatest);
        let neginf = options.neginf.unwrap_or(-greatest);
        let x = elementwise(Op::NanToNum, [self.clone(), options.nan.to_tensor()?, posinf.to_tensor()?])?;
        if neginf.to_bits() == (-posinf).to_bits() { Ok(x) } else { self.isneginf()?.where_cond(neginf, x) }
    }
}

in_place! {
    clamp_ = clamp(min: impl AsTensor, max: impl AsTensor);
    clamp_with_ = clamp_with(options: impl FnOnce(ClampOptions) -> ClampOptions);
    clamp_min_ = clamp_min(min: impl AsTensor);
    clamp_max_ = clamp_max(max: impl AsTensor);
    nan_to_num_ = nan_to_num();
    nan_to_num_with_ = nan_to_num_with(options: impl FnOnce(NanToNumOptions) -> NanToNumOptions);
}
