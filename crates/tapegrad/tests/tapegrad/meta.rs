//! Models on the meta device, and the summaries that are made there.

use std::sync::{Arc, Mutex};

use tapegrad::prelude::*;
use tapegrad::{ErrorKind, QFormat, QTensor};

fn on_meta<M>(build: impl FnOnce() -> Result<M>) -> Result<M> {
    nn::build_with(|o| o.device(Device::meta()), build)
}

/// What a summary says of the outputs of the first module at `path`.
fn outputs_at<'a>(table: &'a str, path: &str) -> Option<&'a str> {
    let row = table.lines().find(|row| row.split(' ').next() == Some(path)).expect("the path is in the table");
    row.split_once(" -> ").and_then(|(_, rest)| rest.split("  ").next())
}

fn assert_same_state(found: &Tree, expected: &Tree) -> Result<()> {
    for (path, tensor) in expected.iter() {
        assert!(found[path].equal(tensor)?, "{path} has changed");
    }
    Ok(())
}

/// Checks that a layer has the shapes on the meta device that it has on the CPU: built there, moved there, and in a
/// summary. The outputs, the gradients and an optimizer's step are all tried.
fn check<M: Module>(
    build: impl Fn() -> Result<M>,
    inputs: &[&Tensor],
    call: impl Fn(&M, &[Tensor]) -> Result<Tensor>,
) -> Result<()> {
    let name = std::any::type_name::<M>();
    let train = |layer: &M, device: Device| -> Result<Vec<Vec<usize>>> {
        let inputs = inputs.iter().map(|x| x.to(&device)).collect::<Result<Vec<_>>>()?;
        let y = call(layer, &inputs)?;
        assert_eq!(y.device(), device, "{name}");
        let mut shapes = vec![y.shape().to_vec()];
        if !layer.parameters().is_empty() {
            let gradients = y.sum(..)?.backward()?;
            shapes.extend(layer.named_gradients(&gradients).iter().map(|(_, grad)| grad.shape().to_vec()));
            optim::SGD::new(layer.parameters(), 0.1)?.step(&gradients)?;
        }
        Ok(shapes)
    };
    let layer = build()?;
    let expected = train(&layer, Device::cpu())?;
    assert_eq!(train(&on_meta(&build)?, Device::meta())?, expected, "{name}");
    assert_eq!(train(&build()?.to(Device::meta())?, Device::meta())?, expected, "{name}");

    let state = layer.state_dict()?;
    let inputs: Vec<Tensor> = inputs.iter().copied().cloned().collect();
    let table = layer.summary_running(|layer| call(layer, &inputs))?;
    assert!(outputs_at(&table, "").is_some_and(|shapes| shapes.starts_with(&format!("{:?}", expected[0]))), "{table}");
    assert_same_state(&layer.state_dict()?, &state)
}

/// [`check`] for layers of one input.
macro_rules! check_all {
    ($x:expr => $($layer:expr),+ $(,)?) => {
        let x = $x;
        $(check(|| Ok($layer), &[&x], |layer, x| layer.forward(&x[0]))?;)+
    };
}

