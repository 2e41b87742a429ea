//! Normalisation layers as functions. All but local response norm are one primitive.

mod composite;

pub(crate) use composite::composite;
use tapegrad_core::Sizes;
use tapegrad_core::ops::norm::{Norm, Over, by_channel};

use crate::args::OptionalTensor;
use crate::autocast::{Policy, Scope};
use crate::call::apply_many;
use crate::lost_write::writing;
use crate::ops::elementwise::promotion::epsilon;
use crate::primitive::{Inputs, NormOp};
use crate::{DType, Int, Result, Shape, Tensor, bail, ensure, options};

options! {
    /// The options of [`Tensor::layer_norm_with`] and [`Tensor::group_norm_with`].
    LayerNormOptions {
        /// The factor of the normalised values.
        weight: OptionalTensor,
        /// What is added last.
        bias: OptionalTensor,
        /// What is added to the variance.
        eps: f64 = 1e-5,
    }

    /// The options of [`Tensor::rms_norm_with`].
    RmsNormOptions {
        /// The factor of the normalised values.
        weight: OptionalTensor,
        /// What is added to the mean square. By default it is the machine epsilon of f64 for f64, and else of f32.
        eps: Option<f64>,
    }

    /// The options of [`Tensor::batch_norm_with`].
    BatchNormOptions {
        /// The factor of each channel.
        weight: OptionalTensor,
        /// What is added to each channel last.
        bias: OptionalTensor,
        /// Whether to use the input's statistics and update the running ones, rather than use the running ones.
        training: bool = false,
        /// The share of the input's statistics in the updated running ones.
        momentum: f64 = 0.1,
        /// What is added to the variance.
        eps: f64 = 1e-5,
    }

    /// The options of [`Tensor::instance_norm_with`].
    InstanceNormOptions {
        /// The factor of each channel.
        weight: OptionalTensor,
        /// What is added to each channel last.
        bias: OptionalTensor,
        /// Whether to use the input's statistics and update the running ones, rather than use the running ones.
        use_input_stats: bool = true,
        /// The share of the input's statistics in the updated running ones.
        momentum: f64 = 0.1,
        /// What is added to the variance.
        eps: f64 = 1e-5,
    }

    /// The options of [`Tensor::local_response_norm_with`].
    LocalResponseNormOptions {
        /// The factor of the mean square.
        alpha: f64 = 1e-4,
        /// The exponent of the divisor.
        beta: f64 = 0.75,
        /// What is added to the scaled mean square.
        k: f64 = 1.0,
    }
}

