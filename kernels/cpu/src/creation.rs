//! Arrays made from nothing.

use crate::threads::{self, GRAIN};
use crate::{Array, DType, Result};

/// A row-major array whose elements are their own positions: 0, 1, 2 and so on.
pub fn count(dtype: DType, shape: &[usize]) -> Result<Array> {
    let mut out = Array::empty(DType::I64, shape)?;
    let len = out.numel();
    threads::for_chunks(&mut out.data_mut::<i64>()[..len], GRAIN, |piece, values| {
        values.iter_mut().zip((piece * GRAIN) as i64..).for_each(|(value, position)| *value = position);
    });
    out.cast(dtype)
}
