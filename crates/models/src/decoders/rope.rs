//! The rotary embedding that a configuration describes.

use serde_json::json;

use crate::loading::Config;
use crate::prelude::*;

#[derive(Deserialize)]
#[serde(tag = "rope_type", rename_all = "snake_case")]
enum Scaling {
    #[serde(alias = "none")]
    Default,
    Linear {
        factor: f64,
    },
    Llama3 {
        factor: f64,
        low_freq_factor: f64,
        high_freq_factor: f64,
        original_max_position_embeddings: usize,
    },
    Yarn {
        factor: f64,
        original_max_position_embeddings: usize,
    },
    /// One divisor for each frequency in short texts, and another in long ones. A GGUF file has the same for both.
    Longrope {
        short_factor: Option<Vec<f64>>,
        long_factor: Option<Vec<f64>>,
        factor: Option<f64>,
    },
}

/// For heads of `size` features. Newer configurations have `rope_parameters`, and older ones `rope_scaling` beside the
/// base.
pub(super) fn rotary_embedding(config: &Config, size: usize) -> Result<nn::RotaryEmbedding> {
    let given = config.get("rope_scaling")?.or(config.get("rope_parameters")?).unwrap_or(json!({}));
    let given = Config::new("the rotary embedding's settings", given)?;
    let rope = given.with_defaults(json!({
        "rope_type": given.get::<String>("type")?.unwrap_or("default".into()),
        "rope_theta": config.get::<f64>("rope_theta")?.unwrap_or(10_000.0),
        "original_max_position_embeddings": config.get::<usize>("max_position_embeddings")?,
    }))?;
    config.require_defaults(json!({"partial_rotary_factor": 1}))?;
    rope.require_defaults(json!({
        "partial_rotary_factor": 1, "attention_factor": null, "beta_fast": 32, "beta_slow": 1, "mscale": null, "truncate": true,
    }))?;

    let scaling = match rope.parse()? {
        Scaling::Default => nn::RotaryScaling::None,
        Scaling::Linear { factor } => nn::RotaryScaling::Linear { factor },
        Scaling::Llama3 {
            factor,
            low_freq_factor,
            high_freq_factor,
            original_max_position_embeddings: trained_length,
        } => nn::RotaryScaling::Llama3 { factor, low_freq_factor, high_freq_factor, trained_length },
        Scaling::Yarn { factor, original_max_position_embeddings: trained_length } => {
            nn::RotaryScaling::Yarn { factor, trained_length }
        }
        Scaling::Longrope { short_factor: Some(short), long_factor: Some(long), factor: Some(1.0) }
            if short == long =>
        {
            nn::RotaryScaling::Divisors(short)
        }
        Scaling::Longrope { .. } => {
            return Err(rope.fault("longrope is implemented only with equal lists of factors, and a factor of 1"));
        }
    };
    let base: f64 = rope.get("rope_theta")?.unwrap_or_default();
    nn::RotaryEmbedding::new_with(size, |o| o.base(base).scaling(scaling))
}
