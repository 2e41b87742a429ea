//! The layers of the original Transformer.

use tapegrad_tensor::seam::OptionalTensor;
use tapegrad_tensor::{Result, Tensor, options};

use super::plain_constructor;
use crate::build::initialises;
use crate::module::reported;
use crate::{Apply, Dropout, Forward, Lambda, LayerNorm, Linear, Module, MultiheadAttention, init};

options! {
    /// The options of the Transformer layers.
    TransformerOptions {
        /// The hidden size of the feed-forward network.
        dim_feedforward: usize = 2048,
        /// The dropout on the attention weights, the hidden features and each block's output.
        dropout: f64 = 0.1,
        /// The nonlinearity of the feed-forward network.
        activation: Lambda = Lambda::new(Tensor::relu),
        /// What the layer norms add to the variance.
        layer_norm_eps: f64 = 1e-5,
        /// Whether inputs and output are `[N, L, E]`, and not `[L, N, E]`.
        batch_first: bool = false,
        /// Whether each block's input is normalised, and not its sum with that input.
        norm_first: bool = false,
        /// Whether the linear layers and the norms have biases.
        bias: bool = true,
    }

    /// The masks of an encoder, which mean what [attention's](crate::AttentionForwardOptions) do.
    EncoderForwardOptions {
        /// The positions that each position may not see.
        src_mask: OptionalTensor,
        /// The positions that are padding.
        src_key_padding_mask: OptionalTensor,
        /// Whether each position sees only those up to itself.
        is_causal: bool = false,
    }

    /// The masks of a decoder, which mean what [attention's](crate::AttentionForwardOptions) do.
    DecoderForwardOptions {
        /// The target positions that each target position may not see.
        tgt_mask: OptionalTensor,
        /// The memory positions that each target position may not see.
        memory_mask: OptionalTensor,
        /// The target positions that are padding.
        tgt_key_padding_mask: OptionalTensor,
        /// The memory positions that are padding.
        memory_key_padding_mask: OptionalTensor,
        /// Whether each target position sees only the targets up to itself.
        tgt_is_causal: bool = false,
        /// Whether each target position sees only the memory up to its own position.
        memory_is_causal: bool = false,
    }
}

impl TransformerOptions {
    #[track_caller]
    fn attention(&self, width: usize, heads: usize) -> Result<MultiheadAttention> {
        MultiheadAttention::new_with(width, heads, |o| {
            o.dropout(self.dropout).bias(self.bias).batch_first(self.batch_first)
        })
    }

    #[track_caller]
    fn norm(&self, width: usize) -> Result<LayerNorm> {
        LayerNorm::new_with(width, |o| o.eps(self.layer_norm_eps).bias(self.bias))
    }
}

/// What encoder and decoder layers share: the feed-forward network, and the way that a block joins its input.
#[derive(Debug, Module)]
struct Blocks {
    linear1: Linear,
    linear2: Linear,
    activation: Lambda,
    dropout: Dropout,
    norm_first: bool,
}

impl Blocks {
    #[track_caller]
    fn new(width: usize, options: &TransformerOptions) -> Result<Self> {
        Ok(Self {
            linear1: Linear::new_with(width, options.dim_feedforward, |o| o.bias(options.bias))?,
            linear2: Linear::new_with(options.dim_feedforward, width, |o| o.bias(options.bias))?,
            activation: options.activation.clone(),
            dropout: Dropout::new(options.dropout)?,
            norm_first: options.norm_first,
        })
    }

    #[track_caller]
    fn residual(&self, x: &Tensor, norm: &LayerNorm, block: &dyn Fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let caller = std::panic::Location::caller();
        let input = if self.norm_first { x.apply(norm)? } else { x.clone() };
        let sum = x.add(block(&input).map_err(|error| error.blame("forward", caller))?.apply(&self.dropout)?)?;
        if self.norm_first { Ok(sum) } else { sum.apply(norm) }
    }

