//! Labelled samples from the built-in digits, IDX files, a CSV file or folders of pictures.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};
use tapegrad::data::{Csv, ImageFolder, load_idx, load_image_with, transforms};
use tapegrad::prelude::*;
use tapegrad::{Error, ErrorKind};
use tapegrad_examples::{CsvFlags, naming_flags};
use unicode_normalization::UnicodeNormalization;

/// UCI's optical digits, by Alpaydin and Kaynak. The README beside the file has the licence.
const DIGITS: &str = include_str!("digits.csv");
/// Larger pictures are shrunk to this.
const LONGEST_SIDE: usize = 32;
const LABEL_NAMES: [&str; 6] = ["label", "class", "target", "digit", "category", "species"];

/// How to read the files of samples.
#[derive(Args)]
pub(crate) struct Table {
    /// The CSV column with the classes, by name or by number from 1 [default: label, class, target or the last]
    #[arg(long, value_name = "COLUMN")]
    label: Option<String>,
    #[command(flatten)]
    csv: CsvFlags,
    /// What to do with CSV labels that differ only in letter case, spacing or a final full stop
    #[arg(long, value_name = "CHOICE")]
    similar_labels: Option<Similar>,
    /// Go on without a class whose folder has no pictures
    #[arg(long)]
    allow_empty: bool,
    /// Go on without the pictures in formats that cannot be read, such as GIF
    #[arg(long)]
    skip_unsupported: bool,
    /// The most pixels that a picture may have
    #[arg(long, value_name = "COUNT", default_value_t = 1 << 26)]
    max_pixels: usize,
}

#[derive(Clone, Copy, ValueEnum)]
enum Similar {
    /// They are one class
    Merge,
    /// They are different classes
    Keep,
}

/// What a trained model must be told again to be used.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Task {
    pub(crate) classes: Vec<String>,
    /// Channels, height and width. A table's row is a square picture if it can be, and otherwise one pixel high.
    pub(crate) shape: [usize; 3],
    /// The value of a white pixel.
    white: f32,
}

/// Samples, and the position of each one's class.
pub(crate) type Split = (Tensor, Tensor);

pub(crate) struct Data {
    pub(crate) task: Task,
    pub(crate) train: Split,
    pub(crate) test: Split,
}

/// Samples as `[count, channels, height, width]`, and the name of each one's class.
type Labelled = (Tensor, Vec<String>);

/// How each class was first written, by what all its spellings have in common.
type Spellings = HashMap<String, String>;

impl Data {
    pub(crate) fn load(path: Option<&Path>, table: &Table) -> Result<Self> {
        Self::read(path, table).map_err(naming_flags::<Table>)
    }

    fn read(path: Option<&Path>, table: &Table) -> Result<Self> {
        let Some(path) = path else {
            return Self::new(Path::new("digits"), table.labelled(&Csv::parse(DIGITS)?)?, None);
        };
        if !path.is_dir() {
            return Self::new(path, table.read(path, &mut Spellings::new())?, None);
        }
        let files = fs::read_dir(path).map_err(|error| unusable(path, error))?.map(|entry| Ok(entry?.path()));
        let mut files = files.collect::<Result<Vec<_>>>()?;
        files.sort();
        let find = |parts: &[&str]| files.iter().find(|file| file.is_file() && is_named(file, parts));
        let find_folder = |name: &str| {
            files
                .iter()
                .find(|file| file.is_dir() && file.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name)))
        };
        if files.iter().any(|file| file.is_file() && is_idx(file)) {
            let pair = |split: &str| {
                let lacks =
                    |kind: &str| unusable(path, format!("it lacks an IDX file such as {split}-{kind}-ubyte.gz"));
                let images = find(&[split, "images"]).ok_or_else(|| lacks("images-idx3"))?;
                read_idx_pair(images, find(&[split, "labels"]).ok_or_else(|| lacks("labels-idx1"))?)
            };
            let test = ["t10k", "test"]
                .into_iter()
                .find(|split| find(&[split, "images"]).or(find(&[split, "labels"])).is_some());
            Self::new(path, pair("train")?, test.map(pair).transpose()?)
        } else if let Some(train) = find(&["train", ".csv"]).filter(|_| !files.iter().any(|file| file.is_dir())) {
            let mut spellings = Spellings::new();
            let mut read = |file: &PathBuf| table.read(file, &mut spellings);
            Self::new(path, read(train)?, find(&["test", ".csv"]).map(read).transpose()?)
        } else if let Some(train) = find_folder("train").filter(|train| has_subfolders(train)) {
            let train = table.read_pictures(train, None)?;
            let size = [train.0.size(2)?, train.0.size(3)?];
            let test = ["test", "val", "valid", "validation"].into_iter().find_map(find_folder);
            Self::new(path, train, test.map(|test| table.read_pictures(test, Some(size))).transpose()?)
        } else {
            Self::new(path, table.read_pictures(path, None)?, None)
        }
    }

    fn new(path: &Path, all: Labelled, test: Option<Labelled>) -> Result<Self> {
        let (train, test) = match test {
            Some(test) => (all, test),
            None => hold_out(&all)?,
        };
        let mut classes = train.1.clone();
        classes.sort_by(|a, b| (whole_number(a), a).cmp(&(whole_number(b), b)));
        classes.dedup();
        let [_, channels, height, width] = train.0.dims()?;
        if classes.len() < 2 || test.1.is_empty() || train.0.is_empty() {
            let counts = format!("{} samples in {} classes", train.1.len() + test.1.len(), classes.len());
            return Err(unusable(path, format!("{counts} are too few to train on and to test with")));
        }
        if test.0.shape()[1..] != [channels, height, width] {
            return Err(unusable(
                path,
                format!("it has {:?} for training but {:?} for testing", train.0.shape(), test.0.shape()),
            ));
        }
        let positions: HashMap<&String, i64> = classes.iter().zip(0..).collect();
        let number = |(samples, names): &Labelled| -> Result<Split> {
            let position = |name| {
                positions
                    .get(name)
                    .copied()
                    .ok_or_else(|| unusable(path, format!("the class {name:?} is only in the test split")))
            };
            Ok((samples.clone(), Tensor::new(names.iter().map(position).collect::<Result<Vec<_>>>()?)?))
        };
        let train = number(&train)?;
        let test = number(&test)?;
        Ok(Self {
            task: Task { classes, shape: [channels, height, width], white: train.0.amax(..)?.item()? },
            train,
            test,
        })
    }
}

