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
