//! The shape rules of products, decompositions and Fourier transforms.

use tapegrad_core::ops::fft::Transform;
use tapegrad_core::ops::linalg::Linalg;
use tapegrad_core::ops::quantized::QFormat;
use tapegrad_core::{DType, broadcast};

use super::{Signature, Signatures, require, with_optional};
use crate::Tensor;
use crate::primitive::list;

/// The leading dimensions of a stack of matrices, and the rows and columns of each, swapped if it is `transposed`.
#[inline]
fn matrices(x: &Tensor, transposed: bool) -> Option<(&[usize], [usize; 2])> {
    let (batch, &[rows, columns]) = x.shape().split_last_chunk()?;
    Some((batch, if transposed { [columns, rows] } else { [rows, columns] }))
}

#[inline]
fn product([a, b]: &[Tensor; 2], transposed: [bool; 2]) -> Option<Signature> {
    let (a_batch, [rows, a_depth]) = matrices(a, transposed[0])?;
    let (b_batch, [b_depth, columns]) = matrices(b, transposed[1])?;
    require(a_depth == b_depth && a.dtype() == b.dtype())?;
    let mut shape = broadcast([a_batch, b_batch])?;
    shape.push(rows);
    shape.push(columns);
    Some(Signature { shape, dtype: a.dtype() })
}

/// Passes the inputs that [`matmul`] passes, if the factors are single matrices.
#[inline]
pub(super) fn are_fitting_matrices(transposed: [bool; 2], inputs: &[Tensor]) -> Option<()> {
    let ([a, b], bias) = with_optional(inputs)?;
    let ([], [_, a_depth]) = matrices(a, transposed[0])? else { return None };
    let ([], [b_depth, columns]) = matrices(b, transposed[1])? else { return None };
    require(a_depth == b_depth && a.dtype() == b.dtype() && is_bias(bias, columns, a.dtype()))
}

#[inline]
fn is_bias(bias: Option<&Tensor>, columns: usize, dtype: DType) -> bool {
    bias.is_none_or(|bias| bias.shape() == [columns] && bias.dtype() == dtype)
}

pub(super) fn matmul(transposed: [bool; 2], inputs: &[Tensor]) -> Option<Signature> {
    let (factors, bias) = with_optional(inputs)?;
    let output = product(factors, transposed)?;
    is_bias(bias, *output.shape.last()?, output.dtype).then_some(output)
}

pub(super) fn triangular_solve(operands: &[Tensor; 2]) -> Option<Signature> {
    let (_, [rows, columns]) = matrices(&operands[0], false)?;
    product(operands, [false; 2]).filter(|output| rows == columns && output.dtype.is_inexact())
}

pub(super) fn decompose(op: Linalg, a: &Tensor) -> Option<Signatures> {
    let dtype = a.dtype();
    if let Linalg::Permutation { rows } = op {
        require(dtype.is_integer() && *a.shape().last()? <= rows)?;
        return Signature::of(a).with_dtype(DType::I64).with_last(1, &[rows]).map(|order| list([order]));
    }
    let (batch, [rows, columns]) = matrices(a, false)?;
    let side = rows.min(columns);
    let is_square = rows == columns;
    let each = |sizes: &[usize], dtype| Signature { shape: batch.iter().chain(sizes).copied().collect(), dtype };
    let eigenvectors = |wanted: bool, dtype| each(&[side, if wanted { side } else { 0 }], dtype);
    require(matches!(dtype.to_real(), DType::F32 | DType::F64))?;
    Some(match op {
        Linalg::Cholesky if is_square => list([Signature::of(a)]),
        Linalg::PivotedCholesky { .. } if is_square => {
            list([Signature::of(a), each(&[side], DType::I64), each(&[], DType::I64)])
        }
        Linalg::Lu { .. } => list([Signature::of(a), each(&[side], DType::I32)]),
        Linalg::Geqrf => list([Signature::of(a), each(&[side], dtype)]),
        Linalg::Qr { complete } => {
            let depth = if complete { rows } else { side };
            list([each(&[rows, depth], dtype), each(&[depth, columns], dtype)])
        }
        Linalg::Svd { columns: kept @ [left, right] } if [[0, 0], [side, side], [rows, columns]].contains(&kept) => {
            list([each(&[rows, left], dtype), each(&[side], dtype.to_real()), each(&[columns, right], dtype)])
        }
        Linalg::Eigh { vectors } if is_square => list([each(&[side], dtype.to_real()), eigenvectors(vectors, dtype)]),
        Linalg::Eig { vectors } if is_square => {
            list([each(&[side], dtype.to_complex()), eigenvectors(vectors, dtype.to_complex())])
        }
        _ => return None,
    })
}

pub(super) fn fft(transform: Transform, len: usize, x: &Tensor) -> Option<Signature> {
    let half = len / 2 + 1;
    let (given, produced, dtype) = match transform {
        Transform::Forward | Transform::Inverse => (len, len, x.dtype()),
        Transform::RealForward => (len, half, x.dtype().to_complex()),
        Transform::RealInverse => (half, len, x.dtype().to_real()),
    };
    require(len > 0 && x.shape().last() == Some(&given) && x.is_complex() == (transform != Transform::RealForward))?;
    Signature::of(x).with_dtype(dtype).with_last(1, &[produced])
}

/// How many places two vectors of rows and columns name.
fn places(rows: &Tensor, columns: &Tensor) -> Option<usize> {
    let count = rows.numel();
    [rows, columns].into_iter().all(|x| Signature::new(&[count], DType::I64).describes(x)).then_some(count)
}

pub(super) fn sparse_product(height: usize, [rows, columns, values, dense]: &[Tensor; 4]) -> Option<Signature> {
    require(dense.dim() == 2 && Signature::new(&[places(rows, columns)?], dense.dtype()).describes(values))?;
    Signature::of(dense).with_size(0, height)
}

pub(super) fn sampled_product([rows, columns, a, b]: &[Tensor; 4]) -> Option<Signature> {
    require(a.dim() == 2 && Signature::of(a).with_size(0, *b.shape().first()?)?.describes(b))?;
    Some(Signature::new(&[places(rows, columns)?], a.dtype()))
}

pub(super) fn dequantize(format: QFormat, blocks: &Tensor) -> Option<Signature> {
    let bytes = *blocks.shape().last()?;
    require(blocks.dtype() == DType::U8 && bytes.is_multiple_of(format.block_bytes()))?;
    let values = (bytes / format.block_bytes()).checked_mul(format.block_len())?;
    Signature::of(blocks).with_dtype(DType::F32).with_last(1, &[values])
}

pub(super) fn quantized_matmul(format: QFormat, transposed: bool, [x, blocks]: &[Tensor; 2]) -> Option<Signature> {
    let [rows, columns] = dequantize(format, blocks)?.shape[..] else { return None };
    let [depth, width] = if transposed { [columns, rows] } else { [rows, columns] };
    require(x.is_floating_point() && x.shape().last() == Some(&depth))?;
    Signature::of(x).with_last(1, &[width])
}
