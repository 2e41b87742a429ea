//! Tables in text files, as people and spreadsheets save them.

mod dialect;
mod number;

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use tapegrad_io::about_file;
use tapegrad_tensor::seam::kernels::Array;
use tapegrad_tensor::{DType, Result, Tensor, bail, ensure, options};

use self::dialect::{DELIMITERS, Dialect, Row, rows};
use self::number::{MARKS, is_missing, parse};
use super::source::read_unpacked;

/// Each cell of a line takes memory while the line is split, even an empty one.
const MOST_CELLS: usize = 1 << 20;

options! {
    /// The options of [`Csv::load_with`]. What is not set is told from the file.
    CsvOptions {
        /// What separates cells.
        delimiter: Option<char>,
        /// The decimal mark: `'.'` or `','`.
        decimal: Option<char>,
        /// Whether the first row names the columns.
        header: Option<bool>,
        /// How many rows to pass over first, not counting empty ones. A title narrower than the table needs none.
        skip_rows: usize = 0usize,
        /// The number that an empty cell or `NA` stands for. Without it such a cell is an error.
        missing: Option<f64>,
    }
}

/// A table in a CSV file, gzipped or not.
///
/// Commas, semicolons, tabs and bars, decimal commas, a header, titles above it, empty rows and a byte-order mark
/// are all recognised. What could be read in two ways is an error that names the line and the option to set.
///
/// ```
/// # use tapegrad_train::data::Csv;
/// let table = Csv::parse("Weather\r\n\r\nday;rain\r\nMon;1,5\r\nTue;0\r\n")?;
/// assert_eq!(table.numbers([table.column("rain")?])?.to_vec::<f32>()?, [1.5, 0.0]);
/// assert_eq!(table.text(0)?, ["Mon", "Tue"]);
/// # Ok::<(), tapegrad_tensor::Error>(())
/// ```
pub struct Csv {
    path: PathBuf,
    /// Cells are split again on each use: kept apart they would take many times the memory.
    text: String,
    dialect: Dialect,
    len: usize,
    options: CsvOptions,
}

