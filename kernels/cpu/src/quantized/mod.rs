//! Tensors stored in GGML's block formats, and products with them.
//!
//! The blocks of a tensor are a `u8` array whose last dimension holds the bytes of one row. Products decode
//! blocks as they go. Unless they may round the activations, they equal the product with the dequantized matrix but for
//! the rounding of a sum in `f32`.
//!
//! A few rows of activations, as in decoding, take dot products with blocks that are decoded in registers. More rows
//! repay decoding a tile of weights into a buffer, for an ordinary matrix product. Rounded ones take products of bytes.

mod bytes;
mod decode;
#[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
mod digits;
mod encode;

use tapegrad_core::ops::quantized::{BLOCKS, Product, QFormat, QuantizedKernels};

use crate::matmul::{Matrix, add_product};
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, Buffer, Cpu, DType, Real, Result, Sizes};

/// Up to this many rows of activations, decoding again for each is cheaper than storing what was decoded.
const FEW_ROWS: usize = 4;
/// The side of the square of weights that a task decodes at once. It is the longest block, and so a whole number
/// of any. In `f32` a tile takes 256 KiB, which stays in the second-level cache.
const TILE: usize = 256;
/// The weights of one task of dot products, which take about a microsecond. Larger tasks would split the small matrices
/// of a language model unevenly among the threads.
const WEIGHTS_PER_TASK: usize = GRAIN;
/// The most rows of weights that a kernel takes at once. A task has a whole number of these.
const ROWS: usize = 8;

/// The blocks nearest to `x`, whose last dimension is a whole number of them.
pub fn quantize(x: &Array, format: QFormat) -> Result<Array> {
    let mut out = Array::zeros(DType::U8, &with_last(x, last(x) / format.block_len() * format.block_bytes()))?;
    let order: Sizes = (0..x.shape().len()).collect();
    let x = x.arranged(if format == QFormat::F16 { DType::F16 } else { DType::F32 }, &order)?;
    let Some(block) = BLOCKS.get(format as usize) else {
        out.bytes_mut().copy_from_slice(x.bytes());
        return Ok(out);
    };
    let values = &x.data::<f32>()[..x.numel()];
    let bytes = Disjoint::new(out.bytes_mut());
    threads::try_for_each(values.len().div_ceil(GRAIN), |piece| {
        let blocks = values[piece * GRAIN..].chunks(block.len).take(GRAIN / block.len);
        (piece * GRAIN / block.len..).zip(blocks).try_for_each(|(index, values)| {
            // SAFETY: each task has its own blocks.
            encode::encode(block, values, unsafe { bytes.slice(index * block.bytes, block.bytes) })
        })
    })?;
    Ok(out)
}

impl QuantizedKernels<Buffer> for Cpu {
    fn dequantize(self, blocks: &Array, format: QFormat) -> Result<Array> {
        let weights = Weights::new(blocks, format)?;
        let mut out = Array::empty(DType::F32, &with_last(blocks, weights.cols))?;
        threads::for_chunks(out.data_mut(), GRAIN, |piece, out| weights.decode(piece * GRAIN, out));
        Ok(out)
    }

    fn quantized_matmul(self, x: &Array, blocks: &Array, product: Product) -> Result<Array> {
        let Product { format, transposed, may_round } = product;
        let weights = Weights::new(blocks, format)?;
        let depth = last(x);
        let width = if transposed { blocks.shape()[0] } else { weights.cols };
        let dtype = x.dtype.promote(DType::F32);
        let mut out = if depth == 0 { Array::zeros } else { Array::empty }(dtype, &with_last(x, width))?;
        if out.numel() > 0 && depth > 0 {
            let wide = x.arranged(dtype, &(0..x.shape().len()).collect::<Sizes>())?;
            let len = x.numel();
            match weights.kernels.dot.filter(|_| transposed && len <= FEW_ROWS * depth) {
                _ if dtype == DType::F64 => weights.multiply_tiles::<f64>(&wide, transposed, &mut out)?,
                Some(dot) => weights.multiply_rows(dot, may_round, &wide.data()[..len], out.data_mut()),
                None if may_round && transposed && weights.multiply_panels(&wide.data()[..len], out.data_mut())? => {}
                None => weights.multiply_tiles::<f32>(&wide, transposed, &mut out)?,
            }
        }
        out.cast(x.dtype)
    }
}

/// The dot products of some rows of blocks with one row of activations.
type Dot<X = f32> = fn(&[u8], &[X], &mut [f32]);

/// The instance of a function for the index of a format, or `None` for a format that has no blocks.
macro_rules! for_format {
    ($format:expr, $B:ident => $instance:expr) => {
        for_format!($format, $B => $instance, 0 1 2 3 4 5 6 7 8 9 10 11)
    };
    ($format:expr, $B:ident => $instance:expr, $($index:literal)*) => {
        [$({
            const $B: usize = $index;
            $instance
        }),*].get($format as usize).copied()
    };
}

struct Kernels {
    decode: fn(&[u8], &mut [f32]),
    dot: Option<Dot>,
}

impl Kernels {
    fn of(format: QFormat) -> Self {
        match for_format!(format, B => decode::decode::<B> as fn(&[u8], &mut [f32])) {
            Some(decode) => Self { decode, dot: for_format!(format, B => decode::dots::<B> as Dot) },
            None if format == QFormat::F16 => Self { decode: decode::halves, dot: Some(decode::dots_of_halves) },
            None => Self { decode: |bytes, out| bytemuck::cast_slice_mut(out).copy_from_slice(bytes), dot: None },
        }
    }
}

