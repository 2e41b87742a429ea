//! Scaled dot-product attention.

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
}
