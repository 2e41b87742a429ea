//! Discrete Fourier transforms of any length, over any dimensions.

use tapegrad_core::Sizes;
use tapegrad_core::ops::fft::Transform;

use crate::args::IntList;
use crate::autocast::{Policy, Scope};
use crate::call::apply;
use crate::ops::elementwise::promotion::inexact;
use crate::primitive::Fft;
use crate::{DType, Device, Dim, Int, Ints, Result, Tensor, bail, ensure, options};

options! {
    /// The options of the one-dimensional Fourier transforms.
    FftOptions {
        /// The length of the signal. The input is cut, or padded with zeros, to fit. A transform from half a spectrum
        /// needs it to give an odd length.
        n: Option<i64>,
        /// The dimension to transform.
        dim: i64 = -1,
        /// Which direction is scaled.
        norm: FftNorm = FftNorm::Backward,
    }

    /// The options of the Fourier transforms over several dimensions.
    FftnOptions {
        /// The signal's length in each of them, where -1 takes the input's. The input is cut, or padded with zeros.
        s: Option<IntList>,
        /// The dimensions to transform. Of a half spectrum, the last of them is the halved one. The default is the last
        /// two for the `2` forms, and for the `n` forms as many as `s` has, or all.
        dim: Option<IntList>,
        /// Which direction is scaled.
        norm: FftNorm = FftNorm::Backward,
    }

    /// The options of [`Tensor::fftshift_with`] and [`Tensor::ifftshift_with`].
    FftshiftOptions {
        /// The dimensions to shift. The default is all of them.
        dim: Option<IntList>,
    }

    /// The options of [`Tensor::fftfreq_with`] and [`Tensor::rfftfreq_with`].
    FftfreqOptions {
        /// The spacing of the samples.
        d: f64 = 1.0,
        /// The dtype. The default is f32.
        dtype: Option<DType>,
        /// The device. The default is the CPU.
        device: Option<Device>,
    }
}

crate::ops::create::creation::like!(FftfreqOptions);

/// How a Fourier transform of `n` values and its inverse share the factor `1 / n`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FftNorm {
    /// The inverse has it.
    Backward,
    /// Each has its root, and so keeps the Euclidean norm.
    Ortho,
    /// The forward transform has it.
    Forward,
}

/// What a transform takes and gives.
#[derive(Clone, Copy, PartialEq)]
enum Domain {
    Complex,
    RealToHalf,
    HalfToReal,
}

/// Declares a transform's forms over one, two and any number of dimensions.
macro_rules! transforms {
    (
        #![$heading:meta]
        $($(#[$doc:meta])* $domain:ident, $inverse:literal: $one:ident $one_with:ident, $two:ident $two_with:ident,
            $many:ident $many_with:ident;)*
    ) => {
        #[$heading]
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $one(&self) -> Result<Tensor> {
                self.$one_with(|o| o)
            }

            #[doc = concat!("[`", stringify!($one), "`](Self::", stringify!($one), ") of any length, dimension or scale.")]
            #[track_caller]
            pub fn $one_with(&self, options: impl FnOnce(FftOptions) -> FftOptions) -> Result<Tensor> {
                self.fourier_1d(stringify!($one), Domain::$domain, $inverse, options(Default::default()))
            }

            transforms!(@several $domain, $inverse, $one, $two $two_with, "the last two", |o| o.dim([-2, -1]));
            transforms!(@several $domain, $inverse, $one, $many $many_with, "all", |o| o);
        )*}
    };
    (@several $domain:ident, $inverse:literal, $one:ident, $name:ident $with:ident, $dims:literal, |$o:ident| $preset:expr) => {
        #[doc = concat!("[`", stringify!($one), "`](Self::", stringify!($one), ") over ", $dims, " dimensions.")]
        #[track_caller]
        pub fn $name(&self) -> Result<Tensor> {
            self.$with(|o| o)
        }

        #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") of any lengths, dimensions or scale.")]
        #[track_caller]
        pub fn $with(&self, options: impl FnOnce(FftnOptions) -> FftnOptions) -> Result<Tensor> {
            let $o = FftnOptions::default();
            self.fourier(stringify!($name), Domain::$domain, $inverse, options($preset))
        }
    };
}

