//! Determinants, from the LU factorization.

use super::Formula;
use super::solve::Factored;
use crate::autocast::Scope;
use crate::seam::Linalg;
use crate::{DType, Keep, Result, Tensor};

/// The result of [`Tensor::slogdet`]: the determinant is `sign * exp(logabsdet)`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Slogdet {
    /// 1 or -1, or a complex number of modulus 1. It is 0 for a singular matrix.
    pub sign: Tensor,
    /// The logarithm of the absolute value. It is -∞ for a singular matrix.
    pub logabsdet: Tensor,
}

impl Tensor {
    /// The determinant. Its gradient, the matrix of cofactors, is right for singular matrices too.
    #[track_caller]
    pub fn det(&self) -> Result<Tensor> {
        if let Some(scope) = Scope::enter("linalg", [self]) {
            return scope.cast(self)?.det();
        }
        let (Factored { a, lu, order }, pivots) = Factored::new("det", self, false)?;
        DETERMINANT.apply("det", [a, lu, order, parity(&pivots, self.dtype())?])
    }

    /// The determinant as a sign and a logarithm, which do not overflow.
    #[track_caller]
    pub fn slogdet(&self) -> Result<Slogdet> {
        self.signed_logarithm("slogdet")
    }

    /// The logarithm of the determinant. It is NaN where a real determinant is negative.
    #[track_caller]
    pub fn logdet(&self) -> Result<Tensor> {
        let Slogdet { sign, logabsdet } = self.signed_logarithm("logdet")?;
        if self.is_complex() { sign.log()?.add(logabsdet) } else { logabsdet.masked_fill(sign.lt(0)?, f64::NAN) }
    }

    #[track_caller]
    fn signed_logarithm(&self, op: &'static str) -> Result<Slogdet> {
        if let Some(scope) = Scope::enter("linalg", [self]) {
            return scope.cast(self)?.signed_logarithm(op);
        }
        self.square_side(op)?;
        let [lu, pivots] = self.decompose(op, Linalg::Lu { pivot: true, invertible: false })?;
        let diagonal = lu.diagonals()?;
        let signs = if self.is_complex() { diagonal.sgn()? } else { diagonal.detach().sign()? };
        let sign = signs.prod(-1)?.mul(parity(&pivots, self.dtype())?)?;
        Ok(Slogdet { sign, logabsdet: diagonal.abs()?.log()?.sum(-1)? })
    }
}

/// The determinant of the permutation that `pivots` make.
#[track_caller]
fn parity(pivots: &Tensor, dtype: DType) -> Result<Tensor> {
    let unmoved = Tensor::arange_with(pivots.size(-1)? as i64, |o| o.like(pivots))?.add(1)?;
    pivots.eq(unmoved)?.where_cond(1, -1)?.prod(-1)?.to(dtype)
}

/// From `[a, lu, order, parity]`.
const DETERMINANT: Formula = Formula {
    value: |inputs| inputs[1].diagonals()?.prod(-1)?.mul(&inputs[3]),
    gradients: |g, inputs, _| {
        let [a, lu, order, parity] = std::array::from_fn(|index| inputs[index].clone());
        let lu = invertible_neighbours(&lu)?;
        let det = DETERMINANT.apply("det", [a.clone(), lu.clone(), order.clone(), parity])?;
        let weight = g.mul(det.conj()?)?.div(lu.size(0)? as i64)?.unsqueeze(-1)?.unsqueeze(-1)?;
        Ok(vec![Factored { a, lu, order }.inverse("det")?.adjoint()?.mul(weight)?])
    },
};

/// The cofactors `det(a) a⁻ᵀ` are polynomials, so they exist where the inverse does not. They are the mean of those of
/// two matrices whose zero pivots are moved by `±step`: exactly so for one or two zeros, and but for `step²` for more.
/// This stacks the factors of those matrices along a new first dimension.
fn invertible_neighbours(lu: &Tensor) -> Result<Tensor> {
    let diagonal = lu.diagonals()?;
    let zeros = diagonal.eq(0)?;
    // Under vmap the values cannot be read, and the general case serves.
    if zeros.any(..)?.item::<bool>().is_ok_and(|any| !any) || lu.is_empty() {
        return lu.unsqueeze(0);
    }
    let largest = diagonal.abs()?.amax(Keep(-1))?;
    let step = largest.masked_fill(largest.eq(0)?, 1)?.mul(lu.epsilon().cbrt())?.mul(zeros)?.diag_embed()?;
    Tensor::stack([lu.add(&step)?, lu.sub(&step)?], 0)
}
