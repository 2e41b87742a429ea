//! The shape rules: from the shapes and dtypes of a primitive's inputs, those of its outputs.
//!
//! A rule is all that the meta device runs, and it is what a kernel may assume. Users seldom see its error, because the
//! public op has checked the same things with a better message. So a rule only says whether the inputs fit, with `None`
//! if they do not.

mod algebra;
mod fused;
mod indexing;
mod spatial;

use std::fmt;

use smallvec::SmallVec;
use tapegrad_core::ops::{elementwise, scan};
use tapegrad_core::{DType, Sizes, broadcast};

use super::{Primitive, list};
use crate::{Result, Tensor, bail};

/// The shape and the dtype of a tensor.
#[derive(Clone, PartialEq, Eq)]
pub struct Signature {
    /// The size of each dimension.
    pub shape: Sizes,
    /// The type of the elements.
    pub dtype: DType,
}

/// One signature for each output of a primitive.
pub type Signatures = SmallVec<[Signature; 1]>;

impl Signature {
    /// The signature of `tensor`.
    #[inline]
    pub fn of(tensor: &Tensor) -> Self {
        Self::new(tensor.shape(), tensor.dtype())
    }

    #[inline]
    fn new(shape: &[usize], dtype: DType) -> Self {
        Self { shape: Sizes::from_slice(shape), dtype }
    }

    fn with_dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// The same with another size in `dim`, if there is such a dimension.
    fn with_size(mut self, dim: usize, size: usize) -> Option<Self> {
        *self.shape.get_mut(dim)? = size;
        Some(self)
    }

    /// The same with `sizes` in place of the last `replaced` dimensions, if there are so many.
    fn with_last(self, replaced: usize, sizes: &[usize]) -> Option<Self> {
        let leading = &self.shape[..self.shape.len().checked_sub(replaced)?];
        Some(Self { shape: leading.iter().chain(sizes).copied().collect(), ..self })
    }

    fn describes(&self, tensor: &Tensor) -> bool {
        *self.shape == *tensor.shape() && self.dtype == tensor.dtype()
    }
}

/// As in `f32[32, 10]`.
impl fmt::Debug for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

impl Primitive {
    /// The signatures of the outputs, or an error if the inputs do not fit. It is `None` where only running the
    /// primitive can tell: for `Nonzero`, and for a custom op.
    pub fn shape_rule(&self, inputs: &[Tensor]) -> Result<Option<Signatures>> {
        if matches!((self, inputs), (Self::Nonzero, [_]) | (Self::Custom(_), _)) {
            return Ok(None);
        }
        let Some(outputs) = self.outputs(inputs) else {
            let given: Vec<Signature> = inputs.iter().map(Signature::of).collect();
            bail!(Shape, "", "the inputs {given:?} do not fit the primitive {self:?}");
        };
        Ok(Some(outputs))
    }

    /// Whether it is sound to run the CPU's kernel on these inputs, by a quicker test than the shape rule. This is for
    /// the most frequent primitives, since on small tensors their rules would be much of their time.
    #[inline]
    pub(crate) fn is_plainly_sound_on_cpu(&self, inputs: &[Tensor]) -> bool {
        match self {
            // These kernels work out the shape of the result themselves, and panic if their operands disagree.
            Self::Create { .. } | Self::Cast(_) | Self::Copy | Self::Elementwise { .. } | Self::Reduce { .. } => true,
            // This kernel has no unsafe code.
            Self::Adam(_) => true,
            Self::Matmul { transposed } => algebra::are_fitting_matrices(*transposed, inputs).is_some(),
            _ => false,
        }
    }

