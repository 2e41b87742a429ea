//! The shape rule of matrix products.

use crate::signature::{require, with_optional};
use crate::{Signature, broadcast};

/// The leading dimensions of a stack of matrices, and the rows and columns of each, swapped if it is `transposed`.
#[inline]
pub fn matrices(shape: &[usize], transposed: bool) -> Option<(&[usize], [usize; 2])> {
    let (batch, &[rows, columns]) = shape.split_last_chunk()?;
    Some((batch, if transposed { [columns, rows] } else { [rows, columns] }))
}

/// The signature of `a @ b + bias`, from those of `[a, b, bias?]`.
pub fn product(inputs: &[Signature], transposed: [bool; 2]) -> Option<Signature> {
    let ([a, b], bias) = with_optional(inputs)?;
    let (a_batch, [rows, a_depth]) = matrices(&a.shape, transposed[0])?;
    let (b_batch, [b_depth, columns]) = matrices(&b.shape, transposed[1])?;
    require(a_depth == b_depth && a.dtype == b.dtype)?;
    require(bias.is_none_or(|bias| *bias == Signature::new(&[columns], a.dtype)))?;
    let mut shape = broadcast([a_batch, b_batch])?;
    shape.push(rows);
    shape.push(columns);
    Some(Signature { shape, dtype: a.dtype })
}
