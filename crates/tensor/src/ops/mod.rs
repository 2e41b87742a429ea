//! The op set, one family per file. Whatever a file makes `pub` is exported from the crate.

mod convert;
mod creation;
mod elementwise;
mod in_place;
mod indexing;
mod join;
mod operators;
pub(crate) mod promotion;
mod quantized;
mod reduce;
pub(crate) mod view;

pub use convert::*;
pub use creation::*;
pub use quantized::*;
pub use reduce::*;
pub use view::SliceOptions;
