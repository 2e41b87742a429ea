//! A dataset of pictures, with a folder for each class.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use image::ImageFormat;
use tapegrad_io::about_file;
use tapegrad_tensor::{Generator, Result, Tensor, ensure, options};

use super::dataset::item;
use super::images::MAX_PIXELS;
use super::{Dataset, load_image_with};

/// Ends a walk through links that lead in a circle.
const MOST_DEPTH: usize = 16;
/// Enough of a file's start to tell its format.
const SIGNATURE_BYTES: u64 = 16;
const READABLE_EXTENSIONS: &str = "apng bmp jfif jpe jpeg jpg pam pbm pgm png pnm ppm";
const UNREADABLE_EXTENSIONS: &str =
    "arw avif cr2 cr3 dcm dds dng exr gif hdr heic heif j2k jp2 jxl nef psd qoi svg tga tif tiff webp";

options! {
    /// The options of [`ImageFolder::new_with`].
    ImageFolderOptions {
        /// Whether a subfolder without pictures is a class without samples. Otherwise it is an error.
        allow_empty: bool = false,
        /// Whether pictures in formats that cannot be read, such as GIF, are passed over. Otherwise they are an error.
        skip_unsupported: bool = false,
        /// The [limit](super::ImageOptions::max_pixels) on each picture's size.
        max_pixels: usize = MAX_PIXELS,
    }
}

/// A dataset with one subfolder of pictures per class. A sample is a picture, as [`load_image`](super::load_image)
/// gives it, and the number of its class.
///
/// Classes and files are in the order of their names. Links are followed, and a class may have folders of its own. A
/// class without pictures, a link that leads nowhere and a picture in a format that cannot be read are errors.
/// [`skipped`](Self::skipped) lists all that is passed over.
#[derive(Clone, Debug)]
pub struct ImageFolder {
    classes: Vec<String>,
    samples: Vec<(PathBuf, i64)>,
    skipped: Vec<PathBuf>,
    options: ImageFolderOptions,
}

impl ImageFolder {
    /// Lists the pictures under `root`, without decoding them.
    #[track_caller]
    pub fn new(root: impl AsRef<Path>) -> Result<Self> {
        Self::new_with(root, |options| options)
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        root: impl AsRef<Path>,
        options: impl FnOnce(ImageFolderOptions) -> ImageFolderOptions,
    ) -> Result<Self> {
        let options = options(ImageFolderOptions::default());
        about_file("ImageFolder::new", root.as_ref(), || Self::list(root.as_ref(), options))
    }

    /// The subfolders' names. A label is a position in this list.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// The path and the label of each picture.
    pub fn samples(&self) -> &[(PathBuf, i64)] {
        &self.samples
    }

    /// What was passed over: hidden entries, files that are not pictures, and files outside every class's folder.
    pub fn skipped(&self) -> &[PathBuf] {
        &self.skipped
    }

    fn list(root: &Path, options: ImageFolderOptions) -> Result<Self> {
        let mut dataset = Self { classes: Vec::new(), samples: Vec::new(), skipped: Vec::new(), options };
        for path in entries(root)? {
            // `Path::is_dir` would take a link that leads nowhere for a stray file.
            if !is_hidden(&path) && about_file("", &path, || Ok(fs::metadata(&path)?.is_dir()))? {
                dataset.add_class(&path)?;
            } else {
                dataset.skipped.push(path);
            }
        }
        ensure!(!dataset.samples.is_empty(), Format, "", "it has no subfolder with pictures; each class needs one");
        Ok(dataset)
    }

    fn add_class(&mut self, folder: &Path) -> Result<()> {
        let name = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let before = self.samples.len();
        self.add_pictures(folder, self.classes.len() as i64, 0)?;
        ensure!(
            self.samples.len() > before || self.options.allow_empty,
            Format,
            "",
            "the class {name:?} has no PNG, JPEG, BMP or PNM pictures; move its folder away, or set `allow_empty`"
        );
        self.classes.push(name);
        Ok(())
    }

    fn add_pictures(&mut self, folder: &Path, label: i64, depth: usize) -> Result<()> {
        ensure!(depth < MOST_DEPTH, Format, "", "{} is nested over {MOST_DEPTH} deep", folder.display());
        for path in about_file("", folder, || entries(folder))? {
            match about_file("", &path, || Entry::of(&path))? {
                Entry::Folder => self.add_pictures(&path, label, depth + 1)?,
                Entry::Picture => self.samples.push((path, label)),
                Entry::UnsupportedPicture => {
                    ensure!(
                        self.options.skip_unsupported,
                        Format,
                        "",
                        "{} is not a PNG, JPEG, BMP or PNM picture; convert it, or set `skip_unsupported`",
                        path.display()
                    );
                    self.skipped.push(path);
                }
                Entry::Stray => self.skipped.push(path),
            }
        }
        Ok(())
    }
}

impl Dataset for ImageFolder {
    type Item = (Tensor, i64);

    fn len(&self) -> usize {
        self.samples.len()
    }

    fn get(&self, index: usize, _: &Generator) -> Result<(Tensor, i64)> {
        let (path, label) = item(&self.samples, index)?;
        Ok((load_image_with(path, |o| o.max_pixels(self.options.max_pixels))?, *label))
    }
}

/// What is found in a class's folder.
enum Entry {
    Folder,
    Picture,
    UnsupportedPicture,
    Stray,
}

impl Entry {
    /// A file that is not named as a readable picture is told by its first bytes, since downloads get any name.
    fn of(path: &Path) -> Result<Self> {
        if is_hidden(path) {
            return Ok(Self::Stray);
        }
        let metadata = fs::metadata(path)?;
        if !metadata.is_file() {
            return Ok(if metadata.is_dir() { Self::Folder } else { Self::Stray });
        }
        let extension = path.extension().unwrap_or_default();
        let is_among = |list: &str| list.split(' ').any(|known| extension.eq_ignore_ascii_case(known));
        if is_among(READABLE_EXTENSIONS) {
            return Ok(Self::Picture);
        }
        Ok(match format_by_content(path)? {
            Some(ImageFormat::Png | ImageFormat::Jpeg) => Self::Picture,
            // Their signatures are two letters, with which a note may start too.
            Some(ImageFormat::Bmp | ImageFormat::Pnm) if extension.is_empty() => Self::Picture,
            Some(ImageFormat::Gif | ImageFormat::WebP | ImageFormat::Tiff | ImageFormat::Avif) => {
                Self::UnsupportedPicture
            }
            _ if is_among(UNREADABLE_EXTENSIONS) => Self::UnsupportedPicture,
            _ => Self::Stray,
        })
    }
}

fn format_by_content(path: &Path) -> Result<Option<ImageFormat>> {
    let mut signature = Vec::new();
    File::open(path)?.take(SIGNATURE_BYTES).read_to_end(&mut signature)?;
    Ok(image::guess_format(&signature).ok())
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".") || name == "__MACOSX")
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}
