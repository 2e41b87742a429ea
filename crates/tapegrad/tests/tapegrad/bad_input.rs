//! Calls with random arguments, which often have no meaning. Each must return or fail, and so must its backward pass.
//!
//! `python/tests/test_bad_input.py` does this for every op that has a binding. The rest are here.

use std::panic::catch_unwind;

use tapegrad::autograd::func::{Randomness, jvp, vmap_with};
use tapegrad::nn::distributions::*;
use tapegrad::nn::init;
use tapegrad::prelude::*;
use tapegrad::rand_core::Rng;
use tapegrad::{Index, QFormat, QTensor, SparseTensor};

/// Runs a call once for each seed. Some must succeed, or the arguments never got past the first check.
fn check(name: &str, call: fn() -> Result<Tensor>) {
    let seeds = std::env::var("TAPEGRAD_FUZZ_CALLS").map_or(400, |calls| calls.parse().expect("it is a number"));
    let attempt = |seed| {
        manual_seed(seed);
        call().map(|y| drop(y.ones_like().and_then(|ones| y.backward_with(|o| o.gradient(ones)))))
    };
    let returns =
        |&seed: &u64| catch_unwind(|| attempt(seed)).unwrap_or_else(|_| panic!("{name}, seed {seed}")).is_ok();
    assert!((0..seeds).filter(returns).count() > 0, "{name} refused every call");
}

/// Declares one test for each call.
macro_rules! calls {
    ($($name:ident: $call:expr;)*) => {$(
        #[test]
        fn $name() {
            check(stringify!($name), || $call);
        }
    )*};
}

fn any<T: Copy>(choices: &[T]) -> T {
    choices[Generator::current().next_u32() as usize % choices.len()]
}

/// Mostly `usual`, so that calls with many arguments get deep, and otherwise one of the `others`.
fn mostly<T: Copy>(usual: T, others: &[T]) -> T {
    any(&[usual, usual, usual, usual, any(others)])
}

fn flag() -> bool {
    any(&[false, true])
}

fn small() -> usize {
    mostly(2, &[0, 1, 3, 4])
}

fn size() -> usize {
    mostly(2, &[0, 1, 3, 4, 1 << 62, usize::MAX])
}

fn int() -> i64 {
    mostly(1, &[-3, -1, 0, 2, 3, i64::MIN, i64::MAX])
}

fn float() -> f64 {
    mostly(0.5, &[-1.5, 0.0, 2.0, 1e300, f64::INFINITY, f64::NAN])
}

fn shape(rank: usize) -> Vec<usize> {
    (0..mostly(rank, &[0, 1, 2, 3, 4])).map(|_| small()).collect()
}

fn values(shape: &[usize], dtype: DType) -> Result<Tensor> {
    let scale = mostly(2.0, &[0.0, -5.0, 1e30, f64::INFINITY, f64::NAN]);
    let x = Tensor::rand(shape)?.mul(scale)?.to(mostly(dtype, DType::ALL))?;
    if x.dtype().is_inexact() && flag() { x.requires_grad() } else { Ok(x) }
}

fn x(rank: usize) -> Result<Tensor> {
    values(&shape(rank), DType::F32)
}

fn ids(rank: usize) -> Result<Tensor> {
    values(&shape(rank), DType::I64)
}

fn maybe(rank: usize) -> Result<Option<Tensor>> {
    mostly(false, &[true]).then(|| x(rank)).transpose()
}

fn index() -> Result<Vec<Index>> {
    let entry = |_| {
        let entries = s![int(), int()..int();int(), ..=int();int(), NewAxis, Ellipsis, [int(), 0], ids(1)?];
        Ok(entries[any(&[0, 1, 2, 3, 4, 5, 6])].clone())
    };
    (0..small()).map(entry).collect()
}

fn sparse() -> Result<SparseTensor> {
    match any(&[0, 1, 2]) {
        0 => SparseTensor::coo(ids(2)?, x(1)?, shape(2)),
        1 => x(2)?.to_sparse_with(|o| o.sparse_dim(mostly(2, &[int()]))),
        _ => x(2)?.to_sparse_csr(),
    }
}

