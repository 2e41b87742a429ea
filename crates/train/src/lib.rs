//! What a training loop needs around its model. Depend on `tapegrad`, which re-exports it.

// The derive macro emits `::tapegrad::__derive` paths.
extern crate tapegrad_nn as tapegrad;

mod checkpoint;
pub mod data;
pub mod distributed;
mod state;
mod tensorboard;

pub use checkpoint::Checkpoint;
pub use state::State;
pub use tensorboard::{SummaryWriter, SummaryWriterOptions};
