//! What follows from the singular values that stand out from rounding: rank, pseudoinverse and least squares.

use super::{Eigen, Formula, Svd};
use crate::args::OptionalTensor;
use crate::autocast::{Policy, Scope};
use crate::primitive::Linalg;
use crate::{AsTensor, DType, Keep, Result, Tensor, ensure, options};

options! {
    /// Which singular values count as zero: those up to `max(atol, rtol * largest)`.
    RankOptions {
        /// A number, or a tensor that broadcasts with the batch. The default is 0.
        atol: OptionalTensor,
        /// A number or a tensor, like `atol`. The default is epsilon times the longer side, or 0 where `atol` is
        /// positive.
        rtol: OptionalTensor,
        /// Whether the matrix is taken to be Hermitian, with only its lower triangle read.
        hermitian: bool = false,
    }

    /// The options of [`Tensor::lstsq_with`].
    LstsqOptions {
        /// Singular values up to this share of the largest count as zero. The default is epsilon times the longer side.
        /// A negative one means epsilon.
        rcond: Option<f64>,
        /// Which results are wanted besides the solution.
        driver: LstsqDriver = LstsqDriver::Gelsy,
    }
}

/// The LAPACK routine whose results [`Tensor::lstsq_with`] returns. Results that it lacks are empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LstsqDriver {
    /// The residuals. It assumes full rank, and is the fastest.
    Gels,
    /// The rank.
    Gelsy,
    /// The residuals, the rank and the singular values.
    #[doc(alias("Gelss"))]
    Gelsd,
}

/// The result of [`Tensor::lstsq`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Lstsq {
    /// The shortest `x` that minimises the length of `a x - b`.
    pub solution: Tensor,
    /// That squared length for each column. It is empty unless every matrix is tall and of full rank.
    pub residuals: Tensor,
    /// The rank of each matrix, as i64.
    pub rank: Tensor,
    /// The singular values of each matrix. They are not tracked.
    pub singular_values: Tensor,
}

/// # Least squares
impl Tensor {
    /// How many singular values exceed the rounding error, as i64.
    #[track_caller]
    pub fn matrix_rank(&self) -> Result<Tensor> {
        self.matrix_rank_with(|o| o)
    }

    /// [`matrix_rank`](Self::matrix_rank) with tolerances.
    #[track_caller]
    pub fn matrix_rank_with(&self, options: impl FnOnce(RankOptions) -> RankOptions) -> Result<Tensor> {
        if let Some(scope) = Scope::enter(Policy::FULL, [self]) {
            return scope.cast(self)?.matrix_rank_with(options);
        }
        let op = "matrix_rank";
        let a = self.detach();
        let options = options(Default::default());
        let values = match options.hermitian {
            true => a.eigen(op, Linalg::Eigh { vectors: false }, false)?.eigenvalues,
            false => a.singular_values(op)?,
        };
        a.significant(op, &values, &options)?.sum(-1)
    }

    /// The Moore-Penrose pseudoinverse. The gradient is that at constant rank, and allows repeated singular values.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([[1.0, 1.0]])?.pinv()?;
    /// assert!(y.allclose_with(Tensor::new([[0.5], [0.5]])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("pinverse"))]
    #[track_caller]
    pub fn pinv(&self) -> Result<Tensor> {
        self.pinv_with(|o| o)
    }

    /// [`pinv`](Self::pinv) with tolerances.
    #[track_caller]
    pub fn pinv_with(&self, options: impl FnOnce(RankOptions) -> RankOptions) -> Result<Tensor> {
        if let Some(scope) = Scope::enter(Policy::FULL, [self]) {
            return scope.cast(self)?.pinv_with(options);
        }
        self.truncated("pinv", &options(Default::default()))?.pseudoinverse("pinv", self)
    }

