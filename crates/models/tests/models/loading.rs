//! Files, options and their errors.

use serde_json::json;
use tapegrad_models::*;
use tapegrad_nn::{Forward, Member, Module};
use tapegrad_tensor::{DType, QFormat, Result, Tensor};

use crate::{assert_close, assert_fails, data, edited};

fn logits(model: &CausalLm) -> Result<Tensor> {
    model.forward(&Tensor::new([[7i64, 90, 31, 200, 4]])?)
}

#[test]
fn a_gguf_file_gives_the_model_and_the_tokenizer_of_its_folder() -> Result<()> {
    let folder = CausalLm::from_pretrained(data("llama"))?;
    let gguf = CausalLm::from_pretrained(data("llama.gguf"))?;
    assert_close(&logits(&gguf)?, &logits(&folder)?, 1e-4);
    let saved = tempfile::tempdir()?;
    gguf.save_pretrained(&saved)?;
    let tokens = |model: &CausalLm| {
        let tokenizer = model.tokenizer()?;
        tokenizer.encode(&tokenizer.apply_chat_template(&[Message::new("user", "Grüß dich")], true)?)
    };
    assert_eq!(tokens(&gguf)?, tokens(&folder)?);
    assert_eq!(tokens(&CausalLm::from_pretrained(&saved)?)?, tokens(&folder)?);
    Ok(())
}

#[test]
fn quantizing_while_loading_is_quantizing_afterwards_and_keeps_the_tie() -> Result<()> {
    let early = CausalLm::from_pretrained_with(data("llama"), |o| o.quantize(QFormat::Q8_0))?;
    let mut late = CausalLm::from_pretrained(data("llama"))?;
    tapegrad_nn::utils::quantize(&mut late, QFormat::Q8_0)?;
    assert_close(&logits(&early)?, &logits(&late)?, 0.0);
    let mut tables = Vec::new();
    early.visit(&mut |_, member| match member {
        Member::Quantized(weight) if weight.shape()[0] == 259 => tables.push(weight.id()),
        _ => {}
    });
    assert_eq!(tables, [tables[0]; 2]);
    Ok(())
}

#[test]
fn a_tied_head_is_untied_if_the_file_has_other_weights_for_it() -> Result<()> {
    let tied = CausalLm::from_pretrained(data("llama"))?;
    for factor in [1, 2] {
        let folder = edited("llama", "config.json", json!({}))?;
        let mut weights = tapegrad_io::load(data("llama"))?;
        weights.insert("lm_head.weight", weights.leaf("model.embed_tokens.weight")?.mul(factor)?);
        tapegrad_io::save(folder.path().join("model.safetensors"), &weights)?;
        let model = CausalLm::from_pretrained(&folder)?;
        assert_close(&logits(&model)?, &logits(&tied)?.mul(factor)?, 0.0);
        assert_eq!(model.parameters().len(), tied.parameters().len() + usize::from(factor != 1));
    }
    Ok(())
}

#[test]
fn shards_and_other_dtypes_load() -> Result<()> {
    let expected = logits(&CausalLm::from_pretrained(data("llama"))?)?;
    let folder = edited("llama", "config.json", json!({}))?;
    let weights = tapegrad_io::load(&folder)?;
    std::fs::remove_file(folder.path().join("model.safetensors"))?;
    tapegrad_io::save_with(folder.path().join("model.safetensors.index.json"), &weights, |o| {
        o.max_shard_bytes(9000usize)
    })?;
    let wide = logits(&CausalLm::from_pretrained_with(&folder, |o| o.dtype(DType::F64))?)?;
    assert_eq!(wide.dtype(), DType::F64);
    assert_close(&wide, &expected, 1e-4);
    Ok(())
}

#[test]
fn a_list_of_equal_rotary_divisors_is_linear_scaling() -> Result<()> {
    let with =
        |rope| logits(&CausalLm::from_pretrained(edited("llama", "config.json", json!({"rope_parameters": rope}))?)?);
    let divisors = [3.0; 4];
    let listed =
        with(json!({"rope_type": "longrope", "factor": 1, "short_factor": divisors, "long_factor": divisors}))?;
    assert_close(&listed, &with(json!({"rope_type": "linear", "factor": 3}))?, 1e-6);
    assert!(!listed.allclose(with(json!({"rope_type": "default"}))?)?);
    Ok(())
}

#[test]
fn what_is_not_implemented_or_does_not_fit_is_named() -> Result<()> {
    for (name, changes, cause) in [
        ("llama", json!({"rope_parameters": {"rope_type": "longrope"}}), "longrope"),
        ("llama", json!({"partial_rotary_factor": 0.5}), "partial_rotary_factor"),
        ("llama", json!({"quantization_config": {"bits": 4}}), "quantization_config"),
        ("llama", json!({"hidden_act": "mish"}), "mish"),
        ("llama", json!({"model_type": "gemma"}), "gemma"),
        ("llama", json!({"num_hidden_layers": 1}), "no place for"),
        ("llama", json!({"num_hidden_layers": 3}), "lack"),
        ("llama", json!({"num_hidden_layers": 1u64 << 40}), "limit"),
        ("llama", json!({"vocab_size": 1u64 << 40}), "its configuration gives"),
        ("llama", json!({"head_dim": 1u64 << 40}), "limit"),
        ("llama", json!({"num_attention_heads": 0}), "nonzero"),
        ("gpt2", json!({"scale_attn_by_inverse_layer_idx": true}), "scale_attn_by_inverse_layer_idx"),
        ("bert", json!({}), "this task has llama"),
    ] {
        assert_fails(CausalLm::from_pretrained(edited(name, "config.json", changes)?), cause);
    }
    assert_fails(CausalLm::from_pretrained("../no/such/folder"), "no such folder");
    Ok(())
}

#[test]
fn a_new_head_needs_labels_and_is_saved_with_them() -> Result<()> {
    assert_fails(TextClassifier::from_pretrained(data("bert")), "set the option `labels`");
    let model = TextClassifier::from_pretrained_with(data("bert"), |o| o.labels(["no", "maybe", "yes", "other"]))?;
    let saved = tempfile::tempdir()?;
    model.save_pretrained(&saved)?;
    let reloaded = TextClassifier::from_pretrained(&saved)?;
    assert_eq!(reloaded.labels(), ["no", "maybe", "yes", "other"]);
    let batch = TextBatch::new(Tensor::new([[3i64, 9, 4]])?, Tensor::ones([1, 3])?)?;
    assert_close(&reloaded.forward(&batch)?, &model.forward(&batch)?, 0.0);
    Ok(())
}
