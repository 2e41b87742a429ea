//! Which results of Winograd's method are accurate enough to keep.
//!
//! A pixel's *magnitude* is the largest absolute value among its channels, and a region's is the sum of its pixels'.
//! The method's rounding error is a few units of `f32::EPSILON` times the magnitude of the whole tile and the size of
//! the weights. A result is kept only if that magnitude is within a fixed factor of the part that the result depends
//! on. So a window of zeros gives exactly zero, and an outlier harms no window that does not hold it.

use std::array;

use super::CHANNEL_UNIT;
use super::tiles::{Grid, Pixel, SIDE, Tiled};
use crate::conv::views::Filter;
use crate::simd::{dispatch, opaque};
use crate::threads::{self, GRAIN};
use crate::{Buffer, Layout, Result};

/// A tile is kept if its magnitude is at most this many times that of each window. With like pixels the ratio is 4,
/// so the error is at most 16 times the usual one.
const MOST_TILE_PER_WINDOW: f32 = 64.0;

/// A weight's gradient is kept if the products that its tiles mix are at most this many times those that belong to one
/// tap. With like pixels the ratio is 36, so the error is at most 7 times the usual one.
const MOST_MIXED_PER_TAP: f64 = 256.0;

/// Whether over three quarters of the weights are zero, judged by a few channels. An output of such a filter, as of an
/// identity, ignores most of its window, so the window's magnitude says little about it.
pub(in crate::conv) fn is_sparse(filter: &Filter<'_, f32>) -> bool {
    const SAMPLED_CHANNELS: usize = 4;

    // The sample has all channels of the side whose weights lie closer together, and so touches few cache lines.
    let [input_step, output_step] = filter.steps;
    let (sampled_step, step, len) = match output_step < input_step {
        true => (input_step, output_step, filter.outputs),
        false => (output_step, input_step, filter.inputs),
    };
    let mut allowance = len * filter.taps * SAMPLED_CHANNELS / 4;
    for channel in 0..SAMPLED_CHANNELS {
        for tap in 0..filter.taps {
            let weights = &filter.data[channel * sampled_step + tap * filter.tap_step..];
            let nonzero = (0..len).filter(|other| weights[other * step] != 0.0).count();
            if nonzero >= allowance {
                return false;
            }
            allowance -= nonzero;
        }
    }
    true
}

/// The magnitude of each pixel that a tile covers, with zeros for padding: `[samples, height, width]`.
pub(super) struct Magnitudes {
    buffer: Buffer,
    grid: Grid,
    height: usize,
    width: usize,
}

impl Magnitudes {
    pub(super) fn new(image: &Tiled<'_>) -> Result<Self> {
        let grid = image.grid;
        let samples = grid.count / (grid.rows * grid.cols);
        let height = grid.rows * SIDE + 2;
        let width = grid.cols * SIDE + 2;
        let mut buffer = Buffer::scratch::<f32>(Layout::count(&[samples, height, width])?)?;
        let lines_per_task = (2 * GRAIN).div_ceil(width * image.channels);
        threads::for_chunks(buffer.as_mut_slice::<f32>(), lines_per_task * width, |task, lines| {
            dispatch!(_S => for (index, line) in (task * lines_per_task..).zip(lines.chunks_exact_mut(width)) {
                let Some(row) = image.frame.row_offset(index / height, index % height) else {
                    line.fill(0.0);
                    continue;
                };
                for (col, magnitude) in line.iter_mut().enumerate() {
                    *magnitude = match image.frame.col_offset(col) {
                        Some(col) => largest_absolute(&image.data[row + col..][..image.channels]),
                        None => 0.0,
                    };
                }
            });
        });
        Ok(Self { buffer, grid, height, width })
    }

    /// The magnitudes of the `N` by `N` pixels from a tile's corner on.
    #[inline(always)]
    fn square<const N: usize>(&self, corner: Pixel) -> [[f32; N]; N] {
        let values = &self.buffer.as_slice()[(corner.sample * self.height + corner.row) * self.width + corner.col..];
        let mut square = [[0.0; N]; N];
        for (row, line) in square.iter_mut().enumerate() {
            line.copy_from_slice(&values[row * self.width..][..N]);
        }
        square
    }

    /// Whether no window of the tile at `corner` is too faint beside the whole. Windows that overhang an output of
    /// `height` by `width` pixels do not count.
    #[inline(always)]
    pub(super) fn is_even(&self, corner: Pixel, [height, width]: [usize; 2]) -> bool {
        let mut across = [[0.0; SIDE]; 6];
        for (sums, line) in across.iter_mut().zip(self.square::<6>(corner)) {
            *sums = array::from_fn(|col| line[col] + line[col + 1] + line[col + 2]);
        }
        let mut windows = [[0.0; SIDE]; SIDE];
        for (row, sums) in windows.iter_mut().enumerate() {
            *sums = array::from_fn(|col| across[row][col] + across[row + 1][col] + across[row + 2][col]);
        }
        // The four windows in the corners cover the tile once.
        let least = (windows[0][0] + windows[0][3] + windows[3][0] + windows[3][3]) / MOST_TILE_PER_WINDOW;
        let mut has_faint_window = false;
        for (row, sums) in (corner.row..).zip(windows) {
            for (col, window) in (corner.col..).zip(sums) {
                has_faint_window |= (window < least) & (row < height) & (col < width);
            }
        }
        !has_faint_window
    }
}

