//! The Cholesky factorization, and what is solved with it.

use super::Formula;
use crate::autocast::{Policy, Scope};
use crate::primitive::Linalg;
use crate::{AsTensor, Keep, Result, Tensor, ensure, options};

options! {
    /// The options of the ops that make or take a Cholesky factor.
    CholeskyOptions {
        /// Whether the factor is the upper triangular `u` with `a = uᴴ u`.
        upper: bool = false,
    }

    /// The options of [`Tensor::cholesky_pivoted_with`].
    CholeskyPivotedOptions {
        /// Whether the upper triangle is read, and the factor is upper triangular.
        upper: bool = false,
        /// Pivots up to this count as zero. The default is the side, times epsilon, times the largest diagonal element.
        tol: Option<f64>,
    }
}

/// The result of [`Tensor::cholesky_pivoted`]: `a[permutation][:, permutation] = factor factorᴴ`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CholeskyPivoted {
    /// Triangular, and zero from column `rank` on (from that row, if it is upper triangular).
    pub factor: Tensor,
    /// The order of the rows and columns, as i64 indices.
    pub permutation: Tensor,
    /// How many pivots exceeded the tolerance, as i64.
    pub rank: Tensor,
}

/// The adjoint of a Hermitian matrix, which is the same matrix with its other triangle read. So the gradient is
/// unchanged, as in PyTorch.
const MIRROR: Formula = Formula { value: |inputs| inputs[0].adjoint(), gradients: |g, _, _| Ok(vec![g.clone()]) };

/// # Cholesky factorization
impl Tensor {
    /// The lower triangular `l` with `self = l lᴴ`. Only the lower triangle is read, but the gradient is symmetric,
    /// as in PyTorch. A matrix that is not positive-definite is an error that names its place in the batch.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let factor = Tensor::new([[4.0f64, 2.0], [2.0, 10.0]])?.cholesky()?;
    /// assert_eq!(factor.to_vec::<f64>()?, [2.0, 0.0, 1.0, 3.0]);
    /// assert_eq!(Tensor::new([[6.0f64], [12.0]])?.cholesky_solve(&factor)?.to_vec::<f64>()?, [1.0, 1.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("potrf"))]
    #[track_caller]
    pub fn cholesky(&self) -> Result<Tensor> {
        self.cholesky_with(|o| o)
    }

    /// [`cholesky`](Self::cholesky) of either triangle.
    #[track_caller]
    pub fn cholesky_with(&self, options: impl FnOnce(CholeskyOptions) -> CholeskyOptions) -> Result<Tensor> {
        let op = "cholesky";
        let upper = options(Default::default()).upper;
        self.square_side(op)?;
        let lower = if upper { MIRROR.apply(op, [self.clone()])? } else { self.clone() };
        let [factor] = lower.decompose(op, Linalg::Cholesky)?;
        factor.adjoint_if(upper)
    }

    /// The Cholesky factor of a positive-semidefinite matrix, taking the largest remaining diagonal element as the
    /// next pivot. It stops at the rank, so it costs little where that is low.
    #[doc(alias("pstrf"))]
    #[track_caller]
    pub fn cholesky_pivoted(&self) -> Result<CholeskyPivoted> {
        self.cholesky_pivoted_with(|o| o)
    }

    /// [`cholesky_pivoted`](Self::cholesky_pivoted) of either triangle, or with a tolerance.
    #[track_caller]
    pub fn cholesky_pivoted_with(
        &self,
        options: impl FnOnce(CholeskyPivotedOptions) -> CholeskyPivotedOptions,
    ) -> Result<CholeskyPivoted> {
        let op = "cholesky_pivoted";
        let CholeskyPivotedOptions { upper, tol } = options(Default::default());
        self.square_side(op)?;
        let least = tol.unwrap_or(0.0);
        ensure!(least >= 0.0, Argument, op, "tol must be at least 0, but is {least}");
        let how = Linalg::PivotedCholesky { tolerance: tol };
        let [factor, permutation, rank] = self.adjoint_if(upper)?.decompose(op, how)?;
        Ok(CholeskyPivoted { factor: factor.adjoint_if(upper)?, permutation, rank })
    }

    /// The `x` with `a x = self`, where `factor` is the lower Cholesky factor of `a`. Batch dimensions broadcast.
    #[doc(alias("potrs"))]
    #[track_caller]
    pub fn cholesky_solve(&self, factor: impl AsTensor) -> Result<Tensor> {
        self.cholesky_solve_with(factor, |o| o)
    }

    /// [`cholesky_solve`](Self::cholesky_solve) with either factor.
    #[track_caller]
    pub fn cholesky_solve_with(
        &self,
        factor: impl AsTensor,
        options: impl FnOnce(CholeskyOptions) -> CholeskyOptions,
    ) -> Result<Tensor> {
        if let Some(scope) = Scope::enter(Policy::FULL, [self]) {
            return scope.cast(self)?.cholesky_solve_with(scope.cast(&factor.to_tensor()?)?, options);
        }
        let factor = factor.to_tensor()?;
        factor.check_system("cholesky_solve", self, true)?;
        let lower = factor.adjoint_if(options(Default::default()).upper)?;
        lower.adjoint()?.solve_triangular(lower.solve_triangular(self, false)?, true)
    }

    /// The inverse of the matrix whose lower Cholesky factor this is. A zero on the diagonal is an error.
    #[doc(alias("potri"))]
    #[track_caller]
    pub fn cholesky_inverse(&self) -> Result<Tensor> {
        self.cholesky_inverse_with(|o| o)
    }

    /// [`cholesky_inverse`](Self::cholesky_inverse) from either factor.
    #[track_caller]
    pub fn cholesky_inverse_with(&self, options: impl FnOnce(CholeskyOptions) -> CholeskyOptions) -> Result<Tensor> {
        if let Some(scope) = Scope::enter(Policy::FULL, [self]) {
            return scope.cast(self)?.cholesky_inverse_with(options);
        }
        let op = "cholesky_inverse";
        let upper = options(Default::default()).upper;
        let side = self.square_side(op)?;
        self.check_diagonal(op)?;
        let inverse = self.adjoint_if(upper)?.solve_triangular(self.identity(side, side)?, false)?;
        inverse.adjoint()?.matmul(&inverse)
    }

    #[track_caller]
    pub(super) fn adjoint_if(&self, condition: bool) -> Result<Tensor> {
        if condition { self.adjoint() } else { Ok(self.clone()) }
    }

    /// Fails, naming the batch element, if one of these triangular matrices is singular.
    #[track_caller]
    pub(super) fn check_diagonal(&self, op: &'static str) -> Result<()> {
        self.check_precision(op)?;
        if !self.is_empty() {
            // Factoring the smallest elements as 1 by 1 matrices checks them on their own device, and under vmap.
            let smallest = self.detach().diagonals()?.abs()?.amin(Keep(-1))?.unsqueeze(-1)?;
            let _: [Tensor; 2] = smallest.decompose(op, Linalg::Lu { pivot: true, invertible: true })?;
        }
        Ok(())
    }
}
