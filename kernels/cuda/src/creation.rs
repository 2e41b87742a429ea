//! Arrays made from nothing.

use tapegrad_cpu::{DType, Result};

use crate::launch::Work;
use crate::{Array, Context, Operand};

/// A row-major array whose elements are their own positions: 0, 1, 2 and so on.
pub fn count(context: &'static Context, dtype: DType, shape: &[usize]) -> Result<Array> {
    let out = context.empty(dtype, shape)?;
    context.launch("count", DType::I64, Work::threads(out.numel()), &[&out])?;
    Ok(out)
}

/// A row-major array with the only element of the host's `value` everywhere.
pub fn full(context: &'static Context, value: &tapegrad_cpu::Array, shape: &[usize]) -> Result<Array> {
    let out = context.empty(value.dtype, shape)?;
    crate::map::map::<2>("convert", out.dtype, &[Operand::constant(value)?], &out)?;
    Ok(out)
}
