//! Data and checkpoints.

#[cfg(feature = "images")]
mod images;
mod loader;
mod tables;
mod transforms;
