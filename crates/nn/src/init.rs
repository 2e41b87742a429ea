//! First values for weights, as in `torch.nn.init`. Each function fills a tensor in place:
//! `layer.weight.update(nn::init::xavier_uniform_)`.
//!
//! Plain draws and constants are methods of `Tensor`: `uniform_`, `normal_`, `fill_` and `zero_`. The schemes
//! that compute on the host skip that work for a weight on the meta device, which would keep none of it.

use std::f64::consts::SQRT_2;

use tapegrad_tensor::lost_write::Write;
use tapegrad_tensor::{DType, Generator, Result, Tensor, bail, ensure, options};

/// The function that follows a layer, which decides how large its weights should be.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Nonlinearity {
    /// None.
    Linear,
    /// The logistic function.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// ReLU.
    Relu,
    /// Leaky ReLU with this negative slope.
    LeakyRelu(f64),
    /// SELU.
    Selu,
}

/// The factor that keeps the variance of activations steady through a nonlinearity.
pub fn calculate_gain(nonlinearity: Nonlinearity) -> f64 {
    match nonlinearity {
        Nonlinearity::Linear | Nonlinearity::Sigmoid => 1.0,
        Nonlinearity::Tanh => 5.0 / 3.0,
        Nonlinearity::Relu => SQRT_2,
        Nonlinearity::LeakyRelu(slope) => SQRT_2 / slope.hypot(1.0),
        Nonlinearity::Selu => 0.75,
    }
}

/// Which pass keeps its variance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FanMode {
    /// The forward pass.
    FanIn,
    /// The backward pass.
    FanOut,
}

options! {
    /// The options of the Xavier and orthogonal schemes.
    GainOptions {
        /// A factor on the weights, such as [`calculate_gain`] gives.
        gain: f64 = 1.0,
        /// The source of the draws. The default is the thread's generator.
        generator: Option<Generator>,
    }

    /// The options of the Kaiming schemes.
    KaimingOptions {
        /// Which pass keeps its variance.
        mode: FanMode = FanMode::FanIn,
        /// The function that follows the layer.
        nonlinearity: Nonlinearity = Nonlinearity::Relu,
        /// The source of the draws. The default is the thread's generator.
        generator: Option<Generator>,
    }

    /// The options of [`trunc_normal_with_`].
    TruncNormalOptions {
        /// The mean before truncation.
        mean: f64 = 0.0,
        /// The standard deviation before truncation.
        std: f64 = 1.0,
        /// The lowest value.
        a: f64 = -2.0,
        /// The highest value.
        b: f64 = 2.0,
        /// The source of the draws. The default is the thread's generator.
        generator: Option<Generator>,
    }
}

/// Declares a scheme, and its form with options.
macro_rules! schemes {
    ($($(#[$doc:meta])* $name:ident, $with:ident($options:ty) = $fill:expr;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(weight: &mut Tensor) -> Result<()> {
            $with(weight, |o| o)
        }

        #[doc = concat!("[`", stringify!($name), "`] with options.")]
        #[track_caller]
        pub fn $with(weight: &mut Tensor, options: impl FnOnce($options) -> $options) -> Result<()> {
            let fill: fn(&mut Tensor, $options) -> Result<()> = $fill;
            let caller = std::panic::Location::caller();
            let write = Write::begin(weight);
            fill(weight, options(Default::default())).map_err(|error| error.blame(stringify!($name), caller))?;
            write.end(stringify!($name), weight);
            Ok(())
        }
    )*};
}

schemes! {
    /// Uniform, with the variance `2 / (fan_in + fan_out)`.
    xavier_uniform_, xavier_uniform_with_(GainOptions) = |weight, o| uniform(weight, xavier(weight, &o)?, o.generator);
    /// Normal, with the variance `2 / (fan_in + fan_out)`.
    xavier_normal_, xavier_normal_with_(GainOptions) = |weight, o| normal(weight, xavier(weight, &o)?, o.generator);
    /// Uniform, with the variance `2 / fan_in`.
    kaiming_uniform_, kaiming_uniform_with_(KaimingOptions) = |weight, o| uniform(weight, kaiming(weight, &o)?, o.generator);
    /// Normal, with the variance `2 / fan_in`.
    kaiming_normal_, kaiming_normal_with_(KaimingOptions) = |weight, o| normal(weight, kaiming(weight, &o)?, o.generator);
    /// Normal, but only between two bounds.
    trunc_normal_, trunc_normal_with_(TruncNormalOptions) = truncated;
    /// A random matrix with orthonormal rows or columns. Dimensions after the first count as one.
    orthogonal_, orthogonal_with_(GainOptions) = orthogonal;
}

