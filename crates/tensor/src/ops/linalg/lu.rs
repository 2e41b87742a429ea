//! The LU factorization.

use crate::autocast::{Policy, Scope};
use crate::call::apply;
use crate::primitive::Linalg;
use crate::{AsTensor, DType, Result, Tensor, ensure, options};

options! {
    /// The options of [`Tensor::lu_with`] and [`Tensor::lu_factor_with`].
    LuOptions {
        /// Whether rows are exchanged. Without that, the factors may be inaccurate or may not exist.
        pivot: bool = true,
    }

    /// The options of [`Tensor::lu_unpack_with`].
    LuUnpackOptions {
        /// Whether `l` and `u` are wanted. If not, they are empty.
        unpack_data: bool = true,
        /// Whether `p` is wanted. If not, it is empty.
        unpack_pivots: bool = true,
    }

    /// The options of [`Tensor::lu_solve_with`].
    LuSolveOptions {
        /// Whether the system is `a x = b`, and not `x a = b`.
        left: bool = true,
        /// Whether the adjoint of `a` takes its place.
        adjoint: bool = false,
    }
}

/// The factors of `a = p l u`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Lu {
    /// A permutation matrix. It is empty if there was no pivoting.
    pub p: Tensor,
    /// Lower triangular, with ones on the diagonal.
    pub l: Tensor,
    /// Upper triangular.
    pub u: Tensor,
}

/// The factors of `a = p l u`, packed as by LAPACK.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LuFactor {
    /// `l` below the diagonal, and `u` on and above it.
    pub lu: Tensor,
    /// As i32, counting from 1: step `i` exchanged row `i` with row `pivots[i] - 1`.
    pub pivots: Tensor,
}

/// The result of [`Tensor::lu_factor_ex`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LuFactorEx {
    /// `l` below the diagonal, and `u` on and above it.
    pub lu: Tensor,
    /// As in [`LuFactor`].
    pub pivots: Tensor,
    /// For each matrix, as i32: 0 if it has full rank, or else the first zero on the diagonal of `u`, counting from 1.
    pub info: Tensor,
}

/// # LU factorization
impl Tensor {
    /// The LU factorization with partial pivoting of matrices of any shape, singular ones too.
    #[track_caller]
    pub fn lu(&self) -> Result<Lu> {
        self.lu_with(|o| o)
    }

    /// [`lu`](Self::lu), with or without pivoting.
    #[track_caller]
    pub fn lu_with(&self, options: impl FnOnce(LuOptions) -> LuOptions) -> Result<Lu> {
        let pivot = options(Default::default()).pivot;
        let [lu, pivots] = self.decompose("lu", Linalg::Lu { pivot, invertible: false })?;
        lu.lu_unpack_with(pivots, |o| o.unpack_pivots(pivot))
    }

    /// The packed LU factorization, for [`lu_solve`](Self::lu_solve). A singular matrix is an error.
    #[doc(alias("btrifact", "getrf"))]
    #[track_caller]
    pub fn lu_factor(&self) -> Result<LuFactor> {
        self.lu_factor_with(|o| o)
    }

    /// [`lu_factor`](Self::lu_factor), with or without pivoting.
    #[track_caller]
    pub fn lu_factor_with(&self, options: impl FnOnce(LuOptions) -> LuOptions) -> Result<LuFactor> {
        let pivot = options(Default::default()).pivot;
        let [lu, pivots] = self.decompose("lu_factor", Linalg::Lu { pivot, invertible: true })?;
        Ok(LuFactor { lu, pivots })
    }

    /// [`lu_factor`](Self::lu_factor) that reports each singular matrix of a batch, and does not fail.
    #[track_caller]
    pub fn lu_factor_ex(&self) -> Result<LuFactorEx> {
        let [lu, pivots] = self.decompose("lu_factor_ex", Linalg::Lu { pivot: true, invertible: false })?;
        let is_zero = lu.detach().diagonals()?.eq(0)?;
        let before_first_zero = is_zero.cumsum(-1)?.eq(0)?.sum(-1)?;
        let info = is_zero.any(-1)?.where_cond(before_first_zero.add(1)?, 0)?.to(DType::I32)?;
        Ok(LuFactorEx { lu, pivots, info })
    }

