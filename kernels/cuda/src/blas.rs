//! Describes strided matrices in the terms of BLAS, which are column-major.
//!
//! A row-major matrix is its own transpose to BLAS. So `c = a b` is asked for as `cᵀ = bᵀ aᵀ`, and nothing moves.

use tapegrad_core::{Layout, Result};

use crate::Array;
use crate::launch::{Param, Walk, Words};

/// The batched routines are meant for small matrices, so up to this many are taken one by one.
pub(crate) const FEW: usize = 8;

/// About how many multiply-adds a large GPU's tensor cores do in the time that one element is read and written.
pub(crate) const PRODUCTS_PER_ELEMENT: usize = 512;

/// How BLAS finds the transposes of a stack of matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Form {
    /// Whether BLAS must transpose what it finds, as the matrices are themselves column-major.
    pub transposed: bool,
    /// The leading dimension: the distance between the columns that BLAS sees, at least their length.
    pub ld: usize,
    /// The distance between matrices.
    pub stride: usize,
}

impl Form {
    /// `None` unless rows or columns are contiguous and apart, and the matrices evenly spaced.
    pub fn of(layout: &Layout) -> Option<Self> {
        let (batch, &[rows, columns]) = layout.shape.split_last_chunk()?;
        let (steps, &[row_step, column_step]) = layout.strides.split_last_chunk()?;
        let &[(count, [stride])] = &Walk::new(batch, [steps]).ok()?.dims[..] else { return None };
        // The stride of a dimension of one element means nothing, but BLAS checks it all the same.
        let lines = |transposed, (count, between): (usize, usize), (len, within): (usize, usize)| {
            let ld = if count > 1 { between } else { len.max(1) };
            ((len <= 1 || within == 1) && ld >= len.max(1)).then_some((transposed, ld))
        };
        let (transposed, ld) = lines(false, (rows, row_step), (columns, column_step))
            .or_else(|| lines(true, (columns, column_step), (rows, row_step)))?;
        Some(Self { transposed, ld, stride: if count > 1 { stride } else { 0 } })
    }
}

/// A stack of matrices that BLAS can read.
pub(crate) struct Matrices {
    pub(crate) array: Array,
    pub(crate) form: Form,
}

impl Matrices {
    /// `x` where it lies if BLAS can follow its strides, and otherwise a copy.
    pub(crate) fn new(x: Array) -> Result<Self> {
        match Form::of(&x.layout) {
            Some(form) => Ok(Self { array: x, form }),
            None => Self::new(x.contiguous()?),
        }
    }
}

impl Param for Matrices {
    fn write(&self, words: &mut Words) {
        self.array.write(words);
        [self.form.transposed.into(), self.form.ld, self.form.stride].write(words);
    }
}

/// The arguments of a strided, batched `c = op(a) op(b)`, where `c` is `m` by `n`. No size is zero.
pub(crate) struct Gemm {
    pub(crate) a: Matrices,
    pub(crate) b: Matrices,
    pub(crate) c: Matrices,
    pub(crate) m: usize,
    pub(crate) n: usize,
    pub(crate) k: usize,
    pub(crate) count: usize,
    /// Whether the product is added to `c`.
    pub(crate) accumulate: bool,
    /// `m` aligned neighbours, which are added to each column.
    pub(crate) bias: Option<Array>,
}

impl Gemm {
    /// The elements that an element-wise kernel goes through in the time of this product.
    pub(crate) fn elements(&self) -> usize {
        (self.c.array.numel().saturating_mul(self.k) / PRODUCTS_PER_ELEMENT).max(self.c.array.numel())
    }
}

/// The arguments of a batched solve of `solution op(a) = x` from the right, which overwrites `x`. No size is zero.
pub(crate) struct Trsm {
    pub(crate) a: Matrices,
    /// Whether it is the upper triangle that counts of what BLAS finds, before `op`.
    pub(crate) upper: bool,
    pub(crate) unit: bool,
    /// Dense `m` by `n` matrices.
    pub(crate) x: Array,
    pub(crate) m: usize,
    pub(crate) n: usize,
    pub(crate) count: usize,
}
