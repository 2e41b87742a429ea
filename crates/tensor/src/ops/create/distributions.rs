//! Draws from named distributions. They carry no gradient: to differentiate through noise, scale `randn_like`.

use std::f64::consts::PI;

use rand_distr::{Binomial, Distribution as _, Gamma, OpenClosed01, Poisson};
use tapegrad_core::ops::random::{Distribution, uniform_limit};

use super::random::whole_numbers;
use crate::lost_write::writing;
use crate::ops::elementwise::promotion::{broadcast_shape, inexact, result_type};
use crate::ops::in_place::{in_place, view_note};
use crate::ops::index::gather::require_in_range;
use crate::{AsTensor, DType, ErrorKind, Generator, RandomOptions, Result, Tensor, bail, ensure, options};

options! {
    /// The options of a draw whose dtype and device are those of a tensor.
    DrawOptions {
        /// The source of the draws. The default is the thread's generator.
        generator: Option<Generator>,
    }
}

impl DrawOptions {
    /// Draws with the shape, dtype and device of `template`.
    fn like(self, template: &Tensor) -> RandomOptions {
        RandomOptions::default().like(template).generator(self.generator)
    }

    /// Uniform draws from `[0, 1)` in f64, whose tails are fine enough to be transformed.
    #[track_caller]
    pub(crate) fn unit_uniform(self, template: &Tensor) -> Result<Tensor> {
        Tensor::rand_with(template.shape(), |_| self.like(template).dtype(DType::F64))
    }
}