/// Row-major blocks, addressed by the positions of their values.
struct Weights {
    blocks: Array,
    format: QFormat,
    kernels: Kernels,
    cols: usize,
}

impl Weights {
    fn new(blocks: &Array, format: QFormat) -> Result<Self> {
        let cols = last(blocks) / format.block_bytes() * format.block_len();
        Ok(Self { blocks: blocks.contiguous()?, format, kernels: Kernels::of(format), cols })
    }

    fn bytes(&self, start: usize, len: usize) -> &[u8] {
        let size = |values| values / self.format.block_len() * self.format.block_bytes();
        &self.blocks.data()[size(start)..][..size(len)]
    }

    fn decode(&self, start: usize, out: &mut [f32]) {
        (self.kernels.decode)(self.bytes(start, out.len()), out);
    }

    /// Multiplies a few rows of activations by the transposed weights.
    #[allow(unused_variables, reason = "not every architecture has products of bytes")]
    fn multiply_rows(&self, dot: Dot, may_round: bool, x: &[f32], out: &mut [f32]) {
        #[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
        {
            use digits::{EXACT, ROUNDED};
            let multiply = if may_round { Self::multiply_digits::<ROUNDED> } else { Self::multiply_digits::<EXACT> };
            if multiply(self, x, out).is_some() {
                return;
            }
        }
        self.dot_rows(dot, x, out);
    }

    /// Multiplies by activations that are written with `N` digits, if a kernel can.
    #[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
    fn multiply_digits<const N: usize>(&self, x: &[f32], out: &mut [f32]) -> Option<()> {
        let dot = for_format!(self.format, B => digits::dots::<B, N> as Dot<digits::Digits<N>>)?;
        self.dot_rows(dot, &digits::Digits::of(x, &BLOCKS[self.format as usize])?, out);
        Some(())
    }

    /// Multiplies many rows of activations by the transposed weights, if a kernel can do so by rounding them.
    #[allow(unused_variables, reason = "not every architecture has products of bytes")]
    fn multiply_panels(&self, x: &[f32], out: &mut [f32]) -> Result<bool> {
        #[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
        {
            use digits::panels::{Unpack, multiply, unpack};
            if let Some(unpack) = for_format!(self.format, B => unpack::<B> as Unpack) {
                return multiply(x, self.cols, self.blocks.bytes(), &BLOCKS[self.format as usize], unpack, out);
            }
        }
        Ok(false)
    }

    fn dot_rows<X: Sync>(&self, dot: Dot<X>, x: &[X], out: &mut [f32]) {
        let rows = self.blocks.shape()[0];
        let width = x.len() / (out.len() / rows);
        let rows_per_task = WEIGHTS_PER_TASK.div_ceil(self.cols).next_multiple_of(ROWS);
        let out = Disjoint::new(out);
        let bytes = self.blocks.bytes();
        let row_bytes = last(&self.blocks);
        threads::for_each(rows.div_ceil(rows_per_task), |piece| {
            let first = piece * rows_per_task;
            let count = rows_per_task.min(rows - first);
            for (index, x) in x.chunks(width).enumerate() {
                // SAFETY: each task has its own columns.
                dot(&bytes[first * row_bytes..][..count * row_bytes], x, unsafe {
                    out.slice(index * rows + first, count)
                });
            }
        });
    }

    /// A task makes one tile of the result, from one tile of the weights at a time.
    fn multiply_tiles<T: Real>(&self, x: &Array, transposed: bool, out: &mut Array) -> Result<()> {
        let height = x.numel() / last(x);
        let depth = last(x);
        let width = last(out);
        let x = Matrix::dense(x.data::<T>(), height, depth);
        let tiles_per_row = width.div_ceil(TILE);
        let out = Disjoint::new(out.data_mut());
        let span = |index, size: usize| index * TILE..size.min((index + 1) * TILE);
        threads::try_for_each(height.div_ceil(TILE) * tiles_per_row, |task| {
            let rows = span(task / tiles_per_row, height);
            let cols = span(task % tiles_per_row, width);
            let mut scratch = Buffer::scratch::<T>(2 * TILE * TILE)?;
            let (tile, sums) = scratch.as_mut_slice::<T>().split_at_mut(TILE * TILE);
            let sums = &mut sums[..rows.len() * cols.len()];
            sums.fill(T::zero());
            let decoded = &mut [0.0; TILE];
            for terms in (0..depth.div_ceil(TILE)).map(|index| span(index, depth)) {
                let (weight_rows, weight_cols) = if transposed { (&cols, &terms) } else { (&terms, &cols) };
                for (row, line) in weight_rows.clone().zip(tile.chunks_mut(weight_cols.len())) {
                    self.decode(row * self.cols + weight_cols.start, &mut decoded[..line.len()]);
                    line.iter_mut().zip(&*decoded).for_each(|(to, &from)| *to = T::narrow(from));
                }
                let tile = Matrix::dense(tile, weight_rows.len(), weight_cols.len());
                add_product(
                    sums,
                    cols.len(),
                    T::one(),
                    x.block(rows.clone(), terms),
                    if transposed { tile.t() } else { tile },
                );
            }
            for (row, sums) in rows.zip(sums.chunks(cols.len())) {
                // SAFETY: each task has its own tile.
                unsafe { out.slice(row * width + cols.start, cols.len()) }.copy_from_slice(sums);
            }
            Ok(())
        })
    }
}

fn last(x: &Array) -> usize {
    x.shape()[x.shape().len() - 1]
}

fn with_last(x: &Array, size: usize) -> Sizes {
    x.shape()[..x.shape().len() - 1].iter().copied().chain([size]).collect()
}
