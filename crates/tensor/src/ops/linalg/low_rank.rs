//! Leading singular vectors from a random sketch, by the subspace iteration of Halko, Martinsson and Tropp.

use super::Svd;
use crate::args::OptionalTensor;
use crate::autocast::{Policy, Scope};
use crate::{Generator, Keep, Result, Tensor, ensure, options};

options! {
    /// The options of [`Tensor::svd_lowrank_with`].
    SvdLowrankOptions {
        /// How many singular values to find, at most: a few more than are needed makes those accurate.
        q: i64 = 6,
        /// How many passes refine the sketch.
        niter: i64 = 2,
        /// Subtracted from the matrices first, with broadcasting: PyTorch's `M`.
        mean: OptionalTensor,
        /// The source of the sketch. The default is the thread's generator.
        generator: Option<Generator>,
    }

    /// The options of [`Tensor::pca_lowrank_with`].
    PcaLowrankOptions {
        /// How many components to find. The default is 6, or the shorter side if that is less.
        q: Option<i64>,
        /// Whether the mean of each column is subtracted first.
        center: bool = true,
        /// How many passes refine the sketch.
        niter: i64 = 2,
        /// The source of the sketch. The default is the thread's generator.
        generator: Option<Generator>,
    }
}

/// An approximation `u diag(s) vᴴ` of low rank.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LowRank {
    /// The left singular vectors, as columns.
    pub u: Tensor,
    /// The singular values, descending.
    pub s: Tensor,
    /// The right singular vectors, as columns: the principal directions.
    pub v: Tensor,
}

/// # Low-rank approximations
impl Tensor {
    /// A randomised approximation of the leading singular values and vectors, at the cost of a few thin products.
    #[track_caller]
    pub fn svd_lowrank(&self) -> Result<LowRank> {
        self.svd_lowrank_with(|o| o)
    }

    /// [`svd_lowrank`](Self::svd_lowrank) of a given rank or accuracy.
    #[track_caller]
    pub fn svd_lowrank_with(&self, options: impl FnOnce(SvdLowrankOptions) -> SvdLowrankOptions) -> Result<LowRank> {
        self.sketched("svd_lowrank", options(Default::default()))
    }

    /// The principal components of samples that are rows: the [`svd_lowrank`](Self::svd_lowrank) of the centred data.
    #[track_caller]
    pub fn pca_lowrank(&self) -> Result<LowRank> {
        self.pca_lowrank_with(|o| o)
    }

    /// [`pca_lowrank`](Self::pca_lowrank) of a given rank or accuracy.
    #[track_caller]
    pub fn pca_lowrank_with(&self, options: impl FnOnce(PcaLowrankOptions) -> PcaLowrankOptions) -> Result<LowRank> {
        if let Some(scope) = Scope::enter(Policy::FULL, [self]) {
            return scope.cast(self)?.pca_lowrank_with(options);
        }
        let op = "pca_lowrank";
        let PcaLowrankOptions { q, center, niter, generator } = options(Default::default());
        let [rows, cols] = self.sides(op)?;
        let most = rows.min(cols) as i64;
        let defaults = SvdLowrankOptions::default();
        let q = q.unwrap_or(defaults.q.min(most));
        ensure!(q <= most, Argument, op, "q is {q}, but matrices {:?} have only {most} components", self.shape());
        self.check_precision(op)?;
        let mean = if center { Some(self.mean(Keep(-2))?) } else { None };
        self.sketched(op, SvdLowrankOptions { q, niter, generator, ..defaults.mean(mean) })
    }

    #[track_caller]
    fn sketched(&self, op: &'static str, options: SvdLowrankOptions) -> Result<LowRank> {
        if let Some(scope) = Scope::enter(Policy::FULL, [self]) {
            return scope.cast(self)?.sketched(op, options);
        }
        let SvdLowrankOptions { q, niter, mean, generator } = options;
        ensure!(q >= 0 && niter >= 0, Argument, op, "q and niter must not be negative, but are {q} and {niter}");
        let [rows, cols] = self.sides(op)?;
        self.check_precision(op)?;
        let a = match mean.get()? {
            Some(mean) => self.sub(mean)?,
            None => self.clone(),
        };
        // The sketch multiplies the shorter side.
        let wide = rows < cols;
        let side = rows.min(cols);
        let tall = a.adjoint_if(wide)?;
        let flat = a.adjoint_if(!wide)?;
        let sketch = Tensor::randn_with((side, q.min(side as i64)), |o| o.like(&a).generator(generator))?;
        let mut basis = tall.matmul(sketch)?.qr()?.q;
        for _ in 0..niter {
            basis = tall.matmul(flat.matmul(basis)?.qr()?.q)?.qr()?.q;
        }
        let Svd { u, s, vh } = basis.adjoint()?.matmul(&tall)?.singular(op, false)?;
        let long = basis.matmul(u)?;
        let short = vh.adjoint()?;
        Ok(if wide { LowRank { u: short, s, v: long } } else { LowRank { u: long, s, v: short } })
    }
}
