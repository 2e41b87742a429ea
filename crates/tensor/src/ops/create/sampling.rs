//! Choosing among categories.

use crate::{AsTensor, DType, Dim, DrawOptions, Generator, Int, Keep, Result, Selected, Tensor, ensure, options};

options! {
    /// The options of [`Tensor::multinomial_with`].
    MultinomialOptions {
        /// Whether a category can be drawn again.
        replacement: bool = false,
        /// The source of the draws. The default is the thread's generator.
        generator: Option<Generator>,
    }

    /// The options of [`Tensor::top_p_sampling_with`].
    TopPOptions {
        /// Only so many of the likeliest categories can be drawn.
        k: Option<i64>,
        /// A category whose share of the row's total is below this cannot be drawn, unless it is the likeliest.
        threshold: f64 = 0.0,
        /// The source of the draws. The default is the thread's generator.
        generator: Option<Generator>,
    }

    /// The options of [`Tensor::gumbel_softmax_with`].
    GumbelSoftmaxOptions {
        /// The temperature: the lower it is, the nearer the result is to one-hot.
        tau: f64 = 1.0,
        /// Whether to return one-hot values, with the gradient of the soft ones.
        hard: bool = false,
        /// The source of the noise. The default is the thread's generator.
        generator: Option<Generator>,
    }
}

/// # Sampling categories
impl Tensor {
    /// The indices of `num_samples` different categories, drawn in proportion to the weights in this vector or in
    /// each row of this matrix. As in PyTorch, those of weight zero come last, if the others run out.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let weights = Tensor::new([[0.0, 3.0, 0.0], [0.0, 0.0, 0.1]])?;
    /// assert_eq!(weights.multinomial(1)?.to_vec::<i64>()?, [1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn multinomial(&self, num_samples: impl Int) -> Result<Tensor> {
        self.multinomial_with(num_samples, |o| o)
    }

    /// [`multinomial`](Self::multinomial) with replacement, or from a given generator.
    #[track_caller]
    pub fn multinomial_with(
        &self,
        num_samples: impl Int,
        options: impl FnOnce(MultinomialOptions) -> MultinomialOptions,
    ) -> Result<Tensor> {
        choose("multinomial", self, num_samples.to_i64(), options(Default::default()))
    }

    /// Nucleus sampling from a vector or from each row of a matrix of probabilities: draws one of the fewest likeliest
    /// categories whose total reaches `p`, which is a number or has one value per row. The result gives that
    /// category's probability and index, in a last dimension of size 1.
    #[track_caller]
    pub fn top_p_sampling(&self, p: impl AsTensor) -> Result<Selected> {
        self.top_p_sampling_with(p, |o| o)
    }

    /// [`top_p_sampling`](Self::top_p_sampling) with further limits on the categories, or from a given generator.
    #[track_caller]
    pub fn top_p_sampling_with(
        &self,
        p: impl AsTensor,
        options: impl FnOnce(TopPOptions) -> TopPOptions,
    ) -> Result<Selected> {
        nucleus(self, p.to_tensor()?, options(Default::default()))
    }

    /// A differentiable draw of a category from the logits along `dim`: the softmax of them plus Gumbel noise.
    #[track_caller]
    pub fn gumbel_softmax(&self, dim: impl Dim) -> Result<Tensor> {
        self.gumbel_softmax_with(dim, |o| o)
    }

    /// [`gumbel_softmax`](Self::gumbel_softmax) at another temperature, one-hot, or from a given generator.
    #[track_caller]
    pub fn gumbel_softmax_with(
        &self,
        dim: impl Dim,
        options: impl FnOnce(GumbelSoftmaxOptions) -> GumbelSoftmaxOptions,
    ) -> Result<Tensor> {
        gumbel_softmax(self, dim.to_i64(), options(Default::default()))
    }
}

