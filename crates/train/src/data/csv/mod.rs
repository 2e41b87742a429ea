//! Tables in text files, as people and spreadsheets save them.

mod delimiter;
mod header;
mod number;
mod records;

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use tapegrad_io::about_file;
use tapegrad_tensor::seam::kernels::Array;
use tapegrad_tensor::{DType, Result, Tensor, bail, ensure, options};

use self::delimiter::DELIMITERS;
use self::header::Head;
use self::number::{MARKS, is_missing, parse};
use self::records::{Row, Syntax, rows};
use super::source::read_unpacked;

/// Each cell of a line takes memory while the line is split, even an empty one.
const MOST_CELLS: usize = 1 << 20;
/// How many rows the delimiter and the header are told from: enough to outvote a few odd ones, and quick to
/// split again for each delimiter that is tried.
const SAMPLE_ROWS: usize = 200;

options! {
    /// The options of [`Csv::load_with`]. What is not set is told from the file, or is an error if that leaves doubt.
    CsvOptions {
        /// What separates cells. A space stands for any run of spaces.
        delimiter: Option<char>,
        /// The decimal mark: `'.'` or `','`.
        decimal: Option<char>,
        /// Whether the first row names the columns.
        header: Option<bool>,
        /// How many lines to pass over first, not counting empty ones. Most titles above a header need none.
        skip_rows: Option<usize>,
        /// Whether a row of empty cells within the data is left out. Otherwise it is a row of missing values, so that
        /// the rows after it keep their positions.
        skip_empty_rows: bool = false,
        /// Whether double quotes enclose cells, or are ordinary characters. Without it they enclose cells, but quotes
        /// around what looks like whole rows are an error.
        quoting: Option<bool>,
        /// The number that an empty cell or `NA` stands for. Without it such a cell is an error.
        missing: Option<f64>,
    }
}

