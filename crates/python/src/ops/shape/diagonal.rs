//! Diagonals and triangles.

use crate::ops::prelude::*;

bindings! {
    [Top, Method] {
        diagonal(input: Tensor, offset: Option<i64>, dim1: Option<i64>, dim2: Option<i64>) =>
            input.diagonal_with(given!(offset, dim1, dim2));
        diagonal_scatter(input: Tensor, src: Tensor, offset: Option<i64>, dim1: Option<i64>, dim2: Option<i64>) =>
            input.diagonal_scatter_with(src, given!(offset, dim1, dim2));
        diag_embed(input: Tensor, offset: Option<i64>, dim1: Option<i64>, dim2: Option<i64>) =>
            input.diag_embed_with(given!(offset, dim1, dim2));
        diag(input: Tensor, diagonal: Option<i64>) => input.diag_with(given!(diagonal));
        diagflat(input: Tensor, offset: Option<i64>) => input.diagflat_with(given!(diagonal = offset));
        trace(input: Tensor) => input.trace();
    }
    [Top, Method, InPlace] {
        tril(input: Tensor, diagonal: Option<i64>) => input.tril_with(given!(diagonal));
        triu(input: Tensor, diagonal: Option<i64>) => input.triu_with(given!(diagonal));
    }
    [InPlace] {
        fill_diagonal(input: Tensor, fill_value: Operand, wrap: Option<bool>) => {
            let mut filled = input.clone();
            filled.fill_diagonal_with_(fill_value, given!(wrap)).map(|()| filled)
        };
    }
    [Top] {
        block_diag(tensors: Rest<Tensor>) => Tensor::block_diag(tensors);
        tril_indices(row: i64, col: i64, offset: Option<i64>, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::tril_indices_with(row, col, given!(offset, dtype, device));
        triu_indices(row: i64, col: i64, offset: Option<i64>, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::triu_indices_with(row, col, given!(offset, dtype, device));
    }
    [Linalg] {
        diagonal(A: Tensor, offset: i64 = 0, dim1: i64 = -2, dim2: i64 = -1) =>
            A.diagonal_with(|o| o.offset(offset).dim1(dim1).dim2(dim2));
    }
}
