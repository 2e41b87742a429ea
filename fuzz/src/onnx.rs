//! ONNX models.

use std::fs;
use std::path::Path;

use tapegrad::nn::{Lambda, sequential};
use tapegrad::onnx::{Model, export_with};
use tapegrad::prelude::*;

use crate::touch;

pub(crate) fn seeds(path: &Path) -> Result<Vec<Vec<u8>>> {
    let net = sequential![
        nn::Conv1d::new(2, 3, 2)?,
        nn::MaxPool1d::new(2),
        Lambda::new(|x| x.scaled_dot_product_attention(x, x)?.at(s![1.., .., ..;2])?.flatten(0, 1)?.layer_norm(1)),
        nn::Linear::new(1, 300)?,
    ];
    let seed = |is_external| {
        let forward = |inputs: &[Tensor]| Ok([("y", net.forward(&inputs[0])?)]);
        export_with(path, [("x", Tensor::zeros([2, 2, 5])?)], forward, |o| {
            o.dynamic("n", [("x", 0)]).external_data(is_external)
        })?;
        Ok(fs::read(path)?)
    };
    [false, true].into_iter().map(seed).collect()
}

/// The model is run too, on the meta device: a few bytes of it may fairly ask for any amount of time and memory.
pub(crate) fn load(path: &Path) -> Result<()> {
    let model = Model::load(path)?;
    model.state_dict()?.iter().for_each(|(_, tensor)| touch(tensor));
    _ = model.to(Device::meta())?.forward(&Tensor::zeros([2, 2, 5])?.to(Device::meta())?);
    Ok(())
}
