//! Rotary position embeddings.

use tapegrad_tensor::{DType, Result, Tensor, bail, ensure, options};

use super::plain_constructor;
use crate::module::reported;
use crate::{Forward, Module};

options! {
    /// The options of [`RotaryEmbedding`].
    RotaryEmbeddingOptions {
        /// The ratio of the fastest rotation to the slowest, roughly.
        base: f64 = 10_000.0,
        /// Whether neighbouring features are paired, as in GPT-J, and not the two halves, as in Llama.
        interleaved: bool = false,
    }
}

/// Rotates pairs of features of `[.., T, D]` by angles that grow with the position, so that the product of a query
/// and a key depends only on their distance.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
/// let rotary = nn::RotaryEmbedding::new(8)?;
/// let queries = Tensor::randn([2, 5, 8])?; // Two heads at five positions.
/// let all = rotary.forward(&queries)?;
/// let last = rotary.forward_at(&queries.narrow(1, 4, 1)?, 4)?;
/// assert!(last.allclose_with(all.narrow(1, 4, 1)?, |o| o.atol(1e-5))?);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Module)]
pub struct RotaryEmbedding {
    dim: usize,
    base: f64,
    interleaved: bool,
}

impl RotaryEmbedding {
    plain_constructor! {
        /// Rotates the first `dim` features, an even number, and passes any others through.
        (dim: usize)
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        dim: usize,
        options: impl FnOnce(RotaryEmbeddingOptions) -> RotaryEmbeddingOptions,
    ) -> Result<Self> {
        let RotaryEmbeddingOptions { base, interleaved } = options(Default::default());
        ensure!(
            dim > 0 && dim.is_multiple_of(2),
            Argument,
            "RotaryEmbedding",
            "dim must be even and positive, not {dim}"
        );
        ensure!(base > 0.0, Argument, "RotaryEmbedding", "the base must be positive, not {base}");
        Ok(Self { dim, base, interleaved })
    }

    /// [`forward`](Forward::forward) for a sequence that starts at `position`, such as a cache's length.
    #[track_caller]
    pub fn forward_at(&self, x: &Tensor, position: usize) -> Result<Tensor> {
        let (steps, features) = match *x.shape() {
            [.., steps, features] if features >= self.dim && x.is_floating_point() => (steps, features),
            _ => bail!(
                Shape,
                "RotaryEmbedding",
                "expected floats [.., T, {} or more], not {} {:?}",
                self.dim,
                x.dtype(),
                x.shape()
            ),
        };
        // Angles are large, so they are reduced in f64 whatever the input's precision.
        let count = |end: usize| Tensor::arange_with(end, |o| o.dtype(DType::F64).device(x.device()));
        let frequencies = count(self.dim / 2)?.mul(-2.0 * self.base.ln() / self.dim as f64)?.exp()?;
        let angles = count(steps)?.add(position)?.outer(frequencies)?;
        let cos = angles.cos()?.to(x)?;
        let sin = angles.sin()?.to(x)?;

        let (pairs, pair_dim) = if self.interleaved { ([-1, 2], -1) } else { ([2, -1], -2) };
        let [a, b] = x.narrow(-1, 0, self.dim)?.unflatten(-1, pairs)?.unbind_array(pair_dim)?;
        let rotated = [a.mul(&cos)?.sub(b.mul(&sin)?)?, b.mul(&cos)?.add(a.mul(&sin)?)?];
        let rotated = Tensor::stack(rotated, pair_dim)?.flatten(-2, -1)?;
        let y = if features == self.dim { Ok(rotated) } else { Tensor::cat([rotated, x.slice(-1, self.dim..)?], -1) };
        reported(self, y)
    }
}

impl Forward for RotaryEmbedding {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.forward_at(x, 0)
    }
}
