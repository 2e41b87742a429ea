//! Data and checkpoints.

mod checkpoint;
#[cfg(feature = "images")]
mod images;
mod loader;
mod tables;
mod transforms;
