//! Many rows of rounded activations times the transposed weights, as for a prompt or a batch.
//!
//! A task unpacks the levels of a few rows of weights into a panel of bytes, whatever their format. Each lane of a
//! vector has four levels of one row. The micro-kernel sums a group's products as integers, and then scales that sum.

// The loops index register arrays, and must unroll.
#![allow(clippy::needless_range_loop)]

use bytemuck::{cast, cast_slice, cast_slice_mut};
use tapegrad_core::ops::quantized::{BLOCKS, Block};

use super::{CHUNK, Digits, ROUNDED, RUN, kernel};
use crate::matmul::pack::pack;
use crate::matmul::{Matrix, Pieces};
use crate::quantized::bytes::add;
use crate::quantized::decode::{AHEAD, Groups, HALVES, ReadIntegers};
use crate::simd::{MOST_LANES, Simd, Vector, dispatch, prefetch};
use crate::threads::{self, Disjoint};
use crate::{Buffer, Result, try_collect};

/// The most rows of activations in a tile. Their sums and totals fill 24 registers.
pub(super) const MOST_ROWS: usize = 6;
/// The vectors across a panel.
const VECTORS: usize = 2;
/// The levels in a lane.
const WORD: usize = 4;
/// A task has at least this many rows of activations, since unpacking its panel takes as long as a few tiles do.
const FEWEST_ROWS_PER_TASK: usize = 16 * MOST_ROWS;

/// An instruction set that multiplies bytes. Here the lanes of its vectors of `f32` also hold the bits of integers.
pub(super) trait ByteProducts: Simd {
    /// The rows of a tile, which divide [`MOST_ROWS`].
    const ROWS: usize;

    /// Adds to each lane of `sums` the dot product of that lane's four `levels` with the four `digits`.
    fn add_products(sums: Self::F32, levels: Self::F32, digits: i32) -> Self::F32;

    /// The values of integer `sums`.
    fn to_floats(sums: Self::F32) -> Self::F32;
}

/// One instruction set's [`multiply_panel`], for one length of groups.
#[derive(Clone, Copy)]
pub(super) struct MicroKernel {
    pub lanes: usize,
    /// What is added to the levels, where the instruction takes them without a sign.
    pub bias: u8,
    pub multiply: fn(&Panel<'_>, &[Vec<Digits<ROUNDED>>], &mut Store<'_>),
}

/// Takes the results of one row of activations.
pub(super) type Store<'a> = dyn FnMut(usize, &[f32]) + 'a;

/// Some rows of weights, as columns.
pub(super) struct Panel<'a> {
    /// `[terms / WORD, columns]`
    levels: &'a [f32],
    /// `[groups, columns]`
    scales: &'a [f32],
    /// Likewise.
    offsets: &'a [f32],
}

/// Fills one row's levels with a bias added, and its groups' scales and offsets.
pub(crate) type Unpack = fn(&[u8], u8, [&mut [f32]; 3]);

/// The [`Unpack`] of the `B`-th format. The offsets make up for the bias.
pub(crate) fn unpack<const B: usize>(row: &[u8], bias: u8, [levels, scales, offsets]: [&mut [f32]; 3]) {
    dispatch!(S => {
        let format = const { &BLOCKS[B] };
        let halves = &**HALVES;
        let levels: &mut [[u8; CHUNK]] = cast_slice_mut(levels);
        let [chunks, count] = [format.len / CHUNK, format.len / format.group];
        for (index, block) in row.chunks_exact(format.bytes).enumerate() {
            for line in 0..format.bytes.div_ceil(64) {
                prefetch(block.as_ptr().wrapping_add(AHEAD + 64 * line));
            }
            for (chunk, to) in levels[index * chunks..][..chunks].iter_mut().enumerate() {
                *to = cast(add(format.levels.read(block, chunk * CHUNK), cast([bias; CHUNK])));
            }
            let groups = Groups::read::<S>(format.scales, halves, block);
            for group in 0..count {
                scales[index * count + group] = groups.scales[group];
                offsets[index * count + group] = groups.offsets[group] - f32::from(bias) * groups.scales[group];
            }
        }
    });
}

/// Multiplies rows of `depth` activations by the transpose of `blocks`. Returns false, having done nothing, if there is
/// no kernel for this processor and format, or the activations cannot be [rounded](Digits::of).
pub(crate) fn multiply(
    x: &[f32],
    depth: usize,
    blocks: &[u8],
    format: &Block,
    unpack: Unpack,
    out: &mut [f32],
) -> Result<bool> {
    let Some(kernel) = kernel::for_panels(format).filter(|_| format.group <= RUN) else { return Ok(false) };
    let Some(x) = round(x, depth, format)? else { return Ok(false) };
    let row_bytes = depth / format.len * format.bytes;
    let cols = blocks.len() / row_bytes;
    let width = VECTORS * kernel.lanes;
    let panels = cols.div_ceil(width);
    let band_count = threads::balanced_count().div_ceil(panels).min(x.len() / FEWEST_ROWS_PER_TASK);
    let bands = Pieces::counted(x.len(), band_count, MOST_ROWS);
    let lens = [depth / WORD, depth / format.group, depth / format.group];
    let out = Disjoint::new(out);
    threads::try_for_each(bands.count * panels, |task| {
        let band = bands.get(task / panels);
        let own = task % panels * width..cols.min((task % panels + 1) * width);
        let mut room = Buffer::scratch::<f32>(2 * width * lens.iter().sum::<usize>())?;
        // Where too few rows of weights are left, the last is repeated.
        let panel = Panel::new(room.as_mut_slice(), width, lens, |row, parts| {
            unpack(&blocks[(own.start + row).min(cols - 1) * row_bytes..][..row_bytes], kernel.bias, parts);
        });
        (kernel.multiply)(&panel, &x[band.clone()], &mut |row, totals| {
            // SAFETY: each task has its own columns of its own rows.
            unsafe { out.slice((band.start + row) * cols + own.start, own.len()) }
                .copy_from_slice(&totals[..own.len()]);
        });
        Ok(())
    })?;
    Ok(true)
}

