//! Under autocast a row must still work, and may lose precision only if it gives a result in the lower dtype.

use tapegrad_tensor::{DType, Result, Tensor, autocast};

use super::{BF16_TOLERANCE, Row, compare, evaluate};

pub(super) fn check(row: &Row, inputs: &[Tensor]) -> Result<()> {
    // Values that bf16 holds exactly leave only the op's own rounding.
    let halves = inputs.iter().map(|x| x.to(DType::BF16)).collect::<Result<Vec<_>>>()?;
    let whole = halves.iter().map(|x| x.to(DType::F32)).collect::<Result<Vec<_>>>()?;
    let (expected, actual) = (evaluate(row, &whole)?, autocast(DType::BF16, || evaluate(row, &whole))?);
    let is_lowered = actual.iter().any(|result| result.dtype() == DType::BF16);
    compare::all(&actual, &expected, if is_lowered { BF16_TOLERANCE } else { 0.0 })?;
    if row.halves {
        compare::all(&autocast(DType::BF16, || evaluate(row, &halves))?, &expected, BF16_TOLERANCE)?;
    }
    Ok(())
}
