//! The Kullback-Leibler divergences that have a closed form.

use std::any::Any;
use std::f64::consts::{EULER_GAMMA, FRAC_1_SQRT_2, FRAC_2_PI, TAU};

use tapegrad_tensor::seam::require;
use tapegrad_tensor::{Result, Tensor, bail, ensure, finfo};

use super::arguments::sum_last;
use super::odds::log_prob_of_trials;
use super::*;

/// `KL(p ‖ q)` for each member of the two batches, which broadcast.
///
/// It has a formula for two distributions of the same family, other than mixtures, transformed and relaxed
/// distributions, `StudentT`, `Weibull`, `Multinomial` and `NegativeBinomial`. It also has one for a `Normal` `q` with
/// most continuous `p` over numbers, a `Laplace` `q` with a `Normal` `p`, and between `Gamma` and `Exponential`. Any
/// other pair is an error. Estimate its divergence as the mean of `p.log_prob(x) - q.log_prob(x)` over samples of `p`.
///
/// ```
/// # use {tapegrad_nn::distributions::*, tapegrad_tensor::*};
/// let posterior = Normal::new(Tensor::new([0.0f32, 2.0])?, 1)?;
/// assert_eq!(kl_divergence(&posterior, &Normal::new(0, 1)?)?.to_vec::<f32>()?, [0.0, 2.0]);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias("register_kl"))]
#[track_caller]
pub fn kl_divergence(p: &dyn Distribution, q: &dyn Distribution) -> Result<Tensor> {
    ensure!(
        p.event_shape() == q.event_shape(),
        Shape,
        "kl_divergence",
        "the events have different shapes, {:?} and {:?}",
        p.event_shape(),
        q.event_shape()
    );

    /// Returns the first formula whose types `p` and `q` have.
    macro_rules! formulas {
        ($($first:ty, $second:ty => |$p:ident, $q:ident| $formula:expr;)*) => {$(
            if let (Some($p), Some($q)) = (family::<$first>(p), family::<$second>(q)) {
                return $formula;
            }
        )*};
    }

    formulas! {
        Normal, Normal => |p, q| normals(p, q);
        LogNormal, LogNormal => |p, q| normals(&p.base_dist, &q.base_dist);
        HalfNormal, HalfNormal => |p, q| normals(&p.base_dist, &q.base_dist);
        MultivariateNormal, MultivariateNormal => |p, q| multivariate_normals(p, q);
        Laplace, Laplace => |p, q| laplaces(p, q);
        Normal, Laplace => |p, q| normal_and_laplace(p, q);
        Cauchy, Cauchy => |p, q| cauchys(p, q);
        HalfCauchy, HalfCauchy => |p, q| cauchys(&p.base_dist, &q.base_dist);
        Gumbel, Gumbel => |p, q| gumbels(p, q);
        Uniform, Uniform => |p, q| uniforms(p, q);
        Pareto, Pareto => |p, q| paretos(p, q);
        Gamma, Gamma => |p, q| gammas(p, q);
        InverseGamma, InverseGamma => |p, q| gammas(&p.base_dist, &q.base_dist);
        Exponential, Exponential => |p, q| exponentials(p, q);
        Exponential, Gamma => |p, q| gammas(&Gamma::new(1, &p.rate)?, q);
        Gamma, Exponential => |p, q| gammas(p, &Gamma::new(1, &q.rate)?);
        Dirichlet, Dirichlet => |p, q| dirichlets(p, q);
        Beta, Beta => |p, q| dirichlets(&p.as_dirichlet()?, &q.as_dirichlet()?);
        Bernoulli, Bernoulli => |p, q| trials(&p.probs, &p.logits, &q.probs, &q.logits);
        Geometric, Geometric => |p, q| trials(&p.probs, &p.exact_logits()?, &q.probs, &q.exact_logits()?)?.div(&p.probs);
        Binomial, Binomial => |p, q| binomials(p, q);
        Poisson, Poisson => |p, q| p.rate.xlogy(&p.rate)?.sub(p.rate.xlogy(&q.rate)?)?.add(q.rate.sub(&p.rate)?);
        Categorical, Categorical => |p, q| categoricals(p, q);
        OneHotCategorical, OneHotCategorical => |p, q| categoricals(&p.categorical, &q.categorical);
        Independent, Independent => |p, q| sum_last(kl_divergence(&*p.base_dist, &*q.base_dist)?, p.reinterpreted_batch_ndims);
    }
    match family::<Normal>(q) {
        Some(q) if is_continuous_with_moments(p) => to_normal(p, q),
        _ => bail!(
            Argument,
            "kl_divergence",
            "there is no formula for a {} and a {}; average p.log_prob(x) - q.log_prob(x) over samples of p",
            p.name(),
            q.name()
        ),
    }
}

