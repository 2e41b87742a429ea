//! 3 by 3 convolution in `f32` by Winograd's method: 36 small matrix products per block of 4 by 4 tiles.
//!
//! Each task transforms what it needs just before multiplying it, so that everything stays in the second-level
//! cache. The method smears an infinity or a NaN over its tile, so a result that has one is computed again directly.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::direct::{sum_of_parts, task_count};
use super::transforms::{Lanes, Results, Source, Taps, Transform};
use super::views::{Axis, Correlation, Filter, Image, lift};
use crate::matmul::Pieces;
use crate::matmul::tile::{self, Base, Left, Panel, Starts, Target};
use crate::simd::{Simd, Vector, dispatch, prefetch};
use crate::threads::{self, Disjoint};
use crate::{Array, Buffer, DType, Result};

const POINTS: usize = 36;
/// Channel counts must be multiples of this, so that no vector is ragged.
const UNIT: usize = 16;
/// The most channels that are transformed at once.
const MOST_CHANNELS: usize = 128;
/// The most tiles that are transformed at once.
const BLOCK: usize = 64;

/// Whether the method applies, and saves more multiplications than its transforms cost.
pub(super) fn wins(dtype: DType, inputs: usize, outputs: usize, whole: &Correlation) -> bool {
    let [_, depth, rows, cols] = &whole.0;
    let dense = |axis: &Axis| [axis.taps, axis.kernel, axis.stride, axis.spacing, axis.place_step] == [3, 3, 1, 1, 1];
    let flat = depth.kernel == 1 && depth.first == 0 && depth.count == 1 && depth.taps == 1;
    let applies = dtype == DType::F32 && flat && dense(rows) && dense(cols);
    let tiles = Tiles::new(whole).count;
    applies
        && inputs.is_multiple_of(UNIT)
        && outputs.is_multiple_of(UNIT)
        && inputs * outputs >= 512
        && tiles >= 8
        && whole.pixels() >= 8 * tiles
}

/// The results, cut into squares of 4 by 4.
#[derive(Clone, Copy)]
struct Tiles {
    count: usize,
    high: usize,
    wide: usize,
}

impl Tiles {
    fn new(Correlation([batch, _, rows, cols]): &Correlation) -> Self {
        let (high, wide) = (rows.count.div_ceil(4), cols.count.div_ceil(4));
        Self { count: batch.count * high * wide, high, wide }
    }

