//! Loss scaling, which keeps small gradients from vanishing in f16.

use tapegrad_autograd::Gradients;
use tapegrad_tensor::{DType, Result, Tensor, Tree, ensure, options};

use crate::Optimizer;
use crate::optimizer::real;
use crate::saved::Saved;

const OP: &str = "GradScaler";
/// The scale and its inverse multiply f32 tensors, so both must be normal numbers there.
const LEAST_SCALE: f64 = f32::MIN_POSITIVE as f64;
const GREATEST_SCALE: f64 = 1.0 / LEAST_SCALE;

options! {
    /// The options of [`GradScaler::new_with`].
    GradScalerOptions {
        /// The first scale.
        init_scale: f64 = 65536.0,
        /// What the scale is multiplied by after `growth_interval` steps without an overflow.
        growth_factor: f64 = 2.0,
        /// What the scale is multiplied by after an overflow.
        backoff_factor: f64 = 0.5,
        /// How many steps in a row must succeed before the scale grows.
        growth_interval: usize = 2000,
        /// Without it the scaler changes nothing and skips no step, so that one loop serves every dtype.
        enabled: bool = true,
    }
}

/// Multiplies the loss by as large a number as f16 can bear, and skips the steps whose gradients overflow. bf16 has
/// the range of f32, and needs no scaler.
///
/// ```
/// # use {tapegrad_autograd::*, tapegrad_optim::*, tapegrad_tensor::*};
/// let (weight, x) = (Param::new(Tensor::zeros([1, 4])?)?, Tensor::ones([8, 4])?);
/// let (mut optimizer, mut scaler) = (SGD::new([&weight], 0.1)?, GradScaler::new());
/// for _ in 0..20 {
///     let loss = autocast(DType::F16, || x.linear(&weight)?.mse_loss(100.0))?;
///     scaler.step(&mut optimizer, scaler.scale(&loss)?.backward()?)?;
/// }
/// assert!(scaler.current_scale() < 65536.0 && x.linear(&weight)?.mse_loss(100.0)?.item::<f32>()? < 0.1);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct GradScaler {
    options: GradScalerOptions,
    scale: f64,
    /// The steps since the scale last changed.
    successes: u64,
}

impl Default for GradScaler {
    fn default() -> Self {
        let options = GradScalerOptions::default();
        Self { scale: options.init_scale, successes: 0, options }
    }
}

impl GradScaler {
    /// A scaler with PyTorch's defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(options: impl FnOnce(GradScalerOptions) -> GradScalerOptions) -> Result<Self> {
        Self::checked(options(Default::default()))
    }

    #[track_caller]
    fn checked(options: GradScalerOptions) -> Result<Self> {
        let GradScalerOptions { init_scale: scale, growth_factor: up, backoff_factor: down, growth_interval, .. } =
            options;
        let fits = (LEAST_SCALE..=GREATEST_SCALE).contains(&scale);
        ensure!(fits, Argument, OP, "the scale must be a positive f32, but is {scale}");
        ensure!(up > 1.0, Argument, OP, "growth_factor must be above 1, but is {up}");
        ensure!(0.0 < down && down < 1.0, Argument, OP, "backoff_factor must lie between 0 and 1, but is {down}");
        ensure!(growth_interval > 0, Argument, OP, "growth_interval must be positive, but is {growth_interval}");
        Ok(Self { options, scale, successes: 0 })
    }

    /// What the loss is multiplied by.
    #[doc(alias("get_scale"))]
    pub fn current_scale(&self) -> f64 {
        if self.options.enabled { self.scale } else { 1.0 }
    }

    /// The loss times the scale, to call `backward` on.
    #[track_caller]
    pub fn scale(&self, loss: &Tensor) -> Result<Tensor> {
        if self.options.enabled { loss.to(loss.dtype().promote(DType::F32))?.mul(self.scale) } else { Ok(loss.clone()) }
    }

    /// The true gradients from those of a scaled loss, or `None` if one is infinite or NaN. It adapts the scale, so
    /// call it once per step, after all accumulation. It waits for the device.
    #[doc(alias("unscale_", "update"))]
    #[track_caller]
    pub fn unscale(&mut self, mut gradients: Gradients) -> Result<Option<Gradients>> {
        if !self.options.enabled {
            return Ok(Some(gradients));
        }
        let has_halves = gradients.values().any(|grad| grad.dtype() == DType::F16);
        ensure!(!has_halves, DType, OP, "an f16 gradient would vanish as it is unscaled; keep the parameters in f32");
        // One element that is not finite leaves no sum finite.
        let mut total: Option<Tensor> = None;
        for grad in gradients.values_mut() {
            grad.mul_(self.scale.recip())?;
            let sum = real(&grad.detach())?.sum(..)?;
            total = Some(if let Some(total) = total { total.add(sum.to(total.device())?)? } else { sum });
        }
        let is_finite = total.map_or(Ok(0.0), |total| total.item::<f64>())?.is_finite();
        self.adapt(is_finite);
        Ok(is_finite.then_some(gradients))
    }

    /// Steps `optimizer` with the [unscaled](Self::unscale) gradients unless they overflowed, and says whether it did.
    #[track_caller]
    pub fn step(&mut self, optimizer: &mut dyn Optimizer, gradients: Gradients) -> Result<bool> {
        let Some(gradients) = self.unscale(gradients)? else { return Ok(false) };
        optimizer.step(&gradients).map(|()| true)
    }

    fn adapt(&mut self, is_finite: bool) {
        self.successes += 1;
        if !is_finite || self.successes >= self.options.growth_interval as u64 {
            let factor = if is_finite { self.options.growth_factor } else { self.options.backoff_factor };
            (self.scale, self.successes) = ((self.scale * factor).clamp(LEAST_SCALE, GREATEST_SCALE), 0);
        }
    }

    /// The scale, the count of steps since it changed, and the options of its growth.
    #[track_caller]
    pub fn state_dict(&self) -> Result<Tree> {
        let mut saved = Saved::new(OP);
        saved.put_number("scale", self.scale)?;
        saved.put_number("growth_factor", self.options.growth_factor)?;
        saved.put_number("backoff_factor", self.options.backoff_factor)?;
        saved.put_count("growth_interval", self.options.growth_interval as u64)?;
        saved.put_count("growth_tracker", self.successes)?;
        Ok(saved.into_tree())
    }

    /// Restores a [`state_dict`](Self::state_dict). An error leaves the scaler as it was. One that is not enabled
    /// also accepts an empty state.
    #[track_caller]
    pub fn load_state_dict(&mut self, state: &Tree) -> Result<()> {
        if !self.options.enabled && state.is_empty() {
            return Ok(());
        }
        let mut saved = Saved::from_tree(OP, state);
        let scaler = Self::checked(GradScalerOptions {
            init_scale: saved.take_number("scale")?,
            growth_factor: saved.take_number("growth_factor")?,
            backoff_factor: saved.take_number("backoff_factor")?,
            growth_interval: saved.take_count("growth_interval")? as usize,
            enabled: self.options.enabled,
        })?;
        let successes = saved.take_count("growth_tracker")?;
        saved.finish()?;
        *self = Self { successes, ..scaler };
        Ok(())
    }
}
