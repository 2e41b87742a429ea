//! Normalisation layers.

use tapegrad_autograd::{Buffer, Param};
use tapegrad_tensor::{Result, Shape, Tensor, ensure, options};

use super::{StatisticsSource, plain_constructor};
use crate::build::constant_param;
use crate::module::finished;
use crate::{Forward, Mode, Module, new_buffer};

options! {
    /// The options of the batch and instance norms.
    BatchNormOptions {
        /// What is added to the variance.
        eps: f64 = 1e-5,
        /// The weight of each new batch in the running statistics. `None` weighs all batches alike.
        momentum: Option<f64> = 0.1,
        /// Whether there is a weight and a bias. By default a batch norm has them, and an instance norm does not.
        affine: Option<bool>,
        /// Whether there is a bias beside the weight.
        bias: bool = true,
        /// Whether running statistics are kept, for use in evaluation. By default only a batch norm keeps them.
        track_running_stats: Option<bool>,
    }

    /// The options of [`GroupNorm`].
    GroupNormOptions {
        /// What is added to the variance.
        eps: f64 = 1e-5,
        /// Whether there is a weight and a bias.
        affine: bool = true,
        /// Whether there is a bias beside the weight.
        bias: bool = true,
    }

    /// The options of [`LayerNorm`].
    LayerNormOptions {
        /// What is added to the variance.
        eps: f64 = 1e-5,
        /// Whether there is a weight.
        elementwise_affine: bool = true,
        /// Whether there is a bias beside the weight.
        bias: bool = true,
    }

    /// The options of [`RMSNorm`].
    RMSNormOptions {
        /// What is added to the mean square. By default it is the precision of the dtype.
        eps: Option<f64>,
        /// Whether there is a weight.
        elementwise_affine: bool = true,
    }
}

/// The running statistics of a batch or instance norm.
#[derive(Debug, Module)]
#[non_exhaustive]
pub struct RunningStats {
    /// The mean of each channel.
    pub running_mean: Buffer,
    /// The unbiased variance of each channel.
    pub running_var: Buffer,
    /// How many batches have been seen, as an i64. As in PyTorch, a state that lacks it leaves it as it is.
    #[module(counter)]
    pub num_batches_tracked: Buffer,
}

impl RunningStats {
    fn new(channels: usize) -> Result<Self> {
        Ok(Self {
            running_mean: new_buffer(Tensor::zeros(channels)?)?,
            running_var: new_buffer(Tensor::ones(channels)?)?,
            num_batches_tracked: new_buffer(Tensor::new(0i64)?)?,
        })
    }

    /// The average of the batches so far, which `running` holds, and one more. The count stays on its device, so that a
    /// GPU is not waited for.
    #[track_caller]
    fn average(&self, running: &Buffer, batch: &Tensor) -> Result<Tensor> {
        let old = running.tensor()?;
        batch.sub(&old)?.div(self.num_batches_tracked.tensor()?.add(1)?)?.add(old)
    }

    /// Takes in the statistics that a training batch has led to.
    fn store(&self, mean: Tensor, var: Tensor, batches: i64) -> Result<()> {
        self.running_mean.update(|old| old.assign(mean))?;
        self.running_var.update(|old| old.assign(var))?;
        self.num_batches_tracked.update(|count| count.add_(batches))
    }
}

