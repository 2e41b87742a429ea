//! Distributions and initialisers at their extremes.

use tapegrad::nn::distributions::{Bernoulli, Categorical};
use tapegrad::prelude::*;

#[test]
fn a_class_that_is_ruled_out_is_never_drawn() -> Result<()> {
    const SAMPLES: usize = 1 << 17;
    // This seed has a uniform draw of exactly 0 for the second class.
    manual_seed(277);
    assert_eq!(Tensor::rand([SAMPLES, 2])?.select(1, 1)?.amin(..)?.item::<f32>()?, 0.0);
    for distribution in [
        Categorical::from_logits(Tensor::new([f32::NEG_INFINITY, 0.0])?)?,
        Categorical::from_logits(Tensor::new([-50f32, 0.0])?)?,
        Categorical::from_probs(Tensor::new([-0f32, 1.0])?)?,
    ] {
        manual_seed(277);
        assert_eq!(distribution.sample(SAMPLES)?.amin(..)?.item::<i64>()?, 1);
    }
    Ok(())
}

#[test]
fn a_certain_bernoulli_has_no_surprise() -> Result<()> {
    let certain = Bernoulli::from_logits(Tensor::new([f32::NEG_INFINITY, f32::INFINITY])?)?;
    let sample = certain.sample(())?;
    assert_eq!(sample.to_vec::<f32>()?, [0.0, 1.0]);
    assert_eq!(certain.log_prob(&sample)?.to_vec::<f32>()?, [0.0; 2]);
    assert_eq!(certain.log_prob(sample.rsub(1)?)?.to_vec::<f32>()?, [f32::NEG_INFINITY; 2]);
    assert_eq!(certain.entropy()?.to_vec::<f32>()?, [0.0; 2]);
    Ok(())
}

#[test]
fn a_truncated_normal_hugs_the_near_bound_of_any_tail() -> Result<()> {
    manual_seed(0);
    for start in [10.0, 29.0, 31.0, 100.0, 1e6f64] {
        for (a, b) in [(start, 2.0 * start), (f64::NEG_INFINITY, -start)] {
            let mut values = Tensor::zeros(20_000)?.to(DType::F64)?;
            nn::init::trunc_normal_with_(&mut values, |o| o.a(a).b(b))?;
            // The mean excess over the bound is 1 / start - 2 / start³ + ...
            let excess = values.abs()?.sub(start)?.mean(..)?.item::<f64>()?;
            assert!((excess / (1.0 / start - 2.0 / start.powi(3)) - 1.0).abs() < 0.03, "{excess} from {a} to {b}");
        }
    }
    Ok(())
}
