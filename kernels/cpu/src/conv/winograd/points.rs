//! Tiles of images, and their values at the 36 points as matrices.

use std::ops::Range;

use super::transforms::{Lanes, Taps, Transform};
use super::{MOST_CHANNELS, POINTS, UNIT};
use crate::conv::views::{Correlation, Filter, Image};
use crate::matmul::tile::{self, Base, Left, Panel, Starts, Target};
use crate::simd::{Simd, Vector, dispatch, prefetch};
use crate::{Array, Buffer, Result};

/// The results, cut into squares of 4 by 4.
#[derive(Clone, Copy)]
pub(super) struct Tiles {
    pub count: usize,
    high: usize,
    wide: usize,
}

impl Tiles {
    pub(super) fn new(Correlation([batch, _, rows, cols]): &Correlation) -> Self {
        let (high, wide) = (rows.count.div_ceil(4), cols.count.div_ceil(4));
        Self { count: batch.count * high * wide, high, wide }
    }

    /// The offsets of `N` by `N` pixels from `shift` after a tile's corner on; `None` for those out of bounds.
    #[inline(always)]
    pub(super) fn pixels<const N: usize>(
        &self,
        tile: usize,
        shift: [isize; 2],
        sizes: [usize; 2],
        steps: [usize; 4],
    ) -> Square<N> {
        let (image, row, col) = (tile / self.wide / self.high, tile / self.wide % self.high, tile % self.wide);
        let along = |axis: usize, corner: usize, base: usize| {
            std::array::from_fn(|i| {
                let at = (4 * corner + i).wrapping_add_signed(shift[axis]);
                (at < sizes[axis]).then(|| base + at * steps[2 + axis])
            })
        };
        Square([along(0, row, image * steps[0]), along(1, col, 0)])
    }
}

pub(super) struct Square<const N: usize>([[Option<usize>; N]; 2]);

impl<const N: usize> Square<N> {
    /// Where each pixel's channels lie, with `outside` for those that do not exist.
    #[inline(always)]
    pub(super) fn addresses(&self, data: *const f32, outside: *const f32) -> [[*const f32; N]; N] {
        let mut addresses = [[outside; N]; N];
        for (line, row) in addresses.iter_mut().zip(self.0[0]) {
            for (address, col) in line.iter_mut().zip(self.0[1]) {
                if let (Some(row), Some(col)) = (row, col) {
                    *address = data.wrapping_add(row + col);
                }
            }
        }
        addresses
    }
}

/// Reads a vector, and asks for the one `ahead` further on: the processor does not follow so many streams.
#[inline(always)]
unsafe fn fetch<V: Lanes>(from: *const f32, ahead: usize) -> V {
    prefetch(from.wrapping_add(ahead));
    // SAFETY: the caller vouches for the vector.
    unsafe { V::read(from) }
}

/// One matrix per point: `[POINTS, rows, cols]`.
pub(super) struct Points {
    buffer: Buffer,
    cols: usize,
    /// An odd number of cache lines, so that one element's points fall into different cache sets.
    step: usize,
}

impl Points {
    pub(super) fn new(rows: usize, cols: usize) -> Result<Self> {
        let step = ((rows * cols / UNIT) | 1) * UNIT;
        Ok(Self { buffer: Buffer::scratch::<f32>(POINTS * step)?, cols, step })
    }

    fn data(&self) -> *const f32 {
        self.buffer.as_slice().as_ptr()
    }

    /// The first element, for writing `rows` by `cols` of each matrix.
    fn room(&mut self, rows: usize, cols: usize) -> *mut f32 {
        assert!(cols <= self.cols && rows * self.cols <= self.step);
        self.buffer.as_mut_slice().as_mut_ptr()
    }

    /// Fills row `i` with the transform of `channels` of tile `tiles.start + i`.
    pub(super) fn set_tiles<const N: usize, F: Transform<N, 6>>(
        &mut self,
        from: &Tiled<'_>,
        tiles: Range<usize>,
        channels: Range<usize>,
    ) {
        static ZEROS: [f32; MOST_CHANNELS] = [0.0; MOST_CHANNELS];
        let Tiled { image, shift, grid } = from;
        assert!(channels.len() <= MOST_CHANNELS && channels.end <= image.channels && tiles.end <= grid.count);
        let (to, step, width) = (self.room(tiles.len(), channels.len()), self.step, self.cols);
        dispatch!(S => for (row, tile) in tiles.clone().enumerate() {
            type V = <S as Simd>::F32;
            let square = grid.pixels::<N>(tile, *shift, [image.sizes[2], image.sizes[3]], image.steps);
            let pixels = square.addresses(image.data[channels.start..].as_ptr(), ZEROS.as_ptr());
            for col in (0..channels.len()).step_by(V::LANES) {
                // SAFETY: each address has these channels, and `room` checked the target.
                unsafe {
                    let to = to.add(row * width + col);
                    F::square(
                        #[inline(always)] |i, j| fetch::<V>(pixels[i][j].add(col), 4 * image.steps[3]),
                        #[inline(always)] |i, j, value: V| value.write(to.add((6 * i + j) * step)),
                    );
                }
            }
        });
    }