    /// The three matrices that [`lu_factor`](Self::lu_factor) packed into this tensor and `pivots`.
    #[track_caller]
    pub fn lu_unpack(&self, pivots: impl AsTensor) -> Result<Lu> {
        self.lu_unpack_with(pivots, |o| o)
    }

    /// [`lu_unpack`](Self::lu_unpack) of only some of the three matrices.
    #[track_caller]
    pub fn lu_unpack_with(
        &self,
        pivots: impl AsTensor,
        options: impl FnOnce(LuUnpackOptions) -> LuUnpackOptions,
    ) -> Result<Lu> {
        self.unpacked(&pivots.to_tensor()?, options(Default::default()))
    }

    #[track_caller]
    fn unpacked(&self, pivots: &Tensor, options: LuUnpackOptions) -> Result<Lu> {
        let op = "lu_unpack";
        let empty_result = self.empty_result(self.dtype())?;
        let [rows, cols] = self.sides(op)?;
        let mut factors = Lu { p: empty_result.clone(), l: empty_result.clone(), u: empty_result };
        if options.unpack_pivots {
            let positions = Tensor::arange(rows as i64)?.to(self.device())?.unsqueeze(-1)?;
            factors.p = self.row_order(op, pivots)?.unsqueeze(-2)?.eq(positions)?.to(self.dtype())?;
        }
        if options.unpack_data {
            let side = rows.min(cols);
            factors.l = self.narrow(-1, 0, side)?.strictly_lower()?.add(self.identity(rows, side)?)?;
            factors.u = self.narrow(-2, 0, side)?.triu()?;
        }
        Ok(factors)
    }

    /// The `x` with `a x = b`, where this tensor and `pivots` are the [`lu_factor`](Self::lu_factor) of `a`.
    #[doc(alias("btrisolve", "getrs"))]
    #[track_caller]
    pub fn lu_solve(&self, pivots: impl AsTensor, b: impl AsTensor) -> Result<Tensor> {
        self.lu_solve_with(pivots, b, |o| o)
    }

    /// [`lu_solve`](Self::lu_solve) from either side, or with the adjoint.
    #[track_caller]
    pub fn lu_solve_with(
        &self,
        pivots: impl AsTensor,
        b: impl AsTensor,
        options: impl FnOnce(LuSolveOptions) -> LuSolveOptions,
    ) -> Result<Tensor> {
        if let Some(scope) = Scope::enter(Policy::FULL, [self]) {
            return scope.cast(self)?.lu_solve_with(pivots, scope.cast(&b.to_tensor()?)?, options);
        }
        let op = "lu_solve";
        let b = b.to_tensor()?;
        let LuSolveOptions { left, adjoint } = options(Default::default());
        self.check_system(op, &b, left)?;
        let order = self.row_order(op, &pivots.to_tensor()?)?;
        self.substitute(&order, &b.adjoint_if(!left)?, adjoint == left)?.adjoint_if(!left)
    }

    /// For packed factors of `a`, the indices with `a[order] = l u`.
    #[track_caller]
    pub(super) fn row_order(&self, op: &'static str, pivots: &Tensor) -> Result<Tensor> {
        let [rows, cols] = self.sides(op)?;
        let dtype = pivots.dtype();
        let shape = pivots.shape();
        let expected = [self.batch(), &[rows.min(cols)]].concat();
        ensure!(dtype.is_integer(), DType, op, "the pivots must be integers, but are {dtype}");
        ensure!(shape == expected, Shape, op, "factors {:?} need pivots {expected:?}, not {shape:?}", self.shape());
        apply(op, Linalg::Permutation { rows }, [pivots.clone()])
    }

    /// For packed factors of `a`, solves `a x = b`, or `aᴴ x = b` if `adjoint`.
    #[track_caller]
    pub(super) fn substitute(&self, order: &Tensor, b: &Tensor, adjoint: bool) -> Result<Tensor> {
        let shape = [&self.common_batch("solve", b)?[..], &b.sides("solve")?].concat();
        let order = order.unsqueeze(-1)?.expand(&shape)?;
        if adjoint {
            let factors = self.adjoint()?;
            let x =
                factors.solve_triangular_with(factors.solve_triangular(b, false)?, true, |o| o.unitriangular(true))?;
            x.zeros_like()?.scatter(-2, order, x)
        } else {
            let b = b.expand(&shape)?.gather(-2, order)?;
            self.solve_triangular(self.solve_triangular_with(b, false, |o| o.unitriangular(true))?, true)
        }
    }
}
