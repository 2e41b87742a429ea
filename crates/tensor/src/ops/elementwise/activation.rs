//! The activations of `torch.nn.functional` that have options or are composites.

use tapegrad_core::ops::elementwise::Op;

use super::promotion::{elementwise, inexact};
use crate::autocast::{Policy, Scope};
use crate::ops::in_place::in_place;
use crate::{AsTensor, DType, Dim, Generator, Result, Tensor, ensure, options};

/// How [`Tensor::gelu_with`] computes the normal distribution function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Approximate {
    /// Exactly.
    None,
    /// As `(1 + tanh(sqrt(2 / π) * (x + 0.044715 * x³))) / 2`, which GPT-2 was trained with.
    Tanh,
}

options! {
    /// The options of [`Tensor::gelu_with`].
    GeluOptions {
        /// Which formula to use.
        approximate: Approximate = Approximate::None,
    }

    /// The options of [`Tensor::leaky_relu_with`].
    LeakyReluOptions {
        /// The slope at and below zero.
        negative_slope: f64 = 0.01,
    }

    /// The options of [`Tensor::rrelu_with`].
    RreluOptions {
        /// The least slope.
        lower: f64 = 1.0 / 8.0,
        /// The greatest slope.
        upper: f64 = 1.0 / 3.0,
        /// Whether each element draws its slope. Otherwise all take the mean.
        training: bool = false,
        /// The source of the slopes. The default is the thread's generator.
        generator: Option<Generator>,
    }

    /// The options of [`Tensor::elu_with`] and [`Tensor::celu_with`].
    EluOptions {
        /// The magnitude of the limit at minus infinity.
        alpha: f64 = 1.0,
    }

    /// The options of [`Tensor::softplus_with`].
    SoftplusOptions {
        /// The sharpness: the function is `log(1 + exp(beta * x)) / beta`.
        beta: f64 = 1.0,
        /// Where `beta * x` is greater, the result is `x`.
        threshold: f64 = 20.0,
    }

    /// The options of [`Tensor::hardtanh_with`].
    HardtanhOptions {
        /// The lower bound.
        min_val: f64 = -1.0,
        /// The upper bound.
        max_val: f64 = 1.0,
    }

    /// The options of [`Tensor::hardshrink_with`] and [`Tensor::softshrink_with`].
    ShrinkOptions {
        /// The magnitude up to which values become zero.
        lambd: f64 = 0.5,
    }

    /// The options of [`Tensor::stanh_with`].
    StanhOptions {
        /// The factor of the input.
        scale_a: f64 = 0.67,
        /// The factor of the output.
        scale_b: f64 = 1.7159,
    }
}

/// Declares the forms of each activation that take the default options.
macro_rules! with_defaults {
    (
        #![$heading:meta]
        $($(#[$doc:meta])* $name:ident, $in_place:ident = $with:ident, $with_in_place:ident($options:ty);)*
    ) => {
        #[$heading]
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(&self) -> Result<Tensor> {
                self.$with(|o| o)
            }
        )*}

        in_place! {$(
            $in_place = $name();
            $with_in_place = $with(options: impl FnOnce($options) -> $options);
        )*}
    };
}

