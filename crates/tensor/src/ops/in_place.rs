//! Writing results into an existing tensor.

use crate::lost_write::writing;
use crate::{AsTensor, Result, Tensor, ensure};

/// The paragraph on views in the documentation of every op that writes values.
macro_rules! view_note {
    () => {
        "A write to a view never reaches its parent, so it is an error to write to a view and then drop it unread. To \
         change part of a tensor, use [`set`](Self::set) or [`update_at`](Self::update_at)."
    };
}

/// # Overwriting a whole tensor
impl Tensor {
    /// Makes this tensor the output of an op, as PyTorch's `out=` does: `out.assign(x.tril()?)?`.
    ///
    /// It keeps its dtype and device, and takes over the result's memory where they agree. The result must have its
    /// shape, unless this tensor is empty, and must not be a higher kind of number.
    ///
    #[doc = view_note!()]
    #[doc(alias("out"))]
    #[track_caller]
    pub fn assign(&mut self, result: impl AsTensor) -> Result<()> {
        let op = "assign";
        let result = result.to_tensor()?;
        writing!(op, self, if self.is_empty() { self.replace(op, result) } else { self.store(op, result) })
    }

    /// Takes a copy of the values of `source`, broadcast to this tensor's shape and converted to its dtype and device.
    ///
    #[doc = view_note!()]
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let mut x = Tensor::zeros([2, 2])?;
    /// x.copy_(Tensor::new([1, 2])?)?;
    /// assert_eq!(x.to_vec::<f32>()?, [1.0, 2.0, 1.0, 2.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn copy_(&mut self, source: impl AsTensor) -> Result<()> {
        let source = source.to_tensor()?;
        writing!("copy_", self, {
            *self = source.to(&*self)?.broadcast_to(self.shape())?.contiguous()?.unshared_with(&source)?;
            Ok(())
        })
    }

    /// Ends the in-place form of `op`: takes a result that must have this tensor's shape.
    #[track_caller]
    pub(crate) fn store(&mut self, op: &'static str, result: Tensor) -> Result<()> {
        let from = result.shape();
        let to = self.shape();
        ensure!(from == to, Shape, op, "cannot write a result of shape {from:?} into a tensor of shape {to:?}");
        self.replace(op, result)
    }

    /// Ends the in-place form of an `op` that may change the shape.
    #[track_caller]
    pub(crate) fn replace(&mut self, op: &'static str, result: Tensor) -> Result<()> {
        let from = result.dtype();
        let to = self.dtype();
        ensure!(from.can_cast(to), DType, op, "cannot write a result of dtype {from} into a tensor of dtype {to}");
        self.recast_as(result.to(&*self)?);
        Ok(())
    }
}

/// The documentation of the in-place form of the op `$name`, which writes values unless it is marked `reshape`.
macro_rules! in_place_doc {
    (reshape $name:ident) => {
        concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") in place.")
    };
    (write $name:ident) => {
        $crate::ops::in_place::in_place_doc!($name)
    };
    ($name:ident) => {
        concat!($crate::ops::in_place::in_place_doc!(reshape $name), "\n\n", $crate::ops::in_place::view_note!())
    };
}

/// Declares the in-place forms of composites. They keep the shape, unless the list starts with `reshaping:`.
macro_rules! in_place {
    (reshaping: $($forms:tt)*) => { $crate::ops::in_place::in_place!(@declare reshape $($forms)*); };
    // A new shape can be put to use without any op, so only a write of values can be found to be lost.
    (@reshape $op:expr, $target:expr, $result:expr) => { $target.replace($op, $result) };
    (@write $op:expr, $target:expr, $result:expr) => {
        $crate::lost_write::writing!($op, $target, $target.store($op, $result))
    };
    (@declare $kind:ident $($in_place:ident = $name:ident($($argument:ident: $type:ty),*);)*) => {
        /// The in-place forms of the ops above.
        impl $crate::Tensor {$(
            #[doc = $crate::ops::in_place::in_place_doc!($kind $name)]
            #[track_caller]
            pub fn $in_place(&mut self, $($argument: $type),*) -> $crate::Result<()> {
                $crate::ops::in_place::in_place!(@$kind stringify!($in_place), self, self.$name($($argument),*)?)
            }
        )*}
    };
    ($($forms:tt)*) => { $crate::ops::in_place::in_place!(@declare write $($forms)*); };
}

pub(crate) use {in_place, in_place_doc, view_note};
