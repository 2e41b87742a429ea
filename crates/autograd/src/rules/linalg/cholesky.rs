//! The gradient of `a = l lᴴ`. It is symmetric, as in PyTorch.

use tapegrad_tensor::seam::core::Span;
use tapegrad_tensor::seam::{Primitive, Spans, apply};
use tapegrad_tensor::{Result, Tensor};

use super::{divide_right, split, strictly_lower};
use crate::rules::shape::view::slice;

/// The largest side at which the closed form beats halving, which does less arithmetic but in more and smaller ops.
const BLOCK: usize = 64;
/// A block is cut at a multiple of this, so that the rows of its first half fill whole SIMD vectors.
const ALIGNMENT: usize = 16;

pub(super) fn gradient(g: &Tensor, l: &Tensor) -> Result<Tensor> {
    let side = l.size(-1)?;
    // PyTorch's complex gradient has an anti-Hermitian part, which only the closed form gives.
    if side <= BLOCK || l.is_complex() {
        return closed_form(g, l);
    }
    by_halves(g.zeros_like()?, Span::new(0, side), g, l)
}

/// `l⁻ᴴ m l⁻¹ / 2`, where `m` mirrors the lower triangle of `lᴴ g`.
fn closed_form(g: &Tensor, l: &Tensor) -> Result<Tensor> {
    let upper = l.adjoint()?;
    let product = upper.matmul(g)?;
    let mirrored = product.tril()?.add(strictly_lower(&product)?.adjoint()?)?.mul(0.5)?;
    divide_right(&upper.solve_triangular(mirrored, true)?, l, false)
}

/// Writes the diagonal block `place` of a real gradient, in a fifth of the closed form's arithmetic. It goes backwards
/// through `l₁₁ = chol(a₁₁)`, `l₂₁ = a₂₁ l₁₁⁻ᵀ` and `l₂₂ = chol(a₂₂ - l₂₁ l₂₁ᵀ)`.
fn by_halves(gradient: Tensor, place: Span, g: &Tensor, l: &Tensor) -> Result<Tensor> {
    if place.len <= BLOCK {
        return with_block(gradient, [place, place], closed_form(g, l)?);
    }
    let half = (place.len / 2).next_multiple_of(ALIGNMENT);
    let top = Span::new(place.start, half);
    let bottom = Span::new(place.start + half, place.len - half);
    let [g11, g21, g22] = lower_blocks(g, half)?;
    let [l11, l21, l22] = lower_blocks(l, half)?;
    let gradient = by_halves(gradient, bottom, &g22, &l22)?;
    let pulled = slice(&gradient, &block_of(&gradient, [bottom, bottom]))?.matmul(&l21)?;
    let corner = divide_right(&g21.mul(0.5)?.sub(pulled)?, &l11, false)?;
    let mirror = corner.matrix_transpose()?;
    let gradient = by_halves(gradient, top, &g11.sub(mirror.matmul(&l21)?.mul(2)?)?, &l11)?;
    with_block(with_block(gradient, [bottom, top], corner)?, [top, bottom], mirror)
}

/// Some rows and columns of all `matrices`. General indexing would link its kernels into every program.
fn block_of(matrices: &Tensor, block: [Span; 2]) -> Spans {
    matrices.shape()[..matrices.dim() - 2].iter().map(|&size| Span::new(0, size)).chain(block).collect()
}

fn with_block(matrices: Tensor, block: [Span; 2], values: Tensor) -> Result<Tensor> {
    apply("backward", Primitive::Assign(block_of(&matrices, block)), [matrices, values])
}

fn lower_blocks(x: &Tensor, at: usize) -> Result<[Tensor; 3]> {
    let [top, bottom] = split(x, -2, at)?;
    let [corner, last] = split(&bottom, -1, at)?;
    Ok([top.slice(-1, ..at)?, corner, last])
}

/// The first columns of a factor depend only on the first columns of the matrix. So ones may fill the rest of its
/// diagonal, which makes it the factor of a definite matrix with the same gradient.
pub(super) fn pivoted(g: &Tensor, l: &Tensor, order: &Tensor, rank: &Tensor) -> Result<Tensor> {
    let unused = Tensor::arange(l.size(-1)? as i64)?.to(l.device())?.ge(rank.unsqueeze(-1)?)?;
    let permuted = gradient(&g.masked_fill(unused.unsqueeze(-2)?, 0)?, &l.add(unused.to(l)?.diag_embed()?)?)?;
    let rows_restored = super::lu::restore_rows(&permuted, order)?;
    super::lu::restore_rows(&rows_restored.matrix_transpose()?, order)?.matrix_transpose()
}
