//! Reading images and volumes at arbitrary positions.

use tapegrad_core::Sizes;

use crate::autocast::{Policy, Scope};
use crate::{AsTensor, DType, Result, Shape, Tensor, ensure, options};

/// How [`Tensor::grid_sample_with`] reads between pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SampleMode {
    /// Two neighbours in each dimension.
    Bilinear,
    /// The nearest pixel, and the even one of two that are equally near.
    Nearest,
    /// Four neighbours in each dimension.
    Bicubic,
}

/// What [`Tensor::grid_sample_with`] reads outside the image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SamplePadding {
    /// Zero.
    Zeros,
    /// The nearest pixel of the border.
    Border,
    /// The image, mirrored at -1 and 1 as often as it takes.
    Reflection,
}

options! {
    /// The options of [`Tensor::grid_sample_with`].
    GridSampleOptions {
        /// How values between pixels are made.
        mode: SampleMode = SampleMode::Bilinear,
        /// What lies outside the image.
        padding_mode: SamplePadding = SamplePadding::Zeros,
        /// Whether -1 and 1 are the centres of the corner pixels, and not their outer edges.
        align_corners: bool = false,
    }

    /// The options of [`Tensor::affine_grid_with`].
    AffineGridOptions {
        /// Whether -1 and 1 are the centres of the corner pixels, and not their outer edges.
        align_corners: bool = false,
    }
}

/// # Sampling on a grid
impl Tensor {
    /// Reads `[batch, channels, h, w]` at the positions in `grid`, of shape `[batch, out h, out w, 2]`. A position is
    /// `(x, y)`, each from -1 to 1 across the image. Volumes have one more dimension, and `(x, y, z)`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let image = Tensor::new([[[[1.0f32, 2.0], [3.0, 4.0]]]])?;
    /// let mirror = Tensor::new([[[-1.0f32, 0.0, 0.0], [0.0, 1.0, 0.0]]])?.affine_grid(image.shape())?;
    /// assert_eq!(image.grid_sample(mirror)?.to_vec::<f32>()?, [2.0, 1.0, 4.0, 3.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn grid_sample(&self, grid: impl AsTensor) -> Result<Tensor> {
        self.grid_sample_with(grid, |o| o)
    }

    /// [`grid_sample`](Self::grid_sample) with options.
    #[track_caller]
    pub fn grid_sample_with(
        &self,
        grid: impl AsTensor,
        options: impl FnOnce(GridSampleOptions) -> GridSampleOptions,
    ) -> Result<Tensor> {
        options(Default::default()).sample(self, &grid.to_tensor()?)
    }

    /// The grid for [`grid_sample`](Self::grid_sample) that these affine maps, `[batch, 2, 3]` or `[batch, 3, 4]`,
    /// make of the pixels of an output of shape `size`.
    #[track_caller]
    pub fn affine_grid(&self, size: impl Shape) -> Result<Tensor> {
        self.affine_grid_with(size, |o| o)
    }

    /// [`affine_grid`](Self::affine_grid) with aligned corners.
    #[track_caller]
    pub fn affine_grid_with(
        &self,
        size: impl Shape,
        options: impl FnOnce(AffineGridOptions) -> AffineGridOptions,
    ) -> Result<Tensor> {
        options(Default::default()).grid(self, &size.to_sizes("affine_grid")?)
    }
}

impl AffineGridOptions {
    #[track_caller]
    fn grid(self, theta: &Tensor, size: &[usize]) -> Result<Tensor> {
        if let Some(scope) = Scope::enter(Policy::WIDEST, [theta]) {
            return self.grid(&scope.cast(theta)?, size);
        }
        let op = "affine_grid";
        let shape = theta.shape();
        let spatial = size.len().saturating_sub(2);
        let fits = (2..=3).contains(&spatial) && *shape == [size[0], spatial, spatial + 1] && !size.contains(&0);
        ensure!(fits, Shape, op, "maps of shape {shape:?} do not fit an output of shape {size:?}");
        ensure!(theta.is_floating_point(), DType, op, "it is not defined for {}", theta.dtype());
        let mut lines = Vec::new();
        for &count in &size[2..] {
            let end = (count - 1) as f64 / (count - usize::from(self.align_corners)).max(1) as f64;
            lines.push(Tensor::linspace_with(-end, end, count, |o| o.like(theta))?);
        }
        let mut coordinates = Tensor::meshgrid(lines)?;
        coordinates.reverse();
        coordinates.push(coordinates[0].ones_like()?);
        let points = Tensor::stack(coordinates, -1)?.flatten(0, -2)?;
        points.matmul(theta.matrix_transpose()?)?.unflatten(1, &size[2..])
    }
}

/// One neighbour of every position, along one dimension.
struct Tap {
    /// What it adds to the number of a pixel.
    offset: Tensor,
    weight: Tensor,
}

