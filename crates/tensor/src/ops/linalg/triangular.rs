//! Triangular systems of equations.

use tapegrad_core::broadcast;
use tapegrad_core::ops::triangular::Triangle;

use super::matmul::check_dtypes;
use crate::autocast::{Policy, Scope};
use crate::call::apply;
use crate::primitive::TriangularOp;
use crate::{AsTensor, Result, Tensor, ensure, options};

options! {
    /// The options of [`Tensor::triangular_solve_with`].
    TriangularSolveOptions {
        /// Whether the matrix's upper triangle is used, rather than its lower one.
        upper: bool = true,
        /// Whether that triangle is transposed, without conjugation.
        transpose: bool = false,
        /// Whether the diagonal is taken to be ones.
        unitriangular: bool = false,
    }

    /// The options of [`Tensor::solve_triangular_with`].
    SolveTriangularOptions {
        /// Whether to solve `self @ x == b`, rather than `x @ self == b`.
        left: bool = true,
        /// Whether the diagonal is taken to be ones.
        unitriangular: bool = false,
    }
}

/// # Triangular systems
impl Tensor {
    /// The `x` with `a @ x == self`, where only the upper triangle of `a` is read.
    ///
    /// `a` is `[.., n, n]`, `self` is `[.., n, k]`, and their leading dimensions broadcast. A zero on the diagonal
    /// gives infinities or NaNs.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let a = Tensor::new([[2.0, 1.0], [0.0, 4.0]])?;
    /// let b = Tensor::new([[4.0], [8.0]])?;
    /// assert_eq!(b.triangular_solve(&a)?.to_vec::<f64>()?, [1.0, 2.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("trtrs", "triangular_solve_x"))]
    #[track_caller]
    pub fn triangular_solve(&self, a: impl AsTensor) -> Result<Tensor> {
        self.triangular_solve_with(a, |o| o)
    }

    /// [`triangular_solve`](Self::triangular_solve) with the lower triangle, the transpose or a unit diagonal.
    #[track_caller]
    pub fn triangular_solve_with(
        &self,
        a: impl AsTensor,
        options: impl FnOnce(TriangularSolveOptions) -> TriangularSolveOptions,
    ) -> Result<Tensor> {
        let TriangularSolveOptions { upper, transpose, unitriangular: unit } = options(Default::default());
        solve("triangular_solve", &a.to_tensor()?, self, Triangle { upper, unit }, [transpose, false])
    }

    /// The `x` with `self @ x == b`, where only the upper or the lower triangle of `self` is read. It is
    /// [`triangular_solve`](Self::triangular_solve) with the operands in the order of the equation.
    #[track_caller]
    pub fn solve_triangular(&self, b: impl AsTensor, upper: bool) -> Result<Tensor> {
        self.solve_triangular_with(b, upper, |o| o)
    }

    /// [`solve_triangular`](Self::solve_triangular) from the right, or with a unit diagonal.
    #[track_caller]
    pub fn solve_triangular_with(
        &self,
        b: impl AsTensor,
        upper: bool,
        options: impl FnOnce(SolveTriangularOptions) -> SolveTriangularOptions,
    ) -> Result<Tensor> {
        let SolveTriangularOptions { left, unitriangular: unit } = options(Default::default());
        solve("solve_triangular", self, &b.to_tensor()?, Triangle { upper, unit }, [!left, !left])
    }
}

/// Solves for `x`, after transposing `a`, and both `b` and `x`, as the flags say.
#[track_caller]
fn solve(op: &'static str, a: &Tensor, b: &Tensor, triangle: Triangle, [flip_a, flip_b]: [bool; 2]) -> Result<Tensor> {
    if let Some(scope) = Scope::enter(Policy::FULL, [a]) {
        return solve(op, &scope.cast(a)?, &scope.cast(b)?, triangle, [flip_a, flip_b]);
    }
    let matrix = a.shape();
    let sides = b.shape();
    let problem = format_args!("cannot solve with the matrix {matrix:?} for {sides:?}");
    ensure!(matrix.len() >= 2 && sides.len() >= 2, Shape, op, "{problem}: each needs two dimensions");
    let (a_batch, square) = matrix.split_at(matrix.len() - 2);
    let (b_batch, last) = sides.split_at(sides.len() - 2);
    ensure!(square[0] == square[1], Shape, op, "{problem}: the matrix is not square");
    let n = square[0];
    let found = last[usize::from(flip_b)];
    ensure!(n == found, Shape, op, "{problem}: {n} is not {found}");
    ensure!(broadcast([a_batch, b_batch]).is_some(), Shape, op, "{problem}: the batches do not broadcast");
    check_dtypes(op, a, [b])?;
    ensure!(a.dtype().is_inexact(), DType, op, "it is not defined for {}", a.dtype());

    let a = if flip_a { a.matrix_transpose()? } else { a.clone() };
    let b = if flip_b { b.matrix_transpose()? } else { b.clone() };
    let x = apply(op, TriangularOp::Solve(Triangle { upper: triangle.upper != flip_a, ..triangle }), [a, b])?;
    if flip_b { x.matrix_transpose() } else { Ok(x) }
}
