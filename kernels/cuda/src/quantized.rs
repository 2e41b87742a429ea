//! Values of, and products with, tensors in GGML's block formats.

use tapegrad_core::ops::quantized::{BLOCKS, Integers, Plane, Product, QFormat, QuantizedKernels, Scales};
use tapegrad_core::{DType, Result};

use crate::launch::{Fixed, Param, Step, Words, Work};
use crate::matmul::{TILE, last_two};
use crate::variant::Access;
use crate::{Array, Buffer, Context, copy};

/// Up to this many rows of activations, a tile of a product would be mostly empty.
const FEW: usize = 8;
/// The `STRETCH` and the `ROWS` of `quantized.cu`.
const STRETCH: usize = 16;
const ROWS: usize = 4;

impl QuantizedKernels<Buffer> for &'static Context {
    fn dequantize(self, blocks: &Array, format: QFormat) -> Result<Array> {
        let mut shape = blocks.layout.shape.clone();
        let last = blocks.layout.rank() - 1;
        shape[last] = shape[last] / format.block_bytes() * format.block_len();
        let blocks = Blocks(blocks.contiguous()?, format);
        let out = self.empty(DType::F32, &shape)?;
        self.launch("dequantize", DType::F32, Work::threads(out.numel()), &[&blocks, &out])?;
        Ok(out)
    }

    /// It never rounds `x`.
    fn quantized_matmul(self, x: &Array, blocks: &Array, product: Product) -> Result<Array> {
        let Product { format, transposed, may_round: _ } = product;
        let [height, bytes] = last_two(blocks);
        let x = x.contiguous()?;
        let width = bytes / format.block_bytes() * format.block_len();
        let [columns, line_step, depth, step] =
            if transposed { [height, width, width, 1] } else { [width, 1, height, width] };
        let leading = &x.shape()[..x.layout.rank() - 1];
        let out = self.empty(x.dtype, &[leading, &[columns]].concat())?;
        let rows = leading.iter().product::<usize>();
        let blocks = Blocks(blocks.contiguous()?, format);
        // That kernel scales whole sums. In f64 it would show that it does not round each weight to f32, as `dequantize`
        // does.
        let reads_stretches = x.dtype != DType::F64 && depth.is_multiple_of(STRETCH) && copy::is_aligned(&blocks.0);
        if transposed && rows <= FEW && reads_stretches {
            let access = Access::in_packs(rows * columns * depth, [&x]);
            let work = Work::warps(rows * columns.div_ceil(ROWS)).with(access);
            self.launch("quantized_rows", x.dtype, work, &[&x, &blocks, &out, &Step(rows), &columns, &depth])?;
            return Ok(out);
        }
        let (name, work) = match rows {
            ..=FEW => ("quantized_dot", Work::warps(out.numel())),
            _ => ("quantized_gemm", Work::whole_blocks(rows.div_ceil(TILE) * columns.div_ceil(TILE))),
        };
        self.launch(name, x.dtype, work, &[&x, &blocks, &line_step, &step, &out, &rows, &columns, &depth])?;
        Ok(out)
    }
}

struct Blocks(Array, QFormat);

impl Param for Blocks {
    fn write(&self, words: &mut Words) {
        let Self(array, format) = self;
        let block = BLOCKS.get(*format as usize);
        // The numbers are those of `Scales` in the kernels.
        let (scales, unit, multiples) = match block.map(|block| block.scales) {
            None => (usize::from(*format == QFormat::F32), 0, None),
            Some(Scales::Half | Scales::HalfAndSum) => (2, 0, None),
            Some(Scales::HalfAndOffset) => (3, 0, None),
            Some(Scales::SingleAndSums) => (4, 0, None),
            Some(Scales::Signed { unit, multiples }) => (5, unit, Some(multiples)),
            Some(Scales::Nibbles { units }) => (6, units, None),
            Some(Scales::SixBits) => (7, 0, None),
        };
        array.write(words);
        [format.block_len(), format.block_bytes(), block.map_or(1, |block| block.group)].map(Fixed).write(words);
        block.map(|block| block.levels).write(words);
        [scales, unit].map(Fixed).write(words);
        multiples.write(words);
    }
}

impl Param for Option<Integers> {
    fn write(&self, words: &mut Words) {
        let plane = |plane: Option<Plane>| plane.map_or([0; 3], |Plane { at, bits, run }| [at, bits, run]).map(Fixed);
        [self.map(|integers| integers.low), self.and_then(|integers| integers.high)].map(plane).write(words);
        Fixed(self.map_or(0, |integers| usize::from(integers.zero))).write(words);
    }
}
