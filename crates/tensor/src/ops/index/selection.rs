//! Works out which elements an [`s!`](crate::s) index names, and reads or writes them.
//!
//! Integers and ranges become one span per dimension. Index tensors and masks, NumPy's *advanced indices*, are then
//! folded into one row-major position over the dimensions that they cover, so that a single gather or scatter moves the
//! elements.

use std::ops::Range;

use tapegrad_core::ops::reduce::Op;
use tapegrad_core::{Sizes, Span};

use super::gather::{as_indices, expand_index, index_range, require_in_range, reshape_along, wrap_negative};
use crate::call::apply_in_place;
use crate::index::{Entry, resolve_position, resolve_reversible_range};
use crate::ops::elementwise::promotion::broadcast_shape;
use crate::primitive::{IndexOp, Primitive, Spans, View};
use crate::{DType, Index, Result, Shape, Tensor, bail, ensure};

/// The part of a tensor that an index names.
pub(crate) struct Selection {
    op: &'static str,
    /// A dimension with an advanced index is taken whole.
    spans: Spans,
    /// The shape of the part. The advanced indices' common shape stands where the first of them did.
    shape: Sizes,
    /// The dimensions of `shape` that a negative step reverses.
    reversed: Sizes,
    advanced: Vec<AdvancedIndex>,
    /// The advanced indices' dimensions in `shape`.
    advanced_dims: Range<usize>,
    /// Whether something stood between two advanced indices. As in NumPy, their dimensions then come first.
    is_split: bool,
}

/// An index tensor or a mask, as row-major positions within some neighbouring dimensions.
struct AdvancedIndex {
    dims: Range<usize>,
    index: Tensor,
}

impl Entry {
    /// How many of the tensor's dimensions it takes.
    fn consumes(&self) -> usize {
        match self {
            Self::NewAxis | Self::Ellipsis => 0,
            Self::Tensor(mask) if is_mask(mask) => mask.dim(),
            _ => 1,
        }
    }
}

/// As in PyTorch, u8 indexes as bool does.
fn is_mask(index: &Tensor) -> bool {
    matches!(index.dtype(), DType::Bool | DType::U8)
}

impl Selection {
    #[track_caller]
    pub(crate) fn new(op: &'static str, x: &Tensor, indices: &[Index]) -> Result<Self> {
        let sizes = x.shape();
        let used = indices.iter().map(|index| index.entry.consumes()).sum::<usize>();
        let ellipses = indices.iter().filter(|index| matches!(index.entry, Entry::Ellipsis)).count();
        ensure!(used <= sizes.len(), Index, op, "{used} indices are too many for the shape {sizes:?}");
        ensure!(ellipses <= 1, Index, op, "an index has one ellipsis at most");

        let mut spans = x.whole();
        let mut shape = Sizes::new();
        let mut reversed = Sizes::new();
        let mut dim = 0;
        // An advanced index's slot is where it stood among the dimensions of `shape`.
        // A zero-dim index, like an integer, has no say in where the others go.
        let mut advanced = Vec::new();
        let mut slots = Sizes::new();
        for Index { entry, step, .. } in indices {
            ensure!(*step == 1 || matches!(entry, Entry::Range { .. }), Index, op, "only a range has a step");
            let dims = dim..dim + entry.consumes();
            match entry {
                Entry::Position(position) => {
                    spans[dim] = Span::new(resolve_position(op, *position, dim, sizes[dim])?, 1)
                }
                Entry::Range { start, end } => {
                    spans[dim] = resolve_reversible_range(op, [*start, *end], *step, sizes[dim])?;
                    reversed.extend((*step < 0).then_some(shape.len()));
                    shape.push(spans[dim].len);
                }
                Entry::NewAxis => shape.push(1),
                Entry::Ellipsis => {
                    shape.extend_from_slice(&sizes[dim..][..sizes.len() - used]);
                    dim += sizes.len() - used;
                }
                Entry::Tensor(index) => advanced.push(AdvancedIndex::new(op, x, dims.clone(), index)?),
                Entry::List(list) => {
                    advanced.push(AdvancedIndex::new(op, x, dims.clone(), &Tensor::from_slice(list, list.len())?)?)
                }
            }
            if matches!(entry, Entry::Tensor(_) | Entry::List(_)) {
                slots.push(shape.len());
            }
            dim += dims.len();
        }
        shape.extend_from_slice(&sizes[dim..]);

        let mut advanced_dims = 0..0;
        let mut is_split = false;
        if !advanced.is_empty() {
            let common = broadcast_shape(op, advanced.iter().map(|item| item.index.shape()))?;
            let mut slots = slots.iter().zip(&advanced).filter(|(_, item)| item.index.dim() > 0).map(|(&slot, _)| slot);
            let slot = slots.next().unwrap_or(0);
            advanced_dims = slot..slot + common.len();
            is_split = slots.any(|other| other != slot);
            shape.insert_from_slice(slot, &common);
            reversed.iter_mut().filter(|dim| **dim >= slot).for_each(|dim| *dim += common.len());
        }
        Ok(Self { op, spans, shape: shape.to_sizes(op)?, reversed, advanced, advanced_dims, is_split })
    }

