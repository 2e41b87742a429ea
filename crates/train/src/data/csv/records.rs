//! Splitting text into rows of cells with the `csv` crate, and refusing the stray quotes that it would let pass.

use std::iter;

use csv::{ReaderBuilder, StringRecord};
use tapegrad_tensor::{Result, bail};

/// How a table's text is split.
#[derive(Clone, Copy)]
pub(super) struct Syntax {
    /// A space stands for any run of spaces.
    pub(super) delimiter: u8,
    pub(super) quoting: bool,
}

/// One line, or more if a quoted cell spans them.
pub(super) struct Row<'a> {
    /// The number of its first line in the file, from 1.
    pub(super) line: usize,
    /// The row as it is written, without its line end.
    pub(super) source: &'a str,
    record: StringRecord,
}

impl Row<'_> {
    /// A cell without its padding. It is empty beyond the row's end.
    pub(super) fn cell(&self, column: usize) -> &str {
        self.record.get(column).unwrap_or("").trim()
    }

    /// The cells up to the last that is not empty. Spreadsheets pad rows with empty ones.
    pub(super) fn cells(&self) -> impl Iterator<Item = &str> {
        (0..self.width()).map(|column| self.cell(column))
    }

    /// How many [`cells`](Self::cells) there are.
    pub(super) fn width(&self) -> usize {
        (0..self.padded_width()).rposition(|column| !self.cell(column).is_empty()).map_or(0, |last| last + 1)
    }

    pub(super) fn padded_width(&self) -> usize {
        self.record.len()
    }

    /// Whether no cell holds anything.
    pub(super) fn is_empty(&self) -> bool {
        self.width() == 0
    }

    /// Whether the line holds nothing, not even a delimiter or a pair of quotes.
    pub(super) fn is_blank(&self) -> bool {
        self.is_empty() && self.padded_width() <= 1 && !self.source.contains('"')
    }

    pub(super) fn is_comment(&self) -> bool {
        self.source.starts_with("# ")
    }
}

/// Every row of `text`, blank lines included. The text starts in the line `first_line` of its file.
pub(super) fn rows(text: &str, first_line: usize, syntax: Syntax) -> impl Iterator<Item = Result<Row<'_>>> {
    let mut reader = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(syntax.delimiter)
        .quoting(syntax.quoting)
        .from_reader(text.as_bytes());
    let mut fields = StringRecord::new();
    let mut next_line = first_line;
    let mut rest = text;
    iter::from_fn(move || {
        let line = next_line;
        rest = rest.trim_start_matches('\r');
        // The reader passes over blank lines without a word.
        if let Some(after) = rest.strip_prefix('\n') {
            rest = after;
            next_line += 1;
            return Some(Ok(Row { line, source: "", record: StringRecord::new() }));
        }
        // Valid text in memory, with rows of any length, leaves the reader nothing to fail at.
        reader.read_record(&mut fields).ok().filter(|&found| found)?;
        let unread = text.len() - reader.position().byte() as usize;
        let source = rest[..rest.len().saturating_sub(unread)].trim_end_matches(['\r', '\n']);
        let line_end = rest[source.len()..].trim_start_matches('\r');
        rest = line_end.strip_prefix('\n').unwrap_or(line_end);
        next_line += 1 + source.matches('\n').count();
        Some(cells(&fields, source, line, syntax).map(|record| Row { line, source, record }))
    })
}

/// The cells of a row, from the `fields` that the reader made of its `source`.
fn cells(fields: &StringRecord, source: &str, line: usize, syntax: Syntax) -> Result<StringRecord> {
    let mut record = StringRecord::with_capacity(fields.as_slice().len(), fields.len());
    let mut rest = source;
    for field in fields {
        if syntax.quoting && rest.starts_with('"') {
            let Some(after) = after_quoted(rest, field) else {
                let line = line + source[..source.len() - rest.len()].matches('\n').count();
                bail!(
                    Format,
                    "",
                    "line {line} opens a quote that does not close at the end of a cell; mend it, or set `quoting` to \
                     false if quotes are ordinary characters"
                );
            };
            record.push_field(field);
            rest = if syntax.delimiter == b' ' { after } else { after.trim_start_matches(' ') };
        } else {
            // NumPy puts the `#` before the names of the columns.
            let is_filler = syntax.delimiter == b' ' && (field.is_empty() || field == "#" && record.is_empty());
            if !is_filler {
                record.push_field(if syntax.quoting { unquote_after_space(field) } else { field });
            }
            rest = rest.get(field.len()..).unwrap_or("");
        }
        rest = rest.get(1..).unwrap_or("");
    }
    Ok(record)
}

/// What follows the closing quote, if `source` starts with `field` properly quoted.
fn after_quoted<'a>(source: &'a str, field: &str) -> Option<&'a str> {
    // The reader adds any spaces after the closing quote to the field.
    let escaped = field.trim_end_matches(' ').replace('"', "\"\"");
    source.strip_prefix('"')?.strip_prefix(&escaped)?.trim_start_matches(' ').strip_prefix('"')
}

/// In `a, "b"` the reader leaves the quotes in place.
fn unquote_after_space(field: &str) -> &str {
    let inner = field.trim().strip_prefix('"').and_then(|field| field.strip_suffix('"'));
    inner.filter(|inner| !inner.contains('"')).unwrap_or(field)
}