fn family<D: Distribution>(distribution: &dyn Distribution) -> Option<&D> {
    (distribution as &dyn Any).downcast_ref()
}

/// Whether `p` has a density over numbers, an entropy, a mean and a variance.
fn is_continuous_with_moments(p: &dyn Distribution) -> bool {
    macro_rules! is_any_of {
        ($($family:ty),*) => { $(family::<$family>(p).is_some())||* };
    }
    is_any_of!(Beta, Exponential, Gamma, Gumbel, HalfNormal, InverseGamma, Laplace, LogNormal, Pareto, Uniform, Weibull)
}

/// The logarithm of a normal density is quadratic, so its mean under `p` needs only two moments.
#[track_caller]
fn to_normal(p: &dyn Distribution, q: &Normal) -> Result<Tensor> {
    let squared_distance = p.mean()?.sub(&q.loc)?.square()?.add(p.variance()?)?.div(q.scale.square()?)?;
    squared_distance.add(TAU.ln())?.div(2)?.add(q.scale.log()?)?.sub(p.entropy()?)
}

#[track_caller]
fn normals(p: &Normal, q: &Normal) -> Result<Tensor> {
    let ratio = p.scale.div(&q.scale)?;
    let distance = p.loc.sub(&q.loc)?.div(&q.scale)?;
    ratio.square()?.sub(1)?.addcmul(&distance, &distance)?.div(2)?.sub(ratio.log()?)
}

#[track_caller]
fn multivariate_normals(p: &MultivariateNormal, q: &MultivariateNormal) -> Result<Tensor> {
    let trace = q.scale_tril.solve_triangular(&p.scale_tril, false)?.square()?.sum([-2, -1])?;
    let log_det_ratio = q.half_log_det()?.sub(p.half_log_det()?)?;
    q.squared_distance(&p.loc)?.add(trace)?.sub(p.size())?.div(2)?.add(log_det_ratio)
}

#[track_caller]
fn laplaces(p: &Laplace, q: &Laplace) -> Result<Tensor> {
    let gap = p.loc.sub(&q.loc)?.abs()?;
    let mean_distance = gap.div(&p.scale)?.neg()?.exp()?.mul(&p.scale)?.add(gap)?;
    mean_distance.div(&q.scale)?.sub(p.scale.div(&q.scale)?.log()?)?.sub(1)
}

#[track_caller]
fn normal_and_laplace(p: &Normal, q: &Laplace) -> Result<Tensor> {
    let gap = p.loc.sub(&q.loc)?;
    let z = gap.div(&p.scale)?.mul(FRAC_1_SQRT_2)?;
    let mean_distance = z.square()?.neg()?.exp()?.mul(&p.scale)?.mul(FRAC_2_PI.sqrt())?.addcmul(gap, z.erf()?)?;
    mean_distance.div(&q.scale)?.add(q.scale.mul(2)?.log()?)?.sub(p.entropy()?)
}

#[track_caller]
fn cauchys(p: &Cauchy, q: &Cauchy) -> Result<Tensor> {
    let squared_gap = p.scale.sub(&q.scale)?.square()?.add(p.loc.sub(&q.loc)?.square()?)?;
    squared_gap.div(p.scale.mul(&q.scale)?.mul(4)?)?.log1p()
}

#[track_caller]
fn gumbels(p: &Gumbel, q: &Gumbel) -> Result<Tensor> {
    let ratio = p.scale.div(&q.scale)?;
    let shift = p.loc.sub(&q.loc)?.div(&q.scale)?;
    let mean_exponential = ratio.add(1)?.lgamma()?.sub(&shift)?.exp()?;
    ratio.sub(1)?.mul(EULER_GAMMA)?.sub(ratio.log()?)?.add(shift)?.add(mean_exponential)?.sub(1)
}

