//! The flexible argument types of the public API. Each is converted at once to a plain value.

mod dims;
mod ints;
mod operand;
mod options;

pub use dims::{Axes, Dim, Dims, Keep};
pub use ints::{Int, IntList, Ints, Shape};
pub use operand::AsTensor;
pub use options::{OptionalTensor, Setting};

/// Keeps other crates from implementing a trait, so that it can grow.
pub trait Sealed {}

impl<T: Sealed + ?Sized> Sealed for &T {}
impl<T: Sealed + ?Sized> Sealed for &mut T {}
