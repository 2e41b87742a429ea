//! Where the tiles of an image lie.

use crate::Array;
use crate::conv::views::{Correlation, Image, lift};
use crate::threads::Disjoint;

/// The side of an output tile. An input tile is two pixels wider.
pub(super) const SIDE: usize = 4;

/// The tiles of a batch, numbered sample by sample and row by row. The last ones of a row or a column may overhang.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub count: usize,
    /// The rows of tiles in one sample.
    pub rows: usize,
    /// The tiles in one row.
    pub cols: usize,
}

/// A pixel of the output.
#[derive(Clone, Copy)]
pub(super) struct Pixel {
    pub sample: usize,
    pub row: usize,
    pub col: usize,
}

impl Grid {
    pub(super) fn new(Correlation([batch, _, height, width]): &Correlation) -> Self {
        let rows = height.count.div_ceil(SIDE);
        let cols = width.count.div_ceil(SIDE);
        Self { count: batch.count * rows * cols, rows, cols }
    }

    /// The top left pixel of a tile.
    #[inline(always)]
    pub(super) fn corner(&self, tile: usize) -> Pixel {
        let line = tile / self.cols;
        Pixel { sample: line / self.rows, row: line % self.rows * SIDE, col: tile % self.cols * SIDE }
    }
}

/// How the pixels of the output map to those of a channels-last image.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    /// The row and the column of the image at which the first tile starts. Padding makes them negative.
    origin: [isize; 2],
    /// The height and the width of the image.
    pub sizes: [usize; 2],
    sample_stride: usize,
    row_stride: usize,
    pub col_stride: usize,
}

impl Frame {
    fn new(image: &Array, origin: [isize; 2]) -> Self {
        let [_, _, height, width] = lift(image.shape(), 1);
        let [sample_stride, _, row_stride, col_stride] = lift(&image.layout.strides, 0);
        Self { origin, sizes: [height, width], sample_stride, row_stride, col_stride }
    }

    /// The offset of a row's first pixel, unless the row is padding.
    #[inline(always)]
    pub(super) fn row_offset(&self, sample: usize, row: usize) -> Option<usize> {
        let row = row.wrapping_add_signed(self.origin[0]);
        (row < self.sizes[0]).then(|| sample * self.sample_stride + row * self.row_stride)
    }

    /// The offset of a pixel within its row, unless the column is padding.
    #[inline(always)]
    pub(super) fn col_offset(&self, col: usize) -> Option<usize> {
        let col = col.wrapping_add_signed(self.origin[1]);
        (col < self.sizes[1]).then(|| col * self.col_stride)
    }

    /// The offset of a pixel, unless it is padding.
    #[inline(always)]
    pub(super) fn offset(&self, pixel: Pixel) -> Option<usize> {
        Some(self.row_offset(pixel.sample, pixel.row)? + self.col_offset(pixel.col)?)
    }

    /// Where the `N` by `N` pixels from `corner` on lie in `data`, with `padding` for those outside the image.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "iterators over these arrays are not unrolled")]
    pub(super) fn addresses<const N: usize>(
        &self,
        corner: Pixel,
        data: *const f32,
        padding: *const f32,
    ) -> [[*mut f32; N]; N] {
        /// An offset that stays negative when another is added, so that the loop below needs no branch.
        const OUTSIDE: isize = isize::MIN / 2;

        let mut cols = [OUTSIDE; N];
        for j in 0..N {
            cols[j] = self.col_offset(corner.col + j).map_or(OUTSIDE, usize::cast_signed);
        }
        let mut addresses = [[padding.cast_mut(); N]; N];
        for i in 0..N {
            let row = self.row_offset(corner.sample, corner.row + i).map_or(OUTSIDE, usize::cast_signed);
            for j in 0..N {
                let offset = row + cols[j];
                addresses[i][j] = if offset < 0 { padding } else { data.wrapping_offset(offset) }.cast_mut();
            }
        }
        addresses
    }
}

/// A channels-last image that is read tile by tile.
pub(super) struct Tiled<'a> {
    pub data: &'a [f32],
    pub channels: usize,
    pub frame: Frame,
    pub grid: Grid,
}

impl<'a> Tiled<'a> {
    /// The input of a correlation, whose tiles start in its padding.
    pub(super) fn input(x: &'a Array, whole: &Correlation) -> Self {
        let [_, _, rows, cols] = &whole.0;
        Self::new(x, whole, [rows.first, cols.first])
    }

    /// The gradient of a correlation's output.
    pub(super) fn output_gradient(dy: &'a Array, whole: &Correlation) -> Self {
        Self::new(dy, whole, [0, 0])
    }

    fn new(image: &'a Array, whole: &Correlation, origin: [isize; 2]) -> Self {
        let Image { data, channels, channel_step, .. } = Image::new(image);
        assert_eq!(channel_step, 1);
        Self { data, channels, frame: Frame::new(image, origin), grid: Grid::new(whole) }
    }
}

/// The channels-last output, of which each task writes its own pixels or channels.
pub(super) struct Output<'a> {
    pub data: Disjoint<'a, f32>,
    pub frame: Frame,
}

impl<'a> Output<'a> {
    pub(super) fn new(out: &'a mut Array) -> Self {
        Self { frame: Frame::new(out, [0, 0]), data: Disjoint::new(out.data_mut()) }
    }
}
