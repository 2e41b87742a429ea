//! Writing a model as `transformers` does.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tapegrad_io as io;
use tapegrad_tensor::Tree;

use super::{Origin, Source};
use crate::Tokenizer;
use crate::prelude::*;

/// The files that are copied from where the model came from, as far as it has them.
const SETTINGS: &[&str] = &[
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "normalizer.json",
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "1_Pooling/config.json",
];

pub(super) fn save(model: &dyn Module, origin: &Origin, folder: &Path) -> Result<()> {
    let weights = weights(model, origin)?;
    let mut config = origin.config.values.clone();
    config.insert("architectures".into(), json!([origin.class]));
    config.remove("torch_dtype");
    let dtype = weights.leaves().map(Tensor::dtype).filter(|dtype| dtype.is_floating_point()).reduce(DType::promote);
    config.insert("dtype".into(), dtype.map(pytorch_name).into());

    // Everything is at hand before the first file changes.
    let mut files = vec![("config.json".to_owned(), pretty(&config.into()))];
    if let Source::Gguf(..) = origin.source {
        files.extend(Tokenizer::of(&origin.source)?.to_files()?);
    }
    for &name in SETTINGS {
        files.extend(origin.source.file(name)?.map(fs::read).transpose()?.map(|bytes| (name.to_owned(), bytes)));
    }
    files.extend(origin.config.values.get(PREPROCESSING).map(|own| ("preprocessor_config.json".into(), pretty(own))));
    write(folder, "model.safetensors", &weights, &files)
}

/// The key under which a configuration that was made for a foreign model holds its `preprocessor_config.json`.
pub(crate) const PREPROCESSING: &str = "tapegrad_preprocessing";

pub(super) fn write(folder: &Path, weights_file: &str, weights: &Tree, files: &[(String, Vec<u8>)]) -> Result<()> {
    fs::create_dir_all(folder)?;
    io::save_with(folder.join(weights_file), weights, |o| o.metadata("format", "pt"))?;
    for (name, bytes) in files {
        let path = folder.join(name);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        io::write_atomically(path, |file| Ok(file.write_all(bytes)?))?;
    }
    Ok(())
}

pub(crate) fn pretty(value: &Value) -> Vec<u8> {
    format!("{value:#}\n").into_bytes()
}

fn pytorch_name(dtype: DType) -> &'static str {
    match dtype {
        DType::F16 => "float16",
        DType::BF16 => "bfloat16",
        DType::F64 => "float64",
        _ => "float32",
    }
}

/// Each tensor under its key, and a tied one only once.
fn weights(model: &dyn Module, origin: &Origin) -> Result<Tree> {
    let mut seen = HashSet::new();
    let mut found = Vec::new();
    model.visit(&mut |path, member| match member {
        nn::Member::Param(param) if seen.insert(param.id()) => found.push((path.to_owned(), param.tensor())),
        nn::Member::Buffer(buffer) if seen.insert(buffer.id()) => found.push((path.to_owned(), buffer.tensor())),
        nn::Member::Quantized(weight) if seen.insert(weight.id()) => found.push((path.to_owned(), weight.dequantize())),
        _ => {}
    });
    let mut weights = Tree::new();
    for (path, tensor) in found {
        let is_own = !path.contains(".lora_") && !path.contains(".parametrizations.");
        ensure!(
            is_own,
            Argument,
            "",
            "{path:?} is no part of the architecture; merge it first, or call `save_adapter`"
        );
        let key = origin.names.key(&path);
        let tensor = tensor?.detach();
        weights.insert(&key, if origin.names.is_transposed(&key) { tensor.t()? } else { tensor });
    }
    Ok(weights)
}
