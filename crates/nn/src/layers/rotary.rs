//! Rotary position embeddings.

use std::f64::consts::TAU;
use std::sync::{Arc, Mutex, PoisonError};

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
        /// How the rotations are slowed, for sequences longer than those of the first training.
        scaling: RotaryScaling = RotaryScaling::None,
    }
}

/// Far more than any head has. A damaged configuration must not ask for a table of frequencies that fills the memory.
const MOST_FEATURES: usize = 1 << 16;
/// The positions whose angles are kept between calls. With heads of 128 features that takes at most 24 MiB.
const MOST_KEPT: usize = 1 << 15;

/// A way to slow the rotations of a [`RotaryEmbedding`], as `rope_scaling` in `transformers` names it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum RotaryScaling {
    /// They are as they were in the first training.
    None,
    /// All are slowed alike.
    Linear {
        /// By how many times.
        factor: f64,
    },
    /// As in Llama 3.1: the slow ones are slowed, the fast ones are kept, and those between are blended.
    Llama3 {
        /// By how many times.
        factor: f64,
        /// A pair that turns fewer times than this in the trained length is slow.
        low_freq_factor: f64,
        /// A pair that turns more often than this is fast.
        high_freq_factor: f64,
        /// The length of the sequences in the first training.
        trained_length: usize,
    },
    /// YaRN, which blends likewise, and also sharpens the attention.
    Yarn {
        /// By how many times.
        factor: f64,
        /// The length of the sequences in the first training.
        trained_length: usize,
    },
    /// Each pair is slowed by its own factor.
    Divisors(Vec<f64>),
}

impl RotaryScaling {
    /// The angle by which each pair of `dim` features turns from one position to the next.
    fn frequencies(&self, dim: usize, base: f64) -> Vec<f64> {
        let frequency = |pair: usize| {
            let plain = (-2.0 * base.ln() / dim as f64 * pair as f64).exp();
            let blend = |factor: f64, slowed: f64| plain * (1.0 + slowed.clamp(0.0, 1.0) * (factor.recip() - 1.0));
            match *self {
                Self::None => plain,
                Self::Linear { factor } => plain / factor,
                Self::Divisors(ref divisors) => plain / divisors.get(pair).unwrap_or(&f64::NAN),
                Self::Llama3 { factor, low_freq_factor: low, high_freq_factor: high, trained_length } => {
                    blend(factor, (high - trained_length as f64 * plain / TAU) / (high - low))
                }
                // YaRN keeps the pairs that turn over 32 times in the trained length, and slows those below one turn.
                Self::Yarn { factor, trained_length } => {
                    let pair_with =
                        |turns: f64| dim as f64 * (trained_length as f64 / (turns * TAU)).ln() / (2.0 * base.ln());
                    let first = pair_with(32.0).floor().max(0.0);
                    let last = pair_with(1.0).ceil().min(dim as f64 - 1.0);
                    blend(factor, (pair as f64 - first) / if last == first { 1e-3 } else { last - first })
                }
            }
        };
        (0..dim / 2).map(frequency).collect()
    }

    /// The factor of the rotated features.
    fn magnitude(&self) -> f64 {
        if let Self::Yarn { factor, .. } = self { 1.0 + 0.1 * factor.max(1.0).ln() } else { 1.0 }
    }
}

/// The rotations of some positions, which all layers of a model can share for their queries and keys.
#[derive(Clone, Debug)]
pub struct Rotation {
    /// `[.., T, D / 2]`, with a dimension of size 1 at `pair_dim`.
    cos: Tensor,
    /// The same with minus the sine and then the sine along `pair_dim`.
    sin: Tensor,
    /// The dimension that runs over the two features of a pair, once the features are unflattened.
    pair_dim: i64,
}

impl Rotation {
    /// Rotates the first features of `x`, `[.., T, D]`, and passes any others through.
    #[track_caller]
    pub fn apply(&self, x: &Tensor) -> Result<Tensor> {
        let pairs = [self.sin.size(-2)?, self.sin.size(-1)?];
        let dim = pairs[0] * pairs[1];
        steps_of(x, dim)?;
        if x.size(-1)? > dim {
            return Tensor::cat([self.apply(&x.narrow(-1, 0, dim)?)?, x.slice(-1, dim..)?], -1);
        }
        let x = x.unflatten(-1, pairs)?;
        x.mul(&self.cos)?.addcmul(x.flip(self.pair_dim)?, &self.sin)?.flatten(-2, -1)
    }

