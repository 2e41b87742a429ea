use tapegrad::ErrorKind;
use tapegrad::autograd::grad_many_with;

use super::*;

fn family(name: &str) -> Family {
    FAMILIES.iter().find(|family| family.0 == name).unwrap().1
}

/// Compares a result and its gradient with PyTorch's.
fn compare(name: &str, result: Tensor, parameters: &[Tensor], expected: &Tree) -> Result<()> {
    let assert_close = |actual: &Tensor, expected: &Tensor| {
        let is_close = actual.allclose_with(expected, |o| o.rtol(1e-7).atol(1e-8).equal_nan(true))?;
        assert!(is_close && actual.is_same_size(expected), "{name} gives\n{actual}\nand not\n{expected}");
        Ok(())
    };
    assert_close(&result, &expected["result"])?;
    let Some(expected) = expected.get("gradient") else { return Ok(()) };
    let weights = Tensor::arange(result.numel())?.to(DType::F64)?.cos()?.view_as(&result)?;
    let gradients = grad_many_with(&[(result, weights)], parameters, |o| o.retain_graph(true))?;
    let flat = gradients.into_iter().zip(parameters).map(|(found, x)| found.unwrap_or(x.zeros_like()?).ravel());
    assert_close(&Tensor::cat(flat.collect::<Result<Vec<_>>>()?, 0)?, expected)
}

#[test]
fn every_method_gives_pytorchs_values_and_gradients() -> Result<()> {
    let recording = recording()?;
    let parameters @ [a, b, c, d] = &parameters()?;
    assert_eq!(recording.keys().len(), FAMILIES.len() + ["pairs", "parameters", "probability"].len());
    for (name, family) in FAMILIES {
        let recorded = recording.subtree(name)?;
        let p = family(a, b)?;
        for method in recorded.keys() {
            let result = match method {
                "value" => continue,
                "log_prob" => p.log_prob(&recorded["value"]),
                "cdf" => p.cdf(&recorded["value"]),
                "icdf" => p.icdf(&recording["probability"]),
                "entropy" => p.entropy(),
                "mean" => p.mean(),
                "variance" => p.variance(),
                _ => kl_divergence(&*p, &*family(c, d)?),
            };
            compare(&format!("{name}.{method}"), result?, parameters, &recorded.subtree(method)?)?;
        }
    }
    Ok(())
}

#[test]
fn divergences_between_families_are_pytorchs() -> Result<()> {
    let pairs = recording()?.subtree("pairs")?;
    let parameters @ [a, b, c, d] = &parameters()?;
    for p in pairs.keys() {
        let recorded = pairs.subtree(p)?;
        for q in recorded.keys() {
            let divergence = kl_divergence(&*family(p)(a, b)?, &*family(q)(c, d)?)?;
            compare(&format!("{p} to {q}"), divergence, parameters, &recorded.subtree(q)?)?;
        }
    }
    let error = kl_divergence(&Poisson::new(1)?, &Normal::new(0, 1)?).unwrap_err();
    assert!(error.message().contains("no formula for a Poisson and a Normal"), "{error}");
    Ok(())
}

#[test]
fn a_divergence_is_infinite_only_if_an_outcome_is_ruled_out() -> Result<()> {
    let fair = Categorical::from_probs(Tensor::ones(2)?)?;
    let to = |q: Categorical| kl_divergence(&fair, &q)?.item::<f32>();
    assert_eq!(to(Categorical::from_probs(Tensor::new([0f32, 1.0])?)?)?, f32::INFINITY);
    assert_eq!(to(Categorical::from_logits(Tensor::new([f32::NEG_INFINITY, 0.0])?)?)?, f32::INFINITY);
    assert!((to(Categorical::from_logits(Tensor::new([-200f32, 0.0])?)?)? - 99.307).abs() < 1e-3);

    let coin = Bernoulli::from_probs(0.5)?;
    assert_eq!(kl_divergence(&coin, &Bernoulli::from_probs(1)?)?.item::<f32>()?, f32::INFINITY);
    assert!((kl_divergence(&coin, &Bernoulli::from_logits(40)?)?.item::<f32>()? - 19.307).abs() < 1e-3);
    Ok(())
}

#[test]
fn bad_parameters_and_values_are_named() -> Result<()> {
    let lopsided = Tensor::new([[2f32, 1.0], [0.0, 2.0]])?;
    let pair = Tensor::ones(2)?;
    let cases = [
        (Normal::new(0, -1).map(drop), "scale must be positive, but element 0 is -1"),
        (Normal::new(f32::NAN, 1).map(drop), "loc must be a number"),
        (Uniform::new(1, 1).map(drop), "high - low must be positive"),
        (Binomial::from_probs(2.5, 0.5).map(drop), "total_count must be a whole number"),
        (Categorical::from_probs(pair.neg()?).map(drop), "the weights must be finite"),
        (MultivariateNormal::from_covariance(&pair, &lopsided).map(drop), "must be symmetric"),
        (MultivariateNormal::from_scale_tril(&pair, &lopsided).map(drop), "must be 0 above its diagonal"),
        (Gamma::new(1, 1)?.log_prob(-2).map(drop), "the value must be 0 or more, but element 0 is -2"),
        (Poisson::new(1)?.log_prob(0.5).map(drop), "the value must be a whole number"),
        (Binomial::from_probs(3, 0.5)?.log_prob(4).map(drop), "total_count minus the value"),
        (Dirichlet::new(&pair)?.log_prob(&pair).map(drop), "the sum of each event must be 1"),
        (Poisson::new(1)?.rsample(()).map(drop), "Poisson does not have this method"),
    ];
    for (outcome, cause) in cases {
        let error = outcome.unwrap_err();
        assert!(error.message().contains(cause) && error.kind() == ErrorKind::Argument, "{error}");
        assert_eq!(error.location().file(), file!());
    }
    Ok(())
}

