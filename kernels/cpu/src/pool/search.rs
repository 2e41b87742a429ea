//! Finds the maxima of neighbouring windows, a vector at a time.
//!
//! A window is searched along with its neighbours in memory: those in other channels if there is an `inner`, and
//! otherwise the next windows of the same line.

use std::hint::{black_box, select_unpredictable};
use std::ops::Range;

use crate::Span;
use crate::iterate::copy_run;

/// How many windows are searched together: the lanes of the widest vector. More would waste searches at a line's end.
pub(super) const LANES: usize = 16;
/// Fewer windows than this are searched more quickly one by one.
const FEWEST_LANES: usize = 4;
/// In a window of this many elements a new maximum is so rare that a branch on it is mostly predicted. A selection
/// would have each element wait for the one before.
const LARGE_WINDOW: usize = 16;

/// Neighbouring windows of a line that are equally long and evenly spaced.
pub(super) struct Run {
    /// Their positions in a row of the output.
    pub columns: Range<usize>,
    pub first: Span,
    /// From the start of one to the start of the next.
    pub spacing: usize,
}

impl Run {
    /// The parts of a line's `runs` that lie in `columns`.
    #[inline(always)]
    pub(super) fn within<'a>(runs: &'a [Self], columns: &'a Range<usize>) -> impl Iterator<Item = Self> {
        let passed = runs.partition_point(|run| run.columns.end <= columns.start);
        runs[passed..].iter().take_while(|run| run.columns.start < columns.end).map(|run| {
            let part = run.columns.start.max(columns.start)..run.columns.end.min(columns.end);
            Self { first: run.window(part.start - run.columns.start), columns: part, spacing: run.spacing }
        })
    }

    #[inline(always)]
    fn window(&self, index: usize) -> Span {
        Span { start: self.first.start + index * self.spacing, ..self.first }
    }
}

/// What one row of outputs is taken from: some lines of the plane that begins `x`.
pub(super) struct Row<'a, T> {
    pub x: &'a [T],
    pub lines: &'a [usize],
    pub lowest: T,
}

/// Where the maxima of some windows go, and their positions if those are wanted.
pub(super) struct Found<'a, T> {
    pub values: &'a mut [T],
    pub indices: Option<&'a mut [i64]>,
}

impl<T: Copy> Found<'_, T> {
    #[inline(always)]
    fn put_one(&mut self, at: usize, (value, position): (T, i64)) {
        self.values[at] = value;
        if let Some(indices) = &mut self.indices {
            indices[at] = position;
        }
    }

    /// Stores the first lanes in `places`. Each lane's position counts from `spacing` further on than the one before.
    #[inline(always)]
    fn put_lanes(&mut self, places: Range<usize>, (values, positions): (Lanes<T>, Lanes<u32>), spacing: usize) {
        values.copy_to(&mut self.values[places.clone()]);
        if let Some(indices) = &mut self.indices {
            // Hidden from the optimiser, which would otherwise choose among 64-bit positions in the search.
            let mut positions = black_box(positions).0.map(i64::from);
            positions.iter_mut().enumerate().for_each(|(lane, position)| *position += (lane * spacing) as i64);
            Lanes(positions).copy_to(&mut indices[places]);
        }
    }
}

