//! LoRA adapters in PEFT's layout.

use serde_json::json;
use tapegrad_autograd::Autograd;
use tapegrad_models::*;
use tapegrad_nn::utils::{add_lora_with, merge_lora};
use tapegrad_nn::{Forward, Module};
use tapegrad_optim::{Optimizer, SGD};
use tapegrad_tensor::{QFormat, Result, Tensor};

use crate::{assert_close, assert_fails, data, edited};

#[test]
fn pefts_adapter_is_read_written_and_merged() -> Result<()> {
    let recorded = tapegrad_io::load(data("llama-adapter/logits.safetensors"))?;
    let mut model = CausalLm::from_pretrained(data("llama"))?;
    model.load_adapter(data("llama-adapter"))?;
    assert_close(&model.forward(recorded.leaf("tokens")?)?, recorded.leaf("logits")?, 1e-4);

    let saved = tempfile::tempdir()?;
    model.save_adapter(&saved)?;
    let [ours, theirs] = [saved.path(), &data("llama-adapter")]
        .map(|folder| tapegrad_io::load(folder.join("adapter_model.safetensors")).unwrap());
    assert!(ours.paths().eq(theirs.paths()));
    assert_fails(model.save_pretrained(&saved), "merge it first");
    merge_lora(&mut model)?;
    assert_close(&model.forward(recorded.leaf("tokens")?)?, recorded.leaf("logits")?, 1e-4);
    model.save_pretrained(&saved)
}

#[test]
fn adapters_learn_on_any_weights_and_come_back() -> Result<()> {
    let tokens = Tensor::new([[7i64, 9, 31, 20, 4]])?;
    for (name, layer, format) in [("llama", "v_proj", Some(QFormat::Q4_0)), ("gpt2", "c_attn", None)] {
        let load = || CausalLm::from_pretrained_with(data(name), |o| o.quantize(format));
        let mut model = load()?;
        add_lora_with(&mut model, 2, [layer], |o| o.alpha(5.0).dropout(0.5))?;
        let before: f64 = model.loss(&tokens)?.item()?;
        let mut optimizer = SGD::new(model.parameters(), 0.01)?;
        (0..3).try_for_each(|_| optimizer.step(&model.loss(&tokens)?.backward()?))?;
        assert!(model.loss(&tokens)?.item::<f64>()? < before);

        let saved = tempfile::tempdir()?;
        model.save_adapter(&saved)?;
        let mut other = load()?;
        other.load_adapter(&saved)?;
        assert_close(&other.forward(&tokens)?, &model.forward(&tokens)?, 0.0);
    }
    Ok(())
}

#[test]
fn a_table_that_an_adapter_has_whole_leaves_the_tied_head_alone() -> Result<()> {
    let folder = edited("llama-adapter", "adapter_config.json", json!({"modules_to_save": ["embed_tokens"]}))?;
    let file = folder.path().join("adapter_model.safetensors");
    let mut weights = tapegrad_io::load(data("llama-adapter/adapter_model.safetensors"))?;
    weights.insert("base_model.model.model.embed_tokens.weight", Tensor::ones([259, 32])?);
    tapegrad_io::save(file, &weights)?;

    let mut model = CausalLm::from_pretrained(data("llama"))?;
    let table = model.state_dict()?.leaf("model.embed_tokens.weight")?.clone();
    model.load_adapter(&folder)?;
    let state = model.state_dict()?;
    assert_close(state.leaf("model.embed_tokens.weight")?, &table.ones_like()?, 0.0);
    assert_close(state.leaf("lm_head.weight")?, &table, 0.0);
    Ok(())
}

#[test]
fn a_new_head_is_saved_with_the_adapters_under_pefts_names() -> Result<()> {
    let load = || ImageClassifier::from_pretrained_with(data("vit"), |o| o.labels(["cat", "dog"]));
    let mut model = load()?;
    add_lora_with(&mut model, 2, ["query"], |o| o)?;
    let saved = tempfile::tempdir()?;
    model.save_adapter(&saved)?;
    let weights = tapegrad_io::load(saved.path().join("adapter_model.safetensors"))?;
    assert!(weights.leaf("base_model.model.vit.layers.0.attention.q_proj.lora_A.weight").is_ok());

    let mut other = load()?;
    other.load_adapter(&saved)?;
    let pixels = model.preprocess(&Tensor::ones([3, 20, 20])?)?.unsqueeze(0)?;
    assert_close(&other.forward(&pixels)?, &model.forward(&pixels)?, 0.0);
    Ok(())
}

#[test]
fn an_adapter_that_does_not_fit_leaves_the_model_alone() -> Result<()> {
    let mut model = CausalLm::from_pretrained(data("qwen2"))?;
    let trained = model.parameter_tree()?.len();
    assert_fails(model.load_adapter(data("llama-adapter")), "lora_A");
    assert_fails(
        model.load_adapter(edited("llama-adapter", "adapter_config.json", json!({"use_dora": true}))?),
        "use_dora",
    );
    assert_eq!(model.parameter_tree()?.len(), trained);
    Ok(())
}
