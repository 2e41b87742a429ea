//! Reading and writing picture files.

use std::fs;
use std::io::Cursor;
use std::path::Path;

use image::{DynamicImage, ExtendedColorType, ImageDecoder, ImageFormat, ImageReader, ImageResult, Limits};
use tapegrad_io::{about_file, write_atomically};
use tapegrad_tensor::{DType, Device, Error, ErrorKind, Result, Tensor, bail, ensure, options};

use super::source::HARMLESS_BYTES;

/// Room for the photographs of a 64-megapixel camera.
pub(super) const MAX_PIXELS: usize = 1 << 26;
/// A blank photograph unpacks to just below this many times the size of its file, and a blank PNG to 1000 times.
const USUAL_EXPANSION: u64 = 200;
/// A JPEG file spends at least one bit on each block of 8 by 8 pixels.
const MOST_JPEG_PIXELS_PER_BYTE: u64 = 8 * 64;

options! {
    /// The options of [`load_image_with`].
    ImageOptions {
        /// The most pixels that a picture may have, which is 2²⁶ by default. A file that unpacks to over 200 times
        /// its size may also take no more memory than this many pixels of 8-bit RGB.
        max_pixels: usize = MAX_PIXELS,
    }
}

/// Reads a PNG, JPEG, BMP or PNM file as `f32` RGB from 0 to 1, shaped `[3, height, width]`.
///
/// Grey is repeated in all three channels, what is transparent shows white, and a photograph is turned upright.
#[doc(alias("read_image"))]
#[track_caller]
pub fn load_image(path: impl AsRef<Path>) -> Result<Tensor> {
    load_image_with(path, |options| options)
}

/// [`load_image`] with options.
#[track_caller]
pub fn load_image_with(path: impl AsRef<Path>, options: impl FnOnce(ImageOptions) -> ImageOptions) -> Result<Tensor> {
    let options = options(ImageOptions::default());
    about_file("load_image", path.as_ref(), || decode(&fs::read(path.as_ref())?, &options))
}

fn decode(bytes: &[u8], options: &ImageOptions) -> Result<Tensor> {
    let file_size = bytes.len() as u64;
    let mut reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
    let is_jpeg = reader.format() == Some(ImageFormat::Jpeg);
    ensure!(!is_jpeg || has_end_mark(bytes), Format, "", "it is cut short");
    // This bounds what comes before the pixels, such as a compressed colour profile.
    let mut limits = Limits::no_limits();
    limits.max_alloc = Some(HARMLESS_BYTES.max(USUAL_EXPANSION * file_size));
    reader.limits(limits);
    let mut decoder = understood(reader.into_decoder())?;
    check_size(&decoder, file_size, is_jpeg, options)?;
    let orientation = understood(decoder.orientation())?;
    let mut image = understood(DynamicImage::from_decoder(decoder))?;
    image.apply_orientation(orientation);

    // Grey is divided as RGB is, so a picture has the same values however it was stored.
    let color = image.color();
    let shape = (image.height() as usize, image.width() as usize, -1);
    let pixels = match color.bytes_per_pixel() / color.channel_count() {
        1 => Tensor::from_slice(image.as_bytes(), shape)?.to(DType::F32)?.div(u8::MAX)?,
        2 => Tensor::new(image.as_bytes())?.view_dtype(DType::U16)?.reshape(shape)?.to(DType::F32)?.div(u16::MAX)?,
        _ => Tensor::new(image.as_bytes())?.view_dtype(DType::F32)?.reshape(shape)?,
    };
    let pixels = pixels.permute([2, 0, 1])?;
    let mut colours = pixels.narrow(0, 0, if color.has_color() { 3 } else { 1 })?;
    if color.has_alpha() {
        let alpha = pixels.select(0, -1)?;
        colours = colours.mul(&alpha)?.add(alpha.neg()?.add(1)?)?;
    }
    colours.expand((3, shape.0, shape.1))
}