#[test]
fn layers_of_one_input() -> Result<()> {
    use nn::*;
    check_all!(Tensor::randn([2, 4, 6])? =>
        Linear::new(6, 3)?, Lora::new(Linear::new(6, 3)?, 2)?, Conv1d::new(4, 2, 3)?, ConvTranspose1d::new(4, 2, 3)?,
        BatchNorm1d::new(4)?, BatchNorm1d::new_with(4, |o| o.momentum(None))?, GroupNorm::new(2, 4)?,
        InstanceNorm1d::new_with(4, |o| o.affine(true).track_running_stats(true))?, LayerNorm::new(6)?,
        RMSNorm::new(6)?, PReLU::new()?, RotaryEmbedding::new(4)?, Dropout::new(0.5)?, Dropout1d::new(0.5)?,
        AlphaDropout::new(0.5)?, FeatureAlphaDropout::new(0.5)?, TransformerEncoderLayer::new(6, 2)?,
        TransformerEncoder::new(&TransformerEncoderLayer::new(6, 2)?, 2)?, Lambda::new(|x| x.mean(1)),
    );
    check_all!(Tensor::randn([2, 4, 6, 6])? =>
        Conv2d::new_with(4, 2, 3, |o| o.padding(1).padding_mode(PadMode::Reflect))?, ConvTranspose2d::new(4, 2, 3)?,
        BatchNorm2d::new(4)?, InstanceNorm2d::new(4)?, Dropout2d::new(0.5)?,
        Upsample::new_with(|o| o.scale_factor(1.5).mode(InterpolateMode::Bilinear)),
    );
    check_all!(Tensor::randn([2, 4, 4, 4, 4])? =>
        Conv3d::new(4, 2, 3)?, ConvTranspose3d::new(4, 2, 3)?, BatchNorm3d::new(4)?, InstanceNorm3d::new(4)?,
        Dropout3d::new(0.5)?,
    );
    check_all!(Tensor::new([[1i64, 0, 4], [2, 2, 3]])? =>
        Embedding::new_with(5, 3, |o| o.padding_idx(0).max_norm(0.5).scale_grad_by_freq(true))?,
        Embedding::new_with(5, 3, |o| o.sparse(true))?, EmbeddingBag::new_with(5, 3, |o| o.padding_idx(0))?,
        EmbeddingBag::new_with(5, 3, |o| o.mode(ops::Combine::Amax))?,
    );
    Ok(())
}

#[test]
fn stateless_layers() -> Result<()> {
    /// Each follows a learned slope, so that there is a backward pass through it.
    macro_rules! check_stateless {
        ($shape:expr => $($layer:expr),+ $(,)?) => {
            check_all!(Tensor::randn($shape)? => $(nn::sequential![PReLU::new()?, $layer]),+);
        };
    }
    use nn::*;
    check_stateless!([2, 4, 6] =>
        ReLU::new(), ReLU6::new(), LeakyReLU::new(), ELU::new(), CELU::new(), SELU::new(), GELU::new(), SiLU::new(),
        Mish::new(), GLU::new(1), Sigmoid::new(), LogSigmoid::new(), Hardsigmoid::new(), Hardswish::new(), Tanh::new(),
        Hardtanh::new(), Softplus::new(), Softsign::new(), Tanhshrink::new(), Hardshrink::new(), Softshrink::new(),
        Threshold::new(0.1, 2.0), Softmax::new(1), Softmin::new(1), LogSoftmax::new(1), MaxPool1d::new(2),
        AvgPool1d::new(2), LPPool1d::new(2.0, 2), AdaptiveMaxPool1d::new(4), AdaptiveAvgPool1d::new(4),
        LocalResponseNorm::new(2), Fold::new([3, 4], 2), Unflatten::new(1, [2, 2]), Identity::new(), Flatten::new(),
        ZeroPad1d::new(1), ReflectionPad1d::new(1), ReplicationPad1d::new(1), CircularPad1d::new(1),
        ConstantPad1d::new(1, 2.0),
    );
    check_stateless!([2, 4, 6, 6] =>
        MaxPool2d::new(2), AvgPool2d::new(2), LPPool2d::new(2.0, 2), AdaptiveMaxPool2d::new(4),
        AdaptiveAvgPool2d::new(4), Unfold::new(2), PixelShuffle::new(2), PixelUnshuffle::new(2), ChannelShuffle::new(2),
        ZeroPad2d::new(1), ReflectionPad2d::new(1), ReplicationPad2d::new(1), CircularPad2d::new(1),
        ConstantPad2d::new(1, 2.0),
    );
    check_stateless!([2, 2, 4, 4, 4] =>
        MaxPool3d::new(2), AvgPool3d::new(2), LPPool3d::new(2.0, 2), AdaptiveMaxPool3d::new(3),
        AdaptiveAvgPool3d::new(3), ZeroPad3d::new(1), ReflectionPad3d::new(1), ReplicationPad3d::new(1),
        CircularPad3d::new(1), ConstantPad3d::new(1, 2.0),
    );
    Ok(())
}

