//! Ops whose derivative the user gives.

use std::fmt;
use std::sync::Arc;

use tapegrad_tensor::seam::{self, Custom, Outputs, Primitive};
use tapegrad_tensor::{AsTensor, Result, Tensor, bail, ensure};

use crate::Autograd;
use crate::tape::Recorded;

/// An op from `N` tensors to `M`, with a backward closure of your own. Check it with [`gradcheck`](crate::gradcheck).
///
/// ```
/// # use {tapegrad_autograd::*, tapegrad_tensor::*};
/// let softplus = CustomOp::new(
///     "softplus",
///     |[x]| Ok([x.exp()?.add(1)?.log()?]),
///     |[g], [x], [y]| Ok([g.mul(x.sub(y)?.exp()?)?]),
/// );
/// gradcheck(|[x]| softplus.call([x]), [Tensor::new([-1.0, 0.5])?])?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct CustomOp<const N: usize, const M: usize>(Closures);

type Forward = dyn Fn(&[Tensor]) -> Result<Outputs> + Send + Sync;
type Tangents = dyn Fn([&[Tensor]; 3]) -> Result<Vec<Tensor>> + Send + Sync;
type Backward = dyn Fn([&[Tensor]; 3]) -> Result<Vec<Option<Tensor>>> + Send + Sync;

#[derive(Clone)]
struct Closures {
    name: &'static str,
    outputs: usize,
    forward: Arc<Forward>,
    backward: Arc<Backward>,
    tangents: Option<Arc<Tangents>>,
}

fn exactly<const N: usize>(tensors: &[Tensor]) -> &[Tensor; N] {
    tensors.try_into().expect("the op's type fixes the count")
}

impl<const N: usize, const M: usize> CustomOp<N, M> {
    /// `forward` maps the inputs to the outputs. It is not recorded, so it may read values and compute as it likes.
    ///
    /// `backward` is given the outputs' gradients, the inputs and the outputs. As in PyTorch, the gradient of an output
    /// that the loss does not use is zeros. It returns one gradient per input: a tensor, or an `Option`. With `None`
    /// the input gets no gradient, so an optimizer skips it. If `backward` uses only tensor ops, the op has higher
    /// derivatives too.
    pub fn new<G: Into<Option<Tensor>>>(
        name: &'static str,
        forward: impl Fn(&[Tensor; N]) -> Result<[Tensor; M]> + Send + Sync + 'static,
        backward: impl Fn(&[Tensor; M], &[Tensor; N], &[Tensor; M]) -> Result<[G; N]> + Send + Sync + 'static,
    ) -> Self {
        Self(Closures {
            name,
            outputs: M,
            tangents: None,
            forward: Arc::new(move |inputs| Ok(forward(exactly(inputs))?.into_iter().collect())),
            backward: Arc::new(move |[grads, inputs, outputs]| {
                Ok(backward(exactly(grads), exactly(inputs), exactly(outputs))?.map(Into::into).into())
            }),
        })
    }

    /// Adds the rule that forward mode needs. It is given the inputs' tangents, the inputs and the outputs, and returns
    /// the outputs' tangents.
    #[must_use]
    pub fn with_jvp(
        self,
        jvp: impl Fn(&[Tensor; N], &[Tensor; N], &[Tensor; M]) -> Result<[Tensor; M]> + Send + Sync + 'static,
    ) -> Self {
        let tangents = move |[tangents, inputs, outputs]: [&[Tensor]; 3]| {
            Ok(jvp(exactly(tangents), exactly(inputs), exactly(outputs))?.into())
        };
        Self(Closures { tangents: Some(Arc::new(tangents)), ..self.0 })
    }

    /// Runs the op, and records it if an input is tracked.
    #[track_caller]
    pub fn call(&self, inputs: [impl AsTensor; N]) -> Result<[Tensor; M]> {
        let inputs: Vec<Tensor> = inputs.iter().map(AsTensor::to_tensor).collect::<Result<_>>()?;
        let outputs = seam::apply_many(self.0.name, Primitive::Custom(Arc::new(self.0.clone())), inputs)?;
        ensure!(
            !outputs.iter().any(is_mapped_behind_the_tape),
            Autograd,
            self.0.name,
            "its result differs between the items of a vmap although its inputs do not, so it cannot be recorded; \
             draw its random numbers outside it, and pass them in"
        );
        Ok(outputs)
    }
}

/// Whether a tape has recorded `output` as one tensor, while a `vmap` within that tape has made it a batch.
fn is_mapped_behind_the_tape(output: &Tensor) -> bool {
    Recorded::of(output).is_some_and(|own| own.below.as_ref().is_some_and(|below| below.level() > own.level))
}

impl<const N: usize, const M: usize> fmt::Debug for CustomOp<N, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CustomOp").field(&self.0.name).finish()
    }
}

impl Custom for Closures {
    fn forward(&self, inputs: &[Tensor]) -> Result<Outputs> {
        let outputs = (self.forward)(inputs)?;
        let lost = outputs.iter().any(Tensor::is_tracked);
        ensure!(!lost, Autograd, self.name, "it uses a tracked tensor that is not an input; pass it in, or detach it");
        Ok(outputs)
    }

    fn backward(&self, grads: &[Tensor], inputs: &[Tensor], outputs: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        (self.backward)([grads, inputs, outputs])
    }

    fn tangents(&self, tangents: &[Tensor], inputs: &[Tensor], outputs: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
        let Some(rule) = &self.tangents else {
            bail!(Autograd, self.name, "forward mode needs a rule that this op lacks; give it one with `with_jvp`");
        };
        rule([tangents, inputs, outputs]).map(Some)
    }

    fn output_count(&self) -> usize {
        self.outputs
    }
}