/// # Normalisation
impl Tensor {
    /// Gives the last dimensions, whose sizes are `normalized_shape`, a mean of 0 and a variance of 1.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([[1.0f32, 3.0], [40.0, 20.0]])?;
    /// let bias = Tensor::ones(2)?;
    /// let y = x.layer_norm_with(2, |o| o.bias(&bias).eps(0))?;
    /// assert_eq!(y.to_vec::<f32>()?, [0.0, 2.0, 2.0, 0.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn layer_norm(&self, normalized_shape: impl Shape) -> Result<Tensor> {
        self.layer_norm_with(normalized_shape, |o| o)
    }

    /// [`layer_norm`](Self::layer_norm) with a weight and a bias of the normalised shape.
    #[track_caller]
    pub fn layer_norm_with(
        &self,
        normalized_shape: impl Shape,
        options: impl FnOnce(LayerNormOptions) -> LayerNormOptions,
    ) -> Result<Tensor> {
        let op = "layer_norm";
        self.norm_trailing(op, &normalized_shape.to_sizes(op)?, true, options(Default::default()))
    }

    /// Divides the last dimensions, whose sizes are `normalized_shape`, by their root mean square.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([[1.0f32, 7.0]])?.rms_norm(2)?;
    /// assert!(y.allclose_with(Tensor::new([[0.2, 1.4]])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn rms_norm(&self, normalized_shape: impl Shape) -> Result<Tensor> {
        self.rms_norm_with(normalized_shape, |o| o)
    }

    /// [`rms_norm`](Self::rms_norm) with a weight of the normalised shape.
    #[track_caller]
    pub fn rms_norm_with(
        &self,
        normalized_shape: impl Shape,
        options: impl FnOnce(RmsNormOptions) -> RmsNormOptions,
    ) -> Result<Tensor> {
        let op = "rms_norm";
        let RmsNormOptions { weight, eps } = options(Default::default());
        let eps = eps.unwrap_or(epsilon(self.dtype().promote(DType::F32)));
        self.norm_trailing(
            op,
            &normalized_shape.to_sizes(op)?,
            false,
            LayerNormOptions { weight, eps, ..Default::default() },
        )
    }

    /// Normalises each sample of `[N, C, ..]` over each of `num_groups` groups of neighbouring channels.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([[1.0f32, 5.0, 40.0, 20.0]])?.group_norm(2)?;
    /// assert!(y.allclose_with(Tensor::new([[-1.0, 1.0, 1.0, -1.0]])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn group_norm(&self, num_groups: impl Int) -> Result<Tensor> {
        self.group_norm_with(num_groups, |o| o)
    }

    /// [`group_norm`](Self::group_norm) with a weight and a bias for each channel.
    #[track_caller]
    pub fn group_norm_with(
        &self,
        num_groups: impl Int,
        options: impl FnOnce(LayerNormOptions) -> LayerNormOptions,
    ) -> Result<Tensor> {
        self.norm_groups(num_groups.to_i64(), options(Default::default()))
    }

    /// Normalises each channel of `[N, C, ..]` with the given running statistics, as in inference.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let mut mean = Tensor::new([10.0f32])?;
    /// let mut variance = Tensor::new([4.0f32])?;
    /// let y = Tensor::new([[8.0f32], [14.0]])?.batch_norm(Some(&mut mean), Some(&mut variance))?;
    /// assert!(y.allclose_with(Tensor::new([[-1.0], [2.0]])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn batch_norm(&self, running_mean: Option<&mut Tensor>, running_var: Option<&mut Tensor>) -> Result<Tensor> {
        self.batch_norm_with(running_mean, running_var, |o| o)
    }

    /// [`batch_norm`](Self::batch_norm) with options. In training the running statistics may be left out; if given,
    /// they move toward the batch's mean and its unbiased variance.
    #[track_caller]
    pub fn batch_norm_with(
        &self,
        running_mean: Option<&mut Tensor>,
        running_var: Option<&mut Tensor>,
        options: impl FnOnce(BatchNormOptions) -> BatchNormOptions,
    ) -> Result<Tensor> {
        self.norm_channels("batch_norm", false, [running_mean, running_var], options(Default::default()))
    }

    /// Normalises each channel of each sample of `[N, C, ..]`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([[[1.0f32, 5.0]]])?.instance_norm()?;
    /// assert!(y.allclose_with(Tensor::new([-1.0, 1.0])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn instance_norm(&self) -> Result<Tensor> {
        self.instance_norm_with(None, None, |o| o)
    }

    /// [`instance_norm`](Self::instance_norm) with options. Running statistics, if given, move toward the average
    /// of the samples' means and unbiased variances.
    #[track_caller]
    pub fn instance_norm_with(
        &self,
        running_mean: Option<&mut Tensor>,
        running_var: Option<&mut Tensor>,
        options: impl FnOnce(InstanceNormOptions) -> InstanceNormOptions,
    ) -> Result<Tensor> {
        let InstanceNormOptions { weight, bias, use_input_stats: training, momentum, eps } =
            options(Default::default());
        let options = BatchNormOptions { weight, bias, training, momentum, eps };
        self.norm_channels("instance_norm", true, [running_mean, running_var], options)
    }

    /// Divides `[N, C, ..]` by `(k + alpha × m)^beta`, where `m` is the mean square over `size` neighbouring channels.
    #[track_caller]
    pub fn local_response_norm(&self, size: impl Int) -> Result<Tensor> {
        self.local_response_norm_with(size, |o| o)
    }

    /// [`local_response_norm`](Self::local_response_norm) with other constants.
    #[track_caller]
    pub fn local_response_norm_with(
        &self,
        size: impl Int,
        options: impl FnOnce(LocalResponseNormOptions) -> LocalResponseNormOptions,
    ) -> Result<Tensor> {
        self.norm_locally(size.to_i64(), options(Default::default()))
    }

    #[track_caller]
    fn norm_locally(&self, size: i64, options: LocalResponseNormOptions) -> Result<Tensor> {
        let op = "local_response_norm";
        let shape = self.shape();
        ensure!(shape.len() >= 3, Shape, op, "expected at least 3 dimensions, but the shape is {shape:?}");
        ensure!(size >= 1, Argument, op, "the size must be at least 1, but is {size}");
        self.floating(op)?;
        let x = self.widened()?;
        let channels = shape[1] as i64;
        let squares = x.square()?;
        let mut sums = squares.clone();
        for shift in ((-size / 2).max(1 - channels)..=((size - 1) / 2).min(channels - 1)).filter(|&shift| shift != 0) {
            let to = (-shift).max(0);
            let from = shift.max(0);
            let len = channels - shift.abs();
            let sum = sums.narrow(1, to, len)?.add(squares.narrow(1, from, len)?)?;
            sums.set(crate::s![.., to..to + len], sum)?;
        }
        x.div(sums.mul(options.alpha / size as f64)?.add(options.k)?.pow(options.beta)?)?.to(self.dtype())
    }

    #[track_caller]
    fn norm_trailing(
        &self,
        op: &'static str,
        trailing: &[usize],
        centred: bool,
        options: LayerNormOptions,
    ) -> Result<Tensor> {
        // As in PyTorch, layer norm has a policy and RMS norm has none.
        let policy = if centred { Policy::FULL_ON_CUDA } else { Policy::NONE };
        if let Some(scope) = Scope::enter(policy, [self]) {
            return scope.cast(self)?.norm_trailing(op, trailing, centred, options.cast(&scope)?);
        }
        let shape = self.shape();
        let fits = !trailing.is_empty() && shape.ends_with(trailing);
        ensure!(fits, Shape, op, "the normalised shape {trailing:?} must be the last sizes of the input {shape:?}");
        let affine = Affine::new(op, self, trailing, &options.weight, &options.bias)?;
        let rows = shape[..shape.len() - trailing.len()].iter().product();
        let x = self.reshape([rows, trailing.iter().product::<usize>()])?;
        let [y, ..] = affine.normalise(op, x, Norm { over: Over::Groups(1), centred, eps: options.eps })?;
        y.reshape(shape)
    }

    #[track_caller]
    fn norm_groups(&self, groups: i64, options: LayerNormOptions) -> Result<Tensor> {
        if let Some(scope) = Scope::enter(Policy::FULL_ON_CUDA, [self]) {
            return scope.cast(self)?.norm_groups(groups, options.cast(&scope)?);
        }
        let op = "group_norm";
        let [_, channels, _] = self.by_channel(op)?;
        let divides = groups > 0 && channels.is_multiple_of(groups as usize);
        ensure!(
            divides,
            Argument,
            op,
            "the {channels} channels of {:?} do not form {groups} equal groups",
            self.shape()
        );
        let norm = Norm { over: Over::Groups(groups as usize), centred: true, eps: options.eps };
        let affine = Affine::new(op, self, &[channels], &options.weight, &options.bias)?;
        let [y, ..] = affine.normalise(op, self.clone(), norm)?;
        Ok(y)
    }

    #[track_caller]
    fn norm_channels(
        &self,
        op: &'static str,
        per_sample: bool,
        running: [Option<&mut Tensor>; 2],
        options: BatchNormOptions,
    ) -> Result<Tensor> {
        if self.shape() == [0] {
            return Ok(self.clone());
        }
        let [samples, channels, positions] = self.by_channel(op)?;
        let BatchNormOptions { weight, bias, training, momentum, eps } = options;
        let affine = Affine::new(op, self, &[channels], &weight, &bias)?;
        let [mean, variance] = running.each_ref().map(|statistic| statistic.as_deref().cloned());
        let mean = per_channel(op, "running mean", self, &[channels], mean)?;
        let variance = per_channel(op, "running variance", self, &[channels], variance)?;
        ensure!(mean.is_some() == variance.is_some(), Argument, op, "give both running statistics or neither");
        if !training {
            let Some((mean, variance)) = mean.zip(variance) else {
                bail!(Argument, op, "the running statistics are needed when the input's own are not used");
            };
            return affine.with_statistics(self, &mean, &variance, eps);
        }
        let (over, count) =
            if per_sample { (Over::Groups(channels), positions) } else { (Over::Batch, samples * positions) };
        ensure!(count != 1, Shape, op, "each statistic needs more than one value, but the shape is {:?}", self.shape());
        let [y, mean, variance] = affine.normalise(op, self.clone(), Norm { over, centred: true, eps })?;
        let unbiased = count as f64 / (count as f64 - 1.0);
        for (running, (statistic, factor)) in running.into_iter().flatten().zip([(mean, 1.0), (variance, unbiased)]) {
            if !self.is_empty() {
                let statistic = if per_sample {
                    statistic.detach().reshape([samples, channels])?.mean(0)?
                } else {
                    statistic.detach()
                };
                writing!(op, running, {
                    let kept = running.detach().widened()?.mul(1.0 - momentum)?;
                    running.store(op, kept.addcmul(statistic, momentum * factor)?)
                })?;
            }
        }
        Ok(y)
    }

    /// The shape `[N, C, ..]` as `[N, C, positions]`.
    #[track_caller]
    fn by_channel(&self, op: &'static str) -> Result<[usize; 3]> {
        ensure!(self.dim() >= 2, Shape, op, "expected at least 2 dimensions, but the shape is {:?}", self.shape());
        Ok(by_channel(self.shape()))
    }
}

