//! The op set, one family per file. Whatever a file makes `pub` is exported from the crate.

mod convert;
mod creation;
mod diagonal;
mod elementwise;
mod in_place;
mod indexing;
mod join;
mod operators;
pub(crate) mod promotion;
mod pad;
mod pool;
mod quantized;
mod rearrange;
mod reduce;
mod resample;
mod shape;
mod split;
mod unfold;
pub(crate) mod view;

pub use convert::*;
pub use creation::*;
pub use diagonal::*;
pub use pad::*;
pub use pool::*;
pub use quantized::*;
pub use rearrange::*;
pub use reduce::*;
pub use resample::*;
pub use shape::*;
pub use unfold::*;
pub use view::SliceOptions;
