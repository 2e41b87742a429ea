//! New tensors: constants, ranges and random draws.

// These are in the order of their topics in the documentation of `Tensor`.
pub(crate) mod creation;

mod ranges;

mod grid;

pub(crate) mod random;

pub(crate) mod distributions;

mod sampling;

pub use creation::*;
pub use distributions::DrawOptions;
pub use grid::*;
pub use random::*;
pub use ranges::*;
pub use sampling::*;
