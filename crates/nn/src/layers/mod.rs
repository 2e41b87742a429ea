//! The layers, one family per file.

mod any_layer;
mod attention;
mod conv;
mod dropout;
mod embedding;
mod kv_cache;
mod linear;
mod lora;
mod norm;
mod prelu;
mod projection;
mod quantized;
mod recurrent;
mod recurrent_cell;
mod rotary;
mod sequential;
mod shared_statistics;
mod stateless;
mod transformer;

pub use any_layer::*;
pub use attention::*;
pub use conv::*;
pub use dropout::*;
pub use embedding::*;
pub use kv_cache::*;
pub use linear::*;
pub use lora::*;
pub use norm::*;
pub use prelu::*;
pub use projection::*;
pub use quantized::*;
pub use recurrent::*;
pub use recurrent_cell::*;
pub use rotary::*;
pub use sequential::*;
pub use shared_statistics::*;
pub use stateless::*;
pub use transformer::*;

/// Declares a layer's `new`, which is its `new_with` without options.
macro_rules! plain_constructor {
    ($(#[$doc:meta])* ($($argument:ident: $type:ty),*)) => {
        $(#[$doc])*
        #[track_caller]
        pub fn new($($argument: $type),*) -> tapegrad_tensor::Result<Self> {
            Self::new_with($($argument,)* |o| o)
        }
    };
}

use plain_constructor;
