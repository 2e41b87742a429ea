//! Distributions give PyTorch's densities, and their samples follow those densities.

mod densities;
mod samples;

use tapegrad::nn::distributions::*;
use tapegrad::prelude::*;

/// What `scripts/record_distributions.py` has recorded.
fn recording() -> Result<Tree> {
    tapegrad::io::load(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tapegrad/distributions/pytorch.safetensors"))
}

/// Two tracked pairs of arguments for a [`Family`].
fn parameters() -> Result<[Tensor; 4]> {
    let tracked = recording()?.subtree("parameters")?.map(|parameter| parameter.requires_grad())?;
    Ok(tracked.flatten().try_into().unwrap())
}

/// It takes `a` of shape `[2, 3]` and `b` of shape `[3]`, whose values lie between 0.5 and 3.5.
type Family = fn(&Tensor, &Tensor) -> Result<Box<dyn Distribution>>;

fn definite(a: &Tensor) -> Result<Tensor> {
    a.unsqueeze(-1)?.mul(a.unsqueeze(-2)?)?.add(Tensor::eye(3)?)
}

macro_rules! families {
    ($($name:literal: |$a:pat_param, $b:pat_param| $distribution:expr;)*) => {
        const FAMILIES: &[(&str, Family)] = &[$(($name, |$a, $b| Ok(Box::new($distribution?)))),*];
    };
}

families! {
    "Normal": |a, b| Normal::new(a, b);
    "Laplace": |a, b| Laplace::new(a, b);
    "Cauchy": |a, b| Cauchy::new(a, b);
    "Gumbel": |a, b| Gumbel::new(a, b);
    "Uniform": |a, b| Uniform::new(-a, b);
    "Exponential": |a, _| Exponential::new(a);
    "Weibull": |a, b| Weibull::new(a, b);
    "Pareto": |a, b| Pareto::new(a, b + 6);
    "LogNormal": |a, b| LogNormal::new(a, b / 6);
    "HalfNormal": |a, _| HalfNormal::new(a);
    "HalfCauchy": |a, _| HalfCauchy::new(a);
    "Gamma": |a, b| Gamma::new(a, b);
    "Chi2": |a, _| Gamma::chi2(a);
    "InverseGamma": |a, b| InverseGamma::new(a + 6, b);
    "StudentT": |a, b| StudentT::new(a + 6, b, a);
    "Beta": |a, b| Beta::new(a, b);
    "Dirichlet": |a, _| Dirichlet::new(a);
    "Bernoulli": |a, b| Bernoulli::from_logits(a - b);
    "Bernoulli from probs": |a, _| Bernoulli::from_probs(a / 4);
    "Geometric": |a, _| Geometric::from_probs(a / 4);
    "Binomial": |a, b| Binomial::from_logits(7, a - b);
    "NegativeBinomial": |a, b| NegativeBinomial::from_probs(b, a / 6);
    "Poisson": |a, _| Poisson::new(a);
    "Categorical": |a, _| Categorical::from_logits(a);
    "Categorical from probs": |a, _| Categorical::from_probs(a);
    "OneHotCategorical": |a, _| OneHotCategorical::from_logits(a);
    "Multinomial": |a, _| Multinomial::from_probs(5, a);
    "RelaxedBernoulli": |a, b| RelaxedBernoulli::from_logits(b, a);
    "RelaxedOneHotCategorical": |a, b| RelaxedOneHotCategorical::from_logits(b.select(0, 0)?, a);
    "MultivariateNormal": |a, b| MultivariateNormal::from_covariance(b, definite(a)?);
    "MultivariateNormal from precision": |a, b| MultivariateNormal::from_precision(a, definite(b)?);
    "Independent": |a, b| Independent::new(Gamma::new(a, b)?, 1);
    "Mixture": |a, b| MixtureSameFamily::new(Categorical::from_probs(b)?, Normal::new(a, b)?);
    "Mixture of vectors": |a, b| {
        MixtureSameFamily::new(Categorical::from_probs(b.narrow(0, 0, 2)?)?, Independent::new(Normal::new(a, b)?, 1)?)
    };
    "Tanh": |a, b| {
        let normal = Independent::new(Normal::new(a / 4, b / 4)?, 1)?;
        TransformedDistribution::new(normal, TanhTransform)?.then(AffineTransform::new(1, b)?)
    };
    "Falling": |a, b| TransformedDistribution::new(Laplace::new(a, b)?, AffineTransform::new(b, -a)?)?.then(ExpTransform);
    "Sigmoid": |a, b| TransformedDistribution::new(Normal::new(a, b / 4)?, SigmoidTransform);
    "Softplus": |a, b| TransformedDistribution::new(Normal::new(a, b)?, SoftplusTransform);
    "Power": |a, b| TransformedDistribution::new(Exponential::new(a)?, PowerTransform::new(b)?);
    "StickBreaking": |a, b| TransformedDistribution::new(Normal::new(a / 4, b / 4)?, StickBreakingTransform);
}
