//! The slow twins of the fused primitives.

use super::Primitive;
use crate::ops::{attention, lstm, norm, softmax};
use crate::seam::Outputs;
use crate::{Result, Tensor};

impl Primitive {
    /// Computes a fused primitive, all of its outputs, from simpler ops. It is `None` for any other primitive.
    ///
    /// This is what gives a fused backward pass its own derivative, and what transforms and back ends fall back
    /// on. So it must derive everything from the differentiable inputs, and not from saved statistics.
    pub fn composite(&self, inputs: &[Tensor]) -> Option<Result<Outputs>> {
        let x = |index: usize| &inputs[index];
        Some(match self {
            Self::Softmax { dim, log } => all(softmax::forward(x(0), *dim, *log)),
            Self::SoftmaxBackward { dim, log } => all(softmax::backward(x(0), x(1), *dim, *log)),
            Self::Norm(options) => all(norm::forward(options, x(0), &inputs[1..])),
            Self::NormBackward(options) => all(norm::backward(options, x(0), x(3), &inputs[4..])),
            Self::Attention(options) => all(attention::forward(options, inputs)),
            Self::AttentionBackward { attention, for_mask } => {
                let grads = attention::backward(attention, x(0), &inputs[3..]);
                all(grads.map(|grads| grads.into_iter().take(3 + usize::from(*for_mask))))
            }
            Self::Lstm => all(lstm::forward(x(0), [x(1).clone(), x(2).clone()], x(3), None)),
            Self::LstmBackward { given } => {
                all(lstm::backward([0, 1, 2, 3].map(x), lstm::spread(*given, &inputs[4..])))
            }
            _ => return None,
        })
    }
}

fn all(results: Result<impl IntoIterator<Item = Tensor>>) -> Result<Outputs> {
    Ok(results?.into_iter().collect())
}