    #[track_caller]
    fn feed_forward(&self, x: &Tensor, norm: &LayerNorm) -> Result<Tensor> {
        self.residual(x, norm, &|x| {
            x.apply(&self.linear1)?.apply(&self.activation)?.apply(&self.dropout)?.apply(&self.linear2)
        })
    }
}

fn attend(
    layer: &MultiheadAttention,
    x: &Tensor,
    memory: &Tensor,
    masks: [&OptionalTensor; 2],
    causal: bool,
) -> Result<Tensor> {
    let [mask, padding] = masks.map(Clone::clone);
    Ok(layer.forward_with(x, memory, memory, |o| o.attn_mask(mask).key_padding_mask(padding).is_causal(causal))?.output)
}

/// Self-attention and a feed-forward network, each with a residual connection and a norm.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
/// let layer = nn::TransformerEncoderLayer::new_with(8, 2, |o| o.dim_feedforward(16usize).batch_first(true))?;
/// let x = Tensor::randn([3, 5, 8])?;
/// assert_eq!(layer.forward_with(&x, |o| o.is_causal(true))?.shape(), [3, 5, 8]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Module)]
pub struct TransformerEncoderLayer {
    self_attn: MultiheadAttention,
    #[module(flatten)]
    blocks: Blocks,
    norm1: LayerNorm,
    norm2: LayerNorm,
}

impl TransformerEncoderLayer {
    plain_constructor! {
        /// A layer of `d_model` features and `nhead` heads.
        (d_model: usize, nhead: usize)
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        d_model: usize,
        nhead: usize,
        options: impl FnOnce(TransformerOptions) -> TransformerOptions,
    ) -> Result<Self> {
        let options = options(Default::default());
        let self_attn = options.attention(d_model, nhead)?;
        let blocks = Blocks::new(d_model, &options)?;
        Ok(Self { self_attn, blocks, norm1: options.norm(d_model)?, norm2: options.norm(d_model)? })
    }

    /// [`forward`](Forward::forward) with masks.
    #[track_caller]
    pub fn forward_with(
        &self,
        src: &Tensor,
        options: impl FnOnce(EncoderForwardOptions) -> EncoderForwardOptions,
    ) -> Result<Tensor> {
        let EncoderForwardOptions { src_mask, src_key_padding_mask, is_causal } = &options(Default::default());
        let attention = |x: &Tensor| attend(&self.self_attn, x, x, [src_mask, src_key_padding_mask], *is_causal);
        let x = self.blocks.residual(src, &self.norm1, &attention)?;
        reported(self, self.blocks.feed_forward(&x, &self.norm2))
    }
}

impl Forward for TransformerEncoderLayer {
    #[track_caller]
    fn forward(&self, src: &Tensor) -> Result<Tensor> {
        self.forward_with(src, |o| o)
    }
}

/// Self-attention, attention to an encoder's output, and a feed-forward network.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
/// let layer = nn::TransformerDecoderLayer::new_with(8, 2, |o| o.dim_feedforward(16usize).batch_first(true))?;
/// let target = Tensor::randn([3, 4, 8])?;
/// let memory = Tensor::randn([3, 6, 8])?;
/// assert_eq!(layer.forward_with(&target, &memory, |o| o.tgt_is_causal(true))?.shape(), [3, 4, 8]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Module)]
pub struct TransformerDecoderLayer {
    self_attn: MultiheadAttention,
    multihead_attn: MultiheadAttention,
    #[module(flatten)]
    blocks: Blocks,
    norm1: LayerNorm,
    norm2: LayerNorm,
    norm3: LayerNorm,
}

