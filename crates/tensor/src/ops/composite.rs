//! The slow twins of the fused primitives, with one function for each family.

use crate::ops::nn::{attention, cross_entropy, norm, rnn, softmax};
use crate::primitive::{Outputs, Primitive, given_gradients};
use crate::{Result, Tensor};

pub(crate) fn softmax(primitive: &Primitive, inputs: &[Tensor]) -> Result<Outputs> {
    match (primitive, inputs) {
        (Primitive::Softmax { dim, log }, [x]) => all(softmax::forward(x, *dim, *log)),
        (Primitive::SoftmaxBackward { dim, log }, [grad, output]) => all(softmax::backward(grad, output, *dim, *log)),
        _ => unreachable!("{primitive:?} has other inputs"),
    }
}

pub(crate) fn cross_entropy(primitive: &Primitive, inputs: &[Tensor]) -> Result<Outputs> {
    match (primitive, inputs) {
        (Primitive::CrossEntropy, [logits, targets]) => all(cross_entropy::forward(logits, targets)),
        (Primitive::CrossEntropyBackward, [grad, _statistics, logits, targets]) => {
            all(cross_entropy::backward(grad, logits, targets))
        }
        _ => unreachable!("{primitive:?} has other inputs"),
    }
}

pub(crate) fn norm(primitive: &Primitive, inputs: &[Tensor]) -> Result<Outputs> {
    match (primitive, inputs) {
        (Primitive::Norm(options), [x, affine @ ..]) => all(norm::forward(options, x, affine)),
        (Primitive::NormBackward(options), [grad, _mean, _variance, x, weight @ ..]) => {
            all(norm::backward(options, grad, x, weight))
        }
        _ => unreachable!("{primitive:?} has other inputs"),
    }
}

pub(crate) fn attention(primitive: &Primitive, inputs: &[Tensor]) -> Result<Outputs> {
    match (primitive, inputs) {
        (Primitive::Attention(options), _) => all(attention::forward(options, inputs)),
        (Primitive::AttentionBackward { attention, for_mask }, [grad, _output, _statistics, operands @ ..]) => {
            let grads = attention::backward(attention, grad, operands);
            all(grads.map(|grads| grads.into_iter().take(3 + usize::from(*for_mask))))
        }
        _ => unreachable!("{primitive:?} has other inputs"),
    }
}

pub(crate) fn rnn(primitive: &Primitive, inputs: &[Tensor]) -> Result<Outputs> {
    match (primitive, inputs) {
        (Primitive::Rnn(cell), [gates, h0, c0, weight]) => {
            all(rnn::forward(*cell, gates, [h0.clone(), c0.clone()], weight, None))
        }
        (Primitive::RnnBackward { cell, given }, [gates, cells, c0, weight, grads @ ..]) => {
            all(rnn::backward(*cell, [gates, cells, c0, weight], given_gradients(*given, grads)))
        }
        _ => unreachable!("{primitive:?} has other inputs"),
    }
}

fn all(results: Result<impl IntoIterator<Item = Tensor>>) -> Result<Outputs> {
    Ok(results?.into_iter().collect())
}
