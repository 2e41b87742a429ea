//! The gradient of `a = q r`, and of the reflectors that make up `q`.

use tapegrad_tensor::seam::{Linalg, Primitive, apply};
use tapegrad_tensor::{Result, Tensor, ensure};

use super::{diagonals, divide_right, lu, or_zeros, split, strictly_lower};

pub(super) fn gradient([for_q, for_r]: [Option<Tensor>; 2], [q, r]: &[Tensor; 2]) -> Result<Tensor> {
    let inner = r.size(-2)?;
    let cols = r.size(-1)?;
    let side = inner.min(cols);
    let [for_q, beyond] = split(&or_zeros(for_q, q)?, -1, side)?;
    let for_r = or_zeros(for_r, r)?.slice(-2, ..side)?;
    let unused = beyond.is_empty() || beyond.eq(0)?.all(..)?.item().unwrap_or(false);
    ensure!(unused, Autograd, "qr", "the columns of q after the first {side} are not unique, and have no gradient");
    let q = q.slice(-1, ..side)?;
    let r = r.slice(-2, ..side)?;
    if side == cols {
        return tall(&for_q, &for_r, &q, &r);
    }
    // The columns past the leading square are `r₂ = qᴴ a₂`.
    let [g1, g2] = split(&for_r, -1, side)?;
    let [r1, r2] = split(&r, -1, side)?;
    let for_q = for_q.add(q.matmul(r2.matmul(g2.adjoint()?)?)?)?;
    Tensor::cat([tall(&for_q, &g1, &q, &r1)?, q.matmul(g2)?], -1)
}

/// `(q m + for_q) r⁻ᴴ`, where `m` is the Hermitian matrix with the upper triangle of `for_r rᴴ - qᴴ for_q`.
fn tall(for_q: &Tensor, for_r: &Tensor, q: &Tensor, r: &Tensor) -> Result<Tensor> {
    let lower = r.adjoint()?;
    let upper = for_r.matmul(&lower)?.sub(q.adjoint()?.matmul(for_q)?)?.triu()?;
    let mirrored = upper.add(upper.adjoint()?)?.sub(diagonals(&upper)?.real()?.diag_embed()?)?;
    divide_right(&q.matmul(mirrored)?.add(for_q)?, &lower, false)
}

/// The LU factors of `1 - q`, without pivoting, hold the reflectors below the diagonal and `tau` on it. So the gradient
/// passes through that factorization to `q`. It is not finite where a column needed no reflection.
pub(super) fn packed([g, for_tau]: [Option<Tensor>; 2], [packed, tau]: &[Tensor; 2]) -> Result<Tensor> {
    let g = or_zeros(g, packed)?;
    let rows = packed.size(-2)?;
    let side = tau.size(-1)?;
    let q = packed.slice(-1, ..side)?.householder_product(tau)?;
    // A real reflector in the last row is always the identity.
    let varying = if side == rows && !packed.is_complex() { side.saturating_sub(1) } else { side };
    let [q1, q2] = split(&q, -1, varying)?;
    let identity = Tensor::eye_with(rows, |o| o.m(varying))?.to(&q)?;
    let factors =
        apply("geqrf", Primitive::Linalg(Linalg::Lu { pivot: false, invertible: false }), [identity.sub(q1)?])?;
    let on_diagonal = identity.mul(or_zeros(for_tau, tau)?.slice(-1, ..varying)?.unsqueeze(-2)?)?;
    let for_factors = strictly_lower(&g.slice(-1, ..varying)?)?.add(on_diagonal)?;
    let for_q = Tensor::cat([lu::gradient(&for_factors, &factors)?.neg()?, q2.zeros_like()?], -1)?;
    gradient([Some(for_q), Some(g.slice(-2, ..side)?.triu()?)], &[q, packed.slice(-2, ..side)?.triu()?])
}