#[track_caller]
fn choose(op: &'static str, weights: &Tensor, count: i64, options: MultinomialOptions) -> Result<Tensor> {
    let shape = weights.shape();
    let weights = checked_weights(op, weights)?;
    let categories = weights.size(-1)?;
    let source = DrawOptions { generator: options.generator };
    let possible = count >= 1 && (options.replacement || count as usize <= categories);
    ensure!(possible, Argument, op, "cannot draw {count} samples from {categories} categories");
    if options.replacement || count == 1 {
        let cumulative = weights.cumsum(-1)?;
        let total = cumulative.narrow(-1, -1, 1)?;
        let points = source.unit_uniform(&total.expand([&shape[..shape.len() - 1], &[count as usize]].concat())?)?;
        return cumulative.searchsorted_with(points.mul(total)?, |o| o.right(true));
    }
    // A race: each category arrives after an exponential time whose rate is its weight.
    let times = source.unit_uniform(&weights)?.log()?.neg()?;
    Ok(weights.div(times)?.masked_fill(weights.eq(0)?, -1)?.topk(count, -1)?.indices)
}

/// The weights in f64, scaled so that no sum of them overflows or underflows.
#[track_caller]
fn checked_weights(op: &'static str, weights: &Tensor) -> Result<Tensor> {
    let shape = weights.floating(op)?.shape();
    ensure!(
        matches!(shape, [size] | [_, size] if *size > 0),
        Shape,
        op,
        "expected a vector or rows of weights, not {shape:?}"
    );
    let weights = weights.detach().to(DType::F64)?;
    weights.require(
        op,
        weights.ge(0)?.bitwise_and(weights.isfinite()?)?,
        "a weight must be finite and not negative",
    )?;
    let greatest = weights.amax(Keep(-1))?;
    greatest.require(op, greatest.gt(0)?, "each row's greatest weight must be positive")?;
    weights.div(greatest)
}

#[track_caller]
fn nucleus(
    probabilities: &Tensor,
    p: Tensor,
    TopPOptions { k, threshold, generator }: TopPOptions,
) -> Result<Selected> {
    let op = "top_p_sampling";
    let k = k.unwrap_or(i64::MAX);
    ensure!(k >= 1, Argument, op, "k must be at least 1, but is {k}");
    ensure!((0.0..=1.0).contains(&threshold), Argument, op, "the threshold must be from 0 to 1, but is {threshold}");
    let sorted = checked_weights(op, probabilities)?.sort_with(-1, |o| o.descending(true))?;
    let totals = sorted.values.cumsum(-1)?;
    let whole = totals.narrow(-1, -1, 1)?;
    let fits = p.numel() == 1 || p.numel() == whole.numel();
    ensure!(fits, Shape, op, "p of shape {:?} does not match the rows of {:?}", p.shape(), probabilities.shape());
    p.require_probabilities(op)?;
    let p = if p.is_number() { p } else { p.detach().reshape(-1)?.expand(whole.numel())?.reshape(whole.shape())? };
    let likely_enough = sorted.values.ge(whole.mul(threshold)?)?.sum(Keep(-1))?;
    let last = totals.searchsorted(whole.mul(p)?)?.minimum(likely_enough.clamp(1, k)?.sub(1)?)?;
    let mass = totals.gather(-1, last)?;
    let point = DrawOptions { generator }.unit_uniform(&mass)?.mul(mass)?;
    let rank = totals.searchsorted_with(point, |o| o.right(true))?;
    Selected::new(probabilities, -1, sorted.indices.gather(-1, rank)?)
}

#[track_caller]
fn gumbel_softmax(
    logits: &Tensor,
    dim: i64,
    GumbelSoftmaxOptions { tau, hard, generator }: GumbelSoftmaxOptions,
) -> Result<Tensor> {
    ensure!(tau > 0.0, Argument, "gumbel_softmax", "tau must be positive, but is {tau}");
    let wide = logits.floating("gumbel_softmax")?.widened()?;
    // A draw of exactly 0 would rule its category out, and might leave none.
    let uniform = DrawOptions { generator }.unit_uniform(&wide)?.clamp_min(f64::MIN_POSITIVE)?;
    let noise = uniform.log()?.neg()?.log()?.to(wide.dtype())?;
    let soft = wide.sub(noise)?.div(tau)?.softmax(dim)?.to(logits.dtype())?;
    if !hard {
        return Ok(soft);
    }
    let one_hot = soft.zeros_like()?.scatter(dim, soft.argmax(Keep(dim))?, 1)?;
    one_hot.add(soft.sub(soft.detach())?)
}