    /// The least-squares solution of `self x = b`, for matrices of any shape and rank. `b` is taken for vectors as in
    /// [`solve`](Self::solve).
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let a = Tensor::new([[1.0], [1.0]])?;
    /// assert!(a.lstsq(Tensor::new([[1.0], [3.0]])?)?.solution.allclose_with(2.0, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("gels"))]
    #[track_caller]
    pub fn lstsq(&self, b: impl AsTensor) -> Result<Lstsq> {
        self.lstsq_with(b, |o| o)
    }

    /// [`lstsq`](Self::lstsq) with a tolerance, or with more results.
    #[track_caller]
    pub fn lstsq_with(&self, b: impl AsTensor, options: impl FnOnce(LstsqOptions) -> LstsqOptions) -> Result<Lstsq> {
        self.least_squares(&b.to_tensor()?, options(Default::default()))
    }

    #[track_caller]
    fn least_squares(&self, b: &Tensor, LstsqOptions { rcond, driver }: LstsqOptions) -> Result<Lstsq> {
        if let Some(scope) = Scope::enter(Policy::FULL, [self]) {
            return scope.cast(self)?.least_squares(&scope.cast(b)?, LstsqOptions { rcond, driver });
        }
        let op = "lstsq";
        let vectors = self.takes_as_vectors(b);
        let [rows, cols] = self.sides(op)?;
        let targets = if vectors { b.unsqueeze(-1)? } else { b.clone() };
        let fits = targets.sides(op)?[0] == rows;
        ensure!(fits, Shape, op, "cannot solve a x = b for a {:?} and b {:?}", self.shape(), b.shape());
        self.common_batch(op, &targets)?;
        let empty_result = self.empty_result(self.dtype().to_real())?;
        let mut residuals = empty_result.clone();
        let mut singular_values = empty_result;
        let mut rank = self.empty_result(DType::I64)?;
        let solution = if driver == LstsqDriver::Gels {
            self.full_rank_solution(&targets)?
        } else {
            let rtol = rcond.map(|rcond| if rcond < 0.0 { self.epsilon() } else { rcond });
            let truncated = self.truncated(op, &RankOptions::default().rtol(rtol))?;
            rank = truncated.kept.sum(-1)?;
            if driver == LstsqDriver::Gelsd {
                singular_values = truncated.svd.s.clone();
            }
            let by_inverse = truncated.pseudoinverse(op, self)?.matmul(&targets)?;
            REFINED.apply(op, [by_inverse, truncated.solve(&targets.detach())?])?
        };
        if rows > cols && driver != LstsqDriver::Gelsy && rank.eq(cols as i64)?.all(..)?.item()? {
            residuals = self.matmul(&solution)?.sub(&targets)?.abs()?.square()?.sum(-2)?;
        }
        Ok(Lstsq { solution: if vectors { solution.squeeze(-1)? } else { solution }, residuals, rank, singular_values })
    }

    #[track_caller]
    fn full_rank_solution(&self, b: &Tensor) -> Result<Tensor> {
        let [rows, cols] = self.sides("lstsq")?;
        let [q, r] = self.adjoint_if(rows < cols)?.decompose("lstsq", Linalg::Qr { complete: false })?;
        r.check_diagonal("lstsq")?;
        if rows < cols {
            return q.matmul(r.adjoint()?.solve_triangular(b, false)?);
        }
        r.solve_triangular(q.adjoint()?.matmul(b)?, true)
    }

    #[track_caller]
    fn truncated(&self, op: &'static str, options: &RankOptions) -> Result<Truncated> {
        let svd = if options.hermitian {
            let Eigen { eigenvalues, eigenvectors } = self.detach().eigen(op, Linalg::Eigh { vectors: true }, false)?;
            Svd { vh: eigenvectors.adjoint()?, u: eigenvectors, s: eigenvalues }
        } else {
            self.detach().singular(op, false)?
        };
        Ok(Truncated { kept: self.significant(op, &svd.s, options)?, svd })
    }

