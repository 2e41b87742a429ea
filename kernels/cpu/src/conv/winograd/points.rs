//! Values at the 36 points, as one matrix per point.

use std::array;
use std::marker::PhantomData;
use std::ops::Range;

use super::tiles::{SIDE, Tiled};
use super::transforms::{Lanes, Taps, Transform};
use super::{CHANNEL_UNIT, MOST_CHANNELS, POINTS, WIDEST_PANEL};
use crate::conv::views::Filter;
use crate::matmul::Pieces;
use crate::matmul::lookahead::{Lookahead, Region};
use crate::matmul::tile::{self, Base, Left, Panel, Starts, Target};
use crate::simd::{Simd, Vector, dispatch, prefetch, prefetch_to_write};
use crate::threads::{self, Disjoint};
use crate::{Buffer, Layout, Result};

/// The values in a cache line.
const LINE: usize = 16;

/// `[parts, POINTS, rows, cols]`, of which each use may fill fewer rows and columns.
pub(super) struct Points {
    buffer: Buffer,
    parts: usize,
    rows: usize,
    cols: usize,
    /// An odd number of cache lines, so that one element's points fall into different cache sets.
    point_stride: usize,
}

/// One part of some [`Points`], for reading.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    points: &'a Points,
    index: usize,
}

/// Some rows of one part, at all points, for writing.
pub(super) struct Rows<'a> {
    first: *mut f32,
    count: usize,
    cols: usize,
    point_stride: usize,
    borrowed: PhantomData<&'a mut f32>,
}

/// One matrix product per point: `[rows, terms]` by `[terms, cols]`.
pub(super) struct Product<'a> {
    pub left: Part<'a>,
    /// Whether `left` is stored as `[terms, rows]`.
    pub left_is_transposed: bool,
    pub right: Part<'a>,
    pub rows: usize,
    pub terms: usize,
    pub cols: usize,
}

impl Part<'_> {
    /// The first element, for reading `rows` by `cols` of each matrix.
    #[inline(always)]
    fn corner(self, rows: usize, cols: usize) -> *const f32 {
        let Self { points, index } = self;
        assert!(index < points.parts && rows <= points.rows && cols <= points.cols);
        points.buffer.as_slice::<f32>().as_ptr().wrapping_add(index * POINTS * points.point_stride)
    }
}

