//! Ops that treat each element by itself, after broadcasting.

mod operators;
pub(crate) mod promotion;

// These are in the order of their topics in the documentation of `Tensor`.
mod methods;

mod logic;

mod arithmetic;

mod clamp;

pub(crate) mod activation;

mod complex;

mod special;

mod float_parts;

mod map;

pub use activation::*;
pub use arithmetic::*;
pub use clamp::*;
pub use float_parts::*;
pub use logic::*;
pub use special::*;