macro_rules! running_norms {
    ($($(#[$doc:meta])* $name:ident, $ranks:expr, $is_batch:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Module)]
        pub struct $name {
            /// The scale of each channel.
            pub weight: Option<Param>,
            /// The shift of each channel.
            pub bias: Option<Param>,
            /// What stands in for the input's own statistics in evaluation.
            #[module(flatten)]
            pub stats: Option<RunningStats>,
            mode: Mode,
            eps: f64,
            momentum: Option<f64>,
            #[module(skip)]
            source: Option<StatisticsSource>,
        }

        impl $name {
            plain_constructor! {
                /// A layer for inputs of `num_features` channels.
                (num_features: usize)
            }

            /// [`new`](Self::new) with options.
            #[track_caller]
            pub fn new_with(num_features: usize, options: impl FnOnce(BatchNormOptions) -> BatchNormOptions) -> Result<Self> {
                let BatchNormOptions { eps, momentum, affine, bias, track_running_stats } = options(Default::default());
                let affine = affine.unwrap_or($is_batch);
                let tracks = track_running_stats.unwrap_or($is_batch);
                let weight = constant_param(affine, num_features, 1.0)?;
                let bias = constant_param(affine && bias, num_features, 0.0)?;
                let stats = tracks.then(|| RunningStats::new(num_features)).transpose()?;
                Ok(Self { weight, bias, stats, mode: Mode::new(), eps, momentum, source: None })
            }

            /// Has a batch norm take its statistics in training from `source`.
            #[doc(hidden)]
            pub fn set_statistics_source(&mut self, source: Option<StatisticsSource>) {
                self.source = source;
            }
        }

        impl Forward for $name {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Result<Tensor> {
                let Self { weight, bias, stats, mode, eps, momentum, source } = self;
                let training = mode.is_training();
                let norm = RunningNorm { weight, bias, stats, training, eps: *eps, momentum: *momentum, source };
                let y = norm.forward(stringify!($name), x, &$ranks, $is_batch);
                finished(self, y)
            }
        }
    )*};
}

running_norms! {
    /// Normalises each channel of `[N, C]` or `[N, C, L]` over the batch.
    ///
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// let norm = nn::BatchNorm1d::new(1)?;
    /// let x = Tensor::new([[10.0f32], [30.0]])?;
    /// assert!(norm.forward(&x)?.allclose(Tensor::new([[-1.0f32], [1.0]])?)?);
    /// // The running mean has moved a tenth of the way from 0 to 20. After `eval`, it replaces the batch's mean.
    /// assert!(norm.state_dict()?["running_mean"].allclose(2)?);
    /// # Ok::<(), Error>(())
    /// ```
    BatchNorm1d, [2, 3], true;
    /// Normalises each channel of `[N, C, H, W]` over the batch.
    ///
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// let norm = nn::BatchNorm2d::new(3)?;
    /// let y = norm.forward(&Tensor::randn([4, 3, 8, 8])?.add(5)?)?;
    /// assert!(y.mean([0, 2, 3])?.allclose_with(0, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    BatchNorm2d, [4], true;
    /// Normalises each channel of `[N, C, D, H, W]` over the batch.
    BatchNorm3d, [5], true;
    /// Normalises each channel of each sample of `[N, C, L]` or `[C, L]`.
    InstanceNorm1d, [2, 3], false;
    /// Normalises each channel of each sample of `[N, C, H, W]` or `[C, H, W]`.
    ///
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// let y = nn::InstanceNorm2d::new(3)?.forward(&Tensor::randn([4, 3, 8, 8])?.add(5)?)?;
    /// assert!(y.mean([2, 3])?.allclose_with(0, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    InstanceNorm2d, [3, 4], false;
    /// Normalises each channel of each sample of `[N, C, D, H, W]` or `[C, D, H, W]`.
    InstanceNorm3d, [4, 5], false;
}

/// The fields that the batch and instance norms have in common.
#[derive(Clone, Copy)]
struct RunningNorm<'a> {
    weight: &'a Option<Param>,
    bias: &'a Option<Param>,
    stats: &'a Option<RunningStats>,
    training: bool,
    eps: f64,
    momentum: Option<f64>,
    source: &'a Option<StatisticsSource>,
}

impl RunningNorm<'_> {
    /// `ranks` are those that the layer `name` takes. For an instance norm, the first is that of a single sample.
    #[track_caller]
    fn forward(&self, name: &'static str, x: &Tensor, ranks: &[usize], over_batch: bool) -> Result<Tensor> {
        ensure!(
            ranks.contains(&x.dim()),
            Shape,
            name,
            "expected {ranks:?} dimensions, but the shape is {:?}",
            x.shape()
        );
        if !over_batch && x.dim() == ranks[0] {
            return self.normalise(&x.unsqueeze(0)?, false)?.squeeze(0);
        }
        self.normalise(x, over_batch)
    }

    #[track_caller]
    fn normalise(&self, x: &Tensor, over_batch: bool) -> Result<Tensor> {
        let mut mean = None;
        let mut var = None;
        // Without a momentum, a batch norm first gets the batch's own statistics.
        let averages = over_batch && self.momentum.is_none();
        let momentum = self.momentum.unwrap_or(averages.into());
        if let Some(stats) = self.stats {
            mean = Some(stats.running_mean.tensor()?);
            var = Some(stats.running_var.tensor()?);
        }
        let Self { weight, bias, eps, .. } = *self;
        let use_input_stats = self.training || self.stats.is_none();
        // The meta device has no values to exchange.
        let source = self.source.as_ref().filter(|_| self.training && !x.device().is_meta());
        let y = if let Some(source) = source {
            let batch = (source.0)(x)?;
            ensure!(batch.count > 1, Shape, "SyncBatchNorm", "it needs more than one value for each channel to train");
            let unbiased = batch.variance.detach().mul(batch.count as f64 / (batch.count - 1) as f64)?;
            for (running, new) in [(&mut mean, batch.mean.detach()), (&mut var, unbiased)] {
                *running = running.as_ref().map(|old| old.lerp(new.to(old)?, momentum)).transpose()?;
            }
            batch.normalise(x, weight, bias, eps)?
        } else if over_batch {
            x.batch_norm_with(mean.as_mut(), var.as_mut(), |o| {
                o.weight(weight).bias(bias).training(use_input_stats).momentum(momentum).eps(eps)
            })?
        } else {
            x.instance_norm_with(mean.as_mut(), var.as_mut(), |o| {
                o.weight(weight).bias(bias).use_input_stats(use_input_stats).momentum(momentum).eps(eps)
            })?
        };
        if self.training
            && let Some(stats) = self.stats
            && let Some((mut mean, mut var)) = mean.zip(var)
        {
            if averages {
                mean = stats.average(&stats.running_mean, &mean)?;
                var = stats.average(&stats.running_var, &var)?;
            }
            // As in PyTorch, an instance norm has the count but leaves it at zero.
            stats.store(mean, var, over_batch.into())?;
        }
        Ok(y)
    }
}

