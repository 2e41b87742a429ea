//! The basic views, and joining.

use crate::ops::prelude::*;

bindings! {
    [Top, Method, Reshaping] {
        reshape(input: Tensor, shape: Rest<i64>) => input.reshape(shape);
        flatten(input: Tensor, start_dim: i64 = 0, end_dim: i64 = -1) => input.flatten(start_dim, end_dim);
        squeeze(input: Tensor) => input.squeeze(..);
        squeeze(input: Tensor, dim: Rest<i64>) => if dim.is_empty() { Ok(input) } else { input.squeeze(dim) };
        unsqueeze(input: Tensor, dim: i64) => input.unsqueeze(dim);
        transpose(input: Tensor, dim0: i64, dim1: i64) => input.transpose(dim0, dim1);
        t(input: Tensor) => input.t();
    }
    [Top, Method] {
        unflatten(input: Tensor, dim: i64, sizes: Vec<i64>) => input.unflatten(dim, sizes);
        permute(input: Tensor, dims: Rest<i64>) => input.permute(dims);
        matrix_transpose(input: Tensor) => input.matrix_transpose();
        adjoint(input: Tensor) => input.adjoint();
        broadcast_to(input: Tensor, size: Rest<i64>) => input.broadcast_to(size);
        narrow(input: Tensor, dim: i64, start: i64, length: i64) => input.narrow(dim, start, length);
        select(input: Tensor, dim: i64, index: i64) => input.select(dim, index);
        slice(input: Tensor, dim: i64 = 0, start: Option<i64>, end: Option<i64>, step: i64 = 1) =>
            input.slice(dim, Index::range(start, end).step(step));
        unbind(input: Tensor, dim: i64 = 0) => input.unbind(dim);
    }
    [Method] {
        expand(input: Tensor, size: Rest<i64>) => input.expand(size);
    }
    [Property] {
        T(input: Tensor) => input.permute((0..input.dim()).rev().collect::<Vec<_>>());
        mT(input: Tensor) => input.matrix_transpose();
        mH(input: Tensor) => input.adjoint();
    }
    [Top] {
        cat(tensors: Vec<Tensor>, dim: i64 = 0) => Tensor::cat(tensors, dim);
        stack(tensors: Vec<Tensor>, dim: i64 = 0) => Tensor::stack(tensors, dim);
    }
}
