//! Singular values and eigenvalues.
//!
//! A matrix with a NaN or an infinity is an error. Vectors are unique only up to a sign or a phase, so a loss must not
//! depend on that, and their gradients are not finite where values repeat.

use crate::primitive::Linalg;
use crate::{Result, Tensor, options};

options! {
    /// The options of [`Tensor::svd_with`].
    SvdOptions {
        /// Whether `u` and `vh` are square. The vectors that this adds are an arbitrary basis, and count as constants.
        full_matrices: bool = true,
    }

    /// The options of [`Tensor::eigh_with`] and [`Tensor::eigvalsh_with`].
    EighOptions {
        /// Whether the upper triangle is read, and not the lower: PyTorch's `UPLO="U"`.
        upper: bool = false,
    }
}

/// The factors of `a = u diag(s) vh`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Svd {
    /// The left singular vectors, as columns.
    pub u: Tensor,
    /// The singular values: real and descending.
    pub s: Tensor,
    /// The conjugates of the right singular vectors, as rows.
    pub vh: Tensor,
}

/// Eigenvalues with their eigenvectors: `a eigenvectors = eigenvectors diag(eigenvalues)`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Eigen {
    /// One per column of the vectors.
    pub eigenvalues: Tensor,
    /// Columns of length 1.
    pub eigenvectors: Tensor,
}

/// # Singular values and eigenvalues
impl Tensor {
    /// The singular value decomposition, with square `u` and `vh`. The vectors are unique only up to a sign or a
    /// phase, and their gradients are not finite where singular values repeat. NaN or infinity is an error.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let a = Tensor::new([[1.0, 2.0], [3.0, 4.0]])?;
    /// let Svd { u, s, vh, .. } = a.svd()?;
    /// assert!(u.matmul(s.diag()?)?.matmul(vh)?.allclose(&a)?);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn svd(&self) -> Result<Svd> {
        self.svd_with(|o| o)
    }

    /// [`svd`](Self::svd), full or thin.
    #[track_caller]
    pub fn svd_with(&self, options: impl FnOnce(SvdOptions) -> SvdOptions) -> Result<Svd> {
        self.singular("svd", options(Default::default()).full_matrices)
    }

    #[track_caller]
    pub(super) fn singular(&self, op: &'static str, full: bool) -> Result<Svd> {
        let [rows, cols] = self.sides(op)?;
        let [u, s, v] =
            self.decompose(op, Linalg::Svd { columns: if full { [rows, cols] } else { [rows.min(cols); 2] } })?;
        Ok(Svd { u, s, vh: v.adjoint()? })
    }

    /// The singular values, descending. Their gradient is always finite. It needs the vectors, so a recorded call costs
    /// as much as a thin [`svd`](Self::svd).
    #[track_caller]
    pub fn svdvals(&self) -> Result<Tensor> {
        self.singular_values("svdvals")
    }

    #[track_caller]
    pub(super) fn singular_values(&self, op: &'static str) -> Result<Tensor> {
        let [_, values] = self.decompose(op, Linalg::Svd { columns: [0, 0] })?;
        Ok(values)
    }

    /// The real, ascending eigenvalues and the orthonormal eigenvectors of a Hermitian matrix. Only the lower triangle
    /// is read, but the gradient is symmetric, as in PyTorch. The remarks on [`svd`](Self::svd) hold here too.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let eigen = Tensor::new([[2.0, 1.0], [1.0, 2.0]])?.eigh()?;
    /// assert!(eigen.eigenvalues.allclose(Tensor::new([1.0, 3.0])?)?);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("symeig"))]
    #[track_caller]
    pub fn eigh(&self) -> Result<Eigen> {
        self.eigh_with(|o| o)
    }

    /// [`eigh`](Self::eigh) of either triangle.
    #[track_caller]
    pub fn eigh_with(&self, options: impl FnOnce(EighOptions) -> EighOptions) -> Result<Eigen> {
        self.eigen("eigh", Linalg::Eigh { vectors: true }, options(Default::default()).upper)
    }

    /// The eigenvalues of [`eigh`](Self::eigh) alone. A recorded call computes the vectors too, for the gradient.
    #[track_caller]
    pub fn eigvalsh(&self) -> Result<Tensor> {
        self.eigvalsh_with(|o| o)
    }

    /// [`eigvalsh`](Self::eigvalsh) of either triangle.
    #[track_caller]
    pub fn eigvalsh_with(&self, options: impl FnOnce(EighOptions) -> EighOptions) -> Result<Tensor> {
        Ok(self.eigen("eigvalsh", Linalg::Eigh { vectors: false }, options(Default::default()).upper)?.eigenvalues)
    }

    /// The eigenvalues, in no set order, and the eigenvectors of any square matrix. Both are complex even if it is
    /// real. The remarks on [`svd`](Self::svd) hold here too.
    #[track_caller]
    pub fn eig(&self) -> Result<Eigen> {
        self.eigen("eig", Linalg::Eig { vectors: true }, false)
    }

    /// The eigenvalues of [`eig`](Self::eig) alone.
    #[track_caller]
    pub fn eigvals(&self) -> Result<Tensor> {
        Ok(self.eigen("eigvals", Linalg::Eig { vectors: false }, false)?.eigenvalues)
    }

    #[track_caller]
    pub(super) fn eigen(&self, op: &'static str, how: Linalg, upper: bool) -> Result<Eigen> {
        self.square_side(op)?;
        let [eigenvalues, eigenvectors] = self.adjoint_if(upper)?.decompose(op, how)?;
        Ok(Eigen { eigenvalues, eigenvectors })
    }
}