/// Declares the four forms of a draw that takes only the shape, dtype and device from its tensor.
macro_rules! draws {
    (
        #![$heading:meta]
        $(
            $(#[$doc:meta])*
            $name:ident, $in_place:ident, $with:ident, $with_in_place:ident($($parameter:ident: $type:ty),*);
        )*
    ) => {
        #[$heading]
        impl Tensor {$(
            $(#[$doc])*
            ///
            /// The result has this tensor's shape, dtype and device.
            #[track_caller]
            pub fn $name(&self, $($parameter: $type),*) -> Result<Tensor> {
                self.$with($($parameter,)* |o| o)
            }

            #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") from a given generator.")]
            #[track_caller]
            pub fn $with(&self, $($parameter: $type,)* options: impl FnOnce(DrawOptions) -> DrawOptions) -> Result<Tensor> {
                $name(self, $($parameter,)* options(Default::default()))
            }
        )*}

        in_place! {$(
            $in_place = $name($($parameter: $type),*);
            $with_in_place = $with($($parameter: $type,)* options: impl FnOnce(DrawOptions) -> DrawOptions);
        )*}
    };
}

draws! {
    //! # Distributions with fixed parameters

    /// Uniform draws from `[low, high)`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let mut weight = Tensor::empty([4, 3])?;
    /// weight.uniform_(-0.5, 0.5)?;
    /// assert!(weight.to_vec::<f32>()?.iter().all(|w| (-0.5..0.5).contains(w)));
    /// # Ok::<(), Error>(())
    /// ```
    uniform, uniform_, uniform_with, uniform_with_(low: f64, high: f64);
    /// Draws from the exponential distribution with mean `1 / rate`.
    exponential, exponential_, exponential_with, exponential_with_(rate: f64);
    /// Draws from the Cauchy distribution whose quartiles are `median ± sigma`.
    cauchy, cauchy_, cauchy_with, cauchy_with_(median: f64, sigma: f64);
    /// The exponentials of normal draws with this `mean` and `std`.
    log_normal, log_normal_, log_normal_with, log_normal_with_(mean: f64, std: f64);
    /// The numbers of trials up to and including the first success, when each succeeds with probability `p`.
    geometric, geometric_, geometric_with, geometric_with_(p: f64);
    /// Whole numbers from `from` up to but not including `to`. Without `to`, up to where the dtype holds them all.
    random, random_, random_with, random_with_(from: i64, to: impl Into<Option<i64>>);
}

#[track_caller]
fn uniform(template: &Tensor, low: f64, high: f64, options: DrawOptions) -> Result<Tensor> {
    let greatest = uniform_limit(0.0, f64::INFINITY, template.dtype().to_real());
    let fits = low <= high && [low, high, high - low].iter().all(|value| value.abs() <= greatest);
    ensure!(fits, Argument, "uniform", "{low}..{high} is not a range that {} can span", template.dtype());
    options.like(template).draw("uniform", Distribution::Uniform { low, high }, template.shape())
}

#[track_caller]
fn normal(template: &Tensor, mean: f64, std: f64, options: DrawOptions) -> Result<Tensor> {
    ensure!(std >= 0.0, Argument, "normal", "std must not be negative, but is {std}");
    options.like(template).draw("normal", Distribution::Normal { mean, std }, template.shape())
}

#[track_caller]
fn exponential(template: &Tensor, rate: f64, options: DrawOptions) -> Result<Tensor> {
    ensure!(rate > 0.0, Argument, "exponential", "the rate must be positive, but is {rate}");
    options.unit_uniform(template.floating("exponential")?)?.neg()?.log1p()?.div(-rate)?.to(template.dtype())
}

#[track_caller]
fn cauchy(template: &Tensor, median: f64, sigma: f64, options: DrawOptions) -> Result<Tensor> {
    ensure!(sigma > 0.0, Argument, "cauchy", "sigma must be positive, but is {sigma}");
    let angles = options.unit_uniform(template.floating("cauchy")?)?.sub(0.5)?.mul(PI)?;
    angles.tan()?.mul(sigma)?.add(median)?.to(template.dtype())
}

#[track_caller]
fn log_normal(template: &Tensor, mean: f64, std: f64, options: DrawOptions) -> Result<Tensor> {
    ensure!(std > 0.0, Argument, "log_normal", "std must be positive, but is {std}");
    normal(&template.floating("log_normal")?.detach().widened()?, mean, std, options)?.exp()?.to(template.dtype())
}

#[track_caller]
fn geometric(template: &Tensor, p: f64, options: DrawOptions) -> Result<Tensor> {
    ensure!(p > 0.0 && p < 1.0, Argument, "geometric", "p must be between 0 and 1, but is {p}");
    options.unit_uniform(template)?.neg()?.log1p()?.div((-p).ln_1p())?.floor()?.add(1)?.to(template.dtype())
}

#[track_caller]
fn random(template: &Tensor, from: i64, to: impl Into<Option<i64>>, options: DrawOptions) -> Result<Tensor> {
    let last = to.into().map_or(Some(whole_numbers(template.dtype()).1), |to| to.checked_sub(1));
    let Some(last) = last.filter(|&last| from <= last) else {
        bail!(Argument, "random", "the range from {from} is empty")
    };
    options.like(template).integers("random", from, last, template.shape())
}

/// # Distributions with tensor parameters
impl Tensor {
    /// Normal draws, each with its own `mean` and `std`. These broadcast, and give the shape, dtype and device.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let draws = Tensor::normal(Tensor::new([0.0f32, 100.0])?, 0.01)?;
    /// assert_eq!(draws.round()?.to_vec::<f32>()?, [0.0, 100.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn normal(mean: impl AsTensor, std: impl AsTensor) -> Result<Tensor> {
        Self::normal_with(mean, std, |o| o)
    }

    /// [`normal`](Self::normal) from a given generator.
    #[track_caller]
    pub fn normal_with(
        mean: impl AsTensor,
        std: impl AsTensor,
        options: impl FnOnce(DrawOptions) -> DrawOptions,
    ) -> Result<Tensor> {
        let parameters = [mean.to_tensor()?.detach(), std.to_tensor()?.detach()];
        let shape = broadcast_shape("normal", parameters.iter().map(Tensor::shape))?;
        let dtype = inexact(result_type(&parameters));
        let [mean, std] = parameters;
        std.require("normal", std.ge(0)?, "std must not be negative")?;
        let template = if mean.is_number() { &std } else { &mean };
        mean.addcmul(Tensor::randn_with(shape, |_| options(Default::default()).like(template).dtype(dtype))?, &std)
    }

    /// Fills this tensor with normal draws.
    ///
    #[doc = view_note!()]
    #[track_caller]
    pub fn normal_(&mut self, mean: f64, std: f64) -> Result<()> {
        self.normal_with_(mean, std, |o| o)
    }

    /// [`normal_`](Self::normal_) from a given generator.
    #[track_caller]
    pub fn normal_with_(
        &mut self,
        mean: f64,
        std: f64,
        options: impl FnOnce(DrawOptions) -> DrawOptions,
    ) -> Result<()> {
        writing!("normal_", self, self.store("normal_", normal(self, mean, std, options(Default::default()))?))
    }

    /// Draws 1 with the probability that each element gives, and otherwise 0. The result has this tensor's dtype.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([0.0f32, 1.0])?.bernoulli()?.to_vec::<f32>()?, [0.0, 1.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn bernoulli(&self) -> Result<Tensor> {
        self.bernoulli_with(|o| o)
    }

    /// [`bernoulli`](Self::bernoulli) from a given generator.
    #[track_caller]
    pub fn bernoulli_with(&self, options: impl FnOnce(DrawOptions) -> DrawOptions) -> Result<Tensor> {
        bernoulli(self.floating("bernoulli")?, self.clone(), options(Default::default()))
    }

    /// Fills this tensor with 1 with probability `p`, which broadcasts, and otherwise 0.
    ///
    #[doc = view_note!()]
    #[track_caller]
    pub fn bernoulli_(&mut self, p: impl AsTensor) -> Result<()> {
        self.bernoulli_with_(p, |o| o)
    }

    /// [`bernoulli_`](Self::bernoulli_) from a given generator.
    #[track_caller]
    pub fn bernoulli_with_(
        &mut self,
        p: impl AsTensor,
        options: impl FnOnce(DrawOptions) -> DrawOptions,
    ) -> Result<()> {
        let op = "bernoulli_";
        writing!(op, self, self.store(op, bernoulli(self, p.to_tensor()?, options(Default::default()))?))
    }

    /// Poisson draws whose means are this tensor's elements, in its dtype. They are made on the CPU.
    #[track_caller]
    pub fn poisson(&self) -> Result<Tensor> {
        self.poisson_with(|o| o)
    }

    /// [`poisson`](Self::poisson) from a given generator.
    #[track_caller]
    pub fn poisson_with(&self, options: impl FnOnce(DrawOptions) -> DrawOptions) -> Result<Tensor> {
        let valid = self.floating("poisson")?.ge(0)?.bitwise_and(self.lt(Poisson::<f64>::MAX_LAMBDA)?)?;
        self.require("poisson", valid, "a rate must be from 0 to 1.8e19")?;
        // Only a rate of zero is still refused.
        let draw = |rate, _, generator: &mut _| Poisson::new(rate).map_or(0.0, |poisson| poisson.sample(generator));
        draw_on_host("poisson", [self, self], options(Default::default()), draw)
    }

    /// How many of `self` trials succeed, each with probability `prob`. The draws are made on the CPU.
    #[track_caller]
    pub fn binomial(&self, prob: impl AsTensor) -> Result<Tensor> {
        self.binomial_with(prob, |o| o)
    }

    /// [`binomial`](Self::binomial) from a given generator.
    #[track_caller]
    pub fn binomial_with(
        &self,
        prob: impl AsTensor,
        options: impl FnOnce(DrawOptions) -> DrawOptions,
    ) -> Result<Tensor> {
        binomial(self, &prob.to_tensor()?, options(Default::default()))
    }

    /// Fails, showing the first offender, unless `valid`, which has this tensor's shape, is all true.
    #[track_caller]
    pub(crate) fn require(&self, op: &'static str, valid: Tensor, rule: &str) -> Result<()> {
        if valid.device().is_meta() {
            return Ok(());
        }
        match valid.all(..)?.item() {
            Ok(true) => return Ok(()),
            Ok(false) => {}
            // Under vmap the values cannot be read, but an index out of range fails for the whole batch.
            Err(error) if error.kind() == ErrorKind::Autograd => {
                let index = valid.logical_not()?.any(..)?.to(DType::I64)?.reshape(1)?;
                ensure!(require_in_range(op, &index, 1).is_ok(), Argument, op, "{rule}, in every item of the vmap");
                return Ok(());
            }
            Err(error) => return Err(error),
        }
        let first = valid.to_vec::<bool>()?.iter().take_while(|&&valid| valid).count();
        bail!(Argument, op, "{rule}, but element {first} is {}", self.reshape(-1)?.select(0, first)?.item::<f64>()?)
    }

    #[track_caller]
    pub(crate) fn require_probabilities(&self, op: &'static str) -> Result<()> {
        self.require(op, self.ge(0)?.bitwise_and(self.le(1)?)?, "a probability must be from 0 to 1")
    }
}

