//! What tapegrad's back ends share. This crate is an implementation detail: depend on `tapegrad`.
//!
//! It holds no kernel. An [`Array`] is some [`Memory`] seen through a [`DType`] and a [`Layout`]. The modules of
//! [`ops`] say what each op computes, and a [`Backend`] computes it.

mod array;
mod backend;
pub mod clock;
mod dtype;
mod element;
mod error;
pub mod family;
pub mod halves;
mod host;
mod layout;
pub mod ops;
mod recent;
pub mod signature;
mod sizes;

pub use array::{Array, Memory};
pub use backend::{Backend, Constant, Operand};
pub use dtype::DType;
pub use element::{Bool, Element, Wide};
pub use error::{Error, Result};
pub use family::Family;
pub use host::HostMemory;
pub use layout::{Layout, Span, broadcast, broadcasts_to, inverse_order};
pub use recent::Recent;
pub use signature::{Signature, Signatures};
pub use sizes::Sizes;
