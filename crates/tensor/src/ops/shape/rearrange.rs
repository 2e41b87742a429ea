//! Composites that reorder or repeat elements.

use tapegrad_core::Sizes;
use tapegrad_core::ops::resample::{Axis, Filter};

use crate::args::IntList;
use crate::{Dim, Int, Ints, Result, Shape, Tensor, bail, ensure, options};

options! {
    /// The options of [`Tensor::rot90_with`].
    Rot90Options {
        /// How many quarter turns. A negative number turns the other way.
        k: i64 = 1,
        /// The plane of the turn, which goes from the first dimension toward the second.
        dims: IntList = [0, 1],
    }
}

/// # Reordering and repeating
impl Tensor {
    /// Reverses the order of the elements along each of `dims`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([1, 2, 3])?;
    /// assert_eq!(x.flip(0)?.to_vec::<i32>()?, [3, 2, 1]);
    /// assert_eq!(x.roll(1, 0)?.to_vec::<i32>()?, [3, 1, 2]);
    /// assert_eq!(x.tile(2)?.to_vec::<i32>()?, [1, 2, 3, 1, 2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("reverse"))]
    #[track_caller]
    pub fn flip(&self, dims: impl Ints) -> Result<Tensor> {
        let axis = |dim: usize| {
            let size = *self.shape().get(dim).filter(|&&size| size > 1)?;
            Some(Axis::new(dim, size, size, Filter::Reverse))
        };
        let axes = dims.to_list().dims("flip", self.dim())?.into_iter().filter_map(axis).collect();
        self.resampled("flip", axes)?.unshared_with(self)
    }

    /// Reverses dimension 1: a matrix's columns.
    #[track_caller]
    pub fn fliplr(&self) -> Result<Tensor> {
        self.flip(1.resolve_strictly("fliplr", self.dim())?)
    }

    /// Reverses dimension 0: a matrix's rows.
    #[track_caller]
    pub fn flipud(&self) -> Result<Tensor> {
        self.flip(0.resolve_strictly("flipud", self.dim())?)
    }

