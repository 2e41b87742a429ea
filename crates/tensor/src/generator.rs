//! The source of random numbers.

use std::convert::Infallible;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use parking_lot::Mutex;
use rand_core::TryRng;
use tapegrad_core::ops::random::Stream;

use crate::Setting;

/// A seeded stream of random numbers: Philox4x32-10, keyed by the seed.
///
/// A seed gives the same draws on any number of threads, and on every device up to rounding. The numbers are not
/// PyTorch's. A clone is another handle on the same stream; [`derive`](Self::derive) gives an independent one.
///
/// It implements `rand`'s [`Rng`](rand_core::Rng), so that crate and `rand_distr` can sample from it.
///
/// ```
/// # use tapegrad_tensor::*;
/// let generator = Generator::new(7);
/// let saved = generator.state();
/// let first = Tensor::randn_with([2, 3], |o| o.generator(&generator))?;
/// generator.set_state(saved);
/// assert!(first.equal(Tensor::randn_with([2, 3], |o| o.generator(&generator))?)?);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Generator(Arc<Mutex<Stream>>);

thread_local! {
    static CURRENT: Generator = Generator::new(RandomState::new().hash_one(()));
}

/// Seeds this thread's [default generator](Generator::current). Other threads keep theirs.
pub fn manual_seed(seed: u64) {
    Generator::current().manual_seed(seed);
}

impl Generator {
    /// A generator at the start of the stream of `seed`.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Stream { key: seed, counter: 0 })))
    }

    /// The generator that random ops on this thread use when they are given none. Until [`manual_seed`] is called,
    /// its seed differs between runs and between threads.
    pub fn current() -> Self {
        CURRENT.with(Self::clone)
    }

    /// Starts again, from `seed`.
    pub fn manual_seed(&self, seed: u64) {
        self.set_state([seed, 0]);
    }

    /// The seed that it last started from.
    pub fn initial_seed(&self) -> u64 {
        self.0.lock().key
    }

    /// The seed and the position in its stream: all that a checkpoint needs.
    pub fn state(&self) -> [u64; 2] {
        let Stream { key, counter } = *self.0.lock();
        [key, counter]
    }

    /// Returns to a saved [`state`](Self::state).
    pub fn set_state(&self, [key, counter]: [u64; 2]) {
        *self.0.lock() = Stream { key, counter };
    }

    /// An independent generator for one sample, worker or rank. It depends only on the seed and `index`, not on
    /// what has been drawn.
    #[must_use]
    pub fn derive(&self, index: u64) -> Self {
        // Draws count up from zero and these blocks count down from the end, so they do not meet.
        Self::new(first_half(Stream { key: self.initial_seed(), counter: !index }))
    }

    /// Hands out the next `blocks` blocks of the stream.
    pub(crate) fn take(&self, blocks: u64) -> Stream {
        let mut stream = self.0.lock();
        let start = *stream;
        *stream = start.skip(blocks);
        start
    }

    pub(crate) fn bits(&self) -> u64 {
        first_half(self.take(1))
    }
}

fn first_half(stream: Stream) -> u64 {
    let [low, high, ..] = stream.block();
    u64::from(high) << 32 | u64::from(low)
}

impl TryRng for Generator {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(self.bits() as u32)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(self.bits())
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        rand_core::utils::fill_bytes_via_next_word(bytes, || self.try_next_u64())
    }
}

impl Setting<Option<Generator>> for &Generator {
    fn into_setting(self) -> Option<Generator> {
        Some(self.clone())
    }
}

impl fmt::Debug for Generator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [seed, position] = self.state();
        f.debug_struct("Generator").field("seed", &seed).field("position", &position).finish()
    }
}
