//! What carries host memory between the ranks. MPI does; the tests have threads do it.

use tapegrad_tensor::Result;
use tapegrad_tensor::seam::core::ops::collective::Collective;
use tapegrad_tensor::seam::kernels::Array;

/// What a rank shows the others before each collective.
#[doc(hidden)]
pub type Card = [u64; 2];

/// One rank's end of a job. It is called from one thread at a time, and by all ranks in the same order. It is no part
/// of the public API.
#[doc(hidden)]
pub trait Transport: Send + Sync {
    /// This rank's number, and how many there are.
    fn place(&self) -> [usize; 2];

    /// Every rank's card, in their order. This is where a rank waits for slower ones, so it must spare the processor.
    fn meet(&self, card: Card) -> Vec<Card>;

    /// Runs a collective that all ranks have just met for. Both vectors are row-major, and not empty.
    fn run(&self, collective: Collective, input: &Array, output: &mut Array) -> Result<()>;
}

/// A job of one rank.
pub(super) struct Alone;

impl Transport for Alone {
    fn place(&self) -> [usize; 2] {
        [0, 1]
    }

    fn meet(&self, card: Card) -> Vec<Card> {
        vec![card]
    }

    fn run(&self, _: Collective, input: &Array, output: &mut Array) -> Result<()> {
        output.bytes_mut().copy_from_slice(input.bytes());
        Ok(())
    }
}
