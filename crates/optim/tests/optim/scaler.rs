//! Loss scaling.

use tapegrad_autograd::{Autograd, Gradients, Param};
use tapegrad_optim::{GradScaler, SGD};
use tapegrad_tensor::{DType, ErrorKind, Result, Tensor, autocast};

/// The scaled gradients of `slope × weight`, by way of f16.
fn gradients(scaler: &GradScaler, weight: &Param, slope: f64) -> Result<Gradients> {
    let y = autocast(DType::F16, || Tensor::ones([1, 1])?.linear(weight))?;
    scaler.scale(&y.to(DType::F32)?.mul(slope)?.sum(..)?)?.backward()
}

#[test]
fn a_gradient_below_the_range_of_f16_survives() -> Result<()> {
    let (weight, slope) = (Param::new(Tensor::ones([1, 1])?)?, 0.5f64.powi(30));
    for (enabled, expected) in [(false, 0.0), (true, slope)] {
        let mut scaler = GradScaler::new_with(|o| o.enabled(enabled))?;
        let unscaled = scaler.unscale(gradients(&scaler, &weight, slope)?)?.unwrap();
        assert_eq!(unscaled.wrt(&weight)?.item::<f64>()?, expected);
    }
    Ok(())
}

#[test]
fn an_overflow_skips_the_step_and_a_restored_scaler_goes_on_alike() -> Result<()> {
    let weight = Param::new(Tensor::zeros([1, 1])?)?;
    let (mut optimizer, mut scaler) = (SGD::new([&weight], 1.0)?, GradScaler::new_with(|o| o.growth_interval(2))?);
    let mut history = Vec::new();
    for slope in [2.0, 2.0, 2.0, 2.0, f64::NAN, 2.0] {
        let stepped = scaler.step(&mut optimizer, gradients(&scaler, &weight, slope)?)?;
        history.push((stepped, scaler.current_scale() / 16384.0, weight.tensor()?.item::<f32>()?));
        let state = scaler.state_dict()?;
        scaler = GradScaler::new();
        scaler.load_state_dict(&state)?;
    }
    let expected = [
        (false, 2.0, 0.0),
        (false, 1.0, 0.0),
        (true, 1.0, -2.0),
        (true, 2.0, -4.0),
        (false, 1.0, -4.0),
        (true, 1.0, -6.0),
    ];
    assert_eq!(history, expected);
    Ok(())
}

#[test]
fn bad_options_and_f16_parameters_are_refused() -> Result<()> {
    assert!(
        GradScaler::new_with(|o| o.init_scale(0)).is_err() && GradScaler::new_with(|o| o.backoff_factor(1)).is_err()
    );
    let (weight, mut scaler) = (Param::new(Tensor::ones([1, 1])?.to(DType::F16)?)?, GradScaler::new());
    assert_eq!(scaler.unscale(gradients(&scaler, &weight, 1e-3)?).unwrap_err().kind(), ErrorKind::DType);
    Ok(())
}
