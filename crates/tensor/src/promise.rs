//! Tensors whose values have yet to be computed, and the hook by which they are put off.

use std::sync::{Arc, OnceLock};

use tapegrad_core::Array;

use crate::primitive::Outputs;
use crate::storage::Storage;
use crate::trace::Call;
use crate::{Device, Error, ErrorKind, Result, Tensor};

/// What is offered each primitive that is about to reach a back end, below all traces.
pub trait Recorder: Send + Sync {
    /// Gives the outputs of a call, or `None` to have it run as usual. The contract is that of [`Call::run`].
    fn record(self: Arc<Self>, call: &Call<'_>, inputs: &mut [Tensor]) -> Result<Option<Outputs>>;

    /// Whether it puts calls off. One that does not only takes notes.
    fn defers(&self) -> bool {
        false
    }

    /// Runs the calls that it has put off. Any thread may ask for that.
    fn catch_up(&self) -> Result<()> {
        Ok(())
    }
}

/// The memory of a deferred tensor, and of all its views.
pub(crate) struct Promise {
    pub(crate) device: Device,
    pub(crate) recorder: Arc<dyn Recorder>,
    /// The number that the recorder knows it by, until it has an outcome.
    pub(crate) value: usize,
    /// The result, from whose first element the views' offsets count.
    pub(crate) outcome: OnceLock<Result<Storage>>,
}

/// The computed elements of a deferred array. If they are still to come, this computes them.
pub(crate) fn redeem(array: &Array<Promise>) -> Result<Storage> {
    let promise = &array.buffer;
    if promise.outcome.get().is_none() {
        // A failure that concerns this value is in its outcome.
        _ = promise.recorder.catch_up();
    }
    match promise.outcome.get() {
        Some(outcome) => Ok(outcome.as_ref().map_err(Clone::clone)?.viewed(&array.layout)),
        None => Err(Error::new(ErrorKind::Device, "compile", "a panic has left this tensor without values")),
    }
}

impl Tensor {
    /// The promise behind a deferred tensor, if that has yet to be kept.
    #[inline]
    pub(crate) fn pending(&self) -> Option<&Promise> {
        let Storage::Deferred(array) = &self.value.storage else { return None };
        array.buffer.outcome.get().is_none().then_some(&array.buffer)
    }
}