/// Normalises each group of channels of each sample of `[N, C, ..]`.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
/// let norm = nn::GroupNorm::new(2, 4)?;
/// let x = Tensor::new([[0.0f32, 10.0, 100.0, 300.0]])?;
/// assert!(norm.forward(&x)?.allclose(Tensor::new([[-1.0f32, 1.0, -1.0, 1.0]])?)?);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Module)]
pub struct GroupNorm {
    /// The scale of each channel.
    pub weight: Option<Param>,
    /// The shift of each channel.
    pub bias: Option<Param>,
    groups: usize,
    eps: f64,
}

impl GroupNorm {
    plain_constructor! {
        /// A layer whose `num_channels` are split evenly into `num_groups`.
        (num_groups: usize, num_channels: usize)
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        num_groups: usize,
        num_channels: usize,
        options: impl FnOnce(GroupNormOptions) -> GroupNormOptions,
    ) -> Result<Self> {
        let GroupNormOptions { eps, affine, bias } = options(Default::default());
        let divides = num_groups > 0 && num_channels.is_multiple_of(num_groups);
        ensure!(divides, Argument, "GroupNorm", "{num_groups} groups do not divide {num_channels} channels");
        let weight = constant_param(affine, num_channels, 1.0)?;
        let bias = constant_param(affine && bias, num_channels, 0.0)?;
        Ok(Self { weight, bias, groups: num_groups, eps })
    }
}

impl Forward for GroupNorm {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        finished(self, x.group_norm_with(self.groups, |o| o.weight(&self.weight).bias(&self.bias).eps(self.eps)))
    }
}

/// Normalises each sample to a mean of 0 and a variance of 1 over its last dimensions, then scales and shifts it.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
/// let norm = nn::LayerNorm::new(2)?;
/// assert!(norm.forward(&Tensor::new([10.0f32, 30.0])?)?.allclose(Tensor::new([-1.0f32, 1.0])?)?);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Module)]
pub struct LayerNorm {
    /// The scale of each element.
    pub weight: Option<Param>,
    /// The shift of each element.
    pub bias: Option<Param>,
    shape: Vec<usize>,
    eps: f64,
}

impl LayerNorm {
    plain_constructor! {
        /// A layer for inputs whose shape ends in `normalized_shape`.
        (normalized_shape: impl Shape)
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        normalized_shape: impl Shape,
        options: impl FnOnce(LayerNormOptions) -> LayerNormOptions,
    ) -> Result<Self> {
        let LayerNormOptions { eps, elementwise_affine, bias } = options(Default::default());
        let shape = normalized_shape.to_sizes("LayerNorm")?.to_vec();
        let weight = constant_param(elementwise_affine, &shape, 1.0)?;
        Ok(Self { weight, bias: constant_param(elementwise_affine && bias, &shape, 0.0)?, shape, eps })
    }
}

impl Forward for LayerNorm {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        finished(self, x.layer_norm_with(&self.shape, |o| o.weight(&self.weight).bias(&self.bias).eps(self.eps)))
    }
}

/// Divides each sample by its root mean square over the last dimensions, then scales it. No mean is subtracted.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
/// let norm = nn::RMSNorm::new(2)?;
/// let x = Tensor::new([1.0f32, 7.0])?; // Its root mean square is 5.
/// assert!(norm.forward(&x)?.allclose(Tensor::new([0.2f32, 1.4])?)?);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Module)]
pub struct RMSNorm {
    /// The scale of each element.
    pub weight: Option<Param>,
    shape: Vec<usize>,
    eps: Option<f64>,
}

impl RMSNorm {
    plain_constructor! {
        /// A layer for inputs whose shape ends in `normalized_shape`.
        (normalized_shape: impl Shape)
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        normalized_shape: impl Shape,
        options: impl FnOnce(RMSNormOptions) -> RMSNormOptions,
    ) -> Result<Self> {
        let RMSNormOptions { eps, elementwise_affine } = options(Default::default());
        let shape = normalized_shape.to_sizes("RMSNorm")?.to_vec();
        Ok(Self { weight: constant_param(elementwise_affine, &shape, 1.0)?, shape, eps })
    }
}

impl Forward for RMSNorm {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        finished(self, x.rms_norm_with(&self.shape, |o| o.weight(&self.weight).eps(self.eps)))
    }
}