#[track_caller]
fn bernoulli(template: &Tensor, p: Tensor, options: DrawOptions) -> Result<Tensor> {
    p.require_probabilities("bernoulli")?;
    if p.is_number() {
        return options.like(template).draw(
            "bernoulli",
            Distribution::Bernoulli { p: p.item()?, value: 1.0 },
            template.shape(),
        );
    }
    options.unit_uniform(template)?.lt(p)?.to(template.dtype())
}

#[track_caller]
fn binomial(count: &Tensor, prob: &Tensor, options: DrawOptions) -> Result<Tensor> {
    /// The count of an outcome this rare is Poisson's to within that same share. `rand_distr`'s own method would be
    /// further off, as it raises a rounded `1 - p` to the power of the count.
    const RARE: f64 = 1e-8;

    count.require("binomial", count.ge(0)?.bitwise_and(count.lt(1e18)?)?, "a count must be from 0 to 1e18")?;
    prob.require_probabilities("binomial")?;
    draw_on_host("binomial", [count, prob], options, |count, p, generator| {
        let rarer = p.min(1.0 - p);
        match Poisson::new(count.trunc() * rarer) {
            Ok(poisson) if rarer < RARE => {
                let hits = poisson.sample(generator).min(count.trunc());
                if rarer == p { hits } else { count.trunc() - hits }
            }
            _ => Binomial::new(count as u64, p).map_or(f64::NAN, |binomial| binomial.sample(generator) as f64),
        }
    })
}

