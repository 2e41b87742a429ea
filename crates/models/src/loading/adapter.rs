//! LoRA adapters in PEFT's layout.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::json;
use tapegrad_tensor::Tree;

use super::{Source, Task, save};
use crate::prelude::*;

const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";
/// What PEFT puts in front of every key.
const PREFIX: &str = "base_model.model.";

/// What PEFT needs to know of one adapter.
#[derive(Clone, Copy, PartialEq)]
struct Settings {
    rank: usize,
    alpha: f64,
    dropout: f64,
}

pub(super) fn save<M: Task>(model: &M, folder: &Path) -> Result<()> {
    let origin = model.origin();
    let mut adapters = BTreeMap::new();
    model.share().for_each_submodule(|path, lora: &mut nn::Lora<Projection>| {
        let rank = lora.down.weight.tensor()?.size(0)?;
        let settings = Settings { rank, alpha: lora.scale() * rank as f64, dropout: lora.dropout() };
        adapters.insert(origin.names.adapter_key(&format!("{path}.")).trim_end_matches('.').to_owned(), settings);
        Ok(())
    })?;
    let Some(&usual) = adapters.values().next() else { bail!(Argument, "", "the model has no adapters") };

    // PEFT keeps a layer that is trained whole under `modules_to_save`, with all its parameters.
    let layer_of = |path: &str| path.rsplit_once('.').map_or(String::new(), |(layer, _)| layer.to_owned());
    let is_new = |path: &str| origin.new_paths.get().is_some_and(|paths| paths.contains(path));
    let mut params = Vec::new();
    let mut whole = BTreeSet::new();
    // A tied weight comes once for each of its layers, since PEFT unties what it keeps whole.
    model.visit(&mut |path, member| {
        let nn::Member::Param(param) = member else { return };
        let key = origin.names.adapter_key(path);
        if !key.contains(".lora_") && (!param.is_frozen() || is_new(path)) {
            whole.insert(layer_of(&key));
        }
        params.push((key, param.clone()));
    });
    let mut weights = Tree::new();
    for (key, param) in params.iter().filter(|(key, _)| key.contains(".lora_") || whole.contains(&layer_of(key))) {
        let tensor = param.tensor()?.detach();
        let is_transposed = origin.names.is_transposed(key) && !key.contains(".lora_");
        weights.insert(format!("{PREFIX}{key}"), if is_transposed { tensor.t()? } else { tensor });
    }

    let unusual = || adapters.iter().filter(|(_, own)| **own != usual);
    let config = json!({
        "peft_type": "LORA",
        "base_model_name_or_path": origin.source.name().to_string_lossy(),
        "r": usual.rank,
        "lora_alpha": usual.alpha,
        "lora_dropout": usual.dropout,
        "rank_pattern": unusual().map(|(layer, own)| (layer, own.rank)).collect::<BTreeMap<_, _>>(),
        "alpha_pattern": unusual().map(|(layer, own)| (layer, own.alpha)).collect::<BTreeMap<_, _>>(),
        "target_modules": adapters.keys().collect::<Vec<_>>(),
        "modules_to_save": Some(whole).filter(|whole| !whole.is_empty()),
        "fan_in_fan_out": !origin.names.transposed.is_empty(),
        "bias": "none",
    });
    save::write(folder, WEIGHTS, &weights, &[(CONFIG.into(), save::pretty(&config))])
}

#[derive(Deserialize)]
struct AdapterConfig {
    lora_alpha: f64,
    #[serde(default)]
    lora_dropout: f64,
    #[serde(default)]
    use_rslora: bool,
    #[serde(default)]
    alpha_pattern: BTreeMap<String, f64>,
}

/// A copy of `model` with the adapter. It takes no memory for the weights that the two have in common.
pub(super) fn loaded<M: Task>(model: &M, adapter: &Path) -> Result<M> {
    let source = Source::of_files(adapter, None)?;
    let config = source.required_config(CONFIG)?;
    config.require_defaults(json!({
        "peft_type": "LORA", "use_dora": false, "lora_bias": false, "layer_replication": null,
        "trainable_token_indices": null, "target_parameters": null, "alora_invocation_tokens": null, "use_qalora": false,
    }))?;
    // These start from changed base weights, which the adapter's files do not hold.
    let start = config.values.get("init_lora_weights").and_then(|start| start.as_str());
    if let Some(start) = start.filter(|start| !["gaussian", "eva", "orthogonal"].contains(start)) {
        return Err(config.fault(format_args!("init_lora_weights is {start:?}, which is not implemented")));
    }
    let settings: AdapterConfig = config.parse()?;
    if let Some(pattern) = settings.alpha_pattern.keys().find(|key| key.contains(['^', '$', '*', '[', '(', '\\', '|']))
    {
        return Err(config
            .fault(format_args!("alpha_pattern has the regular expression {pattern:?}, which is not implemented")));
    }

    let file = source.file(WEIGHTS)?.map_or_else(|| source.required("adapter_model.bin"), Ok)?;
    let weights = tapegrad_io::load(file)?.into_iter();
    let mut weights: BTreeMap<_, _> =
        weights.map(|(key, tensor)| (key.trim_start_matches(PREFIX).to_owned(), tensor)).collect();
    let names = model.origin().names;
    let key_of = |weights: &BTreeMap<String, Tensor>, path: &str| {
        names.candidates(path).into_iter().chain([names.adapter_key(path)]).find(|key| weights.contains_key(key))
    };

    let mut adapted = model.copy()?;
    adapted.freeze();
    adapted.for_each_submodule(|path, layer: &mut Projection| {
        if key_of(&weights, &format!("{path}.weight")).is_some() {
            // Its new weights must not reach a layer that is tied to it.
            config.require_defaults(json!({"ensure_weight_tying": false}))?;
            *layer = layer.copy()?;
        }
        let Some(key) = key_of(&weights, &format!("{path}.lora_A.weight")) else { return Ok(()) };
        let rank = weights[&key].size(0)?;
        let is_meant = |pattern: &str| format!(".{key}").ends_with(&format!(".{pattern}.lora_A.weight"));
        let own_alpha = settings.alpha_pattern.iter().find(|(pattern, _)| is_meant(pattern));
        let alpha = own_alpha.map_or(settings.lora_alpha, |(_, &alpha)| alpha);
        let alpha = if settings.use_rslora { alpha * (rank as f64).sqrt() } else { alpha };
        layer.add_lora(rank, |o| o.alpha(alpha).dropout(settings.lora_dropout))
    })?;

    let mut state = Tree::new();
    for (path, param) in adapted.named_parameters() {
        let Some((key, tensor)) = key_of(&weights, &path).and_then(|key| weights.remove_entry(&key)) else {
            ensure!(param.is_frozen(), Format, "", "its weights lack {path:?}");
            continue;
        };
        let is_transposed = names.is_transposed(&key) && !key.contains(".lora_");
        state.insert(&path, if is_transposed { tensor.t()? } else { tensor });
        param.set_frozen(false);
    }
    if let Some(key) = weights.keys().next() {
        bail!(Format, "", "the model has no place for {} of its weights, such as {key:?}", weights.len());
    }
    adapted.load_state_dict_with(&state, |o| o.strict(false))?;
    let mut is_training = false;
    model.visit(&mut |_, member| is_training |= matches!(member, nn::Member::Mode(mode) if mode.is_training()));
    adapted.set_training(is_training);
    Ok(adapted)
}
