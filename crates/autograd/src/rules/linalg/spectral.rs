//! The gradients of singular values, eigenvalues and their vectors.
//!
//! Each is a matrix in the basis of the vectors, with the gradient of the values on its diagonal and, elsewhere, the
//! rotation that the gradient of the vectors asks for over the gap between two values.

use tapegrad_tensor::seam::epsilon;
use tapegrad_tensor::{Keep, Result, Tensor, ensure};

use super::{diagonals, or_zeros};

pub(super) fn svd([for_u, for_s, for_v]: [Option<Tensor>; 3], [u, s, v]: &[Tensor; 3]) -> Result<Tensor> {
    let side = s.size(-1)?;
    let u = u.slice(-1, ..side)?;
    let v = v.slice(-1, ..side)?;
    let for_s = or_zeros(for_s, s)?;
    let vh = v.adjoint()?;
    if for_u.is_none() && for_v.is_none() {
        return u.mul(for_s.unsqueeze(-2)?)?.matmul(vh);
    }
    let thin = |grad: Option<Tensor>| grad.map(|grad| grad.slice(-1, ..side)).transpose();
    let for_u = thin(for_u)?;
    let for_v = thin(for_v)?;
    let given = for_u.clone().or(for_v.clone()).expect("one of the two is given");
    let row = s.unsqueeze(-2)?;
    let left = VectorGradient::new(&u, for_u, &row)?;
    let right = VectorGradient::new(&v, for_v, &row)?;
    let mut diagonal = for_s;
    if u.is_complex() {
        let phases = diagonals(&left.inside)?;
        check_phases("svd", &phases.add(diagonals(&right.inside)?)?, &given)?;
        diagonal = diagonal.add(phases.div(s.mul(2)?.masked_fill(phases.eq(0)?.logical_and(s.eq(0)?)?, 1)?)?)?;
    }
    let rotation = left.inside.mul(&row)?.add(right.inside.mul(s.unsqueeze(-1)?)?)?;
    let core = over_gaps(&rotation, &s.square()?, &diagonal)?;
    match (left.outside, right.outside) {
        (Some(outside), _) => u.matmul(core)?.add(outside)?.matmul(vh),
        (_, Some(outside)) => u.matmul(core.matmul(vh)?.add(outside.adjoint()?)?),
        _ => u.matmul(core)?.matmul(vh),
    }
}

/// The gradient of one side's singular vectors, in two parts.
struct VectorGradient {
    /// The skew-Hermitian part within their span.
    inside: Tensor,
    /// The part outside it, over the singular values.
    outside: Option<Tensor>,
}

impl VectorGradient {
    fn new(vectors: &Tensor, grad: Option<Tensor>, values: &Tensor) -> Result<Self> {
        let leaves_span = grad.is_some() && vectors.size(-2)? > vectors.size(-1)?;
        let grad = or_zeros(grad, vectors)?;
        let within = vectors.adjoint()?.matmul(&grad)?;
        let outside = leaves_span.then(|| grad.sub(vectors.matmul(&within)?)?.div(values)).transpose()?;
        Ok(Self { inside: within.sub(within.adjoint()?)?, outside })
    }
}

pub(super) fn eigh([for_values, for_vectors]: [Option<Tensor>; 2], [values, vectors]: &[Tensor; 2]) -> Result<Tensor> {
    let for_values = or_zeros(for_values, values)?;
    let inverse = vectors.adjoint()?;
    let Some(for_vectors) = for_vectors else {
        return vectors.mul(for_values.unsqueeze(-2)?)?.matmul(inverse);
    };
    let within = inverse.matmul(&for_vectors)?;
    check_phases("eigh", &diagonals(&within)?, &for_vectors)?;
    vectors.matmul(over_gaps(&within.sub(within.adjoint()?)?.mul(0.5)?, values, &for_values)?)?.matmul(inverse)
}

pub(super) fn eig([for_values, for_vectors]: [Option<Tensor>; 2], [values, vectors]: &[Tensor; 2]) -> Result<Tensor> {
    let for_values = or_zeros(for_values, values)?;
    let adjoint = vectors.adjoint()?;
    let Some(for_vectors) = for_vectors else {
        return adjoint.solve(for_values.unsqueeze(-1)?.mul(&adjoint)?);
    };
    let along = diagonals(&adjoint.matmul(&for_vectors)?)?;
    check_phases("eig", &along, &for_vectors)?;
    // The vectors keep their length, so the part of the gradient that would stretch them has no effect.
    let within = adjoint.matmul(for_vectors.sub(vectors.mul(along.real()?.unsqueeze(-2)?)?)?)?;
    adjoint.solve(over_gaps(&within, &values.conj()?, &for_values)?.matmul(&adjoint)?)
}

/// The iteration that also finds vectors may find the values in another order, so each is matched with the nearest.
/// Equal values share their gradients.
pub(super) fn eigvals(g: &Tensor, a: &Tensor, values: &Tensor) -> Result<Tensor> {
    if a.is_empty() {
        return Ok(a.clone());
    }
    let eigen = a.eig()?;
    let distances = eigen.eigenvalues.detach().unsqueeze(-1)?.sub(values.detach().unsqueeze(-2)?)?.abs()?;
    let nearest = distances.eq(distances.amin(Keep(-1))?)?.to(g)?;
    let matched = nearest.mul(g.unsqueeze(-2)?)?.sum(-1)?.div(nearest.sum(-1)?)?;
    eig([Some(matched), None], &[eigen.eigenvalues, eigen.eigenvectors])
}

/// `x[i, j] / (values[j] - values[i])`, but for `diagonal` on the diagonal.
fn over_gaps(x: &Tensor, values: &Tensor, diagonal: &Tensor) -> Result<Tensor> {
    let on_diagonal = Tensor::eye(values.size(-1)?)?.to(x.device())?.eq(1)?;
    let gaps = values.unsqueeze(-2)?.sub(values.unsqueeze(-1)?)?.masked_fill(&on_diagonal, 1)?;
    on_diagonal.where_cond(diagonal.unsqueeze(-2)?, x.div(gaps)?)
}

/// Fails if the loss changes with the phases of complex vectors, as the imaginary parts of `rates` say. Those are
/// computed from the vectors' `gradient`. Under vmap they cannot be read.
fn check_phases(op: &'static str, rates: &Tensor, gradient: &Tensor) -> Result<()> {
    /// It is as loose as PyTorch's, so that rounding in a loss that ignores the phases raises no error.
    const TOLERANCE: f64 = 1e-2;
    /// Rounding grows with the gradient, which a loss scale makes large. So many epsilons of it are allowed too.
    const EPSILONS: f64 = 100.0;

    if !rates.is_complex() {
        return Ok(());
    }
    let allowed = gradient.abs()?.sum(-2)?.mul(EPSILONS * epsilon(gradient.dtype()))?.add(TOLERANCE)?;
    let depends = rates.imag()?.abs()?.gt(allowed)?.any(..)?.item().unwrap_or(false);
    ensure!(!depends, Autograd, op, "the loss depends on the phase of a complex vector, which is arbitrary");
    Ok(())
}
