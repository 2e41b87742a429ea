//! Transfers through pinned host memory, which the GPU reads and writes while the host goes on.
//!
//! The memory is a ring of slots that are filled in turn. The host waits only when it comes round to a slot
//! that the GPU has not finished with.

use std::ptr;

use cudarc::driver::sys;
use tapegrad_core::Result;

use super::{DRIVER, Handle, check, output};
use crate::context::Address;
use crate::library::call;

/// More slots let the host run further ahead of the GPU, but pin more of its memory.
const SLOTS: usize = 8;
/// A larger slot needs fewer calls to the driver, but the GPU waits longer for the first one to be filled.
const SLOT_BYTES: usize = 4 << 20;

pub(super) struct Staging {
    memory: Handle<u8>,
    /// Each fires when the GPU has done all that was queued while its slot was being filled.
    events: Vec<Handle<sys::CUevent_st>>,
    slot: usize,
    used: usize,
}

impl Staging {
    pub(super) fn new() -> Result<Self> {
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: a context is current.
        let event =
            |_| output("create an event", ptr::null_mut(), |to| unsafe { call!(DRIVER, cuEventCreate(to, flags)) });
        let events = (0..SLOTS).map(event).map(|event| event.map(Handle)).collect::<Result<_>>()?;
        // SAFETY: as above.
        let pin = |to: &mut _| unsafe { call!(DRIVER, cuMemHostAlloc(to, SLOTS * SLOT_BYTES, 0)) };
        Ok(Self { memory: Handle(output("pin memory", ptr::null_mut(), pin)?.cast()), events, slot: 0, used: 0 })
    }

    /// `len` bytes, at most a slot, that no queued transfer touches.
    fn take(&mut self, stream: sys::CUstream, len: usize) -> Result<*mut u8> {
        if self.used + len > SLOT_BYTES {
            let next = (self.slot + 1) % SLOTS;
            // SAFETY: the events and the stream are live. An event that was never recorded has fired.
            unsafe {
                check("record an event", call!(DRIVER, cuEventRecord(self.events[self.slot].0, stream)))?;
                check("finish its work", call!(DRIVER, cuEventSynchronize(self.events[next].0)))?;
            }
            self.slot = next;
            self.used = 0;
        }
        let start = self.memory.0.wrapping_add(self.slot * SLOT_BYTES + self.used);
        self.used += len.next_multiple_of(64);
        Ok(start)
    }

    pub(super) fn upload(&mut self, stream: sys::CUstream, address: Address, bytes: &[u8]) -> Result<()> {
        for (to, piece) in (address..).step_by(SLOT_BYTES).zip(bytes.chunks(SLOT_BYTES)) {
            let pinned = self.take(stream, piece.len())?;
            // SAFETY: the piece fits both in what was taken and in the caller's device memory.
            unsafe {
                pinned.copy_from_nonoverlapping(piece.as_ptr(), piece.len());
                check("copy to the GPU", call!(DRIVER, cuMemcpyHtoDAsync_v2(to, pinned.cast(), piece.len(), stream)))?;
            }
        }
        Ok(())
    }

    pub(super) fn download(&mut self, stream: sys::CUstream, parts: &mut [(Address, &mut [u8])]) -> Result<()> {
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
    // SAFETY: the stream is live.
    check("finish its work", unsafe { call!(DRIVER, cuStreamSynchronize(stream)) })?;
    for piece in queued.drain(..) {
        // SAFETY: the GPU has filled the pinned bytes, and `download` holds the only borrow of the host's.
        unsafe { piece.host.copy_from_nonoverlapping(piece.pinned, piece.len) };
    }
    Ok(())
}
