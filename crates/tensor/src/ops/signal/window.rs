//! The windows that taper a frame before its Fourier transform.

use std::f64::consts::PI;

use crate::{DType, Device, Int, Result, Tensor, ensure, options};

/// Declares each window, with its own options and its formula in the position `x`, which goes from -1 to 1.
macro_rules! windows {
    (
        #![$heading:meta]
        $($(#[$doc:meta])* $name:ident, $with:ident, $options:ident { $($fields:tt)* }
            |$x:ident, $o:pat_param| $formula:expr;)*
    ) => {
        $(
            options! {
                #[doc = concat!("The options of [`Tensor::", stringify!($with), "`].")]
                $options {
                    /// Whether this is the symmetric window of one more value without its last, as suits `stft`.
                    periodic: bool = true,
                    $($fields)*
                    /// The dtype. The default is f32.
                    dtype: Option<DType>,
                    /// The device. The default is the CPU.
                    device: Option<Device>,
                }
            }

            crate::ops::create::creation::like!($options);
        )*

        #[$heading]
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(window_length: impl Int) -> Result<Tensor> {
                Self::$with(window_length, |o| o)
            }

            #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") with options.")]
            #[track_caller]
            pub fn $with(window_length: impl Int, options: impl FnOnce($options) -> $options) -> Result<Tensor> {
                let options = options(Default::default());
                let len = window_length.to_i64();
                let dtype = options.dtype.unwrap_or(DType::F32);
                let $x = positions(stringify!($name), len, options.periodic, dtype, options.device.clone())?;
                let $o = options;
                if len == 1 { $x.ones_like()? } else { $formula }.to(dtype)
            }
        )*}
    };
}

windows! {
    //! # Window functions

    /// The periodic Hann window: one period of a raised cosine.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::hann_window(4)?;
    /// assert!(y.allclose_with(Tensor::new([0.0, 0.5, 1.0, 0.5])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    hann_window, hann_window_with, HannWindowOptions {} |x, _| cosines(&x, &[0.5, 0.5])?;
    /// The periodic Hamming window: a raised cosine that stops short of zero.
    hamming_window, hamming_window_with, HammingWindowOptions {
        /// The constant term.
        alpha: f64 = 0.54,
        /// The amplitude of the cosine.
        beta: f64 = 0.46,
    } |x, o| cosines(&x, &[o.alpha, o.beta])?;
    /// The periodic Blackman window.
    blackman_window, blackman_window_with, BlackmanWindowOptions {} |x, _| cosines(&x, &[0.42, 0.5, 0.08])?;
    /// The periodic Bartlett window: a triangle.
    bartlett_window, bartlett_window_with, BartlettWindowOptions {} |x, _| x.abs()?.neg()?.add(1)?;
    /// The periodic Kaiser window: `i0(beta * sqrt(1 - x²)) / i0(beta)`.
    kaiser_window, kaiser_window_with, KaiserWindowOptions {
        /// The larger this is, the narrower the window.
        beta: f64 = 12.0,
    } |x, o| kaiser(&x, o.beta.abs())?;
}

#[track_caller]
fn positions(op: &'static str, len: i64, periodic: bool, dtype: DType, device: Option<Device>) -> Result<Tensor> {
    ensure!(len >= 0, Argument, op, "the length must not be negative, but is {len}");
    ensure!(dtype.is_floating_point(), DType, op, "expected a floating-point dtype, but it is {dtype}");
    let half = (len - i64::from(!periodic)) as f64 / 2.0;
    Tensor::arange_with(len, |o| o.dtype(DType::F64).device(device))?.sub(half)?.div(half)
}

#[track_caller]
fn cosines(x: &Tensor, amplitudes: &[f64]) -> Result<Tensor> {
    let mut sum = x.zeros_like()?;
    for (harmonic, &amplitude) in amplitudes.iter().enumerate() {
        sum = sum.add(x.mul(PI * harmonic as f64)?.cos()?.mul(amplitude)?)?;
    }
    Ok(sum)
}

/// In terms of `i0e`, which does not overflow.
#[track_caller]
fn kaiser(x: &Tensor, beta: f64) -> Result<Tensor> {
    let argument = x.square()?.neg()?.add(1)?.sqrt()?.mul(beta)?;
    argument.i0e()?.div(x.full_like(beta)?.i0e()?)?.mul(argument.sub(beta)?.exp()?)
}