impl Csv {
    /// Reads a file in UTF-8, or in UTF-16 with a byte-order mark.
    #[track_caller]
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, |options| options)
    }

    /// [`load`](Self::load) with options.
    #[track_caller]
    pub fn load_with(path: impl AsRef<Path>, options: impl FnOnce(CsvOptions) -> CsvOptions) -> Result<Self> {
        let (path, options) = (path.as_ref(), options(CsvOptions::default()));
        about_file("Csv::load", path, || Self::new(path, decode(read_unpacked(path)?), options))
    }

    /// Reads a table that is in memory.
    #[track_caller]
    pub fn parse(text: &str) -> Result<Self> {
        let path = Path::new("the text");
        about_file("Csv::parse", path, || Self::new(path, decode(text.into()), CsvOptions::default()))
    }

    fn new(path: &Path, text: String, options: CsvOptions) -> Result<Self> {
        ensure!(options.decimal.is_none_or(|mark| MARKS.contains(&mark)), Argument, "", "`decimal` must be '.' or ','");

        ensure!(!text.contains('\0'), Format, "", "it is not text; save it as CSV in UTF-8");
        let is_crowded = |line: &str| line.bytes().filter(|byte| DELIMITERS.contains(byte)).nth(MOST_CELLS).is_some();
        ensure!(
            !text.split(['\n', '\r']).any(|line| line.len() > MOST_CELLS && is_crowded(line)),
            Format,
            "",
            "a line has over {MOST_CELLS} cells"
        );
        let dialect = Dialect::detect(&text, &options)?;
        let table = Self { path: path.into(), text, dialect, len: 0, options };
        let width = table.width();
        let len = table.rows().try_fold(0, |count, row| {
            ensure!(
                row.width() <= width,
                Format,
                "",
                "line {} has {} cells, but the table has {width} columns",
                row.line,
                row.width()
            );
            Ok(count + 1)
        })?;
        Ok(Self { len, ..table })
    }

    /// How many rows of data there are.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no rows of data.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// How many columns there are.
    pub fn width(&self) -> usize {
        self.dialect.width
    }

    /// The columns' names, if the file gives them.
    pub fn header(&self) -> Option<&[String]> {
        self.dialect.header.as_deref()
    }

    /// The position of the column with this name: in this letter case if there is one, or else in any.
    #[track_caller]
    pub fn column(&self, name: &str) -> Result<usize> {
        let (names, path, lower) = (self.header().unwrap_or_default(), self.path.display(), name.to_lowercase());
        let exact = names.iter().position(|own| own == name);
        match exact.or_else(|| names.iter().position(|own| own.to_lowercase() == lower)) {
            Some(column) => Ok(column),
            None => bail!(Index, "Csv::column", "{path}: no column is named {name:?} among {names:?}"),
        }
    }

    /// The cells of one column.
    #[track_caller]
    pub fn text(&self, column: usize) -> Result<Vec<String>> {
        let read = |row: Row| {
            let is_sound = !row.cell(column).contains(char::REPLACEMENT_CHARACTER);
            ensure!(is_sound, Format, "", "{} is not UTF-8; save the file as that", self.describe(&row, column));
            Ok(row.cell(column).into())
        };
        about_file("Csv::text", &self.path, || self.check(&[column]).and_then(|()| self.rows().map(read).collect()))
    }

    /// Some columns as an `f32` matrix, `[rows, columns]`.
    #[track_caller]
    pub fn numbers(&self, columns: impl IntoIterator<Item = usize>) -> Result<Tensor> {
        about_file("Csv::numbers", &self.path, || self.read_numbers(&columns.into_iter().collect::<Vec<_>>()))
    }

    fn read_numbers(&self, columns: &[usize]) -> Result<Tensor> {
        self.check(columns)?;
        let decimal = self.options.decimal.map_or_else(|| self.detect_decimal(columns), Ok)?;
        let mut array = Array::empty(DType::F32, &[self.len, columns.len()])?;
        for (row, out) in self.rows().zip(array.data_mut::<f32>().chunks_mut(columns.len().max(1))) {
            for (&column, out) in columns.iter().zip(out) {
                let (cell, describe) = (row.cell(column), || self.describe(&row, column));
                *out = match (parse(cell, decimal).map(|value| value as f32), self.options.missing) {
                    (Some(value), _) if value.is_finite() => value,
                    (None, Some(value)) if is_missing(cell) => value as f32,
                    (None, None) if is_missing(cell) => bail!(Format, "", "{} is a missing value", describe()),
                    _ => bail!(Format, "", "{} is not a finite number with the decimal mark {decimal:?}", describe()),
                };
            }
        }
        Ok(array.into())
    }

    /// The first cell that only one mark can explain decides. `1,234` is explained by both.
    fn detect_decimal(&self, columns: &[usize]) -> Result<char> {
        let mut doubt = None;
        for row in self.rows() {
            // Reading would fail at this row, so the later ones, however many, need not be searched.
            let width = row.width();
            if let Some(&absent) = columns.iter().find(|&&column| column >= width && self.options.missing.is_none()) {
                bail!(Format, "", "{} is a missing value", self.describe(&row, absent));
            }
            for &column in columns.iter().filter(|&&column| row.cell(column).contains(MARKS)) {
                match MARKS.map(|mark| parse(row.cell(column), mark)) {
                    [Some(_), None] => return Ok('.'),
                    [None, Some(_)] => return Ok(','),
                    // Those who write a point for thousands separate cells with semicolons.
                    [Some(_), Some(_)] if self.dialect.delimiter == b',' && !row.cell(column).contains(',') => {
                        return Ok('.');
                    }
                    [Some(_), Some(_)] => _ = doubt.get_or_insert_with(|| self.describe(&row, column)),
                    [None, None] => {}
                }
            }
        }
        let Some(cell) = doubt else { return Ok('.') };
        bail!(
            Format,
            "",
            "{cell} may have decimals or thousands; set `decimal`, or save it with other decimals than three"
        )
    }

    fn rows(&self) -> impl Iterator<Item = Row> {
        rows(&self.text, self.dialect.delimiter).skip(self.dialect.preamble)
    }

    fn check(&self, columns: &[usize]) -> Result<()> {
        let Some(column) = columns.iter().find(|&&column| column >= self.width()) else { return Ok(()) };
        bail!(Index, "", "there is no column {column} among its {}", self.width())
    }

    fn describe(&self, row: &Row, column: usize) -> String {
        let name = self.header().and_then(|names| names.get(column));
        let name = name.map_or_else(|| (column + 1).to_string(), |name| format!("{name:?}"));
        format!("{:?} in line {}, column {name},", format!("{:.40}", row.cell(column)), row.line)
    }
}

/// The text of some bytes, which are not copied if they are plain UTF-8.
fn decode(bytes: Vec<u8>) -> String {
    match encoding_rs::UTF_8.decode(&bytes).0 {
        Cow::Borrowed(text) if text.len() == bytes.len() => String::from_utf8(bytes).expect("it has been decoded"),
        text => text.into_owned(),
    }
}
