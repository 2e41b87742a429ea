//! A GGUF file of llama.cpp as a configuration and weights of `transformers`.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};
use tapegrad_io::{Gguf, GgufArray, GgufValue};
use tapegrad_tensor::QTensor;

use super::weights::Stored;
use super::{Config, Weights};
use crate::prelude::*;

/// Each part of a tensor's name in llama.cpp, with its spelling in `transformers`.
const RENAMES: [(&str, &str); 15] = [
    ("token_embd.", "model.embed_tokens."),
    ("output_norm.", "model.norm."),
    ("blk.", "model.layers."),
    (".attn_norm.", ".input_layernorm."),
    (".attn_q_norm.", ".self_attn.q_norm."),
    (".attn_k_norm.", ".self_attn.k_norm."),
    (".attn_q.", ".self_attn.q_proj."),
    (".attn_k.", ".self_attn.k_proj."),
    (".attn_v.", ".self_attn.v_proj."),
    (".attn_output.", ".self_attn.o_proj."),
    (".ffn_norm.", ".post_attention_layernorm."),
    (".ffn_gate.", ".mlp.gate_proj."),
    (".ffn_up.", ".mlp.up_proj."),
    (".ffn_down.", ".mlp.down_proj."),
    ("output.", "lm_head."),
];

/// The metadata of a GGUF file.
pub(crate) struct GgufMetadata(BTreeMap<String, GgufValue>);

impl GgufMetadata {
    /// A number, a boolean or a string, or else null.
    pub(crate) fn get(&self, key: &str) -> Value {
        match self.0.get(key) {
            Some(GgufValue::U32(number)) => json!(number),
            Some(GgufValue::I32(number)) => json!(number),
            Some(GgufValue::U64(number)) => json!(number),
            Some(GgufValue::F32(number)) => json!(number),
            Some(GgufValue::Bool(flag)) => json!(flag),
            Some(GgufValue::String(text)) => json!(text),
            _ => Value::Null,
        }
    }

    pub(crate) fn list(&self, key: &str) -> Option<&GgufArray> {
        if let GgufValue::Array(list) = self.0.get(key)? { Some(list) } else { None }
    }
}

pub(super) fn read_metadata(path: &Path) -> Result<GgufMetadata> {
    Ok(GgufMetadata(Gguf::load_with(path, |o| o.select([""; 0]))?.metadata))
}

pub(super) fn read(path: &Path) -> Result<(GgufMetadata, Config, Weights)> {
    let Gguf { metadata, tensors, other_tensors, .. } = Gguf::load(path)?;
    let metadata = GgufMetadata(metadata);
    let blocks = tensors.into_iter().map(|(name, blocks)| (name, Stored::Blocks(blocks)));
    let mut stored: BTreeMap<_, _> =
        blocks.chain(other_tensors.into_iter().map(|(name, x)| (name, Stored::Plain(x)))).collect();
    let config = config(&metadata, &mut stored)?;

    if config.get::<String>("model_type")?.as_deref() == Some("llama") {
        for (part, heads) in [(".attn_q.", "num_attention_heads"), (".attn_k.", "num_key_value_heads")] {
            let heads = config.get::<usize>(heads)?.unwrap_or(0);
            stored
                .iter_mut()
                .filter(|(name, _)| name.contains(part))
                .try_for_each(|(_, own)| pair_halves(own, heads))?;
        }
    }
    let mut weights = Weights::in_memory(stored);
    weights.rename(|name| RENAMES.iter().fold(name.to_owned(), |name, (theirs, own)| name.replace(theirs, own)));
    Ok((metadata, config, weights))
}

