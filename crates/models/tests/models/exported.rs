//! The families as ONNX models, at other sizes than they were recorded at.

#[path = "../../../onnx/tests/onnx/case.rs"]
mod case;

use tapegrad_models::LoadOptions;
use tapegrad_onnx::{ExportOptions, export_with};
use tapegrad_tensor::{Device, Result, Tensor};

use crate::recording::Recording;
use crate::{assert_close, data};

fn check(name: &str) -> Result<()> {
    let folder = data(name);
    let mut recording = Recording::load(&folder.join("recording.safetensors"), &Device::cpu())?;
    let model = recording.model(&folder, LoadOptions::default())?;
    let names = ["input_ids", "attention_mask", "token_type_ids", "pixel_values"];
    let inputs: Vec<_> = names.into_iter().filter_map(|name| Some((name, recording.get(name).ok()?))).collect();

    let mut forward = |given: &[Tensor]| {
        inputs.iter().zip(given).for_each(|((name, _), x)| recording.tensors.insert(name, x));
        Ok([("output", recording.forward(&model)?)])
    };
    let options = |o: ExportOptions| {
        let dim = |dim: usize| inputs.iter().map(move |(name, _)| (*name, dim));
        let o = o.names_from(&model).dynamic("batch", dim(0));
        match inputs[0].0 {
            "input_ids" => o.dynamic("length", dim(1)),
            _ if name.starts_with("resnet") => o.dynamic("height", dim(2)).dynamic("width", dim(3)),
            _ => o,
        }
    };
    let path = tempfile::NamedTempFile::new()?.into_temp_path();
    export_with(&path, inputs.clone(), &mut forward, options)?;

    let resize = |x: &Tensor| {
        let x = x.index_select(0, Tensor::arange(5)?.remainder(x.size(0)?)?)?;
        if name == "vit" { Ok(x) } else { x.slice(-1, ..-1) }
    };
    let resized = inputs.iter().map(|(_, x)| resize(x)).collect::<Result<Vec<_>>>()?;
    let [(_, expected)] = forward(&resized)?;
    let expected = expected.detach();
    let inputs: Vec<_> = inputs.iter().map(|(name, _)| *name).zip(resized).collect();
    case::keep(name, &path, inputs.iter().map(|(name, x)| (*name, x)).chain([("output", &expected)]))?;
    assert_close(&tapegrad_onnx::Model::load(&path)?.run(inputs)?[0], &expected, 1e-4);
    Ok(())
}

#[test]
fn encoders_decoders_and_vision_models_export() -> Result<()> {
    let families = [
        "bert",
        "bert-text",
        "bert-token",
        "roberta",
        "distilbert",
        "llama",
        "qwen3",
        "gpt2",
        "resnet",
        "resnet-basic",
        "vit",
    ];
    families.into_iter().try_for_each(|name| check(name).map_err(|error| error.within(name)))
}
