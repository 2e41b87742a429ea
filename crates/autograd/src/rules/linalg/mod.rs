//! The rules of the decompositions.

mod cholesky;
pub(super) mod distance;
mod lu;
pub(super) mod matmul;
mod qr;
pub(super) mod quantized;
pub(super) mod sparse;
mod spectral;
pub(super) mod triangular;

use tapegrad_tensor::seam::{Linalg, Primitive};
use tapegrad_tensor::{Result, Tensor, bail};

use crate::tape::Kept::{In, Out};
use crate::tape::{Kept, Rule};

pub(super) fn rule(rule: Rule<'_>, op: Linalg) -> Rule<'_> {
    match op {
        Linalg::Cholesky => rule.input(0, [Out(0)], |g, [l]| cholesky::gradient(&g, l)),
        Linalg::PivotedCholesky { .. } => {
            rule.input(0, [Out(0), Out(1), Out(2)], |g, [l, order, rank]| cholesky::pivoted(&g, l, order, rank))
        }
        Linalg::Lu { .. } => rule.input(0, [Out(0), Out(1)], |g, [lu, pivots]| lu::pivoted(&g, lu, pivots)),
        Linalg::Permutation { .. } => rule.constant(),
        Linalg::Geqrf => of_outputs(rule, [Out(0), Out(1)], qr::packed),
        Linalg::Qr { .. } => of_outputs(rule, [Out(0), Out(1)], qr::gradient),
        // The gradient of the values needs the vectors, and whoever asks for the values alone ignores them.
        Linalg::Svd { columns: [0, 0] } if let [.., rows @ (1..), cols @ (1..)] = *rule.inputs[0].shape() => {
            rule.instead(Primitive::Linalg(Linalg::Svd { columns: [rows.min(cols); 2] }))
        }
        Linalg::Svd { .. } => of_outputs(rule, [Out(0), Out(1), Out(2)], spectral::svd),
        Linalg::Eigh { vectors: false } => rule.instead(Primitive::Linalg(Linalg::Eigh { vectors: true })),
        Linalg::Eigh { vectors: true } => of_outputs(rule, [Out(0), Out(1)], spectral::eigh),
        // Its rule calls ops that would link all decompositions into a program that can never run it.
        Linalg::Eig { .. } if !cfg!(feature = "spectral") => {
            rule.input(0, [], |_, []| -> Result<Tensor> { bail!(Device, "eig", "it needs the feature `spectral`") })
        }
        Linalg::Eig { vectors } => {
            let dtype = rule.inputs[0].dtype();
            if vectors {
                return of_outputs(rule, [Out(0), Out(1)], move |grads, kept| spectral::eig(grads, kept)?.to(dtype));
            }
            rule.input(0, [In(0), Out(0)], move |g, [a, values]| spectral::eigvals(&g, a, values)?.to(dtype))
        }
    }
}

/// The gradient of the one input, from those of the first `M` outputs, where `None` means zero.
fn of_outputs<const M: usize, const N: usize>(
    rule: Rule<'_>,
    kept: [Kept; N],
    gradient: impl Fn([Option<Tensor>; M], &[Tensor; N]) -> Result<Tensor> + Send + Sync + 'static,
) -> Rule<'_> {
    rule.jointly(&kept, move |step, kept| {
        let grads = std::array::from_fn(|output| step.grad(output));
        step.give(0, gradient(grads, kept.try_into().expect("as many as were kept"))?);
        Ok(())
    })
}

fn or_zeros(grad: Option<Tensor>, output: &Tensor) -> Result<Tensor> {
    grad.map_or_else(|| output.zeros_like(), Ok)
}

fn diagonals(x: &Tensor) -> Result<Tensor> {
    x.diagonal_with(|o| o.dim1(-2).dim2(-1))
}

fn strictly_lower(x: &Tensor) -> Result<Tensor> {
    x.tril_with(|o| o.diagonal(-1))
}

/// `b a⁻¹`, for the upper or the lower triangle of `a`.
fn divide_right(b: &Tensor, a: &Tensor, upper: bool) -> Result<Tensor> {
    a.solve_triangular_with(b, upper, |o| o.left(false))
}

/// The first `at` positions along `dim`, and the rest.
fn split(x: &Tensor, dim: i64, at: usize) -> Result<[Tensor; 2]> {
    Ok([x.slice(dim, ..at)?, x.slice(dim, at..)?])
}
