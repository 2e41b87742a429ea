//! Layers of any types, one after another.

use std::fmt;

use tapegrad_tensor::{Result, Tensor};

use crate::module::{parameters_with_paths, reported};
use crate::{AnyLayer, Forward, Module};

/// Builds a [`Sequential`](crate::Sequential): `sequential![Linear::new(4, 8)?, ReLU::new(), Linear::new(8, 1)?]`.
#[macro_export]
macro_rules! sequential {
    ($($layer:expr),* $(,)?) => { $crate::Sequential::new()$(.then($layer))* };
}

/// Runs its layers in order. They are named by their positions, as in PyTorch.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
/// let net = nn::sequential![nn::Linear::new(4, 8)?, nn::ReLU::new(), nn::Linear::new(8, 1)?];
/// assert_eq!(net.forward(&Tensor::ones([5, 4])?)?.shape(), [5, 1]);
/// assert_eq!(net.state_dict()?.keys(), ["0", "2"]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Default, Module)]
pub struct Sequential(Vec<AnyLayer>);

impl Sequential {
    /// No layers: it passes its input through.
    pub fn new() -> Self {
        Self::default()
    }

    /// This sequence with one more layer at its end.
    #[must_use]
    pub fn then(mut self, layer: impl Module + Forward + Send + Sync + 'static) -> Self {
        self.push(layer);
        self
    }

    /// Adds a layer at the end.
    #[doc(alias("append"))]
    pub fn push(&mut self, layer: impl Module + Forward + Send + Sync + 'static) {
        // The layer learns its path, for messages.
        parameters_with_paths(&layer, &self.len().to_string());
        self.0.push(AnyLayer::new(layer));
    }

    /// The layer at a position, if there is one and it is an `L`.
    pub fn get<L: 'static>(&self, index: usize) -> Option<&L> {
        self.0.get(index)?.downcast_ref()
    }

    /// The number of layers.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no layers.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Forward for Sequential {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        reported(self, self.0.forward(x))
    }
}

impl fmt::Debug for Sequential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sequential").field("len", &self.len()).finish_non_exhaustive()
    }
}