/// The digits of each row, if all have them.
fn round(x: &[f32], depth: usize, format: &Block) -> Result<Option<Vec<Vec<Digits<ROUNDED>>>>> {
    let mut rows = try_collect((0..x.len() / depth).map(|_| Vec::new()))?;
    let per_task = threads::GRAIN.div_ceil(depth);
    threads::for_chunks(&mut rows, per_task, |task, rows| {
        for (row, x) in rows.iter_mut().zip(x[task * per_task * depth..].chunks(depth)) {
            *row = Digits::of(x, format).unwrap_or_default();
        }
    });
    Ok(rows.iter().all(|row| !row.is_empty()).then_some(rows))
}

impl<'a> Panel<'a> {
    /// Has `unpack` fill three parts of these `lens` for each of `width` rows, and transposes them.
    fn new(mut room: &'a mut [f32], width: usize, lens: [usize; 3], unpack: impl Fn(usize, [&mut [f32]; 3])) -> Self {
        let mut take = |len: usize| room.split_off_mut(..width * len).expect("there is room");
        let mut by_row = lens.map(&mut take);
        for row in 0..width {
            unpack(row, by_row.each_mut().map(|part| part.chunks_mut(part.len() / width).nth(row).unwrap_or_default()));
        }
        let [levels, scales, offsets] = by_row.map(|part| {
            let by_column = take(part.len() / width);
            pack(by_column, width, Matrix::dense(part, width, part.len() / width).t());
            &*by_column
        });
        Self { levels, scales, offsets }
    }
}

/// Multiplies each row of `x` by a panel whose groups have so many `CHUNKS`.
#[inline(always)]
pub(super) fn multiply_panel<S: ByteProducts, const CHUNKS: usize>(
    panel: &Panel<'_>,
    x: &[Vec<Digits<ROUNDED>>],
    store: &mut Store<'_>,
) {
    for first in (0..x.len()).step_by(S::ROWS) {
        let totals = tile::<S, CHUNKS>(panel, &x[first..]);
        for row in 0..S::ROWS.min(x.len() - first) {
            store(first + row, &totals[row]);
        }
    }
}

/// The products of the first rows of `x`. If those are too few, the last is repeated.
#[inline(always)]
fn tile<S: ByteProducts, const CHUNKS: usize>(
    panel: &Panel<'_>,
    x: &[Vec<Digits<ROUNDED>>],
) -> [[f32; VECTORS * MOST_LANES]; MOST_ROWS] {
    let lanes = S::F32::LANES;
    let width = VECTORS * lanes;
    let runs = x[0].len();
    let mut rows = [&[][..]; MOST_ROWS];
    for i in 0..S::ROWS {
        rows[i] = &x[i.min(x.len() - 1)][..runs];
    }
    let mut totals = [[S::F32::zero(); VECTORS]; MOST_ROWS];
    let mut levels = panel.levels.chunks_exact(CHUNKS * CHUNK / WORD * width);
    let mut scales = panel.scales.chunks_exact(width).zip(panel.offsets.chunks_exact(width));
    for run in 0..runs {
        for group in 0..RUN / CHUNK / CHUNKS {
            let (Some(levels), Some((scales, offsets))) = (levels.next(), scales.next()) else { break };
            let mut sums = [[S::F32::zero(); VECTORS]; MOST_ROWS];
            for word in 0..CHUNKS * CHUNK / WORD {
                for i in 0..S::ROWS {
                    let digits: &[i32] = cast_slice(&rows[i][run].digits);
                    let digits = digits[group * CHUNKS * CHUNK / WORD + word];
                    for j in 0..VECTORS {
                        let levels = S::F32::load(&levels[word * width + j * lanes..]);
                        sums[i][j] = S::add_products(sums[i][j], levels, digits);
                    }
                }
            }
            for i in 0..S::ROWS {
                let x = &rows[i][run];
                let sum_of_x = S::F32::splat(if CHUNKS == 1 { x.sums[group] } else { x.sum });
                for j in 0..VECTORS {
                    let products = S::to_floats(sums[i][j]) * S::F32::splat(x.unit);
                    let rest = S::F32::load(&offsets[j * lanes..]).mul_add(sum_of_x, totals[i][j]);
                    totals[i][j] = products.mul_add(S::F32::load(&scales[j * lanes..]), rest);
                }
            }
        }
    }
    let mut results = [[0.0; VECTORS * MOST_LANES]; MOST_ROWS];
    for i in 0..S::ROWS {
        for j in 0..VECTORS {
            totals[i][j].store(&mut results[i][j * lanes..]);
        }
    }
    results
}

/// The [`MicroKernel`] of an instruction set that the processor has, for a format.
macro_rules! micro_kernel {
    ($S:ty, $format:expr, $bias:expr) => {
        MicroKernel {
            lanes: <<$S as crate::simd::Simd>::F32 as crate::simd::Vector>::LANES,
            bias: $bias,
            multiply: match $format.group {
                CHUNK => |panel, x, store| {
                    <$S>::enter(
                        #[inline(always)]
                        || multiply_panel::<$S, 1>(panel, x, store),
                    )
                },
                _ => |panel, x, store| {
                    <$S>::enter(
                        #[inline(always)]
                        || multiply_panel::<$S, 2>(panel, x, store),
                    )
                },
            },
        }
    };
}
pub(super) use micro_kernel;
