//! Ops that treat each element by itself, after broadcasting.

pub(crate) mod activation;
mod arithmetic;
mod clamp;
mod complex;
mod float_parts;
mod logic;
mod map;
mod methods;
mod operators;
pub(crate) mod promotion;
mod special;

pub use activation::*;
pub use arithmetic::*;
pub use clamp::*;
pub use float_parts::*;
pub use logic::*;
pub use special::*;
