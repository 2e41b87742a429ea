//! The gradient of `a[order] = l u`, with both factors packed into one matrix.

use tapegrad_tensor::seam::{Linalg, Primitive, apply};
use tapegrad_tensor::{Result, Tensor};

use super::{divide_right, split, strictly_lower};

pub(super) fn pivoted(g: &Tensor, lu: &Tensor, pivots: &Tensor) -> Result<Tensor> {
    let order = apply("lu", Primitive::Linalg(Linalg::Permutation { rows: lu.size(-2)? }), [pivots.clone()])?;
    restore_rows(&gradient(g, lu)?, &order)
}

/// The `y` with `y[order] = x`.
pub(super) fn restore_rows(x: &Tensor, order: &Tensor) -> Result<Tensor> {
    x.zeros_like()?.scatter(-2, order.unsqueeze(-1)?.expand(x.shape())?, x)
}

/// Without pivoting. What lies outside the leading square is `u₂ = l⁻¹ a₂` or `l₂ = a₂ u⁻¹`.
pub(super) fn gradient(g: &Tensor, lu: &Tensor) -> Result<Tensor> {
    let rows = lu.size(-2)?;
    let cols = lu.size(-1)?;
    if rows == cols {
        return square(g, lu);
    }
    let dim = if rows < cols { -1 } else { -2 };
    let [g1, g2] = split(g, dim, rows.min(cols))?;
    let [lu1, lu2] = split(lu, dim, rows.min(cols))?;
    let (rest, pulled);
    if rows < cols {
        rest = lu1.adjoint()?.solve_triangular_with(g2, true, |o| o.unitriangular(true))?;
        pulled = strictly_lower(&rest.matmul(lu2.adjoint()?)?)?;
    } else {
        rest = divide_right(&g2, &lu1.adjoint()?, false)?;
        pulled = lu2.adjoint()?.matmul(&rest)?.triu()?;
    }
    Tensor::cat([square(&g1.sub(pulled)?, &lu1)?, rest], dim)
}

/// `l⁻ᴴ m u⁻ᴴ`, where `m` is `lᴴ g` below the diagonal and `g uᴴ` elsewhere.
fn square(g: &Tensor, lu: &Tensor) -> Result<Tensor> {
    let below = strictly_lower(&strictly_lower(lu)?.adjoint()?.matmul(g)?.add(g)?)?;
    let middle = below.add(g.matmul(lu.triu()?.adjoint()?)?.triu()?)?;
    let factors = lu.adjoint()?;
    divide_right(&factors.solve_triangular_with(middle, true, |o| o.unitriangular(true))?, &factors, false)
}