impl Rows<'_> {
    /// The first element, for writing `rows` by `cols` of each matrix.
    fn corner(&self, rows: usize, cols: usize) -> *mut f32 {
        assert!(rows <= self.count && cols <= self.cols);
        self.first
    }

    /// Fills one row for each of `tiles` with the transform of its `channels`.
    pub(super) fn set_tiles<const N: usize, F: Transform<N, 6>>(
        self,
        image: &Tiled<'_>,
        tiles: Range<usize>,
        channels: Range<usize>,
    ) {
        static PADDING: [f32; MOST_CHANNELS] = [0.0; MOST_CHANNELS];
        assert!(channels.len() <= MOST_CHANNELS && channels.end <= image.channels && tiles.end <= image.grid.count);
        let points = self.corner(tiles.len(), channels.len());
        let Self { cols: row_stride, point_stride, .. } = self;
        let data = image.data[channels.start..].as_ptr();
        let next_tile = SIDE * image.frame.col_stride;
        dispatch!(S => for (row, tile) in tiles.clone().enumerate() {
            type V = <S as Simd>::F32;
            let pixels = image.frame.addresses::<N>(image.grid.corner(tile), data, PADDING.as_ptr());
            for col in (0..channels.len()).step_by(V::LANES) {
                // SAFETY: each pixel has these channels, and `corner` checked the target.
                unsafe {
                    let to = points.add(row * row_stride + col);
                    F::square(
                        #[inline(always)] |i, j| read_and_prefetch::<V>(pixels[i][j].add(col), next_tile),
                        #[inline(always)] |i, j, value: V| value.write(to.add((6 * i + j) * point_stride)),
                    );
                }
            }
        });
    }

    /// Fills one row for each of `inputs` with the transform of its weights for `outputs`.
    pub(super) fn set_filter(
        self,
        filter: &Filter<'_, f32>,
        taps: [usize; 9],
        inputs: Range<usize>,
        outputs: Range<usize>,
    ) {
        assert!(inputs.len().is_multiple_of(CHANNEL_UNIT));
        let points = self.corner(inputs.len(), outputs.len());
        let Self { cols: row_stride, point_stride, .. } = self;
        let mut packed = [0.0; 9 * CHANNEL_UNIT * WIDEST_PANEL];
        for first in inputs.clone().step_by(CHANNEL_UNIT) {
            // Vectors run along the output channels, so a filter in which those are not adjacent is packed first.
            let (weights, tap_stride, input_stride) = if filter.steps[1] == 1 {
                (&filter.data[first * filter.steps[0] + outputs.start..], filter.tap_step, filter.steps[0])
            } else {
                filter.pack(&mut packed, row_stride, 0, first..first + CHANNEL_UNIT, outputs.clone());
                (&packed[..], CHANNEL_UNIT * row_stride, row_stride)
            };
            let taps = taps.map(|tap| weights[tap * tap_stride..].as_ptr());
            dispatch!(S => for input in 0..CHANNEL_UNIT {
                type V = <S as Simd>::F32;
                for col in (0..outputs.len()).step_by(V::LANES) {
                    let offset = input * input_stride + col;
                    // SAFETY: the weights have these channels, and `corner` checked the target.
                    unsafe {
                        let to = points.add((first - inputs.start + input) * row_stride + col);
                        <Taps as Transform<3, 6>>::square(
                            #[inline(always)] |i, j| read_and_prefetch::<V>(taps[3 * i + j].add(offset), 2 * input_stride),
                            #[inline(always)] |i, j, value: V| value.write(to.add((6 * i + j) * point_stride)),
                        );
                    }
                }
            });
        }
    }
}

impl Points {
    /// One part.
    pub(super) fn new(rows: usize, cols: usize) -> Result<Self> {
        Self::with_parts(1, rows, cols)
    }

    pub(super) fn with_parts(parts: usize, rows: usize, cols: usize) -> Result<Self> {
        let point_stride = ((rows * cols).div_ceil(LINE) | 1) * LINE;
        let buffer = Buffer::scratch::<f32>(Layout::count(&[parts, POINTS, point_stride])?)?;
        Ok(Self { buffer, parts, rows, cols, point_stride })
    }

