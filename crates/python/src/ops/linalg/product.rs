//! The composite products.

use crate::ops::prelude::*;

bindings! {
    [Top, Method, InPlace] {
        addmm(input: Tensor, mat1: Tensor, mat2: Tensor, beta: Option<Scalar>, alpha: Option<Scalar>) =>
            input.addmm_with(mat1, mat2, given!(beta, alpha));
        addmv(input: Tensor, mat: Tensor, vec: Tensor, beta: Option<Scalar>, alpha: Option<Scalar>) =>
            input.addmv_with(mat, vec, given!(beta, alpha));
        addr(input: Tensor, vec1: Tensor, vec2: Tensor, beta: Option<Scalar>, alpha: Option<Scalar>) =>
            input.addr_with(vec1, vec2, given!(beta, alpha));
        baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, beta: Option<Scalar>, alpha: Option<Scalar>) =>
            input.baddbmm_with(batch1, batch2, given!(beta, alpha));
        addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, beta: Option<Scalar>, alpha: Option<Scalar>) =>
            input.addbmm_with(batch1, batch2, given!(beta, alpha));
    }
    [Top, Method] {
        outer(input: Tensor, vec2: Tensor) => input.outer(vec2);
        inner(input: Tensor, other: Tensor) => input.inner(other);
        vdot(input: Tensor, other: Tensor) => input.vdot(other);
        kron(input: Tensor, other: Tensor) => input.kron(other);
        cross(input: Tensor, other: Tensor, dim: Option<i64>) => input.cross_with(other, given!(dim));
    }
    [Linalg] {
        cross(input: Tensor, other: Tensor, dim: i64 = -1) => input.cross_with(other, |o| o.dim(dim));
    }
}