impl Task {
    /// The samples in a picture, an IDX file or a CSV file, whose labels are passed over if it has any.
    pub(crate) fn read_inputs(&self, path: &Path, table: &Table) -> Result<Tensor> {
        self.read_samples(path, table).map_err(naming_flags::<Table>)
    }

    fn read_samples(&self, path: &Path, table: &Table) -> Result<Tensor> {
        let [channels, height, width] = self.shape;
        let samples = if is_idx(path) {
            load_idx(path)?
        } else if [".csv", ".tsv", ".txt"].iter().any(|extension| is_named(path, &[extension])) {
            let csv = table.csv.load_samples(path)?;
            if csv.width() > channels * height * width { table.features(&csv)? } else { csv.numbers(0..csv.width())? }
        } else {
            let picture = transforms::resize(&table.load_picture(path)?, [height, width])?.mul(self.white)?;
            if channels == 1 { picture.mean(0)? } else { picture }.unsqueeze(0)?
        };
        let count = samples.shape().first().copied().unwrap_or(0);
        let mismatch = |_| {
            unusable(path, format!("it holds {:?}, but the model takes samples of {:?}", samples.shape(), self.shape))
        };
        samples.reshape([count, channels, height, width]).map_err(mismatch)
    }
}

impl Table {
    /// The samples of a file, with one spelling for each class: `1.0` is `1`, and `Cat` may or may not be `cat`.
    fn read(&self, path: &Path, spellings: &mut Spellings) -> Result<Labelled> {
        let (samples, mut labels) = self.labelled(&self.csv.load_samples(path)?)?;
        for (label, row) in labels.iter_mut().zip(1..) {
            let key = match (whole_number(label), self.similar_labels) {
                _ if label.is_empty() => return Err(unusable(path, format!("sample {row} has no label"))),
                (Some(number), _) => number.to_string(),
                (None, Some(Similar::Keep)) => label.clone(),
                (None, _) => plain(label),
            };
            let first = spellings.entry(key).or_insert_with(|| label.clone());
            if first != label && whole_number(label).is_none() && self.similar_labels.is_none() {
                let remedy = "add `--similar-labels merge` if they are one class, or `--similar-labels keep` if not";
                return Err(unusable(
                    path,
                    format!("sample {row} is labelled {label:?}, and an earlier one {first:?}; {remedy}"),
                ));
            }
            label.clone_from(first);
        }
        Ok((samples, labels))
    }

    fn label_column(&self, csv: &Csv) -> Result<usize> {
        match &self.label {
            Some(label) => csv
                .column(label)
                .or_else(|error| label.parse::<usize>().ok().and_then(|number| number.checked_sub(1)).ok_or(error)),
            None => Ok(LABEL_NAMES.iter().find_map(|name| csv.column(name).ok()).unwrap_or(csv.width() - 1)),
        }
    }

    /// All columns but the label, and but one without a name, which is how pandas writes its row numbers.
    fn features(&self, csv: &Csv) -> Result<Tensor> {
        let label = self.label_column(csv)?;
        let first = csv.header().is_some_and(|names| names[0].is_empty());
        csv.numbers((usize::from(first)..csv.width()).filter(|&column| column != label))
    }

