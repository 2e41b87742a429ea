//! The micro-kernel under every real product and convolution.
//!
//! A tile of the result stays in registers. Each step loads one row of the right factor as vectors, and
//! broadcasts single elements of the left one. So only the right factor needs a particular layout: the left may be
//! scattered anywhere, as the windows of a convolution are.

// The loops index several register arrays at once, and must unroll.
#![allow(clippy::needless_range_loop)]

use crate::Real;
use crate::simd::{Simd, Vector, dispatch, prefetch};

/// Where each row of a matrix starts.
#[derive(Clone, Copy)]
pub(crate) enum Starts<'a> {
    Every(usize),
    At(&'a [usize]),
}

impl Starts<'_> {
    #[inline(always)]
    fn of(self, row: usize) -> usize {
        match self {
            Self::Every(step) => row * step,
            Self::At(starts) => starts[row],
        }
    }
}

/// The left factor. A row consists of runs: element `j` of run `r` lies `runs[r] + j * step` after the row's start.
#[derive(Clone, Copy)]
pub(crate) struct Left<'a, T> {
    pub data: *const T,
    pub rows: usize,
    pub starts: Starts<'a>,
    pub runs: &'a [usize],
    pub run: usize,
    pub step: usize,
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

/// The most columns that a tile has.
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
    dispatch!(S => unsafe { sweep::<S, T>(left, panel, target) })
}

/// Covers the rows with the tallest tiles that the registers hold, and what remains with lower ones.
#[inline(always)]
unsafe fn sweep<S: Simd, T: Real>(left: &Left<'_, T>, panel: Panel<T>, target: &Target<'_, T>) {
    let mut row = 0;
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
            unsafe { tile::<T, T::Vector<S>, $rows, $vectors>(left, row, panel, target) };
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

/// How many rows of the panel are fetched ahead: it comes from the second-level cache.
const AHEAD: usize = 8;

/// Computes `ROWS` rows from `first` on. Those past the end repeat the last one, and are not stored.
#[inline(always)]
unsafe fn tile<T: Real, V: Vector<Element = T>, const ROWS: usize, const VECTORS: usize>(
    left: &Left<'_, T>,
    first: usize,
    panel: Panel<T>,
    target: &Target<'_, T>,
) {
    let mut rows = [left.data; ROWS];
    for i in 0..ROWS {
        rows[i] = left.data.wrapping_add(left.starts.of((first + i).min(left.rows - 1)));
    }
    let mut sums = [[V::zero(); VECTORS]; ROWS];
    let mut from = panel.data;
    for &start in left.runs {
        let mut offset = start;
        for _ in 0..left.run {
            let mut right = [V::zero(); VECTORS];
            for j in 0..VECTORS {
                // SAFETY: the caller vouches for the panel.
                right[j] = unsafe { V::read(from.add(j * V::LANES)) };
                if VECTORS > 2 {
                    prefetch(from.wrapping_add(AHEAD * panel.step + j * V::LANES));
                }
            }
            for i in 0..ROWS {
                // SAFETY: the caller vouches for the left factor.
                let value = V::splat(unsafe { *rows[i].add(offset) });
                for j in 0..VECTORS {
                    sums[i][j] = value.mul_add(right[j], sums[i][j]);
                }
            }
            (offset, from) = (offset + left.step, from.wrapping_add(panel.step));
        }
    }
    let (scale, last) = (V::splat(target.scale), panel.cols - (VECTORS - 1) * V::LANES);
    for i in 0..ROWS {
        if first + i < left.rows {
            let to = target.data.wrapping_add(target.starts.of(first + i));
            // SAFETY: the caller vouches for the target.
            unsafe { store(sums[i], scale, target.base, to, last) };
        }
    }
}

/// Writes one row of a tile, whose last vector has `last` lanes.
#[inline(always)]
unsafe fn store<T: Real, V: Vector<Element = T>, const VECTORS: usize>(
    mut sums: [V; VECTORS],
    scale: V,
    base: Base<T>,
    to: *mut T,
    last: usize,
) {
    let base = match base {
        Base::Zero => None,
        Base::Row(row) => Some(row),
        Base::Target => Some(to.cast_const()),
    };
    for j in 0..VECTORS {
        let (whole, at) = (j + 1 < VECTORS || last == V::LANES, j * V::LANES);
        // SAFETY: the caller vouches for these columns of the base and of the target.
        unsafe {
            sums[j] = match base {
                None => sums[j] * scale,
                Some(base) if whole => sums[j].mul_add(scale, V::read(base.add(at))),
                Some(base) => sums[j].mul_add(scale, V::load_partial(std::slice::from_raw_parts(base.add(at), last))),
            };
            if whole {
                sums[j].write(to.add(at));
            } else {
                sums[j].store_partial(std::slice::from_raw_parts_mut(to.add(at), last));
            }
        }
    }
}
