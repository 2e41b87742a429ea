//! Layers that drop values at random while training, and pass their input through in evaluation.

use tapegrad_tensor::{Result, Tensor, ensure};

use crate::module::reported;
use crate::{Forward, Mode, Module};

macro_rules! dropouts {
    ($($(#[$doc:meta])* $name:ident = $op:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Module)]
        pub struct $name {
            pub(super) p: f64,
            mode: Mode,
        }

        impl $name {
            /// A layer that drops with probability `p`.
            #[track_caller]
            pub fn new(p: f64) -> Result<Self> {
                ensure!((0.0..=1.0).contains(&p), Argument, stringify!($name), "the probability {p} is not from 0 to 1");
                Ok(Self { p, mode: Mode::new() })
            }

            /// The probability of a drop now, which is 0 in evaluation.
            pub fn probability(&self) -> f64 {
                if self.mode.is_training() { self.p } else { 0.0 }
            }
        }

        impl Forward for $name {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Result<Tensor> {
                reported(self, x.$op(self.p, |o| o.training(self.mode.is_training())))
            }
        }
    )*};
}

dropouts! {
    /// Zeroes single elements, and scales the others to keep the mean.
    ///
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// let dropout = nn::Dropout::new(0.5)?;
    /// let x = Tensor::ones(8)?;
    /// assert!(dropout.forward(&x)?.to_vec::<f32>()?.iter().all(|&value| value == 0.0 || value == 2.0));
    /// dropout.eval();
    /// assert!(dropout.forward(&x)?.equal(&x)?);
    /// # Ok::<(), Error>(())
    /// ```
    Dropout = dropout_with;
    /// Zeroes whole channels of `[N, C, L]`.
    Dropout1d = dropout1d_with;
    /// Zeroes whole channels of `[N, C, H, W]`.
    Dropout2d = dropout2d_with;
    /// Zeroes whole channels of `[N, C, D, H, W]`.
    Dropout3d = dropout3d_with;
    /// Drops elements so as to keep the mean and the variance after SELU.
    AlphaDropout = alpha_dropout_with;
    /// [`AlphaDropout`] of whole channels.
    FeatureAlphaDropout = feature_alpha_dropout_with;
}