/// The identity matrix, as far as it fits.
#[track_caller]
pub fn eye_(weight: &mut Tensor) -> Result<()> {
    let [rows, columns] = weight.dims()?;
    if weight.device().is_meta() {
        return Ok(());
    }
    weight.copy_(Tensor::eye_with(rows, |o| o.m(columns))?)
}

/// How many inputs each output sees, and the reverse.
fn fans(weight: &Tensor) -> Result<(f64, f64)> {
    let [outputs, inputs, kernel @ ..] = weight.shape() else {
        bail!(Shape, "", "a weight needs at least 2 dimensions, but the shape is {:?}", weight.shape());
    };
    let field = kernel.iter().product::<usize>();
    Ok(((inputs * field).max(1) as f64, (outputs * field).max(1) as f64))
}

fn xavier(weight: &Tensor, options: &GainOptions) -> Result<f64> {
    let (fan_in, fan_out) = fans(weight)?;
    Ok(options.gain * (2.0 / (fan_in + fan_out)).sqrt())
}

fn kaiming(weight: &Tensor, options: &KaimingOptions) -> Result<f64> {
    let (fan_in, fan_out) = fans(weight)?;
    Ok(calculate_gain(options.nonlinearity) / if options.mode == FanMode::FanIn { fan_in } else { fan_out }.sqrt())
}

fn uniform(weight: &mut Tensor, std: f64, generator: Option<Generator>) -> Result<()> {
    let bound = std * 3f64.sqrt();
    weight.uniform_with_(-bound, bound, |o| o.generator(generator))
}

fn normal(weight: &mut Tensor, std: f64, generator: Option<Generator>) -> Result<()> {
    weight.normal_with_(0.0, std, |o| o.generator(generator))
}

/// Draws uniformly between the bounds' probabilities, and inverts the normal distribution there.
fn truncated(weight: &mut Tensor, TruncNormalOptions { mean, std, a, b, generator }: TruncNormalOptions) -> Result<()> {
    /// In standard deviations. The probability of a tail underflows at 38, and [`far_tail`] is good from about 20 on.
    const FAR: f64 = 30.0;
    ensure!(std > 0.0 && a < b, Argument, "", "expected std > 0 and a < b, but std is {std}, a is {a} and b is {b}");
    if weight.device().is_meta() {
        return Ok(());
    }
    let draws = Tensor::rand_with(weight.shape(), |o| o.dtype(DType::F64).generator(generator))?;
    let width = (b - a) / std;
    let values = if a - mean > FAR * std {
        far_tail(&draws, (a - mean) / std, width)?.mul(std)?.add(a)?
    } else if mean - b > FAR * std {
        far_tail(&draws, (mean - b) / std, width)?.mul(std)?.rsub(b)?
    } else {
        // Probabilities near 0 are exact where those near 1 are not, so an upper tail is drawn as a lower one.
        let scale = if a > mean { -std } else { std };
        let [low, high] = Tensor::new([(a - mean) / scale, (b - mean) / scale])?.ndtr()?.unbind_array(0)?;
        low.lerp(high, draws)?.ndtri()?.mul(scale)?.add(mean)?
    };
    weight.copy_(values.clamp(a, b)?)
}

/// How far beyond `start` standard normal values lie, given that it is at most `width`, from uniform `draws`.
///
/// The chance of an excess above `t` is `exp(-t (rate + t / 2))`, where `rate = start + 1 / start` is the hazard rate
/// but for a relative `2 / start⁴`. So the exponent is a truncated exponential draw, and `t` the root of a quadratic.
fn far_tail(draws: &Tensor, start: f64, width: f64) -> Result<Tensor> {
    let rate = start + start.recip();
    let limit = width * (rate + width / 2.0);
    let exponent = draws.mul((-limit).exp_m1())?.log1p()?.neg()?;
    let linear = exponent.div(rate)?;
    linear.mul(2)?.div(linear.mul(2.0 / rate)?.add(1)?.sqrt()?.add(1)?)
}

fn orthogonal(weight: &mut Tensor, options: GainOptions) -> Result<()> {
    fans(weight)?;
    if weight.device().is_meta() {
        return Ok(());
    }
    let [rows, columns] = weight.flatten(1, -1)?.dims()?;
    let draws = Tensor::randn_with([rows.max(columns), rows.min(columns)], |o| o.generator(options.generator))?;
    let factors = draws.to(draws.dtype().promote(weight.dtype().to_real()))?.qr()?;
    // The signs make the distribution uniform over such matrices.
    let tall = factors.q.mul(factors.r.diagonal()?.sign()?)?.mul(options.gain)?;
    weight.copy_(if rows < columns { tall.t()? } else { tall }.reshape(weight.shape())?)
}
