//! Writing elements at the positions that an index tensor gives.
//!
//! Each op is written once, in place. Its other form applies that to a clone, whose memory the kernel then copies.

use tapegrad_core::ops::reduce::Op;
use tapegrad_core::{Sizes, Span};

use super::gather::{as_indices, cropped, expand_index, require_within, scalar_as_vector, wrap_negative};
use crate::autocast::{Policy, Scope};
use crate::backend::families::Link;
use crate::call::apply_in_place;
use crate::ops::in_place::in_place_doc;
use crate::ops::reduce::aggregate::require_ordered;
use crate::primitive::{IndexOp, Primitive, SortOp};
use crate::{AsTensor, Dim, Result, Scalar, Tensor, ensure, options};

/// How [`Tensor::scatter_reduce`] and [`Tensor::index_reduce`] combine the values that meet at one position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Combine {
    /// Their sum.
    Sum,
    /// Their product.
    Prod,
    /// Their mean, rounded down for integers.
    Mean,
    /// The largest. Equals share the gradient evenly.
    Amax,
    /// The smallest. Equals share the gradient evenly.
    Amin,
}

options! {
    /// The options of [`Tensor::scatter_reduce_with`] and [`Tensor::index_reduce_with`].
    CombineOptions {
        /// Whether the old value of a position takes part. One that no index names always keeps it.
        include_self: bool = true,
    }

    /// The options of [`Tensor::index_add_with`].
    IndexAddOptions {
        /// What the source is multiplied by.
        alpha: Option<Scalar>,
    }
}

/// Where values go, and the values: an index and a source of one shape, both with a dimension at least.
struct Update {
    op: &'static str,
    dim: usize,
    index: Tensor,
    source: Tensor,
    /// Whether the index changes only along `dim`.
    is_by_slices: bool,
}

impl Update {
    /// One position for each element. The source may be a number.
    #[track_caller]
    fn of_elements(op: &'static str, target: &Tensor, dim: i64, index: Tensor, source: Tensor) -> Result<Self> {
        if let Some(scope) = Scope::enter(Policy::WIDEST, [target, &source]) {
            return Self::of_elements(op, target, dim, index, scope.cast(&source)?);
        }
        let dim = dim.resolve(op, target.dim())?;
        let index = scalar_as_vector(&as_indices(op, &index, target)?)?;
        let source = if source.is_number() {
            source.require_fits(op, target.dtype())?;
            source.to(target)?.expand(index.shape())?
        } else {
            scalar_as_vector(&source)?
        };
        require_same_dtype(op, target, &source)?;
        if index.is_empty() {
            let none = expand_index(&index, dim, scalar_as_vector(target)?.shape())?;
            let source = source.reshape(source.numel())?.slice(0, ..0)?.reshape(none.shape())?;
            return Ok(Self { op, dim, index: none, source, is_by_slices: false });
        }
        require_within(op, index.shape(), scalar_as_vector(target)?.shape(), Some(dim))?;
        require_within(op, index.shape(), source.shape(), None)?;
        Ok(Self { op, dim, source: cropped(op, &source, index.shape(), None)?, index, is_by_slices: false })
    }

    /// One position for each slice of `dim`.
    #[track_caller]
    fn of_slices(op: &'static str, target: &Tensor, dim: i64, index: Tensor, source: Tensor) -> Result<Self> {
        if let Some(scope) = Scope::enter(Policy::WIDEST, [target, &source]) {
            return Self::of_slices(op, target, dim, index, scope.cast(&source)?);
        }
        let dim = dim.resolve(op, target.dim())?;
        let given = index.shape();
        ensure!(given.len() <= 1, Shape, op, "the index must be a vector, but its shape is {given:?}");
        require_same_dtype(op, target, &source)?;
        let index = expand_index(&as_indices(op, &index, target)?, dim, scalar_as_vector(target)?.shape())?;
        let source = scalar_as_vector(&source)?;
        let wanted = index.shape();
        let given = source.shape();
        ensure!(wanted == given, Shape, op, "the source must have shape {wanted:?}, but has {given:?}");
        Ok(Self { op, dim, index, source, is_by_slices: true })
    }

