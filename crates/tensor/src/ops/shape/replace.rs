//! Copies of a tensor in which one slice is replaced.

use tapegrad_core::{Sizes, Span};

use crate::call::apply;
use crate::index::{Entry, resolve_position, resolve_reversible_range};
use crate::primitive::Primitive;
use crate::{AsTensor, Dim, Index, Int, Result, Tensor, bail, ensure};

/// # Replacing a slice
impl Tensor {
    /// A copy in which `source` replaces what [`select`](Self::select) would give.
    #[track_caller]
    pub fn select_scatter(&self, source: impl AsTensor, dim: impl Dim, index: impl Int) -> Result<Tensor> {
        let op = "select_scatter";
        let source = source.to_tensor()?;
        let dim = dim.resolve_strictly(op, self.dim())?;
        let position = resolve_position(op, index.to_i64(), dim, self.shape()[dim])?;
        self.clone().scattered(op, dim, Span::new(position, 1), source.unsqueeze(dim.min(source.dim()))?)
    }

    /// A copy in which `source` replaces what [`slice`](Self::slice) would give. For a step, pass
    /// `Index::from(1..).step(2)`.
    #[track_caller]
    pub fn slice_scatter(&self, source: impl AsTensor, dim: impl Dim, range: impl Into<Index>) -> Result<Tensor> {
        let op = "slice_scatter";
        let range = range.into();
        let dim = dim.resolve_strictly(op, self.dim())?;
        let Entry::Range { start, end } = range.entry else {
            bail!(Argument, op, "expected a range; `select_scatter` takes one position");
        };
        let span = resolve_reversible_range(op, [start, end], range.step, self.shape()[dim])?;
        let source = if range.step < 0 { source.to_tensor()?.flip(dim)? } else { source.to_tensor()? };
        self.clone().scattered(op, dim, span, source)
    }

    /// Replaces a span of one dimension, which is known to be in range, with a source of just its shape.
    #[track_caller]
    pub(crate) fn scattered(self, op: &'static str, dim: usize, span: Span, source: Tensor) -> Result<Tensor> {
        let mut spans = self.whole();
        spans[dim] = span;
        let part: Sizes = spans.iter().map(|span| span.len).collect();
        let found = source.shape();
        ensure!(*found == *part, Shape, op, "a source of shape {found:?} cannot replace a part of shape {part:?}");
        let source = source.to(self.dtype())?;
        apply(op, Primitive::Assign(spans), [self, source])
    }
}