    #[track_caller]
    pub(crate) fn read(mut self, x: &Tensor) -> Result<Tensor> {
        // Whatever lies outside the advanced indices is cut off as a view.
        let covered_dims = self.covered_dims();
        let mut outside = self.spans.clone();
        outside[covered_dims.clone()].copy_from_slice(&x.whole()[covered_dims.clone()]);
        let mut part = if outside == x.whole() { x.clone() } else { x.viewed(self.op, View::Slice(outside))? };
        if !self.advanced.is_empty() {
            let inside = Spans::from_slice(&self.spans[covered_dims.clone()]);
            self.spans = part.whole();
            self.spans[covered_dims.clone()].copy_from_slice(&inside);
            let flat_index = self.flat_index(&part, covered_dims.clone())?;
            let flattened = part.reshaped(self.op, merged(part.shape(), &covered_dims))?;
            part = flattened.selected(self.op, covered_dims.start, &flat_index)?;
        }
        part = part.reshaped(self.op, self.shape.clone())?;
        if !self.reversed.is_empty() {
            part = part.flip(&self.reversed)?;
        }
        if self.is_split { part.permute(self.advanced_first()) } else { Ok(part) }
    }

    /// Overwrites the part with `source`, or adds that to it.
    #[track_caller]
    pub(crate) fn write(self, x: &mut Tensor, source: Tensor, accumulate: bool) -> Result<()> {
        let count = self.shape.iter().product();
        self.transfer(x, source, accumulate)?;
        x.note_write(count);
        Ok(())
    }

    #[track_caller]
    fn transfer(self, x: &mut Tensor, source: Tensor, accumulate: bool) -> Result<()> {
        let op = self.op;
        let source = self.aligned_source(source, x)?;
        if self.advanced.is_empty() {
            let mut source = source.reshaped(op, self.spans.iter().map(|span| span.len).collect())?;
            if accumulate {
                source = source.add(x.viewed(op, View::Slice(self.spans.clone()))?)?;
            }
            return apply_in_place(op, Primitive::Assign(self.spans), x, [source]);
        }
        // A view cannot be written through, so the positions must cover every dimension that is not taken whole.
        let shape = Sizes::from_slice(x.shape());
        let whole = x.whole();
        let cut = (0..x.dim()).filter(|&dim| self.spans[dim] != whole[dim]);
        let dims = cut.fold(self.covered_dims(), |dims, dim| dims.start.min(dim)..dims.end.max(dim + 1));
        let index = expand_index(&self.flat_index(x, dims.clone())?, dims.start, &merged(&shape, &dims))?;
        let source = source.reshape(index.shape())?;
        let scatter = IndexOp::Scatter { dim: dims.start, op: accumulate.then_some(Op::Sum) };
        x.recast_as(x.reshaped(op, merged(&shape, &dims))?);
        let outcome = apply_in_place(op, scatter, x, [index, source]);
        x.recast_as(x.reshaped(op, shape)?);
        outcome
    }

