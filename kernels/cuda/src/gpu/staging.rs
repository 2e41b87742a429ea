//! Transfers through pinned host memory, which the GPU reads and writes while the host goes on.
//!
//! The memory is a ring of slots that are filled in turn. The host waits only when it comes round to a slot
//! that the GPU has not finished with. Uploads have a ring and a stream of their own, so that wait is only ever for an
//! earlier upload, and never for a kernel.

use std::ptr;

use cudarc::driver::sys;
use tapegrad_core::Result;

use super::{Block, DRIVER, Event, Gpu, Handle, check, output, wait};
use crate::context::Address;
use crate::library::call;

/// More slots let the host run further ahead of the GPU, but pin more of its memory.
const SLOTS: usize = 8;
/// A larger slot needs fewer calls to the driver, but the GPU waits longer for the first one to be filled.
const SLOT_BYTES: usize = 4 << 20;

pub(super) struct Staging {
    memory: Handle<u8>,
    /// Each fires when the GPU has done all that was queued while its slot was being filled.
    events: Vec<Event>,
    /// Makes the kernels wait for an upload.
    arrival: Event,
    slot: usize,
    used: usize,
}

impl Gpu {
    /// A new block with these bytes, which later commands may use.
    pub(crate) fn upload(&self, bytes: &[u8]) -> Result<Block> {
        let stream = self.upload_stream.0;
        let block = self.new_block_on(stream, bytes.len())?;
        // Locking for one piece at a time lets a step's small upload pass a loader's large one.
        let mut pieces = (block.address..).step_by(SLOT_BYTES).zip(bytes.chunks(SLOT_BYTES));
        let copied = pieces.try_for_each(|(to, piece)| self.uploads.lock().upload(stream, to, piece));
        let ordered = self.uploads.lock().arrival.order(stream, self.stream.0);
        copied.and(ordered).inspect_err(|_| self.free(&block))?;
        Ok(block)
    }

    /// Waits for the stream, and fills each part with the bytes at its address.
    pub(crate) fn download(&self, stream: sys::CUstream, parts: &mut [(Address, &mut [u8])]) -> Result<()> {
        self.downloads.lock().download(stream, parts)
    }
}

impl Staging {
    pub(super) fn new() -> Result<Self> {
        let events = (0..SLOTS).map(|_| Event::new()).collect::<Result<_>>()?;
        // SAFETY: a context is current.
        let pin = |to: &mut _| unsafe { call!(DRIVER, cuMemHostAlloc(to, SLOTS * SLOT_BYTES, 0)) };
        let memory = Handle(output("pin memory", ptr::null_mut(), pin)?.cast());
        Ok(Self { memory, events, arrival: Event::new()?, slot: 0, used: 0 })
    }

    /// `len` bytes, at most a slot, that no queued transfer touches.
    fn take(&mut self, stream: sys::CUstream, len: usize) -> Result<*mut u8> {
        if self.used + len > SLOT_BYTES {
            let next = (self.slot + 1) % SLOTS;
            self.events[self.slot].record(stream)?;
            self.events[next].wait()?;
            self.slot = next;
            self.used = 0;
        }
        let start = self.memory.0.wrapping_add(self.slot * SLOT_BYTES + self.used);
        self.used += len.next_multiple_of(64);
        Ok(start)
    }

    fn upload(&mut self, stream: sys::CUstream, to: Address, piece: &[u8]) -> Result<()> {
        let pinned = self.take(stream, piece.len())?;
        // SAFETY: the piece fits both in what was taken and in the caller's device memory.
        unsafe {
            pinned.copy_from_nonoverlapping(piece.as_ptr(), piece.len());
            check("copy to the GPU", call!(DRIVER, cuMemcpyHtoDAsync_v2(to, pinned.cast(), piece.len(), stream)))
        }
    }

    fn download(&mut self, stream: sys::CUstream, parts: &mut [(Address, &mut [u8])]) -> Result<()> {
        let pieces = |(address, bytes): &'_ mut (Address, &mut [u8])| (*address, bytes.as_mut_ptr(), bytes.len());
        let mut queued = Vec::new();
        for (address, host, len) in parts.iter_mut().map(pieces) {
            for start in (0..len).step_by(SLOT_BYTES) {
                // Each piece opens one slot at most, so the ring cannot come round to one that is still unread.
                if queued.len() == SLOTS - 1 {
                    deliver(stream, &mut queued)?;
                }
                let len = SLOT_BYTES.min(len - start);
                let pinned = self.take(stream, len)?;
                let from = address + start as u64;
                // SAFETY: the piece fits both in what was taken and in the caller's device memory.
                check("copy from the GPU", unsafe {
                    call!(DRIVER, cuMemcpyDtoHAsync_v2(pinned.cast(), from, len, stream))
                })?;
                queued.push(Piece { pinned, host: host.wrapping_add(start), len });
            }
        }
        deliver(stream, &mut queued)
    }
}

/// Bytes on their way from the GPU.
struct Piece {
    pinned: *const u8,
    host: *mut u8,
    len: usize,
}

fn deliver(stream: sys::CUstream, queued: &mut Vec<Piece>) -> Result<()> {
    wait(stream)?;
    for piece in queued.drain(..) {
        // SAFETY: the GPU has filled the pinned bytes, and `download` holds the only borrow of the host's.
        unsafe { piece.host.copy_from_nonoverlapping(piece.pinned, piece.len) };
    }
    Ok(())
}
