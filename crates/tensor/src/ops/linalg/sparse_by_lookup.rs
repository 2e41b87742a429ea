//! The product with a sparse matrix in ops that look rows up and add them, which `vmap` can batch and ONNX can express.

use crate::{Result, Tensor};

/// What the primitive gives for `[rows, columns, values, dense]`. Unlike its kernel, this stores every term.
pub fn sparse_product_by_lookup(height: usize, inputs: &[Tensor]) -> Result<Tensor> {
    let [rows, columns, values, dense] = inputs else { unreachable!("the primitive has four inputs") };
    let terms = dense.index_select(0, columns)?.mul(values.unsqueeze(1)?)?;
    terms.new_zeros([height, dense.size(1)?])?.index_add(0, rows, terms)
}
