//! Triangular systems of equations.

/// Which part of a matrix counts. The rest is never read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Triangle {
    /// The part above the diagonal, rather than below.
    pub upper: bool,
    /// Whether the diagonal is taken to be ones.
    pub unit: bool,
}
