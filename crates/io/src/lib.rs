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
mod fault;
mod gguf;
mod input;
mod json;
mod load;
mod mmap;
mod numpy;
mod safetensors;
mod save;
mod shards;
mod torch;

pub use atomic::write_atomically;
#[doc(hidden)]
pub use fault::about_file;
pub use gguf::{Gguf, GgufArray, GgufValue};
pub use load::{LoadOptions, load, load_metadata, load_with};
pub use mmap::{MmapStorage, load_mapped};
pub use numpy::{load_npy, save_npy, save_npz};
pub use save::{SaveOptions, save, save_with};

/// Tensors under their dotted paths.
type Named = Vec<(String, tapegrad_tensor::Tensor)>;
