//! Reading and writing the part of a tensor that an [`s!`](crate::s) index names.

use tapegrad_cpu::{Sizes, Span};

use crate::index::{Entry, resolve_position, resolve_range};
use crate::seam::{Primitive, Spans, View, apply_in_place};
use crate::{AsTensor, Index, Result, Shape, Tensor, ensure};

/// The part of a tensor that an index names.
struct Selection {
    spans: Spans,
    /// The shape of the part, after integers have removed dimensions and new axes have added some.
    shape: Sizes,
}

impl Selection {
    #[track_caller]
    fn new(op: &'static str, tensor: &Tensor, indices: &[Index]) -> Result<Self> {
        let count = |matching: fn(&Entry) -> bool| indices.iter().filter(|index| matching(&index.entry)).count();
        let (sizes, used) = (tensor.shape(), count(|entry| !matches!(entry, Entry::NewAxis | Entry::Ellipsis)));
        ensure!(used <= sizes.len(), Index, op, "{used} indices are too many for the shape {sizes:?}");
        ensure!(count(|entry| matches!(entry, Entry::Ellipsis)) <= 1, Index, op, "an index has one ellipsis at most");

        let (mut spans, mut shape, mut dim) = (tensor.whole(), Sizes::new(), 0);
        for index in indices {
            ensure!(
                index.step == 1 || matches!(index.entry, Entry::Range { .. }),
                Index,
                op,
                "only a range has a step"
            );
            match index.entry {
                Entry::Position(position) => {
                    spans[dim] = Span::new(resolve_position(op, position, dim, sizes[dim])?, 1);
                    dim += 1;
                }
                Entry::Range { start, end } => {
                    spans[dim] = resolve_range(op, [start, end], index.step, sizes[dim])?;
                    shape.push(spans[dim].len);
                    dim += 1;
                }
                Entry::NewAxis => shape.push(1),
                Entry::Ellipsis => {
                    shape.extend_from_slice(&sizes[dim..][..sizes.len() - used]);
                    dim += sizes.len() - used;
                }
            }
        }
        shape.extend_from_slice(&sizes[dim..]);
        Ok(Self { spans, shape: shape.to_sizes(op)? })
    }
}

impl Tensor {
    /// The part that an [`s!`](crate::s) index names: Python's `x[..]`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let mut x = Tensor::new([[1, 2, 3], [4, 5, 6]])?;
    /// x.set(s![0, 1..], 0)?;
    /// x.update_at(s![1], |row| row.mul_(10))?;
    /// assert_eq!(x.at(s![.., ..;2])?.to_vec::<i32>()?, [1, 0, 40, 60]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("index", "__getitem__"))]
    #[track_caller]
    pub fn at(&self, index: impl AsRef<[Index]>) -> Result<Tensor> {
        let Selection { spans, shape } = Selection::new("at", self, index.as_ref())?;
        let part = if spans == self.whole() { self.clone() } else { self.viewed("at", View::Slice(spans))? };
        part.reshaped("at", shape)
    }

    /// Overwrites the part that an index names: Python's `x[..] = value`. The value is broadcast, and converted to
    /// this tensor's dtype. Unless the tensor's memory is shared, the cost is that of the part.
    #[doc(alias("__setitem__"))]
    #[track_caller]
    pub fn set(&mut self, index: impl AsRef<[Index]>, value: impl AsTensor) -> Result<()> {
        // Dropping the argument first lets a view of this very tensor, passed by value, let go of its memory.
        let source = { value }.to_tensor()?;
        self.write(index.as_ref(), source)
    }

    #[track_caller]
    fn write(&mut self, index: &[Index], mut source: Tensor) -> Result<()> {
        let Selection { spans, shape } = Selection::new("set", self, index)?;
        if source.shares_storage(self) {
            source = source.copy()?;
        }
        while source.dim() > shape.len() && source.shape()[0] == 1 {
            source = source.squeeze(0)?;
        }
        let source = source.to(&*self)?.broadcast_to(shape)?;
        let source = source.reshaped("set", spans.iter().map(|span| span.len).collect())?;
        apply_in_place("set", Primitive::Assign(spans), self, [source])
    }

    /// Changes the part that an index names with in-place ops: Python's `x[..] += 1`.
    #[track_caller]
    pub fn update_at(
        &mut self,
        index: impl AsRef<[Index]>,
        change: impl FnOnce(&mut Tensor) -> Result<()>,
    ) -> Result<()> {
        let mut part = self.at(index.as_ref())?;
        change(&mut part)?;
        self.write(index.as_ref(), part)
    }

    /// Sets every element to `value`, which is a number or a zero-dim tensor.
    ///
    /// A view's parent never changes: to write into part of a tensor, use [`set`](Self::set).
    #[track_caller]
    pub fn fill_(&mut self, value: impl AsTensor) -> Result<()> {
        let value = value.to_tensor()?;
        ensure!(value.dim() == 0, Shape, "fill_", "the value must be zero-dim, but its shape is {:?}", value.shape());
        self.write(&[], value)
    }

    /// Sets every element to zero.
    ///
    /// A view's parent never changes: to write into part of a tensor, use [`set`](Self::set).
    #[track_caller]
    pub fn zero_(&mut self) -> Result<()> {
        self.fill_(0)
    }
}
