//! Cross-entropy with classes as targets, which stores no probabilities.

use crate::family::{Holder, arrays};
use crate::signature::{exactly, gives, require};
use crate::{Array, Backend, DType, Family, Memory, Result, Signature, Signatures};

/// The fused primitives of cross-entropy, for `logits: [N, C]` and the i64 class of each row.
#[derive(Clone, Copy, Debug, PartialEq, strum::VariantNames)]
pub enum CrossEntropyOp {
    /// `[logits, targets] -> [losses, statistics]`. The losses are f32 or f64.
    Forward,
    /// `[dlosses, statistics, logits, targets] -> [dlogits]`.
    Backward,
}

/// The kernels of [`CrossEntropyOp`].
pub trait CrossEntropyKernels<M> {
    /// The loss of each row of `logits` for the class in `targets`, and the statistics that the backward pass needs:
    /// each row's largest logit, and the logarithm of its softmax's denominator.
    fn cross_entropy(self, logits: &Array<M>, targets: &Array<M>) -> Result<[Array<M>; 2]>;

    /// The gradient of the logits, in their dtype, from that of the losses.
    fn cross_entropy_backward(
        self,
        grad: &Array<M>,
        statistics: &Array<M>,
        logits: &Array<M>,
        targets: &Array<M>,
    ) -> Result<Array<M>>;
}

impl Family for CrossEntropyOp {
    fn outputs(&self, inputs: &[Signature]) -> Option<Signatures> {
        match self {
            Self::Forward => gives(forward_outputs(inputs)?),
            Self::Backward => {
                let (saved, forward_inputs) = inputs.split_first_chunk()?;
                require(forward_outputs(forward_inputs)? == *saved)?;
                gives([forward_inputs[0].clone()])
            }
        }
    }

    fn add_batch_dim(&mut self) -> bool {
        false
    }

    fn run<M: Memory>(&self, backend: impl Backend<M>, inputs: &mut [impl Holder<M>]) -> Result<Vec<Array<M>>> {
        Ok(match self {
            Self::Forward => {
                let [logits, targets] = arrays(inputs);
                backend.cross_entropy(logits, targets)?.into()
            }
            Self::Backward => {
                let [grad, statistics, logits, targets] = arrays(inputs);
                vec![backend.cross_entropy_backward(grad, statistics, logits, targets)?]
            }
        })
    }
}

fn forward_outputs(inputs: &[Signature]) -> Option<[Signature; 2]> {
    let [logits, targets] = exactly(inputs)?;
    let dtype = logits.accumulator()?;
    let [rows, _] = logits.shape[..] else { return None };
    require(*targets == Signature::new(&[rows], DType::I64))?;
    Some([Signature::new(&[rows], dtype), Signature::new(&[rows, 2], dtype)])
}
