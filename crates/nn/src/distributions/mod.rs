//! Batches of probability distributions, as in `torch.distributions`. Samples come from the thread's generator.
//!
//! Every distribution has the methods of [`Distribution`] as its own too, where they take any shape and any tensor
//! or number. So the trait is needed only to be generic over distributions, or to write one.

mod arguments;
mod categorical;
mod counts;
mod distribution;
mod divergence;
mod gamma;
mod independent;
mod location_scale;
mod mixture;
mod multivariate_normal;
mod odds;
mod positive;
mod relaxed;
mod simplex;
mod transformed;
mod transforms;
mod uniform;

pub use categorical::{Categorical, Multinomial, OneHotCategorical};
pub use counts::{Bernoulli, Binomial, Geometric, NegativeBinomial, Poisson};
pub use distribution::Distribution;
pub use divergence::kl_divergence;
pub use gamma::{Gamma, InverseGamma, StudentT};
pub use independent::Independent;
pub use location_scale::{Cauchy, Gumbel, Laplace, Normal};
pub use mixture::MixtureSameFamily;
pub use multivariate_normal::MultivariateNormal;
pub use positive::{Exponential, HalfCauchy, HalfNormal, LogNormal, Pareto, Weibull};
pub use relaxed::{RelaxedBernoulli, RelaxedOneHotCategorical};
pub use simplex::{Beta, Dirichlet};
pub use transformed::TransformedDistribution;
pub use transforms::{
    AffineTransform, ExpTransform, PowerTransform, SigmoidTransform, SoftplusTransform, StickBreakingTransform,
    TanhTransform, Transform,
};
pub use uniform::Uniform;
