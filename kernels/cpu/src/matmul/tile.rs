//! The micro-kernel under every real product and convolution.
//!
//! A tile of the result stays in registers, as accumulators. Each step loads one row of the right factor as vectors,
//! and broadcasts single elements of the left one. So only the right factor needs a particular layout: the left may be
//! scattered anywhere, as the windows of a convolution are.

// The loops index several register arrays at once, and must unroll.
#![allow(clippy::needless_range_loop)]

use std::ops::Range;
use std::slice;

use super::lookahead::Pending;
use super::regular;
use crate::Real;
use crate::simd::{Level, Simd, Vector, dispatch, opaque, prefetch, prefetch_to_write};

/// Where each row of a matrix starts.
#[derive(Clone, Copy)]
pub(crate) enum Starts<'a> {
    /// At the multiples of a stride.
    Every(usize),
    /// At the offsets in a table.
    At(&'a [usize]),
}

impl Starts<'_> {
    #[inline(always)]
    pub(crate) fn of(self, row: usize) -> usize {
        match self {
            Self::Every(step) => row * step,
            Self::At(starts) => starts[row],
        }
    }
}

/// The left factor. The terms of the sum come in runs, and `runs[r]` says where run `r` starts: within a row of this
/// factor, and within the panel. Each has `run` terms, `step` apart here.
#[derive(Clone, Copy)]
pub(crate) struct Left<'a, T> {
    pub data: *const T,
    pub rows: usize,
    pub starts: Starts<'a>,
    pub runs: &'a [[usize; 2]],
    pub run: usize,
    pub step: usize,
    /// Whether the elements of both factors are [pairs](super::pairs).
    pub paired: bool,
}

/// The right factor: at most [`panel_width`] adjacent columns, in rows `step` apart that are read as whole vectors.
#[derive(Clone, Copy)]
pub(crate) struct Panel<T> {
    pub data: *const T,
    pub cols: usize,
    pub step: usize,
}

/// What a product is added to.
#[derive(Clone, Copy)]
pub(crate) enum Base<T> {
    Zero,
    /// The same row for all, such as a bias.
    Row(*const T),
    /// What the target holds.
    Target,
}

impl<T> Base<T> {
    /// The base of the part of a row at `target`, which is no wider than a panel.
    #[inline(always)]
    pub(crate) fn of(self, target: *mut T) -> *const T {
        /// One row of the widest panel.
        #[repr(align(64))]
        struct Zeros([u8; 256]);
        match self {
            Self::Zero => const { &Zeros([0; 256]) }.0.as_ptr().cast(),
            Self::Row(row) => row,
            Self::Target => target,
        }
    }
}

/// Receives `base + scale * product`. Its columns are adjacent.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a, T> {
    pub data: *mut T,
    pub starts: Starts<'a>,
    pub scale: T,
    pub base: Base<T>,
}

impl<T> Target<'_, T> {
    /// The part from column `col` on.
    #[inline]
    pub(crate) fn right(self, col: usize) -> Self {
        let base = if let Base::Row(row) = self.base { Base::Row(row.wrapping_add(col)) } else { self.base };
        Self { data: self.data.wrapping_add(col), base, ..self }
    }

    /// The target of one term of a sum: all but the first add to what is there.
    #[inline]
    pub(crate) fn term(self, first: bool) -> Self {
        if first { self } else { Self { base: Base::Target, ..self } }
    }
}

/// Every tile height divides this.
pub(crate) const TILE_ROWS: usize = 24;

/// The lanes of a vector of `T`.
#[inline]
pub(crate) fn lanes<T: Real>() -> usize {
    dispatch!(S => <T::Vector<S>>::LANES)
}

/// The most columns that a tile has: two vectors with 16 registers, and four with 32. Six rows of accumulators then
/// take three quarters of the registers, which leaves room for a row of the panel and a broadcast value.
#[inline]
pub(crate) fn panel_width<T: Real>() -> usize {
    dispatch!(S => <T::Vector<S>>::LANES * S::REGISTERS / 8)
}

/// Multiplies `left` by `panel` into `target`.
///
/// # Safety
///
/// Every element that the three describe must be valid, the panel's rows up to a whole number of vectors, and
/// nothing else may use the target's.
#[inline(never)]
pub(crate) unsafe fn multiply<T: Real>(left: &Left<'_, T>, panel: Panel<T>, target: &Target<'_, T>) {
    // SAFETY: the caller's promise.
    Pending::with(|ahead| dispatch!(S, T, paired: left.paired => unsafe { sweep::<S, T>(left, panel, target, ahead) }));
}

