//! The one activation that has parameters.

use tapegrad_autograd::Param;
use tapegrad_tensor::{Result, Tensor, options};

use super::plain_constructor;
use crate::module::finished;
use crate::{Forward, Module, new_param};

options! {
    /// The options of [`PReLU`].
    PReLUOptions {
        /// 1 for one slope, or else the number of channels.
        num_parameters: usize = 1,
        /// The first value of each slope.
        init: f64 = 0.25,
    }
}

/// A leaky ReLU that learns its slope.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
/// let layer = nn::PReLU::new()?;
/// assert_eq!(layer.forward(&Tensor::new([-4.0f32, 3.0])?)?.to_vec::<f32>()?, [-1.0, 3.0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Module)]
#[non_exhaustive]
pub struct PReLU {
    /// The slopes of negative inputs.
    pub weight: Param,
}

impl PReLU {
    plain_constructor! {
        /// A layer with one slope.
        ()
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(options: impl FnOnce(PReLUOptions) -> PReLUOptions) -> Result<Self> {
        let options = options(Default::default());
        Ok(Self { weight: new_param(options.num_parameters, |slopes| slopes.fill_(options.init))? })
    }
}

impl Forward for PReLU {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        finished(self, x.prelu(&self.weight))
    }
}