fn config(metadata: &GgufMetadata, stored: &mut BTreeMap<String, Stored>) -> Result<Config> {
    let architecture = metadata.get("general.architecture");
    let Some(name @ ("llama" | "qwen2" | "qwen3")) = architecture.as_str() else {
        bail!(Format, "", "its architecture is {architecture}, but llama, qwen2 and qwen3 are read from GGUF");
    };
    let own = |key: &str| metadata.get(&format!("{name}.{key}"));
    let or = |value: Value, otherwise: Value| if value.is_null() { otherwise } else { value };
    let Some(vocabulary) = stored.get("token_embd.weight").and_then(|table| shape(table).first().copied()) else {
        bail!(Format, "", "it lacks token_embd.weight");
    };
    let heads = own("attention.head_count");
    let head_dim =
        own("embedding_length").as_u64().zip(heads.as_u64()).and_then(|(width, heads)| width.checked_div(heads));
    let head_dim = or(own("attention.key_length"), head_dim.into());
    let rotated = or(own("rope.dimension_count"), head_dim.clone());
    ensure!(
        rotated == head_dim,
        Format,
        "",
        "it rotates {rotated} of a head's {head_dim} features, which is not implemented"
    );

    let mut rope = json!({
        "rope_theta": or(own("rope.freq_base"), json!(10_000.0)),
        "rope_type": or(own("rope.scaling.type"), json!("default")),
        "factor": own("rope.scaling.factor"),
        "original_max_position_embeddings": own("rope.scaling.original_context_length"),
    });
    if let Some(Stored::Blocks(factors)) = stored.remove("rope_freqs.weight") {
        rope = rope_with_divisors(rope["rope_theta"].as_f64().unwrap_or_default(), &factors.dequantize()?.to_vec()?);
    }
    rope.as_object_mut().into_iter().for_each(|rope| rope.retain(|_, value| !value.is_null()));

    let stops = ["eos", "eot", "eom"].map(|kind| metadata.get(&format!("tokenizer.ggml.{kind}_token_id")));
    let values = json!({
        "model_type": name,
        "vocab_size": vocabulary,
        "hidden_size": own("embedding_length"),
        "intermediate_size": own("feed_forward_length"),
        "num_hidden_layers": own("block_count"),
        "num_key_value_heads": or(own("attention.head_count_kv"), heads.clone()),
        "num_attention_heads": heads,
        "head_dim": head_dim,
        "rms_norm_eps": own("attention.layer_norm_rms_epsilon"),
        "max_position_embeddings": own("context_length"),
        "rope_parameters": rope,
        "attention_bias": stored.contains_key("blk.0.attn_output.bias"),
        "tie_word_embeddings": !stored.contains_key("output.weight"),
        "bos_token_id": metadata.get("tokenizer.ggml.bos_token_id"),
        "eos_token_id": stops.into_iter().filter(|id| !id.is_null()).collect::<Vec<_>>(),
    });
    Config::new("its metadata", values)
}

/// A file stores Llama 3's scaling as its result, one divisor for each frequency. Those of Meta's own models are given
/// by the numbers that they were made from, and any others as `longrope`, which in `transformers` takes a list.
fn rope_with_divisors(base: f64, divisors: &[f64]) -> Value {
    const TRAINED_LENGTH: usize = 8192;
    /// The frequencies that turn fewer times than the first in the trained length are slowed in full, and those that
    /// turn more often than the second not at all.
    const TURNS: [f64; 2] = [1.0, 4.0];

    let factor = divisors.last().copied().unwrap_or(1.0);
    let is_metas = divisors.iter().enumerate().all(|(pair, divisor)| {
        let turns = TRAINED_LENGTH as f64 * base.powf(-(pair as f64) / divisors.len() as f64) / std::f64::consts::TAU;
        let slowed = ((TURNS[1] - turns) / (TURNS[1] - TURNS[0])).clamp(0.0, 1.0);
        (divisor * (1.0 - slowed + slowed / factor) - 1.0).abs() < 1e-4
    });
    if !is_metas {
        return json!({
            "rope_theta": base, "rope_type": "longrope", "factor": 1.0, "short_factor": divisors,
            "long_factor": divisors, "original_max_position_embeddings": TRAINED_LENGTH,
        });
    }
    json!({
        "rope_theta": base, "rope_type": "llama3", "factor": factor, "low_freq_factor": TURNS[0],
        "high_freq_factor": TURNS[1], "original_max_position_embeddings": TRAINED_LENGTH,
    })
}

fn shape(stored: &Stored) -> &[usize] {
    match stored {
        Stored::Blocks(blocks) => blocks.shape(),
        Stored::Plain(tensor) => tensor.shape(),
        Stored::Unread(_) => &[],
    }
}

/// llama.cpp rotates neighbouring features of a head, and `transformers` the two halves, so their rows are in other orders.
fn pair_halves(stored: &mut Stored, heads: usize) -> Result<()> {
    let reorder = |rows: &Tensor| rows.unflatten(0, (heads, -1, 2))?.transpose(1, 2)?.flatten(0, 2);
    *stored = match &*stored {
        Stored::Blocks(bias) if bias.dim() == 1 => Stored::Plain(reorder(&bias.dequantize()?)?),
        Stored::Blocks(weight) => Stored::Blocks(QTensor::from_blocks(reorder(&weight.blocks())?, weight.format())?),
        Stored::Plain(tensor) => Stored::Plain(reorder(tensor)?),
        Stored::Unread(_) => return Ok(()),
    };
    Ok(())
}
