//! Which character separates a table's cells.

use tapegrad_tensor::{Result, ensure};

use super::SAMPLE_ROWS;
use super::number::is_number;

pub(super) const DELIMITERS: [char; 5] = [',', ';', '\t', '|', ' '];

/// The delimiter that splits more of the first lines than any other does. A table of one column gets the comma.
pub(super) fn detect(text: &str, first_line: usize, quoting: bool) -> Result<char> {
    let lines = sample(text, first_line, quoting);
    let split_by = |delimiter| lines.iter().filter(move |(_, line)| splits(delimiter, line));
    let most = DELIMITERS.into_iter().map(|delimiter| split_by(delimiter).count()).max().unwrap_or(0);
    let mut best = DELIMITERS.into_iter().filter(|&delimiter| split_by(delimiter).count() == most);
    let delimiter = best.next().unwrap_or(',');
    let Some((number, line)) = split_by(delimiter).next() else { return Ok(',') };
    let rival = best.next();
    ensure!(
        rival.is_none(),
        Format,
        "",
        "from line {number} on, {delimiter:?} and {:?} split equally many lines; set `delimiter`",
        rival.unwrap_or(delimiter)
    );
    ensure!(
        delimiter != ' ' || !split_by(' ').all(|(_, line)| is_number(line.trim())),
        Format,
        "",
        "{:?} in line {number} may be several numbers, or one with spaces between its thousands; set `delimiter` to \
         ' ' or to ','",
        format!("{line:.40}")
    );
    Ok(delimiter)
}

/// The first lines with their numbers, less what is between quotes.
fn sample(text: &str, first_line: usize, quoting: bool) -> Vec<(usize, String)> {
    let mut is_quoted = false;
    let mut unquoted = |line: &str| {
        let is_outside = |&character: &char| {
            is_quoted ^= quoting && character == '"';
            !is_quoted
        };
        line.chars().filter(is_outside).collect()
    };
    let lines = (first_line..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    lines.take(SAMPLE_ROWS).map(|(number, line)| (number, unquoted(line))).collect()
}

fn splits(delimiter: char, line: &str) -> bool {
    const NEVER_IN_NUMBERS: [char; 3] = [';', '\t', '|'];
    match delimiter {
        // The commas of `1,5;2,5` are decimal marks.
        ',' if line.contains(NEVER_IN_NUMBERS) => {
            line.split(NEVER_IN_NUMBERS).any(|cell| cell.contains(',') && !is_number(cell.trim()))
        }
        // Text is full of spaces, so they only count between numbers.
        ' ' => line.trim().contains(' ') && line.split(' ').all(|word| word.is_empty() || word.parse::<f64>().is_ok()),
        _ => line.contains(delimiter),
    }
}