    /// Moves the elements along each of `dims` by its shift, wrapping around. With `()` for `dims`, one shift moves
    /// all elements in row-major order.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([1, 2, 3, 4])?.roll(-1, 0)?.to_vec::<i32>()?, [2, 3, 4, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn roll(&self, shifts: impl Ints, dims: impl Ints) -> Result<Tensor> {
        self.rolled(&shifts.to_list(), &dims.to_list())?.unshared_with(self)
    }

    #[track_caller]
    fn rolled(&self, shifts: &[i64], dims: &[i64]) -> Result<Tensor> {
        let fits = shifts.len() == dims.len().max(1);
        ensure!(fits, Argument, "roll", "the shifts {shifts:?} do not go with the dims {dims:?}");
        if dims.is_empty() {
            return self.ravel()?.rolled(shifts, &[0])?.reshape(self.shape());
        }
        let mut x = self.clone();
        for (shift, dim) in shifts.iter().zip(dims) {
            let dim = dim.resolve_strictly("roll", x.dim())?;
            let shift = shift.rem_euclid(x.shape()[dim].max(1) as i64);
            if shift != 0 {
                x = Tensor::cat([x.slice(dim, -shift..)?, x.slice(dim, ..-shift)?], dim)?;
            }
        }
        Ok(x)
    }

    /// Turns the first two dimensions by a quarter: a matrix, anticlockwise.
    #[track_caller]
    pub fn rot90(&self) -> Result<Tensor> {
        self.rot90_with(|o| o)
    }

    /// [`rot90`](Self::rot90) any number of times, in any plane.
    #[track_caller]
    pub fn rot90_with(&self, options: impl FnOnce(Rot90Options) -> Rot90Options) -> Result<Tensor> {
        let Rot90Options { k, dims } = options(Default::default());
        let [first, second] = dims.dims("rot90", self.dim())?[..] else {
            bail!(Argument, "rot90", "a plane has two dims, but got {dims:?}");
        };
        match k.rem_euclid(4) {
            0 => self.copy(),
            1 => self.flip(second)?.transpose(first, second),
            2 => self.flip([first, second]),
            _ => self.flip(first)?.transpose(first, second),
        }
    }

    /// Lays copies of the whole tensor side by side: `repeats[d]` of them along dimension `d`. More numbers than
    /// there are dimensions add leading ones.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([1, 2])?;
    /// assert_eq!(x.repeat(2)?.to_vec::<i32>()?, [1, 2, 1, 2]);
    /// assert_eq!(x.repeat([3, 2])?.shape(), [3, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn repeat(&self, repeats: impl Ints) -> Result<Tensor> {
        let repeats = repeats.to_list();
        let shape = self.shape();
        ensure!(repeats.len() >= shape.len(), Shape, "repeat", "{repeats:?} has too few numbers for {shape:?}");
        self.tiled("repeat", &repeats)
    }

    /// [`repeat`](Self::repeat), but with fewer numbers than dimensions, the leading ones are left as they are.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([[1], [2]])?.tile(2)?.to_vec::<i32>()?, [1, 1, 2, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn tile(&self, repeats: impl Ints) -> Result<Tensor> {
        self.tiled("tile", &repeats.to_list())
    }

    #[track_caller]
    fn tiled(&self, op: &'static str, repeats: &IntList) -> Result<Tensor> {
        let repeats = repeats.sizes(op)?;
        let rank = repeats.len().max(self.dim());
        let at = |list: &[usize], dim: usize| (dim + list.len()).checked_sub(rank).map_or(1, |dim| list[dim]);
        let mut single = Sizes::new();
        let mut copies = Sizes::new();
        let mut merged = Sizes::new();
        for (count, size) in (0..rank).map(|dim| (at(&repeats, dim), at(self.shape(), dim))) {
            if count != 1 {
                single.push(1);
                copies.push(count);
            }
            single.push(size);
            copies.push(size);
            merged.push(count.saturating_mul(size));
        }
        let merged = merged.to_sizes(op)?;
        self.reshaped(op, single)?.expand(copies)?.reshaped(op, merged)?.unshared_with(self)
    }

    /// Moves channels into space: `[.., c * r * r, h, w]` becomes `[.., c, h * r, w * r]`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::zeros([1, 12, 8, 8])?.pixel_shuffle(2)?.shape(), [1, 3, 16, 16]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn pixel_shuffle(&self, upscale_factor: impl Int) -> Result<Tensor> {
        let op = "pixel_shuffle";
        let ([channels, ..], r) = self.image_and_factor(op, upscale_factor.to_i64())?;
        let area = r.saturating_mul(r);
        ensure!(channels.is_multiple_of(area), Shape, op, "{channels} channels are not a multiple of {r} squared");
        let blocks = self.unflatten(-3, [channels / area, r, r])?.movedim([-4, -3], [-3, -1])?;
        // A convolution gives channels-last images and is quickest on them, so they stay so.
        if channels > area && self.stride()[self.dim() - 3] == 1 {
            return blocks.movedim(-5, -1)?.flatten(-3, -2)?.flatten(-4, -3)?.movedim(-1, -3)?.unshared_with(self);
        }
        blocks.flatten(-2, -1)?.flatten(-3, -2)?.unshared_with(self)
    }

    /// Moves space into channels: the inverse of [`pixel_shuffle`](Self::pixel_shuffle).
    #[track_caller]
    pub fn pixel_unshuffle(&self, downscale_factor: impl Int) -> Result<Tensor> {
        let op = "pixel_unshuffle";
        let ([_, height, width], r) = self.image_and_factor(op, downscale_factor.to_i64())?;
        let divides = height.is_multiple_of(r) && width.is_multiple_of(r);
        ensure!(divides, Shape, op, "the image size [{height}, {width}] is not a multiple of {r}");
        let blocks = self.unflatten(-2, [height / r, r])?.unflatten(-1, [width / r, r])?;
        blocks.movedim([-3, -1], [-4, -3])?.flatten(-5, -3)?.unshared_with(self)
    }

    #[track_caller]
    fn image_and_factor(&self, op: &'static str, factor: i64) -> Result<([usize; 3], usize)> {
        ensure!(factor > 0, Argument, op, "the factor must be positive, but is {factor}");
        match self.shape().last_chunk() {
            Some(&image) => Ok((image, factor as usize)),
            None => bail!(Shape, op, "expected 3 or more dimensions, but the shape is {:?}", self.shape()),
        }
    }

    /// Cuts the channels of `[batch, channels, ..]` into `groups`, and takes one from each in turn.
    #[track_caller]
    pub fn channel_shuffle(&self, groups: impl Int) -> Result<Tensor> {
        let op = "channel_shuffle";
        let groups = groups.to_i64();
        let shape = self.shape();
        ensure!(shape.len() > 2, Shape, op, "expected 3 or more dimensions, but the shape is {shape:?}");
        let divides = groups > 0 && shape[1].is_multiple_of(groups as usize);
        ensure!(divides, Shape, op, "cannot cut {} channels into {groups} groups", shape[1]);
        self.unflatten(1, (groups, shape[1] / groups as usize))?.transpose(1, 2)?.flatten(1, 2)?.unshared_with(self)
    }
}
