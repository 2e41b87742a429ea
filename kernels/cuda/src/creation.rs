//! Arrays made from nothing.

use tapegrad_core::{Constant, DType, Result};

use crate::launch::Work;
use crate::{Array, Context, Operand};

/// A row-major array whose elements are their own positions: 0, 1, 2 and so on.
pub fn count(context: &'static Context, dtype: DType, shape: &[usize]) -> Result<Array> {
    let out = context.empty(dtype, shape)?;
    context.launch("count", DType::I64, Work::threads(out.numel()), &[&out])?;
    Ok(out)
}

/// A row-major array with `value` everywhere.
pub fn full(context: &'static Context, value: Constant, dtype: DType, shape: &[usize]) -> Result<Array> {
    let out = context.empty(dtype, shape)?;
    crate::map::map::<2>("convert", out.dtype, &[Operand::Constant(value)], &out)?;
    Ok(out)
}