/// Covers the rows with the tallest tiles that the registers hold, and what remains with lower ones.
#[inline(always)]
unsafe fn sweep<S: Simd, T: Real>(left: &Left<'_, T>, panel: Panel<T>, target: &Target<'_, T>, ahead: Pending<'_>) {
    // SAFETY: the caller's promise.
    let mut row = unsafe {
        if const { size_of::<T>() == 4 && matches!(S::LEVEL, Level::Avx512) } {
            regular::sweep::<T, T::Vector<S>, 4>(left, panel, target, ahead)
        } else if const { size_of::<T>() == 4 && matches!(S::LEVEL, Level::Avx2) } {
            regular::sweep::<T, T::Vector<S>, 2>(left, panel, target, ahead)
        } else {
            0
        }
    };
    macro_rules! tiles {
        ($vectors:literal wide, $tall:literal tall) => {{
            // Eight rows that remain are better done as two fours than as a six and two ones.
            while left.rows - row >= $tall - 1 && ($tall == 8 || left.rows - row != 8) {
                tiles!($tall by $vectors);
            }
            while left.rows - row >= 2 {
                tiles!(4 by $vectors);
            }
            if row < left.rows {
                tiles!(1 by $vectors);
            }
        }};
        ($rows:literal by $vectors:literal) => {{
            // SAFETY: the caller's promise.
            unsafe { tile::<T, T::Vector<S>, $rows, $vectors>(left, row, panel, target, ahead) };
            row = left.rows.min(row + $rows);
        }};
    }
    match panel.cols.div_ceil(<T::Vector<S>>::LANES) {
        1 => tiles!(1 wide, 8 tall),
        _ if const { S::REGISTERS < 32 } => tiles!(2 wide, 6 tall),
        2 => tiles!(2 wide, 8 tall),
        3 => tiles!(3 wide, 8 tall),
        _ => tiles!(4 wide, 6 tall),
    }
    debug_assert_eq!(row, left.rows);
}

/// The bytes that one prefetch brings.
pub(crate) const CACHE_LINE: usize = 64;
/// How many rows of the panel are prefetched ahead, to hide the latency of the second-level cache that it comes from.
const PREFETCH_ROWS: usize = 8;
/// How many terms are added between the requests for two rows of the target, and for two pieces of the
/// [lookahead](super::lookahead). All rows at once would stall the loop.
pub(super) const PREFETCH_INTERVAL: usize = 16;
/// How many terms one turn of the loop adds, where they are adjacent in both factors. More would save little counting
/// and lengthen the code of every tile shape.
pub(super) const UNROLLED: usize = 4;

/// Computes `ROWS` rows from `first` on. Those past the end repeat the last one, and are not stored.
#[inline(always)]
unsafe fn tile<T: Real, V: Vector<Element = T>, const ROWS: usize, const VECTORS: usize>(
    left: &Left<'_, T>,
    first: usize,
    panel: Panel<T>,
    target: &Target<'_, T>,
    ahead: Pending<'_>,
) {
    let mut rows = [left.data; ROWS];
    for i in 0..ROWS {
        rows[i] = left.data.wrapping_add(left.starts.of((first + i).min(left.rows - 1)));
    }
    let mut accumulators = [[V::zero(); VECTORS]; ROWS];
    let adjacent = left.step == 1 && panel.step == VECTORS * V::LANES;
    // The terms of a tile that is one vector wide take a third of the time, so more of them go between requests.
    let interval = if VECTORS == 1 { 3 * PREFETCH_INTERVAL } else { PREFETCH_INTERVAL };
    let mut rows_to_prefetch = first..left.rows.min(first + ROWS);
    for &[mut offset, start] in left.runs {
        let mut from = panel.data.wrapping_add(start);
        let mut terms = left.run;
        loop {
            let mut before_prefetch = terms.min(interval);
            // With both steps known, unrolling leaves next to no bookkeeping. Arm's loads scale the offset themselves.
            while !cfg!(target_arch = "aarch64") && ROWS > 4 && adjacent && before_prefetch >= UNROLLED {
                for term in 0..UNROLLED {
                    let step = VECTORS * V::LANES;
                    // SAFETY: the caller vouches for both factors.
                    unsafe { accumulate(&mut accumulators, &rows, offset + term, from.add(term * step), step) };
                }
                offset = opaque(offset + UNROLLED);
                from = from.wrapping_add(UNROLLED * panel.step);
                before_prefetch -= UNROLLED;
            }
            for _ in 0..before_prefetch {
                // SAFETY: the caller vouches for both factors.
                unsafe { accumulate(&mut accumulators, &rows, offset, from, panel.step) };
                offset = opaque(offset + left.step);
                from = from.wrapping_add(panel.step);
            }
            ahead.advance();
            if terms <= interval {
                break;
            }
            terms -= interval;
            if let Some(row) = rows_to_prefetch.next() {
                prefetch_results::<V, VECTORS>(target.data.wrapping_add(target.starts.of(row)));
            }
        }
    }
    // SAFETY: the caller vouches for the target.
    unsafe { finish(accumulators, first..left.rows, panel.cols, target) }
}

