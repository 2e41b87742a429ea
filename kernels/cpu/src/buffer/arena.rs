//! Large buffers, cut from segments that are kept from step to step.
//!
//! A freed run joins its free neighbours, so the memory of activations serves the gradients of weights next, whatever
//! their sizes. The system commits a segment's pages only when they are first written, and those that have been are
//! always used first. So a program's resident memory stays close to the most that it has had in use at once.

use std::collections::{BTreeMap, BTreeSet};
use std::ptr::NonNull;

use super::block::Block;
use crate::{Error, Result};

/// Runs are multiples of this, which keeps slivers from piling up.
const UNIT: usize = 1 << 10;
const SMALLEST_SEGMENT: usize = 256 << 20;
/// With more free memory than this, unused segments go back to the system.
const MOST_FREE: usize = 2 << 30;

/// Addresses stand for places in segments, but pointers are always derived from a segment's own.
pub(super) struct Arena {
    /// By their addresses. A gap follows each, so runs of two segments never touch.
    segments: BTreeMap<usize, Segment>,
    /// The length of each free run that has been used before, by its address.
    free: BTreeMap<usize, usize>,
    /// The same runs as lengths and addresses.
    by_length: BTreeSet<(usize, usize)>,
    free_bytes: usize,
}

struct Segment {
    block: Block,
    /// How many bytes have ever been handed out. The rest are zero.
    used: usize,
}

impl Arena {
    pub(super) const fn new() -> Self {
        Self { segments: BTreeMap::new(), free: BTreeMap::new(), by_length: BTreeSet::new(), free_bytes: 0 }
    }

    /// The start of `len` bytes, and whether they are still zero.
    pub(super) fn take(&mut self, len: usize) -> Result<(NonNull<u8>, bool)> {
        let len = len.checked_next_multiple_of(UNIT).ok_or(Error::SizeOverflow)?;
        let (start, fresh) = match self.by_length.range((len, 0)..).next() {
            Some(&(found, start)) => {
                self.unlist(start);
                self.list(start + len, found - len);
                (start, false)
            }
            None => self.grow(len)?,
        };
        let (base, segment) = self.segments.range(..=start).next_back().expect("a run lies in a segment");
        // SAFETY: the run lies within this segment's block.
        Ok((unsafe { segment.block.start().add(start - base) }, fresh))
    }

    /// Frees what [`take`](Self::take) gave for `len`.
    pub(super) fn give_back(&mut self, start: NonNull<u8>, len: usize) {
        let (start, len) = (start.addr().get(), len.next_multiple_of(UNIT));
        let before = self.free_before(start);
        let joined = self.unlist(before) + len + self.unlist(start + len);
        self.list(before, joined);
        if self.free_bytes > MOST_FREE {
            self.release_unused();
        }
    }

    /// Finds room that has not been used yet, next to as much as possible that has.
    fn grow(&mut self, len: usize) -> Result<(usize, bool)> {
        let candidates =
            self.segments.iter().map(|(&base, segment)| (base, segment, self.free_before(base + segment.used)));
        let fitting = candidates.filter(|&(base, segment, start)| len <= base + segment.block.capacity() - start);
        if let Some((base, _, start)) = fitting.max_by_key(|&(base, segment, start)| base + segment.used - start) {
            let fresh = self.unlist(start) == 0;
            self.segments.entry(base).and_modify(|segment| segment.used = start + len - base);
            return Ok((start, fresh));
        }
        self.release_unused();
        // Growing with the total keeps the segments few. Where address space is short, the bare request may fit.
        let roomy = SMALLEST_SEGMENT.max(self.segments.values().map(|segment| segment.used).sum::<usize>() / 8);
        let block = Block::new(len.max(roomy)).or_else(|_| Block::new(len))?;
        let start = block.start().addr().get();
        self.segments.insert(start, Segment { block, used: len });
        Ok((start, true))
    }

    fn release_unused(&mut self) {
        let unused = self.segments.iter().filter(|(base, segment)| self.free.get(base) == Some(&segment.used));
        for base in unused.map(|(&base, _)| base).collect::<Vec<_>>() {
            self.unlist(base);
            self.segments.remove(&base);
        }
    }

    /// The start of the free run that ends at `end`, or `end` if there is none.
    fn free_before(&self, end: usize) -> usize {
        self.free.range(..end).next_back().filter(|&(start, len)| start + len == end).map_or(end, |(&start, _)| start)
    }

    fn list(&mut self, start: usize, len: usize) {
        if len > 0 {
            self.free.insert(start, len);
            self.by_length.insert((len, start));
            self.free_bytes += len;
        }
    }

    /// Takes the free run at `start` off the lists, and returns its length: zero if there is none.
    fn unlist(&mut self, start: usize) -> usize {
        let len = self.free.remove(&start).unwrap_or(0);
        self.by_length.remove(&(len, start));
        self.free_bytes -= len;
        len
    }
}
