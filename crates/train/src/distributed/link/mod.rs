//! A rank's connection to the others, for host memory.
//!
//! A `transport` only sends and receives messages. The `meeting` before each collective and the `algorithms` of the
//! collectives are written on that. All of it runs on the rank's `progress` thread, which the others give their
//! requests in order. So a transfer goes on beside the arithmetic, and whoever waits for it can give up.

mod algorithms;
mod meeting;
#[cfg(feature = "mpi")]
pub(super) mod mpi;
mod progress;
mod transport;

pub(super) use algorithms::Transfer;
pub(super) use progress::{Progress, Ticket};
pub use transport::{Messages, Transport, Watch};

/// What the progress thread lends to each request.
pub(super) struct Link<'a> {
    transport: Box<dyn Transport>,
    watch: &'a Watch,
    rank: usize,
    /// For each rank, whether it is known to have left.
    has_left: Vec<bool>,
}

impl Link<'_> {
    /// Sends and receives messages whose peers are known to be ready.
    fn exchange<'a>(
        &mut self,
        sends: impl IntoIterator<Item = (usize, &'a [u8])>,
        receives: impl IntoIterator<Item = (usize, &'a mut [u8])>,
    ) {
        let messages = Messages { sends: Vec::from_iter(sends), receives: Vec::from_iter(receives), is_meeting: false };
        self.transport.exchange(messages, self.watch);
    }
}
