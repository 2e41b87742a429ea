//! The composites that change a shape, or write into a copy.

use crate::ops::prelude::*;

fn each(tensors: Vec<Tensor>, op: fn(&Tensor) -> Result<Tensor>) -> Result<Vec<Tensor>> {
    tensors.iter().map(op).collect()
}

bindings! {
    [Method] {
        view(input: Tensor, shape: Rest<i64>) => input.view(shape);
        view_as(input: Tensor, other: Tensor) => input.view_as(other);
        reshape_as(input: Tensor, other: Tensor) => input.reshape_as(other);
        expand_as(input: Tensor, other: Tensor) => input.expand_as(other);
    }
    [Method, Reshaping] {
        resize(input: Tensor, sizes: Rest<i64>) => input.resize(sizes);
        resize_as(input: Tensor, tensor: Tensor) => input.resize_as(tensor);
    }
    [Top, Method] {
        ravel(input: Tensor) => input.ravel();
        broadcast_left(input: Tensor, sizes: Rest<i64>) => input.broadcast_left(sizes);
        movedim(input: Tensor, source: Ints, destination: Ints) => input.movedim(source, destination);
        select_scatter(input: Tensor, src: Tensor, dim: i64, index: i64) => input.select_scatter(src, dim, index);
        slice_scatter(input: Tensor, src: Tensor, dim: i64 = 0, start: Option<i64>, end: Option<i64>, step: i64 = 1) =>
            input.slice_scatter(src, dim, Index::range(start, end).step(step));
    }
    [Top] {
        broadcast_shapes(shape: Ints) => broadcast_shapes([shape]);
        broadcast_shapes(shapes: Rest<Ints>) => broadcast_shapes(shapes);
        broadcast_tensors(tensors: Rest<Tensor>) => Tensor::broadcast_tensors(tensors);
        atleast_1d(input: Tensor) => input.atleast_1d();
        atleast_1d(tensors: Rest<Tensor>) => each(tensors, Tensor::atleast_1d);
        atleast_2d(input: Tensor) => input.atleast_2d();
        atleast_2d(tensors: Rest<Tensor>) => each(tensors, Tensor::atleast_2d);
        atleast_3d(input: Tensor) => input.atleast_3d();
        atleast_3d(tensors: Rest<Tensor>) => each(tensors, Tensor::atleast_3d);
    }
}