    /// The same positions, with `value` for each.
    #[track_caller]
    fn filled(&self, value: Tensor) -> Result<Self> {
        Ok(Self { source: value.expand(self.index.shape())?, index: self.index.clone(), ..*self })
    }

    #[track_caller]
    fn apply(self, target: &mut Tensor, combine: Option<Op>) -> Result<()> {
        let Self { op, dim, index, source, .. } = self;
        let primitive = IndexOp::Scatter { dim, op: combine };
        let mut part = cropped(op, &scalar_as_vector(target)?, index.shape(), Some(dim))?;
        if part.shape() == target.shape() {
            drop(part);
            return apply_in_place(op, primitive, target, [index, source]);
        }
        apply_in_place(op, primitive, &mut part, [index, source])?;
        if target.dim() == 0 {
            return target.store(op, part.reshape(())?);
        }
        let spans = part.shape().iter().map(|&size| Span::new(0, size)).collect();
        apply_in_place(op, Primitive::Assign(spans), target, [part])
    }

    /// How many values each element of a target of this `shape` gets. The result broadcasts to that shape.
    #[track_caller]
    fn counts(&self, shape: &[usize], include_self: bool) -> Result<Tensor> {
        // All elements of a slice get equally many, so one of them is counted.
        let counted = |shape: &[usize]| -> Sizes {
            let size =
                |(dim, &size): (usize, &usize)| if self.is_by_slices && dim != self.dim { size.min(1) } else { size };
            shape.iter().enumerate().map(size).collect()
        };
        let index = cropped(self.op, &self.index, &counted(self.index.shape()), None)?;
        let mut counts = Tensor::full_with(counted(shape), include_self, |o| o.like(&index))?;
        Self { source: index.new_ones(())?.expand(index.shape())?, index, ..*self }
            .apply(&mut counts, Some(Op::Sum))?;
        Ok(counts)
    }

    #[track_caller]
    fn reduce(
        self,
        target: &mut Tensor,
        combine: Combine,
        CombineOptions { include_self }: CombineOptions,
    ) -> Result<()> {
        let (op, identity) = match combine {
            Combine::Sum | Combine::Mean => (Op::Sum, 0.0),
            Combine::Prod => (Op::Prod, 1.0),
            Combine::Amax => (Op::Max, f64::NEG_INFINITY),
            Combine::Amin => (Op::Min, f64::INFINITY),
        };
        // The gradient of a product sorts the index. Its rule is in every program, and so links no kernels itself.
        SortOp::Argsort { dim: self.dim, descending: false, ranks: 0..0 }.link();
        if identity.is_infinite() {
            require_ordered(self.op, target.dtype())?;
        }
        let counts = if combine == Combine::Mean { Some(self.counts(target.shape(), include_self)?) } else { None };
        if !include_self && identity.is_infinite() && !target.is_floating_point() {
            // An integer has no infinity, but any of the candidates starts an extreme as well.
            self.filled(self.source.clone())?.apply(target, None)?;
        } else if !include_self {
            self.filled(target.new_full((), identity)?)?.apply(target, None)?;
        }
        self.apply(target, Some(op))?;
        if let Some(counts) = counts {
            let counts = counts.clamp_min(1)?;
            let mean = if target.dtype().is_inexact() { target.div(counts)? } else { target.floor_divide(counts)? };
            *target = mean.to(target.dtype())?;
        }
        Ok(())
    }
}

#[track_caller]
pub(crate) fn require_same_dtype(op: &'static str, target: &Tensor, source: &Tensor) -> Result<()> {
    let own = target.dtype();
    let source_dtype = source.dtype();
    ensure!(own == source_dtype, DType, op, "the tensor is {own}, but the source is {source_dtype}");
    Ok(())
}

