//! Products of single-precision complex matrices as real ones, which spares them their widening to double precision.
//!
//! A row of complex numbers is a real row of twice the length, and multiplying by `x + iy` is multiplying each such
//! pair by the matrix `[[x, y], [-y, x]]`.

use num_complex::Complex32;

use super::last_two;
use crate::threads::{self, GRAIN};
use crate::{Array, DType, Layout, Result, Sizes};

/// Whether there is enough arithmetic for each element of `b` to repay writing it out twice.
pub(super) fn repays(a: &Array, b: &Array) -> bool {
    /// Each row of `a` uses each element of `b` once.
    const FEWEST_ROWS: usize = 8;

    let [rows, _] = last_two(a.shape());
    rows >= FEWEST_ROWS && a.numel() > 0 && b.numel() > 0
}

pub(super) fn matmul(a: &Array, b: &Array, bias: Option<&Array>) -> Result<Array> {
    let [_, n] = last_two(b.shape());
    let b = b.contiguous()?;
    let mut blocks = Array::empty(DType::Complex64, &scaled(&b, 2, |rows| 2 * rows))?;
    let rows = GRAIN.div_ceil(n);
    let values = b.data::<Complex32>();
    threads::for_chunks(blocks.data_mut::<Complex32>(), 2 * rows * n, |piece, blocks| {
        for (both, row) in blocks.chunks_mut(2 * n).zip(values[piece * rows * n..].chunks(n)) {
            both[..n].copy_from_slice(row);
            both[n..].iter_mut().zip(row).for_each(|(to, z)| *to = Complex32::new(-z.im, z.re));
        }
    });
    let product = super::matmul(&parts(a)?, &parts(&blocks)?, bias.map(parts).transpose()?.as_ref())?;
    Ok(Array { dtype: DType::Complex64, layout: Layout::contiguous(&scaled(&product, 1, |cols| cols / 2)), ..product })
}

/// The real and imaginary parts, side by side along the last dimension.
fn parts(x: &Array) -> Result<Array> {
    let x = x.contiguous()?;
    let layout = Layout { offset: 2 * x.layout.offset, ..Layout::contiguous(&scaled(&x, 1, |cols| 2 * cols)) };
    Ok(Array { dtype: DType::F32, layout, ..x })
}

/// The shape of `x` with one size, counted from the end, changed.
fn scaled(x: &Array, from_end: usize, change: fn(usize) -> usize) -> Sizes {
    let mut shape = x.layout.shape.clone();
    let dim = x.layout.rank() - from_end;
    shape[dim] = change(shape[dim]);
    shape
}
