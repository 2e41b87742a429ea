//! Numbers as spreadsheets write them: `1.5`, `1,5`, `1,234.5`, `1 234,5`.

pub(super) const MARKS: [char; 2] = ['.', ','];

/// The finite value of a cell, if it has one when `decimal` is the decimal mark.
pub(super) fn parse(cell: &str, decimal: char) -> Option<f64> {
    let plain = if decimal == '.' || !cell.contains('.') { cell.parse().ok() } else { None };
    plain.or_else(|| tidy(cell, decimal)?.parse().ok()).filter(|value: &f64| value.is_finite())
}

/// Whether a cell has a value under either decimal mark.
pub(super) fn is_number(cell: &str) -> bool {
    MARKS.iter().any(|&mark| parse(cell, mark).is_some())
}

/// Whether a cell says that its value is unknown.
pub(super) fn is_missing(cell: &str) -> bool {
    ["", "?", "-", "na", "n/a", "#n/a", "nan", "null"].iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// The same number in Rust's syntax. Thousands must be grouped in threes.
fn tidy(cell: &str, decimal: char) -> Option<String> {
    let (sign, digits) = cell.strip_prefix(['-', '\u{2212}']).map_or(("", cell), |digits| ("-", digits));
    let (whole, fraction) = digits.split_once(decimal).map_or((digits, None), |(whole, rest)| (whole, Some(rest)));
    let groups: Vec<&str> = whole.split(['.', ',', '\'', '\u{2019}', ' ', '\u{a0}', '\u{202f}']).collect();
    let is_three = |group: &&str| group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit());
    let is_grouped =
        (1..=3).contains(&groups[0].len()) && !groups[0].starts_with('0') && groups[1..].iter().all(is_three);
    let point = if fraction.is_some() { "." } else { "" };
    (groups.len() == 1 || is_grouped).then(|| format!("{sign}{}{point}{}", groups.concat(), fraction.unwrap_or("")))
}
