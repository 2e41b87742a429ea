//! Data, checkpoints and jobs of several ranks.

mod checkpoint;
mod distributed;
#[cfg(feature = "images")]
mod images;
mod loader;
mod migration;
mod tables;
mod transforms;