#[track_caller]
fn uniforms(p: &Uniform, q: &Uniform) -> Result<Tensor> {
    let sticks_out = p.low.lt(&q.low)?.logical_or(p.high.gt(&q.high)?)?;
    q.width()?.div(p.width()?)?.log()?.masked_fill(sticks_out, f64::INFINITY)
}

#[track_caller]
fn paretos(p: &Pareto, q: &Pareto) -> Result<Tensor> {
    let ratio = q.alpha.div(&p.alpha)?;
    let from_scales = p.scale.div(&q.scale)?.log()?.mul(&q.alpha)?;
    from_scales.add(&ratio)?.sub(ratio.log()?)?.sub(1)?.masked_fill(p.scale.lt(&q.scale)?, f64::INFINITY)
}

#[track_caller]
fn exponentials(p: &Exponential, q: &Exponential) -> Result<Tensor> {
    let ratio = q.rate.div(&p.rate)?;
    ratio.sub(ratio.log()?)?.sub(1)
}

#[track_caller]
fn gammas(p: &Gamma, q: &Gamma) -> Result<Tensor> {
    let mean_log = p.concentration.digamma()?.sub(p.rate.log()?)?;
    let from_shapes = p.concentration.sub(&q.concentration)?.mul(mean_log)?;
    let from_rates = q.rate.sub(&p.rate)?.mul(p.mean()?)?;
    p.log_normaliser()?.sub(q.log_normaliser()?)?.add(from_shapes)?.add(from_rates)
}

#[track_caller]
fn dirichlets(p: &Dirichlet, q: &Dirichlet) -> Result<Tensor> {
    let from_weights = p.concentration.sub(&q.concentration)?.mul(p.mean_log()?)?.sum(-1)?;
    q.log_beta()?.sub(p.log_beta()?)?.add(from_weights)
}

/// The divergence of one trial, from each side's probability and logit.
#[track_caller]
fn trials(p: &Tensor, p_logits: &Tensor, q: &Tensor, q_logits: &Tensor) -> Result<Tensor> {
    let failure = p.rsub(1)?;
    let divergence = log_prob_of_trials(p_logits, p, &failure)?.sub(log_prob_of_trials(q_logits, p, &failure)?)?;
    let misses_success = q.eq(0)?.logical_and(p.gt(0)?)?;
    let misses_failure = q.eq(1)?.logical_and(p.lt(1)?)?;
    divergence
        .masked_fill(misses_success.logical_or(misses_failure)?.logical_and(was_clamped(q_logits)?)?, f64::INFINITY)
}

#[track_caller]
fn binomials(p: &Binomial, q: &Binomial) -> Result<Tensor> {
    let extra_trials = q.total_count.sub(&p.total_count)?.detach();
    let rule = "it has no formula unless q's total_count minus p's is at most 0";
    require("kl_divergence", &extra_trials, extra_trials.le(0)?, rule)?;
    let divergence = trials(&p.probs, &p.logits, &q.probs, &q.logits)?.mul(&p.total_count)?;
    divergence.masked_fill(extra_trials.lt(0)?, f64::INFINITY)
}

#[track_caller]
fn categoricals(p: &Categorical, q: &Categorical) -> Result<Tensor> {
    ensure!(
        p.classes() == q.classes(),
        Shape,
        "kl_divergence",
        "the distributions have {} and {} classes",
        p.classes(),
        q.classes()
    );
    // The logits of a class that is masked are huge, and would overflow in the gradient.
    let divergence = p.logits.sub(&q.logits)?.masked_fill(p.probs.eq(0)?, 0)?.mul(&p.probs)?.sum(-1)?;
    let misses = q.probs.eq(0)?.logical_and(p.probs.gt(0)?)?.logical_and(was_clamped(&q.logits)?)?;
    divergence.masked_fill(misses.any(-1)?, f64::INFINITY)
}

/// Whether a logit whose probability is 0 or 1 stands for just that. If it is larger than any that a clamped
/// probability gives, the probability was rounded, and the divergence is finite.
#[track_caller]
fn was_clamped(logits: &Tensor) -> Result<Tensor> {
    /// More than the rounding of the logit, and less than the step to one whose sigmoid is rounded to 1.
    const MARGIN: f64 = 0.25;
    logits.abs()?.lt(MARGIN - finfo(logits.dtype())?.eps.ln())
}
