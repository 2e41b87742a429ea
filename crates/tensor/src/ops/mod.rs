//! The options, choices and result types of the ops, which are themselves methods of [`Tensor`](crate::Tensor).
//!
//! Options are set in a closure, so these names seldom need importing.

// Rustdoc lists the methods of `Tensor` in the order of these modules. The blank lines keep rustfmt from sorting them.
pub(crate) mod create;

pub(crate) mod elementwise;

pub(crate) mod shape;

pub(crate) mod index;

pub(crate) mod reduce;

pub(crate) mod linalg;

pub(crate) mod nn;

pub(crate) mod signal;

pub(crate) mod in_place;

pub use create::*;
pub use elementwise::*;
pub use index::*;
pub use linalg::*;
pub use nn::*;
pub use reduce::*;
pub use shape::*;
pub use signal::*;