impl TransformerDecoderLayer {
    plain_constructor! {
        /// A layer of `d_model` features and `nhead` heads.
        (d_model: usize, nhead: usize)
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        d_model: usize,
        nhead: usize,
        options: impl FnOnce(TransformerOptions) -> TransformerOptions,
    ) -> Result<Self> {
        let options = options(Default::default());
        Ok(Self {
            self_attn: options.attention(d_model, nhead)?,
            multihead_attn: options.attention(d_model, nhead)?,
            blocks: Blocks::new(d_model, &options)?,
            norm1: options.norm(d_model)?,
            norm2: options.norm(d_model)?,
            norm3: options.norm(d_model)?,
        })
    }

    /// Decodes `tgt` against an encoder's output, without masks.
    #[track_caller]
    pub fn forward(&self, tgt: &Tensor, memory: &Tensor) -> Result<Tensor> {
        self.forward_with(tgt, memory, |o| o)
    }

    /// [`forward`](Self::forward) with masks.
    #[track_caller]
    pub fn forward_with(
        &self,
        tgt: &Tensor,
        memory: &Tensor,
        options: impl FnOnce(DecoderForwardOptions) -> DecoderForwardOptions,
    ) -> Result<Tensor> {
        let masks = options(Default::default());
        let self_attention = |x: &Tensor| {
            attend(&self.self_attn, x, x, [&masks.tgt_mask, &masks.tgt_key_padding_mask], masks.tgt_is_causal)
        };
        let cross_attention = |x: &Tensor| {
            attend(
                &self.multihead_attn,
                x,
                memory,
                [&masks.memory_mask, &masks.memory_key_padding_mask],
                masks.memory_is_causal,
            )
        };
        let x = self.blocks.residual(tgt, &self.norm1, &self_attention)?;
        let x = self.blocks.residual(&x, &self.norm2, &cross_attention)?;
        reported(self, self.blocks.feed_forward(&x, &self.norm3))
    }
}

