//! The file format: its messages, their limits, and tensors as they are stored.

pub(crate) mod external;
pub mod proto;
mod survey;
pub(crate) mod tensor;

use prost::Message;
use prost::bytes::Bytes;
use tapegrad_tensor::{Result, ensure};

/// A Protocol Buffers message cannot be longer.
pub(crate) const MOST_BYTES: usize = i32::MAX as usize;

/// Returns an error in a model's contents unless a condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        tapegrad_tensor::ensure!($condition, Format, "", $($message)+)
    };
}

/// Returns an error in a model's contents.
macro_rules! refuse {
    ($($message:tt)+) => {
        tapegrad_tensor::bail!(Format, "", $($message)+)
    };
}

pub(crate) use {refuse, require};

/// Parses a model, once it is known to fit the limits. Raw tensors stay in `bytes`.
pub(crate) fn parse(bytes: Bytes) -> Result<proto::Model> {
    ensure!(!bytes.is_empty(), Format, "", "it is empty");
    require!(
        !bytes.starts_with(b"version https://git-lfs"),
        "it is a Git LFS pointer, not the model: run `git lfs pull`"
    );
    survey::check(&bytes)?;
    proto::Model::decode(bytes).or_else(|cause| refuse!("it is damaged: {cause}"))
}
