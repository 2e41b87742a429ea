//! The shape rules of views, joins, sorting and indexing.

use std::ops::Range;

use tapegrad_core::{DType, Layout, Span, broadcasts_to};

use super::{Signature, require};
use crate::Tensor;
use crate::primitive::View;

pub(super) fn view(view: &View, x: &Tensor) -> Option<Signature> {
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
            return Signature::of(x).with_size(dim, count)?.with_last(0, &[size]);
        }
        View::Diagonal => {
            let &[rows, columns] = own.last_chunk()?;
            return Signature::of(x).with_last(2, &[rows]).filter(|_| rows == columns);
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

pub(super) fn concat(dim: usize, parts: &[Tensor]) -> Option<Signature> {
    let first = Signature::of(parts.first()?);
    let mut total = 0usize;
    for part in parts {
        let size = *part.shape().get(dim)?;
        require(first.clone().with_size(dim, size)?.describes(part))?;
        total = total.checked_add(size)?;
    }
    first.with_size(dim, total)
}

pub(super) fn assign(spans: &[Span], [target, source]: &[Tensor; 2]) -> Option<Signature> {
    slice(spans, target)?.describes(source).then(|| Signature::of(target))
}

/// The positions of the elements that sorting along `dim` puts at `ranks`.
pub(super) fn ranked(x: &Tensor, dim: usize, ranks: &Range<usize>) -> Option<Signature> {
    require(ranks.start <= ranks.end && ranks.end <= *x.shape().get(dim)?)?;
    Signature::of(x).with_dtype(DType::I64).with_size(dim, ranks.len())
}

pub(super) fn searchsorted([sorted, values]: &[Tensor; 2]) -> Option<Signature> {
    require(Signature::of(sorted).with_last(1, &[*values.shape().last()?])?.describes(values))?;
    Some(Signature::of(values).with_dtype(DType::I64))
}

pub(super) fn gather(dim: usize, x: &Tensor, index: &Tensor) -> Option<Signature> {
    let output = Signature::of(x).with_size(dim, *index.shape().get(dim)?)?;
    output.clone().with_dtype(DType::I64).describes(index).then_some(output)
}

pub(super) fn scatter(dim: usize, [target, index, source]: &[Tensor; 3]) -> Option<Signature> {
    gather(dim, target, index)?.describes(source).then(|| Signature::of(target))
}