/// Refuses a picture by what its header claims, before any pixel is unpacked.
fn check_size(decoder: &impl ImageDecoder, file_size: u64, is_jpeg: bool, options: &ImageOptions) -> Result<()> {
    let (width, height) = decoder.dimensions();
    let pixels = u64::from(width) * u64::from(height);
    ensure!(pixels > 0, Format, "", "it has {width} by {height} pixels");
    ensure!(
        !is_jpeg || pixels <= MOST_JPEG_PIXELS_PER_BYTE * file_size,
        Format,
        "",
        "it is damaged: its {file_size} bytes cannot hold {width} by {height} pixels"
    );
    let unpacked = decoder.total_bytes();
    let is_suspect = unpacked > USUAL_EXPANSION * file_size;
    let needed = if is_suspect { pixels.max(unpacked.div_ceil(3)) } else { pixels };
    ensure!(
        needed <= options.max_pixels as u64,
        Format,
        "",
        "its {width} by {height} pixels would unpack to {unpacked} bytes; if you trust it, raise `max_pixels` from {} \
         to {needed}",
        options.max_pixels
    );
    Ok(())
}

/// Whether a JPEG file goes on to its end. The decoder would fill the rest with grey.
fn has_end_mark(mut rest: &[u8]) -> bool {
    // The segments before the first scan are passed over whole, since one may hold a thumbnail with its own end.
    rest = &rest[2..];
    while let [0xff, 0xc0..=0xcf | 0xdb..=0xfe, high, low, ..] = *rest {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    rest.windows(2).any(|pair| pair == [0xff, 0xd9])
}

fn understood<T>(result: ImageResult<T>) -> Result<T> {
    result.map_err(|error| {
        Error::new(ErrorKind::Format, "", format!("it is damaged, or not a PNG, JPEG, BMP or PNM picture: {error}"))
    })
}

/// Writes a picture in the format that the path's extension names, atomically.
///
/// It is `[height, width]` or `[channels, height, width]`, with 1, 3 or 4 channels; a batch of those becomes a
/// grid, eight to a row. `u8` values are written as they are, and others are clamped to the range from 0 to 1.
#[track_caller]
pub fn save_image(path: impl AsRef<Path>, image: &Tensor) -> Result<()> {
    let bytes = about_file("save_image", path.as_ref(), || {
        let format = ImageFormat::from_path(&path).map_err(|error| Error::new(ErrorKind::Argument, "", error))?;
        Ok(encode(image, format)?.bytes)
    })?;
    write_atomically(path, |out| Ok(out.write_all(&bytes)?))
}

/// A picture as a file would hold it.
pub(crate) struct Encoded {
    pub(crate) bytes: Vec<u8>,
    /// Its channels, height and width.
    pub(crate) shape: [usize; 3],
}

/// Takes what [`save_image`] takes.
pub(crate) fn encode(image: &Tensor, format: ImageFormat) -> Result<Encoded> {
    let mut image = image.detach().to(Device::cpu())?;
    if image.dtype() != DType::U8 {
        image = image.to(DType::F32)?.clamp(0.0, 1.0)?.mul(255.0)?.round()?.to(DType::U8)?;
    }
    let picture = match image.dim() {
        2 => image.unsqueeze(0)?,
        4 if !image.is_empty() => grid(&image)?,
        _ => image.clone(),
    };
    let (color, height, width) = match *picture.shape() {
        [1, height, width] if !picture.is_empty() => (ExtendedColorType::L8, height, width),
        [3, height, width] if !picture.is_empty() => (ExtendedColorType::Rgb8, height, width),
        [4, height, width] if !picture.is_empty() => (ExtendedColorType::Rgba8, height, width),
        _ => bail!(Shape, "", "expected a picture of 1, 3 or 4 channels, but the shape is {:?}", image.shape()),
    };
    ensure!(u32::try_from(height.max(width)).is_ok(), Shape, "", "{width} by {height} pixels are too many");
    let pixels = picture.permute([1, 2, 0])?.to_vec::<u8>()?;
    let mut out = Cursor::new(Vec::new());
    image::write_buffer_with_format(&mut out, &pixels, width as u32, height as u32, color, format)
        .map_err(|error| Error::new(ErrorKind::Argument, "", error))?;
    Ok(Encoded { bytes: out.into_inner(), shape: picture.dims()? })
}

/// Lays out a batch as one picture, with a black pixel around each.
fn grid(batch: &Tensor) -> Result<Tensor> {
    let [count, channels, height, width] = batch.dims()?;
    let across = count.min(8);
    let down = count.div_ceil(8);
    let cells = batch.pad([1, 1, 1, 1, 0, 0, 0, across * down - count])?.unflatten(0, (down, across))?;
    cells.permute([2, 0, 3, 1, 4])?.reshape((channels, down * (height + 2), across * (width + 2)))
}
