//! Weight files: safetensors, PyTorch, NumPy and GGUF.
//!
//! [`load`] recognises a file by its contents, whatever its name, and runs no code from it. Every save is atomic
//! and durable. A damaged file is an error that names it.
//!
//! ```
//! # use tapegrad_tensor::*;
//! # use tapegrad_io as io;
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("weights.safetensors");
//! io::save(&path, &tree! { head: { bias: Tensor::zeros([10])? } })?;
//! assert_eq!(io::load(&path)?.leaf("head.bias")?.shape(), [10]);
//! # Ok::<(), Error>(())
//! ```

mod archive;
mod atomic;
mod encoding;
mod entry;
mod fault;
mod float8;
mod gguf;
mod input;
mod json;
mod limits;
mod load;
mod mmap;
mod numpy;
mod options;
mod reader;
mod safetensors;
mod save;
mod shards;
mod torch;

pub use atomic::write_atomically;
pub use entry::Partial;
#[doc(hidden)]
pub use fault::about_file;
pub use gguf::{Gguf, GgufArray, GgufValue};
#[doc(hidden)]
pub use load::USUAL_NAMES;
pub use load::{load, load_bytes, load_bytes_with, load_metadata, load_partial, load_partial_with, load_with};
pub use mmap::{MmapStorage, load_mapped, load_mapped_with};
pub use numpy::{load_npy, save_npy, save_npz};
pub use options::LoadOptions;
pub use reader::Reader;
pub use save::{SaveOptions, save, save_bytes, save_with};
#[doc(hidden)]
pub use shards::NewShards;
