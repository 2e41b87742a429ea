//! Under `compile`, a row must give the very bits of eager execution, in the same layouts.

use tapegrad_tensor::{DType, Result, Tensor, compile_with, ensure};

use super::{Row, evaluate, scramble};

/// The outputs and the gradients, with every op put off that can be, however small its tensors are.
pub(super) fn evaluate_compiled(row: &Row, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    compile_with(|o| o.fewest_elements(0), || evaluate(row, inputs))
}

pub(super) fn check(row: &Row, sample: &[Vec<usize>]) -> Result<()> {
    let bytes = |x: &Tensor| x.detach().copy()?.ravel()?.view_dtype(DType::U8)?.to_vec::<u8>();
    for dtype in [DType::F64, DType::F32, DType::BF16].into_iter().take(if row.halves { 3 } else { 2 }) {
        let dense = row.inputs(sample, dtype)?;
        for inputs in [dense.iter().map(scramble).collect::<Result<_>>()?, dense] {
            for (index, (compiled, eager)) in
                evaluate_compiled(row, &inputs)?.iter().zip(evaluate(row, &inputs)?).enumerate()
            {
                let is_same = compiled.shape() == eager.shape()
                    && compiled.stride() == eager.stride()
                    && bytes(compiled)? == bytes(&eager)?;
                ensure!(is_same, Numerical, "table", "in {dtype}, result {index} is {compiled}, and not {eager}");
            }
        }
    }
    Ok(())
}