    #[inline(always)]
    pub(super) fn part(&self, index: usize) -> Part<'_> {
        Part { points: self, index }
    }

    /// All rows of the first part.
    pub(super) fn rows_mut(&mut self) -> Rows<'_> {
        let Self { rows: count, cols, point_stride, .. } = *self;
        let values = &mut self.buffer.as_mut_slice::<f32>()[..POINTS * point_stride];
        Rows { first: values.as_mut_ptr(), count, cols, point_stride, borrowed: PhantomData }
    }

    /// Calls `fill(part, indices of rows, those rows)` for all rows of all parts, on all threads. The rows are cut at
    /// multiples of `unit`.
    pub(super) fn fill(&mut self, unit: usize, fill: &(dyn Fn(usize, Range<usize>, Rows<'_>) + Sync)) {
        let Self { parts, rows, cols, point_stride, .. } = *self;
        let repaid = POINTS * rows * cols / threads::GRAIN;
        let pieces = Pieces::counted(rows, repaid.min(threads::balanced_count().div_ceil(parts)), unit);
        let values = Disjoint::new(self.buffer.as_mut_slice::<f32>());
        threads::for_each(parts * pieces.count, |task| {
            let part = task / pieces.count;
            let own = pieces.get(task % pieces.count);
            let first = values.as_ptr().wrapping_add(part * POINTS * point_stride + own.start * cols);
            fill(part, own.clone(), Rows { first, count: own.len(), cols, point_stride, borrowed: PhantomData });
        });
    }

    /// Adds one term to a sum of products. The first term overwrites what is here. Meanwhile it fetches, for each of
    /// the nine taps, the weights that will be `needed_next`.
    pub(super) fn accumulate(&mut self, product: Product<'_>, is_first: bool, needed_next: &dyn Fn(usize) -> Region) {
        let Product { left, left_is_transposed, right, rows, terms, cols } = product;
        let lefts = if left_is_transposed { left.corner(terms, rows) } else { left.corner(rows, terms) };
        let rights = right.corner(terms, cols);
        let sums = self.rows_mut().corner(rows, cols);
        let [left, right] = [left.points, right.points];
        let [row_stride, term_stride] = if left_is_transposed { [1, left.cols] } else { [left.cols, 1] };
        let mut ahead = None;
        for point in 0..POINTS {
            if point % (POINTS / 9) == 0 {
                drop(ahead.take());
                ahead = Some(Lookahead::new(needed_next(point / (POINTS / 9))));
            }
            let left = Left {
                data: lefts.wrapping_add(point * left.point_stride),
                rows,
                starts: Starts::Every(row_stride),
                runs: &[[0, 0]],
                run: terms,
                step: term_stride,
                paired: false,
            };
            let panel = Panel { data: rights.wrapping_add(point * right.point_stride), cols, step: right.cols };
            let target = Target {
                data: sums.wrapping_add(point * self.point_stride),
                starts: Starts::Every(self.cols),
                scale: 1.0,
                base: Base::Zero,
            };
            // SAFETY: `corner` checked all three matrices.
            unsafe { tile::multiply(&left, panel, &target.term(is_first)) };
        }
    }

    /// Transforms one row back, for as many columns as `bias` has, adds that and writes the results to `to`. The next
    /// row is expected to go `ahead` further on. Returns whether the transform was finite.
    ///
    /// # Safety
    ///
    /// Those columns must be writable at each address.
    #[inline(always)]
    pub(super) unsafe fn write_row<V: Lanes, const N: usize, F: Transform<6, N>>(
        &self,
        row: usize,
        bias: &[f32],
        to: [[*mut f32; N]; N],
        ahead: usize,
    ) -> bool {
        let points = self.part(0).corner(row + 1, bias.len()).wrapping_add(row * self.cols);
        // Zero times a sum is NaN if any of its terms is not finite.
        let mut zero_if_finite = V::zero();
        for col in (0..bias.len()).step_by(V::LANES) {
            let bias = V::load(&bias[col..]);
            let mut sum = V::zero();
            // SAFETY: `corner` checked the source, and the caller vouches for the target.
            unsafe {
                F::square(
                    #[inline(always)]
                    |i, j| V::read(points.add((6 * i + j) * self.point_stride + col)),
                    #[inline(always)]
                    |i, j, value: V| {
                        sum = sum + value;
                        prefetch_to_write(to[i][j].wrapping_add(col + ahead));
                        (value + bias).write(to[i][j].add(col));
                    },
                );
            }
            zero_if_finite = zero_if_finite.plus(0.0, sum);
        }
        zero_if_finite.sum() == 0.0
    }
}

/// The filter's tap for each pixel of a window. A transposed convolution meets them in reverse.
pub(super) fn tap_order(is_reversed: bool) -> [usize; 9] {
    array::from_fn(|pixel| if is_reversed { 8 - pixel } else { pixel })
}

/// Reads a vector, and asks for the one `ahead` further on: the processor does not follow so many streams by itself.
#[inline(always)]
unsafe fn read_and_prefetch<V: Lanes>(from: *const f32, ahead: usize) -> V {
    prefetch(from.wrapping_add(ahead));
    // SAFETY: the caller vouches for the vector.
    unsafe { V::read(from) }
}