transforms! {
    //! # Fourier transforms

    /// The discrete Fourier transform along the last dimension. Integers count as f32; f16 and bf16 are errors.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let spectrum = Tensor::new([1.0f32, 0.0, -1.0, 0.0])?.fft()?;
    /// assert_eq!(spectrum.abs()?.to_vec::<f32>()?, [0.0, 2.0, 0.0, 2.0]);
    /// # Ok::<(), Error>(())
    /// ```
    Complex, false: fft fft_with, fft2 fft2_with, fftn fftn_with;
    /// The inverse of [`fft`](Self::fft).
    Complex, true: ifft ifft_with, ifft2 ifft2_with, ifftn ifftn_with;
    /// The first `n / 2 + 1` frequencies of a real signal's [`fft`](Self::fft). The others are their conjugates.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([1.0f32, 0.0, -1.0, 0.0])?.rfft()?.abs()?;
    /// assert!(y.allclose_with(Tensor::new([0.0, 2.0, 0.0])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    RealToHalf, false: rfft rfft_with, rfft2 rfft2_with, rfftn rfftn_with;
    /// The inverse of [`rfft`](Self::rfft), for a signal of even length.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let signal = Tensor::new([1.0f32, 2.0, 3.0, 4.0])?;
    /// assert!(signal.rfft()?.irfft()?.allclose(&signal)?);
    /// # Ok::<(), Error>(())
    /// ```
    HalfToReal, true: irfft irfft_with, irfft2 irfft2_with, irfftn irfftn_with;
    /// The real spectrum of a Hermitian signal of even length, of which this is the first half.
    HalfToReal, false: hfft hfft_with, hfft2 hfft2_with, hfftn hfftn_with;
    /// The inverse of [`hfft`](Self::hfft).
    RealToHalf, true: ihfft ihfft_with, ihfft2 ihfft2_with, ihfftn ihfftn_with;
}

