//! Matrix products.

use tapegrad_tensor::{DType, Result, Tensor};

use super::{operators, widened};
use crate::format::require;
use crate::import::call::{Call, given};

operators! {
    "MatMul" => |call| call.input(0)?.matmul(call.input(1)?);
    "Gemm" ("alpha beta transA transB") => |call| gemm(call);
    "GroupedMatMul" ("transB") => |call| grouped(call);
    "Einsum" ("equation") => |call| Tensor::einsum(given(call.text("equation")?, "equation")?, call.inputs_from(0)?);
    "Det" => |call| call.input(0)?.det();
}

fn gemm(call: &Call<'_>) -> Result<Tensor> {
    let [a, b] = call.inputs()?;
    let a = if call.flag("transA", false)? && a.dim() > 1 { a.matrix_transpose()? } else { a };
    let weight = if call.flag("transB", false)? { b } else { b.t()? };
    let [alpha, beta] = [call.float("alpha", 1.0)?, call.float("beta", 1.0)?];
    let addend = call.optional(2)?.filter(|_| beta != 0.0);
    if alpha == 1.0
        && beta == 1.0
        && addend.as_ref().is_none_or(|bias| bias.shape() == &weight.shape()[..weight.dim().min(1)])
    {
        return a.linear_with(weight, |o| o.bias(addend));
    }
    let product = widened(&a)?.linear(widened(&weight)?)?.mul(alpha)?;
    addend.map_or(Ok(product.clone()), |addend| product.add(widened(&addend)?.mul(beta)?))?.to(a.dtype())
}

/// Each expert multiplies only the rows that chose it.
fn grouped(call: &Call<'_>) -> Result<Tensor> {
    let [x, weights, choices] = call.inputs()?;
    let weights = if call.flag("transB", false)? { weights } else { weights.matrix_transpose()? };
    let [groups, width, _] = weights.dims()?;
    let [rows, per_row] = choices.dims()?;
    let choices = choices.to(DType::I64)?.ravel()?;
    let mut result = x.new_zeros([rows * per_row, width])?;
    let mut placed = 0;
    for group in 0..groups {
        let places = choices.eq(group)?.nonzero()?.ravel()?;
        let bias = call.optional(3)?.map(|biases| biases.select(0, group)).transpose()?;
        let chosen = x.index_select(0, places.floor_divide(per_row.max(1))?)?;
        result.index_copy_(0, &places, chosen.linear_with(weights.select(0, group)?, |o| o.bias(bias))?)?;
        placed += places.numel();
    }
    require!(placed == choices.numel(), "a group's index is not one of the {groups}");
    result.reshape([rows, per_row, width])
}
