//! Each layer takes PyTorch's weights under their own names and gives PyTorch's results.
//! `scripts/record_layers.py` records them.

use tapegrad::prelude::*;

fn check<M: Module>(name: &str, layer: M, call: impl FnOnce(&M, &[Tensor]) -> Result<Vec<Tensor>>) -> Result<()> {
    let case =
        tapegrad::io::load(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tapegrad/layers.safetensors"))?.subtree(name)?;
    layer.load_state_dict(&case.subtree("state").unwrap_or_default())?;
    let (actual, expected) = (call(&layer, &case.subtree("input")?.flatten())?, case.subtree("output")?.flatten());
    assert_eq!(actual.len(), expected.len(), "{name}");
    for (actual, expected) in actual.iter().zip(&expected) {
        let agrees = actual.is_same_size(expected) && actual.allclose_with(expected, |o| o.rtol(1e-4).atol(1e-5))?;
        assert!(agrees, "{name} gives\n{actual}\nand not\n{expected}");
    }
    Ok(())
}

fn forward(layer: &impl Forward, x: &[Tensor]) -> Result<Vec<Tensor>> {
    Ok(vec![layer.forward(&x[0])?])
}

fn train_then_eval(layer: &(impl Forward + Module), x: &[Tensor]) -> Result<Vec<Tensor>> {
    let trained = [layer.forward(&x[0])?, layer.forward(&x[0].mul(2)?)?];
    layer.eval();
    Ok([&trained[..], &forward(layer, x)?].concat())
}

#[test]
fn layers_of_one_input() -> Result<()> {
    let image = nn::sequential![
        nn::Conv2d::new_with(2, 4, [2, 3], |o| o
            .padding("same")
            .dilation([1, 2])
            .groups(2)
            .padding_mode(PadMode::Reflect))?,
        nn::GroupNorm::new(2, 4)?,
        nn::PReLU::new_with(|o| o.num_parameters(4))?,
        nn::MaxPool2d::new(2),
        nn::ConvTranspose2d::new_with(4, 4, 2, |o| o.stride(2).padding(1).output_padding(1).groups(2))?,
        nn::PixelShuffle::new(2),
        nn::ReplicationPad2d::new(1),
        nn::Upsample::new_with(|o| o.scale_factor(1.5).mode(InterpolateMode::Bilinear)),
        nn::AdaptiveAvgPool2d::new(2),
        nn::Flatten::new(),
        nn::LayerNorm::new(4)?,
        nn::Linear::new(4, 3)?,
        nn::RMSNorm::new(3)?,
        nn::LeakyReLU::new_with(|o| o.negative_slope(0.2)),
    ];
    check("sequential", image, forward)?;
    check("embedding", nn::Embedding::new_with(4, 2, |o| o.max_norm(0.5))?, forward)?;
    check("embedding_bag", nn::EmbeddingBag::new_with(4, 2, |o| o.padding_idx(0))?, forward)?;
    check("bilinear", nn::Bilinear::new(2, 3, 2)?, |layer, x| Ok(vec![layer.forward(&x[0], &x[1])?]))
}

#[test]
fn running_statistics() -> Result<()> {
    let unbiased = nn::sequential![
        nn::BatchNorm1d::new_with(2, |o| o.bias(false))?,
        nn::GroupNorm::new_with(1, 2, |o| o.bias(false))?
    ];
    check("unbiased_norms", unbiased, forward)?;
    check("batch_norm", nn::BatchNorm1d::new(2)?, train_then_eval)?;
    check("cumulative_norm", nn::BatchNorm2d::new_with(2, |o| o.momentum(None).affine(false))?, train_then_eval)?;
    check(
        "instance_norm",
        nn::InstanceNorm1d::new_with(2, |o| o.affine(true).track_running_stats(true))?,
        train_then_eval,
    )
}

#[test]
fn reparametrised_layers() -> Result<()> {
    use nn::utils::{spectral_norm, weight_norm, weight_norm_with};

    fn with_gradients(layer: &(impl Forward + Module), x: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut outputs = train_then_eval(layer, x)?;
        let gradients = Tensor::stack(&outputs, 0)?.sin()?.sum(..)?.backward()?;
        outputs.push(layer.named_gradients(&gradients).ravel()?.sort(0)?.values);
        Ok(outputs)
    }
    for age in ["new", "old"] {
        check(&format!("{age}_weight_norm"), weight_norm(nn::Conv1d::new(2, 3, 2)?)?, with_gradients)?;
        let whole = weight_norm_with(nn::Linear::new(3, 2)?, |o| o.dim(None))?;
        check(&format!("{age}_whole_weight_norm"), whole, with_gradients)?;
    }
    check("spectral_norm", spectral_norm(nn::ConvTranspose1d::new(2, 2, 2)?)?, with_gradients)?;
    let evaluating = spectral_norm(nn::Linear::new(3, 2)?)?;
    evaluating.eval();
    check("old_spectral_norm", evaluating, with_gradients)?;
    check("lstm_weight_norm", weight_norm_with(nn::LSTM::new(2, 3)?, |o| o.name("weight_hh_l0"))?, |lstm, x| {
        let result = lstm.forward(&x[0])?;
        Ok(vec![result.output, result.h_n, result.c_n])
    })
}

#[test]
fn recurrent_layers() -> Result<()> {
    let rnn = nn::RNN::new_with(2, 3, |o| o.num_layers(2).nonlinearity(nn::RNNActivation::Relu).bias(false))?;
    check("rnn", rnn, |rnn, x| rnn.forward(&x[0]).map(|run| vec![run.output, run.h_n]))?;
    let stacked = |o: nn::RNNOptions| o.num_layers(2).batch_first(true).bidirectional(true);
    check("gru", nn::GRU::new_with(2, 2, stacked)?, |gru, x| {
        let lengths = Tensor::new([3, 1])?;
        gru.forward_with(&x[0], |o| o.h0(&x[1]).lengths(&lengths)).map(|run| vec![run.output, run.h_n])
    })?;
    check("lstm", nn::LSTM::new_with(2, 3, |o| stacked(o).proj_size(2))?, |lstm, x| {
        lstm.forward_with(&x[0], |o| o.h0(&x[1]).c0(&x[2]).lengths([3, 1]))
            .map(|run| vec![run.output, run.h_n, run.c_n])
    })?;
    check("gru_cell", nn::GRUCell::new(2, 3)?, |cell, x| Ok(vec![cell.forward(&x[0], Some(&x[1]))?]))?;
    check("lstm_cell", nn::LSTMCell::new(2, 3)?, |cell, x| {
        cell.forward(&x[0], Some(&cell.forward(&x[0], None)?)).map(|state| vec![state.h, state.c])
    })
}

#[test]
fn attention_layers() -> Result<()> {
    let padding = Tensor::new([[false, false, true], [false; 3]])?;
    let attention =
        nn::MultiheadAttention::new_with(4, 2, |o| o.kdim(3).vdim(2).add_bias_kv(true).add_zero_attn(true))?;
    check("attention", attention, |layer, x| {
        let run = |weights| {
            layer.forward_with(&x[0], &x[1], &x[2], |o| {
                o.key_padding_mask(&padding).is_causal(true).need_weights(weights)
            })
        };
        Ok(vec![run(false)?.output, run(true)?.weights.expect("they were asked for")])
    })?;
    let encoder = nn::TransformerEncoderLayer::new_with(4, 2, |o| {
        o.dim_feedforward(5).dropout(0).activation(nn::Lambda::new(Tensor::gelu)).batch_first(true).norm_first(true)
    })?;
    check("encoder", encoder, |layer, x| {
        let causal = Tensor::full([3, 3], true)?.triu_with(|o| o.diagonal(1))?;
        let masked = layer.forward_with(&x[0], |o| o.src_mask(causal).src_key_padding_mask(&padding))?;
        Ok(vec![layer.forward_with(&x[0], |o| o.is_causal(true))?, masked])
    })?;
    let transformer = nn::Transformer::new_with(4, 2, 1, 2, |o| o.dim_feedforward(3).dropout(0))?;
    check("transformer", transformer, |model, x| Ok(vec![model.forward(&x[0], &x[1])?]))
}

#[test]
fn initialisers_give_their_spreads() -> Result<()> {
    manual_seed(0);
    type Fill = fn(&mut Tensor) -> Result<()>;
    let std_after = |fill: Fill| {
        let mut weight = Tensor::zeros([30, 20, 4])?;
        fill(&mut weight)?;
        weight.std(..)?.item::<f64>()
    };
    let schemes: [(Fill, f64); 5] = [
        (nn::init::xavier_uniform_, 0.1),
        (nn::init::xavier_normal_, 0.1),
        (nn::init::kaiming_uniform_, (2.0 / 80.0f64).sqrt()),
        (nn::init::trunc_normal_, 0.8796),
        (nn::init::orthogonal_, 80f64.sqrt().recip()),
    ];
    for (fill, expected) in schemes {
        assert!((std_after(fill)? / expected - 1.0).abs() < 0.04, "{expected}");
    }
    Ok(())
}

#[test]
fn a_cache_appends_in_place_and_rotation_depends_only_on_distance() -> Result<()> {
    manual_seed(0);
    let (rotary, x, mut cache) = (nn::RotaryEmbedding::new(4)?, Tensor::randn([2, 40, 6])?, nn::KvCache::new());
    let mut addresses = Vec::new();
    for step in x.split(1, 1)? {
        addresses.push(cache.append(&rotary.forward_at(&step, cache.len())?, &step)?.0.data_ptr());
    }
    addresses.dedup();
    assert!(addresses.len() <= 6, "{} buffers", addresses.len());
    let (keys, values) = cache.append(&x.narrow(1, 0, 0)?, &x.narrow(1, 0, 0)?)?;
    assert!(values.equal(&x)? && keys.allclose(rotary.forward(&x)?)?);
    let scores = |position| rotary.forward_at(&x, position).and_then(|x| x.matmul(x.matrix_transpose()?));
    assert!(scores(0)?.allclose_with(scores(1000)?, |o| o.atol(1e-4))?);
    Ok(())
}

#[test]
fn an_adapter_starts_as_its_base_and_merges_into_it() -> Result<()> {
    let (base, x) = (nn::Linear::new(3, 2)?, Tensor::randn([4, 3])?);
    let lora = nn::Lora::new_with(base.clone(), 1, |o| o.alpha(4))?;
    assert!(lora.forward(&x)?.equal(base.forward(&x)?)?);
    assert_eq!(Vec::from_iter(lora.state_dict()?.paths()), ["bias", "lora_A.weight", "lora_B.weight", "weight"]);
    assert_eq!(lora.forward(&x)?.sum(..)?.backward()?.len(), 2);
    lora.up.weight.update(|weight| weight.fill_(0.5))?;
    assert!(lora.merge()?.forward(&x)?.allclose_with(lora.forward(&x)?, |o| o.atol(1e-5))?);
    Ok(())
}

#[test]
fn an_adapter_on_a_half_precision_layer_is_f32() -> Result<()> {
    manual_seed(0);
    let half = DType::BF16;
    let x = Tensor::randn([4, 3])?.to(half)?;
    for lora in [
        nn::Lora::new(nn::Linear::new(3, 2)?.to(half)?, 1)?,
        nn::Lora::new(nn::Linear::new(3, 2)?, 1)?.to(half)?,
        nn::build_with(|o| o.dtype(half), || nn::Lora::around(nn::Linear::new(3, 2)?, 3, 2, 1))?,
    ] {
        // A file may hold the adapter in the layer's dtype.
        lora.load_state_dict(&lora.state_dict()?.map(|tensor| tensor.add(0.5)?.to(half))?)?;
        let y = lora.forward(&x)?;
        let gradients = y.sum(..)?.backward()?;
        assert_eq!(
            [gradients.wrt(&lora.down.weight)?.dtype(), gradients.wrt(&lora.up.weight)?.dtype()],
            [DType::F32; 2]
        );
        let merged = lora.merge()?.forward(&x)?;
        assert_eq!([y.dtype(), merged.dtype()], [half; 2]);
        assert!(merged.allclose_with(&y, |o| o.atol(0.03).rtol(0.02))?);
    }
    Ok(())
}

/// The tiles draw their parts of the mask again in the backward pass, from positions in one stream.
#[test]
fn attention_with_dropout_equals_its_formula() -> Result<()> {
    let inputs = [[2, 3, 150, 8], [2, 3, 301, 8], [2, 3, 301, 5]].map(|shape| Tensor::randn(shape)?.requires_grad());
    let inputs = inputs.into_iter().collect::<Result<Vec<_>>>()?;
    let [q, k, v] = &inputs[..] else { unreachable!() };
    let tiled =
        q.scaled_dot_product_attention_with(k, v, |o| o.dropout_p(0.3).scale(0.5).generator(Generator::new(4)))?;
    let weights = q.matmul(k.transpose(2, 3)?)?.mul(0.5)?.softmax(-1)?;
    let plain = weights.dropout_with(0.3, |o| o.generator(Generator::new(4)))?.matmul(v)?;
    assert!(tiled.allclose_with(&plain, |o| o.atol(1e-4))?);
    let [tiled, plain] = [tiled.square()?.sum(..)?.backward()?, plain.square()?.sum(..)?.backward()?];
    for input in &inputs {
        assert!(tiled.get(input).unwrap().allclose_with(plain.get(input).unwrap(), |o| o.atol(1e-3))?);
    }
    Ok(())
}
