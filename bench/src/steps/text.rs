//! The transformers.

use tapegrad::nn::{Lambda, LayerNorm, Linear, RMSNorm, Sequential, sequential};
use tapegrad::prelude::*;

use super::{Workload, classes, randn};

#[derive(Module)]
struct Block {
    heads: usize,
    qkv: Sequential,
    out: Linear,
    mlp: Sequential,
}

impl Block {
    fn new(width: usize, heads: usize) -> Result<Self> {
        let widen = Linear::new(width, 4 * width)?;
        let narrow = Linear::new(4 * width, width)?;
        Ok(Self {
            heads,
            qkv: sequential![LayerNorm::new(width)?, Linear::new(width, 3 * width)?],
            out: Linear::new(width, width)?,
            mlp: sequential![LayerNorm::new(width)?, widen, nn::GELU::new(), narrow],
        })
    }
}

impl Forward for Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let [q, k, v] =
            x.apply(&self.qkv)?.unflatten(2, (3, self.heads, -1))?.permute([2, 0, 3, 1, 4])?.unbind_array(0)?;
        let mixed = q.scaled_dot_product_attention_with(k, v, |o| o.is_causal(true))?;
        let x = mixed.transpose(1, 2)?.flatten(2, -1)?.apply(&self.out)? + x;
        Ok(x.apply(&self.mlp)? + x)
    }
}

#[derive(Module)]
struct Embeddings {
    tokens: nn::Embedding,
    positions: Param,
}

impl Forward for Embeddings {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        ids.apply(&self.tokens)?.add(&self.positions)
    }
}

pub(super) fn gpt(device: &Device) -> Result<Workload> {
    let embeddings =
        Embeddings { tokens: nn::Embedding::new(256, 256)?, positions: Param::new(randn([128, 256], device)?)? };
    let blocks = (0..4).map(|_| Block::new(256, 4)).collect::<Result<Vec<_>>>()?;
    let net = sequential![embeddings, blocks, LayerNorm::new(256)?, Linear::new(256, 256)?];
    Ok(Workload { net, input: Tensor::randint(0, 256, [8, 128])?.to(device)?, loss: classes(1024, 256, device)? })
}

/// GPT-2 small, with its vocabulary rounded up to a multiple of 64, as is usual for training on a GPU.
pub(super) fn gpt2(device: &Device) -> Result<Workload> {
    const VOCABULARY: usize = 50_304;
    const WIDTH: usize = 768;
    const LENGTH: usize = 1024;
    const BATCH: usize = 16;

    let embeddings = Embeddings {
        tokens: nn::Embedding::new(VOCABULARY, WIDTH)?,
        positions: Param::new(randn([LENGTH, WIDTH], device)?)?,
    };
    let blocks = (0..12).map(|_| Block::new(WIDTH, 12)).collect::<Result<Vec<_>>>()?;
    Ok(Workload {
        net: sequential![embeddings, blocks, LayerNorm::new(WIDTH)?, unbiased(WIDTH, VOCABULARY)?],
        input: Tensor::randint(0, VOCABULARY as i64, [BATCH, LENGTH])?.to(device)?,
        loss: classes(BATCH * LENGTH, VOCABULARY, device)?,
    })
}

#[derive(Module)]
struct Encoder {
    tokens: nn::Embedding,
    layers: Vec<nn::TransformerEncoderLayer>,
    head: Linear,
    #[module(skip)]
    padding: Tensor,
}

impl Forward for Encoder {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let rows = Tensor::arange(ids.size(0)?)?.remainder(self.padding.size(0)?)?.to(ids.device())?;
        let padding = self.padding.index_select(0, rows)?;
        let mut x = ids.apply(&self.tokens)?;
        for layer in &self.layers {
            x = layer.forward_with(&x, |o| o.src_key_padding_mask(&padding))?;
        }
        x.at(s![.., 0])?.apply(&self.head)
    }
}

/// A text encoder as it is fine-tuned: dropout in the attention, and padded sequences.
pub(super) fn encoder(device: &Device) -> Result<Workload> {
    let layer = |_| {
        nn::TransformerEncoderLayer::new_with(512, 8, |o| o.activation(Lambda::new(Tensor::gelu)).batch_first(true))
    };
    let lengths = Tensor::arange(4)?.mul(20)?.add(100)?;
    let net = Encoder {
        tokens: nn::Embedding::new(4000, 512)?,
        layers: (0..2).map(layer).collect::<Result<_>>()?,
        head: Linear::new(512, 10)?,
        padding: Tensor::arange(160)?.ge(lengths.unsqueeze(1)?)?.to(device)?,
    };
    Ok(Workload {
        net: sequential![net],
        input: Tensor::randint(0, 4000, [4, 160])?.to(device)?,
        loss: classes(4, 10, device)?,
    })
}

const HEAD_DIM: usize = 64;

#[derive(Module)]
struct DecoderBlock {
    norms: [RMSNorm; 2],
    qkv: [Linear; 3],
    rotary: nn::RotaryEmbedding,
    out: Linear,
    gate: Linear,
    up: Linear,
    down: Linear,
}

fn unbiased(from: usize, to: usize) -> Result<Linear> {
    Linear::new_with(from, to, |o| o.bias(false))
}

impl DecoderBlock {
    fn new(width: usize, hidden: usize) -> Result<Self> {
        Ok(Self {
            norms: [RMSNorm::new(width)?, RMSNorm::new(width)?],
            qkv: [unbiased(width, width)?, unbiased(width, 2 * HEAD_DIM)?, unbiased(width, 2 * HEAD_DIM)?],
            rotary: nn::RotaryEmbedding::new(HEAD_DIM)?,
            out: unbiased(width, width)?,
            gate: unbiased(width, hidden)?,
            up: unbiased(width, hidden)?,
            down: unbiased(hidden, width)?,
        })
    }
}

impl Forward for DecoderBlock {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let h = x.apply(&self.norms[0])?;
        let [q, k, v] = self.qkv.each_ref().map(|layer| h.apply(layer)?.unflatten(2, (-1, HEAD_DIM))?.transpose(1, 2));
        let [q, k] = [q?.apply(&self.rotary)?, k?.apply(&self.rotary)?];
        let mixed = q.scaled_dot_product_attention_with(k, v?, |o| o.is_causal(true).enable_gqa(true))?;
        let x = mixed.transpose(1, 2)?.flatten(2, -1)?.apply(&self.out)? + x;
        let h = x.apply(&self.norms[1])?;
        Ok((h.apply(&self.gate)?.silu()? * h.apply(&self.up)?).apply(&self.down)? + x)
    }
}

/// A language model of today: rotary positions, grouped queries, a gated unit and a large vocabulary.
pub(super) fn decoder(device: &Device) -> Result<Workload> {
    let blocks = (0..2).map(|_| DecoderBlock::new(384, 1024)).collect::<Result<Vec<_>>>()?;
    let net = sequential![nn::Embedding::new(12_000, 384)?, blocks, RMSNorm::new(384)?, unbiased(384, 12_000)?];
    Ok(Workload { net, input: Tensor::randint(0, 12_000, [1, 512])?.to(device)?, loss: classes(512, 12_000, device)? })
}
