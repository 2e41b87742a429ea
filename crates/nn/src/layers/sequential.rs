//! Layers of any types, one after another.

use std::any::Any;
use std::fmt;

use tapegrad_tensor::{Result, Tensor};

use crate::module::{Copies, OwnAddress, Walk, reported};
use crate::{Apply, Forward, Module};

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
        self.0.push(AnyLayer::new(layer));
    }

    /// The layer at a position, if there is one and it is an `L`.
    pub fn get<L: 'static>(&self, index: usize) -> Option<&L> {
        (&*self.0.get(index)?.0 as &dyn Any).downcast_ref::<Held<L>>().map(|held| &held.layer)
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

struct AnyLayer(Box<dyn Layer>);

impl AnyLayer {
    fn new(layer: impl Module + Forward + Any + Send + Sync) -> Self {
        Self(Box::new(Held { layer, _address: OwnAddress::default() }))
    }
}

/// A layer in its box, where a summary can tell it from another even if it has no fields.
struct Held<L> {
    layer: L,
    _address: OwnAddress,
}

trait Layer: Any + Send + Sync {
    fn walk(&self, walk: &mut Walk<'_>);

    /// Unlike `Forward::forward`, it keeps the caller's line through a `dyn` call.
    #[track_caller]
    fn run(&self, x: &Tensor) -> Result<Tensor>;

    fn copy_boxed(&self, copies: &mut Copies) -> Result<AnyLayer>;
}

impl<L: Module + Forward + Any + Send + Sync> Layer for Held<L> {
    fn walk(&self, walk: &mut Walk<'_>) {
        self.layer.walk_members(walk);
    }

    fn run(&self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.layer)
    }

    fn copy_boxed(&self, copies: &mut Copies) -> Result<AnyLayer> {
        Ok(AnyLayer::new(self.layer.copy_members(copies)?))
    }
}

impl Module for AnyLayer {
    fn walk_members(&self, walk: &mut Walk<'_>) {
        self.0.walk(walk);
    }

    fn copy_members(&self, copies: &mut Copies) -> Result<Self> {
        self.0.copy_boxed(copies)
    }
}

impl Forward for AnyLayer {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.0.run(x)
    }
}