/// A table in a CSV file, gzipped or not.
///
/// Commas, semicolons, tabs and bars, spaces between numbers, decimal commas, a header, titles above it, blank lines
/// and a byte-order mark are all recognised. What could be read in two ways is an error that names the line and the
/// option to set.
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
    /// The line of the file in which `text` starts.
    first_line: usize,
    syntax: Syntax,
    head: Head,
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
        let path = path.as_ref();
        let options = options(CsvOptions::default());
        about_file("Csv::load", path, || Self::new(path, decode(read_unpacked(path)?), options))
    }

    /// Reads a table that is in memory.
    #[track_caller]
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_with(text, |options| options)
    }

    /// [`parse`](Self::parse) with options.
    #[track_caller]
    pub fn parse_with(text: &str, options: impl FnOnce(CsvOptions) -> CsvOptions) -> Result<Self> {
        let path = Path::new("the text");
        about_file("Csv::parse", path, || Self::new(path, decode(text.into()), options(CsvOptions::default())))
    }

    fn new(path: &Path, mut text: String, options: CsvOptions) -> Result<Self> {
        ensure!(options.decimal.is_none_or(|mark| MARKS.contains(&mark)), Argument, "", "`decimal` must be '.' or ','");
        check_is_table(&text)?;
        if !text.contains('\n') {
            text = text.replace('\r', "\n");
        }
        let mut first_line = 1 + remove_lines(&mut text, options.skip_rows.unwrap_or(0));
        let declared = declared_delimiter(&text);
        if declared.is_some() {
            first_line += remove_lines(&mut text, 1);
        }
        // The `csv` crate would pass over a repeated byte-order mark, and its fields must match the text.
        text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());

        let quoting = options.quoting.unwrap_or(true);
        let delimiter = match options.delimiter.or(declared) {
            Some(delimiter) => delimiter,
            None => delimiter::detect(&text, first_line, quoting)?,
        };
        let is_usable = delimiter.is_ascii() && !['"', '\r', '\n'].contains(&delimiter);
        ensure!(is_usable, Argument, "", "`delimiter` is {delimiter:?}, but must be ASCII, and no quote or line end");
        let syntax = Syntax { delimiter: delimiter as u8, quoting };

        let filled = rows(&text, first_line, syntax).filter(|row| !row.as_ref().is_ok_and(Row::is_empty));
        let head = Head::find(&filled.take(SAMPLE_ROWS).collect::<Result<Vec<_>>>()?, &options)?;
        let table = Self { path: path.into(), text, first_line, syntax, head, len: 0, options };
        Ok(Self { len: table.count_rows()?, ..table })
    }

    /// Checks every row, and counts them without the empty ones that pad the table's end.
    fn count_rows(&self) -> Result<usize> {
        let mut len = 0;
        for (index, row) in self.data_rows().enumerate() {
            let row = row?;
            self.check_row(&row)?;
            // In a table of one column, `""` is how a missing value is written.
            if !row.is_empty() || self.width() == 1 && row.source.trim() == "\"\"" {
                len = index + 1;
            }
        }
        Ok(len)
    }

    fn check_row(&self, row: &Row) -> Result<()> {
        let Head { width, line: top, .. } = self.head;
        ensure!(
            row.width() <= width,
            Format,
            "",
            "line {} has {} cells, but the table that starts in line {top} has {width} columns; mend it, or set \
             `delimiter` or `skip_rows`",
            row.line,
            row.width()
        );
        // Two stray quotes make one valid cell of the rows between them.
        let is_whole_row = |line: &str| line.split(char::from(self.syntax.delimiter)).count() == width;
        let swallows_rows = width > 1 && row.source.lines().nth(2).is_some() && row.source.lines().all(is_whole_row);
        ensure!(
            !swallows_rows || self.options.quoting.is_some(),
            Format,
            "",
            "line {} opens a quote around lines that look like rows; mend it, or set `quoting`",
            row.line
        );
        Ok(())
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
        self.head.width
    }

    /// The columns' names, if the file gives them.
    pub fn header(&self) -> Option<&[String]> {
        self.head.names.as_deref()
    }

    /// The position of the column with this name: in this letter case if there is one, or else in any.
    #[track_caller]
    pub fn column(&self, name: &str) -> Result<usize> {
        let names = self.header().unwrap_or_default();
        let path = self.path.display();
        let lower = name.to_lowercase();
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
                *out = self.read_number(&row, column, decimal)?;
            }
        }
        Ok(array.into())
    }

    fn read_number(&self, row: &Row, column: usize, decimal: char) -> Result<f32> {
        let cell = row.cell(column);
        if is_missing(cell) {
            return self.missing_value(row, column);
        }
        if let Some(value) = parse(cell, decimal).map(|value| value as f32).filter(|value| value.is_finite()) {
            return Ok(value);
        }
        let remedy = if MARKS.iter().any(|&mark| mark != decimal && parse(cell, mark).is_some()) {
            format!(" with the decimal mark {decimal:?}; mend it, or set `decimal`")
        } else if self.rows().find(|row| !row.is_empty()).is_some_and(|first| first.line == row.line) {
            "; if the data start further down or are split wrongly, set `skip_rows`, `header` or `delimiter`".into()
        } else {
            String::new()
        };
        bail!(Format, "", "{} is not a finite number{remedy}", self.describe(row, column))
    }

    fn missing_value(&self, row: &Row, column: usize) -> Result<f32> {
        if let Some(value) = self.options.missing {
            return Ok(value as f32);
        }
        let other_remedy = if row.is_empty() { ", or set `skip_empty_rows` to leave the empty row out" } else { "" };
        let cell = self.describe(row, column);
        bail!(Format, "", "{cell} is a missing value; set `missing` to a number for it{other_remedy}")
    }

    /// The first cell that only one mark can explain decides. `1,234` and `1.234` are explained by both.
    fn detect_decimal(&self, columns: &[usize]) -> Result<char> {
        let mut doubt = None;
        for row in self.rows() {
            // Reading would fail at this row, so the later ones, however many, need not be searched.
            let width = row.width();
            if let Some(&absent) = columns.iter().find(|&&column| column >= width) {
                self.missing_value(&row, absent)?;
            }
            for &column in columns.iter().filter(|&&column| row.cell(column).contains(MARKS)) {
                let cell = row.cell(column);
                match MARKS.map(|mark| parse(cell, mark).is_some()) {
                    [true, false] => return Ok('.'),
                    [false, true] => return Ok(','),
                    // Those who write a point for thousands separate cells with semicolons, and never with commas.
                    [true, true] if cell.contains(',') || self.syntax.delimiter == b';' => {
                        doubt.get_or_insert_with(|| self.describe(&row, column));
                    }
                    [true, true] if self.syntax.delimiter == b',' => return Ok('.'),
                    _ => {}
                }
            }
        }
        let Some(cell) = doubt else { return Ok('.') };
        bail!(Format, "", "{cell} may have decimals or thousands; set `decimal`")
    }

    /// The rows of data, which have all been checked.
    fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.data_rows().map_while(Result::ok).take(self.len)
    }

    /// The rows below the header. A blank line is none, unless the table has one column: then it is an empty cell.
    fn data_rows(&self) -> impl Iterator<Item = Result<Row<'_>>> {
        let is_above = |row: &Row| row.line < self.head.line;
        let is_left_out =
            |row: &Row| row.is_blank() && self.width() > 1 || row.is_empty() && self.options.skip_empty_rows;
        rows(&self.text, self.first_line, self.syntax)
            .skip_while(move |row| row.as_ref().is_ok_and(is_above))
            .skip(usize::from(self.head.names.is_some()))
            .filter(move |row| !row.as_ref().is_ok_and(is_left_out))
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

fn check_is_table(text: &str) -> Result<()> {
    ensure!(!text.contains('\0'), Format, "", "it is not text; save it as CSV in UTF-8");
    let is_crowded = |line: &str| line.len() > MOST_CELLS && line.matches(DELIMITERS).nth(MOST_CELLS).is_some();
    ensure!(!text.split(['\n', '\r']).any(is_crowded), Format, "", "a line has over {MOST_CELLS} cells");
    Ok(())
}

/// Removes the first `count` lines that hold something, and returns how many lines went in all.
fn remove_lines(text: &mut String, count: usize) -> usize {
    let is_filler = |character: char| DELIMITERS.contains(&character) || ['"', '\r', '\n'].contains(&character);
    let mut filled = 0;
    let is_removed = |line: &&str| {
        let is_wanted = filled < count;
        filled += usize::from(!line.chars().all(is_filler));
        is_wanted
    };
    let end: usize = text.split_inclusive('\n').take_while(is_removed).map(str::len).sum();
    text.drain(..end).filter(|&character| character == '\n').count()
}

/// Excel takes the delimiter from a first line such as `sep=;`.
fn declared_delimiter(text: &str) -> Option<char> {
    text.lines().next()?.strip_prefix("sep=")?.parse().ok()
}

/// The text of some bytes, which are not copied if they are plain UTF-8.
fn decode(bytes: Vec<u8>) -> String {
    match encoding_rs::UTF_8.decode(&bytes).0 {
        Cow::Borrowed(text) if text.len() == bytes.len() => String::from_utf8(bytes).expect("it has been decoded"),
        text => text.into_owned(),
    }
}
