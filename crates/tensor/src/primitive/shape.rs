//! The shape rules: from the shapes and dtypes of a primitive's inputs, those of its outputs.
//!
//! A rule is all that the meta device runs, and it is what a kernel may assume. Those of the basic primitives are here,
//! and each family has its own.

use smallvec::SmallVec;
use tapegrad_core::ops::elementwise;
use tapegrad_core::ops::matmul::{self, matrices};
use tapegrad_core::signature::{exactly, require, single, with_optional};
use tapegrad_core::{DType, Family, Layout, Signature, Signatures, Span, broadcast, broadcasts_to};

use super::{Primitive, View, any_family, list};
use crate::{Result, Tensor, bail};

#[inline]
pub(crate) fn signature(tensor: &Tensor) -> Signature {
    Signature::new(tensor.shape(), tensor.dtype())
}

fn signatures(tensors: &[Tensor]) -> SmallVec<[Signature; 4]> {
    list(tensors.iter().map(signature))
}

impl Primitive {
    /// The signatures of the outputs, or an error if the inputs do not fit. It is `None` where only running the
    /// primitive can tell, as for `nonzero` or a custom op.
    pub fn shape_rule(&self, inputs: &[Tensor]) -> Result<Option<Signatures>> {
        match self.outputs(inputs) {
            Some(outputs) => Ok(Some(outputs)),
            None if matches!(self, Self::Custom(_)) || self.family().is_some_and(Family::shape_depends_on_values) => {
                Ok(None)
            }
            None => bail!(Shape, "", "the inputs {:?} do not fit the primitive {self:?}", signatures(inputs)),
        }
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
            Self::Matmul { transposed } => are_fitting_matrices(*transposed, inputs).is_some(),
            _ => false,
        }
    }

    fn outputs(&self, inputs: &[Tensor]) -> Option<Signatures> {
        let output = match self {
            Self::Create { shape, dtype, .. } => exactly(inputs).map(|[]| Signature::new(shape, *dtype))?,
            Self::Cast(dtype) => Signature::new(single(inputs)?.shape(), *dtype),
            Self::Bitcast(dtype) => bitcast(single(inputs)?, *dtype)?,
            Self::Copy | Self::Transfer(_) => signature(single(inputs)?),
            Self::Elementwise { op, dtype } => map(*op, *dtype, inputs)?,
            Self::View(how) => view(how, single(inputs)?)?,
            Self::Concat { dim } => concat(*dim, &signatures(inputs))?,
            Self::Assign(spans) => {
                let [target, source] = exactly(inputs)?;
                require(slice(spans, target)? == signature(source))?;
                signature(target)
            }
            Self::Reduce { dims, dropped, .. } => reduce(single(inputs)?, *dims, *dropped)?,
            Self::Matmul { transposed } => matmul::product(&signatures(inputs), *transposed)?,
            any_family!() => return self.family()?.outputs(&signatures(inputs)),
            Self::Custom(_) => return None,
        };
        Some(Signatures::from_buf([output]))
    }
}

/// Passes the inputs that the rule of products passes, if the factors are single matrices.
#[inline]
fn are_fitting_matrices(transposed: [bool; 2], inputs: &[Tensor]) -> Option<()> {
    let ([a, b], bias) = with_optional(inputs)?;
    let ([], [_, a_depth]) = matrices(a.shape(), transposed[0])? else { return None };
    let ([], [b_depth, columns]) = matrices(b.shape(), transposed[1])? else { return None };
    require(a_depth == b_depth && a.dtype() == b.dtype())?;
    require(bias.is_none_or(|bias| bias.shape() == [columns] && bias.dtype() == a.dtype()))
}

fn bitcast(x: &Tensor, dtype: DType) -> Option<Signature> {
    let output = Signature::new(x.shape(), dtype);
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

fn view(view: &View, x: &Tensor) -> Option<Signature> {
    let own = x.shape();
    let shape = match view {
        View::Reshape(shape) => (Layout::count(shape).ok()? == x.numel()).then(|| shape.clone())?,
        View::Permute(dims) => {
            require(dims.len() == own.len() && (0..own.len()).all(|dim| dims.contains(&dim)))?;
            dims.iter().map(|&dim| own[dim]).collect()
        }
        View::Expand(shape) => broadcasts_to(own, shape).then(|| shape.clone())?,
        View::Slice(spans) => return slice(spans, x),
        &View::Unfold { dim, size, step } => {
            let count = own.get(dim)?.checked_sub(size)?.checked_div(step)? + 1;
            return signature(x).with_size(dim, count)?.with_last(0, &[size]);
        }
        View::Diagonal => {
            let &[rows, columns] = own.last_chunk()?;
            return signature(x).with_last(2, &[rows]).filter(|_| rows == columns);
        }
    };
    Some(Signature { shape, dtype: x.dtype() })
}

fn slice(spans: &[Span], x: &Tensor) -> Option<Signature> {
    require(spans.len() == x.dim())?;
    for (span, &size) in spans.iter().zip(x.shape()).filter(|(span, _)| span.len > 0) {
        require((span.len - 1).checked_mul(span.step)?.checked_add(span.start)? < size)?;
    }
    Some(Signature { shape: spans.iter().map(|span| span.len).collect(), dtype: x.dtype() })
}

fn concat(dim: usize, parts: &[Signature]) -> Option<Signature> {
    let first = parts.first()?;
    let mut total = 0usize;
    for part in parts {
        let size = *part.shape.get(dim)?;
        require(first.with_size(dim, size)? == *part)?;
        total = total.checked_add(size)?;
    }
    first.with_size(dim, total)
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
