//! Large buffers, cut from segments that are kept from step to step.
//!
//! A freed run joins its free neighbours, so the memory of activations serves the gradients of weights next, whatever
//! their sizes. The system commits a segment's pages only when they are first written, and those that have been are
//! always used first. So a program's resident memory stays close to the most that it has had in use at once.
//!
//! Free pages that have lain unused for a while go back to the system. Those that a training step needs again are never
//! unused for longer than a step, so the arena learns to wait that long.

use std::collections::{BTreeMap, BTreeSet};
use std::ptr::NonNull;
use std::time::Duration;

use tapegrad_core::clock::Instant;

use super::segment::Segment;
use crate::{Error, Result};

/// Runs are multiples of this, which keeps slivers from piling up.
const UNIT: usize = 1 << 10;
/// Large segments let more neighbours join, and cost nothing until they are written. WebAssembly's memory is not so
/// lazy.
const SMALLEST_SEGMENT: usize = if cfg!(target_family = "wasm") { 8 << 20 } else { 256 << 20 };
/// With more free memory than this, unused segments go back to the system.
const MOST_FREE: usize = 2 << 30;
/// Less free memory than this is not worth a thread to give it back.
const LEAST_SWEPT: usize = 4 << 20;
/// How long free pages are kept at first.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);
/// Beside a step that takes this long, faulting its pages in again costs next to nothing.
const MOST_PATIENCE: Duration = Duration::from_secs(60);
/// A program that has freed nothing for this long has stopped computing, and keeps no free pages.
pub(super) const IDLE: Duration = Duration::from_secs(2);

/// Addresses stand for places in segments, but pointers are always derived from a segment's own.
pub(super) struct Arena {
    /// In the order of their addresses. A gap follows each, so runs of two segments never touch.
    segments: Vec<Segment>,
    /// The length of each free run that has been used before, by its address.
    free: BTreeMap<usize, usize>,
    /// The same runs as lengths and addresses.
    by_length: BTreeSet<(usize, usize)>,
    free_bytes: usize,
    /// How long free pages are kept while the program is busy.
    patience: Duration,
    last_freed: Option<Instant>,
}

impl Arena {
    pub(super) const fn new() -> Self {
        Self {
            segments: Vec::new(),
            free: BTreeMap::new(),
            by_length: BTreeSet::new(),
            free_bytes: 0,
            patience: LEAST_PATIENCE,
            last_freed: None,
        }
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
        let (segment, offset) = self.locate(start);
        // SAFETY: the run lies within this segment's block.
        let pointer = unsafe { segment.block.start().add(offset) };
        if let Some(freed) = segment.note_taken(offset..offset + len) {
            self.learn_patience(freed.elapsed());
        }
        Ok((pointer, fresh))
    }

    /// Frees what [`take`](Self::take) gave for `len`. Returns whether enough is free to call for a
    /// [sweep](Self::sweep).
    pub(super) fn give_back(&mut self, start: NonNull<u8>, len: usize) -> bool {
        let start = start.addr().get();
        let len = len.next_multiple_of(UNIT);
        let now = Instant::now();
        let (segment, offset) = self.locate(start);
        segment.note_freed(offset..offset + len, now);
        self.last_freed = Some(now);

        let before = self.free_before(start);
        let joined = self.unlist(before) + len + self.unlist(start + len);
        self.list(before, joined);
        let is_worth_sweeping = self.free_bytes >= LEAST_SWEPT;
        if self.free_bytes > MOST_FREE {
            self.release_unused_segments();
        }
        is_worth_sweeping
    }

    /// How long memory must have lain unused to go back to the system.
    pub(super) fn expiry_age(&self, now: Instant) -> Duration {
        let is_idle = self.last_freed.is_none_or(|freed| now - freed >= IDLE);
        if is_idle { self.patience.min(IDLE) } else { self.patience }
    }

    /// Gives back the free pages that have lain unused for `age`. Returns whether younger ones remain.
    pub(super) fn sweep(&mut self, age: Duration, now: Instant) -> bool {
        for segment in &mut self.segments {
            let base = segment.base();
            segment.expire(age, now, |block, zone| {
                let runs = self.free.range(base..base + zone.end.min(block.capacity())).rev();
                let runs = runs.map(|(start, len)| start - base..start - base + len);
                for run in runs.take_while(|run| run.end > zone.start) {
                    // SAFETY: the run is free, and stays so while the arena is borrowed.
                    unsafe { block.discard(run.start.max(zone.start)..run.end.min(zone.end)) };
                }
            });
        }
        self.release_segments(|segment| !segment.is_waiting());
        self.segments.iter().any(Segment::is_waiting)
    }

    /// Pages that were given back are wanted again, after they lay unused for `gap`. The next gap may be a little
    /// longer.
    fn learn_patience(&mut self, gap: Duration) {
        if gap < MOST_PATIENCE {
            self.patience = self.patience.max(2 * gap).min(MOST_PATIENCE);
        }
    }

    /// The segment that holds an address, and the offset in it.
    fn locate(&mut self, address: usize) -> (&mut Segment, usize) {
        let index = self.segments_up_to(address) - 1;
        let segment = &mut self.segments[index];
        let offset = address - segment.base();
        (segment, offset)
    }

    /// How many segments start at or before an address.
    fn segments_up_to(&self, address: usize) -> usize {
        self.segments.partition_point(|segment| segment.base() <= address)
    }

    /// Finds room that has not been used yet, next to as much as possible that has.
    fn grow(&mut self, len: usize) -> Result<(usize, bool)> {
        let candidates = self.segments.iter().map(|segment| (segment, self.free_before(segment.base() + segment.used)));
        let fitting = candidates.filter(|&(segment, start)| len <= segment.base() + segment.block.capacity() - start);
        if let Some((_, start)) = fitting.max_by_key(|&(segment, start)| segment.base() + segment.used - start) {
            let fresh = self.unlist(start) == 0;
            let (segment, offset) = self.locate(start);
            segment.used = offset + len;
            return Ok((start, fresh));
        }
        self.release_unused_segments();
        // Growing with the total keeps the segments few. Where address space is short, the bare request may fit.
        let roomy = SMALLEST_SEGMENT.max(self.segments.iter().map(|segment| segment.used).sum::<usize>() / 8);
        let mut segment = Segment::new(len.max(roomy)).or_else(|_| Segment::new(len))?;
        segment.used = len;
        let start = segment.base();
        self.segments.insert(self.segments_up_to(start), segment);
        Ok((start, true))
    }

    /// Frees the segments in which nothing is in use.
    pub(super) fn release_unused_segments(&mut self) {
        self.release_segments(|_| true);
    }

    /// Frees the segments in which nothing is in use, if they are `chosen`.
    fn release_segments(&mut self, chosen: impl Fn(&Segment) -> bool) {
        let is_unused =
            |segment: &mut Segment| self.free.get(&segment.base()) == Some(&segment.used) && chosen(segment);
        for segment in self.segments.extract_if(.., is_unused).collect::<Vec<_>>() {
            self.unlist(segment.base());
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
