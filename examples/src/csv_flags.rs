//! The flags that say what a CSV file leaves in doubt.

use std::path::Path;

use tapegrad::data::Csv;
use tapegrad::{Error, Result};

// Flatten this into a program's arguments. A doc comment here would replace the program's own in `--help`.
#[allow(missing_docs)]
#[derive(clap::Args)]
pub struct CsvFlags {
    /// What separates the cells of a CSV file: one character, or `tab`
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    delimiter: Option<char>,
    /// The decimal mark of a CSV file
    #[arg(long, value_name = "MARK")]
    decimal: Option<char>,
    /// Whether a CSV file's first row names the columns
    #[arg(long, value_name = "BOOL")]
    header: Option<bool>,
    /// How many lines stand above a CSV file's table, not counting empty ones
    #[arg(long, value_name = "COUNT")]
    skip_rows: Option<usize>,
    /// Leave out a CSV file's empty rows, even where the positions of the rows matter
    #[arg(long)]
    skip_empty_rows: bool,
    /// Whether double quotes in a CSV file enclose cells, or are ordinary characters
    #[arg(long, value_name = "BOOL")]
    quoting: Option<bool>,
    /// The number that an empty cell or NA in a CSV file stands for
    #[arg(long, value_name = "NUMBER", allow_negative_numbers = true)]
    missing: Option<f64>,
}

impl CsvFlags {
    /// Reads a table whose rows follow one another in time, so that an empty one is a gap.
    pub fn load_series(&self, path: &Path) -> Result<Csv> {
        self.load(path, self.skip_empty_rows)
    }

    /// Reads a table of independent samples, in which an empty row means nothing.
    pub fn load_samples(&self, path: &Path) -> Result<Csv> {
        self.load(path, true)
    }

    fn load(&self, path: &Path, skip_empty_rows: bool) -> Result<Csv> {
        Csv::load_with(path, |o| {
            o.delimiter(self.delimiter)
                .decimal(self.decimal)
                .header(self.header)
                .skip_rows(self.skip_rows)
                .skip_empty_rows(skip_empty_rows)
                .quoting(self.quoting)
                .missing(self.missing)
        })
    }
}

/// Makes a reader's error name the flags of `Flags` in place of its options: `--skip-rows` for `skip_rows`.
pub fn naming_flags<Flags: clap::Args>(error: Error) -> Error {
    let command = Flags::augment_args(clap::Command::new("flags"));
    let mut message = error.message().to_string();
    for flag in command.get_arguments().filter_map(clap::Arg::get_long) {
        message = message.replace(&format!("`{}`", flag.replace('-', "_")), &format!("`--{flag}`"));
    }
    if message == error.message() { error } else { Error::new(error.kind(), "", message) }
}

fn delimiter(text: &str) -> std::result::Result<char, &'static str> {
    if ["tab", "\\t"].contains(&text) { Ok('\t') } else { text.parse().map_err(|_| "expected one character, or `tab`") }
}
