//! A truth value that the host can read without waiting for the work that was queued after it.

use tapegrad_core::Result;

use super::Event;
use crate::{Array, OnDevice};

/// One bool on a GPU, with the place in the stream from which it is known.
pub struct Flag {
    value: Array,
    known: Event,
}

impl Flag {
    /// Notes that the work so far computes `value`.
    pub fn new(value: &Array) -> Result<Self> {
        let stream = value.context().stream()?;
        let known = Event::new()?;
        known.record(stream)?;
        Ok(Self { value: value.clone(), known })
    }

    /// Waits for that work alone. Faults are left for the next wait for the whole device.
    pub fn read(&self) -> Result<bool> {
        let gpu = &self.value.context().gpu;
        gpu.enter()?;
        self.known.wait()?;
        let mut byte = [0];
        gpu.download(gpu.upload_stream.0, &mut [(self.value.address(), &mut byte)])?;
        Ok(byte != [0])
    }
}