fn tree() -> Result<Tree> {
    let paths = [mostly("a", &["", "a.b", "b"]), mostly("b.c", &["b", "b..c", "."])];
    paths.into_iter().map(|path| Ok((path, x(2)?))).collect()
}

fn filled(fill: impl FnOnce(&mut Tensor) -> Result<()>) -> Result<Tensor> {
    let mut weight = x(2)?;
    fill(&mut weight).map(|()| weight)
}

/// Trains a parameter for two steps.
fn stepped<O: Optimizer>(build: impl FnOnce([&Param; 1], f64) -> Result<O>) -> Result<Tensor> {
    let param = Param::new(x(2)?)?;
    let mut optimizer = build([&param], float())?;
    for _ in 0..2 {
        let mut gradients = param.tensor()?.abs()?.sum(..)?.backward()?;
        optim::clip_grad_norm_with(&mut gradients, [&param], float(), |o| o.norm_type(float()))?;
        optimizer.step(&gradients)?;
    }
    param.tensor()
}

fn rates(schedule: optim::Schedule) -> Result<Tensor> {
    Tensor::new(schedule.then(size(), optim::Schedule::constant(float())).lr(size()))
}

calls! {
    at: x(3)?.at(index()?);
    update_at: filled(|x| x.update_at(index()?, |part| part.add_(int())));
    zip_map: ids(2)?.zip_map([ids(1)?], |a: i64, [b]| a.max(b));
    unbind_array: x(2)?.unbind_array(int()).map(|[first, _]| first);
    from_storage: Tensor::from_storage(&x(3)?, int(), [size(), size()], [int(), int()]);
    triplet_loss: x(2)?.triplet_margin_with_distance_loss(x(2)?, x(2)?, |a, b| a.cdist(b));
    pad_sequence: Tensor::pad_sequence_with([x(2)?, x(2)?], |o| o.batch_first(flag()).padding_value(float()));
    lstm_layer: {
        let (weights, first) = ([values(&[8, small()], DType::F32)?, values(&[8, small()], DType::F32)?], maybe(2)?);
        let options = |o: ops::LstmOptions| o.h0(first).reverse(flag()).lengths([int(), int()]);
        Ok(x(3)?.lstm_layer_with(&weights[0], &weights[1], options)?.output)
    };
    gru_layer: {
        let (weights, first) = ([values(&[6, small()], DType::F32)?, values(&[6, small()], DType::F32)?], maybe(2)?);
        Ok(x(3)?.gru_layer_with(&weights[0], &weights[1], |o| o.h0(first).reverse(flag()))?.output)
    };
    mapped: vmap_with(|x| x.dropout(float()), &x(2)?, |o| o.in_dims(int()).out_dims(int()).randomness(Randomness::Different));
    pushed_forward: Ok(jvp(|x| x.softmax(int()), &x(2)?, &x(2)?)?.1);

    quantize: {
        let weight = QTensor::quantize(values(&[small(), any(&[0, 32, 256])], DType::F32)?, any(QFormat::ALL))?;
        weight.matmul_t(values(&[small(), any(&[0, 32, 256])], DType::F32)?)
    };
    from_blocks: {
        let format = any(QFormat::ALL);
        QTensor::from_blocks(values(&[small(), small() * format.block_bytes()], DType::U8)?, format)?.dequantize()
    };

    coo: SparseTensor::coo(ids(2)?, x(1)?, [size(), size()])?.transpose(0, int())?.coalesce()?.to_dense();
    csr: SparseTensor::csr(Tensor::new([0, int(), small() as i64])?, ids(1)?, x(1)?, [size(), size()])?.to_dense();
    sparse_layouts: sparse()?.with_values(x(1)?)?.to_sparse_csr()?.to(any(DType::ALL))?.crow_indices();
    sparse_sums: x(2)?.add_sparse(&sparse()?.add(&sparse()?)?);
    sparse_reduction: sparse()?.sum(Keep(int()))?.sum(int())?.to_dense();
    sparse_products: sparse()?.mul(x(1)?)?.mul_sparse(&sparse()?)?.to_dense();
    sparse_addmm: x(1)?.sparse_addmm_with(&sparse()?, x(2)?, |o| o.alpha(float()).beta(int()));
    sampled_addmm: sparse()?.sampled_addmm(x(2)?, x(2)?)?.to_dense();
    sparse_mask: x(2)?.sparse_mask(&sparse()?)?.to_dense();

    tree_arithmetic: tree()?.add(tree()?)?.at(index()?)?.norm_all();
    tree_lists: Tree::cat(Tree::stack([tree()?, tree()?], int())?.split(int(), int())?, int())?.ravel();

    linear: nn::Linear::new(size(), size())?.forward(&x(2)?);
    bilinear: nn::Bilinear::new(size(), size(), size())?.forward(&x(2)?, &x(2)?);
    prelu: nn::PReLU::new_with(|o| o.num_parameters(size()))?.forward(&x(2)?);
    lora: nn::Lora::new(nn::Linear::new(small(), small())?, size())?.merge()?.forward(&x(2)?);
    conv: {
        let mode = any(&[PadMode::Constant, PadMode::Reflect, PadMode::Circular]);
        let options = |o: nn::ConvOptions| o.stride(int()).padding(int()).dilation(int()).groups(size()).padding_mode(mode);
        nn::Conv2d::new_with(size(), size(), size(), options)?.forward(&x(4)?)
    };
    same_conv: {
        let options = |o: nn::ConvOptions| o.padding("same").dilation(int()).padding_mode(PadMode::Replicate);
        nn::Conv1d::new_with(size(), size(), size(), options)?.forward(&x(3)?)
    };
    conv_transpose: nn::ConvTranspose1d::new_with(size(), size(), size(), |o| o.stride(size()).groups(size()))?.forward(&x(3)?);
    embedding: nn::Embedding::new_with(size(), size(), |o| o.padding_idx(int()).max_norm(float()).sparse(flag()))?.forward(&ids(2)?);
    embedding_bag: nn::EmbeddingBag::new_with(size(), size(), |o| o.max_norm(float()).sparse(flag()))?.forward(&ids(2)?);
    batch_norm: nn::BatchNorm1d::new_with(size(), |o| o.momentum(flag().then(float)).eps(float()))?.forward(&x(3)?);
    instance_norm: nn::InstanceNorm1d::new_with(size(), |o| o.track_running_stats(flag()))?.forward(&x(3)?);
    group_norm: nn::GroupNorm::new(size(), size())?.forward(&x(3)?);
    layer_norm: x(3)?.apply(&nn::LayerNorm::new([size(), size()])?)?.apply(&nn::RMSNorm::new(size())?);
    gru: {
        let (first, options) = (maybe(3)?, |o: nn::RNNOptions| o.num_layers(small()).bidirectional(flag()).batch_first(flag()));
        Ok(nn::GRU::new_with(size(), size(), options)?.forward_with(&x(3)?, |o| o.h0(first).lengths([int(), int()]))?.output)
    };
    lstm: {
        let (first, options) = (maybe(3)?, |o: nn::RNNOptions| o.num_layers(small()).proj_size(any(&[0, 1, size()])));
        Ok(nn::LSTM::new_with(size(), size(), options)?.forward_with(&x(3)?, |o| o.c0(first))?.c_n)
    };
    rnn_cell: nn::RNNCell::new(size(), size())?.forward(&x(2)?, maybe(2)?.as_ref());
    lstm_cell: Ok(nn::LSTMCell::new(size(), size())?.forward(&x(2)?, Some(&nn::LSTMState::new(x(2)?, x(2)?)))?.h);
    attention: {
        let layer = nn::MultiheadAttention::new_with(size(), size(), |o| {
            o.kdim(size()).add_bias_kv(flag()).add_zero_attn(flag()).batch_first(flag())
        })?;
        let (mask, padding) = (maybe(2)?, maybe(2)?);
        let options = |o: nn::AttentionForwardOptions| {
            o.attn_mask(mask).key_padding_mask(padding).is_causal(flag()).need_weights(flag())
        };
        Ok(layer.forward_with(&x(3)?, &x(3)?, &x(3)?, options)?.output)
    };
    transformer: nn::Transformer::new_with(size(), size(), 1, 1, |o| o.dim_feedforward(size()))?.forward(&x(3)?, &x(3)?);
    rotary: nn::RotaryEmbedding::new_with(size(), |o| o.base(float()).interleaved(flag()))?.forward_at(&x(3)?, size());
    kv_cache: {
        let mut cache = nn::KvCache::new();
        cache.append(&x(2)?, &x(2)?).map(drop)?;
        cache.truncate(size());
        Ok(cache.append(&x(2)?, &x(2)?)?.0)
    };

    eye: filled(init::eye_);
    kaiming: filled(init::kaiming_uniform_);
    orthogonal: filled(|w| init::orthogonal_with_(w, |o| o.gain(float())));
    trunc_normal: filled(|w| init::trunc_normal_with_(w, |o| o.mean(float()).std(float()).a(float())));
    normal: Normal::new(x(1)?, x(1)?).and_then(|normal| normal.log_prob(normal.rsample(size())?));
    categorical: Categorical::from_probs(&x(2)?).and_then(|classes| classes.log_prob(ids(1)?)?.add(classes.sample(size())?));
    bernoulli: Bernoulli::from_logits(&x(1)?).and_then(|coins| coins.log_prob(coins.sample(size())?));
    beta: Beta::new(x(1)?.exp()?, float()).and_then(|beta| beta.log_prob(beta.rsample(size())?));
    dirichlet: Dirichlet::new(x(2)?.exp()?).and_then(|dirichlet| dirichlet.log_prob(dirichlet.rsample(size())?));
    student: StudentT::new(float(), x(1)?, 1).and_then(|student| student.log_prob(student.rsample(size())?));
    binomial: Binomial::from_logits(size(), x(1)?).and_then(|trials| trials.log_prob(trials.sample(size())?));
    multinomial: Multinomial::from_logits(size(), x(2)?).and_then(|counts| counts.log_prob(counts.sample(size())?));
    multivariate: MultivariateNormal::from_covariance(x(2)?, x(1)?.exp()?.diag_embed()?)?.log_prob(x(2)?);
    mixture: MixtureSameFamily::new(Categorical::from_logits(x(1)?)?, Normal::new(x(2)?, 1)?)?.sample(size());
    sticks: TransformedDistribution::new(Normal::new(x(2)?, 1)?, StickBreakingTransform)?.rsample_with_log_prob(size())?.1.exp();

    sgd: stepped(|params, lr| optim::SGD::new_with(params, lr, |o| o.momentum(float()).nesterov(flag())));
    adam: stepped(|params, lr| optim::AdamW::new_with(params, lr, |o| o.betas((float(), float())).amsgrad(flag())));
    adafactor: stepped(|params, lr| optim::Adafactor::new_with(params, lr, |o| o.eps1(float())));
    muon: stepped(|params, lr| optim::Muon::new_with(params, lr, |o| o.ns_steps(size())));
    lbfgs: {
        let param = Param::new(x(2)?)?;
        let search = flag().then_some(optim::LineSearch::StrongWolfe);
        let options = |o: optim::LBFGSOptions| o.max_iter(small()).history_size(size()).line_search_fn(search);
        optim::LBFGS::new_with([&param], float(), options)?.step(|| param.tensor()?.abs()?.sum(..))
    };
    one_cycle: rates(optim::Schedule::one_cycle_with(float(), size(), |o| o.pct_start(float()).three_phase(flag()))?);
    cyclic: rates(optim::Schedule::cyclic_with(float(), float(), size(), |o| o.step_size_down(size()))?);
    warm_restarts: rates(optim::Schedule::warm_restarts(float(), size(), size(), float())?);
}
