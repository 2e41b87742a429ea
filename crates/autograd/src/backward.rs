//! The methods that start a history and that differentiate one.

use std::panic::Location;

use tapegrad_tensor::seam::{self, OptionalTensor, Sealed};
use tapegrad_tensor::{AsTensor, Result, Tensor, Tree, bail, ensure, options};

use crate::func::vmap::is_mapping;
use crate::gradients::{check_fit, tracked};
use crate::tape::{Key, Link, Recorded, Replay, Targets};
use crate::{CustomOp, Gradients};

options! {
    /// The options of [`Autograd::grad_with`].
    GradOptions {
        /// The gradient of the tensor being differentiated. It is needed unless that is one real number.
        gradient: OptionalTensor,
        /// Keeps the tape for another backward pass. Without it, `create_graph` decides.
        retain_graph: Option<bool>,
        /// Records the backward pass, so that the gradients can be differentiated in turn.
        create_graph: bool = false,
        /// Gives zeros, and not an error, for a tensor that the result does not depend on.
        allow_unused: bool = false,
    }

    /// The options of [`grad_many_with`].
    GradManyOptions {
        /// Keeps the tape for another backward pass. Without it, `create_graph` decides.
        retain_graph: Option<bool>,
        /// Records the backward pass, so that the gradients can be differentiated in turn.
        create_graph: bool = false,
    }
}

/// The options of [`Autograd::backward_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct BackwardOptions {
    shared: GradOptions,
    retained: Vec<Result<Tensor>>,
}

impl BackwardOptions {
    /// The gradient of the tensor being differentiated. It is needed unless that is one real number.
    pub fn gradient(self, gradient: impl AsTensor) -> Self {
        Self { shared: self.shared.gradient(gradient), ..self }
    }

    /// Keeps the tape for another backward pass. Without it, `create_graph` decides.
    pub fn retain_graph(self, retain: bool) -> Self {
        Self { shared: self.shared.retain_graph(retain), ..self }
    }

    /// Records the backward pass, so that the gradients can be differentiated in turn.
    pub fn create_graph(self, create: bool) -> Self {
        Self { shared: self.shared.create_graph(create), ..self }
    }

    /// Also returns the gradient of a tensor that is not a leaf. Call it once for each.
    pub fn retain_grad(mut self, tensor: impl AsTensor) -> Self {
        self.retained.push(tensor.to_tensor());
        self
    }
}

/// The methods of [`Tensor`] that concern gradients.
///
/// ```
/// # use {tapegrad_autograd::*, tapegrad_tensor::*};
/// let x = Tensor::new([1.0, 2.0])?.requires_grad()?;
/// let y = x.square()?.mul(&x)?.sum(..)?;
/// let [dx] = y.grad_with([&x], |o| o.create_graph(true))?;
/// assert_eq!(dx.to_vec::<f64>()?, [3.0, 12.0]);
/// assert_eq!(dx.sum(..)?.backward()?.wrt(&x)?.to_vec::<f64>()?, [6.0, 12.0]);
/// # Ok::<(), Error>(())
/// ```
pub trait Autograd: Sealed {
    /// The same values as a leaf: ops on the result are recorded. A tensor that is tracked already is returned
    /// as it is; [`detach`](Tensor::detach) it first to start a new history.
    #[track_caller]
    fn requires_grad(&self) -> Result<Tensor>;

    /// [`requires_grad`](Self::requires_grad) in place.
    #[track_caller]
    fn requires_grad_(&mut self) -> Result<()>;

    /// Whether derivatives flow through this tensor: PyTorch's `requires_grad` attribute.
    fn is_tracked(&self) -> bool;

    /// The same values, with a gradient that passes through `hook` on its way back: to look at it, clip it or
    /// reverse it. Only uses of the result are affected.
    #[doc(alias("register_hook"))]
    #[track_caller]
    fn hook(&self, hook: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static) -> Result<Tensor>;

    /// The gradients of this one real number with respect to every leaf that it depends on. It releases the tape.
    #[track_caller]
    fn backward(&self) -> Result<Gradients>;

    /// [`backward`](Self::backward) with options.
    #[track_caller]
    fn backward_with(&self, options: impl FnOnce(BackwardOptions) -> BackwardOptions) -> Result<Gradients>;

