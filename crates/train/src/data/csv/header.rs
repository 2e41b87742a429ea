//! Where a table's data start: below any titles, and below the header if there is one.

use tapegrad_tensor::{Result, bail, ensure};

use super::CsvOptions;
use super::number::{is_missing, is_number};
use super::records::Row;

/// A row of data does not count 0, 1, 2, .. this far by chance.
const LONG_COUNT: usize = 16;

/// What the top of a table says about the rest.
pub(super) struct Head {
    pub(super) names: Option<Vec<String>>,
    pub(super) width: usize,
    /// The line of the header, or else of the first row of data.
    pub(super) line: usize,
}

impl Head {
    /// `rows` are the first that are not empty.
    pub(super) fn find(rows: &[Row], options: &CsvOptions) -> Result<Self> {
        let (start, has_header) = match header_below_titles(rows).filter(|_| options.header != Some(false)) {
            Some(header) => (header, true),
            None => first_row(rows, options)?,
        };
        let first = &rows[start];
        let widest = rows[start..].iter().map(Row::width).max().unwrap_or(0);
        let width = first.padded_width().min(widest);
        let names = has_header.then(|| (0..width).map(|column| first.cell(column).into()).collect());
        Ok(Self { names, width, line: first.line })
    }
}

/// The position of a row that is certainly a header, and has only titles above it. A title is a comment, or a row
/// without numbers that is narrower than the table or has an empty row below it.
fn header_below_titles(rows: &[Row]) -> Option<usize> {
    let width = top_width(rows);
    let is_title = |[row, next]: &[Row; 2]| {
        let is_set_apart = next.line > row.line + row.source.lines().count();
        row.is_comment() || !has_number(row) && (row.width() < width || is_set_apart)
    };
    let titles = rows.array_windows().take_while(|pair| is_title(pair)).count();
    // A header can itself look like a title, so the last of them is tried too.
    let is_header = |&at: &usize| rows[at].width() >= width && kind(&rows[at], &rows[at + 1..]) == Kind::Header;
    [titles, titles.saturating_sub(1)].into_iter().filter(|&at| at < rows.len()).find(is_header)
}

/// The position of the first row that is not a comment, and whether it is a header.
fn first_row(rows: &[Row], options: &CsvOptions) -> Result<(usize, bool)> {
    let comments = rows.iter().take_while(|row| row.is_comment()).count();
    let start = if options.skip_rows.is_some() { 0 } else { comments };
    let [first, below @ ..] = &rows[start..] else { bail!(Format, "", "it has no rows") };
    let may_be_title = !has_number(first) && first.width() < top_width(rows);
    // A first name such as "# of rooms" must not make a header of the data below it.
    let may_be_header = start > 0 && options.header == Some(true);
    ensure!(
        options.skip_rows.is_some() || !(may_be_title || may_be_header),
        Format,
        "",
        "line {} may be a title or a part of the table; set `skip_rows` to the number of rows above the table, or set \
         `delimiter` if the rows below it are split wrongly",
        if may_be_header { rows[start - 1].line } else { first.line }
    );
    let has_header = match (options.header, kind(first, below)) {
        (Some(has_header), _) => has_header,
        (None, Kind::Header) => true,
        (None, Kind::Data) => false,
        (None, Kind::Either(reason)) => {
            bail!(Format, "", "line {} may be a header or data, as {reason}; set `header`", first.line)
        }
    };
    Ok((start, has_header))
}

/// The width of the widest row down to the first with a number. Comments do not count.
fn top_width(rows: &[Row]) -> usize {
    let end = rows.iter().position(|row| !row.is_comment() && has_number(row)).map_or(rows.len(), |at| at + 1);
    rows[..end].iter().filter(|row| !row.is_comment()).map(Row::width).max().unwrap_or(0)
}

#[derive(PartialEq)]
enum Kind {
    Header,
    Data,
    /// With the reason for the doubt.
    Either(&'static str),
}

/// A header has a name above a column of numbers, and no numbers but those that count the columns. Data has numbers
/// that do not look like names, and no name above a column of numbers.
fn kind(row: &Row, below: &[Row]) -> Kind {
    let holds_numbers = |column| {
        let known = below.iter().map(|row| row.cell(column)).filter(|cell| !is_missing(cell));
        known.map(|cell| if is_number(cell) { 1 } else { -1 }).sum::<i32>() > 0
    };
    let names_numbers = row.cells().enumerate().any(|(column, cell)| is_name(cell) && holds_numbers(column));
    let numbers = Numbers::of(row);
    let next = below.first().map(Numbers::of).unwrap_or_default();
    let counts_columns = numbers.count_from(0) || numbers.count_from(1);
    let stands_out = numbers.rise_evenly() && !next.rise_evenly() || numbers.are_years() && !next.are_years();
    let has_names_of_pandas = numbers.count_from(0) && (numbers.0.len() > 1 || row.width() == 1);

    if counts_columns && (names_numbers || stands_out && numbers.0.len() >= LONG_COUNT) {
        Kind::Header
    } else if names_numbers {
        Kind::Either("it has both numbers and a word above numbers")
    } else if numbers.0.is_empty() {
        Kind::Either("it has neither a number nor a word above numbers")
    } else if has_names_of_pandas || stands_out && !below.is_empty() {
        Kind::Either("its numbers could name the columns")
    } else {
        Kind::Data
    }
}

/// The numbers in a row. Those that are not written as plain integers are `None`.
#[derive(Default)]
struct Numbers(Vec<Option<i32>>);

impl Numbers {
    fn of(row: &Row) -> Self {
        Self(row.cells().filter(|cell| is_number(cell)).map(|cell| cell.parse().ok()).collect())
    }

    fn count_from(&self, start: i32) -> bool {
        self.0.iter().zip(start..).all(|(&number, position)| number == Some(position))
    }

    /// As in `400,410,420`. Any two numbers are evenly spaced, so it takes three.
    fn rise_evenly(&self) -> bool {
        let mut steps = self.0.array_windows().map(|&[low, high]| high?.checked_sub(low?).filter(|&step| step > 0));
        self.0.len() >= 3 && steps.next().flatten().is_some_and(|first| steps.all(|step| step == Some(first)))
    }

    fn are_years(&self) -> bool {
        !self.0.is_empty() && self.0.iter().all(|number| matches!(number, Some(1900..=2100)))
    }
}

fn has_number(row: &Row) -> bool {
    row.cells().any(is_number)
}

/// Whether a cell is a word, and not what stands in for a number, such as `NA`, `inf` or `#DIV/0!`.
fn is_name(cell: &str) -> bool {
    let is_formula_error = cell.starts_with('#') && cell.ends_with(['!', '?']);
    cell.contains(char::is_alphabetic) && !is_missing(cell) && !is_formula_error && cell.parse::<f64>().is_err()
}