/// Declares an op and its in-place form, from the body of the latter.
macro_rules! writers {
    (
        #![$heading:meta]
        $($(#[$doc:meta])* $name:ident, $in_place:ident($target:ident $(, $argument:ident: $type:ty)*) $body:block)*
    ) => {
        #[$heading]
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(&self, $($argument: $type),*) -> Result<Tensor> {
                let mut result = self.clone();
                result.$in_place($($argument),*)?;
                Ok(result)
            }

            #[doc = in_place_doc!($name)]
            #[track_caller]
            pub fn $in_place(&mut self, $($argument: $type),*) -> Result<()> {
                #[track_caller]
                fn write($target: &mut Tensor, $($argument: $type),*) -> Result<()> $body

                $crate::lost_write::writing!(stringify!($in_place), self, write(self, $($argument),*))
            }
        )*}
    };
}

writers! {
    //! # Scattering

    /// Writes one element for each of `index`: `out[i][index[i][j]] = src[i][j]` if `dim` is 1. The source may be a
    /// number. Of several elements for one position, the last stands.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::zeros(3)?;
    /// let index = Tensor::new([2, 0, 2])?;
    /// assert_eq!(x.scatter(0, &index, 5)?.to_vec::<f32>()?, [5.0, 0.0, 5.0]);
    /// assert_eq!(x.scatter_add(0, &index, Tensor::ones(3)?)?.to_vec::<f32>()?, [1.0, 0.0, 2.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("put_along_axis"))]
    scatter, scatter_(x, dim: impl Dim, index: impl AsTensor, src: impl AsTensor) {
        Update::of_elements("scatter", x, dim.to_i64(), index.to_tensor()?, src.to_tensor()?)?.apply(x, None)
    }

    /// [`scatter`](Self::scatter) that adds to what is there.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([0, 0])?.scatter_add(0, Tensor::new([1, 0, 1])?, Tensor::new([1, 2, 4])?)?;
    /// assert_eq!(y.to_vec::<i32>()?, [2, 5]);
    /// # Ok::<(), Error>(())
    /// ```
    scatter_add, scatter_add_(x, dim: impl Dim, index: impl AsTensor, src: impl AsTensor) {
        Update::of_elements("scatter_add", x, dim.to_i64(), index.to_tensor()?, src.to_tensor()?)?.apply(x, Some(Op::Sum))
    }

    /// [`scatter`](Self::scatter) that combines the new elements with what is there.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let index = Tensor::new([1, 0, 1])?;
    /// let largest = Tensor::new([0, 0])?.scatter_reduce(0, index, Tensor::new([1, 2, 4])?, Combine::Amax)?;
    /// assert_eq!(largest.to_vec::<i32>()?, [2, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    scatter_reduce, scatter_reduce_(x, dim: impl Dim, index: impl AsTensor, src: impl AsTensor, reduce: Combine) {
        x.scatter_reduce_with_(dim, index, src, reduce, |o| o)
    }

    /// [`scatter_reduce`](Self::scatter_reduce) that can leave the old values out.
    scatter_reduce_with, scatter_reduce_with_(
        x,
        dim: impl Dim,
        index: impl AsTensor,
        src: impl AsTensor,
        reduce: Combine,
        options: impl FnOnce(CombineOptions) -> CombineOptions
    ) {
        let update = Update::of_elements("scatter_reduce", x, dim.to_i64(), index.to_tensor()?, src.to_tensor()?)?;
        update.reduce(x, reduce, options(Default::default()))
    }

    /// Adds slice `i` of `source` to slice `index[i]` of `dim`: the adjoint of [`index_select`](Self::index_select).
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([[0, 0], [1, 1]])?.index_add(0, Tensor::new([1])?, Tensor::new([[5, 6]])?)?;
    /// assert_eq!(y.to_vec::<i32>()?, [0, 0, 6, 7]);
    /// # Ok::<(), Error>(())
    /// ```
    index_add, index_add_(x, dim: impl Dim, index: impl AsTensor, source: impl AsTensor) {
        x.index_add_with_(dim, index, source, |o| o)
    }

    /// [`index_add`](Self::index_add) of a multiple of the source.
    index_add_with, index_add_with_(
        x,
        dim: impl Dim,
        index: impl AsTensor,
        source: impl AsTensor,
        options: impl FnOnce(IndexAddOptions) -> IndexAddOptions
    ) {
        let mut update = Update::of_slices("index_add", x, dim.to_i64(), index.to_tensor()?, source.to_tensor()?)?;
        if let Some(alpha) = options(Default::default()).alpha {
            update.source = update.source.mul(alpha)?.to(x.dtype())?;
        }
        update.apply(x, Some(Op::Sum))
    }

    /// Overwrites slice `index[i]` of `dim` with slice `i` of `source`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([1, 2, 3])?.index_copy(0, Tensor::new([2, 0])?, Tensor::new([8, 9])?)?;
    /// assert_eq!(y.to_vec::<i32>()?, [9, 2, 8]);
    /// # Ok::<(), Error>(())
    /// ```
    index_copy, index_copy_(x, dim: impl Dim, index: impl AsTensor, source: impl AsTensor) {
        Update::of_slices("index_copy", x, dim.to_i64(), index.to_tensor()?, source.to_tensor()?)?.apply(x, None)
    }

    /// Combines slice `index[i]` of `dim` with slice `i` of `source`.
    index_reduce, index_reduce_(x, dim: impl Dim, index: impl AsTensor, source: impl AsTensor, reduce: Combine) {
        x.index_reduce_with_(dim, index, source, reduce, |o| o)
    }

    /// [`index_reduce`](Self::index_reduce) that can leave the old values out.
    index_reduce_with, index_reduce_with_(
        x,
        dim: impl Dim,
        index: impl AsTensor,
        source: impl AsTensor,
        reduce: Combine,
        options: impl FnOnce(CombineOptions) -> CombineOptions
    ) {
        let update = Update::of_slices("index_reduce", x, dim.to_i64(), index.to_tensor()?, source.to_tensor()?)?;
        update.reduce(x, reduce, options(Default::default()))
    }

    /// Fills the slices of `dim` at `index` with a number or a zero-dim tensor. Negative positions count from the end.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([[1, 2], [3, 4]])?.index_fill(1, Tensor::new([0])?, -1)?;
    /// assert_eq!(y.to_vec::<i32>()?, [-1, 2, -1, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    index_fill, index_fill_(x, dim: impl Dim, index: impl AsTensor, value: impl AsTensor) {
        fill_slices(x, dim.resolve("index_fill", x.dim())?, &index.to_tensor()?, &value.to_tensor()?)
    }
}

#[track_caller]
fn fill_slices(x: &mut Tensor, dim: usize, index: &Tensor, value: &Tensor) -> Result<()> {
    let op = "index_fill";
    let shape = scalar_as_vector(x)?.shape().to_vec();
    ensure!(index.dim() <= 1, Shape, op, "the index must be a vector, but its shape is {:?}", index.shape());
    ensure!(value.dim() == 0, Shape, op, "the value must be zero-dim, but its shape is {:?}", value.shape());
    value.require_fits(op, x.dtype())?;
    let mut index = wrap_negative(&as_indices(op, index, x)?, shape[dim])?;
    if crate::trace::trace(value).is_some() {
        // The value's gradient would count a repeated position twice.
        index = index.unique()?.values;
    }
    let index = expand_index(&index, dim, &shape)?;
    Update { op, dim, source: value.to(&*x)?.expand(index.shape())?, index, is_by_slices: true }.apply(x, None)
}
