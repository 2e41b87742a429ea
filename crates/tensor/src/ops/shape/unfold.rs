//! Sliding windows: views of them, their sums back into place, and the strided views that are made of them.

use tapegrad_core::{Sizes, Span};

use crate::args::IntList;
use crate::backend::families::Link;
use crate::call::apply;
use crate::primitive::{UnfoldBackward, View};
use crate::{Dim, Int, Ints, Result, Shape, Tensor, ensure, options};

options! {
    /// The options of [`Tensor::as_strided_with`].
    AsStridedOptions {
        /// The row-major position of the first element.
        storage_offset: i64 = 0,
    }
}

/// The windows of one dimension of a shape, which has at least one dimension.
struct Unfolding {
    dim: usize,
    size: usize,
    step: usize,
    /// The shape of the windows.
    result: Sizes,
}

impl Unfolding {
    #[track_caller]
    fn new(op: &'static str, shape: &[usize], dim: i64, size: i64, step: i64) -> Result<Self> {
        let dim = dim.resolve(op, shape.len())?;
        let len = shape.get(dim).map_or(1, |&len| len as i64);
        ensure!(step > 0, Argument, op, "the step must be positive, but is {step}");
        ensure!((0..=len).contains(&size), Shape, op, "a window of {size} does not fit dim {dim} of {shape:?}");
        let mut result = Sizes::from_slice(shape);
        if let Some(count) = result.get_mut(dim) {
            *count = ((len - size) / step) as usize + 1;
        }
        result.push(size as usize);
        Ok(Self { dim, size: size as usize, step: step as usize, result: result.to_sizes(op)? })
    }
}

/// # Sliding windows and strides
impl Tensor {
    /// A view of the windows of `size` elements that start every `step` along `dim`. That dimension counts the
    /// windows, and a new last one runs along each. Windows may overlap or leave gaps; a short last one is dropped.
    ///
    /// For `torch.nn.functional.unfold`, see [`im2col`](Self::im2col).
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let windows = Tensor::new([1, 2, 3, 4, 5, 6])?.unfold(0, 3, 2)?;
    /// assert_eq!(windows.to_vec::<i32>()?, [1, 2, 3, 3, 4, 5]);
    /// assert_eq!(windows.unfold_backward([6], 0, 3, 2)?.to_vec::<i32>()?, [1, 2, 6, 4, 5, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn unfold(&self, dim: impl Dim, size: impl Int, step: impl Int) -> Result<Tensor> {
        let op = "unfold";
        let Unfolding { dim, size, step, .. } =
            Unfolding::new(op, self.shape(), dim.to_i64(), size.to_i64(), step.to_i64())?;
        if self.dim() == 0 {
            return self.unsqueeze(0)?.narrow(0, 0, size);
        }
        // The view has no kernel, but its backward pass has.
        UnfoldBackward { dim, len: self.shape()[dim], step }.link();
        self.viewed(op, View::Unfold { dim, size, step })
    }

    /// Sums these windows into a tensor of shape `input_sizes`, each where [`unfold`](Self::unfold) would have taken
    /// it from. It is that op's gradient, and the overlap-add of signal processing.
    #[track_caller]
    pub fn unfold_backward(
        &self,
        input_sizes: impl Shape,
        dim: impl Dim,
        size: impl Int,
        step: impl Int,
    ) -> Result<Tensor> {
        let op = "unfold_backward";
        let found = self.shape();
        let shape = input_sizes.to_sizes(op)?;
        let Unfolding { dim, step, result, .. } =
            Unfolding::new(op, &shape, dim.to_i64(), size.to_i64(), step.to_i64())?;
        ensure!(*found == *result, Shape, op, "the gradient has shape {found:?}, but the windows have {result:?}");
        match shape.get(dim) {
            Some(&len) => apply(op, UnfoldBackward { dim, len, step }, [self.clone()]),
            None => self.sum_with(0, |o| o.dtype(self.dtype())),
        }
    }

    /// The elements at the row-major positions `i * stride[0] + j * stride[1] + ..`, as a view where strides allow.
    /// Unlike PyTorch's, the result does not depend on how this tensor lies in memory.
    #[track_caller]
    pub fn as_strided(&self, size: impl Shape, stride: impl Ints) -> Result<Tensor> {
        self.as_strided_with(size, stride, |o| o)
    }

    /// [`as_strided`](Self::as_strided) from a given position on.
    #[track_caller]
    pub fn as_strided_with(
        &self,
        size: impl Shape,
        stride: impl Ints,
        options: impl FnOnce(AsStridedOptions) -> AsStridedOptions,
    ) -> Result<Tensor> {
        self.strided(&size.to_sizes("as_strided")?, &stride.to_list(), options(Default::default()).storage_offset)
    }

    /// A view of the elements of `storage`, counted in row-major order, from `offset` on. It shares their memory if
    /// they are contiguous. This is ATen's `set_`, as a constructor.
    #[track_caller]
    pub fn from_storage(storage: &Tensor, offset: impl Int, size: impl Shape, stride: impl Ints) -> Result<Tensor> {
        storage.as_strided_with(size, stride, |o| o.storage_offset(offset.to_i64()))
    }

    #[track_caller]
    fn strided(&self, shape: &[usize], strides: &IntList, offset: i64) -> Result<Tensor> {
        let op = "as_strided";
        let flat = self.ravel()?;
        ensure!(shape.len() == strides.len(), Shape, op, "the shape {shape:?} does not go with strides {strides:?}");
        let is_negative = offset < 0 || strides.iter().any(|&stride| stride < 0);
        ensure!(!is_negative, Argument, op, "the strides {strides:?} or the offset {offset} are negative");
        if shape.contains(&0) {
            return flat.narrow(0, 0, 0)?.reshape(shape);
        }
        let reach = |dim: usize| (shape[dim] - 1).saturating_mul(strides[dim] as usize);
        let mut len = (0..shape.len()).map(reach).fold(1, usize::saturating_add);
        let count = flat.numel();
        let fits = len.saturating_add(offset as usize) <= count;
        ensure!(fits, Index, op, "{shape:?} with strides {strides:?} from {offset} runs past {count} elements");
        // Each dimension is a set of windows onto what the finer ones reach.
        let mut dims: Sizes = (0..shape.len()).collect();
        dims.sort_by_key(|&dim| -strides[dim]);
        let mut view = flat.spanned(op, 0, Span::new(offset as usize, len))?;
        for &dim in &dims {
            len -= reach(dim);
            view = view.unfold(-1, len, strides[dim].max(1))?;
        }
        view.squeeze(-1)?.movedim((0..dims.len()).collect::<Sizes>(), dims)?.expand(shape)
    }
}