impl<T: Copy + PartialOrd> Row<'_, T> {
    /// A lane is a window.
    #[inline(always)]
    pub(super) fn pool_line(&self, run: &Run, mut out: Found<'_, T>) {
        for first in (0..run.columns.len()).step_by(LANES) {
            let places = first..run.columns.len().min(first + LANES);
            let span = run.window(first);
            if places.len() < FEWEST_LANES || !self.fits_lanes(span, 1, LANES * run.spacing) {
                for at in places {
                    out.put_one(at, self.search_one(run.window(at), 0, 1));
                }
                continue;
            }
            // With a constant spacing, the lanes are loaded together and not one by one.
            let found = match run.spacing {
                1 => self.search_lanes(span, 0, 1, 1),
                2 => self.search_lanes(span, 0, 1, 2),
                4 if size_of::<T>() == 4 => self.search_lanes(span, 0, 1, 4),
                spacing => self.search_lanes(span, 0, 1, spacing),
            };
            out.put_lanes(places, found, run.spacing);
        }
    }

    /// A lane is a channel.
    #[inline(always)]
    pub(super) fn pool_channels(&self, run: &Run, inner: usize, mut out: Found<'_, T>) {
        for at in 0..run.columns.len() {
            let span = run.window(at);
            let pixel = at * inner;
            if !self.fits_lanes(span, inner, inner.max(LANES)) {
                (0..inner).for_each(|lane| out.put_one(pixel + lane, self.search_one(span, lane, inner)));
                continue;
            }
            // The last group overlaps the one before it rather than being short. If there is none, the spare lanes
            // search the next pixels' channels, and are dropped.
            for lane in (0..inner.div_ceil(LANES)).map(|group| (group * LANES).min(inner.saturating_sub(LANES))) {
                out.put_lanes(pixel + lane..pixel + inner, self.search_lanes(span, lane, inner, 1), 0);
            }
        }
    }

    /// Whether a window has positions, each fits 32 bits, and `len` elements can be read at each.
    #[inline(always)]
    fn fits_lanes(&self, span: Span, inner: usize, len: usize) -> bool {
        let last = self.lines.last().zip(span.len.checked_sub(1)).map(|(line, k)| line + span.start + k * span.step);
        last.is_some_and(|last| u32::try_from(last).is_ok() && last * inner + len <= self.x.len())
    }

    /// The maximum of `x[lane + position * inner]` over a window, and its position.
    #[inline(always)]
    fn search_one(&self, span: Span, lane: usize, inner: usize) -> (T, i64) {
        let first = self.lines.first().filter(|_| span.len > 0).map_or(-1, |line| (line + span.start) as i64);
        let mut best = (self.lowest, first);
        let is_large = self.lines.len() * span.len >= LARGE_WINDOW;
        for line in self.lines {
            for at in (0..span.len).map(|k| line + span.start + k * span.step) {
                let value = self.x[lane + at * inner];
                if !is_large {
                    best = select_unpredictable(wins(value, best.0), (value, at as i64), best);
                } else if wins(value, best.0) {
                    // Hidden from the optimiser, which would otherwise turn the branch into a selection too.
                    best = (value, black_box(at) as i64);
                }
            }
        }
        best
    }

    /// The same for [`LANES`] lanes that lie `spacing` apart, in a window that [fits](Self::fits_lanes) them.
    #[inline(always)]
    fn search_lanes(&self, span: Span, lane: usize, inner: usize, spacing: usize) -> (Lanes<T>, Lanes<u32>) {
        let mut best = [self.lowest; LANES];
        // Being as wide as an `f32`, a position is chosen by the same mask.
        let mut positions = [(self.lines[0] + span.start) as u32; LANES];
        for line in self.lines {
            for at in (0..span.len).map(|k| line + span.start + k * span.step) {
                let values = self.x[lane + at * inner..][..LANES * spacing].as_ptr();
                for i in 0..LANES {
                    // SAFETY: the slicing checked the last lane.
                    let value = unsafe { *values.add(i * spacing) };
                    let wins = wins(value, best[i]);
                    best[i] = select_unpredictable(wins, value, best[i]);
                    positions[i] = select_unpredictable(wins, at as u32, positions[i]);
                }
            }
        }
        (Lanes(best), Lanes(positions))
    }
}

/// Whether `value` replaces the `best` so far, as a NaN always does.
#[inline(always)]
#[allow(clippy::eq_op)]
fn wins<T: PartialOrd>(value: T, best: T) -> bool {
    (value > best) | (value != value)
}

/// One value for each lane. It may pass through the stack, where a load that spans two cache lines would stall.
#[repr(align(64))]
struct Lanes<T>([T; LANES]);

impl<T: Copy> Lanes<T> {
    /// Copies as many as `to` has room for.
    #[inline(always)]
    fn copy_to(self, to: &mut [T]) {
        match to.first_chunk_mut() {
            Some(to) => *to = self.0,
            None => copy_run(to, &self.0[..to.len()]),
        }
    }
}
