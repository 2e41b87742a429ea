//! Matrix products: by cuBLASLt, or by our own kernel where it has no algorithm.

use tapegrad_core::{Result, Sizes};

use crate::blas::{Form, Gemm, Matrices};
use crate::launch::Work;
use crate::{Array, OnDevice, copy};

/// The side of the square of results that a block computes.
pub(crate) const TILE: usize = 64;

/// `a @ b + bias`, row-major. The factors are `[.., m, k]` and `[.., k, n]`, their leading dimensions broadcast,
/// and the bias is `[n]`. All have one dtype.
pub fn matmul(a: &Array, b: &Array, bias: Option<&Array>) -> Result<Array> {
    let shape = [&batch_shape(a, b)[..], &[last_two(a)[0], last_two(b)[1]]].concat();
    let out = a.context().empty(a.dtype, &shape)?;
    multiply_and_add(&out, a, b, bias, false)?;
    Ok(out)
}

pub(crate) fn last_two(x: &Array) -> [usize; 2] {
    *x.shape().last_chunk().expect("a matrix has two dimensions")
}

/// The leading dimensions of two stacks of matrices, broadcast.
pub(crate) fn batch_shape(a: &Array, b: &Array) -> Sizes {
    let size = |x: &Array, back: usize| x.layout.rank().checked_sub(back).map_or(1, |dim| x.shape()[dim]);
    let backwards = 3..=a.layout.rank().max(b.layout.rank());
    backwards.rev().map(|back| if size(a, back) == 1 { size(b, back) } else { size(a, back) }).collect()
}

/// `x` with its leading dimensions broadcast to `batch`.
pub(crate) fn stacked(x: &Array, batch: &[usize]) -> Array {
    x.view(x.layout.broadcast(&[batch, &last_two(x)].concat()))
}

/// `x` with its last two dimensions swapped.
pub(crate) fn transposed(x: &Array) -> Array {
    x.transpose_if(true)
}

/// Overwrites `out`, which must be the caller's own, with `a @ b`, or adds that to it. Its rows are contiguous,
/// and its matrices evenly spaced.
pub(crate) fn multiply(out: &Array, a: &Array, b: &Array, accumulate: bool) -> Result<()> {
    multiply_and_add(out, a, b, None, accumulate)
}

/// [`multiply`] with a bias, which excludes accumulating.
fn multiply_and_add(out: &Array, a: &Array, b: &Array, bias: Option<&Array>, accumulate: bool) -> Result<()> {
    let batch = &out.shape()[..out.layout.rank() - 2];
    let [rows, columns] = last_two(out);
    let depth = last_two(a)[1];
    if out.numel() == 0 || depth == 0 {
        return match bias {
            Some(bias) => copy::write(out, bias),
            None if accumulate => Ok(()),
            None => copy::fill(out, 0),
        };
    }
    let a = stacked(a, batch);
    let b = stacked(b, batch);
    let count = batch.iter().product::<usize>();
    // Rows that all meet the same `b` are one tall matrix.
    if count > 1
        && (0..batch.len()).all(|dim| batch[dim] == 1 || b.layout.strides[dim] == 0)
        && let Some(tall) = out.layout.reshape(&[count * rows, columns])
    {
        let only = tapegrad_core::Layout {
            shape: b.shape()[batch.len()..].into(),
            strides: b.layout.strides[batch.len()..].into(),
            offset: b.layout.offset,
        };
        return multiply_and_add(&out.view(tall), &a.reshape(&[count * rows, depth])?, &b.view(only), bias, accumulate);
    }
    let form = Form::of(&out.layout).filter(|form| !form.transposed).expect("the result is row-major");
    let c = Matrices { array: out.clone(), form };
    let context = out.context();
    let bias = bias.map(|bias| copy::aligned(bias, &[0])).transpose()?;
    let (a, b) = (Matrices::new(b)?, Matrices::new(a)?);
    let mut gemm = Gemm { a, b, c, m: columns, n: rows, k: depth, count, accumulate, bias };
    if context.gemm(&gemm)? {
        return Ok(());
    }
    // Not every dtype and size has an algorithm that adds a bias.
    if let Some(bias) = gemm.bias.take() {
        copy::write(out, &bias)?;
        gemm.accumulate = true;
        if context.gemm(&gemm)? {
            return Ok(());
        }
    }
    let work = Work::whole_blocks(count * rows.div_ceil(TILE) * columns.div_ceil(TILE));
    context.launch("gemm", out.dtype, work, &[&gemm.a, &gemm.b, &gemm.c, &gemm.m, &gemm.n, &gemm.k, &gemm.accumulate])
}
