//! Reads one file with the reader that its extension calls for, so that `scripts/check_limits.py` can measure that.

use std::path::PathBuf;

use tapegrad::data::{Csv, load_idx, load_image};
use tapegrad::{Result, io};

fn main() -> Result<()> {
    let path = PathBuf::from(std::env::args_os().nth(1).expect("the argument is a file"));
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("csv") => Csv::load(&path).and_then(|table| table.numbers(0..table.width())).map(drop),
        Some("gguf") => io::Gguf::load(&path).map(drop),
        Some("idx") => load_idx(&path).map(drop),
        Some("png" | "jpg" | "bmp" | "pgm") => load_image(&path).map(drop),
        _ => io::load(&path).map(drop),
    }
}
