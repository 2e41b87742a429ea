//! Reading and writing the elements that an index, a mask or a search chooses.

mod selection;

// These are in the order of their topics in the documentation of `Tensor`.
mod indexing;

pub(crate) mod gather;

mod scatter;

mod masked;

mod embedding;
pub(crate) mod sparse_rows;

mod search;

pub use embedding::*;
pub use gather::{TakeMode, TakeOptions};
pub use indexing::*;
pub use scatter::*;
pub use search::*;
