//! The failures that only a kernel can find.

use std::fmt;

/// The result of a kernel.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure that depends on the data or the machine, not on shapes and dtypes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// The system refused an allocation of this many bytes.
    OutOfMemory(usize),
    /// The size of an array does not fit in an `isize`.
    SizeOverflow,
    /// An index array names an element that does not exist.
    IndexOutOfRange {
        /// The offending index.
        index: i64,
        /// The size of the indexed dimension.
        size: usize,
    },
    /// The values admit no answer, as with a zero divisor or a singular matrix. The text gives the cause.
    Numerical(String),
    /// The device or its configuration is at fault. The text gives the cause.
    Device(String),
    /// The back end leaves this case of a fused primitive to its composite form.
    NoKernel,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfMemory(bytes) => write!(f, "out of memory: cannot allocate {bytes} bytes"),
            Self::SizeOverflow => write!(f, "the size of the result overflows"),
            Self::IndexOutOfRange { index, size } => write!(f, "index {index} is out of range for size {size}"),
            Self::Numerical(cause) | Self::Device(cause) => f.write_str(cause),
            Self::NoKernel => write!(f, "the device has no kernel for this case"),
        }
    }
}

impl std::error::Error for Error {}
