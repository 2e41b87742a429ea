//! The CPU kernels behind the decompositions and the Fourier transforms, some of which a build can leave out.

use tapegrad_cpu::{Array, Result, linalg};

use crate::seam::Linalg;

#[cfg(feature = "spectral")]
pub(super) use tapegrad_cpu::fft::fft;

pub(super) fn decompose(op: Linalg, a: &Array) -> Result<Vec<Array>> {
    Ok(match op {
        Linalg::Cholesky => vec![linalg::cholesky(a)?],
        Linalg::PivotedCholesky { tolerance } => linalg::cholesky_pivoted(a, tolerance)?.into(),
        Linalg::Lu { pivot, invertible } => linalg::lu(a, pivot, invertible)?.into(),
        Linalg::Permutation { rows } => vec![linalg::permutation(a, rows)?],
        Linalg::Geqrf => linalg::geqrf(a)?.into(),
        Linalg::Qr { complete } => linalg::qr(a, complete)?.into(),
        #[cfg(feature = "spectral")]
        Linalg::Svd { columns } => linalg::svd(a, columns)?.into(),
        #[cfg(feature = "spectral")]
        Linalg::Eigh { vectors } => linalg::eigh(a, vectors)?.into(),
        #[cfg(feature = "spectral")]
        Linalg::Eig { vectors } => linalg::eig(a, vectors)?.into(),
        #[cfg(not(feature = "spectral"))]
        Linalg::Svd { .. } | Linalg::Eigh { .. } | Linalg::Eig { .. } => left_out()?,
    })
}

#[cfg(not(feature = "spectral"))]
pub(super) fn fft(_: &Array, _: tapegrad_cpu::Transform, _: usize, _: f64) -> Result<Array> {
    left_out()
}

#[cfg(not(feature = "spectral"))]
fn left_out<T>() -> Result<T> {
    Err(tapegrad_cpu::Error::Device("tapegrad was built without its feature `spectral`".into()))
}
