//! Telling from a table's first rows how it is laid out.

use std::collections::BTreeMap;
use std::iter;

use csv::{ReaderBuilder, StringRecord};
use tapegrad_tensor::{Result, bail, ensure};

use super::CsvOptions;
use super::number::{is_missing, is_number};

/// The comma comes last, because it may be a decimal mark beside any of the others.
pub(super) const DELIMITERS: [u8; 4] = *b"\t;|,";
const SAMPLE_ROWS: usize = 200;

/// One line that is not empty, or more if a quoted cell spans them.
pub(super) struct Row {
    pub(super) line: u64,
    record: StringRecord,
}

impl Row {
    /// A cell without its padding. It is empty beyond the row's end.
    pub(super) fn cell(&self, column: usize) -> &str {
        let cell = self.record.get(column).unwrap_or("").trim();
        // After a space, the reader leaves quotes in place.
        cell.strip_prefix('"').and_then(|cell| cell.strip_suffix('"')).unwrap_or(cell)
    }

    /// The cells up to the last that is not empty. Spreadsheets pad rows with empty ones.
    pub(super) fn width(&self) -> usize {
        (0..self.record.len()).rposition(|column| !self.cell(column).is_empty()).map_or(0, |last| last + 1)
    }

    fn cells(&self) -> impl Iterator<Item = &str> {
        (0..self.width()).map(|column| self.cell(column))
    }
}

pub(super) fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = Row> {
    let mut reader =
        ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.as_bytes());
    let mut read = StringRecord::new();
    let next = move || {
        // Valid text in memory, with rows of any length, leaves the reader nothing to fail at.
        reader.read_record(&mut read).ok().filter(|&found| found)?;
        // A clone would have the size of the widest row so far.
        let mut record = StringRecord::with_capacity(read.as_slice().len(), read.len());
        record.extend(&read);
        // A position lies before any empty lines.
        let (line, byte) = read.position().map_or((1, 0), |position| (position.line(), position.byte() as usize));
        let skipped =
            text.as_bytes()[byte..].iter().take_while(|byte| b"\r\n".contains(byte)).filter(|&&byte| byte == b'\n');
        Some(Row { line: line + skipped.count() as u64, record })
    };
    iter::from_fn(next).filter(|row| row.width() > 0)
}

pub(super) struct Dialect {
    pub(super) delimiter: u8,
    /// The rows before the data: titles and the header.
    pub(super) preamble: usize,
    pub(super) header: Option<Vec<String>>,
    pub(super) width: usize,
}

impl Dialect {
    pub(super) fn detect(text: &str, options: &CsvOptions) -> Result<Self> {
        let sample = |delimiter| rows(text, delimiter).skip(options.skip_rows).take(SAMPLE_ROWS).collect::<Vec<_>>();
        let splits_most = |&delimiter: &u8| usual(sample(delimiter).iter().map(|row| row.record.len())) > 1;
        let delimiter = match options.delimiter {
            Some(delimiter) if delimiter.is_ascii() => delimiter as u8,
            Some(delimiter) => bail!(Argument, "", "the delimiter {delimiter:?} is not ASCII"),
            None => DELIMITERS.into_iter().find(splits_most).unwrap_or(b';'),
        };
        let rows = sample(delimiter);
        let width = usual(rows.iter().map(Row::width));
        let is_title = |row: &Row| row.width() < width && !row.cells().all(is_number);
        let titles = rows.iter().take_while(|row| is_title(row)).count();
        let [first, rest @ ..] = &rows[titles..] else { bail!(Format, "", "it has no rows") };

        let has_header = options.header.map_or_else(|| is_header(first, rest), Ok)?;
        let is_plain = has_header || titles == 0 || options.header.is_some() || options.delimiter.is_some();
        ensure!(
            is_plain || (delimiter, width) != (b',', 2),
            Format,
            "",
            "line {} may hold two cells or one number with a decimal comma; set `delimiter`",
            first.line
        );
        Ok(Self {
            delimiter,
            preamble: options.skip_rows + titles + usize::from(has_header),
            header: has_header.then(|| first.cells().map(String::from).collect()),
            width: if has_header { first.width().max(width) } else { width },
        })
    }
}

/// A header has a word above numbers, or no number at all, or counts a long row of columns. Among more numbers than
/// words, such a word could as well be a flaw in the first row of data, unless the numbers count the columns.
fn is_header(first: &Row, rest: &[Row]) -> Result<bool> {
    let numbers: Vec<&str> = first.cells().filter(|cell| is_number(cell)).collect();
    let counts_from =
        |start: usize| numbers.iter().zip(start..).take_while(|(cell, at)| cell.parse() == Ok(*at)).count();
    let counted = counts_from(0).max(counts_from(1));
    if numbers.is_empty() || counted >= 16 {
        return Ok(true);
    }
    let is_numeric = |column| 2 * rest.iter().filter(|row| is_number(row.cell(column))).count() > rest.len();
    let names_numbers = |&(column, cell): &(usize, &str)| !is_number(cell) && !is_missing(cell) && is_numeric(column);
    let Some((_, word)) = first.cells().enumerate().find(names_numbers) else { return Ok(false) };
    ensure!(
        counted == numbers.len() || 2 * numbers.len() <= first.width(),
        Format,
        "",
        "line {} may be a header, or data in which {:?} is not a number; mend it, or set `header`",
        first.line,
        format!("{word:.40}")
    );
    Ok(true)
}

/// The commonest value, and of equally common ones the largest.
fn usual(values: impl Iterator<Item = usize>) -> usize {
    let mut counts = BTreeMap::<usize, usize>::new();
    values.for_each(|value| *counts.entry(value).or_default() += 1);
    counts.into_iter().max_by_key(|&(_, count)| count).map_or(0, |(value, _)| value)
}
