//! The slow twins of the fused primitives.

use crate::ops::nn::attention;
use crate::ops::nn::lstm;
use crate::ops::nn::norm;
use crate::ops::nn::softmax;
use crate::primitive::{Outputs, Primitive, given_gradients};
use crate::{Result, Tensor};

impl Primitive {
    /// Computes a fused primitive, all of its outputs, from simpler ops. It is `None` for any other primitive.
    ///
    /// This is what gives a fused backward pass its own derivative, and what transforms and back ends fall back
    /// on. So it must derive everything from the differentiable inputs, and not from saved statistics.
    pub fn composite(&self, inputs: &[Tensor]) -> Option<Result<Outputs>> {
        Some(match (self, inputs) {
            (Self::Softmax { dim, log }, [x]) => all(softmax::forward(x, *dim, *log)),
            (Self::SoftmaxBackward { dim, log }, [grad, output]) => all(softmax::backward(grad, output, *dim, *log)),
            (Self::Norm(options), [x, affine @ ..]) => all(norm::forward(options, x, affine)),
            (Self::NormBackward(options), [grad, _mean, _variance, x, weight @ ..]) => {
                all(norm::backward(options, grad, x, weight))
            }
            (Self::Attention(options), _) => all(attention::forward(options, inputs)),
            (Self::AttentionBackward { attention, for_mask }, [grad, _output, _statistics, operands @ ..]) => {
                let grads = attention::backward(attention, grad, operands);
                all(grads.map(|grads| grads.into_iter().take(3 + usize::from(*for_mask))))
            }
            (Self::Lstm, [gates, h0, c0, weight]) => all(lstm::forward(gates, [h0.clone(), c0.clone()], weight, None)),
            (Self::LstmBackward { given }, [gates, cells, c0, weight, grads @ ..]) => {
                all(lstm::backward([gates, cells, c0, weight], given_gradients(*given, grads)))
            }
            _ => return None,
        })
    }
}

fn all(results: Result<impl IntoIterator<Item = Tensor>>) -> Result<Outputs> {
    Ok(results?.into_iter().collect())
}
