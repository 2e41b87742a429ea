//! New tensors: constants, ranges and random draws.

pub(crate) mod creation;
mod distributions;
mod grid;
pub(crate) mod random;
mod ranges;
mod sampling;

pub use creation::*;
pub use distributions::*;
pub use grid::*;
pub use random::*;
pub use ranges::*;
pub use sampling::*;
