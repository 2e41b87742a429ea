//! Arrays made from nothing.

use tapegrad_core::Constant;

use crate::element::with_element;
use crate::threads::{self, GRAIN};
use crate::{Array, DType, Element, Result, Wide};

/// A zero-dim array of `value`, converted to `dtype`.
pub fn single<W: Wide>(dtype: DType, value: W) -> Result<Array> {
    let mut out = Array::empty(dtype, &[])?;
    with_element!(dtype, T => out.data_mut()[0] = T::narrow(value));
    Ok(out)
}

/// A row-major array with `value` everywhere.
pub fn full(value: Constant, dtype: DType, shape: &[usize]) -> Result<Array> {
    let Constant { number, integer } = value;
    // A negative zero is not all zero bits.
    if [number.re, number.im].map(f64::to_bits) == [0; 2] {
        return Array::zeros(dtype, shape);
    }
    let element = if dtype.is_inexact() { single(dtype, number)? } else { single(dtype, integer)? };
    if shape.is_empty() { Ok(element) } else { element.view(element.layout.broadcast(shape)).row_major_copy() }
}

/// A row-major array whose elements are their own positions: 0, 1, 2 and so on.
pub fn count(dtype: DType, shape: &[usize]) -> Result<Array> {
    let mut out = Array::empty(DType::I64, shape)?;
    let len = out.numel();
    threads::for_chunks(&mut out.data_mut::<i64>()[..len], GRAIN, |piece, values| {
        values.iter_mut().zip((piece * GRAIN) as i64..).for_each(|(value, position)| *value = position);
    });
    out.cast(dtype)
}
