//! Attention in its several kinds, and rotary positions.

use tapegrad_tensor::{DType, Keep, Result, Tensor};

use super::shape::padded;
use super::{along, operators, positions, widened};
use crate::format::{refuse, require};
use crate::import::call::{Call, given};

operators! {
    "Attention" (
        "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale softcap \
         softmax_precision"
    ) fixed [3] => |call| attention(call);
    "ai.onnx.preview.FlexAttention" ("prob_mod scale score_mod softmax_precision") => |call| flexible(call);
    "LinearAttention" ("chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads") => |call| linear(call);
    "RotaryEmbedding" ("interleaved num_heads rotary_embedding_dim") fixed [1, 2] => |call| rotary(call);
}

/// `[batch, heads, positions, features]`, from that or from `[batch, positions, heads × features]`.
fn by_heads(call: &Call<'_>, x: &Tensor, count: &str) -> Result<Tensor> {
    if x.dim() == 4 { Ok(x.clone()) } else { split_heads(x, call.count(count, None)?)?.transpose(1, 2) }
}

/// `[batch, positions, heads, features]`.
fn split_heads(x: &Tensor, heads: i64) -> Result<Tensor> {
    let [.., width] = x.dims::<3>()?;
    x.unflatten(2, [heads, width as i64 / heads])
}

/// Gives each of the heads in `dim` as many neighbouring copies as make them `heads`.
fn repeated(x: &Tensor, dim: usize, heads: usize) -> Result<Tensor> {
    let own = x.size(dim)?;
    require!(own > 0 && heads.is_multiple_of(own), "{own} heads cannot be shared by {heads}");
    let mut shape = x.shape().to_vec();
    shape.insert(dim + 1, heads / own);
    x.unsqueeze(dim + 1)?.broadcast_to(shape)?.flatten(dim, dim + 1)
}

fn scale_for(call: &Call<'_>, q: &Tensor) -> Result<f64> {
    call.float("scale", (q.size(-1)? as f64).sqrt().recip())
}

fn attention(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let [query, key, value] = call.inputs()?;
    let q = by_heads(call, &query, "q_num_heads")?;
    let after_past =
        |x: &Tensor, past| Tensor::cat(call.optional(past)?.into_iter().chain([by_heads(call, x, "kv_num_heads")?]), 2);
    let [k, v] = [after_past(&key, 4)?, after_past(&value, 5)?];
    let bias = bias(call, &q, k.size(2)?)?;
    let scale = scale_for(call, &q)?;
    let softcap = call.float("softcap", 0.0)?;

    let (y, shown) = if softcap == 0.0 && !call.wants(3) {
        let values = v.to(q.dtype())?;
        (q.scaled_dot_product_attention_with(&k, values, |o| o.attn_mask(bias).scale(scale).enable_gqa(true))?, None)
    } else {
        let heads = q.size(1)?;
        let raw = widened(&q)?.matmul(widened(&repeated(&k, 1, heads)?)?.matrix_transpose()?)?.mul(scale)?;
        let capped = if softcap == 0.0 { raw.clone() } else { raw.div(softcap)?.tanh()?.mul(softcap)? };
        let masked = bias.map_or(Ok(capped.clone()), |bias| capped.add(bias))?;
        let sees_nothing = masked.isneginf()?.all(Keep(-1))?;
        let weights = masked.masked_fill(&sees_nothing, 0)?.softmax(-1)?.masked_fill(&sees_nothing, 0)?;
        let y = weights.matmul(repeated(&v, 1, heads)?.to(weights.dtype())?)?.to(q.dtype())?;
        let mode = call.int("qk_matmul_output_mode", 0)?;
        let Some(shown) = [raw, capped, masked, weights].into_iter().nth(mode as usize) else {
            refuse!("it has no output mode {mode}")
        };
        (y, Some(shown.to(q.dtype())?))
    };
    let y = if query.dim() == 3 { y.transpose(1, 2)?.flatten(2, 3)? } else { y };
    Ok([y, k, v].into_iter().chain(shown).collect())
}

/// What is added to the scores for the mask, the causal rule, the window and the padding together.
fn bias(call: &Call<'_>, q: &Tensor, keys: usize) -> Result<Option<Tensor>> {
    let dtype = q.dtype().promote(DType::F32);
    let additive = |is_seen: Tensor| is_seen.where_cond(0.0, f64::NEG_INFINITY)?.to(dtype);
    let mut terms = Vec::new();
    if let Some(mask) = call.optional(3)? {
        let mask = if mask.dtype() == DType::Bool { additive(mask)? } else { mask.to(dtype)? };
        terms.push(padded(&mask, &[[0, keys.saturating_sub(mask.size(-1)?) as i64]], f64::NEG_INFINITY)?);
    }
    let queries = q.size(2)?;
    let key_places = positions(keys, q)?;
    let mut query_places = positions(queries, q)?.unsqueeze(1)?;
    if let Some(past) = call.unmoved(4) {
        query_places = query_places.add(past.size(2)?)?;
    } else if let Some(lengths) = call.optional(6)? {
        let lengths = along(&lengths, 0, 4)?;
        query_places = query_places.add(lengths.sub(queries)?)?;
        terms.push(additive(key_places.lt(lengths)?)?);
    }
    let right = if call.flag("is_causal", false)? { 0 } else { call.int("right_window_size", -1)? };
    for (reach, sign) in [(right, 1), (call.int("left_window_size", -1)?, -1)] {
        if reach >= 0 {
            terms.push(additive(key_places.sub(&query_places)?.mul(sign)?.le(reach)?)?);
        }
    }
    terms
        .into_iter()
        .try_fold(None, |total: Option<Tensor>, term| total.map_or(Ok(term.clone()), |total| total.add(term)).map(Some))
}

