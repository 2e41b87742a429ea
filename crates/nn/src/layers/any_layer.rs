//! A layer whose type is known only at run time.

use std::any::Any;
use std::fmt;

use tapegrad_tensor::{Result, Tensor};

use crate::module::{Copies, OwnAddress, Walk, WalkMut, clone};
use crate::{Apply, Forward, Module};

/// A layer of any type. It adds nothing to the paths. A field of this type, like each place in a
/// [`Sequential`](crate::Sequential), can later be given a layer of another type.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
/// let mut net = nn::sequential![nn::Linear::new(4, 8)?, nn::ReLU::new()];
/// let adapted = nn::Lora::new(net.get_submodule("0")?, 2)?;
/// net.set_submodule("0", nn::AnyLayer::new(adapted))?;
/// assert_eq!(net.state_dict()?["0.lora_A.weight"].shape(), [2, 4]);
/// # Ok::<(), Error>(())
/// ```
pub struct AnyLayer(Box<dyn Layer>);

impl AnyLayer {
    /// Hides the type of `layer`.
    pub fn new(layer: impl Module + Forward + Send + Sync + 'static) -> Self {
        Self(Box::new(Held { layer, _address: OwnAddress::default() }))
    }

    /// The layer, if it is an `L`.
    pub fn downcast_ref<L: 'static>(&self) -> Option<&L> {
        (&*self.0 as &dyn Any).downcast_ref::<Held<L>>().map(|held| &held.layer)
    }
}

impl Clone for AnyLayer {
    fn clone(&self) -> Self {
        clone(self)
    }
}

impl fmt::Debug for AnyLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AnyLayer").finish_non_exhaustive()
    }
}

/// A layer in its box, where a summary can tell it from another even if it has no fields.
struct Held<L> {
    layer: L,
    _address: OwnAddress,
}

trait Layer: Any + Send + Sync {
    fn walk(&self, walk: &mut Walk<'_>);

    fn walk_mut(&mut self, walk: &mut WalkMut<'_>);

    /// Unlike `Forward::forward`, it keeps the caller's line through a `dyn` call.
    #[track_caller]
    fn run(&self, x: &Tensor) -> Result<Tensor>;

    fn copy_boxed(&self, copies: &mut Copies) -> Result<AnyLayer>;
}

impl<L: Module + Forward + Any + Send + Sync> Layer for Held<L> {
    fn walk(&self, walk: &mut Walk<'_>) {
        self.layer.walk_members(walk);
    }

    fn walk_mut(&mut self, walk: &mut WalkMut<'_>) {
        walk.field("", &mut self.layer);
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

    fn walk_fields(&mut self, walk: &mut WalkMut<'_>) {
        self.0.walk_mut(walk);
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