with_defaults! {
    //! # Activations with default options

    /// `x` times the normal distribution function of `x`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::linspace(-3, 3, 7)?;
    /// let rough = x.gelu_with(|o| o.approximate(Approximate::Tanh))?;
    /// assert!(x.gelu()?.allclose_with(rough, |o| o.atol(1e-3))?);
    /// # Ok::<(), Error>(())
    /// ```
    gelu, gelu_ = gelu_with, gelu_with_(GeluOptions);
    /// `x` above zero, and `0.01 * x` elsewhere.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([-100.0f32, 2.0])?.leaky_relu()?;
    /// assert!(y.allclose_with(Tensor::new([-1.0, 2.0])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    leaky_relu, leaky_relu_ = leaky_relu_with, leaky_relu_with_(LeakyReluOptions);
    /// [`leaky_relu`](Self::leaky_relu) with the mean of the random slopes that it has in training.
    rrelu, rrelu_ = rrelu_with, rrelu_with_(RreluOptions);
    /// `x` above zero, and `exp(x) - 1` elsewhere.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([-1.0f32, 2.0])?.elu()?;
    /// assert!(y.allclose_with(Tensor::new([-0.6321, 2.0])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    elu, elu_ = elu_with, elu_with_(EluOptions);
    /// The same as [`elu`](Self::elu). The two differ only with another `alpha`: see [`celu_with`](Self::celu_with).
    celu, celu_ = celu_with, celu_with_(EluOptions);
    /// A smooth form of [`relu`](Self::relu): `log(1 + exp(x))`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([0.0f32, 30.0])?.softplus()?;
    /// assert!(y.allclose_with(Tensor::new([0.6931, 30.0])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    softplus, softplus_ = softplus_with, softplus_with_(SoftplusOptions);
    /// `x` limited to `-1..=1`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([-2.0f32, 0.5])?.hardtanh()?.to_vec::<f32>()?, [-1.0, 0.5]);
    /// # Ok::<(), Error>(())
    /// ```
    hardtanh, hardtanh_ = hardtanh_with, hardtanh_with_(HardtanhOptions);
    /// Zero where `|x| <= 0.5`, and `x` elsewhere.
    hardshrink, hardshrink_ = hardshrink_with, hardshrink_with_(ShrinkOptions);
    /// `x` moved toward zero by 0.5, but not past it.
    softshrink, softshrink_ = softshrink_with, softshrink_with_(ShrinkOptions);
    /// `1.7159 * tanh(0.67 * x)`.
    stanh, stanh_ = stanh_with, stanh_with_(StanhOptions);
}

/// # Other activations
impl Tensor {
    /// [`gelu`](Self::gelu), optionally approximated.
    #[track_caller]
    pub fn gelu_with(&self, options: impl FnOnce(GeluOptions) -> GeluOptions) -> Result<Tensor> {
        let op = match options(Default::default()).approximate {
            Approximate::None => Op::Gelu,
            Approximate::Tanh => Op::GeluTanh,
        };
        elementwise(op, [self.clone()])
    }

    /// [`leaky_relu`](Self::leaky_relu) with another slope.
    #[track_caller]
    pub fn leaky_relu_with(&self, options: impl FnOnce(LeakyReluOptions) -> LeakyReluOptions) -> Result<Tensor> {
        let slope = options(Default::default()).negative_slope;
        elementwise(Op::LeakyRelu, [self.floating("leaky_relu")?.clone(), slope.to_tensor()?])
    }

    /// [`leaky_relu`](Self::leaky_relu) with learned slopes: one, or one for each channel of dimension 1.
    #[track_caller]
    pub fn prelu(&self, weight: impl AsTensor) -> Result<Tensor> {
        if let Some(scope) = Scope::enter(Policy::LOWER, [self]) {
            return scope.cast(self)?.prelu(scope.cast(&weight.to_tensor()?)?);
        }
        let weight = weight.to_tensor()?;
        let shape = self.floating("prelu")?.shape();
        let count = weight.numel();
        let channels = shape.get(1).copied().unwrap_or(1);
        let fits = weight.dim() <= 1 && (count == 1 || count == channels);
        ensure!(fits, Shape, "prelu", "an input of {shape:?} needs 1 or {channels} slopes, not {:?}", weight.shape());
        let along_channels: Vec<usize> = (1..shape.len()).map(|dim| if dim == 1 { count } else { 1 }).collect();
        elementwise(Op::LeakyRelu, [self.clone(), weight.reshape(along_channels)?])
    }

    /// [`leaky_relu`](Self::leaky_relu) with slopes that are drawn uniformly in training.
    #[track_caller]
    pub fn rrelu_with(&self, options: impl FnOnce(RreluOptions) -> RreluOptions) -> Result<Tensor> {
        let RreluOptions { lower, upper, training, generator } = options(Default::default());
        ensure!(lower <= upper, Argument, "rrelu", "the lower slope {lower} is above the upper, {upper}");
        let x = self.floating("rrelu")?;
        let slopes = match training {
            true => x.uniform_with(lower, upper, |o| o.generator(generator))?,
            false => lower.midpoint(upper).to_tensor()?,
        };
        elementwise(Op::LeakyRelu, [x.clone(), slopes])
    }