fn flexible(call: &Call<'_>) -> Result<Tensor> {
    let [q, k, v] = call.inputs()?;
    let precision = call.dtype("softmax_precision")?.unwrap_or(q.dtype().promote(DType::F32));
    let modified = |name, x: Tensor| match call.graph(name)? {
        Some(graph) => given(call.run(graph, vec![x])?.pop(), format_args!("output of {name}")),
        None => Ok(x),
    };
    let [k, v] = [repeated(&k, 1, q.size(1)?)?, repeated(&v, 1, q.size(1)?)?];
    let scores = q.to(precision)?.matmul(k.to(precision)?.matrix_transpose()?)?.mul(scale_for(call, &q)?)?;
    modified("prob_mod", modified("score_mod", scores)?.softmax(-1)?)?.matmul(v.to(precision)?)?.to(q.dtype())
}

fn linear(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let [query, key, value] = call.inputs()?;
    let key_heads = call.count("kv_num_heads", None)?;
    let state_heads = if call.int("v_num_heads", 0)? == 0 { key_heads } else { call.count("v_num_heads", None)? };
    let per_head = |x: &Tensor, heads| split_heads(&x.to(DType::F32)?, heads);
    let q = per_head(&query, call.count("q_num_heads", None)?)?;
    let k = repeated(&per_head(&key, key_heads)?, 2, state_heads as usize)?;
    let v = per_head(&value, state_heads)?;
    let output_heads = q.size(2)?.max(state_heads as usize);
    let q = repeated(&q, 2, output_heads)?;
    let [batch, steps, heads, key_dim] = k.dims()?;

    let rules =
        [("gated_delta", [true, true]), ("gated", [true, false]), ("delta", [false, true]), ("linear", [false, false])];
    let [is_gated, is_delta] = call.choice("update_rule", &rules)?;
    let decay = is_gated.then(|| per_head(&call.input(4)?, state_heads)?.exp()).transpose()?;
    let rate = is_delta.then(|| call.input(5)?.to(DType::F32)?.unsqueeze(-1)).transpose()?;
    let scale =
        Some(call.float("scale", 0.0)?).filter(|&scale| scale != 0.0).unwrap_or((key_dim as f64).sqrt().recip());
    let past = call.optional(3)?;
    let state_dtype = past.as_ref().unwrap_or(&query).dtype();
    let mut state =
        past.map_or_else(|| k.new_zeros([batch, heads, key_dim, v.size(3)?]), |past| past.to(DType::F32))?;

    // The lists start with no steps, so that an empty sequence gives empty results.
    let mut outputs = vec![v.new_zeros([batch, 0, output_heads, v.size(3)?])?];
    let mut states = vec![state.unsqueeze(1)?.narrow(1, 0, 0)?];
    for step in 0..steps {
        let key = k.select(1, step)?;
        let mut update = v.select(1, step)?;
        if let Some(decay) = &decay {
            state = state.mul(decay.select(1, step)?.unsqueeze(-1)?)?;
        }
        if let Some(rate) = &rate {
            update = update.sub(key.unsqueeze(-2)?.matmul(&state)?.squeeze(-2)?)?.mul(rate.select(1, step)?)?;
        }
        state = state.addcmul(key.unsqueeze(-1)?, update.unsqueeze(-2)?)?;
        let output = q.select(1, step)?.unsqueeze(-2)?.matmul(repeated(&state, 1, output_heads)?)?;
        outputs.push(output.transpose(1, 2)?);
        states.extend(call.wants(2).then(|| state.unsqueeze(1)).transpose()?);
    }
    let output = Tensor::cat(outputs, 1)?.mul(scale)?.flatten(2, 3)?.to(query.dtype())?;
    Ok(vec![output, state.to(state_dtype)?, Tensor::cat(states, 1)?.to(state_dtype)?])
}

fn rotary(call: &Call<'_>) -> Result<Tensor> {
    let [input, cosines, sines] = call.inputs()?;
    let x = by_heads(call, &input, "num_heads")?;
    let ids = call.optional(3)?;
    let [cos, sin] =
        [cosines, sines].map(|table| ids.as_ref().map_or(Ok(table.clone()), |ids| ids.embedding(&table))?.unsqueeze(1));
    let [cos, sin] = [cos?, sin?];
    let rotated = Some(call.int("rotary_embedding_dim", 0)?).filter(|&count| count != 0).unwrap_or(x.size(-1)? as i64);
    let (pairs, pair_dim) = if call.flag("interleaved", false)? { ([-1, 2], -1) } else { ([2, -1], -2) };
    let [a, b] = x.narrow(-1, 0, rotated)?.unflatten(-1, pairs)?.unbind_array(pair_dim)?;
    let turned = Tensor::stack([a.mul(&cos)?.sub(b.mul(&sin)?)?, a.mul(&sin)?.add(b.mul(&cos)?)?], pair_dim)?;
    let y = Tensor::cat([turned.flatten(-2, -1)?, x.slice(-1, rotated..)?], -1)?;
    if input.dim() == 3 { y.transpose(1, 2)?.flatten(2, 3) } else { Ok(y) }
}