macro_rules! stacks {
    ($($(#[$doc:meta])* $name:ident of $layer:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Module)]
        #[non_exhaustive]
        pub struct $name {
            /// The layers, in order.
            pub layers: Vec<$layer>,
            /// A norm after the last layer. There is none at first.
            pub norm: Option<LayerNorm>,
        }

        impl $name {
            /// A stack of copies of `layer`, which all start with its weights, as in PyTorch.
            pub fn new(layer: &$layer, num_layers: usize) -> Result<Self> {
                Ok(Self { layers: (0..num_layers).map(|_| layer.copy()).collect::<Result<_>>()?, norm: None })
            }
        }
    )*};
}

stacks! {
    /// A stack of encoder layers.
    ///
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// let layer = nn::TransformerEncoderLayer::new_with(8, 2, |o| o.dim_feedforward(16usize).batch_first(true))?;
    /// let encoder = nn::TransformerEncoder::new(&layer, 3)?;
    /// let x = Tensor::randn([1, 3, 8])?;
    /// let padding = Tensor::new([[false, false, true]])?;
    /// assert_eq!(encoder.forward_with(&x, |o| o.src_key_padding_mask(&padding))?.shape(), [1, 3, 8]);
    /// # Ok::<(), Error>(())
    /// ```
    TransformerEncoder of TransformerEncoderLayer;
    /// A stack of decoder layers.
    ///
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// let layer = nn::TransformerDecoderLayer::new_with(8, 2, |o| o.dim_feedforward(16usize))?;
    /// let decoder = nn::TransformerDecoder::new(&layer, 3)?;
    /// let target = Tensor::randn([4, 1, 8])?; // [positions, batch, features]
    /// let memory = Tensor::randn([6, 1, 8])?;
    /// assert_eq!(decoder.forward(&target, &memory)?.shape(), [4, 1, 8]);
    /// # Ok::<(), Error>(())
    /// ```
    TransformerDecoder of TransformerDecoderLayer;
}

impl TransformerEncoder {
    /// [`forward`](Forward::forward) with masks.
    #[track_caller]
    pub fn forward_with(
        &self,
        src: &Tensor,
        options: impl FnOnce(EncoderForwardOptions) -> EncoderForwardOptions,
    ) -> Result<Tensor> {
        let masks = options(Default::default());
        let mut x = src.clone();
        for layer in &self.layers {
            x = layer.forward_with(&x, |_| masks.clone())?;
        }
        reported(self, x.apply(&self.norm))
    }
}

impl Forward for TransformerEncoder {
    #[track_caller]
    fn forward(&self, src: &Tensor) -> Result<Tensor> {
        self.forward_with(src, |o| o)
    }
}

impl TransformerDecoder {
    /// Decodes `tgt` against an encoder's output, without masks.
    #[track_caller]
    pub fn forward(&self, tgt: &Tensor, memory: &Tensor) -> Result<Tensor> {
        self.forward_with(tgt, memory, |o| o)
    }

    /// [`forward`](Self::forward) with masks.
    #[track_caller]
    pub fn forward_with(
        &self,
        tgt: &Tensor,
        memory: &Tensor,
        options: impl FnOnce(DecoderForwardOptions) -> DecoderForwardOptions,
    ) -> Result<Tensor> {
        let masks = options(Default::default());
        let mut x = tgt.clone();
        for layer in &self.layers {
            x = layer.forward_with(&x, memory, |_| masks.clone())?;
        }
        reported(self, x.apply(&self.norm))
    }
}

/// An encoder and a decoder, each ending in a norm. To use masks, call `forward_with` on each of the two.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
/// let model = nn::Transformer::new_with(8, 2, 1, 1, |o| o.dim_feedforward(16usize).batch_first(true))?;
/// let source = Tensor::randn([3, 6, 8])?;
/// let target = Tensor::randn([3, 4, 8])?;
/// assert_eq!(model.forward(&source, &target)?.shape(), [3, 4, 8]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Module)]
#[non_exhaustive]
pub struct Transformer {
    /// The encoder.
    pub encoder: TransformerEncoder,
    /// The decoder.
    pub decoder: TransformerDecoder,
}

impl Transformer {
    plain_constructor! {
        /// A model of `d_model` features and `nhead` heads, whose matrices are Xavier-uniform.
        (d_model: usize, nhead: usize, num_encoder_layers: usize, num_decoder_layers: usize)
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        d_model: usize,
        nhead: usize,
        num_encoder_layers: usize,
        num_decoder_layers: usize,
        options: impl FnOnce(TransformerOptions) -> TransformerOptions,
    ) -> Result<Self> {
        let options = options(Default::default());
        let encoding = TransformerEncoderLayer::new_with(d_model, nhead, |_| options.clone())?;
        let decoding = TransformerDecoderLayer::new_with(d_model, nhead, |_| options.clone())?;
        let model = Self {
            encoder: TransformerEncoder {
                norm: Some(options.norm(d_model)?),
                ..TransformerEncoder::new(&encoding, num_encoder_layers)?
            },
            decoder: TransformerDecoder {
                norm: Some(options.norm(d_model)?),
                ..TransformerDecoder::new(&decoding, num_decoder_layers)?
            },
        };
        for param in model.parameters().iter().filter(|_| initialises()) {
            param.update(|values| if values.dim() > 1 { init::xavier_uniform_(values) } else { Ok(()) })?;
        }
        Ok(model)
    }

    /// A model from an encoder and a decoder that you have set up yourself. Their weights stay as they are.
    #[doc(alias("custom_encoder", "custom_decoder"))]
    pub fn from_parts(encoder: TransformerEncoder, decoder: TransformerDecoder) -> Self {
        Self { encoder, decoder }
    }

    /// Encodes `src`, and decodes `tgt` against it, without masks.
    #[track_caller]
    pub fn forward(&self, src: &Tensor, tgt: &Tensor) -> Result<Tensor> {
        reported(self, self.decoder.forward(tgt, &src.apply(&self.encoder)?))
    }
}