    fn outputs(&self, inputs: &[Tensor]) -> Option<Signatures> {
        let only = || exactly(inputs).map(|[x]| x);
        let like_input = || only().map(Signature::of);
        let output = match self {
            // Creation and conversion
            Self::Create { shape, dtype, .. } => exactly(inputs).map(|[]| Signature::new(shape, *dtype))?,
            Self::Cast(dtype) => like_input()?.with_dtype(*dtype),
            Self::Bitcast(dtype) => bitcast(only()?, *dtype)?,
            Self::Copy | Self::Transfer(_) => like_input()?,

            // Element-wise ops
            Self::Elementwise { op, dtype } => map(*op, *dtype, inputs)?,

            // Shapes
            Self::View(view) => indexing::view(view, only()?)?,
            Self::Concat { dim } => indexing::concat(*dim, inputs)?,
            Self::Assign(spans) => indexing::assign(spans, exactly(inputs)?)?,

            // Reductions and scans
            Self::Reduce { dims, dropped, .. } => reduce(only()?, *dims, *dropped)?,
            Self::Scan { op, dim } => {
                let x = along(only()?, *dim)?;
                if matches!(op, scan::Op::ArgMax | scan::Op::ArgMin) { x.with_dtype(DType::I64) } else { x }
            }
            Self::Recurrence { dim, .. } => recurrence(*dim, exactly(inputs)?)?,

            // Sorting, searching and indexing
            Self::ArgExtreme { dim, .. } => indexing::ranked(only()?, *dim, &(0..1))?,
            Self::Argsort { dim, ranks, .. } => indexing::ranked(only()?, *dim, ranks)?,
            Self::SearchSorted { .. } => indexing::searchsorted(exactly(inputs)?)?,
            Self::Gather { dim, .. } => {
                let [x, index] = exactly(inputs)?;
                indexing::gather(*dim, x, index)?
            }
            Self::Scatter { dim, .. } => indexing::scatter(*dim, exactly(inputs)?)?,

            // Products and convolution
            Self::Matmul { transposed } => algebra::matmul(*transposed, inputs)?,
            Self::Conv(conv) => spatial::conv(conv, inputs)?,
            Self::TriangularSolve(_) => algebra::triangular_solve(exactly(inputs)?)?,

            // Resampling and pooling
            Self::Resample(axes) => spatial::resample(axes, only()?)?,
            Self::MaxPool { windows, outputs } => return spatial::max_pool(windows, outputs, only()?).map(list),
            Self::MaxPoolBackward { windows, inputs: sizes } => {
                spatial::max_pool_backward(windows, sizes, exactly(inputs)?)?
            }
            Self::UnfoldBackward { dim, len, step } => spatial::unfold_backward(only()?, *dim, *len, *step)?,

            // Fused ops
            Self::Softmax { dim, .. } => fused::softmax(*dim, only()?)?,
            Self::SoftmaxBackward { dim, .. } => {
                let [grad, output] = exactly(inputs)?;
                fused::softmax(*dim, output).filter(|output| output.describes(grad))?
            }
            Self::CrossEntropy => return fused::cross_entropy(exactly(inputs)?).map(list),
            Self::CrossEntropyBackward => fused::cross_entropy_backward(inputs)?,
            Self::Norm(norm) => return fused::norm(norm, inputs).map(list),
            Self::NormBackward(norm) => return fused::norm_backward(norm, inputs).map(list),
            Self::Attention(_) => return fused::attention(inputs).map(list),
            Self::AttentionBackward { for_mask, .. } => return fused::attention_backward(*for_mask, inputs),
            Self::Rnn(cell) => return fused::rnn(*cell, exactly(inputs)?).map(list),
            Self::RnnBackward { cell, given } => return fused::rnn_backward(*cell, *given, inputs).map(list),
            Self::Adam(steps) => return fused::adam(steps, inputs),

            // Linear algebra and FFT
            Self::Linalg(op) => return algebra::decompose(*op, only()?),
            Self::Fft { transform, len, .. } => algebra::fft(*transform, *len, only()?)?,
            Self::SparseProduct { height } => algebra::sparse_product(*height, exactly(inputs)?)?,
            Self::SampledProduct => algebra::sampled_product(exactly(inputs)?)?,

            // Quantized tensors
            Self::Dequantize(format) => algebra::dequantize(*format, only()?)?,
            Self::QuantizedMatmul(product) => {
                algebra::quantized_matmul(product.format, product.transposed, exactly(inputs)?)?
            }

            Self::Nonzero | Self::Custom(_) => return None,
        };
        Some(Signatures::from_buf([output]))
    }
}

/// Lets a rule go on, by `?`, only if `condition` holds.
#[inline]
fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

#[inline]
fn exactly<const N: usize>(inputs: &[Tensor]) -> Option<&[Tensor; N]> {
    inputs.try_into().ok()
}

/// `N` inputs, and one more that may be left out.
#[inline]
fn with_optional<const N: usize>(inputs: &[Tensor]) -> Option<(&[Tensor; N], Option<&Tensor>)> {
    let (required, rest) = inputs.split_first_chunk()?;
    (rest.len() <= 1).then_some((required, rest.first()))
}

/// The signature of `x`, if it has the dimension `dim`.
fn along(x: &Tensor, dim: usize) -> Option<Signature> {
    (dim < x.dim()).then(|| Signature::of(x))
}

fn bitcast(x: &Tensor, dtype: DType) -> Option<Signature> {
    let output = Signature::of(x).with_dtype(dtype);
    if dtype.size() == x.dtype().size() {
        return Some(output);
    }
    let bytes = x.shape().last()?.checked_mul(x.dtype().size())?;
    require(bytes.is_multiple_of(dtype.size()))?;
    output.with_last(1, &[bytes / dtype.size()])
}

fn map(op: elementwise::Op, dtype: DType, operands: &[Tensor]) -> Option<Signature> {
    require(operands.len() == op.arity() && op.accepts(dtype))?;
    Some(Signature { shape: broadcast(operands.iter().map(Tensor::shape))?, dtype: op.output(dtype) })
}

#[inline]
fn reduce(x: &Tensor, dims: u64, dropped: u64) -> Option<Signature> {
    let is_in_range = dims.checked_ilog2().is_none_or(|last| (last as usize) < x.dim());
    require(is_in_range && dropped & !dims == 0)?;
    let has = |mask: u64, dim: usize| mask >> dim & 1 == 1;
    let kept = x.shape().iter().enumerate().filter(|&(dim, _)| !has(dropped, dim));
    Some(Signature {
        shape: kept.map(|(dim, &size)| if has(dims, dim) { 1 } else { size }).collect(),
        dtype: x.dtype(),
    })
}

fn recurrence(dim: usize, [factors, terms]: &[Tensor; 2]) -> Option<Signature> {
    let steps = terms.shape().get(dim)?.saturating_sub(1);
    require(terms.dtype().is_inexact() && Signature::of(terms).with_size(dim, steps)?.describes(factors))?;
    Some(Signature::of(terms))
}
