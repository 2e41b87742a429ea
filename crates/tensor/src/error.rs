//! The one error type.

use std::borrow::Cow;
use std::cell::Cell;
use std::error::Error as StdError;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;

/// The result of nearly every function in tapegrad.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in which op, and at which line of the calling program:
/// `matmul: cannot multiply [32, 784] by [512, 10]: 784 is not 512 (src/main.rs:14)`.
///
/// `Debug` prints the same text, so that `fn main() -> Result<()>` ends with a readable message.
#[derive(Clone)]
pub struct Error(Box<Report>);

#[derive(Clone)]
struct Report {
    kind: ErrorKind,
    op: Cow<'static, str>,
    message: String,
    /// The path of the innermost layer that knew its own.
    layer: Option<String>,
    /// What the op was a part of, innermost first.
    within: Vec<String>,
    caller: &'static Location<'static>,
    /// The user's own error, if this one wraps it.
    wrapped: Option<Arc<dyn StdError + Send + Sync>>,
}

/// The broad cause of an [`Error`], for programs that recover from some.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Shapes do not fit the op or each other.
    Shape,
    /// The op is not defined for a dtype.
    DType,
    /// An index, a dimension or a key does not exist.
    Index,
    /// An argument or an option has a value with no meaning.
    Argument,
    /// The values admit no answer, as with an integer divided by zero or a singular matrix.
    Numerical,
    /// A device is missing or has failed, or operands are on different devices.
    Device,
    /// Memory could not be allocated.
    OutOfMemory,
    /// A gradient cannot be computed, or was not.
    Autograd,
    /// A file could not be read or written.
    Io,
    /// A file's contents are damaged or not understood.
    Format,
    /// The ranks of a job disagree, or one has failed.
    Distributed,
    /// An earlier in-place op changed only a view or a copy, which was then dropped unread.
    LostWrite,
    /// It is not tapegrad's own, but was wrapped by [`Error::other`].
    Other,
}

thread_local! {
    static ERRORS: Cell<u64> = const { Cell::new(0) };
}

/// How many errors this thread has made.
pub(crate) fn errors_on_this_thread() -> u64 {
    ERRORS.get()
}

impl Error {
    /// An error in the function `op`, located at the caller's line.
    #[cold]
    #[track_caller]
    pub fn new(kind: ErrorKind, op: impl Into<Cow<'static, str>>, message: impl fmt::Display) -> Self {
        ERRORS.set(ERRORS.get() + 1);
        let op = op.into();
        let message = message.to_string();
        Self(Box::new(Report {
            kind,
            op,
            message,
            layer: None,
            within: Vec::new(),
            caller: Location::caller(),
            wrapped: None,
        }))
    }

    /// Wraps an error of your own or of another library, or a plain message, so that `?` can return it.
    /// [`downcast_ref`](Self::downcast_ref) gives it back.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let error = "ten".parse::<usize>().map_err(Error::other).unwrap_err();
    /// assert_eq!(error.message(), "invalid digit found in string");
    /// assert!(error.downcast_ref::<std::num::ParseIntError>().is_some());
    /// ```
    #[doc(alias("wrap", "msg", "custom"))]
    #[cold]
    #[track_caller]
    pub fn other(error: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        let wrapped = match error.into().downcast::<Self>() {
            Ok(own) => return *own,
            Err(foreign) => foreign,
        };
        let mut error = Self::new(ErrorKind::Other, "", &wrapped);
        error.0.wrapped = Some(wrapped.into());
        error
    }

    /// The error that [`other`](Self::other) wrapped, if it is an `E`.
    pub fn downcast_ref<E: StdError + 'static>(&self) -> Option<&E> {
        self.0.wrapped.as_ref()?.downcast_ref()
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The name of the op that failed. It is empty for an error converted from another library's.
    pub fn op(&self) -> &str {
        &self.0.op
    }

    /// The cause in words, without the op and the location.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The call that failed.
    pub fn location(&self) -> &'static Location<'static> {
        self.0.caller
    }

    /// The path of the layer that failed, such as `blocks.3.attention`. A layer knows its path if it has parameters, and
    /// its model is a `Sequential` or has been asked for its parameters or its state, or been loaded or moved.
    pub fn layer(&self) -> Option<&str> {
        self.0.layer.as_deref()
    }

    /// Names the layer that failed, unless one inside it has been named.
    #[doc(hidden)]
    #[must_use]
    pub fn at_layer(mut self, path: Option<String>) -> Self {
        self.0.layer = self.0.layer.take().or(path);
        self
    }

    /// Says what the failing op was a part of, such as `layer encoder.0`. It is printed after the word "in".
    #[must_use]
    pub fn within(mut self, whole: impl fmt::Display) -> Self {
        self.0.within.push(whole.to_string());
        self
    }

    /// Blames the call of `op` at `caller`, which led to this error.
    #[doc(hidden)]
    #[must_use]
    pub fn blame(mut self, op: &'static str, caller: &'static Location<'static>) -> Self {
        if self.0.op.is_empty() {
            self.0.op = op.into();
        }
        self.0.caller = caller;
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Report { op, message, layer, within, caller, .. } = &*self.0;
        if !op.is_empty() {
            write!(f, "{op}: ")?;
        }
        f.write_str(message)?;
        layer.iter().try_for_each(|path| write!(f, ", at layer {path}"))?;
        within.iter().try_for_each(|whole| write!(f, ", in {whole}"))?;
        write!(f, " ({}:{})", caller.file(), caller.line())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl StdError for Error {
    /// The message already has the wrapped error's own words, so the chain goes on with what caused that.
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.wrapped.as_ref()?.source()
    }
}

impl From<std::io::Error> for Error {
    #[track_caller]
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, "", error)
    }
}

#[doc(hidden)]
impl From<tapegrad_core::Error> for Error {
    #[track_caller]
    fn from(error: tapegrad_core::Error) -> Self {
        use tapegrad_cpu::Error as Kernel;
        let kind = match error {
            Kernel::OutOfMemory(_) => ErrorKind::OutOfMemory,
            Kernel::SizeOverflow => ErrorKind::Shape,
            Kernel::IndexOutOfRange { .. } => ErrorKind::Index,
            Kernel::Numerical(_) => ErrorKind::Numerical,
            Kernel::Device(_) | Kernel::NoKernel => ErrorKind::Device,
        };
        Self::new(kind, "", error)
    }
}

/// Returns an error: `bail!(Shape, "matmul", "cannot multiply {a:?} by {b:?}")`.
#[doc(hidden)]
#[macro_export]
macro_rules! bail {
    ($kind:ident, $op:expr, $($message:tt)+) => {
        return Err($crate::Error::new($crate::ErrorKind::$kind, $op, format!($($message)+)))
    };
}

/// Returns an error unless a condition holds: `ensure!(step > 0, Argument, "unfold", "the step is 0")`.
#[doc(hidden)]
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::bail!($($error)+);
        }
    };
}
