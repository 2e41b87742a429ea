//! Pretrained models, which are loaded by name, from a folder or from a GGUF file. The same code trains and infers.
//!
//! Each type is one task, and picks the architecture from the model's `config.json`. All implement [`Pretrained`].
//!
//! ```no_run
//! # use {tapegrad_models::*, tapegrad_tensor::*};
//! let model = CausalLm::from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")?;
//! println!("{}", model.chat()?.reply("What is the capital of France?")?);
//! # Ok::<(), Error>(())
//! ```

// The derive macro emits `::tapegrad::__derive` paths.
extern crate tapegrad_nn as tapegrad;

mod blocks;
mod decoders;
mod encoders;
mod generation;
mod loading;
mod speech;
mod text;
mod vision;

pub use decoders::{Cache, CausalLm, CausalLmOptions, T5};
pub use encoders::{SentenceEmbedder, TextClassifier, TokenClassifier, TokenLabel};
pub use generation::{Chat, GenerateOptions, Tokens};
pub use loading::{LoadOptions, Pretrained, model_file};
pub use speech::{TranscribeOptions, Whisper, load_wav};
pub use text::{EncodeOptions, Message, TextBatch, Tokenizer};
pub use vision::ImageClassifier;

/// What every architecture's file uses.
mod prelude {
    pub(crate) use serde::Deserialize;
    pub(crate) use tapegrad_autograd::{Param, no_grad};
    pub(crate) use tapegrad_nn::{self as nn, Apply, Forward, Module, Projection};
    pub(crate) use tapegrad_tensor::{DType, Device, Result, Tensor, bail, ensure, options};
}
