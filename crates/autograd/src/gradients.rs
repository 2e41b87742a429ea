//! What a backward pass returns.

use std::collections::BTreeMap;
use std::fmt;

use tapegrad_tensor::{AsTensor, Result, Tensor, bail};

use crate::tape::{Gradient, Key, link_of};

/// The gradients of the leaves that a loss depends on: its parameters, and the tensors made by
/// [`requires_grad`](crate::Autograd::requires_grad). Nothing is stored in those, so there is no `zero_grad`.
#[derive(Clone, Default)]
#[must_use = "gradients are values: pass them to an optimizer"]
pub struct Gradients(BTreeMap<Key, Tensor>);

impl Gradients {
    /// No gradients, to be filled by [`backward_into`](crate::Autograd::backward_into).
    pub fn new() -> Self {
        Self::default()
    }

    /// The gradient with respect to a tensor or a `Param`. It is an error if there is none.
    #[track_caller]
    pub fn wrt(&self, tensor: impl AsTensor) -> Result<Tensor> {
        let tensor = tensor.to_tensor()?;
        let link = tracked("wrt", &tensor)?;
        match self.0.get(&link.key()) {
            Some(grad) => Ok(grad.clone()),
            None if link.entry.is_leaf() => bail!(Autograd, "wrt", "the loss does not depend on this tensor"),
            None => bail!(Autograd, "wrt", "this result of {} is no leaf: name it in `backward_with`", link.entry.name),
        }
    }

    /// The gradient with respect to a tensor or a `Param`, if there is one.
    pub fn get(&self, tensor: impl AsTensor) -> Option<Tensor> {
        self.0.get(&link_of(&tensor.to_tensor().ok()?, 0)?.key()).cloned()
    }

    /// Sets the gradient of a tracked tensor or a `Param`, whose shape and dtype it must have.
    #[track_caller]
    pub fn insert(&mut self, tensor: impl AsTensor, grad: Tensor) -> Result<()> {
        let tensor = tensor.to_tensor()?;
        check_fit("insert", &grad, &tensor)?;
        self.0.insert(tracked("insert", &tensor)?.key(), grad);
        Ok(())
    }

    /// Takes out the gradient of a tensor or a `Param`, so that an optimizer will skip it.
    pub fn remove(&mut self, tensor: impl AsTensor) -> Option<Tensor> {
        self.0.remove(&link_of(&tensor.to_tensor().ok()?, 0)?.key())
    }

    /// All the gradients, in the order in which their tensors were made.
    pub fn values(&self) -> impl Iterator<Item = &Tensor> {
        self.0.values()
    }

    /// All the gradients, for scaling or clipping in place.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.0.values_mut()
    }

    /// How many tensors have a gradient.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether no tensor has a gradient.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn accumulate(&mut self, key: Key, grad: Tensor) -> Result<()> {
        let total = Gradient::from(grad).add_to(self.0.remove(&key))?;
        self.0.insert(key, total);
        Ok(())
    }
}

impl fmt::Debug for Gradients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.values()).finish()
    }
}

/// Where a tensor is on the ambient tape.
#[track_caller]
pub(crate) fn tracked<'a>(op: &'static str, tensor: &'a Tensor) -> Result<&'a crate::tape::Link> {
    match link_of(tensor, 0) {
        Some(link) => Ok(link),
        None if tapegrad_tensor::seam::trace(tensor).is_some() => {
            bail!(Autograd, op, "it cannot be used inside a function transform; use the `grad` or `vjp` transform")
        }
        None => bail!(
            Autograd,
            op,
            "the tensor of shape {:?} is not tracked: it depends on no trainable `Param` and no `requires_grad`, \
             or was made under `no_grad`",
            tensor.shape()
        ),
    }
}

/// Checks that `grad` can be the gradient of `tensor`.
#[track_caller]
pub(crate) fn check_fit(op: &'static str, grad: &Tensor, tensor: &Tensor) -> Result<()> {
    let describe = |tensor: &Tensor| format!("{} {:?} on {}", tensor.dtype(), tensor.shape(), tensor.device());
    if (grad.shape(), grad.dtype(), grad.device()) != (tensor.shape(), tensor.dtype(), tensor.device()) {
        bail!(Autograd, op, "the gradient is {}, but its tensor is {}", describe(grad), describe(tensor));
    }
    Ok(())
}