    /// Adds the result of [`backward`](Self::backward) to `gradients`, to accumulate over several batches.
    /// After an error they may hold part of this pass.
    #[track_caller]
    fn backward_into(&self, gradients: &mut Gradients) -> Result<()>;

    /// The gradients with respect to any tensors on the tape. Nothing else is computed.
    #[track_caller]
    fn grad<const N: usize>(&self, inputs: [impl AsTensor; N]) -> Result<[Tensor; N]>;

    /// [`grad`](Self::grad) with options.
    #[track_caller]
    fn grad_with<const N: usize>(
        &self,
        inputs: [impl AsTensor; N],
        options: impl FnOnce(GradOptions) -> GradOptions,
    ) -> Result<[Tensor; N]>;
}

impl Autograd for Tensor {
    fn requires_grad(&self) -> Result<Tensor> {
        let mut tensor = self.clone();
        tensor.requires_grad_()?;
        Ok(tensor)
    }

    fn requires_grad_(&mut self) -> Result<()> {
        if seam::trace(self).is_some() {
            return tracked("requires_grad", self).map(drop);
        }
        let dtype = self.dtype();
        ensure!(
            dtype.is_inexact(),
            DType,
            "requires_grad",
            "only floats and complex numbers have gradients, not {dtype}"
        );
        Recorded::attach(self, Link::leaf(), 0);
        Ok(())
    }

    fn is_tracked(&self) -> bool {
        seam::trace(self).is_some_and(|trace| trace.is_tracked())
    }

    fn hook(&self, hook: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static) -> Result<Tensor> {
        let identity = CustomOp::new("hook", |[x]| Ok([x.clone()]), move |[g], _, _| Ok([hook(g)?]));
        let [hooked] = identity.with_jvp(|[tangent], _, _| Ok([tangent.clone()])).call([self])?;
        Ok(hooked)
    }

    fn backward(&self) -> Result<Gradients> {
        self.backward_with(|o| o)
    }

    fn backward_with(&self, options: impl FnOnce(BackwardOptions) -> BackwardOptions) -> Result<Gradients> {
        let mut gradients = Gradients::new();
        backward(self, options(Default::default()), &mut gradients)?;
        Ok(gradients)
    }

    fn backward_into(&self, gradients: &mut Gradients) -> Result<()> {
        backward(self, Default::default(), gradients)
    }

    fn grad<const N: usize>(&self, inputs: [impl AsTensor; N]) -> Result<[Tensor; N]> {
        self.grad_with(inputs, |o| o)
    }

    fn grad_with<const N: usize>(
        &self,
        inputs: [impl AsTensor; N],
        options: impl FnOnce(GradOptions) -> GradOptions,
    ) -> Result<[Tensor; N]> {
        let inputs: Vec<Tensor> = inputs.iter().map(AsTensor::to_tensor).collect::<Result<_>>()?;
        Ok(grad(self, &inputs, options(Default::default()))?.try_into().expect("one gradient per input"))
    }
}

/// The methods of [`Tree`] that concern gradients. [`Gradients::wrt_all`] gives a tree's gradients as a tree.
pub trait TreeAutograd: Sealed {
    /// [`Autograd::requires_grad`] of each float or complex leaf.
    fn requires_grad(&self) -> Result<Tree>;

    /// [`requires_grad`](Self::requires_grad) in place.
    fn requires_grad_(&mut self) -> Result<()>;

    /// The gradients of the sum of all leaves, such as several losses.
    #[track_caller]
    fn backward(&self) -> Result<Gradients>;
}

impl TreeAutograd for Tree {
    fn requires_grad(&self) -> Result<Tree> {
        self.map(|leaf| if leaf.dtype().is_inexact() { leaf.requires_grad() } else { Ok(leaf.clone()) })
    }

    fn requires_grad_(&mut self) -> Result<()> {
        *self = self.requires_grad()?;
        Ok(())
    }

    fn backward(&self) -> Result<Gradients> {
        self.sum_all()?.backward()
    }
}

