//! Determinants, from the LU factorization.

use std::f64::consts::PI;

use super::Formula;
use super::solve::Factored;
use crate::autocast::{Policy, Scope};
use crate::primitive::Linalg;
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

/// # Determinants
impl Tensor {
    /// The determinant. Its gradient, the matrix of cofactors, is right for singular matrices too.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert!(Tensor::new([[1.0, 2.0], [3.0, 4.0]])?.det()?.allclose_with(-2.0, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn det(&self) -> Result<Tensor> {
        if let Some(scope) = Scope::enter(Policy::FULL, [self]) {
            return scope.cast(self)?.det();
        }
        DETERMINANT.apply("det", factored(self)?)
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
        if let Some(scope) = Scope::enter(Policy::FULL, [self]) {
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

/// The inputs of [`DETERMINANT`].
#[track_caller]
fn factored(matrix: &Tensor) -> Result<[Tensor; 4]> {
    let (Factored { a, lu, order }, pivots) = Factored::new("det", matrix, false)?;
    Ok([a, lu, order, parity(&pivots, matrix.dtype())?])
}

/// The determinant, from the inputs `[a, lu, order, parity]`.
const DETERMINANT: Formula = Formula {
    value: |inputs| {
        let [_, lu, _, parity] = inputs else { unreachable!("the formula has four inputs") };
        // In f32, a part of the product could overflow where the whole does not.
        lu.diagonals()?.to(lu.dtype().promote(DType::F64))?.prod(-1)?.to(lu)?.mul(parity)
    },
    gradients: |g, inputs, _| Ok(vec![ADJUGATE.apply("det", inputs.to_vec())?.adjoint()?.mul(per_matrix(g)?)?]),
};

/// The transposed cofactors, from the inputs of [`DETERMINANT`]. They are `det(a) a⁻¹` where the inverse exists, and
/// being polynomials, they exist everywhere.
const ADJUGATE: Formula =
    Formula { value: adjugate, gradients: |g, inputs, _| Ok(vec![adjugate_gradient(g, inputs)?]) };

/// One number for each matrix of a stack, in a shape that broadcasts to it.
fn per_matrix(numbers: &Tensor) -> Result<Tensor> {
    numbers.unsqueeze(-1)?.unsqueeze(-1)
}

fn adjugate(inputs: &[Tensor]) -> Result<Tensor> {
    let [a, lu, order, parity] = inputs else { unreachable!("the formula has four inputs") };
    let det = (DETERMINANT.value)(inputs)?;
    // The general case also serves under vmap, where the values cannot be read, and on a GPU, where that would wait.
    if a.device().is_cpu() && det.ne(0)?.bitwise_and(det.isfinite()?)?.all(..)?.item().unwrap_or(false) {
        let factored = Factored { a: a.clone(), lu: lu.clone(), order: order.clone() };
        return factored.inverse("det")?.mul(per_matrix(&det)?);
    }
    // From `p a = l u` follows `adj(a) = det(p) adj(u) l⁻¹ p`.
    let columns = Tensor::arange_with(lu.size(-1)? as i64, |o| o.like(order))?;
    let permutation = order.unsqueeze(-1)?.eq(columns)?.to(lu.dtype())?;
    let eliminations = lu.solve_triangular_with(permutation, false, |o| o.unitriangular(true))?;
    upper_adjugate(lu)?.matmul(eliminations)?.mul(per_matrix(parity)?)
}

/// The adjugate of the upper triangle, without a division. That of the blocks `[[a, b], [0, c]]` is
/// `[[det(c) adj(a), -adj(a) b adj(c)], [0, det(a) adj(c)]]`.
fn upper_adjugate(u: &Tensor) -> Result<Tensor> {
    let side = u.size(-1)?;
    if side <= 1 {
        return u.ones_like();
    }
    if side % 2 == 1 {
        // A last row and column of the identity change none of the other minors.
        let positions = Tensor::arange_with(side + 1, |o| o.device(u.device()))?;
        let is_corner = positions.unsqueeze(1)?.add(&positions)?.eq(2 * side)?;
        return upper_adjugate(&u.pad([0, 1, 0, 1])?.masked_fill(is_corner, 1)?)?.slice(-2, ..side)?.slice(-1, ..side);
    }
    let half = side / 2;
    let a = u.slice(-2, ..half)?.slice(-1, ..half)?;
    let b = u.slice(-2, ..half)?.slice(-1, half..)?;
    let c = u.slice(-2, half..)?.slice(-1, half..)?;
    let det = |triangle: &Tensor| per_matrix(&triangle.diagonals()?.prod(-1)?);
    // Taking both blocks as one batch keeps the number of ops logarithmic.
    let both = Tensor::stack([&a, &c], 0)?;
    let adjugates = upper_adjugate(&both.flatten(0, -3)?)?.reshape(both.shape())?;
    let [adjugate_a, adjugate_c] = adjugates.unbind_array(0)?;
    let corner = adjugate_a.matmul(&b)?.matmul(&adjugate_c)?.neg()?;
    let top = Tensor::cat([adjugate_a.mul(det(&c)?)?, corner], -1)?;
    let bottom = Tensor::cat([b.transpose(-2, -1)?.zeros_like()?, adjugate_c.mul(det(&a)?)?], -1)?;
    Tensor::cat([top, bottom], -2)
}

/// With `h = a⁻ᴴ` the gradient is `conj(det(a)) (tr(h g) h - h g h)`, which is taken at invertible [`Neighbours`].
fn adjugate_gradient(g: &Tensor, inputs: &[Tensor]) -> Result<Tensor> {
    let [a, lu, order, parity] = inputs else { unreachable!("the formula has four inputs") };
    // The two terms cancel by as much as the scales of the rows or of the columns differ, which f32 has no digits for.
    let double = a.dtype().promote(DType::F64);
    if a.dtype() != double {
        return adjugate_gradient(&g.to(double)?, &factored(&a.to(double)?)?)?.to(a);
    }
    let Neighbours { lu, weights } = Neighbours::of(lu)?;
    let det = DETERMINANT.apply("det", [a.clone(), lu.clone(), order.clone(), parity.clone()])?;
    let h = Factored { a: a.clone(), lu, order: order.clone() }.inverse("det")?.adjoint()?;
    let product = h.matmul(g)?;
    let trace = per_matrix(&product.diagonals()?.sum(-1)?)?;
    h.mul(trace)?.sub(product.matmul(&h)?)?.mul(per_matrix(&det.conj()?.mul(weights)?)?)?.sum(0)
}

/// Invertible matrices near a singular one, whose zero pivots are all moved by one step each. Every derivative of the
/// determinant is a polynomial in that step, of no higher degree than there are such pivots. So it can be interpolated
/// at zero, exactly but for rounding, from more steps than that.
struct Neighbours {
    /// Their factors, stacked along a new first dimension.
    lu: Tensor,
    /// The share of each in the interpolation, in a shape that broadcasts to their determinants.
    weights: Tensor,
}

impl Neighbours {
    fn of(lu: &Tensor) -> Result<Self> {
        /// A pivot that is moved must be so small that no step can cancel it.
        const FAR_BELOW: f64 = 1e-3;

        let itself = || Ok(Self { lu: lu.unsqueeze(0)?, weights: lu.new_ones(())? });
        if lu.is_empty() {
            return itself();
        }
        let side = lu.size(-1)?;
        let largest = lu.triu()?.abs()?.amax([-2, -1])?.unsqueeze(-1)?;
        let pivots = lu.diagonals()?.abs()?;
        // Rounding leaves a pivot that should be zero at up to a few units in the last place for each elimination.
        let noise = largest.mul(4.0 * side as f64 * lu.epsilon())?;
        // The formula cancels by the ratio of the two smallest pivots, so one that lies far below the rest is moved
        // too.
        let second = pivots.kthvalue(side.min(2), Keep(-1))?.values;
        let is_zero = pivots.le(noise.fmax(second.div(&largest)?.mul(second)?.mul(FAR_BELOW)?)?)?;
        // Under vmap the values cannot be read, and any pivot may be zero.
        let degree = is_zero.sum(-1)?.amax(..)?.item::<i64>().map_or(side, |most| most as usize);
        if degree == 0 {
            return itself();
        }
        let (nodes, weights) = chebyshev_at_zero((degree + 1).next_multiple_of(2));
        let stacked = |values: &[f64]| {
            let shape = [&[values.len()], &vec![1; lu.dim() - 2][..]].concat();
            Tensor::from_slice(values, shape)?.to(lu)
        };
        // Powers of the step and of its reciprocal must both cancel, so it is of the size of the matrix's elements.
        let step = largest.masked_fill(largest.eq(0)?, 1)?;
        let shifts = step.mul(is_zero)?.diag_embed()?.mul(per_matrix(&stacked(&nodes)?)?)?;
        Ok(Self { lu: lu.add(shifts)?, weights: stacked(&weights)? })
    }
}

/// An even number of Chebyshev nodes, of which none is zero, and the weights of the barycentric formula at zero.
fn chebyshev_at_zero(count: usize) -> (Vec<f64>, Vec<f64>) {
    let angles = (0..count).map(|index| PI * (index as f64 + 0.5) / count as f64);
    let signs = [1.0, -1.0].into_iter().cycle();
    let weights: Vec<f64> = angles.clone().zip(signs).map(|(angle, sign)| sign * angle.tan()).collect();
    let total: f64 = weights.iter().sum();
    (angles.map(f64::cos).collect(), weights.iter().map(|weight| weight / total).collect())
}