    #[track_caller]
    fn narrow(&self, start: usize, count: usize) -> Result<Self> {
        Ok(Self { cos: self.cos.narrow(0, start, count)?, sin: self.sin.narrow(0, start, count)?, ..*self })
    }
}

/// The number of positions in `x`, which must have at least `dim` features.
#[track_caller]
fn steps_of(x: &Tensor, dim: usize) -> Result<usize> {
    match *x.shape() {
        [.., steps, features] if features >= dim && x.is_floating_point() => Ok(steps),
        _ => {
            bail!(Shape, "RotaryEmbedding", "expected floats [.., T, {dim} or more], not {} {:?}", x.dtype(), x.shape())
        }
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
    #[module(skip)]
    frequencies: Vec<f64>,
    magnitude: f64,
    interleaved: bool,
    /// The rotations from position 0 on, for the latest device and dtype.
    #[module(skip)]
    table: Arc<Mutex<Option<Rotation>>>,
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
        let RotaryEmbeddingOptions { base, interleaved, scaling } = options(Default::default());
        ensure!(
            dim > 0 && dim.is_multiple_of(2),
            Argument,
            "RotaryEmbedding",
            "dim must be even and positive, not {dim}"
        );
        ensure!(dim <= MOST_FEATURES, Argument, "RotaryEmbedding", "dim is {dim}, over the limit of {MOST_FEATURES}");
        ensure!(base > 0.0, Argument, "RotaryEmbedding", "the base must be positive, not {base}");
        let frequencies = scaling.frequencies(dim, base);
        let is_sound = frequencies.iter().all(|frequency| frequency.is_finite() && *frequency >= 0.0);
        ensure!(is_sound, Argument, "RotaryEmbedding", "{scaling:?} does not give each of {} pairs a speed", dim / 2);
        Ok(Self { frequencies, magnitude: scaling.magnitude(), interleaved, table: Arc::default() })
    }

    /// [`forward`](Forward::forward) for a sequence that starts at `position`, such as a cache's length.
    #[track_caller]
    pub fn forward_at(&self, x: &Tensor, position: usize) -> Result<Tensor> {
        let steps = steps_of(x, 2 * self.frequencies.len())?;
        reported(self, self.rotation(position, steps, x)?.apply(x))
    }

    /// The rotations of `count` positions from `start` on, for tensors with the device and the dtype of `like`.
    #[track_caller]
    pub fn rotation(&self, start: usize, count: usize, like: &Tensor) -> Result<Rotation> {
        let positions = |count: usize| Tensor::arange_with(count, |o| o.dtype(DType::F64).device(like.device()));
        let end = start.saturating_add(count);
        // A table on the meta device would save nothing, and an export must see how it is made.
        if end > MOST_KEPT || like.device().is_meta() {
            return self.rotation_at(&positions(count)?.add(start as f64)?, like);
        }
        let table = || self.table.lock().unwrap_or_else(PoisonError::into_inner);
        let fits = |kept: &&Rotation| {
            kept.cos.shape()[0] >= end && kept.cos.dtype() == like.dtype() && kept.cos.device() == like.device()
        };
        if let Some(kept) = table().as_ref().filter(fits) {
            return kept.narrow(start, count);
        }
        let longer = self.rotation_at(&positions(end.next_power_of_two())?, like)?;
        table().insert(longer).narrow(start, count)
    }

    /// The rotations of any `positions`, which broadcast to the `[.., T]` of what is rotated. For `[N, heads, T, D]`,
    /// positions `[N, 1, T]` give each row its own, as a padded batch needs.
    #[track_caller]
    pub fn rotation_at(&self, positions: &Tensor, like: &Tensor) -> Result<Rotation> {
        // Angles are large, so they are reduced in f64 whatever the input's precision.
        let frequencies = Tensor::from_slice(&self.frequencies, [self.frequencies.len()])?.to(like.device())?;
        let angles = positions.to((like.device(), DType::F64))?.unsqueeze(-1)?.mul(frequencies)?;
        let cos = angles.cos()?.mul(self.magnitude)?.to(like)?;
        let sin = angles.sin()?.mul(self.magnitude)?.to(like)?;
        let pair_dim = if self.interleaved { -1 } else { -2 };
        Ok(Rotation { cos: cos.unsqueeze(pair_dim)?, sin: Tensor::stack([sin.neg()?, sin], pair_dim)?, pair_dim })
    }
}

impl Forward for RotaryEmbedding {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.forward_at(x, 0)
    }
}
