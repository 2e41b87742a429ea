//! Composites that give a tensor another shape.

use tapegrad_core::Sizes;

use super::join::tensor_list;
use crate::ops::elementwise::promotion::broadcast_shape;
use crate::ops::in_place::in_place;
use crate::primitive::View;
use crate::{AsTensor, Ints, Result, Shape, Tensor, ensure};

/// The shape that tensors of these shapes broadcast to.
#[doc(alias("broadcast_shape"))]
#[track_caller]
pub fn broadcast_shapes(shapes: impl IntoIterator<Item = impl Shape>) -> Result<Vec<usize>> {
    let op = "broadcast_shapes";
    let mut all = Sizes::new();
    for shape in shapes {
        all = broadcast_shape(op, [&all[..], &shape.to_sizes(op)?].into_iter())?;
    }
    Ok(all.to_vec())
}

/// # Other changes of shape
impl Tensor {
    /// The same as [`reshape`](Self::reshape). Where PyTorch's `view` would refuse the strides, this one copies.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([[1, 2], [3, 4]])?.t()?.view(-1)?.to_vec::<i32>()?, [1, 3, 2, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn view(&self, shape: impl Shape) -> Result<Tensor> {
        self.reshape(shape)
    }

    /// [`reshape`](Self::reshape) to the shape of `other`.
    #[track_caller]
    pub fn reshape_as(&self, other: impl AsTensor) -> Result<Tensor> {
        self.reshape(other.to_tensor()?.shape())
    }

    /// The same as [`reshape_as`](Self::reshape_as).
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::arange(6)?.view_as(Tensor::zeros([2, 3])?)?.shape(), [2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn view_as(&self, other: impl AsTensor) -> Result<Tensor> {
        self.reshape_as(other)
    }

    /// [`expand`](Self::expand) to the shape of `other`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([1, 2])?.expand_as(Tensor::zeros([2, 2])?)?;
    /// assert_eq!(y.to_vec::<i32>()?, [1, 2, 1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn expand_as(&self, other: impl AsTensor) -> Result<Tensor> {
        self.expand(other.to_tensor()?.shape())
    }

    /// Adds leading dimensions of the given sizes, along which the tensor repeats without being copied.
    #[track_caller]
    pub fn broadcast_left(&self, sizes: impl Shape) -> Result<Tensor> {
        self.expand([&sizes.to_sizes("broadcast_left")?, self.shape()].concat())
    }

    /// Views of the tensors, all with the shape that they broadcast to.
    #[track_caller]
    pub fn broadcast_tensors(tensors: impl IntoIterator<Item = impl AsTensor>) -> Result<Vec<Tensor>> {
        let mut tensors = tensor_list("broadcast_tensors", tensors)?;
        let shape = broadcast_shape("broadcast_tensors", tensors.iter().map(Tensor::shape))?;
        for tensor in &mut tensors {
            *tensor = tensor.expand(&shape)?;
        }
        Ok(tensors)
    }

    /// All elements as a vector, in row-major order.
    #[track_caller]
    pub fn ravel(&self) -> Result<Tensor> {
        self.reshape([self.numel()])
    }

    /// Makes a scalar a vector, and leaves other tensors as they are.
    #[track_caller]
    pub fn atleast_1d(&self) -> Result<Tensor> {
        if self.dim() < 1 { self.ravel() } else { Ok(self.alias()) }
    }

    /// Makes a scalar or a vector a matrix of one row, and leaves other tensors as they are.
    #[track_caller]
    pub fn atleast_2d(&self) -> Result<Tensor> {
        if self.dim() < 2 { self.reshape([1, self.numel()]) } else { Ok(self.alias()) }
    }

    /// Makes `[n]` into `[1, n, 1]` and `[m, n]` into `[m, n, 1]`, and leaves larger tensors as they are.
    #[track_caller]
    pub fn atleast_3d(&self) -> Result<Tensor> {
        if self.dim() < 3 { self.atleast_2d()?.unsqueeze(2) } else { Ok(self.alias()) }
    }

    /// Moves each dimension of `source` to its place in `destination`. The others keep their order.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let images = Tensor::zeros([8, 32, 24, 3])?;
    /// assert_eq!(images.movedim(-1, 1)?.shape(), [8, 3, 32, 24]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("moveaxis"))]
    #[track_caller]
    pub fn movedim(&self, source: impl Ints, destination: impl Ints) -> Result<Tensor> {
        self.moved(&source.to_list().dims("movedim", self.dim())?, &destination.to_list().dims("movedim", self.dim())?)
    }

    #[track_caller]
    fn moved(&self, source: &[usize], destination: &[usize]) -> Result<Tensor> {
        let fits = source.len() == destination.len();
        ensure!(fits, Argument, "movedim", "the dims {source:?} are not as many as the places {destination:?}");
        if source == destination {
            return Ok(self.alias());
        }
        let mut others = (0..self.dim()).filter(|dim| !source.contains(dim));
        let taken = |place| destination.iter().position(|&to| to == place).map(|i| source[i]).or_else(|| others.next());
        self.viewed("movedim", View::Permute((0..self.dim()).filter_map(taken).collect()))
    }

    /// The leading elements in row-major order, under a shape of any size. Elements that are missing are zero.
    #[track_caller]
    pub fn resize(&self, shape: impl Shape) -> Result<Tensor> {
        let shape = shape.to_sizes("resize")?;
        let added = shape.iter().product::<usize>() as i64 - self.numel() as i64;
        self.ravel()?.pad([0, added])?.reshaped("resize", shape)
    }

    /// [`resize`](Self::resize) to the shape of `other`.
    #[track_caller]
    pub fn resize_as(&self, other: impl AsTensor) -> Result<Tensor> {
        self.resize(other.to_tensor()?.shape())
    }
}

in_place! {
    reshaping:
    resize_ = resize(shape: impl Shape);
    resize_as_ = resize_as(other: impl AsTensor);
}