    /// Where the singular values or eigenvalues of this tensor exceed the tolerances.
    #[track_caller]
    fn significant(&self, op: &'static str, values: &Tensor, options: &RankOptions) -> Result<Tensor> {
        let [rows, cols] = self.sides(op)?;
        let sizes = values.abs()?;
        let atol = tolerance(op, &options.atol, values)?;
        let rtol = tolerance(op, &options.rtol, values)?;
        if rows.min(cols) == 0 {
            return sizes.gt(0);
        }
        let atol = atol.map_or_else(|| Tensor::zeros_with((), |o| o.like(values)), Ok)?;
        let rtol = match rtol {
            Some(rtol) => rtol,
            None => atol.le(0)?.to(values.dtype())?.mul(self.epsilon() * rows.max(cols) as f64)?,
        };
        sizes.gt(sizes.amax(Keep(-1))?.mul(rtol)?.maximum(atol)?)
    }
}

/// An untracked decomposition of a matrix, with eigenvalues for singular values if that is Hermitian.
struct Truncated {
    svd: Svd,
    /// Which of the values count.
    kept: Tensor,
}

impl Truncated {
    /// The pseudoinverse, with a gradient for `a`, which is the matrix that was decomposed.
    #[track_caller]
    fn pseudoinverse(&self, op: &'static str, a: &Tensor) -> Result<Tensor> {
        PSEUDOINVERSE.apply(op, [a.clone(), self.expand(&self.svd.u.adjoint()?)?])
    }

    /// The pseudoinverse times `b`. Taking its factors one by one keeps the residual small. In the product of the
    /// whole, the rounding of its large elements would not cancel.
    #[track_caller]
    fn solve(&self, b: &Tensor) -> Result<Tensor> {
        self.expand(&self.svd.u.adjoint()?.matmul(b)?)
    }

    /// `v diag(s)⁺ x`.
    #[track_caller]
    fn expand(&self, x: &Tensor) -> Result<Tensor> {
        let quotients = x.div(self.svd.s.unsqueeze(-1)?)?;
        self.svd.vh.adjoint()?.matmul(self.kept.unsqueeze(-1)?.where_cond(quotients, 0)?)
    }
}

/// The second of two results of one formula, which is the more accurate, with the derivatives of the first.
const REFINED: Formula = Formula { value: |inputs| Ok(inputs[1].clone()), gradients: |g, _, _| Ok(vec![g.clone()]) };

/// A tolerance, lined up with `values`.
#[track_caller]
fn tolerance(op: &'static str, given: &OptionalTensor, values: &Tensor) -> Result<Option<Tensor>> {
    let Some(given) = given.get()? else { return Ok(None) };
    ensure!(!given.is_complex(), DType, op, "a tolerance must be real, but is {}", given.dtype());
    Ok(Some(given.detach().to(values)?.unsqueeze(-1)?))
}

/// From `[a, p]`, where `p` is the value. The gradient is `-pᴴ g pᴴ + (1 - a p) gᴴ p pᴴ + pᴴ p gᴴ (1 - p a)`, here
/// grouped so that every square intermediate has the shorter side.
const PSEUDOINVERSE: Formula = Formula {
    value: |inputs| Ok(inputs[1].clone()),
    gradients: |g, inputs, p| {
        let tall = p.size(-1)? > p.size(-2)?;
        let a = inputs[0].adjoint_if(tall)?;
        let p = p.adjoint_if(tall)?;
        let gh = g.adjoint_if(!tall)?;
        let k = gh.matmul(&p)?;
        let ph = p.adjoint()?;
        let left = k.sub(k.adjoint()?)?.sub(a.matmul(&p)?.matmul(&k)?)?.matmul(&ph)?;
        Ok(vec![left.add(ph.matmul(&p)?.matmul(gh.sub(k.matmul(&a)?)?)?)?.adjoint_if(tall)?])
    },
};