impl LayerNormOptions {
    #[track_caller]
    fn cast(self, scope: &Scope) -> Result<Self> {
        let weight = scope.cast_option(self.weight.get()?)?;
        let bias = scope.cast_option(self.bias.get()?)?;
        Ok(self.weight(weight).bias(bias))
    }
}

/// Checks a parameter or a statistic of `x`, and flattens it in the dtype that `x` is computed in.
#[track_caller]
fn per_channel(
    op: &'static str,
    what: &str,
    x: &Tensor,
    shape: &[usize],
    value: Option<Tensor>,
) -> Result<Option<Tensor>> {
    let Some(value) = value else { return Ok(None) };
    ensure!(
        value.shape() == shape,
        Shape,
        op,
        "the {what} of an input {:?} must be {shape:?}, but is {:?}",
        x.shape(),
        value.shape()
    );
    let fits = [x.dtype(), x.dtype().promote(DType::F32)].contains(&value.dtype());
    ensure!(fits, DType, op, "the {what} is {}, but the input is {}", value.dtype(), x.dtype());
    Ok(Some(value.widened()?.reshape(value.numel())?))
}

/// The weight and the bias, one value for each channel. There is a weight if there is a bias.
struct Affine(Inputs);

impl Affine {
    #[track_caller]
    fn new(
        op: &'static str,
        x: &Tensor,
        shape: &[usize],
        weight: &OptionalTensor,
        bias: &OptionalTensor,
    ) -> Result<Self> {
        x.floating(op)?;
        let weight = per_channel(op, "weight", x, shape, weight.get()?)?;
        Ok(Self(match (weight, per_channel(op, "bias", x, shape, bias.get()?)?) {
            (None, Some(bias)) => [bias.ones_like()?, bias].into_iter().collect(),
            (weight, bias) => weight.into_iter().chain(bias).collect(),
        }))
    }