    /// Fills the matrices with the transform of part of a filter, whose taps may be reversed.
    pub(super) fn set_filter(
        &mut self,
        filter: &Filter<'_, f32>,
        reversed: bool,
        inputs: Range<usize>,
        outputs: Range<usize>,
    ) {
        let (to, step, width) = (self.room(inputs.len(), outputs.len()), self.step, self.cols);
        let mut copy = [0.0; 9 * UNIT * 64];
        for first in inputs.clone().step_by(UNIT) {
            let (from, tap_step, row_step) = if filter.steps[1] == 1 {
                (filter.data[first * filter.steps[0] + outputs.start..].as_ptr(), filter.tap_step, filter.steps[0])
            } else {
                filter.pack(&mut copy, width, 0, first..first + UNIT, outputs.clone());
                (copy.as_ptr(), UNIT * width, width)
            };
            let taps: [_; 9] = std::array::from_fn(|t| from.wrapping_add(if reversed { 8 - t } else { t } * tap_step));
            dispatch!(S => for row in 0..UNIT {
                type V = <S as Simd>::F32;
                for col in (0..outputs.len()).step_by(V::LANES) {
                    // SAFETY: the filter or its copy has these channels, and `room` checked the target.
                    unsafe {
                        let to = to.add((first - inputs.start + row) * width + col);
                        <Taps as Transform<3, 6>>::square(
                            #[inline(always)] |i, j| fetch::<V>(taps[3 * i + j].add(row * row_step + col), 2 * row_step),
                            #[inline(always)] |i, j, value: V| value.write(to.add((6 * i + j) * step)),
                        );
                    }
                }
            });
        }
    }

    /// Sets or adds to each matrix the product of `left`'s, which may be transposed, and `right`'s.
    pub(super) fn multiply(
        &mut self,
        left: &Self,
        transposed: bool,
        right: &Self,
        [rows, run, cols]: [usize; 3],
        first: bool,
    ) {
        let (to, (row_step, step)) = (self.room(rows, cols), if transposed { (1, left.cols) } else { (left.cols, 1) });
        assert!(
            (rows - 1) * row_step + (run - 1) * step < left.step
                && run * right.cols <= right.step
                && cols <= right.cols
        );
        for point in 0..POINTS {
            let (data, starts) = (left.data().wrapping_add(point * left.step), Starts::Every(row_step));
            let left = Left { data, rows, starts, runs: &[[0, 0]], run, step, paired: false };
            let panel = Panel { data: right.data().wrapping_add(point * right.step), cols, step: right.cols };
            let (data, starts) = (to.wrapping_add(point * self.step), Starts::Every(self.cols));
            // SAFETY: checked above.
            unsafe { tile::multiply(&left, panel, &Target { data, starts, scale: 1.0, base: Base::Zero }.term(first)) };
        }
    }

    /// Writes the transform of `cols` columns of a row, plus `bias`, to `to`. Returns zeros if all of it is finite.
    /// The next row is expected to go `ahead` further on.
    ///
    /// # Safety
    ///
    /// Those columns must be writable at each address.
    #[inline(always)]
    pub(super) unsafe fn get<V: Lanes, const N: usize, F: Transform<6, N>>(
        &self,
        row: usize,
        bias: &[f32],
        to: [[*mut f32; N]; N],
        ahead: usize,
    ) -> V {
        let (from, mut total) =
            (self.buffer.as_slice::<f32>()[row * self.cols..self.step][..bias.len()].as_ptr(), V::zero());
        for col in (0..bias.len()).step_by(V::LANES) {
            let (bias, mut sum) = (V::load(&bias[col..]), V::zero());
            // SAFETY: the slicing checked the source, and the caller vouches for the target.
            unsafe {
                F::square(
                    #[inline(always)]
                    |i, j| V::read(from.add((6 * i + j) * self.step + col)),
                    #[inline(always)]
                    |i, j, value: V| {
                        sum = sum + value;
                        prefetch(to[i][j].wrapping_add(col + ahead));
                        (value + bias).write(to[i][j].add(col));
                    },
                );
            }
            total = total.plus(0.0, sum);
        }
        total
    }
}

/// A channels-last image, seen as tiles that start `shift` after those of the results.
pub(super) struct Tiled<'a> {
    pub image: Image<'a, f32>,
    pub shift: [isize; 2],
    pub grid: Tiles,
}

impl<'a> Tiled<'a> {
    pub(super) fn new(x: &'a Array, whole: &Correlation) -> Self {
        Self { image: Image::new(x), shift: [whole.0[2].first, whole.0[3].first], grid: Tiles::new(whole) }
    }
}
