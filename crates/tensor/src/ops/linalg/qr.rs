//! The QR factorization, and products of Householder reflectors.

use crate::autocast::{Policy, Scope};
use crate::primitive::Linalg;
use crate::{AsTensor, Result, Tensor, ensure, options};

options! {
    /// The options of [`Tensor::qr_with`].
    QrOptions {
        /// Which factors are wanted.
        mode: QrMode = QrMode::Reduced,
    }

    /// The options of [`Tensor::ormqr_with`].
    OrmqrOptions {
        /// Whether `q` is the left factor of the product.
        left: bool = true,
        /// Whether the adjoint of `q` takes its place.
        transpose: bool = false,
    }
}

/// Which factors of an `m` by `n` matrix [`Tensor::qr_with`] returns. `k` is the smaller of `m` and `n`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QrMode {
    /// `q` is `m` by `k`, and `r` is `k` by `n`.
    Reduced,
    /// `q` is `m` by `m`, and `r` is `m` by `n`. The columns that this adds to `q` have no gradient.
    Complete,
    /// `q` is empty, and `r` is `k` by `n`.
    R,
}

/// The factors of `a = q r`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Qr {
    /// Has orthonormal columns.
    pub q: Tensor,
    /// Upper triangular, with a real diagonal of either sign.
    pub r: Tensor,
}

/// The factors of `q r`, packed as by LAPACK: `q` is the product of the reflectors `1 - tau[j] vⱼ vⱼᴴ`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Geqrf {
    /// `r` on and above the diagonal. Column `j` holds `vⱼ` below it; the rest of `vⱼ` is zeros and then a one.
    pub a: Tensor,
    /// The factor of each reflector.
    pub tau: Tensor,
}

/// # QR factorization
impl Tensor {
    /// The reduced QR factorization. The gradient needs the first `min(m, n)` columns to be independent.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let a = Tensor::new([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])?;
    /// let Qr { q, r, .. } = a.qr()?;
    /// assert!(q.matmul(r)?.allclose(&a)?);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn qr(&self) -> Result<Qr> {
        self.qr_with(|o| o)
    }

    /// [`qr`](Self::qr) in any mode.
    #[track_caller]
    pub fn qr_with(&self, options: impl FnOnce(QrOptions) -> QrOptions) -> Result<Qr> {
        let mode = options(Default::default()).mode;
        let [q, r] = self.decompose("qr", Linalg::Qr { complete: mode == QrMode::Complete })?;
        Ok(Qr { q: if mode == QrMode::R { self.empty_result(self.dtype())? } else { q }, r })
    }

    /// The QR factorization with `q` left as reflectors, for [`ormqr`](Self::ormqr) and
    /// [`householder_product`](Self::householder_product).
    #[track_caller]
    pub fn geqrf(&self) -> Result<Geqrf> {
        let [a, tau] = self.decompose("geqrf", Linalg::Geqrf)?;
        Ok(Geqrf { a, tau })
    }

    /// The first columns, as many as this tensor has, of the `q` that [`geqrf`](Self::geqrf) packed into it and `tau`.
    #[doc(alias("orgqr"))]
    #[track_caller]
    pub fn householder_product(&self, tau: impl AsTensor) -> Result<Tensor> {
        let op = "householder_product";
        let [rows, cols] = self.sides(op)?;
        ensure!(rows >= cols, Shape, op, "expected no more columns than rows, but the shape is {:?}", self.shape());
        self.reflect(op, &tau.to_tensor()?, &self.identity(rows, cols)?, false)
    }

    /// `q other`, for the square `q` that [`geqrf`](Self::geqrf) packed into this tensor and `tau`. It is never formed.
    #[track_caller]
    pub fn ormqr(&self, tau: impl AsTensor, other: impl AsTensor) -> Result<Tensor> {
        self.ormqr_with(tau, other, |o| o)
    }

    /// [`ormqr`](Self::ormqr) from either side, or with the adjoint.
    #[track_caller]
    pub fn ormqr_with(
        &self,
        tau: impl AsTensor,
        other: impl AsTensor,
        options: impl FnOnce(OrmqrOptions) -> OrmqrOptions,
    ) -> Result<Tensor> {
        let op = "ormqr";
        let other = other.to_tensor()?;
        let OrmqrOptions { left, transpose } = options(Default::default());
        let own = self.shape();
        let others = other.shape();
        let fits = self.sides(op)?[0] == other.sides(op)?[usize::from(!left)];
        ensure!(fits, Shape, op, "reflectors {own:?} do not fit {others:?} with left = {left}");
        self.reflect(op, &tau.to_tensor()?, &other.adjoint_if(!left)?, transpose == left)?.adjoint_if(!left)
    }

    /// `q x` or `qᴴ x`. With the vectors as the columns of `v`, and `d = diag(tau)`, the product of all reflectors is
    /// `q = 1 - v (1 + d s)⁻¹ d vᴴ`, where `s` is what lies above the diagonal of `vᴴ v`.
    #[track_caller]
    fn reflect(&self, op: &'static str, tau: &Tensor, x: &Tensor, adjoint: bool) -> Result<Tensor> {
        if let Some(scope) = Scope::enter(Policy::FULL, [self]) {
            return scope.cast(self)?.reflect(op, &scope.cast(tau)?, &scope.cast(x)?, adjoint);
        }
        let [rows, cols] = self.sides(op)?;
        let own = self.shape();
        let given = tau.shape();
        let fits = given.split_last().is_some_and(|(&count, batch)| batch == self.batch() && count <= rows.min(cols));
        ensure!(fits, Shape, op, "reflectors {own:?} do not fit tau {given:?}");
        let count = tau.size(-1)?;
        let tau = tau.unsqueeze(-1)?;
        self.common_batch(op, &tau)?;
        self.common_batch(op, x)?;
        let v = self.narrow(-1, 0, count)?.strictly_lower()?.add(self.identity(rows, count)?)?;
        let project = v.adjoint()?;
        let tau = if adjoint { tau.conj()? } else { tau };
        let coupling = project.matmul(&v)?.mul(&tau)?;
        let weights = project.matmul(x)?.mul(&tau)?;
        x.sub(v.matmul(coupling.solve_triangular_with(weights, !adjoint, |o| o.unitriangular(true))?)?)
    }
}
