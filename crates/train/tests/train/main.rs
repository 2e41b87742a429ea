//! Data, checkpoints and jobs of several ranks.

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