/// # Frequencies of a spectrum
impl Tensor {
    /// Rolls a spectrum so that frequency zero is in the middle of every dimension.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::fftfreq(4)?.fftshift()?.to_vec::<f32>()?, [-0.5, -0.25, 0.0, 0.25]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn fftshift(&self) -> Result<Tensor> {
        self.fftshift_with(|o| o)
    }

    /// [`fftshift`](Self::fftshift) of some dimensions.
    #[track_caller]
    pub fn fftshift_with(&self, options: impl FnOnce(FftshiftOptions) -> FftshiftOptions) -> Result<Tensor> {
        self.rolled_by_half("fftshift", 1, options(Default::default()))
    }

    /// The inverse of [`fftshift`](Self::fftshift), from which it differs for odd sizes.
    #[track_caller]
    pub fn ifftshift(&self) -> Result<Tensor> {
        self.ifftshift_with(|o| o)
    }

    /// [`ifftshift`](Self::ifftshift) of some dimensions.
    #[track_caller]
    pub fn ifftshift_with(&self, options: impl FnOnce(FftshiftOptions) -> FftshiftOptions) -> Result<Tensor> {
        self.rolled_by_half("ifftshift", -1, options(Default::default()))
    }

    /// The frequency of each element of an [`fft`](Self::fft) of length `n`, in cycles per sample.
    #[track_caller]
    pub fn fftfreq(n: impl Int) -> Result<Tensor> {
        Self::fftfreq_with(n, |o| o)
    }

    /// [`fftfreq`](Self::fftfreq) for a given spacing, dtype or device.
    #[track_caller]
    pub fn fftfreq_with(n: impl Int, options: impl FnOnce(FftfreqOptions) -> FftfreqOptions) -> Result<Tensor> {
        frequencies("fftfreq", n.to_i64(), false, options(Default::default()))
    }

    /// The frequency of each element of an [`rfft`](Self::rfft) of length `n`, in cycles per sample.
    #[track_caller]
    pub fn rfftfreq(n: impl Int) -> Result<Tensor> {
        Self::rfftfreq_with(n, |o| o)
    }

    /// [`rfftfreq`](Self::rfftfreq) for a given spacing, dtype or device.
    #[track_caller]
    pub fn rfftfreq_with(n: impl Int, options: impl FnOnce(FftfreqOptions) -> FftfreqOptions) -> Result<Tensor> {
        frequencies("rfftfreq", n.to_i64(), true, options(Default::default()))
    }

    #[track_caller]
    fn rolled_by_half(&self, op: &'static str, direction: i64, options: FftshiftOptions) -> Result<Tensor> {
        let mut result = self.clone();
        for &dim in options.dim.unwrap_or_else(|| Sizes::from_iter(0..self.dim()).to_list()).iter() {
            let dim = dim.resolve_strictly(op, self.dim())?;
            result = result.roll(direction * (self.shape()[dim] / 2) as i64, dim)?;
        }
        Ok(result)
    }

    #[track_caller]
    fn fourier_1d(&self, op: &'static str, domain: Domain, inverse: bool, options: FftOptions) -> Result<Tensor> {
        let FftOptions { n, dim, norm } = options;
        ensure!(n != Some(-1), Argument, op, "the length of the signal must be at least 1, but is -1");
        self.fourier(op, domain, inverse, FftnOptions { s: n.map(|n| n.to_list()), dim: Some(dim.to_list()), norm })
    }

    #[track_caller]
    fn fourier(&self, op: &'static str, domain: Domain, inverse: bool, options: FftnOptions) -> Result<Tensor> {
        if let Some(scope) = Scope::enter(Policy::FULL, [self]) {
            return scope.cast(self)?.fourier(op, domain, inverse, options);
        }
        let dtype = inexact(self.dtype());
        ensure!(dtype.size() >= 4, DType, op, "it is not defined for {dtype}");
        ensure!(domain != Domain::RealToHalf || !self.is_complex(), DType, op, "expected a real tensor, not {dtype}");
        let mut signals = self.signals(op, domain, &options)?;
        let scale = |len: usize| match options.norm {
            FftNorm::Ortho => (len as f64).sqrt().recip(),
            norm if (norm == FftNorm::Backward) == inverse => (len as f64).recip(),
            _ => 1.0,
        };
        // The kernels turn real signals one way only. The other way is the conjugate of that.
        let mut x = self.to(dtype)?;
        let mirrored = inverse == (domain == Domain::RealToHalf);
        let (whole, halved) = match domain {
            Domain::Complex => (if inverse { Transform::Inverse } else { Transform::Forward }, None),
            Domain::RealToHalf => (Transform::Forward, signals.pop()),
            Domain::HalfToReal => (Transform::Inverse, signals.pop()),
        };
        ensure!(domain == Domain::Complex || halved.is_some(), Argument, op, "there is no dimension to transform");
        match halved {
            Some((dim, len)) if domain == Domain::RealToHalf => {
                x = x.along(op, dim, Transform::RealForward, len, scale(len))?
            }
            Some(_) if mirrored => x = x.conj()?,
            _ => {}
        }
        x = x.to(dtype.to_complex())?;
        for &(dim, len) in signals.iter().rev() {
            x = x.along(op, dim, whole, len, scale(len))?;
        }
        match halved {
            Some((dim, len)) if domain == Domain::HalfToReal => {
                x.along(op, dim, Transform::RealInverse, len, scale(len))
            }
            Some(_) if mirrored => x.conj(),
            _ => Ok(x),
        }
    }

    /// Each dimension to transform, with the length of the signal in it.
    #[track_caller]
    fn signals(&self, op: &'static str, domain: Domain, options: &FftnOptions) -> Result<Vec<(usize, usize)>> {
        let rank = self.dim();
        let shape = self.shape();
        let dims = match (&options.dim, &options.s) {
            (Some(dims), _) if rank > 0 || dims.is_empty() => dims.dims(op, rank)?,
            (None, Some(lengths)) if lengths.len() <= rank => (rank - lengths.len()..rank).collect(),
            (None, None) => (0..rank).collect(),
            _ => bail!(Index, op, "the shape {shape:?} has too few dimensions"),
        };
        let lengths = options.s.clone().unwrap_or_else(|| vec![-1; dims.len()].to_list());
        ensure!(lengths.len() == dims.len(), Argument, op, "s is {lengths:?}, but the dimensions are {dims:?}");
        let mut signals = Vec::new();
        for (&dim, &len) in dims.iter().zip(lengths.iter()) {
            let len = match len {
                -1 if domain == Domain::HalfToReal && dims.last() == Some(&dim) => {
                    (shape[dim] as i64 - 1).saturating_mul(2)
                }
                -1 => shape[dim] as i64,
                len => len,
            };
            ensure!(len >= 1, Argument, op, "the length of the signal must be at least 1, but is {len} in dim {dim}");
            signals.push((dim, len as usize));
        }
        Ok(signals)
    }

    #[track_caller]
    fn along(&self, op: &'static str, dim: usize, transform: Transform, len: usize, scale: f64) -> Result<Tensor> {
        let own = self.shape()[dim];
        let needed = if transform == Transform::RealInverse { len / 2 + 1 } else { len };
        let x = self.transpose(dim, -1)?;
        let x = if own < needed { x.pad([0, needed - own])? } else { x.narrow(-1, 0, needed)? };
        apply(op, Fft { transform, len, scale }, [x])?.transpose(dim, -1)
    }
}

#[track_caller]
fn frequencies(op: &'static str, n: i64, half: bool, options: FftfreqOptions) -> Result<Tensor> {
    let dtype = options.dtype.unwrap_or(DType::F32);
    ensure!(n >= 0, Argument, op, "n must not be negative, but is {n}");
    ensure!(dtype.is_inexact(), DType, op, "it is not defined for {dtype}");
    let cycles = Tensor::arange_with(if half { n / 2 + 1 } else { n }, |o| o.dtype(DType::F64).device(options.device))?;
    let cycles = if half { cycles } else { cycles.ge(n - n / 2)?.where_cond(cycles.sub(n)?, &cycles)? };
    cycles.div(n as f64 * options.d)?.to(dtype)
}
