//! Softmax and log-softmax.

use crate::family::{Holder, arrays};
use crate::signature::{exactly, gives, require, single};
use crate::{Array, Backend, Family, Memory, Result, Signature, Signatures};

/// The fused primitives of softmax along `dim`, or of its logarithm.
#[derive(Clone, Copy, Debug, PartialEq, strum::VariantNames)]
#[allow(missing_docs, reason = "a variant's comment covers its fields")]
pub enum SoftmaxOp {
    /// `[x] -> [y]`.
    Forward { dim: usize, log: bool },
    /// `[dy, y] -> [dx]`.
    Backward { dim: usize, log: bool },
}

/// The kernels of [`SoftmaxOp`].
pub trait SoftmaxKernels<M> {
    /// Softmax along `dim`, or its logarithm.
    fn softmax(self, x: &Array<M>, dim: usize, log: bool) -> Result<Array<M>>;

    /// The gradient of the input of a softmax, from its `output` and that output's gradient.
    fn softmax_backward(self, grad: &Array<M>, output: &Array<M>, dim: usize, log: bool) -> Result<Array<M>>;
}

impl Family for SoftmaxOp {
    fn outputs(&self, inputs: &[Signature]) -> Option<Signatures> {
        let output = match *self {
            Self::Forward { dim, .. } => single(inputs)?.along(dim)?,
            Self::Backward { dim, .. } => {
                let [grad, output] = exactly(inputs)?;
                require(grad == output)?;
                output.along(dim)?
            }
        };
        output.accumulator()?;
        gives([output])
    }

    fn add_batch_dim(&mut self) -> bool {
        match self {
            Self::Forward { dim, .. } | Self::Backward { dim, .. } => *dim += 1,
        }
        true
    }

    fn run<M: Memory>(&self, backend: impl Backend<M>, inputs: &mut [impl Holder<M>]) -> Result<Vec<Array<M>>> {
        Ok(vec![match *self {
            Self::Forward { dim, log } => backend.softmax(inputs[0].array(), dim, log)?,
            Self::Backward { dim, log } => {
                let [grad, output] = arrays(inputs);
                backend.softmax_backward(grad, output, dim, log)?
            }
        }])
    }
}
