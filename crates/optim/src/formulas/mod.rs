//! The optimizers' formulas. Each is PyTorch's, down to where `eps` goes.

mod adafactor;
mod adam;
mod adam_variants;
mod adaptive;
mod muon;
mod sgd;
mod sparse_adam;

pub use adafactor::*;
pub use adam::*;
pub use adam_variants::*;
pub use adaptive::*;
pub use muon::*;
pub use sgd::*;
pub use sparse_adam::*;
