//! Loss scaling.

use tapegrad_autograd::{Autograd, Gradients, Param};
use tapegrad_optim::{AdamW, GradScaler, Optimizer, SGD, clip_grad_norm};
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
        let unscaled = scaler.unscale(gradients(&scaler, &weight, slope)?, [&weight])?.unwrap();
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
    assert_eq!(scaler.unscale(gradients(&scaler, &weight, 1e-3)?, [&weight]).unwrap_err().kind(), ErrorKind::DType);
    Ok(())
}

fn zero() -> Result<Param> {
    Param::new(Tensor::zeros([1, 1])?)
}

/// Steps `weight` at a rate of 1, and gives its new value.
fn step(scaler: &mut GradScaler, weight: &Param, gradients: Gradients) -> Result<f32> {
    scaler.step(&mut SGD::new([weight], 1.0)?, gradients)?;
    weight.tensor()?.item()
}

#[test]
fn only_the_stepped_parameters_can_overflow() -> Result<()> {
    let [weight, other_model] = [zero()?, zero()?];
    let input = Tensor::zeros([1, 1])?.to(DType::F16)?.requires_grad()?;
    let mut scaler = GradScaler::new();
    let loss = other_model.tensor()?.mul(f64::INFINITY)?.add(&input)?.add(&weight)?.sum(..)?;
    let gradients = scaler.scale(&loss)?.backward()?;
    assert_eq!(step(&mut scaler, &weight, gradients.clone())?, -1.0);
    assert_eq!(scaler.current_scale(), 65536.0);
    assert_eq!(step(&mut scaler, &other_model, gradients)?, 0.0);
    assert_eq!(scaler.current_scale(), 32768.0);
    Ok(())
}

#[test]
fn several_optimizers_adapt_the_scale_once_between_them() -> Result<()> {
    let weights = [zero()?, zero()?];
    let mut scaler = GradScaler::new_with(|o| o.init_scale(8).growth_interval(2))?;
    let nan = f64::NAN;
    let mut history = Vec::new();
    for slopes in [[nan, 1.0], [nan, nan], [1.0, 1.0], [1.0, nan], [1.0, 1.0], [1.0, 1.0]] {
        let first = gradients(&scaler, &weights[0], slopes[0])?;
        let second = gradients(&scaler, &weights[1], slopes[1])?;
        let values = [step(&mut scaler, &weights[0], first)?, step(&mut scaler, &weights[1], second)?];
        history.push((values, scaler.current_scale()));
    }
    let expected = [
        ([0.0, -1.0], 4.0),
        ([0.0, -1.0], 2.0),
        ([-1.0, -2.0], 2.0),
        ([-2.0, -2.0], 1.0),
        ([-3.0, -3.0], 1.0),
        ([-4.0, -4.0], 2.0),
    ];
    assert_eq!(history, expected);
    Ok(())
}

#[test]
fn gradients_that_wait_keep_the_scale_of_their_loss() -> Result<()> {
    let [slow, fast] = [zero()?, zero()?];
    let mut scaler = GradScaler::new_with(|o| o.init_scale(64))?;
    let mut waiting = gradients(&scaler, &slow, 1.0)?;
    scaler.scale(&slow.tensor()?.sum(..)?)?.backward_into(&mut waiting)?;
    for _ in 0..3 {
        let overflowing = gradients(&scaler, &fast, f64::INFINITY)?;
        step(&mut scaler, &fast, overflowing)?;
    }
    assert_eq!(step(&mut scaler, &slow, waiting.clone())?, -2.0);
    assert_eq!(scaler.current_scale(), 8.0);

    // No one number unscales a sum over two scales.
    scaler.scale(&slow.tensor()?.sum(..)?)?.backward_into(&mut waiting)?;
    assert_eq!(step(&mut scaler, &slow, waiting)?, -2.0);
    assert_eq!(scaler.current_scale(), 8.0);
    Ok(())
}

#[test]
fn a_step_after_unscaling_and_clipping_does_not_unscale_again() -> Result<()> {
    let weight = zero()?;
    let mut scaler = GradScaler::new_with(|o| o.init_scale(64).growth_interval(2))?;
    let mut unscaled = scaler.unscale(gradients(&scaler, &weight, 4.0)?, [&weight])?.unwrap();
    assert!(clip_grad_norm(&mut unscaled, [&weight], 0.5)?.total_norm.allclose(4)?);
    assert!((step(&mut scaler, &weight, unscaled.clone())? + 0.5).abs() < 1e-6);
    assert_eq!(scaler.current_scale(), 64.0);

    scaler.scale(&weight.tensor()?.sum(..)?)?.backward_into(&mut unscaled)?;
    assert!(scaler.unscale(unscaled, [&weight]).unwrap_err().message().contains("accumulate first"));
    Ok(())
}

#[test]
fn a_queued_step_leaves_all_as_a_plain_one_does() -> Result<()> {
    type New = fn(&Param) -> Result<Box<dyn Optimizer>>;
    let adam: New = |weight| Ok(Box::new(AdamW::new([weight], 0.1)?));
    let sgd: New = |weight| Ok(Box::new(SGD::new_with([weight], 0.1, |o| o.momentum(0.9))?));
    for new in [adam, sgd] {
        let history = |is_queued: bool| -> Result<Vec<Vec<f64>>> {
            let weight = Param::new(Tensor::ones([1, 1])?)?;
            let mut optimizer = new(&weight)?;
            let mut scaler = GradScaler::new_with(|o| o.growth_interval(2usize))?;
            let mut history = Vec::new();
            for slope in [1e6, 0.1, 1e6, 0.2, -0.3, 0.1, 1e6] {
                let scaled = gradients(&scaler, &weight, slope)?;
                if is_queued {
                    scaler.queue_step(&mut *optimizer, scaled, |_| Ok(()))?;
                } else {
                    scaler.step(&mut *optimizer, scaled)?;
                }
                history.push(weight.tensor()?.to_vec()?);
                for state in [optimizer.state_dict()?, scaler.state_dict()?] {
                    history.extend(state.leaves().map(Tensor::to_vec).collect::<Result<Vec<_>>>()?);
                }
            }
            Ok(history)
        };
        assert_eq!(history(true)?, history(false)?);
    }
    Ok(())
}
