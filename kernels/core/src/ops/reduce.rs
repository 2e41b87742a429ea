//! Sums, products and extremes.

/// How two values become one. Integers wrap, and NaN wins an extreme. Complex numbers have no extremes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// `a + b`.
    Sum,
    /// `a * b`.
    Prod,
    /// The larger.
    Max,
    /// The smaller.
    Min,
}
