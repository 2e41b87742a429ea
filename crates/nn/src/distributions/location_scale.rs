//! Distributions over all real numbers that are one standard shape, moved and stretched.

use std::f64::consts::{EULER_GAMMA, LN_2, PI, TAU};

use tapegrad_tensor::{AsTensor, DType, Result, Tensor};

use super::Distribution;
use super::arguments::Domain::{Positive, Real};
use super::arguments::{by_inversion, observed, parameters, per_sample, probability};
use super::distribution::own_methods;

/// Declares families that have a `loc` and a `scale`.
macro_rules! location_scale {
    ($($(#[$doc:meta])* $family:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        pub struct $family {
            /// Where the density peaks.
            pub loc: Tensor,
            /// How wide it is.
            pub scale: Tensor,
        }

        impl $family {
            /// One distribution for each element that `loc` and the positive `scale` broadcast to.
            #[track_caller]
            pub fn new(loc: impl AsTensor, scale: impl AsTensor) -> Result<Self> {
                let given = [("loc", loc.to_tensor()?, Real), ("scale", scale.to_tensor()?, Positive)];
                let [loc, scale] = parameters(stringify!($family), given)?;
                Ok(Self { loc, scale })
            }

            /// `(value - loc) / scale`.
            #[track_caller]
            fn standardised(&self, op: &'static str, value: &Tensor) -> Result<Tensor> {
                observed(op, value, &self.loc, Real)?.sub(&self.loc)?.div(&self.scale)
            }

            /// `loc + scale * standard`.
            #[track_caller]
            fn placed(&self, standard: Tensor) -> Result<Tensor> {
                standard.mul(&self.scale)?.add(&self.loc)
            }
        }

        own_methods!($family);
    )*};
}

location_scale! {
    /// Normal distributions with mean `loc` and standard deviation `scale`.
    ///
    /// ```
    /// # use {tapegrad_nn::distributions::*, tapegrad_tensor::*};
    /// let policy = Normal::new(Tensor::zeros([3])?, 0.5)?;
    /// let actions = policy.rsample([10])?;
    /// assert_eq!(policy.log_prob(&actions)?.shape(), [10, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    Normal;
    /// Laplace distributions, whose density falls off as `exp(-|x - loc| / scale)`.
    Laplace;
    /// Cauchy distributions, whose quartiles are `loc ± scale`.
    Cauchy;
    /// Gumbel distributions, which the largest of many draws tends to.
    Gumbel;
}

impl Distribution for Normal {
    fn batch_shape(&self) -> Vec<usize> {
        self.loc.shape().to_vec()
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        self.standardised("log_prob", value)?.square()?.add(TAU.ln())?.mul(-0.5)?.sub(self.scale.log()?)
    }

    fn rsample(&self, count: &[usize]) -> Result<Tensor> {
        self.placed(per_sample(count, &self.loc.detach())?.randn_like()?)
    }

    fn cdf(&self, value: &Tensor) -> Result<Tensor> {
        self.standardised("cdf", value)?.ndtr()
    }

    fn icdf(&self, value: &Tensor) -> Result<Tensor> {
        self.placed(probability(value, &self.loc)?.ndtri()?)
    }

    fn entropy(&self) -> Result<Tensor> {
        self.scale.log()?.add(0.5 + 0.5 * TAU.ln())
    }

    fn mean(&self) -> Result<Tensor> {
        Ok(self.loc.clone())
    }

    fn variance(&self) -> Result<Tensor> {
        self.scale.square()
    }

    fn stddev(&self) -> Result<Tensor> {
        Ok(self.scale.clone())
    }
}

impl Distribution for Laplace {
    fn batch_shape(&self) -> Vec<usize> {
        self.loc.shape().to_vec()
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        self.standardised("log_prob", value)?.abs()?.add(self.scale.log()?)?.rsub(-LN_2)
    }

    fn rsample(&self, count: &[usize]) -> Result<Tensor> {
        by_inversion(self, count, &self.loc)
    }

    fn cdf(&self, value: &Tensor) -> Result<Tensor> {
        // Choosing a side, where `abs` would do, keeps the gradient at the peak.
        let z = self.standardised("cdf", value)?;
        let is_left = z.lt(0)?;
        let tail = is_left.where_cond(&z, z.neg()?)?.exp()?.mul(0.5)?;
        is_left.where_cond(&tail, tail.rsub(1)?)
    }

    fn icdf(&self, value: &Tensor) -> Result<Tensor> {
        let p = probability(value, &self.loc)?;
        let is_left = p.lt(0.5)?;
        let log_tail = is_left.where_cond(&p, p.rsub(1)?)?.mul(2)?.log()?;
        self.placed(is_left.where_cond(&log_tail, log_tail.neg()?)?)
    }

    fn entropy(&self) -> Result<Tensor> {
        self.scale.log()?.add(1.0 + LN_2)
    }

    fn mean(&self) -> Result<Tensor> {
        Ok(self.loc.clone())
    }

    fn variance(&self) -> Result<Tensor> {
        self.scale.square()?.mul(2)
    }
}

impl Distribution for Cauchy {
    fn batch_shape(&self) -> Vec<usize> {
        self.loc.shape().to_vec()
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        self.standardised("log_prob", value)?.square()?.log1p()?.add(self.scale.log()?)?.rsub(-PI.ln())
    }

    fn rsample(&self, count: &[usize]) -> Result<Tensor> {
        by_inversion(self, count, &self.loc)
    }

    fn cdf(&self, value: &Tensor) -> Result<Tensor> {
        self.standardised("cdf", value)?.atan()?.div(PI)?.add(0.5)
    }

    fn icdf(&self, value: &Tensor) -> Result<Tensor> {
        // In f32 the nearest number to a right angle is beyond it, where the tangent has the other sign.
        let p = probability(value, &self.loc)?;
        self.placed(p.to(DType::F64)?.sub(0.5)?.mul(PI)?.tan()?.to(p.dtype())?)
    }

    fn entropy(&self) -> Result<Tensor> {
        self.scale.log()?.add((4.0 * PI).ln())
    }

    fn mean(&self) -> Result<Tensor> {
        self.loc.full_like(f64::NAN)
    }

    fn variance(&self) -> Result<Tensor> {
        self.loc.full_like(f64::INFINITY)
    }
}

impl Distribution for Gumbel {
    fn batch_shape(&self) -> Vec<usize> {
        self.loc.shape().to_vec()
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        let minus_z = self.standardised("log_prob", value)?.neg()?;
        minus_z.sub(minus_z.exp()?)?.sub(self.scale.log()?)
    }

    fn rsample(&self, count: &[usize]) -> Result<Tensor> {
        by_inversion(self, count, &self.loc)
    }

    fn cdf(&self, value: &Tensor) -> Result<Tensor> {
        self.standardised("cdf", value)?.neg()?.exp()?.neg()?.exp()
    }

    fn icdf(&self, value: &Tensor) -> Result<Tensor> {
        self.placed(probability(value, &self.loc)?.log()?.neg()?.log()?.neg()?)
    }

    fn entropy(&self) -> Result<Tensor> {
        self.scale.log()?.add(1.0 + EULER_GAMMA)
    }

    fn mean(&self) -> Result<Tensor> {
        self.scale.mul(EULER_GAMMA)?.add(&self.loc)
    }

    fn variance(&self) -> Result<Tensor> {
        self.scale.square()?.mul(PI * PI / 6.0)
    }
}
