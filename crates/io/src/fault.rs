//! Errors that name their file. A parser gives only the cause, and the public function adds the rest.

use std::fmt::Display;
use std::path::Path;

use tapegrad_tensor::{Error, ErrorKind, Result};

/// What an error calls a file that was given as bytes.
pub(crate) const IN_MEMORY: &str = "the file in memory";

/// Makes a failure of `work` the failure of the function `op` on the file at `path`.
#[track_caller]
#[doc(hidden)]
pub fn about_file<T>(op: &'static str, path: &Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
    match work() {
        Ok(value) => Ok(value),
        Err(error) => Err(Error::new(error.kind(), op, format!("{}: {}", path.display(), error.message()))),
    }
}

/// An error in a file's contents.
pub(crate) fn damaged(cause: impl Display) -> Error {
    Error::new(ErrorKind::Format, "", cause)
}

/// Says which part of a file an error is about.
pub(crate) fn in_part(part: &str, error: Error) -> Error {
    Error::new(error.kind(), "", format!("{:?}: {}", format!("{part:.200}"), error.message()))
}

/// Returns an error in a file's contents unless a condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        tapegrad_tensor::ensure!($condition, Format, "", $($message)+)
    };
}

pub(crate) use require;