#[test]
fn a_saturated_tanh_keeps_its_density() -> Result<()> {
    manual_seed(0);
    let mean = Tensor::new(20f32)?.requires_grad()?;
    let policy = TransformedDistribution::new(Normal::new(&mean, 1)?, TanhTransform)?;
    let (actions, log_probs) = policy.rsample_with_log_prob(1000)?;
    assert_eq!(actions.amin(..)?.item::<f32>()?, 1.0);
    // Far out, minus the logarithm of tanh's slope is 2x - log 4.
    let expected = 40.0 - 4f32.ln() - Normal::new(0, 1)?.entropy()?.item::<f32>()?;
    assert!((log_probs.mean(..)?.item::<f32>()? - expected).abs() < 0.2);
    assert!(log_probs.mean(..)?.grad([&mean])?[0].allclose(2)?);
    assert!(policy.log_prob(&actions)?.isfinite()?.all(..)?.item::<bool>()?);
    Ok(())
}

#[test]
fn masked_classes_add_nothing_to_the_gradient_of_a_divergence() -> Result<()> {
    let gradient = |p: Tensor, q: Tensor| {
        let p = p.requires_grad()?;
        kl_divergence(&Categorical::from_logits(&p)?, &Categorical::from_logits(q)?)?.mul(4)?.grad([&p])
    };
    let [masked] = gradient(Tensor::new([1.0, 2.0, f32::MIN])?, Tensor::new([2.0, 1.0, f32::MIN])?)?;
    let [plain] = gradient(Tensor::new([1f32, 2.0])?, Tensor::new([2f32, 1.0])?)?;
    assert!(masked.allclose(plain.pad([0, 1])?)?);
    Ok(())
}

#[test]
fn many_classes_sum_to_one_in_half_precision() -> Result<()> {
    manual_seed(0);
    let zeros = |count: usize, dtype| Tensor::zeros_with(count, |o| o.dtype(dtype));
    let total = |x: Tensor| x.to(DType::F32)?.sum(..)?.item::<f32>();
    assert!((total(Categorical::from_logits(zeros(3070, DType::BF16)?)?.probs)? - 1.0).abs() < 0.004);
    let relaxed = RelaxedOneHotCategorical::from_logits(0.5, zeros(32_000, DType::F16)?)?;
    assert!((total(relaxed.rsample(())?)? - 1.0).abs() < 0.004);

    let means = zeros(512, DType::BF16)?;
    let mixture = MixtureSameFamily::new(Categorical::from_probs(means.add(1)?)?, Normal::new(&means, 1)?)?;
    assert!((total(mixture.log_prob(&zeros(1, DType::BF16)?)?)? + 0.919).abs() < 0.04);
    Ok(())
}

#[test]
fn the_edges_of_a_parameter_keep_their_values() -> Result<()> {
    let failures = Tensor::new([0f32, 1.0])?;
    let certain = Geometric::from_probs(1f32)?;
    assert_eq!(certain.log_prob(&failures)?.to_vec::<f32>()?, [0.0, f32::NEG_INFINITY]);
    assert_eq!(certain.entropy()?.item::<f32>()?, 0.0);
    assert!(Geometric::from_logits(30f32)?.log_prob(&failures)?.allclose(Tensor::new([0f32, -30.0])?)?);

    // The first piece is e⁻²⁰⁰, which f32 cannot hold.
    let x = Tensor::new([-200f32])?;
    let stretch = StickBreakingTransform.log_abs_det_jacobian(&x, &StickBreakingTransform.forward(&x)?)?;
    assert!(stretch.allclose(-200)?);
    Ok(())
}

#[test]
fn an_infinite_moment_does_not_spoil_the_gradient_of_the_others() -> Result<()> {
    let scale = Tensor::new(2f32)?.requires_grad()?;
    let shapes = Tensor::new([0.5f32, 3.0])?;
    let families: [(&dyn Distribution, [f32; 2]); 2] =
        [(&InverseGamma::new(&shapes, &scale)?, [0.5, 1.0]), (&Pareto::new(&scale, &shapes)?, [1.5, 3.0])];
    for (family, slopes) in families {
        for (moment, slope) in [family.mean()?, family.variance()?].iter().zip(slopes) {
            assert_eq!(moment.select(0, 0)?.item::<f32>()?, f32::INFINITY);
            assert!(moment.select(0, 1)?.grad_with([&scale], |o| o.retain_graph(true))?[0].allclose(slope)?);
        }
    }
    Ok(())
}
