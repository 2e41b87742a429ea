//! Models that write text.

mod cache;
mod causal;
mod gpt2;
mod llama;
mod rope;
mod t5;

pub use cache::Cache;
pub use causal::{CausalLm, CausalLmOptions};
pub use t5::T5;
