//! Splitting and stacking.

use crate::ops::prelude::*;

bindings! {
    [Top, Method] {
        split(tensor: Tensor, split_size_or_sections: i64, dim: i64 = 0) => tensor.split(split_size_or_sections, dim);
        split(tensor: Tensor, split_size_or_sections: Vec<i64>, dim: i64 = 0) =>
            tensor.split_with_sizes(split_size_or_sections, dim);
        split_with_sizes(input: Tensor, split_sizes: Vec<i64>, dim: i64 = 0) => input.split_with_sizes(split_sizes, dim);
        chunk(input: Tensor, chunks: i64, dim: i64 = 0) => input.chunk(chunks, dim);
        tensor_split(input: Tensor, sections: i64, dim: i64 = 0) => input.tensor_split(sections, dim);
        tensor_split(input: Tensor, indices: Vec<i64>, dim: i64 = 0) => input.tensor_split_at(indices, dim);
        tensor_split(input: Tensor, indices: Tensor, dim: i64 = 0) => {
            let [_] = indices.dims()?;
            input.tensor_split_at(indices.to_vec::<i64>()?, dim)
        };
        hsplit(input: Tensor, sections: i64) => input.hsplit(sections);
        hsplit(input: Tensor, indices: Vec<i64>) => input.hsplit_at(indices);
        vsplit(input: Tensor, sections: i64) => input.vsplit(sections);
        vsplit(input: Tensor, indices: Vec<i64>) => input.vsplit_at(indices);
        dsplit(input: Tensor, sections: i64) => input.dsplit(sections);
        dsplit(input: Tensor, indices: Vec<i64>) => input.dsplit_at(indices);
    }
    [Top] {
        hstack(tensors: Vec<Tensor>) => Tensor::hstack(tensors);
        vstack(tensors: Vec<Tensor>) => Tensor::vstack(tensors);
        dstack(tensors: Vec<Tensor>) => Tensor::dstack(tensors);
        column_stack(tensors: Vec<Tensor>) => Tensor::column_stack(tensors);
        flatten_dense_tensors(tensors: Vec<Tensor>) => Tensor::flatten_dense_tensors(tensors);
        unflatten_dense_tensors(flat: Tensor, tensors: Vec<Tensor>) => flat.unflatten_dense_tensors(tensors);
    }
}
