//! Data, checkpoints and jobs of several ranks.

// The derive macro emits `::tapegrad::__derive` paths.
extern crate tapegrad_nn as tapegrad;

mod checkpoint;
mod distributed;
#[cfg(feature = "images")]
mod images;
mod loader;
mod migration;
mod samplers;
mod stream;
mod tables;
mod tensorboard;
mod transforms;
