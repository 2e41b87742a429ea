//! Running totals and extremes along one dimension.

/// What each position holds of the elements up to and including it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// Their sum.
    Sum,
    /// Their product.
    Prod,
    /// The logarithm of the sum of their exponentials. Not for integers.
    LogSumExp,
    /// The position of the largest, as `i64`: the last of equals, and NaN beats every number.
    ArgMax,
    /// The position of the smallest, likewise.
    ArgMin,
}
