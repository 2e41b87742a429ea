//! Fourier transforms.

/// Which Fourier transform to compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transform {
    /// `n` complex values to their spectrum.
    Forward,
    /// A spectrum to `n` complex values.
    Inverse,
    /// `n` real values to the first `n / 2 + 1` of their spectrum.
    RealForward,
    /// The first `n / 2 + 1` values of a Hermitian spectrum to `n` real values.
    RealInverse,
}
