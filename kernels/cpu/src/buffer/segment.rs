//! One large allocation of the arena, and how long each zone of it has lain unused.

use std::ops::Range;
use std::time::Duration;

use tapegrad_core::clock::Instant;

use super::block::Block;
use super::pages;
use crate::{Error, Result};

/// The bytes that share one time of last use. Freeing a buffer visits each of its zones.
const ZONE: usize = 256 << 10;
/// Huge pages spare a kernel that streams through memory most misses of the TLB. The start of a segment has ordinary
/// ones, since a huge page would be much of a small program's memory.
const BEFORE_HUGE_PAGES: usize = 8 << 20;

pub(super) struct Segment {
    pub block: Block,
    /// How many bytes have ever been handed out. The rest are zero.
    pub used: usize,
    zones: Vec<Zone>,
}

#[derive(Clone, Copy)]
enum Zone {
    /// It has nothing to give back.
    Settled,
    /// Part of it was last freed at this time, and is still resident.
    Freed(Instant),
    /// Part of it was last freed at this time, and has gone back to the system since.
    Discarded(Instant),
}

impl Segment {
    pub(super) fn new(capacity: usize) -> Result<Self> {
        let block = Block::new(capacity)?;
        if let Some(len) = capacity.checked_sub(BEFORE_HUGE_PAGES) {
            pages::prefer_huge(block.start().as_ptr().wrapping_add(BEFORE_HUGE_PAGES), len);
        }
        let mut zones = Vec::new();
        zones.try_reserve_exact(capacity.div_ceil(ZONE)).map_err(|_| Error::OutOfMemory(capacity))?;
        zones.resize(capacity.div_ceil(ZONE), Zone::Settled);
        Ok(Self { block, used: 0, zones })
    }

    /// The address of its first byte.
    pub(super) fn base(&self) -> usize {
        self.block.start().addr().get()
    }

    fn zones_of(&mut self, bytes: Range<usize>) -> &mut [Zone] {
        &mut self.zones[bytes.start / ZONE..bytes.end.div_ceil(ZONE)]
    }

    pub(super) fn note_freed(&mut self, bytes: Range<usize>, now: Instant) {
        self.zones_of(bytes).fill(Zone::Freed(now));
    }

    /// Notes that `bytes` are in use again. If some had been discarded, returns the latest time at which those were
    /// freed.
    pub(super) fn note_taken(&mut self, bytes: Range<usize>) -> Option<Instant> {
        let mut latest = None;
        for zone in self.zones_of(bytes) {
            if let Zone::Discarded(freed) = *zone {
                latest = latest.max(Some(freed));
                *zone = Zone::Settled;
            }
        }
        latest
    }

    /// Calls `discard` with the bytes of each zone in which nothing has been freed for `age`.
    pub(super) fn expire(&mut self, age: Duration, now: Instant, mut discard: impl FnMut(&Block, Range<usize>)) {
        for (index, zone) in self.zones.iter_mut().enumerate() {
            if let Zone::Freed(freed) = *zone
                && now - freed >= age
            {
                discard(&self.block, index * ZONE..(index + 1) * ZONE);
                *zone = Zone::Discarded(freed);
            }
        }
    }

    /// Whether some freed memory has yet to expire.
    pub(super) fn is_waiting(&self) -> bool {
        self.zones.iter().any(|zone| matches!(zone, Zone::Freed(_)))
    }
}