    fn labelled(&self, csv: &Csv) -> Result<Labelled> {
        let labels = csv.text(self.label_column(csv)?)?;
        let features = self.features(csv)?;
        let [count, width] = features.dims()?;
        let height = Some(width.isqrt()).filter(|&side| side >= 4 && side * side == width).unwrap_or(1);
        Ok((features.reshape([count, 1, height, width / height])?, labels))
    }

    fn load_picture(&self, path: &Path) -> Result<Tensor> {
        load_image_with(path, |o| o.max_pixels(self.max_pixels))
    }

    /// Without a `size`, the pictures get that of the largest, up to the limit.
    fn read_pictures(&self, root: &Path, size: Option<[usize; 2]>) -> Result<Labelled> {
        let folder =
            ImageFolder::new_with(root, |o| o.allow_empty(self.allow_empty).skip_unsupported(self.skip_unsupported))?;
        if let skipped @ [first, ..] = folder.skipped() {
            eprintln!("entries passed over in {}: {}, such as {}", root.display(), skipped.len(), first.display());
        }
        let mut pictures = Vec::new();
        let mut labels = Vec::new();
        for (path, label) in folder.samples() {
            let picture = self.load_picture(path)?;
            let small = [picture.size(1)?, picture.size(2)?].map(|side| side.min(LONGEST_SIDE));
            pictures.push(transforms::resize(&picture, size.unwrap_or(small))?);
            labels.push(folder.classes()[*label as usize].clone());
        }
        let size = [1, 2].map(|dim| pictures.iter().map(|picture| picture.shape()[dim]).max().unwrap_or(1));
        let pictures = pictures.iter().map(|picture| transforms::resize(picture, size)).collect::<Result<Vec<_>>>()?;
        Ok((Tensor::stack(pictures, 0)?, labels))
    }
}

fn read_idx_pair(images: &Path, labels: &Path) -> Result<Labelled> {
    let samples = load_idx(images)?;
    let numbers = load_idx(labels)?;
    if samples.dim() != 3 || !samples.isfinite()?.all(..)?.item::<bool>()? {
        return Err(unusable(images, format!("its {:?} values are not a stack of finite pictures", samples.shape())));
    }
    if numbers.shape() != &samples.shape()[..1] || !numbers.is_integer() {
        let found = format!("{} {:?}", numbers.dtype(), numbers.shape());
        return Err(unusable(
            labels,
            format!("it holds {found}, not one integer for each of {} pictures", samples.size(0)?),
        ));
    }
    Ok((samples.unsqueeze(1)?, numbers.to_vec::<i64>()?.iter().map(i64::to_string).collect()))
}

/// A folder `train` without any is a class, as among vehicles, and not the training split.
fn has_subfolders(folder: &Path) -> bool {
    let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.any(|entry| entry.path().is_dir() && is_named(&entry.path(), &[]))
}

/// Sets aside every fifth sample of each class, starting with its second. No seed changes which.
fn hold_out((samples, labels): &Labelled) -> Result<(Labelled, Labelled)> {
    let mut seen = HashMap::<&String, usize>::new();
    let (test, train): (Vec<i64>, Vec<i64>) = (0..labels.len() as i64).partition(|&index| {
        let count = seen.entry(&labels[index as usize]).or_default();
        *count += 1;
        *count % 5 == 2
    });
    let take = |indices: Vec<i64>| -> Result<Labelled> {
        let names = indices.iter().map(|&index| labels[index as usize].clone()).collect();
        Ok((samples.index_select(0, Tensor::new(indices)?)?, names))
    };
    Ok((take(train)?, take(test)?))
}

/// A label without what varies as people type it: case, spacing, a final full stop and the encoding of its letters.
fn plain(label: &str) -> String {
    label.trim_end_matches('.').nfkc().filter(|letter| !letter.is_whitespace()).flat_map(char::to_lowercase).collect()
}

/// The value of a label such as `7`, or `7.0` as a spreadsheet may write it.
fn whole_number(label: &str) -> Option<i64> {
    let (whole, fraction) = label.split_once(['.', ',']).unwrap_or((label, ""));
    whole.parse().ok().filter(|_| fraction.len() < 3 && fraction.bytes().all(|digit| digit == b'0'))
}

/// A stray `class_to_idx.json` is not.
fn is_idx(path: &Path) -> bool {
    ["ubyte", "-idx1", "-idx3", ".idx"].iter().any(|mark| is_named(path, &[mark]))
}

/// Whether a visible file's name has all of `parts`, in any letter case.
fn is_named(path: &Path, parts: &[&str]) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    !name.starts_with('.') && parts.iter().all(|part| name.contains(part))
}

#[track_caller]
pub(crate) fn unusable(path: &Path, cause: impl Display) -> Error {
    Error::new(ErrorKind::Format, "", format!("{}: {cause}", path.display()))
}