impl GridSampleOptions {
    /// Each neighbour is a row of one table of pixels, whose last row holds the zeros that lie outside.
    #[track_caller]
    fn sample(&self, x: &Tensor, grid: &Tensor) -> Result<Tensor> {
        if let Some(scope) = Scope::enter(Policy::FULL_ON_CPU.or_widest(), [x, grid]) {
            return self.sample(&scope.cast(x)?, &scope.cast(grid)?);
        }
        let op = "grid_sample";
        let shape = x.shape();
        let points = grid.shape();
        let spatial = shape.len().saturating_sub(2);
        let fits = (2..=3).contains(&spatial) && points.len() == shape.len() && !shape[2..].contains(&0);
        let fits = fits && points[0] == shape[0] && points[spatial + 1] == spatial;
        ensure!(fits, Shape, op, "a grid of shape {points:?} does not fit an input of shape {shape:?}");
        let dtype = x.dtype();
        let other = grid.dtype();
        ensure!(
            dtype == other && x.is_floating_point(),
            DType,
            op,
            "expected one float dtype, not {dtype} and {other}"
        );

        let pixels = x.widened()?.movedim(1, -1)?.flatten(0, -2)?.contiguous()?.pad([0, 0, 0, 1])?;
        let grid = grid.widened()?.flatten(1, -2)?;
        let outside = pixels.size(0)? - 1;
        let mut stride = 1;
        let mut taps = Vec::new();
        for (coordinate, &size) in grid.unbind(-1)?.iter().zip(shape[2..].iter().rev()) {
            let mut along = Vec::new();
            for (pixel, weight) in self.neighbours(coordinate, size)? {
                let inside = pixel.ge(0)?.mul(pixel.lt(size)?)?;
                let offset = inside.where_cond(pixel.to(DType::I64)?.mul(stride)?, outside)?;
                along.push(Tap { offset, weight: weight.unsqueeze(-1)? });
            }
            taps.push(along);
            stride *= size;
        }
        let images = Tensor::arange_with(shape[0], |o| o.device(x.device()))?.mul(stride)?.unsqueeze(1)?;
        let result: Sizes = points[..=spatial].iter().chain([&shape[1]]).copied().collect();
        blend(&pixels, &images, &taps)?.reshape(result)?.movedim(-1, 1)?.to(dtype)
    }

    /// The pixels around each coordinate, as whole floats, with their weights.
    #[track_caller]
    fn neighbours(&self, coordinate: &Tensor, size: usize) -> Result<Vec<(Tensor, Tensor)>> {
        let (first, span) = self.extent(size);
        let position = coordinate.add(1)?.mul(span / 2.0)?.add(first)?;
        let position = if self.mode == SampleMode::Bicubic { position } else { self.confine(&position, size)? };
        let left = position.detach().floor()?;
        let t = position.sub(&left)?;
        match self.mode {
            // The weight of 1 gives the grid its gradient of zero.
            SampleMode::Nearest => Ok(vec![(position.detach().round()?, position.masked_fill(true, 1)?)]),
            SampleMode::Bilinear => Ok(vec![(left.clone(), t.neg()?.add(1)?), (left.add(1)?, t)]),
            SampleMode::Bicubic => {
                // Keys' cubic with a = -0.75, as polynomials in the distance to the second neighbour.
                let cubics = [
                    [-0.75, 1.5, -0.75, 0.0],
                    [1.25, -2.25, 0.0, 1.0],
                    [-1.25, 1.5, 0.75, 0.0],
                    [0.75, -0.75, 0.0, 0.0],
                ];
                let mut neighbours = Vec::new();
                for (offset, [a, b, c, d]) in (-1..).zip(cubics) {
                    let weight = t.mul(a)?.add(b)?.mul(&t)?.add(c)?.mul(&t)?.add(d)?;
                    neighbours.push((self.confine(&left.add(offset)?, size)?, weight));
                }
                Ok(neighbours)
            }
        }
    }

    /// Where the coordinate -1 lies, and how far it is to 1, in pixels.
    fn extent(&self, size: usize) -> (f64, f64) {
        if self.align_corners { (0.0, size as f64 - 1.0) } else { (-0.5, size as f64) }
    }

    /// Moves positions into the image, unless zeros lie outside it. Those on or past its border have no gradient.
    #[track_caller]
    fn confine(&self, position: &Tensor, size: usize) -> Result<Tensor> {
        let (first, span) = self.extent(size);
        let position = match self.padding_mode {
            SamplePadding::Zeros => return Ok(position.clone()),
            SamplePadding::Reflection if span > 0.0 => {
                let phase = position.sub(first)?.abs()?.remainder(2.0 * span)?;
                phase.le(span)?.where_cond(&phase, phase.neg()?.add(2.0 * span)?)?.add(first)?
            }
            _ => position.clone(),
        };
        position.gt(0)?.where_cond(position.masked_fill(position.ge(size - 1)?, size - 1)?, 0)
    }
}

/// The weighted sum of the pixels at `base` plus one tap of each dimension.
#[track_caller]
fn blend(pixels: &Tensor, base: &Tensor, taps: &[Vec<Tap>]) -> Result<Tensor> {
    let Some((along, finer)) = taps.split_last() else {
        let rows = base.clamp(0, pixels.size(0)? - 1)?;
        return pixels.index_select(0, rows.ravel()?)?.unflatten(0, rows.shape());
    };
    let mut sum = blend(pixels, &base.add(&along[0].offset)?, finer)?.mul(&along[0].weight)?;
    for Tap { offset, weight } in &along[1..] {
        sum.add_(blend(pixels, &base.add(offset)?, finer)?.mul(weight)?)?;
    }
    Ok(sum)
}