    /// `x` above zero, and `alpha * (exp(x) - 1)` elsewhere.
    #[track_caller]
    pub fn elu_with(&self, options: impl FnOnce(EluOptions) -> EluOptions) -> Result<Tensor> {
        elementwise(Op::Elu, [self.floating("elu")?.clone(), options(Default::default()).alpha.to_tensor()?])
    }

    /// `x` above zero, and `alpha * (exp(x / alpha) - 1)` elsewhere, so that the derivative is continuous.
    #[track_caller]
    pub fn celu_with(&self, options: impl FnOnce(EluOptions) -> EluOptions) -> Result<Tensor> {
        let alpha = options(Default::default()).alpha;
        ensure!(alpha != 0.0, Argument, "celu", "alpha must not be zero");
        let x = self.floating("celu")?.widened()?;
        let above = self.ge(0)?;
        above.where_cond(&x, x.masked_fill(&above, 0)?.div(alpha)?.expm1()?.mul(alpha)?)?.to(self.dtype())
    }

    /// [`elu`](Self::elu) scaled so that it keeps a standard normal input's mean and variance.
    #[track_caller]
    pub fn selu(&self) -> Result<Tensor> {
        self.elu_with(|o| o.alpha(SELU_ALPHA))?.mul(SELU_SCALE)
    }

    /// [`softplus`](Self::softplus) with another sharpness or threshold.
    #[track_caller]
    pub fn softplus_with(&self, options: impl FnOnce(SoftplusOptions) -> SoftplusOptions) -> Result<Tensor> {
        if let Some(scope) = Scope::enter(Policy::FULL_ON_CUDA, [self]) {
            return scope.cast(self)?.softplus_with(options);
        }
        let SoftplusOptions { beta, threshold } = options(Default::default());
        let x = self.floating("softplus")?.widened()?;
        if beta == 1.0 && threshold >= SOFTPLUS_IDENTITY_IN_F32 && x.dtype() == DType::F32 {
            return elementwise(Op::Softplus, [x])?.to(self.dtype());
        }
        let scaled = x.mul(beta)?;
        scaled.gt(threshold)?.where_cond(x, elementwise(Op::Softplus, [scaled])?.div(beta)?)?.to(self.dtype())
    }

    /// `log(sigmoid(x))`, accurate in both tails.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([0.0f32, -200.0])?.logsigmoid()?;
    /// assert!(y.allclose_with(Tensor::new([-0.6931, -200.0])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("log_sigmoid"))]
    #[track_caller]
    pub fn logsigmoid(&self) -> Result<Tensor> {
        elementwise(Op::LogSigmoid, [self.floating("logsigmoid")?.clone()])
    }

