//! Reading and writing the part of a tensor that an [`s!`](crate::s) index names.

use super::selection::Selection;
use crate::lost_write::{adopt, derived_from, writing};
use crate::ops::in_place::{in_place_doc, view_note};
use crate::{AsTensor, Index, Result, Tensor, ensure, options};

options! {
    /// The options of [`Tensor::index_put_with`].
    IndexPutOptions {
        /// Whether the values are added to what is there, once for each time that the index names a position.
        accumulate: bool = false,
    }
}

/// # Reading and writing by index
impl Tensor {
    /// The part that an [`s!`](crate::s) index names: Python's `x[..]`. Integers and ascending ranges give a
    /// view; masks, index tensors and negative steps give a copy.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let mut x = Tensor::new([[1, 2, 3], [4, 5, 6]])?;
    /// x.set(s![0, 1..], 0)?;
    /// x.update_at(s![1], |row| row.mul_(10))?;
    /// assert_eq!(x.at(s![.., ..;2])?.to_vec::<i32>()?, [1, 0, 40, 60]);
    /// assert_eq!(x.at(s![x.gt(45)?])?.to_vec::<i32>()?, [50, 60]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("index", "__getitem__"))]
    #[track_caller]
    pub fn at(&self, index: impl AsRef<[Index]>) -> Result<Tensor> {
        Ok(derived_from(self, Selection::new("at", self, index.as_ref())?.read(self)?))
    }

    /// Overwrites the part that an index names: Python's `x[..] = value`. The value is broadcast, and converted to
    /// this tensor's dtype. Unless the tensor's memory is shared, the cost is that of the part.
    ///
    /// Small parts that are then read from this tensor are copies, so a loop may read one row and write the next.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let mut x = Tensor::new([[1, 2], [3, 4]])?;
    /// x.set(s![.., 0], 0)?;
    /// assert_eq!(x.to_vec::<i32>()?, [0, 2, 0, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("__setitem__"))]
    #[track_caller]
    pub fn set(&mut self, index: impl AsRef<[Index]>, value: impl AsTensor) -> Result<()> {
        // Dropping the argument first lets a view of this very tensor, passed by value, let go of its memory.
        let source = { value }.to_tensor()?;
        self.write("set", index.as_ref(), source)
    }

    #[track_caller]
    fn write(&mut self, op: &'static str, index: &[Index], source: Tensor) -> Result<()> {
        writing!(op, self, Selection::new(op, self, index)?.write(self, source, false))
    }

    /// This tensor with the part that an index names replaced, as by [`set`](Self::set).
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([1, 2, 3])?.index_put(s![Tensor::new([0, 2])?], 9)?;
    /// assert_eq!(y.to_vec::<i32>()?, [9, 2, 9]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn index_put(&self, index: impl AsRef<[Index]>, values: impl AsTensor) -> Result<Tensor> {
        self.index_put_with(index, values, |o| o)
    }

    /// [`index_put`](Self::index_put) that can add.
    #[track_caller]
    pub fn index_put_with(
        &self,
        index: impl AsRef<[Index]>,
        values: impl AsTensor,
        options: impl FnOnce(IndexPutOptions) -> IndexPutOptions,
    ) -> Result<Tensor> {
        let mut result = self.clone();
        result.index_put_with_(index, values, options)?;
        Ok(result)
    }

    #[doc = in_place_doc!(index_put)]
    #[track_caller]
    pub fn index_put_(&mut self, index: impl AsRef<[Index]>, values: impl AsTensor) -> Result<()> {
        self.index_put_with_(index, values, |o| o)
    }

    #[doc = in_place_doc!(index_put_with)]
    #[track_caller]
    pub fn index_put_with_(
        &mut self,
        index: impl AsRef<[Index]>,
        values: impl AsTensor,
        options: impl FnOnce(IndexPutOptions) -> IndexPutOptions,
    ) -> Result<()> {
        let values = values.to_tensor()?;
        let IndexPutOptions { accumulate } = options(Default::default());
        let selection = Selection::new("index_put", self, index.as_ref())?;
        writing!("index_put_", self, selection.write(self, values, accumulate))
    }

    /// Changes the part that an index names with in-place ops: Python's `x[..] += 1`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let mut x = Tensor::new([1, 2, 3])?;
    /// x.update_at(s![1..], |part| part.add_(10))?;
    /// assert_eq!(x.to_vec::<i32>()?, [1, 12, 13]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn update_at(
        &mut self,
        index: impl AsRef<[Index]>,
        change: impl FnOnce(&mut Tensor) -> Result<()>,
    ) -> Result<()> {
        writing!("update_at", self, {
            let mut part = self.at(index.as_ref())?;
            adopt(&mut part);
            change(&mut part)?;
            self.write("update_at", index.as_ref(), part)
        })
    }

    /// Sets every element to `value`, which is a number or a zero-dim tensor.
    ///
    #[doc = view_note!()]
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let mut x = Tensor::new([1, 2])?;
    /// x.fill_(7)?;
    /// assert_eq!(x.to_vec::<i32>()?, [7, 7]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn fill_(&mut self, value: impl AsTensor) -> Result<()> {
        let value = value.to_tensor()?;
        ensure!(value.dim() == 0, Shape, "fill_", "the value must be zero-dim, but its shape is {:?}", value.shape());
        self.write("fill_", &[], value)
    }

    /// Sets every element to zero.
    ///
    #[doc = view_note!()]
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let mut x = Tensor::new([1, 2])?;
    /// x.zero_()?;
    /// assert_eq!(x.to_vec::<i32>()?, [0, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn zero_(&mut self) -> Result<()> {
        self.fill_(0)
    }
}
