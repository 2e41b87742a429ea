//! The special functions that are composites or take an order.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, PI};

use tapegrad_core::ops::elementwise::Op;

use super::promotion::{elementwise, inexact, result_type};
use crate::ops::in_place::in_place;
use crate::{AsTensor, Int, Result, Tensor, ensure, options};

options! {
    /// The options of [`Tensor::logit_with`].
    LogitOptions {
        /// Values are first limited to `eps..=1 - eps`.
        eps: Option<f64>,
    }
}

/// # Other special functions
impl Tensor {
    /// The derivative of [`lgamma`](Self::lgamma).
    #[track_caller]
    pub fn digamma(&self) -> Result<Tensor> {
        self.polygamma(0)
    }

    /// Derivative `n` of [`digamma`](Self::digamma).
    #[track_caller]
    pub fn polygamma(&self, n: impl Int) -> Result<Tensor> {
        let n = n.to_i64();
        ensure!(n >= 0, Argument, "polygamma", "the order must not be negative, but is {n}");
        elementwise(Op::Polygamma, [self.clone(), n.to_tensor()?])
    }

    /// The logarithm of the gamma function in `p` dimensions. It has a meaning for `x > (p - 1) / 2`.
    #[doc(alias("multigammaln"))]
    #[track_caller]
    pub fn mvlgamma(&self, p: impl Int) -> Result<Tensor> {
        let p = p.to_i64();
        let dtype = inexact(self.dtype());
        ensure!(p >= 1, Argument, "mvlgamma", "p must be at least 1, but is {p}");
        let x = self.to(dtype)?.widened()?;
        let steps = Tensor::arange_with(p, |o| o.like(&x))?.mul(0.5)?;
        x.unsqueeze(-1)?.sub(steps)?.lgamma()?.sum(-1)?.add(p as f64 * (p - 1) as f64 * PI.ln() / 4.0)?.to(dtype)
    }

    /// The distribution function of the standard normal distribution.
    #[track_caller]
    pub fn ndtr(&self) -> Result<Tensor> {
        self.widened()?.mul(-FRAC_1_SQRT_2)?.erfc()?.mul(0.5)?.to(inexact(self.dtype()))
    }

    /// [`logit`](Self::logit) kept finite.
    #[track_caller]
    pub fn logit_with(&self, options: impl FnOnce(LogitOptions) -> LogitOptions) -> Result<Tensor> {
        let Some(eps) = options(Default::default()).eps.filter(|&eps| eps >= 0.0) else { return self.logit() };
        let x = self.widened()?;
        x.lt(eps)?.where_cond(eps, x.gt(1.0 - eps)?.where_cond(1.0 - eps, &x)?)?.logit()?.to(inexact(self.dtype()))
    }

    /// `sin(πx) / (πx)`, and 1 at zero.
    #[track_caller]
    pub fn sinc(&self) -> Result<Tensor> {
        let angle = self.widened()?.mul(PI)?;
        let at_zero = angle.eq(0)?;
        let safe = angle.masked_fill(&at_zero, 1)?;
        // The series, rather than a constant, gives the second derivative too.
        let series = angle.square()?.div(6)?.rsub(1)?;
        at_zero.where_cond(series, safe.sin()?.div(&safe)?)?.to(inexact(self.dtype()))
    }

    /// `log(exp(self) + exp(other))`, without overflow.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let sum = Tensor::new([1000.0f64, f64::NEG_INFINITY])?.logaddexp(1000.0)?;
    /// assert_eq!(sum.to_vec::<f64>()?, [1000.0 + 2f64.ln(), 1000.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn logaddexp(&self, other: impl AsTensor) -> Result<Tensor> {
        let other = other.to_tensor()?;
        if self.is_complex() || other.is_complex() {
            return self.add_logarithms(other, 1.0);
        }
        elementwise(Op::LogAddExp, [self.clone(), other])
    }

    /// [`logaddexp`](Self::logaddexp) to base 2.
    #[track_caller]
    pub fn logaddexp2(&self, other: impl AsTensor) -> Result<Tensor> {
        self.add_logarithms(other.to_tensor()?, LN_2)
    }

    #[track_caller]
    fn add_logarithms(&self, other: Tensor, log_base: f64) -> Result<Tensor> {
        let dtype = inexact(result_type(&[self.clone(), other.clone()]));
        let a = self.to(dtype)?.widened()?;
        let b = other.to(dtype)?.widened()?;
        // The formula is smooth whichever operand leads, so a tie needs no care. Only equal infinities do.
        let a_is_larger = a.real()?.ge(b.real()?)?;
        let high = a_is_larger.where_cond(&a, &b)?;
        let low = a_is_larger.where_cond(&b, &a)?;
        let gap = low.sub(&high)?.masked_fill(a.eq(&b)?.bitwise_and(a.isinf()?)?, 0)?;
        high.addcmul(gap.mul(log_base)?.exp()?.log1p()?, log_base.recip())?.to(dtype)
    }
}

in_place! {
    digamma_ = digamma();
    polygamma_ = polygamma(n: impl Int);
    mvlgamma_ = mvlgamma(p: impl Int);
    logit_with_ = logit_with(options: impl FnOnce(LogitOptions) -> LogitOptions);
    sinc_ = sinc();
}
