use tapegrad::autograd::func::jvp;

use super::*;

const COUNT: usize = 3000;

/// Asserts that the mean of `samples` along their first dimension is `expected`, within five standard errors.
fn assert_mean(name: &str, samples: &Tensor, expected: impl tapegrad::AsTensor) -> Result<()> {
    let samples = samples.detach().to(DType::F64)?;
    let allowed = samples.std(0)?.mul(5.0 / (COUNT as f64).sqrt())?.add(1e-12)?;
    let gap = samples.mean(0)?.sub(expected)?.abs()?;
    assert!(gap.le(&allowed)?.all(..)?.item::<bool>()?, "{name} is off by\n{gap}\nand not at most\n{allowed}");
    Ok(())
}

#[test]
fn samples_follow_their_distributions() -> Result<()> {
    manual_seed(0);
    let [a, b, c, d] = parameters()?.map(|parameter| parameter.detach());
    for (name, family) in FAMILIES {
        let p = family(&a, &b)?;
        let x = p.sample(&[COUNT])?;
        assert_eq!(x.shape(), [vec![COUNT], p.batch_shape(), p.event_shape()].concat(), "{name}");
        let log_prob = p.log_prob(&x)?;
        if let Ok(mean) = p.mean()
            && !name.contains("Cauchy")
        {
            assert_mean(name, &x, &mean)?;
            assert_mean(name, &x.sub(mean)?.square()?, p.variance()?)?;
        }
        if let Ok(entropy) = p.entropy() {
            assert_mean(name, &log_prob, entropy.neg()?)?;
        }
        if let Ok(shares) = p.cdf(&x) {
            let level = p.cdf(&x.select(0, 0)?)?.clamp(0.05, 0.95)?;
            if *name != "Poisson" {
                assert_mean(name, &shares.le(&level)?, &level)?;
            }
            assert!(p.icdf(&shares).map_or(Ok(true), |same| same.allclose_with(&x, |o| o.rtol(1e-4)))?, "{name}");
        }
        let q = family(&c, &d)?;
        if let Ok(divergence) = kl_divergence(&*p, &*q)
            && divergence.isfinite()?.all(..)?.item()?
            && *name != "Gumbel"
        {
            assert_mean(name, &log_prob.sub(q.log_prob(&x)?)?, divergence)?;
        }
    }
    Ok(())
}

/// The derivative of a mean is that of the samples, and also their product with the derivative of the density.
#[test]
fn reparametrised_samples_have_unbiased_gradients() -> Result<()> {
    manual_seed(0);
    let [a, b, c, d] = parameters()?.map(|parameter| parameter.detach());
    let direction = (c, d);
    let moving_support = ["Uniform", "Pareto", "Tanh"];
    for (name, family) in FAMILIES.iter().filter(|(name, _)| *name != "OneHotCategorical") {
        let at = (a.clone(), b.clone());
        if family(&a, &b)?.rsample(&[]).is_err() {
            continue;
        }
        let (x, pathwise) = jvp(|(a, b)| family(a, b)?.rsample(&[COUNT]), &at, &direction)?;
        if moving_support.contains(name) {
            if let Ok((_, slope)) = jvp(|(a, b)| family(a, b)?.mean(), &at, &direction) {
                assert_mean(name, &pathwise, slope)?;
            }
            continue;
        }
        let (_, mut score) = jvp(|(a, b)| family(a, b)?.log_prob(&x), &at, &direction)?;
        while score.dim() < x.dim() {
            score = score.unsqueeze(-1)?;
        }
        // The arc tangent is bounded, so that heavy tails do no harm.
        assert_mean(name, &pathwise.div(x.square()?.add(1)?)?.sub(x.atan()?.mul(score)?)?, 0)?;
    }
    Ok(())
}

#[test]
fn samples_keep_a_narrow_dtype_and_a_finite_density() -> Result<()> {
    manual_seed(0);
    let [a, b, ..] = parameters()?.map(|parameter| parameter.detach().to(DType::F32).unwrap());
    for (name, family) in FAMILIES.iter().filter(|(name, _)| *name != "Falling") {
        let p = family(&a, &b)?;
        let x = p.sample(&[COUNT])?;
        assert_eq!(x.dtype(), if name.starts_with("Categorical") { DType::I64 } else { DType::F32 }, "{name}");
        assert!(p.log_prob(&x)?.isfinite()?.all(..)?.item::<bool>()?, "{name}");
    }
    Ok(())
}

#[test]
fn a_sparse_dirichlet_puts_all_its_weight_on_one_class() -> Result<()> {
    manual_seed(0);
    let concentration = Tensor::full([3], 1e-5)?.requires_grad()?;
    let x = Dirichlet::new(&concentration)?.rsample(200)?;
    assert!(x.amax(-1)?.mean(..)?.item::<f32>()? > 0.999);
    assert!(x.square()?.sum(..)?.grad([&concentration])?[0].isfinite()?.all(..)?.item::<bool>()?);
    Ok(())
}

/// The pairs reach the series, the continued fraction and the asymptotic form.
#[test]
fn igamma_has_a_gradient_for_shapes_of_any_size() -> Result<()> {
    for (a, x) in [(1e-3, 1e-200), (1e-3, 0.9), (0.5, 30.0), (2.0, 3.0), (300.0, 280.0), (9e4, 9.03e4), (1e7, 1.0002e7)]
    {
        let shape = Tensor::new(a)?.requires_grad()?;
        let step = 1e-5 * f64::min(a, f64::sqrt(a));
        let [above, below] = Tensor::new([a + step, a - step])?.igammac(x)?.unbind_array(0)?;
        let [slope] = shape.igammac(x)?.grad([&shape])?;
        let expected = above.sub(below)?.div(2.0 * step)?;
        assert!(slope.allclose_with(&expected, |o| o.rtol(1e-6).atol(0))?, "{slope} at {a} and {x}, not {expected}");
    }
    let shape = Tensor::new([0.5, 2.0])?.requires_grad()?;
    assert!(shape.igamma(Tensor::new([[0.0], [f64::INFINITY]])?)?.sum(..)?.grad([&shape])?[0].allclose(0)?);
    Ok(())
}
