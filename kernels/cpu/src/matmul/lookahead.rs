//! Fetches what a kernel will read next, while the micro-kernel is busy with arithmetic.
//!
//! Packing a block that comes from main memory leaves the multiply-add units idle, and multiplying it leaves the memory
//! idle. So a kernel names the block that it will pack next, in a [`Lookahead`], and the micro-kernel prefetches a few
//! of its cache lines every so many terms. A prefetch never faults and changes no value, so a wrong guess costs only
//! time.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr;

use super::Matrix;
use super::tile::CACHE_LINE;
use crate::simd::prefetch_far;

/// How many regions can be asked for at once: both factors of the next task, both of the next block, and the next
/// group of panels within a block. Any more are ignored.
const MOST_REGIONS: usize = 5;

thread_local! {
    static REQUESTS: Requests = const {
        Requests { regions: [const { Cell::new(Region::EMPTY) }; 1 + MOST_REGIONS], count: Cell::new(0) }
    };
}

/// A stack of regions. The first is always empty, and the last is needed soonest.
struct Requests {
    regions: [Cell<Region>; 1 + MOST_REGIONS],
    count: Cell<usize>,
}

/// Evenly spaced runs of memory, of which it remembers how much has been fetched. All lengths are in bytes.
#[derive(Clone, Copy)]
pub(crate) struct Region {
    /// The cache line in which the current run starts.
    start: *const u8,
    /// How much of that run has been fetched.
    fetched: usize,
    run: usize,
    step: usize,
    runs_left: usize,
}

impl Region {
    pub(crate) const EMPTY: Self = Self { start: ptr::null(), fetched: 0, run: 0, step: 0, runs_left: 0 };

    /// `count` runs of `run` elements, which start `step` apart.
    #[inline]
    pub(crate) fn new<T>(start: *const T, count: usize, run: usize, step: usize) -> Self {
        let (count, run) =
            if step <= run { (count.min(1), count.saturating_sub(1) * step + run) } else { (count, run) };
        let misalignment = start.addr() % CACHE_LINE;
        Self {
            start: start.cast::<u8>().wrapping_sub(misalignment),
            fetched: 0,
            run: run * size_of::<T>() + misalignment,
            step: step * size_of::<T>(),
            runs_left: count,
        }
    }

    /// The elements of a matrix, unless neither its rows nor its columns are contiguous.
    #[inline]
    pub(crate) fn of<T>(matrix: Matrix<'_, T>) -> Self {
        let Matrix { data, rows, cols, row_step, col_step, .. } = matrix;
        match [row_step, col_step] {
            _ if rows == 0 || cols == 0 => Self::EMPTY,
            [_, 1] => Self::new(data.as_ptr(), rows, cols, row_step),
            [1, _] => Self::new(data.as_ptr(), cols, rows, col_step),
            _ => Self::EMPTY,
        }
    }
}

/// While this lives, the micro-kernel on this thread fetches a region. The newest one is served first.
pub(crate) struct Lookahead {
    not_send: PhantomData<*const ()>,
}

impl Lookahead {
    #[inline]
    pub(crate) fn new(region: Region) -> Self {
        REQUESTS.with(|Requests { regions, count }| {
            count.set(count.get() + 1);
            regions.get(count.get()).inspect(|slot| slot.set(region));
        });
        Self { not_send: PhantomData }
    }
}

impl Drop for Lookahead {
    #[inline]
    fn drop(&mut self) {
        REQUESTS.with(|requests| requests.count.set(requests.count.get() - 1));
    }
}

/// The region that the micro-kernel is to work on.
#[derive(Clone, Copy)]
pub(super) struct Pending<'a>(&'a Cell<Region>);

impl Pending<'_> {
    /// Calls `body` with the newest region that is not yet fetched, or else with an empty one.
    #[inline(always)]
    pub(super) fn with(body: impl FnOnce(Pending<'_>)) {
        REQUESTS.with(|Requests { regions, count }| {
            let mut index = count.get().min(MOST_REGIONS);
            while index > 0 && regions[index].get().runs_left == 0 {
                index -= 1;
            }
            body(Pending(&regions[index]));
        });
    }

    /// Prefetches the next cache lines.
    #[inline(always)]
    pub(super) fn advance(self) {
        let mut region = self.0.get();
        if region.runs_left == 0 {
            return;
        }
        prefetch_far(region.start.wrapping_add(region.fetched));
        prefetch_far(region.start.wrapping_add(region.fetched + CACHE_LINE));
        region.fetched += 2 * CACHE_LINE;
        if region.fetched >= region.run {
            region.start = region.start.wrapping_add(region.step);
            region.fetched = 0;
            region.runs_left -= 1;
        }
        self.0.set(region);
    }
}
