//! Scaled dot-product attention.

use super::random::{Distribution, Stream};

/// `softmax(scale × q kᵀ + mask) v`. A query that may see no key gives zeros.
///
/// The inputs are `q: [.., L, E]`, `k: [.., S, E]`, `v: [.., S, F]` and `mask: [.., L, S]`, with equal leading
/// dimensions, one dtype and no size of zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attention {
    /// The factor of the dot products.
    pub scale: f64,
    /// Whether query `i` sees only the keys up to `i`.
    pub causal: bool,
    /// What the weights are multiplied by.
    pub dropout: Option<Dropout>,
}

/// A dropout mask of the shape `[.., L, S]`, which is drawn again wherever a part of it is needed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dropout {
    /// A [`Distribution::Bernoulli`].
    pub distribution: Distribution,
    /// Where its draws start.
    pub stream: Stream,
}
