//! Cutting images into patches, and summing patches back into images.

use tapegrad_core::{Sizes, Span};

use crate::args::IntList;
use crate::ops::nn::pool::spatial_sizes;
use crate::{Ints, Result, Shape, Tensor, ensure, options};

options! {
    /// The options of [`Tensor::im2col_with`] and [`Tensor::col2im_with`]. Each has one value, or one for the
    /// height and one for the width.
    FoldOptions {
        /// The distance between the elements of a patch.
        dilation: IntList = 1,
        /// How many zeros are added at each side of the image.
        padding: IntList = 0,
        /// The distance between patches.
        stride: IntList = 1,
    }
}

/// # Image patches
impl Tensor {
    /// The patches of `[batch, channels, height, width]` as the columns of `[batch, channels * kernel area, patches]`:
    /// `torch.nn.functional.unfold`. The batch may be left out.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let patches = Tensor::new([[[1.0f32, 2.0, 3.0], [4.0, 5.0, 6.0]]])?.im2col(2)?;
    /// assert_eq!(patches.t()?.to_vec::<f32>()?, [1.0, 2.0, 4.0, 5.0, 2.0, 3.0, 5.0, 6.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn im2col(&self, kernel_size: impl Ints) -> Result<Tensor> {
        self.im2col_with(kernel_size, |o| o)
    }

    /// [`im2col`](Self::im2col) with dilation, padding or a stride.
    #[track_caller]
    pub fn im2col_with(
        &self,
        kernel_size: impl Ints,
        options: impl FnOnce(FoldOptions) -> FoldOptions,
    ) -> Result<Tensor> {
        let op = "im2col";
        let sides = options(Default::default()).sides(op, spatial_sizes(op, self, 2)?, &kernel_size.to_list())?;
        let [rows, columns] = sides;
        let padding = [columns.padding, columns.padding, rows.padding, rows.padding];
        let mut patches = if padding == [0; 4] { self.clone() } else { self.pad(padding)? };
        for (dim, side) in (self.dim() - 2..).zip(sides) {
            patches = patches.unfold(dim, side.reach(), side.stride)?.slice_with(-1, .., |o| o.step(side.dilation))?;
        }
        patches.movedim([-2, -1], [-4, -3])?.flatten(-2, -1)?.flatten(-4, -2)?.unshared_with(self)
    }

    /// Sums the columns of `[batch, channels * kernel area, patches]` into images of `output_size`, each where
    /// [`im2col`](Self::im2col) would have taken it from: `torch.nn.functional.fold`. The batch may be left out.
    #[doc(alias("fold"))]
    #[track_caller]
    pub fn col2im(&self, output_size: impl Ints, kernel_size: impl Ints) -> Result<Tensor> {
        self.col2im_with(output_size, kernel_size, |o| o)
    }

    /// [`col2im`](Self::col2im) with dilation, padding or a stride.
    #[track_caller]
    pub fn col2im_with(
        &self,
        output_size: impl Ints,
        kernel_size: impl Ints,
        options: impl FnOnce(FoldOptions) -> FoldOptions,
    ) -> Result<Tensor> {
        let op = "col2im";
        let image = output_size.to_list().per_dim(op, "the output size", 2, 1)?;
        self.sum_patches(options(Default::default()).sides(op, &image, &kernel_size.to_list())?)
    }

    #[track_caller]
    fn sum_patches(&self, sides: [PatchAxis; 2]) -> Result<Tensor> {
        let op = "col2im";
        let shape = self.shape();
        let [rows, columns] = sides;
        let kernel = [rows.kernel, columns.kernel];
        let counts = [rows.count, columns.count];
        let found = spatial_sizes(op, self, 1)?[0];
        ensure!(rows.count.checked_mul(columns.count) == Some(found), Shape, op, "{shape:?} lacks {counts:?} patches");
        let height = shape[shape.len() - 2];
        let area = rows.kernel.saturating_mul(columns.kernel);
        ensure!(height.is_multiple_of(area), Shape, op, "columns of {height} are not whole patches of {kernel:?}");
        let patches = self.unflatten(-1, counts)?.unflatten(-3, [height / area, rows.kernel, columns.kernel])?;
        let mut image = patches.movedim([-4, -3], [-2, -1])?;
        for (dim, side) in [(self.dim(), columns), (self.dim() - 1, rows)] {
            let mut sizes = Sizes::from_slice(image.shape());
            let last = image.dim() - 1;
            if side.dilation > 1 {
                sizes[last] = side.reach();
                let zeros = Tensor::zeros_with(&sizes, |o| o.like(self))?;
                image = zeros.scattered(op, last, Span { start: 0, len: side.kernel, step: side.dilation }, image)?;
            }
            sizes[dim] = side.padded;
            image = image.unfold_backward(&sizes[..last], dim, side.reach(), side.stride)?;
            image = image.narrow(dim, side.padding, side.padded - 2 * side.padding)?;
        }
        Ok(image)
    }
}

/// How patches lie along the height or the width of an image.
#[derive(Clone, Copy)]
struct PatchAxis {
    kernel: usize,
    dilation: usize,
    padding: usize,
    stride: usize,
    /// The image's size with its padding.
    padded: usize,
    /// How many patches there are.
    count: usize,
}

impl PatchAxis {
    /// From a patch's first element to its last, both included.
    fn reach(self) -> usize {
        (self.kernel - 1).saturating_mul(self.dilation).saturating_add(1)
    }
}

impl FoldOptions {
    #[track_caller]
    fn sides(self, op: &'static str, image: &[usize], kernel: &IntList) -> Result<[PatchAxis; 2]> {
        let kernel = kernel.per_dim(op, "the kernel size", 2, 1)?;
        let dilation = self.dilation.per_dim(op, "dilation", 2, 1)?;
        let padding = self.padding.per_dim(op, "padding", 2, 0)?;
        let stride = self.stride.per_dim(op, "stride", 2, 1)?;
        let padded = [0, 1].map(|i| image[i].saturating_add(2 * padding[i])).to_sizes(op)?;
        let mut sides = [0, 1].map(|i| PatchAxis {
            kernel: kernel[i],
            dilation: dilation[i],
            padding: padding[i],
            stride: stride[i],
            padded: padded[i],
            count: 0,
        });
        for side in &mut sides {
            let fits = side.reach() <= side.padded;
            ensure!(fits, Shape, op, "a kernel of {kernel:?} with dilation {dilation:?} does not fit {padded:?}");
            side.count = (side.padded - side.reach()) / side.stride + 1;
        }
        Ok(sides)
    }
}