#[test]
fn layers_of_other_signatures() -> Result<()> {
    let x = &Tensor::randn([5, 2, 4])?;
    let lengths = &Tensor::new([5i64, 3])?;
    let stacked = |o: nn::RNNOptions| o.num_layers(2).bidirectional(true).dropout(0.5);
    check(|| nn::RNN::new(4, 3), &[x], |rnn, x| Ok(rnn.forward(&x[0])?.output))?;
    check(
        || nn::GRU::new_with(4, 3, stacked),
        &[x, lengths],
        |gru, x| Ok(gru.forward_with(&x[0], |o| o.lengths(&x[1]))?.output),
    )?;
    check(|| nn::LSTM::new(4, 3), &[x], |lstm, x| Ok(lstm.forward(&x[0])?.output))?;
    check(
        || nn::LSTM::new_with(4, 3, |o| stacked(o).proj_size(2)),
        &[x, lengths],
        |lstm, x| Ok(lstm.forward_with(&x[0], |o| o.lengths(&x[1]))?.output),
    )?;
    let step = &Tensor::randn([2, 4])?;
    check(|| nn::RNNCell::new(4, 3), &[step], |cell, x| cell.forward(&x[0], None))?;
    check(|| nn::GRUCell::new(4, 3), &[step], |cell, x| cell.forward(&x[0], None))?;
    check(|| nn::LSTMCell::new(4, 3), &[step], |cell, x| Ok(cell.forward(&x[0], None)?.h))?;
    check(|| nn::Bilinear::new(4, 4, 3), &[step], |layer, x| layer.forward(&x[0], &x[0]))?;
    let ids = &Tensor::new([1i64, 2, 4])?;
    let offsets = &Tensor::new([0i64, 2])?;
    check(|| nn::EmbeddingBag::new(5, 3), &[ids, offsets], |bag, x| bag.forward_with(&x[0], |o| o.offsets(&x[1])))?;
    let padding = &Tensor::full([2, 5], false)?;
    for need_weights in [false, true] {
        check(
            || nn::MultiheadAttention::new_with(4, 2, |o| o.add_bias_kv(true).dropout(0.1)),
            &[x, padding],
            |layer, x| {
                let masked = |o: nn::AttentionForwardOptions| o.key_padding_mask(&x[1]).is_causal(true);
                Ok(layer.forward_with(&x[0], &x[0], &x[0], |o| masked(o).need_weights(need_weights))?.output)
            },
        )?;
    }
    let decoder = || nn::TransformerDecoderLayer::new(4, 2);
    check(decoder, &[x], |layer, x| layer.forward(&x[0], &x[0]))?;
    check(|| nn::TransformerDecoder::new(&decoder()?, 2), &[x], |layer, x| layer.forward(&x[0], &x[0]))?;
    check(|| nn::Transformer::new(4, 2, 1, 1), &[x], |model, x| model.forward(&x[0], &x[0]))
}

#[test]
fn seven_billion_parameters_train_without_memory() -> Result<()> {
    let generator_state = Generator::current().state();
    let net = on_meta(|| {
        let block = nn::TransformerEncoderLayer::new_with(4096, 32, |o| o.dim_feedforward(16_384).batch_first(true))?;
        let blocks = nn::TransformerEncoder::new(&block, 34)?;
        Ok(nn::sequential![nn::Embedding::new(32_000, 4096)?, blocks, nn::Linear::new(4096, 32_000)?])
    })?;
    assert!(net.summary()?.ends_with("7109090560 parameters, 7109090560 trainable"), "{}", net.summary()?);
    let ids = Tensor::zeros_with([64, 4096], |o| o.dtype(DType::I64).device(Device::meta()))?;
    assert_eq!(outputs_at(&net.summary_for(&ids)?, "1.layers.0-33.linear1"), Some("[64, 4096, 16384]"));

    let mut gradients = net.forward(&ids)?.flatten(0, 1)?.cross_entropy(ids.flatten(0, 1)?)?.backward()?;
    assert_eq!(gradients.len(), net.parameters().len());
    optim::clip_grad_norm(&mut gradients, net.parameters(), 1.0)?;
    optim::AdamW::new(net.parameters(), 1e-3)?.step(&gradients)?;
    assert_eq!(Generator::current().state(), generator_state);
    Ok(())
}

