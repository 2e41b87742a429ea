//! Choosing the next token from its logits, in the order of steps that `transformers` has.

use std::collections::HashSet;

use super::settings::{Sampling, Settings};
use crate::prelude::*;

/// The token that follows the `earlier` ones.
pub(super) fn choose(logits: &Tensor, earlier: &[i64], is_first: bool, settings: &Settings) -> Result<i64> {
    let logits = adjusted(logits, earlier, is_first, settings)?;
    let best = logits.max(0)?;
    let highest: f64 = best.values.item()?;
    ensure!(highest.is_finite(), Numerical, "generate", "the highest logit is {highest}");
    let Some(Sampling { temperature, top_k, top_p, generator }) = &settings.sampling else {
        return best.indices.item();
    };

    let likeliest = logits.topk(if *top_k == 0 { logits.numel() } else { logits.numel().min(*top_k) }, 0)?;
    let chances = likeliest.values.to(DType::F64)?.sub(highest)?.div(*temperature)?.softmax(0)?;
    let rank = chances.top_p_sampling_with(*top_p, |o| o.generator(generator.clone()))?.indices;
    likeliest.indices.take(rank)?.item()
}

/// The logits after the repetition penalty, and without the tokens that are suppressed.
fn adjusted(logits: &Tensor, earlier: &[i64], is_first: bool, settings: &Settings) -> Result<Tensor> {
    let penalty = settings.repetition_penalty;
    let at_first = if is_first { &settings.suppressed_at_first[..] } else { &[] };
    if penalty == 1.0 && settings.suppressed.is_empty() && at_first.is_empty() {
        return Ok(logits.clone());
    }
    let mut values = logits.to_vec::<f32>()?;
    for &token in earlier.iter().collect::<HashSet<_>>() {
        if let Some(logit) = values.get_mut(token as usize) {
            *logit = if *logit < 0.0 { *logit * penalty } else { *logit / penalty };
        }
    }
    for &token in settings.suppressed.iter().chain(at_first) {
        if let Some(logit) = values.get_mut(token as usize) {
            *logit = f32::NEG_INFINITY;
        }
    }
    Tensor::new(values)
}
