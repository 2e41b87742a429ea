//! Picture files, and folders of them.

use std::fs;
use std::io::Cursor;
use std::path::{Path, PathBuf};

use image::{DynamicImage, ExtendedColorType, ImageDecoder, ImageFormat, ImageReader, ImageResult, Limits};
use tapegrad_io::{about_file, write_atomically};
use tapegrad_tensor::{DType, Device, Error, ErrorKind, Generator, Result, Tensor, bail, ensure};

use super::Dataset;
use super::dataset::item;
use super::source::HARMLESS_BYTES;

const MOST_PIXELS: u64 = 1 << 26;
/// A picture may unpack to this many times the size of its file. A blank photograph stays just below, and a blank
/// PNG reaches 1000.
const MOST_EXPANSION: u64 = 200;
/// Ends a walk through links that lead in a circle.
const MOST_DEPTH: usize = 16;

/// Reads a PNG, JPEG, BMP or PNM file as `f32` RGB from 0 to 1, shaped `[3, height, width]`.
///
/// Grey is repeated in all three channels, what is transparent shows white, and a photograph is turned upright.
#[doc(alias("read_image"))]
#[track_caller]
pub fn load_image(path: impl AsRef<Path>) -> Result<Tensor> {
    about_file("load_image", path.as_ref(), || decode(&fs::read(path.as_ref())?))
}

fn decode(bytes: &[u8]) -> Result<Tensor> {
    let mut reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
    ensure!(reader.format() != Some(ImageFormat::Jpeg) || has_end_mark(bytes), Format, "", "it is cut short");
    let (size, mut limits) = (bytes.len() as u64, Limits::no_limits());
    let room = HARMLESS_BYTES.max(MOST_EXPANSION * size);
    // This bounds what comes before the pixels, such as a compressed colour profile.
    limits.max_alloc = Some(room);
    reader.limits(limits);
    let mut decoder = understood(reader.into_decoder())?;
    let (width, height) = decoder.dimensions();
    let fits = (1..=MOST_PIXELS).contains(&(u64::from(width) * u64::from(height)));
    ensure!(fits, Format, "", "it has {width} by {height} pixels, and the limit is {MOST_PIXELS} in all");
    let unpacked = decoder.total_bytes();
    ensure!(
        unpacked <= room,
        Format,
        "",
        "its {size} bytes would unpack to {unpacked}, over {MOST_EXPANSION} times as many"
    );
    let orientation = understood(decoder.orientation())?;
    let mut image = understood(DynamicImage::from_decoder(decoder))?;
    image.apply_orientation(orientation);

    // Grey is divided as RGB is, so a picture has the same values however it was stored.
    let (color, shape) = (image.color(), (image.height() as usize, image.width() as usize, -1));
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
    let bytes = about_file("save_image", path.as_ref(), || encode(path.as_ref(), image))?;
    write_atomically(path, |out| Ok(out.write_all(&bytes)?))
}

fn encode(path: &Path, image: &Tensor) -> Result<Vec<u8>> {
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
    let (pixels, mut out) = (picture.permute([1, 2, 0])?.to_vec::<u8>()?, Cursor::new(Vec::new()));
    let write = |format| image::write_buffer_with_format(&mut out, &pixels, width as u32, height as u32, color, format);
    ImageFormat::from_path(path).and_then(write).map_err(|error| Error::new(ErrorKind::Argument, "", error))?;
    Ok(out.into_inner())
}

/// Lays out a batch as one picture, with a black pixel around each.
fn grid(batch: &Tensor) -> Result<Tensor> {
    let [count, channels, height, width] = batch.dims()?;
    let (across, down) = (count.min(8), count.div_ceil(8));
    let cells = batch.pad([1, 1, 1, 1, 0, 0, 0, across * down - count])?.unflatten(0, (down, across))?;
    cells.permute([2, 0, 3, 1, 4])?.reshape((channels, down * (height + 2), across * (width + 2)))
}

/// A dataset with one subfolder of pictures per class. A sample is a picture, as [`load_image`] gives it, and the
/// number of its class.
///
/// Classes and files are in the order of their names. Hidden entries, files that are not named as pictures, and
/// folders without any are passed over.
#[derive(Clone, Debug)]
pub struct ImageFolder {
    classes: Vec<String>,
    samples: Vec<(PathBuf, i64)>,
}

impl ImageFolder {
    /// Lists the pictures under `root`, without reading them.
    #[track_caller]
    pub fn new(root: impl AsRef<Path>) -> Result<Self> {
        about_file("ImageFolder::new", root.as_ref(), || Self::list(root.as_ref()))
    }

    fn list(root: &Path) -> Result<Self> {
        let (mut classes, mut samples) = (Vec::new(), Vec::new());
        for folder in entries(root)?.into_iter().filter(|path| path.is_dir()) {
            let before = samples.len();
            walk(&folder, 0, &mut |path| samples.push((path, classes.len() as i64)))?;
            if samples.len() > before {
                classes.push(folder.file_name().unwrap_or_default().to_string_lossy().into_owned());
            }
        }
        ensure!(!samples.is_empty(), Format, "", "it has no subfolder with pictures; each class needs one");
        Ok(Self { classes, samples })
    }

    /// The subfolders' names. A label is a position in this list.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// The path and the label of each picture.
    pub fn samples(&self) -> &[(PathBuf, i64)] {
        &self.samples
    }
}

impl Dataset for ImageFolder {
    type Item = (Tensor, i64);

    fn len(&self) -> usize {
        self.samples.len()
    }

    fn get(&self, index: usize, _: &Generator) -> Result<(Tensor, i64)> {
        let (path, label) = item(&self.samples, index)?;
        Ok((load_image(path)?, *label))
    }
}

fn walk(folder: &Path, depth: usize, found: &mut dyn FnMut(PathBuf)) -> Result<()> {
    ensure!(depth < MOST_DEPTH, Format, "", "{} is nested over {MOST_DEPTH} deep", folder.display());
    for path in entries(folder)? {
        if path.is_dir() {
            walk(&path, depth + 1, found)?;
        } else if path.is_file() && is_named_as_picture(&path) {
            found(path);
        }
    }
    Ok(())
}

/// Icons and animations are strays. WebP and TIFF hold samples, so to be unable to read one must be an error.
fn is_named_as_picture(path: &Path) -> bool {
    use ImageFormat::*;
    matches!(ImageFormat::from_path(path), Ok(Png | Jpeg | Bmp | Pnm | WebP | Tiff))
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
    names.retain(|name| !name.as_encoded_bytes().starts_with(b".") && name != "__MACOSX");
    names.sort();
    Ok(names.iter().map(|name| folder.join(name)).collect())
}
