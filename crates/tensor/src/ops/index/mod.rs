//! Reading and writing the elements that an index, a mask or a search chooses.

mod embedding;
pub(crate) mod gather;
mod indexing;
mod masked;
mod scatter;
mod search;
mod selection;

pub use embedding::*;
pub use indexing::*;
pub use scatter::*;
pub use search::*;