#[test]
fn initialisation_takes_no_memory() -> Result<()> {
    use nn::init::*;
    let mut weight = Tensor::zeros_with([1 << 20, 1 << 20], |o| o.device(Device::meta()))?;
    for scheme in [xavier_uniform_, xavier_normal_, kaiming_uniform_, kaiming_normal_, trunc_normal_, orthogonal_, eye_]
    {
        scheme(&mut weight)?;
        assert!(weight.device().is_meta());
    }
    assert_eq!(QTensor::quantize(&weight, QFormat::Q4K)?.shape(), weight.shape());
    Ok(())
}

#[test]
fn optimizers_step() -> Result<()> {
    macro_rules! check_steps {
        ($($optimizer:ident),*) => {$(
            let layer = on_meta(|| nn::Linear::new_with(4, 3, |o| o.bias(false)))?;
            let mut optimizer = optim::$optimizer::new(layer.parameters(), 0.1)?;
            for _ in 0..2 {
                optimizer.step(&layer.weight.tensor()?.square()?.sum(..)?.backward()?)?;
            }
            let weight = layer.weight.tensor()?;
            assert!(weight.shape() == [3, 4] && weight.device().is_meta(), stringify!($optimizer));
        )*};
    }
    check_steps!(SGD, ASGD, Rprop, Adam, AdamW, Adamax, NAdam, RAdam, Adagrad, Adadelta, RMSprop, Adafactor, Muon);
    Ok(())
}

#[test]
fn values_cannot_be_read_or_saved() -> Result<()> {
    let layer = on_meta(|| nn::Linear::new(4, 3))?;
    let path = std::env::temp_dir().join(format!("tapegrad-meta-{}.safetensors", std::process::id()));
    let attempts = [
        layer.save(&path),
        layer.weight.tensor()?.to_vec::<f32>().map(drop),
        layer.copy()?.to(Device::cpu()).map(drop),
        nn::Linear::new(4, 3)?.load_state_dict(&layer.state_dict()?),
        nn::Lambda::new(|x| x.mul(x.sum(..)?.item::<f64>()?)).summary_for(&Tensor::ones(2)?).map(drop),
    ];
    for attempt in attempts {
        let error = attempt.unwrap_err();
        assert!(error.to_string().contains("meta device has a shape and a dtype, but no values"), "{error}");
    }
    assert!(!path.exists());
    Ok(())
}

#[derive(Clone, Module)]
struct FirstHalf;

impl Forward for FirstHalf {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.narrow(-1, 0, x.size(-1)? / 2)
    }
}

#[derive(Module)]
struct Quantized {
    weight: QTensor,
}

impl Forward for Quantized {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.weight.matmul_t(x)
    }
}

