use crate::harness::{Row, mask, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("attention", |[q, k, v]| q.scaled_dot_product_attention(k, v))
            .torch("lambda q, k, v: scaled_dot_product_attention(q, k, v)")
            .on(([2, 2, 2], [1, 3, 2], [3, 1]))
            .on(([2, 2], [0, 2], [0, 1])),
        op("attention, causal", |[q, k, v]| {
            q.scaled_dot_product_attention_with(k, v, |o| o.is_causal(true).scale(0.4))
        })
        .torch("lambda q, k, v: scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.4)")
        .on(([3, 2], [3, 2], [3, 2])),
        op("attention, with a blind query", |[q, k, v]| {
            let seen = mask(q, [[1, 0, 1], [0, 0, 0]])?;
            q.scaled_dot_product_attention_with(k, v, |o| o.attn_mask(seen))
        })
        .torch("lambda q, k, v: scaled_dot_product_attention(q, k, v, tensor([[1, 0, 1], [0, 0, 0]]).bool())")
        .on(([2, 2], [3, 2], [3, 2])),
        op("attention, grouped", |[q, k, v, bias]| {
            q.scaled_dot_product_attention_with(k, v, |o| o.attn_mask(bias).enable_gqa(true))
        })
        .torch("lambda q, k, v, bias: scaled_dot_product_attention(q, k, v, bias, enable_gqa=True)")
        .on(([4, 1, 2], [2, 2, 2], [2, 2, 1], [4, 1, 2]))
        .on(([2, 1, 2], [1, 2, 2], [2, 2, 1], [2])),
    ]
}
