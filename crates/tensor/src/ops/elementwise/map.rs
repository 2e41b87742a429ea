//! A Rust closure applied to each element.

use tapegrad_cpu::try_collect;

use super::promotion::broadcast_shape;
use crate::lost_write::writing;
use crate::ops::in_place::view_note;
use crate::{AsTensor, Element, Result, Tensor, ensure};

/// # Mapping a closure
impl Tensor {
    /// Applies `function` to each element, read as a `T`, in row-major order. The result has the dtype of `U`.
    ///
    /// It runs on one CPU thread and has no derivative, so a tensor that needs a gradient is an error.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([1, 6, 7])?;
    /// assert_eq!(x.map(i64::count_ones)?.to_vec::<u32>()?, [1, 2, 3]);
    /// assert_eq!(x.zip_map([2], |a: i64, [b]| a.rem_euclid(b))?.to_vec::<i64>()?, [1, 0, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("apply"))]
    #[track_caller]
    pub fn map<T: Element, U: Element>(&self, mut function: impl FnMut(T) -> U) -> Result<Tensor> {
        self.zip_map::<T, U, 0>([self; 0], |value, []| function(value))
    }

    /// [`map`](Self::map) over this tensor and `others`, which broadcast together.
    #[doc(alias("map2"))]
    #[track_caller]
    pub fn zip_map<T: Element, U: Element, const N: usize>(
        &self,
        others: [impl AsTensor; N],
        mut function: impl FnMut(T, [T; N]) -> U,
    ) -> Result<Tensor> {
        let mut operands = vec![self.clone()];
        for other in others {
            operands.push(other.to_tensor()?);
        }
        let plain = operands.iter().all(|operand| crate::trace::trace(operand).is_none());
        ensure!(plain, Autograd, "map", "a closure has no derivative, so detach the tensor or write a custom op");
        let shape = broadcast_shape("map", operands.iter().map(Tensor::shape))?;
        let mut columns = Vec::new();
        for operand in operands {
            columns.push(operand.broadcast_to(&shape)?.to_vec::<T>()?);
        }
        let row = |(i, &value)| function(value, std::array::from_fn(|k| columns[k + 1][i]));
        Tensor::from_slice(&try_collect(columns[0].iter().enumerate().map(row))?, shape)?.to(self.device())
    }

    /// [`map`](Self::map) in place. The results are converted to this tensor's dtype.
    ///
    #[doc = view_note!()]
    #[track_caller]
    pub fn map_<T: Element>(&mut self, function: impl FnMut(T) -> T) -> Result<()> {
        writing!("map_", self, self.store("map_", self.map(function)?.to(self.dtype())?))
    }

    /// [`zip_map`](Self::zip_map) in place. The results are converted to this tensor's dtype.
    ///
    #[doc = view_note!()]
    #[track_caller]
    pub fn zip_map_<T: Element, const N: usize>(
        &mut self,
        others: [impl AsTensor; N],
        function: impl FnMut(T, [T; N]) -> T,
    ) -> Result<()> {
        writing!("zip_map_", self, self.store("zip_map_", self.zip_map(others, function)?.to(self.dtype())?))
    }
}
