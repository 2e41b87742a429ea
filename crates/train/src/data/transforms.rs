//! Resizing, cropping, flipping and normalising pictures, as torchvision does.
//!
//! A picture is `[channels, height, width]`. Leading batch dimensions are allowed, and share one random draw.
//!
//! ```
//! # use tapegrad_tensor::*;
//! # use tapegrad_train::data::{*, transforms::*};
//! let augmented = Tensor::rand([10, 3, 40, 60])?.transform(|image, generator| {
//!     let image = random_crop(&resize_shorter(&image, 36)?, [32, 32], generator)?;
//!     normalize(&random_horizontal_flip(&image, generator)?, &[0.5; 3], &[0.25; 3])
//! });
//! assert_eq!(augmented.get(0, &Generator::new(0))?.shape(), [3, 32, 32]);
//! # Ok::<(), Error>(())
//! ```

use tapegrad_tensor::rand_core::Rng;
use tapegrad_tensor::{Generator, InterpolateMode, Result, Tensor, bail, ensure};

/// Resamples to `[height, width]`, bilinearly and with antialiasing.
#[track_caller]
pub fn resize(image: &Tensor, size: [usize; 2]) -> Result<Tensor> {
    let [channels, height, width] = sizes("resize", image)?;
    let batch = image.reshape((-1, channels, height, width))?;
    let resized = batch.interpolate(|o| o.size(size).mode(InterpolateMode::Bilinear).antialias(true))?;
    resized.reshape([&image.shape()[..image.dim() - 2], &size].concat())
}

/// [`resize`] that keeps the proportions, and gives the shorter side this length.
#[track_caller]
pub fn resize_shorter(image: &Tensor, length: usize) -> Result<Tensor> {
    let [_, height, width] = sizes("resize_shorter", image)?;
    resize(image, [height, width].map(|side| side.saturating_mul(length) / height.min(width)))
}

/// The central `[height, width]`.
#[track_caller]
pub fn center_crop(image: &Tensor, size: [usize; 2]) -> Result<Tensor> {
    crop("center_crop", image, size, |spare| (spare as f64 / 2.0).round_ties_even() as usize)
}

/// A `[height, width]` from anywhere in the picture. Pad it first to shift it about.
#[track_caller]
pub fn random_crop(image: &Tensor, size: [usize; 2], generator: &Generator) -> Result<Tensor> {
    crop("random_crop", image, size, |spare| (generator.clone().next_u64() % (spare as u64 + 1)) as usize)
}

/// The picture or its mirror image, with even odds.
#[track_caller]
pub fn random_horizontal_flip(image: &Tensor, generator: &Generator) -> Result<Tensor> {
    sizes("random_horizontal_flip", image)?;
    if generator.clone().next_u32() & 1 == 1 { image.flip(-1) } else { Ok(image.clone()) }
}

/// `(image - mean) / std`, with one value of each for all channels or one per channel.
#[track_caller]
pub fn normalize(image: &Tensor, mean: &[f64], std: &[f64]) -> Result<Tensor> {
    let op = "normalize";
    let [channels, ..] = sizes("normalize", image)?;
    ensure!(image.is_floating_point(), DType, op, "expected a floating-point picture, but it is {}", image.dtype());
    let fits = [mean, std].iter().all(|values| values.len() == 1 || values.len() == channels);
    ensure!(fits, Shape, op, "the mean {mean:?} and the deviation {std:?} do not fit {channels} channels");
    ensure!(!std.contains(&0.0), Argument, op, "the deviation {std:?} has a zero");
    let mean = Tensor::from_slice(mean, [-1, 1, 1])?;
    let std = Tensor::from_slice(std, [-1, 1, 1])?;
    image.sub(mean.to(image)?)?.div(std.to(image)?)
}

/// `start` places the crop along a side, given how much longer the side is.
#[track_caller]
fn crop(op: &'static str, image: &Tensor, size: [usize; 2], start: impl Fn(usize) -> usize) -> Result<Tensor> {
    let [_, height, width] = sizes(op, image)?;
    ensure!(size[0] <= height && size[1] <= width, Shape, op, "cannot cut {size:?} out of {:?}", [height, width]);
    image.narrow(-2, start(height - size[0]), size[0])?.narrow(-1, start(width - size[1]), size[1])
}

#[track_caller]
fn sizes(op: &'static str, image: &Tensor) -> Result<[usize; 3]> {
    match image.shape().last_chunk() {
        Some(&sizes) if !sizes.contains(&0) => Ok(sizes),
        _ => bail!(Shape, op, "expected [.., channels, height, width], but the shape is {:?}", image.shape()),
    }
}