/// Asks for the cache lines of one row of a tile's results.
#[inline(always)]
pub(super) fn prefetch_results<V: Vector, const VECTORS: usize>(row: *const V::Element) {
    (0..VECTORS).step_by(CACHE_LINE / size_of::<V>()).for_each(|j| prefetch_to_write(row.wrapping_add(j * V::LANES)));
}

/// Adds one term to every accumulator: a rank-one update of the tile.
#[inline(always)]
pub(super) unsafe fn accumulate<T: Real, V: Vector<Element = T>, const ROWS: usize, const VECTORS: usize>(
    accumulators: &mut [[V; VECTORS]; ROWS],
    rows: &[*const T; ROWS],
    offset: usize,
    from: *const T,
    step: usize,
) {
    let mut right = [V::zero(); VECTORS];
    for j in 0..VECTORS {
        // SAFETY: the caller vouches for the panel.
        right[j] = unsafe { V::read(from.add(j * V::LANES)) };
        // Narrow vectors make a panel so small that it stays in the first-level cache.
        if VECTORS > 2 && size_of::<V>() == CACHE_LINE {
            prefetch(from.wrapping_add(PREFETCH_ROWS * step + j * V::LANES));
        }
    }
    for i in 0..ROWS {
        // SAFETY: the caller vouches for the left factor.
        let value = unsafe { *rows[i].add(offset) };
        for j in 0..VECTORS {
            accumulators[i][j] = right[j].add_scaled(value, accumulators[i][j]);
        }
    }
}

/// Writes the accumulators of the first of `rows`. Each loop here is small enough to unroll at any level of
/// optimisation; one that did not would move them out of their registers.
#[inline(always)]
pub(crate) unsafe fn finish<T: Real, V: Vector<Element = T>, const ROWS: usize, const VECTORS: usize>(
    accumulators: [[V; VECTORS]; ROWS],
    rows: Range<usize>,
    cols: usize,
    target: &Target<'_, T>,
) {
    let scale = V::splat(target.scale);
    if rows.len() < ROWS || cols < VECTORS * V::LANES {
        let mut ragged = [[V::zero(); VECTORS]; ROWS];
        for i in 0..ROWS {
            for j in 0..VECTORS {
                ragged[i][j] = accumulators[i][j] * scale;
            }
        }
        // SAFETY: the caller's promise.
        return unsafe { finish_ragged(std::hint::black_box(ragged.as_flattened()), VECTORS, rows, cols, target) };
    }
    let mut to = [target.data; ROWS];
    let mut from = [target.data.cast_const(); ROWS];
    for i in 0..ROWS {
        to[i] = target.data.wrapping_add(target.starts.of(rows.start + i));
        from[i] = target.base.of(to[i]);
    }
    for i in 0..ROWS {
        for j in 0..VECTORS {
            // SAFETY: the caller vouches for the base and the target.
            unsafe {
                accumulators[i][j].mul_add(scale, V::read(from[i].add(j * V::LANES))).write(to[i].add(j * V::LANES))
            };
        }
    }
}

/// Stores a tile that has fewer rows or columns than its registers, from memory.
#[inline(always)]
unsafe fn finish_ragged<T: Real, V: Vector<Element = T>>(
    accumulators: &[V],
    vectors: usize,
    rows: Range<usize>,
    cols: usize,
    target: &Target<'_, T>,
) {
    for (row, accumulators) in rows.zip(accumulators.chunks_exact(vectors)) {
        let to = target.data.wrapping_add(target.starts.of(row));
        for (j, &sum) in accumulators.iter().enumerate() {
            let col = j * V::LANES;
            let len = cols - j * V::LANES;
            // SAFETY: the caller vouches for the base and the target.
            unsafe {
                let value = sum + V::load_partial(slice::from_raw_parts(target.base.of(to).add(col), len));
                value.store_up_to(slice::from_raw_parts_mut(to.add(col), len));
            }
        }
    }
}