    /// The output, the means and the variances. An empty input has no statistics, and gives three empty tensors.
    #[track_caller]
    fn normalise(self, op: &'static str, x: Tensor, norm: Norm) -> Result<[Tensor; 3]> {
        if x.is_empty() {
            return Ok([scale_and_shift(x.clone(), &self.0)?.to(x.dtype())?, x.clone(), x]);
        }
        apply_many(op, NormOp::Forward(norm), [x].into_iter().chain(self.0).collect::<Inputs>())
    }

    /// Folds given statistics into the weight and the bias, so that the input is read once.
    #[track_caller]
    fn with_statistics(self, x: &Tensor, mean: &Tensor, variance: &Tensor, eps: f64) -> Result<Tensor> {
        let mut scale = variance.add(eps)?.rsqrt()?;
        if let Some(weight) = self.0.first() {
            scale.mul_(weight)?;
        }
        let scaled_mean = mean.mul(&scale)?;
        let shift = match self.0.get(1) {
            Some(bias) => bias.sub(scaled_mean)?,
            None => scaled_mean.neg()?,
        };
        scale_and_shift(x.clone(), &[scale, shift])?.to(x.dtype())
    }
}

/// `x × weight + bias` for `x: [N, C, ..]`, with as many of the two as `affine` has.
#[track_caller]
fn scale_and_shift(x: Tensor, affine: &[Tensor]) -> Result<Tensor> {
    let shape: Sizes = (1..x.dim()).map(|dim| if dim == 1 { x.shape()[1] } else { 1 }).collect();
    match affine {
        [] => Ok(x),
        [weight] => x.mul(weight.reshape(&*shape)?),
        [weight, bias, ..] => bias.reshape(&*shape)?.addcmul(x, weight.reshape(&*shape)?),
    }
}