    /// `source` with the dtype of `x`, and with `self.shape` in the order of the tensor's own elements.
    #[track_caller]
    fn aligned_source(&self, mut source: Tensor, x: &Tensor) -> Result<Tensor> {
        if source.shares_storage(x) {
            source = source.copy()?;
        }
        while source.dim() > self.shape.len() && source.shape()[0] == 1 {
            source = source.squeeze(0)?;
        }
        if source.is_number() {
            source.require_fits(self.op, x.dtype())?;
        }
        source = source.to(x)?;
        source = if self.is_split {
            let order = self.advanced_first();
            let given = source.broadcast_to(order.iter().map(|&dim| self.shape[dim]).collect::<Sizes>())?;
            given.movedim((0..order.len()).collect::<Sizes>(), order)?
        } else {
            source.broadcast_to(&self.shape)?
        };
        if self.reversed.is_empty() { Ok(source) } else { source.flip(&self.reversed) }
    }

    fn advanced_first(&self) -> Sizes {
        let others = (0..self.shape.len()).filter(|dim| !self.advanced_dims.contains(dim));
        self.advanced_dims.clone().chain(others).collect()
    }

    /// The tensor's dimensions from the first advanced index to the last.
    fn covered_dims(&self) -> Range<usize> {
        self.advanced.first().map_or(0, |item| item.dims.start)..self.advanced.last().map_or(0, |item| item.dims.end)
    }

    /// The row-major position within `dims` of each selected element, in the order of `self.shape`.
    #[track_caller]
    fn flat_index(&self, x: &Tensor, dims: Range<usize>) -> Result<Tensor> {
        if let [only] = &self.advanced[..]
            && only.dims == dims
        {
            return Ok(only.index.clone());
        }
        let count = |dims: Range<usize>| x.shape()[dims].iter().product::<usize>();
        let ranged: Sizes =
            dims.clone().filter(|dim| !self.advanced.iter().any(|item| item.dims.contains(dim))).collect();
        let leader = self.advanced.iter().find(|item| item.index.dim() > 0).unwrap_or(&self.advanced[0]);
        let axis = ranged.partition_point(|&dim| dim < leader.dims.start);
        let rank = ranged.len() + 1;

        let mut flat_index = leader.index.new_zeros(())?;
        for item in &self.advanced {
            if !self.shape[self.advanced_dims.clone()].contains(&0) {
                require_in_range(self.op, &item.index, count(item.dims.clone()))?;
            }
            flat_index = flat_index.add(item.index.mul(count(item.dims.end..dims.end))?)?;
        }
        flat_index = reshape_along(&flat_index, axis, rank)?;
        for (number, &dim) in ranged.iter().enumerate() {
            let Span { start, len, step } = self.spans[dim];
            let offsets = index_range(len, x)?.mul(step)?.add(start)?.mul(count(dim + 1..dims.end))?;
            flat_index = flat_index.add(reshape_along(&offsets, number + usize::from(number >= axis), rank)?)?;
        }
        Ok(flat_index)
    }
}

impl AdvancedIndex {
    #[track_caller]
    fn new(op: &'static str, x: &Tensor, dims: Range<usize>, index: &Tensor) -> Result<Self> {
        let sizes = &x.shape()[dims.clone()];
        let index = if !is_mask(index) {
            wrap_negative(&as_indices(op, index, x)?, sizes[0])?
        } else if index.shape() == sizes {
            index.flat_nonzero(op)?.to(x.device())?
        } else {
            bail!(
                Index,
                op,
                "a mask of shape {:?} does not fit {:?} from dim {}",
                index.shape(),
                x.shape(),
                dims.start
            );
        };
        Ok(Self { dims, index })
    }
}

/// `shape` with one dimension in place of `dims`.
fn merged(shape: &[usize], dims: &Range<usize>) -> Sizes {
    let size = shape[dims.clone()].iter().product();
    shape[..dims.start].iter().chain([&size]).chain(&shape[dims.end..]).copied().collect()
}
