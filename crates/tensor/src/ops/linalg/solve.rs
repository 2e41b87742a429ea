//! Square systems and inverses. Their derivatives, of every order, reuse the one factorization.

use super::Formula;
use crate::autocast::{Policy, Scope};
use crate::primitive::Linalg;
use crate::{AsTensor, Result, Tensor, ensure, options};

options! {
    /// The options of [`Tensor::solve_with`].
    SolveOptions {
        /// Whether the system is `a x = b`, and not `x a = b`.
        left: bool = true,
    }
}

/// Square matrices with their packed LU factors, which are not tracked.
pub(super) struct Factored {
    pub(super) a: Tensor,
    pub(super) lu: Tensor,
    pub(super) order: Tensor,
}

impl Factored {
    /// Factors `a`, and also returns the pivots. A singular matrix is an error if `invertible`.
    #[track_caller]
    pub(super) fn new(op: &'static str, a: &Tensor, invertible: bool) -> Result<(Self, Tensor)> {
        a.square_side(op)?;
        let [lu, pivots] = a.detach().decompose(op, Linalg::Lu { pivot: true, invertible })?;
        Ok((Self { a: a.clone(), order: lu.row_order(op, &pivots)?, lu }, pivots))
    }

    /// Solves `a x = b`, or `aᴴ x = b` if `adjoint`.
    #[track_caller]
    pub(super) fn solve(self, op: &'static str, b: &Tensor, adjoint: bool) -> Result<Tensor> {
        let formula = if adjoint { solution::<true>() } else { solution::<false>() };
        formula.apply(op, [self.a, b.clone(), self.lu, self.order])
    }

    #[track_caller]
    pub(super) fn inverse(self, op: &'static str) -> Result<Tensor> {
        let side = self.a.square_side(op)?;
        let identity = self.a.identity(side, side)?;
        self.solve(op, &identity, false)
    }
}

/// The solution of `a x = b`, from the inputs `[a, b, lu, order]`.
fn solution<const ADJOINT: bool>() -> Formula {
    Formula {
        value: |inputs| {
            let [_, b, lu, order] = inputs else { unreachable!("the formula has four inputs") };
            lu.substitute(order, b, ADJOINT)
        },
        gradients: |g, inputs, x| {
            let [a, _, lu, order] = inputs else { unreachable!("the formula has four inputs") };
            let factored = Factored { a: a.clone(), lu: lu.clone(), order: order.clone() };
            let grad_b = factored.solve("solve", g, !ADJOINT)?;
            Ok(vec![grad_b.neg()?.matmul(x.adjoint()?)?.adjoint_if(ADJOINT)?, grad_b])
        },
    }
}

/// # Linear systems and inverses
impl Tensor {
    /// Solves the linear system `self @ x = b` for `x`. Batch dimensions broadcast. As in PyTorch, `b` counts as
    /// vectors if it has one dimension, or if its shape is this tensor's without the last size. A singular matrix is an
    /// error that names its place in the batch.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let a = Tensor::new([[2.0, 1.0], [1.0, 3.0]])?;
    /// let y = a.solve(Tensor::new([4.0, 7.0])?)?;
    /// assert!(y.allclose_with(Tensor::new([1.0, 2.0])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("gesv"))]
    #[track_caller]
    pub fn solve(&self, b: impl AsTensor) -> Result<Tensor> {
        self.solve_with(b, |o| o)
    }

    /// [`solve`](Self::solve) from either side.
    #[track_caller]
    pub fn solve_with(&self, b: impl AsTensor, options: impl FnOnce(SolveOptions) -> SolveOptions) -> Result<Tensor> {
        self.solved(&b.to_tensor()?, options(Default::default()).left)
    }

    #[track_caller]
    fn solved(&self, b: &Tensor, left: bool) -> Result<Tensor> {
        if let Some(scope) = Scope::enter(Policy::FULL, [self]) {
            return scope.cast(self)?.solved(&scope.cast(b)?, left);
        }
        if self.takes_as_vectors(b) {
            return self.solved_matrices(&b.unsqueeze(-1)?, left)?.squeeze(-1);
        }
        self.solved_matrices(b, left)
    }

    #[track_caller]
    fn solved_matrices(&self, b: &Tensor, left: bool) -> Result<Tensor> {
        self.check_system("solve", b, left)?;
        Factored::new("solve", self, true)?.0.solve("solve", &b.adjoint_if(!left)?, !left)?.adjoint_if(!left)
    }

    /// The inverse. A singular matrix is an error that names its place in the batch.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([[1.0, 2.0], [3.0, 4.0]])?.inv()?;
    /// assert!(y.allclose_with(Tensor::new([[-2.0, 1.0], [1.5, -0.5]])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("inverse"))]
    #[track_caller]
    pub fn inv(&self) -> Result<Tensor> {
        if let Some(scope) = Scope::enter(Policy::FULL, [self]) {
            return scope.cast(self)?.inv();
        }
        Factored::new("inv", self, true)?.0.inverse("inv")
    }

    /// Whether the right-hand side `b` stands for one vector per matrix.
    pub(super) fn takes_as_vectors(&self, b: &Tensor) -> bool {
        b.dim() == 1 || self.shape().split_last().is_some_and(|(_, leading)| leading == b.shape())
    }

    /// Checks the square system `self x = b`, or `x self = b` unless `left`.
    #[track_caller]
    pub(super) fn check_system(&self, op: &'static str, b: &Tensor, left: bool) -> Result<()> {
        let side = self.square_side(op)?;
        let [rows, cols] = b.sides(op)?;
        let (b_side, system) = if left { (rows, "a x = b") } else { (cols, "x a = b") };
        ensure!(b_side == side, Shape, op, "cannot solve {system} for a {:?} and b {:?}", self.shape(), b.shape());
        self.common_batch(op, b).map(drop)
    }
}
