//! Batch, instance, group, layer and RMS normalisation as one op, on `[samples, channels, ..]`.

use crate::family::{Holder, arrays_and_last};
use crate::signature::{gives, require};
use crate::{Array, Backend, Family, Memory, Result, Signature, Signatures};

/// Which elements share a mean and a variance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Over {
    /// One channel of all samples. The statistics are `[channels]`.
    Batch,
    /// One of this many groups of neighbouring channels, in one sample. The statistics are `[samples × groups]`.
    Groups(usize),
}

/// `(x - mean) / √(variance + eps) × weight + bias`, with a weight and a bias for each channel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Norm {
    /// Which elements are normalised together.
    pub over: Over,
    /// If false, the mean is taken to be zero.
    pub centred: bool,
    /// Added to the variance.
    pub eps: f64,
}

/// The fused primitives of normalisation. All arrays but `x`, `y` and their gradients are vectors of f32 or f64.
#[derive(Clone, Copy, Debug, PartialEq, strum::VariantNames)]
pub enum NormOp {
    /// `[x, weight?, bias?] -> [y, mean, variance]`. The statistics have no derivative.
    Forward(Norm),
    /// `[dy, mean, variance, x, weight?] -> [dx, dweight, dbias]`.
    Backward(Norm),
}

/// The kernels of [`NormOp`].
pub trait NormKernels<M> {
    /// The output, the means and the biased variances.
    fn norm(
        self,
        norm: &Norm,
        x: &Array<M>,
        weight: Option<&Array<M>>,
        bias: Option<&Array<M>>,
    ) -> Result<[Array<M>; 3]>;

    /// The gradients of the input, the weight and the bias, given the forward pass's means and variances.
    fn norm_backward(
        self,
        norm: &Norm,
        grad: &Array<M>,
        x: &Array<M>,
        weight: Option<&Array<M>>,
        statistics: [&Array<M>; 2],
    ) -> Result<[Array<M>; 3]>;
}

impl Family for NormOp {
    fn outputs(&self, inputs: &[Signature]) -> Option<Signatures> {
        match self {
            Self::Forward(norm) => gives(forward_outputs(norm, inputs)?),
            Self::Backward(norm) => {
                let (saved, forward_inputs) = inputs.split_first_chunk()?;
                require(forward_inputs.len() <= 2 && forward_outputs(norm, forward_inputs)? == *saved)?;
                let [grad, mean, _] = saved;
                let per_channel = Signature::new(&[grad.shape[1]], mean.dtype);
                gives([grad.clone(), per_channel.clone(), per_channel])
            }
        }
    }

    fn add_batch_dim(&mut self) -> bool {
        false
    }

    fn run<M: Memory>(&self, backend: impl Backend<M>, inputs: &mut [impl Holder<M>]) -> Result<Vec<Array<M>>> {
        Ok(Vec::from(match self {
            Self::Forward(norm) => {
                let [weight, bias] = [1, 2].map(|index| inputs.get(index).map(Holder::array));
                backend.norm(norm, inputs[0].array(), weight, bias)?
            }
            Self::Backward(norm) => {
                let ([grad, mean, variance, x], weight) = arrays_and_last(inputs);
                backend.norm_backward(norm, grad, x, weight, [mean, variance])?
            }
        }))
    }
}

/// The shape `[samples, channels, ..]` as `[samples, channels, positions]`. That is a view in the row-major and the
/// channels-last layout.
#[inline]
pub fn by_channel(shape: &[usize]) -> [usize; 3] {
    [shape[0], shape[1], shape[2..].iter().product()]
}

fn forward_outputs(norm: &Norm, inputs: &[Signature]) -> Option<[Signature; 3]> {
    let (x, affine) = inputs.split_first()?;
    let dtype = x.accumulator()?;
    let [samples, channels, ..] = x.shape[..] else { return None };
    require(affine.len() <= 2 && affine.iter().all(|vector| *vector == Signature::new(&[channels], dtype)))?;
    let count = match norm.over {
        Over::Batch => channels,
        Over::Groups(groups) => (channels.checked_rem(groups)? == 0).then(|| samples * groups)?,
    };
    let statistic = Signature::new(&[count], dtype);
    Some([x.clone(), statistic.clone(), statistic])
}
