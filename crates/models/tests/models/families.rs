//! Each architecture against what `transformers` has computed.

use std::collections::BTreeSet;

use tapegrad_models::{LoadOptions, Pretrained};
use tapegrad_tensor::{Device, Result};

use crate::recording::{Model, Recording};
use crate::{assert_close, data};

fn check(name: &str) -> Result<()> {
    let folder = data(name);
    let recording = Recording::load(&folder.join("recording.safetensors"), &Device::cpu())?;
    let model = recording.model(&folder, LoadOptions::default())?;

    let saved = tempfile::tempdir()?;
    match &model {
        Model::Causal(model) => model.save_pretrained(&saved),
        Model::Embedding(model) => model.save_pretrained(&saved),
        Model::Text(model) => model.save_pretrained(&saved),
        Model::Token(model) => model.save_pretrained(&saved),
        Model::T5(model) => model.save_pretrained(&saved),
        Model::Whisper(model) => model.save_pretrained(&saved),
        Model::Image(model) => model.save_pretrained(&saved),
    }?;
    let [ours, theirs] = [saved.path(), &folder].map(|folder| tapegrad_io::load(folder).unwrap());
    assert_eq!(BTreeSet::from_iter(ours.paths()), BTreeSet::from_iter(theirs.paths()));
    theirs.iter().for_each(|(key, tensor)| assert_close(ours.leaf(key).unwrap(), tensor, 0.0));
    let reloaded = recording.model(saved.path(), LoadOptions::default())?;
    assert_close(&recording.outputs(&reloaded)?, &recording.outputs(&model)?, 0.0);

    for (result, difference) in recording.differences(&model)? {
        // Resizing rounds to bytes, so a pixel may be off by one of 255 levels, which normalising doubles.
        let tolerance = if result == "preprocessed" { 2.01 / 255.0 } else { 1e-4 };
        assert!(difference <= tolerance, "the {result} differ by {difference}");
    }
    Ok(())
}

macro_rules! families {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() -> Result<()> {
            check(&stringify!($name).replace('_', "-"))
        }
    )*};
}

families! {
    llama llama3 mistral qwen2 qwen3 gpt2 bert bert_text bert_token roberta distilbert t5 flan_t5 whisper resnet
    resnet_basic vit
}