#[test]
fn a_summary_finds_layers_however_they_are_called() -> Result<()> {
    #[derive(Module)]
    struct Net {
        embedding: nn::Embedding,
        first_relu: nn::ReLU,
        second_relu: nn::ReLU,
        twice: nn::Tanh,
        quantized: Option<Box<Quantized>>,
        halves: nn::Sequential,
        list: Vec<nn::Linear>,
        unused: nn::Linear,
        head: nn::Linear,
        /// It stays on the CPU when the module moves.
        #[module(skip)]
        positions: Tensor,
    }

    impl Forward for Net {
        fn forward(&self, ids: &Tensor) -> Result<Tensor> {
            let x = self.embedding.forward(ids)?.add(&self.positions)?.to(Device::cpu())?;
            let x = self.quantized.forward(&self.first_relu.forward(&x)?.apply(&self.twice)?)?;
            let x = self.halves.forward(&x)?.apply(&self.second_relu)?.apply(&self.twice)?;
            self.head.forward(&self.list.forward(&x)?)
        }
    }

    let embedding = nn::Embedding::new(10, 32)?;
    let net = Net {
        head: nn::Linear::from_params(embedding.weight.clone(), None),
        embedding,
        first_relu: nn::ReLU::new(),
        second_relu: nn::ReLU::new(),
        twice: nn::Tanh::new(),
        quantized: Some(Box::new(Quantized { weight: QTensor::quantize(Tensor::ones([16, 32])?, QFormat::Q4_0)? })),
        halves: nn::sequential![FirstHalf, FirstHalf],
        list: vec![nn::Linear::new(4, 5)?, nn::Linear::new(5, 32)?],
        unused: nn::Linear::new(1, 1)?,
        positions: Tensor::randn([3, 32])?,
    };
    let table = net.summary_for(&Tensor::new([1i64, 2, 3])?)?;
    let expected = [
        ("", "[3, 10]"),
        ("embedding", "[3, 32]"),
        ("first_relu", "[3, 32]"),
        ("second_relu", "[3, 4]"),
        ("twice", "[3, 32] | [3, 4]"),
        ("quantized", "[3, 16]"),
        ("halves", "[3, 4]"),
        ("halves.0", "[3, 8]"),
        ("halves.1", "[3, 4]"),
        ("list.0", "[3, 5]"),
        ("list.1", "[3, 32]"),
        ("head", "[3, 10]"),
    ];
    for (path, shapes) in expected {
        assert_eq!(outputs_at(&table, path), Some(shapes), "{path} in\n{table}");
    }
    assert_eq!(outputs_at(&table, "unused"), None);
    assert_eq!(table.lines().last(), net.summary()?.lines().last());

    let alike = (FirstHalf, FirstHalf);
    let table = alike.summary_running(|alike| Tensor::ones(8)?.apply(&alike.0)?.apply(&alike.1))?;
    assert!([None, Some("[4]")].contains(&outputs_at(&table, "0")), "{table}");
    Ok(())
}

#[test]
fn a_summary_changes_nothing_that_the_model_shares() -> Result<()> {
    let norm = nn::BatchNorm1d::new(2)?;
    let state = norm.state_dict()?;
    let cache = Arc::new(Mutex::new(nn::KvCache::new()));
    let prompt = Tensor::randn([4, 2, 3])?;
    drop(cache.lock().unwrap().append(&prompt, &prompt)?);

    let captured_norm = norm.share();
    let captured_cache = Arc::clone(&cache);
    let net = nn::Lambda::new(move |x| {
        let x = captured_norm.forward(x)?.add(Tensor::randn(x.shape())?)?;
        let mut cache = captured_cache.lock().unwrap();
        drop(cache.append(&x, &x)?);
        assert_eq!(cache.len(), 4);
        Ok(cache.append(&x, &x)?.0)
    });
    let generator_state = Generator::current().state();
    for _ in 0..2 {
        assert_eq!(outputs_at(&net.summary_for(&prompt)?, ""), Some("[4, 6, 3]"));
    }
    assert_eq!(net.summary_for(&Tensor::ones([4, 5, 3])?).unwrap_err().kind(), ErrorKind::Shape);

    assert_eq!(Generator::current().state(), generator_state);
    assert_same_state(&norm.state_dict()?, &state)?;
    let (keys, _) = cache.lock().unwrap().append(&prompt, &prompt)?;
    assert!(keys.equal(Tensor::cat([&prompt, &prompt], 1)?)?);
    // Outside a summary, no operand follows another to the meta device.
    assert_eq!(prompt.to(Device::meta())?.add(&prompt).unwrap_err().kind(), ErrorKind::Device);
    Ok(())
}