/// The largest absolute value, or NaN if there is one. Floats without a sign are ordered as their bits are.
#[inline(always)]
fn largest_absolute(channels: &[f32]) -> f32 {
    let mut largest = [0; CHANNEL_UNIT];
    let (vectors, _) = channels.as_chunks::<CHANNEL_UNIT>();
    for index in 0..vectors.len() {
        // The compiler would otherwise vectorise the outer loop, and gather each lane from several vectors.
        for (largest, value) in largest.iter_mut().zip(&vectors[opaque(index)]) {
            *largest = value.abs().to_bits().max(*largest);
        }
    }
    f32::from_bits(largest.into_iter().fold(0, u32::max))
}

/// Whether the gradient of the weight may be taken by Winograd's method.
///
/// Within a tile the method multiplies every pixel of `x` by every pixel of `dy`, and all products cancel but the 16 that
/// belong to a tap. The gradient sums over all tiles, so the totals of both kinds are compared.
pub(super) fn suits_weight_gradient(x: &Tiled<'_>, dy: &Tiled<'_>) -> Result<bool> {
    /// A tile costs about as much as 64 elements of an element-wise op.
    const TILES_PER_TASK: usize = GRAIN / 64;
    let x = Magnitudes::new(x)?;
    let dy = Magnitudes::new(dy)?;
    let tiles = x.grid.count;
    let mut parts = Buffer::scratch::<Products>(tiles.div_ceil(TILES_PER_TASK))?;
    threads::for_chunks(parts.as_mut_slice::<Products>(), 1, |task, part| {
        part[0] = dispatch!(_S => {
            let mut products = Products::default();
            for tile in task * TILES_PER_TASK..tiles.min((task + 1) * TILES_PER_TASK) {
                let corner = x.grid.corner(tile);
                products.add_tile(x.square(corner), dy.square(corner));
            }
            products
        });
    });
    let parts = parts.as_slice::<Products>();
    let mixed: f64 = parts.iter().map(|part| part.mixed).sum();
    let of_tap = |tap: usize| parts.iter().flat_map(|part| part.by_tap[tap]).sum::<f64>();
    Ok(mixed.is_finite() && (0..9).all(|tap| mixed <= MOST_MIXED_PER_TAP * of_tap(tap)))
}

/// Sums of products of a magnitude of `x` and one of `dy`.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Products {
    /// Over all pairs of pixels that share a tile.
    mixed: f64,
    /// Over the pairs that belong to each tap, with one accumulator for each column of a tile.
    by_tap: [[f64; SIDE]; 9],
}

impl Products {
    #[inline(always)]
    fn add_tile(&mut self, x: [[f32; 6]; 6], dy: [[f32; SIDE]; SIDE]) {
        let (x_total, x) = total_and_clipped(x);
        let (dy_total, dy) = total_and_clipped(dy);
        self.mixed += x_total * dy_total;
        for (tap, sums) in self.by_tap.iter_mut().enumerate() {
            for (x, dy) in x[tap / 3..].iter().zip(&dy) {
                for col in 0..SIDE {
                    sums[col] += x[tap % 3 + col] * dy[col];
                }
            }
        }
    }
}

/// The magnitude of a square, and its pixels' with outliers clipped to that of its second faintest quadrant.
///
/// An outlier must not vouch for a tap. Where it meets a channel that is zero, as after a ReLU, it adds nothing to the
/// gradient but its rounding error.
#[inline(always)]
fn total_and_clipped<const N: usize>(square: [[f32; N]; N]) -> (f64, [[f64; N]; N]) {
    let mut halves = [[0.0; N]; 2];
    for (row, line) in square.iter().enumerate() {
        halves[row / (N / 2)].iter_mut().zip(line).for_each(|(sum, value)| *sum += value);
    }
    let quadrant = |row: usize, col: usize| halves[row][col * N / 2..][..N / 2].iter().sum::<f32>();
    let [a, b, c, d] = [quadrant(0, 0), quadrant(0, 1), quadrant(1, 0), quadrant(1, 1)];
    let second_faintest = a.min(b).max(c.min(d)).min(a.max(b).min(c.max(d)));
    let mut clipped = [[0.0; N]; N];
    for (clipped, &value) in clipped.as_flattened_mut().iter_mut().zip(square.as_flattened()) {
        *clipped = f64::from(if value < second_faintest { value } else { second_faintest });
    }
    (f64::from(a + b + c + d), clipped)
}