/// The gradients of several `(output, gradient)` pairs together, with respect to a list of tensors on the tape:
/// `torch.autograd.grad`. An input that no output depends on gives `None`.
#[track_caller]
pub fn grad_many(outputs: &[(Tensor, Tensor)], inputs: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
    grad_many_with(outputs, inputs, |o| o)
}

/// [`grad_many`] that keeps the tape, or records its own pass.
#[track_caller]
pub fn grad_many_with(
    outputs: &[(Tensor, Tensor)],
    inputs: &[Tensor],
    options: impl FnOnce(GradManyOptions) -> GradManyOptions,
) -> Result<Vec<Option<Tensor>>> {
    let GradManyOptions { retain_graph, create_graph } = options(Default::default());
    grads_at(outputs, inputs, &GradOptions { retain_graph, create_graph, ..Default::default() })
}

#[track_caller]
fn grads_at(outputs: &[(Tensor, Tensor)], inputs: &[Tensor], options: &GradOptions) -> Result<Vec<Option<Tensor>>> {
    let named = keys("grad", inputs)?;
    let mut found = std::collections::BTreeMap::new();
    let targets = Targets::named(named.clone());
    options.replay(targets).run(seeds("grad", outputs)?, &mut |key, grad| {
        found.insert(key, grad.add_to(None)?);
        Ok(())
    })?;
    Ok(named.iter().map(|key| found.get(key).cloned()).collect())
}

#[track_caller]
fn grad(output: &Tensor, inputs: &[Tensor], options: GradOptions) -> Result<Vec<Tensor>> {
    let found = grads_at(&[options.seed("grad", output)?], inputs, &options)?;
    let mut grads = Vec::new();
    for (index, (grad, input)) in found.into_iter().zip(inputs).enumerate() {
        grads.push(match grad {
            Some(grad) => grad,
            None if options.allow_unused => input.zeros_like()?,
            None => bail!(Autograd, "grad", "the result does not depend on input {index}; `allow_unused` gives zeros"),
        });
    }
    Ok(grads)
}

#[track_caller]
fn backward(output: &Tensor, options: BackwardOptions, gradients: &mut Gradients) -> Result<()> {
    let BackwardOptions { shared, retained } = options;
    let named = keys("backward", &retained.into_iter().collect::<Result<Vec<_>>>()?)?;
    let seeds = seeds("backward", &[shared.seed("backward", output)?])?;
    shared.replay(Targets::named(named).and_leaves()).run(seeds, &mut |key, grad| gradients.accumulate(key, grad))
}

#[track_caller]
fn keys(op: &'static str, tensors: &[Tensor]) -> Result<Vec<Key>> {
    let caller = Location::caller();
    tensors.iter().map(|tensor| Ok(tracked(op, tensor).map_err(|error| error.blame(op, caller))?.key())).collect()
}

#[track_caller]
pub(crate) fn seeds(op: &'static str, outputs: &[(Tensor, Tensor)]) -> Result<Vec<(Link, Tensor)>> {
    ensure!(!is_mapping(), Autograd, op, "it cannot be used under vmap; use the `grad` or `vjp` transform");
    let mut seeds = Vec::new();
    for (output, gradient) in outputs {
        let link = tracked(op, output)?.clone();
        let mut gradient = gradient.clone();
        gradient.to_(output.dtype())?;
        check_fit(op, &gradient, output)?;
        seeds.push((link, gradient));
    }
    Ok(seeds)
}

impl GradOptions {
    /// `output`, with the gradient that its backward pass starts from.
    #[track_caller]
    fn seed(&self, op: &'static str, output: &Tensor) -> Result<(Tensor, Tensor)> {
        let gradient = match self.gradient.get()? {
            Some(gradient) => gradient,
            None if output.numel() == 1 && !output.is_complex() => output.ones_like()?,
            None => {
                let dtype = output.dtype();
                let shape = output.shape();
                bail!(
                    Autograd,
                    op,
                    "the tensor is {dtype} {shape:?}, not one real number: reduce it, or give `gradient`"
                )
            }
        };
        Ok((output.clone(), gradient))
    }

    fn replay(&self, targets: Targets) -> Replay {
        Replay { level: 0, targets, retain: self.retain_graph.unwrap_or(self.create_graph), record: self.create_graph }
    }
}
