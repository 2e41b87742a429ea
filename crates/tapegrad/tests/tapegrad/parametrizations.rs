//! A parametrized weight trains, copies and saves like any other. `layers.rs` compares the values with PyTorch's.

use tapegrad::nn::utils::*;
use tapegrad::prelude::*;

#[test]
fn weight_norm_keeps_the_function_until_it_is_trained_and_after_it_is_removed() -> Result<()> {
    manual_seed(0);
    let net = nn::sequential![nn::Linear::new(3, 4)?, nn::Tanh::new(), nn::Linear::new(4, 1)?];
    let x = Tensor::randn([8, 3])?;
    let plain = net.forward(&x)?;
    let net = weight_norm_with(net, |o| o.name("0.weight"))?;
    assert!(net.forward(&x)?.allclose_with(&plain, |o| o.atol(1e-6))?);

    let snapshot = net.clone();
    let mut optimizer = optim::Adam::new(net.parameters(), 0.05)?;
    for _ in 0..50 {
        optimizer.step(&net.forward(&x)?.mse_loss(x.narrow(1, 0, 1)?)?.backward()?)?;
    }
    let trained = net.forward(&x)?;
    assert!(trained.mse_loss(x.narrow(1, 0, 1)?)?.item::<f32>()? < 0.05);
    assert!(snapshot.forward(&x)?.allclose_with(plain, |o| o.atol(1e-6))?);

    remove_parametrizations(&net, "0.weight")?;
    assert!(net.forward(&x)?.equal(trained)?);
    assert_eq!(net.state_dict()?.paths().collect::<Vec<_>>(), ["0.bias", "0.weight", "2.bias", "2.weight"]);
    Ok(())
}

#[test]
fn nothing_is_trained_or_written_in_vain() -> Result<()> {
    let layer = nn::Linear::new(2, 2)?;
    let mut too_early = optim::SGD::new(layer.parameters(), 0.1)?;
    let layer = spectral_norm(layer)?;
    let gradients = layer.forward(&Tensor::ones([1, 2])?)?.sum(..)?.backward()?;
    for error in [too_early.step(&gradients).unwrap_err(), layer.weight.update(Tensor::zero_).unwrap_err()] {
        assert!(error.message().contains("parametrized"), "{error}");
    }
    layer.weight.set_frozen(true);
    assert_eq!(layer.parameter_tree()?.keys(), ["bias"]);
    Ok(())
}

#[test]
fn a_bad_parametrization_leaves_the_layer_as_it_was() -> Result<()> {
    let layer = nn::Linear::new(2, 3)?;
    let transposing = register_parametrization(layer.share(), "weight", nn::Lambda::new(Tensor::t));
    assert!(transposing.unwrap_err().message().contains("turns f32 [3, 2] into f32 [2, 3]"));
    let misspelt = weight_norm_with(layer.share(), |o| o.name("wieght"));
    assert!(misspelt.unwrap_err().message().ends_with("near it are: weight, bias"));
    assert!(!layer.weight.is_parametrized());
    Ok(())
}

#[test]
fn parametrizations_are_chained_and_follow_the_module() -> Result<()> {
    let layer = register_parametrization(nn::Linear::new(2, 2)?, "weight", nn::Lambda::new(Tensor::exp))?;
    let layer = spectral_norm(layer)?.to(DType::F64)?;
    let weight = layer.weight.tensor()?;
    assert!(weight.dtype() == DType::F64 && weight.gt(0)?.all(..)?.item()?);
    assert!(weight.svdvals()?.select(0, 0)?.allclose(1)?);
    assert!(layer.state_dict()?.get("parametrizations.weight.1._u").is_some());
    assert!(layer.summary_for(&Tensor::ones([5, 2])?.to(DType::F64)?)?.contains("Linear -> [5, 2]"));
    Ok(())
}

#[test]
fn spectral_norm_survives_a_weight_of_zeros() -> Result<()> {
    let layer = nn::build_with(|o| o.init(false), || spectral_norm(nn::Linear::new(2, 2)?))?;
    layer.parameters()[0].update(|weight| weight.fill_(3))?;
    assert!(layer.weight.tensor()?.allclose(0.5)?);
    Ok(())
}

#[test]
fn an_optimizer_from_before_a_removal_fails() -> Result<()> {
    let layer = spectral_norm(nn::Linear::new(3, 2)?)?;
    let mut optimizer = optim::SGD::new(layer.parameters(), 0.1)?;
    remove_parametrizations(&layer, "weight")?;
    let gradients = layer.forward(&Tensor::ones([1, 3])?)?.sum(..)?.backward()?;
    assert!(optimizer.step(&gradients).unwrap_err().to_string().contains("make the optimizer again"));
    optim::SGD::new(layer.parameters(), 0.1)?.step(&gradients)
}

#[test]
fn spectral_norm_trains_beside_a_layer_that_is_kept_in_evaluation() -> Result<()> {
    manual_seed(0);
    let frozen = nn::BatchNorm1d::new(4)?;
    frozen.eval();
    let net = nn::sequential![frozen, nn::Dropout::new(0.1)?, nn::Linear::new(4, 4)?];
    let net = spectral_norm_with(net, |o| o.name("2.weight"))?;
    let before = net.state_dict()?;
    let _output = net.forward(&Tensor::ones([2, 4])?)?;
    let key = "2.parametrizations.weight.0._u";
    assert!(!net.state_dict()?[key].equal(&before[key])?);
    Ok(())
}

#[test]
fn a_plain_recurrence_reads_its_weight_as_often_for_any_length() -> Result<()> {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    static READS: AtomicUsize = AtomicUsize::new(0);
    let counted = nn::Lambda::new(|weight| weight.mul(1).inspect(|_| _ = READS.fetch_add(1, Relaxed)));
    let layer = register_parametrization(nn::RNN::new(2, 3)?, "weight_hh_l0", counted)?;
    let reads = |steps: usize| {
        READS.store(0, Relaxed);
        layer.forward(&Tensor::ones([steps, 1, 2])?).map(|_| READS.load(Relaxed))
    };
    assert_eq!(reads(20)?, reads(1)?);
    Ok(())
}
