//! ONNX in and out.
//!
//! [`export`] writes any function of tensors as an ONNX file. [`Model::load`] reads one as a module, which runs
//! tapegrad's own ops and so can be trained, moved to a GPU and exported again.
//!
//! ```
//! # use {tapegrad_nn::{self as nn, Forward}, tapegrad_onnx as onnx, tapegrad_tensor::*};
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("layer.onnx");
//! let layer = nn::Linear::new(4, 2)?;
//! let forward = |inputs: &[Tensor]| Ok([("y", layer.forward(&inputs[0])?)]);
//! onnx::export_with(&path, [("x", Tensor::zeros([1, 4])?)], forward, |o| o.dynamic("batch", [("x", 0)]))?;
//!
//! let x = Tensor::randn([20, 4])?;
//! assert!(onnx::Model::load(&path)?.forward(&x)?.allclose(layer.forward(&x)?)?);
//! # Ok::<(), Error>(())
//! ```

// The derive macro emits `::tapegrad::__derive` paths.
extern crate tapegrad_nn as tapegrad;

mod export;
mod format;
mod import;

pub use export::{ExportOptions, export, export_with};
#[doc(hidden)]
pub use format::proto;
#[doc(hidden)]
pub use import::operator_table;
pub use import::{Model, Port, Size};