    /// `x * tanh(softplus(x))`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([0.0f32, 1.0])?.mish()?;
    /// assert!(y.allclose_with(Tensor::new([0.0, 0.8651])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn mish(&self) -> Result<Tensor> {
        elementwise(Op::Mish, [self.floating("mish")?.clone()])
    }

    /// [`hardtanh`](Self::hardtanh) with other bounds. Integers stay integers.
    #[track_caller]
    pub fn hardtanh_with(&self, options: impl FnOnce(HardtanhOptions) -> HardtanhOptions) -> Result<Tensor> {
        let HardtanhOptions { min_val, max_val } = options(Default::default());
        ensure!(min_val <= max_val, Argument, "hardtanh", "min_val {min_val} is above max_val {max_val}");
        if self.is_integer() { self.clamp(min_val as i64, max_val as i64) } else { self.clamp(min_val, max_val) }
    }

    /// `x` limited to `0..=6`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([-1.0f32, 3.0, 9.0])?.relu6()?.to_vec::<f32>()?, [0.0, 3.0, 6.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn relu6(&self) -> Result<Tensor> {
        if self.is_floating_point() { elementwise(Op::Relu6, [self.clone()]) } else { self.clamp(0, 6) }
    }

    /// `relu6(x + 3) / 6`.
    #[track_caller]
    pub fn hardsigmoid(&self) -> Result<Tensor> {
        elementwise(Op::Hardsigmoid, [self.floating("hardsigmoid")?.clone()])
    }

    /// `x * hardsigmoid(x)`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([-4.0f32, 1.5, 4.0])?.hardswish()?;
    /// assert!(y.allclose_with(Tensor::new([0.0, 1.125, 4.0])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn hardswish(&self) -> Result<Tensor> {
        elementwise(Op::Hardswish, [self.floating("hardswish")?.clone()])
    }

    /// [`hardshrink`](Self::hardshrink) with another width.
    #[track_caller]
    pub fn hardshrink_with(&self, options: impl FnOnce(ShrinkOptions) -> ShrinkOptions) -> Result<Tensor> {
        self.masked_fill(self.floating("hardshrink")?.detach().abs()?.le(options(Default::default()).lambd)?, 0)
    }

    /// [`softshrink`](Self::softshrink) by another amount.
    #[track_caller]
    pub fn softshrink_with(&self, options: impl FnOnce(ShrinkOptions) -> ShrinkOptions) -> Result<Tensor> {
        let lambd = options(Default::default()).lambd;
        ensure!(lambd >= 0.0, Argument, "softshrink", "lambd must not be negative, but is {lambd}");
        let x = self.floating("softshrink")?.detach();
        self.addcmul(x.sign()?, -lambd)?.masked_fill(x.abs()?.le(lambd)?, 0)
    }

    /// `x - tanh(x)`.
    #[track_caller]
    pub fn tanhshrink(&self) -> Result<Tensor> {
        self.sub(self.tanh()?)
    }

    /// `x / (1 + |x|)`.
    #[track_caller]
    pub fn softsign(&self) -> Result<Tensor> {
        self.div(self.abs()?.add(1)?)
    }

    /// `scale_b * tanh(scale_a * x)`.
    #[track_caller]
    pub fn stanh_with(&self, options: impl FnOnce(StanhOptions) -> StanhOptions) -> Result<Tensor> {
        let StanhOptions { scale_a, scale_b } = options(Default::default());
        self.widened()?.mul(scale_a)?.tanh()?.mul(scale_b)?.to(inexact(self.dtype()))
    }

    /// `value` where `x <= threshold`, and `x` elsewhere.
    #[track_caller]
    pub fn threshold(&self, threshold: impl AsTensor, value: impl AsTensor) -> Result<Tensor> {
        self.masked_fill(self.widened()?.le(threshold)?, value)
    }

    /// The gated linear unit: the first half of `dim` times the sigmoid of the second.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([4.0f32, 6.0, 0.0, 0.0])?.glu(0)?;
    /// assert!(y.allclose_with(Tensor::new([2.0, 3.0])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn glu(&self, dim: impl Dim) -> Result<Tensor> {
        let size = self.floating("glu")?.size(dim)?;
        ensure!(size.is_multiple_of(2), Shape, "glu", "cannot halve a size of {size} in shape {:?}", self.shape());
        self.narrow(dim, size / 2, size / 2)?.sigmoid()?.mul(self.narrow(dim, 0, size / 2)?)
    }
}

/// From here on, `log(1 + exp(x))` rounds to `x` in f32, so a threshold at least this high changes nothing.
const SOFTPLUS_IDENTITY_IN_F32: f64 = 17.0;

/// With [`SELU_SCALE`], the solution that Klambauer et al. (2017) give for a fixed point at mean 0 and variance 1.
pub(crate) const SELU_ALPHA: f64 = 1.6732632423543772;
pub(crate) const SELU_SCALE: f64 = 1.0507009873554805;

in_place! {
    selu_ = selu();
    mish_ = mish();
    relu6_ = relu6();
    hardsigmoid_ = hardsigmoid();
    hardswish_ = hardswish();
    threshold_ = threshold(threshold: impl AsTensor, value: impl AsTensor);
}