    /// The offsets of `N` by `N` pixels from `shift` after a tile's corner on; `None` for those out of bounds.
    #[inline(always)]
    fn pixels<const N: usize>(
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

struct Square<const N: usize>([[Option<usize>; N]; 2]);

impl<const N: usize> Square<N> {
    /// Where each pixel's channels lie, with `outside` for those that do not exist.
    #[inline(always)]
    fn addresses(&self, data: *const f32, outside: *const f32) -> [[*const f32; N]; N] {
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
struct Points {
    buffer: Buffer,
    cols: usize,
    /// An odd number of cache lines, so that one element's points fall into different cache sets.
    step: usize,
}

impl Points {
    fn new(rows: usize, cols: usize) -> Result<Self> {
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
    fn set_tiles<const N: usize, F: Transform<N, 6>>(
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
    fn set_filter(&mut self, filter: &Filter<'_, f32>, reversed: bool, inputs: Range<usize>, outputs: Range<usize>) {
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
    fn multiply(&mut self, left: &Self, transposed: bool, right: &Self, [rows, run, cols]: [usize; 3], first: bool) {
        let (to, (row_step, step)) = (self.room(rows, cols), if transposed { (1, left.cols) } else { (left.cols, 1) });
        assert!(
            (rows - 1) * row_step + (run - 1) * step < left.step
                && run * right.cols <= right.step
                && cols <= right.cols
        );
        for point in 0..POINTS {
            let (data, starts) = (left.data().wrapping_add(point * left.step), Starts::Every(row_step));
            let left = Left { data, rows, starts, runs: &[[0, 0]], run, step };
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
    unsafe fn get<V: Lanes, const N: usize, F: Transform<6, N>>(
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
struct Tiled<'a> {
    image: Image<'a, f32>,
    shift: [isize; 2],
    grid: Tiles,
}

impl<'a> Tiled<'a> {
    fn new(x: &'a Array, whole: &Correlation) -> Self {
        Self { image: Image::new(x), shift: [whole.0[2].first, whole.0[3].first], grid: Tiles::new(whole) }
    }
}

const NO_BIAS: [f32; 64] = [0.0; 64];

/// Fills the channels-last `out`, and returns whether it is finite.
pub(super) fn correlate(
    source: &Array,
    filter: Filter<'_, f32>,
    bias: Option<&[f32]>,
    whole: &Correlation,
    out: &mut Array,
) -> Result<bool> {
    let steps = lift(&out.layout.strides, 0);
    let target = Disjoint::new(out.data_mut::<f32>());
    let (source, reversed) = (Tiled::new(source, whole), whole.0[3].tap_step < 0);
    let width = filter.outputs.min(tile::panel_width::<f32>());
    let panels = filter.outputs.div_ceil(width);
    let columns = |panel: usize| panel * width..filter.outputs.min((panel + 1) * width);
    // With many tiles the transformed filter is worth keeping; with few, it would only pass through main memory.
    let kept = source.grid.count > BLOCK && filter.inputs * filter.outputs <= 1 << 18;
    let depth = filter.inputs.min(if filter.inputs <= MOST_CHANNELS { MOST_CHANNELS } else { 64 });
    let parts = filter.inputs.div_ceil(depth);
    let terms = |part: usize| part * depth..filter.inputs.min((part + 1) * depth);
    let transformed =
        |panel, part, points: &mut Points| points.set_filter(&filter, reversed, terms(part), columns(panel));
    let mut filters =
        (0..if kept { panels * parts } else { 0 }).map(|_| Points::new(depth, width)).collect::<Result<Vec<_>>>()?;
    threads::for_chunks(&mut filters, 1, |index, points| transformed(index / parts, index % parts, &mut points[0]));

    // Small blocks stay in the cache, but a filter that does not must be fetched for each.
    let most = if kept { (filter.inputs * filter.outputs / 1024).clamp(16, 48) } else { BLOCK };
    let blocks = Pieces::new(source.grid.count, most, 2);
    let tasks = task_count(source.grid.count.saturating_mul(POINTS * filter.inputs * filter.outputs));
    let shares = Pieces::counted(panels, if kept { tasks.div_ceil(blocks.count) } else { panels }, 1);
    let finite = AtomicBool::new(true);
    threads::try_for_each(blocks.count * shares.count, |task| {
        let (tiles, share) = (blocks.get(task / shares.count), shares.get(task % shares.count));
        let (mut left, mut sums) = (Points::new(tiles.len(), depth)?, Points::new(tiles.len(), width)?);
        let mut own = (!kept).then(|| Points::new(depth, width)).transpose()?;
        for panel in share.clone() {
            let cols = columns(panel);
            for part in 0..parts {
                if parts > 1 || panel == share.start {
                    left.set_tiles::<6, Source>(&source, tiles.clone(), terms(part));
                }
                own.iter_mut().for_each(|own| transformed(panel, part, own));
                let right = own.as_ref().unwrap_or_else(|| &filters[panel * parts + part]);
                sums.multiply(&left, false, right, [tiles.len(), terms(part).len(), cols.len()], part == 0);
            }
            let (bias, mut unused) = (bias.map_or(&NO_BIAS[..cols.len()], |bias| &bias[cols.clone()]), NO_BIAS);
            let (target, unused) = (target.as_ptr().wrapping_add(cols.start), unused.as_mut_ptr());
            dispatch!(S => for (row, tile) in tiles.clone().enumerate() {
                let square = source.grid.pixels::<4>(tile, [0, 0], [whole.0[2].count, whole.0[3].count], steps);
                let to = square.addresses(target, unused).map(|line| line.map(<*const f32>::cast_mut));
                // SAFETY: each task has its own tiles or channels of the target.
                if unsafe { sums.get::<<S as Simd>::F32, 4, Results>(row, bias, to, 4 * steps[3]) }.sum() != 0.0 {
                    finite.store(false, Relaxed);
                }
            });
        }
        Ok(())
    })?;
    Ok(finite.into_inner())
}

/// Fills `out`, which is `[9, inputs, outputs]`, with the gradient of the filter, and returns whether it is finite.
pub(super) fn weight(x: &Array, y: &Array, whole: &Correlation, out: &mut [f32]) -> Result<bool> {
    let (x, y) = (Tiled::new(x, whole), Tiled { shift: [0, 0], ..Tiled::new(y, whole) });
    let (inputs, outputs) = (x.image.channels, y.image.channels);
    let (height, width) = (inputs.min(64), outputs.min(tile::panel_width::<f32>()));
    let blocks = Pieces::new(x.grid.count, BLOCK, 1);
    // With a single block, a task goes down a whole panel and transforms its tiles of `y` only once.
    let (bands, panels) = (inputs.div_ceil(height), outputs.div_ceil(width));
    let tasks = task_count(x.grid.count.saturating_mul(POINTS * inputs * outputs));
    let shares = Pieces::counted(bands, if blocks.count == 1 { tasks.div_ceil(panels) } else { bands }, 1);
    let parts = Pieces::counted(blocks.count, tasks.div_ceil(shares.count * panels), 1);
    let finite = AtomicBool::new(true);
    sum_of_parts(out, [parts.count, shares.count * panels], &|part, task, to| {
        let (share, cols) =
            (shares.get(task / panels), task % panels * width..outputs.min((task % panels + 1) * width));
        let depth = x.grid.count.div_ceil(blocks.count);
        let (mut left, mut right) = (Points::new(depth, height)?, Points::new(depth, width)?);
        let mut sums = Points::new(height, width)?;
        for band in share.clone() {
            let rows = band * height..inputs.min((band + 1) * height);
            for (index, tiles) in parts.get(part).map(|block| blocks.get(block)).enumerate() {
                left.set_tiles::<6, Source>(&x, tiles.clone(), rows.clone());
                if band == share.start {
                    right.set_tiles::<4, Results>(&y, tiles.clone(), cols.clone());
                }
                sums.multiply(&left, true, &right, [rows.len(), tiles.len(), cols.len()], index == 0);
            }
            dispatch!(S => for (row, input) in rows.clone().enumerate() {
                let tap = |i: usize, j: usize| to.wrapping_add(((3 * i + j) * inputs + input) * outputs + cols.start);
                let to = std::array::from_fn(|i| std::array::from_fn(|j| tap(i, j)));
                // SAFETY: each task has its own channels of its part.
                if unsafe { sums.get::<<S as Simd>::F32, 3, Taps>(row, &NO_BIAS[..cols.len()], to, 2 * outputs) }.sum() != 0.0 {
                    finite.store(false, Relaxed);
                }
            });
        }
        Ok(())
    })?;
    Ok(finite.into_inner())
}
