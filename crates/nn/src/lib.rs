//! Modules and layers, with PyTorch's parameter names, initialisation and defaults.
//!
//! A layer's required arguments go to `new`, and the others to the closure of `new_with`. Losses are methods of
//! `Tensor`, such as `cross_entropy`.

// The derive macro emits `::tapegrad::__derive` paths.
extern crate self as tapegrad;

mod build;
pub mod distributions;
mod forward;
pub mod init;
mod layers;
mod module;
pub mod utils;

pub use build::{BuildOptions, build_with, new_buffer, new_param};
pub use forward::{Apply, Forward};
pub use layers::*;
pub use module::{Captured, LoadOptions, LoadReport, Member, Mode, Module, OwnState, report_outputs};
pub use tapegrad_derive::Module;

#[doc(hidden)]
pub mod __derive {
    pub use tapegrad_tensor::Result;

    pub use crate::module::{Copies, Module, Treatment, Walk, WalkMut, clone};
}