/// The logarithm of one gamma draw with rate 1 for each positive `concentration`. It is made on the CPU.
#[track_caller]
pub fn log_gamma_draws(concentration: &Tensor) -> Result<Tensor> {
    // A draw is one for a concentration that is greater by 1, times a power of a uniform one. That power can underflow,
    // but its logarithm cannot.
    draw_on_host("sample", [concentration; 2], DrawOptions::default(), |concentration, _, generator| {
        let boosted = Gamma::new(concentration + 1.0, 1.0).map_or(f64::NAN, |gamma| gamma.sample(generator));
        let uniform: f64 = OpenClosed01.sample(generator);
        boosted.ln() + uniform.ln() / concentration
    })
}

/// Fails, showing the first offender among `values`, unless `valid`, which has their shape, is all true.
#[track_caller]
pub fn require(op: &'static str, values: &Tensor, valid: Tensor, rule: &str) -> Result<()> {
    values.require(op, valid, rule)
}

/// Draws one value for each pair of parameters, in the first one's dtype. Rejection sampling takes a varying number
/// of words, so this runs in order, on the host.
#[track_caller]
fn draw_on_host(
    op: &'static str,
    [first, second]: [&Tensor; 2],
    options: DrawOptions,
    draw: fn(f64, f64, &mut Generator) -> f64,
) -> Result<Tensor> {
    ensure!(
        !RandomOptions::is_batched(op)?,
        Autograd,
        op,
        "it draws on the host, so vmap cannot give each item its own draws"
    );
    let mut generator = options.generator.unwrap_or_else(Generator::current);
    first.detach().zip_map([second.detach()], |a, [b]| draw(a, b, &mut generator))?.to(first.dtype())
}
