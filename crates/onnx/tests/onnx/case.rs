//! Leaves an exported model for `scripts/check_onnx.py` to run in ONNX Runtime. Other crates' tests include this file.

use std::fs;
use std::path::Path;

use tapegrad_tensor::{Result, Tensor, Tree};

/// If `TAPEGRAD_ONNX_CASES` names a folder, copies the model there, with its inputs and the outputs that it should
/// give.
pub(crate) fn keep<'a>(
    name: &str,
    model: &Path,
    tensors: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
) -> Result<()> {
    let Some(cases) = std::env::var_os("TAPEGRAD_ONNX_CASES") else { return Ok(()) };
    let case = Path::new(&cases).join(name.replace('/', " "));
    fs::create_dir_all(&case)?;
    fs::copy(model, case.join("model.onnx"))?;
    let mut tree = Tree::new();
    tensors.into_iter().for_each(|(name, tensor)| tree.insert(name, tensor));
    tapegrad_io::save(case.join("case.safetensors"), &tree)
}
