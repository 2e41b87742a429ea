//! A ResNet with the names of timm and torchvision, as one of `transformers`.

use serde_json::{Value, json};

use crate::loading::{Blueprint, PREPROCESSING};
use crate::prelude::*;

/// timm's other ResNets differ in ways that their weights do not show.
const PLAIN: [&str; 5] = ["resnet18", "resnet34", "resnet50", "resnet101", "resnet152"];

/// Renames the weights, and gives the configuration what their shapes say.
pub(super) fn translate(blueprint: &mut Blueprint<'_>) -> Result<()> {
    let Blueprint { config, weights, .. } = blueprint;
    if let Some(name) = config.get::<String>("architecture")?.filter(|name| !PLAIN.contains(&&**name)) {
        return Err(
            config.fault(format_args!("the architecture is {name:?}, but {} are implemented", PLAIN.join(", ")))
        );
    }
    let rows = |key: &str| weights.shape(key).map(|shape| shape.first().copied().unwrap_or(0));
    let (layer_type, last_norm) =
        if weights.has("layer1.0.conv3.weight") { ("bottleneck", "bn3") } else { ("basic", "bn2") };
    let depth =
        |stage: usize| (0..).take_while(|block| weights.has(&format!("layer{stage}.{block}.conv1.weight"))).count();
    let widths =
        (1..=4).map(|stage| rows(&format!("layer{stage}.0.{last_norm}.weight"))).collect::<Result<Vec<_>>>()?;

    let theirs = config.values.get("pretrained_cfg").unwrap_or(&Value::Null);
    let or = |value: &Value, otherwise: Value| if value.is_null() { otherwise } else { value.clone() };
    let preprocessing = json!({
        "image_processor_type": "ConvNextImageProcessor",
        "size": {"shortest_edge": or(&theirs["input_size"][1], json!(224))},
        "crop_pct": or(&theirs["crop_pct"], json!(0.95)),
        "resample": if theirs["interpolation"] == "bilinear" { 2 } else { 3 },
        "image_mean": or(&theirs["mean"], json!([0.485, 0.456, 0.406])),
        "image_std": or(&theirs["std"], json!([0.229, 0.224, 0.225])),
    });
    let unnamed = (0..rows("fc.weight")?).map(|class| format!("LABEL_{class}")).collect();
    let labels = if config.values.contains_key("id2label") {
        config.labels()?
    } else {
        config.get("label_names")?.unwrap_or(unnamed)
    };
    let values = json!({
        "model_type": "resnet",
        "embedding_size": rows("bn1.weight")?,
        "hidden_sizes": widths,
        "depths": (1..=4).map(depth).collect::<Vec<_>>(),
        "layer_type": layer_type,
        PREPROCESSING: preprocessing,
    });
    **config = crate::loading::Config::new("config.json", values)?;
    config.set_labels(&labels)?;
    weights.rename(|key| renamed(key).unwrap_or_else(|| key.to_owned()));
    Ok(())
}

fn renamed(key: &str) -> Option<String> {
    // timm counts stages and the layers of a block from 1.
    let position = |name: &str, kind: &str| name.strip_prefix(kind)?.parse::<usize>().ok()?.checked_sub(1);
    let layer = |name: &str| match position(name, "conv") {
        Some(position) => Some((position, "convolution")),
        None => Some((position(name, "bn")?, "normalization")),
    };
    let block =
        |stage: &str, block: &str| Some(format!("resnet.encoder.stages.{}.layers.{block}", position(stage, "layer")?));
    Some(match key.split('.').collect::<Vec<_>>()[..] {
        ["fc", part] => format!("classifier.1.{part}"),
        [name, part] => format!("resnet.embedder.embedder.{}.{part}", layer(name)?.1),
        [stage, number, name, part] => {
            let (position, kind) = layer(name)?;
            format!("{}.layer.{position}.{kind}.{part}", block(stage, number)?)
        }
        [stage, number, "downsample", "0", part] => format!("{}.shortcut.convolution.{part}", block(stage, number)?),
        [stage, number, "downsample", "1", part] => format!("{}.shortcut.normalization.{part}", block(stage, number)?),
        _ => return None,
    })
}
