//! Writing results into an existing tensor.

use crate::{AsTensor, Result, Tensor, ensure};

impl Tensor {
    /// Makes this tensor the output of an op, as PyTorch's `out=` does: `out.assign(x.tril()?)?`.
    ///
    /// It keeps its dtype and device, and takes over the result's memory where they agree. The result must have its
    /// shape, unless this tensor is empty, and must not be a higher kind of number.
    #[doc(alias("out"))]
    #[track_caller]
    pub fn assign(&mut self, result: impl AsTensor) -> Result<()> {
        let result = result.to_tensor()?;
        if self.is_empty() { self.replace("assign", result) } else { self.store("assign", result) }
    }

    /// Takes the values of `source`, broadcast to this tensor's shape and converted to its dtype and device.
    ///
    /// A view's parent never changes: to write into part of a tensor, use [`set`](Self::set).
    #[track_caller]
    pub fn copy_(&mut self, source: impl AsTensor) -> Result<()> {
        *self = source.to_tensor()?.to(&*self)?.broadcast_to(self.shape())?.contiguous()?;
        Ok(())
    }

    /// Ends the in-place form of `op`: takes a result that must have this tensor's shape.
    #[track_caller]
    pub(crate) fn store(&mut self, op: &'static str, result: Tensor) -> Result<()> {
        let (from, to) = (result.shape(), self.shape());
        ensure!(from == to, Shape, op, "cannot write a result of shape {from:?} into a tensor of shape {to:?}");
        self.replace(op, result)
    }

    /// Ends the in-place form of an `op` that may change the shape.
    #[track_caller]
    pub(crate) fn replace(&mut self, op: &'static str, result: Tensor) -> Result<()> {
        let (from, to) = (result.dtype(), self.dtype());
        ensure!(from.can_cast(to), DType, op, "cannot write a result of dtype {from} into a tensor of dtype {to}");
        *self = result.to(&*self)?;
        Ok(())
    }
}

macro_rules! in_place_doc {
    ($name:ident) => {
        concat!(
            "[`",
            stringify!($name),
            "`](Self::",
            stringify!($name),
            ") in place. A view's parent never changes: ",
            "to write into part of a tensor, use [`set`](Self::set) or [`update_at`](Self::update_at)."
        )
    };
}

/// Declares the in-place forms of composites. They keep the shape, unless the list starts with `reshaping:`.
macro_rules! in_place {
    (reshaping: $($forms:tt)*) => { $crate::ops::in_place::in_place!(@end_with replace $($forms)*); };
    (@end_with $end:ident $($in_place:ident = $name:ident($($argument:ident: $type:ty),*);)*) => {
        impl $crate::Tensor {$(
            #[doc = $crate::ops::in_place::in_place_doc!($name)]
            #[track_caller]
            pub fn $in_place(&mut self, $($argument: $type),*) -> $crate::Result<()> {
                self.$end(stringify!($in_place), self.$name($($argument),*)?)
            }
        )*}
    };
    ($($forms:tt)*) => { $crate::ops::in_place::in_place!(@end_with store $($forms)*); };
}

pub(crate) use {in_place, in_place_doc};
