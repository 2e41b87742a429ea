//! Derivatives at zero, at extremes and of empty tensors, where finite differences cannot judge them.

use tapegrad_autograd::Autograd;
use tapegrad_autograd::func::{grad, hessian, jvp};
use tapegrad_tensor::{DType, Reduction, Result, Tensor};

#[test]
fn whole_powers_have_every_derivative_at_zero() -> Result<()> {
    let x = Tensor::new([0.0])?.requires_grad()?;
    for power in 0..6 {
        for mut y in [x.pow(power)?, x.pow(Tensor::new([f64::from(power)])?)?] {
            for order in 1..7 {
                // The second term keeps a constant on the tape.
                [y] = y.add(x.mul(0)?)?.grad_with([&x], |o| o.create_graph(true))?;
                let expected = if order == power { (1..=power).product() } else { 0 };
                assert_eq!(y.item::<f64>()?, f64::from(expected), "derivative {order} of power {power}");
            }
        }
    }
    let both = hessian(|x| x.select(0, 0)?.pow(x.select(0, 1)?), &Tensor::new([0.0, 2.0])?)?;
    assert_eq!(both.to_vec::<f64>()?, [2.0, 0.0, 0.0, 0.0]);
    Ok(())
}

#[test]
fn a_reduction_of_nothing_is_a_constant() -> Result<()> {
    let x = Tensor::zeros([2, 0])?.requires_grad()?;
    let reductions: [fn(&Tensor) -> Result<Tensor>; 2] = [|x| x.logsumexp(1), |x| x.var(1)];
    for reduce in reductions {
        assert_eq!(jvp(reduce, &x, &x)?.1.to_vec::<f32>()?, [0.0; 2]);
        let seed = Tensor::ones(2)?.requires_grad()?;
        let [first] = reduce(&x)?.grad_with([&x], |o| o.gradient(&seed).create_graph(true))?;
        assert_eq!(first.sum(..)?.grad([&seed])?[0].to_vec::<f32>()?, [0.0; 2]);
    }
    for y in [x.logsumexp(1)?, x.var(1)?, x.softmax(1)?, x.log_softmax(1)?] {
        let [first] = y.sum(..)?.grad_with([&x], |o| o.create_graph(true))?;
        assert_eq!(first.sum(..)?.grad([&x])?[0].shape(), [2, 0]);
    }
    assert_eq!(x.logsumexp(1)?.to_vec::<f32>()?, [f32::NEG_INFINITY; 2]);
    assert!(x.var(1)?.isnan()?.all(..)?.item()?);
    Ok(())
}

#[test]
fn confident_logits_keep_their_small_loss_and_gradient() -> Result<()> {
    let logits = Tensor::new([-12.0f32, -17.0, -40.0, 12.0, 17.0, 40.0])?;
    let target = logits.gt(0)?.to(logits.dtype())?;
    let losses = |x: &Tensor| x.binary_cross_entropy_with_logits_with(&target, |o| o.reduction(Reduction::None));
    let values = losses(&logits)?.to_vec::<f64>()?;
    let slopes = grad(|x| losses(x)?.sum(..), &logits)?.to_vec::<f64>()?;
    for (index, logit) in logits.to_vec::<f64>()?.into_iter().enumerate() {
        let odds = (-logit.abs()).exp();
        assert!((values[index] / odds.ln_1p() - 1.0).abs() < 1e-5, "{values:?}");
        assert!((slopes[index] / (odds / (1.0 + odds)) + logit.signum()).abs() < 1e-5, "{slopes:?}");
    }
    Ok(())
}

#[test]
fn a_clamp_of_halves_passes_no_gradient_at_its_rounded_bounds() -> Result<()> {
    // In bf16, 0.1 rounds up and 0.7 down. So each result that is clamped lies a little inside its bound.
    let x = Tensor::new([-1.0f32, 0.25, 1.0])?.to(DType::BF16)?;
    assert_eq!(grad(|x| x.clamp(0.1, 0.7)?.sum(..), &x)?.to_vec::<f32>()?, [0.0, 1.0, 0.0]);
    Ok(())
}

#[test]
fn distances_whose_squares_leave_the_range_are_exact() -> Result<()> {
    for unit in [2f32.powi(80), 2f32.powi(-80)] {
        let points = Tensor::new([[0.0, 0.0], [3.0 * unit, 4.0 * unit]])?;
        assert_eq!(points.cdist(&points)?.to_vec::<f32>()?, [0.0, 5.0 * unit, 5.0 * unit, 0.0]);
        let gradient = grad(|points| points.pdist()?.sum(..), &points)?;
        assert!(gradient.allclose(Tensor::new([[-0.6f32, -0.8], [0.6, 0.8]])?)?);
    }
    Ok(())
}

#[test]
fn a_bag_ignores_whatever_its_padding_row_holds() -> Result<()> {
    let table = Tensor::new([[f32::NAN], [3.0], [5.0]])?;
    let ids = Tensor::new([[0, 1, 2], [0, 0, 0]])?;
    let means = |table: &Tensor| ids.embedding_bag_with(table, |o| o.padding_idx(0));
    assert_eq!(means(&table)?.to_vec::<f32>()?, [4.0, 0.0]);
    assert_eq!(grad(|table| means(table)?.sum(..), &table)?.to_vec::<f32>()?, [0.0, 0.5, 0.5]);
    Ok(())
}
