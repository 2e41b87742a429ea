//! The short-time Fourier transform and its inverse.

use crate::args::OptionalTensor;
use crate::autocast::{Policy, Scope};
use crate::{FftNorm, Int, PadMode, Result, Tensor, ensure, options};

options! {
    /// The options of [`Tensor::stft_with`].
    StftOptions {
        /// The distance between frames. The default is `n_fft / 4`.
        hop_length: Option<i64>,
        /// The length of the window, which is padded on both sides to `n_fft`. The default is `n_fft`.
        win_length: Option<i64>,
        /// What each frame is multiplied by. The default is ones.
        window: OptionalTensor,
        /// Whether the signal is padded so that frame `t` is centred on sample `t * hop_length`.
        center: bool = true,
        /// How it is padded.
        pad_mode: PadMode = PadMode::Reflect,
        /// Whether the result is divided by the root of `n_fft`.
        normalized: bool = false,
        /// Whether only the first `n_fft / 2 + 1` frequencies are kept. By default they are, unless the signal or the
        /// window is complex.
        onesided: Option<bool>,
        /// Without `center`: whether the window, and not the frame, starts at sample `t * hop_length`.
        align_to_window: bool = false,
    }

    /// The options of [`Tensor::istft_with`]. Those that [`StftOptions`] has too must be as they were there.
    IstftOptions {
        /// The distance between frames. The default is `n_fft / 4`.
        hop_length: Option<i64>,
        /// The length of the window. The default is `n_fft`.
        win_length: Option<i64>,
        /// What each frame was multiplied by. The default is ones.
        window: OptionalTensor,
        /// Whether the signal was padded.
        center: bool = true,
        /// Whether the spectra were divided by the root of `n_fft`.
        normalized: bool = false,
        /// Whether they are halves. By default they are, unless they have `n_fft` frequencies.
        onesided: Option<bool>,
        /// The length that the signal is cut or padded to.
        length: Option<i64>,
        /// Whether the signal is complex.
        return_complex: bool = false,
    }
}

/// The least sum of squared window values at which a sample can be recovered. It is PyTorch's bound.
const LEAST_OVERLAP: f64 = 1e-11;

/// # Short-time Fourier transforms
impl Tensor {
    /// The complex spectra `[frequencies, frames]` of overlapping frames of `n_fft` samples of a signal. Both may have
    /// a batch dimension in front.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let spectra = Tensor::ones([64])?.stft(16)?;
    /// assert_eq!(spectra.shape(), [9, 17]);
    /// assert!(spectra.select(0, 0)?.abs()?.allclose_with(16.0, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn stft(&self, n_fft: impl Int) -> Result<Tensor> {
        self.stft_with(n_fft, |o| o)
    }

    /// [`stft`](Self::stft) with a window, or with other options.
    #[track_caller]
    pub fn stft_with(&self, n_fft: impl Int, options: impl FnOnce(StftOptions) -> StftOptions) -> Result<Tensor> {
        self.spectra(n_fft.to_i64(), options(Default::default()))
    }

    /// The signal whose [`stft`](Self::stft) is nearest to this. It is an error if the windows leave a sample out.
    #[track_caller]
    pub fn istft(&self, n_fft: impl Int) -> Result<Tensor> {
        self.istft_with(n_fft, |o| o)
    }

    /// [`istft`](Self::istft) with a window, or with other options.
    #[track_caller]
    pub fn istft_with(&self, n_fft: impl Int, options: impl FnOnce(IstftOptions) -> IstftOptions) -> Result<Tensor> {
        self.overlapped(n_fft.to_i64(), options(Default::default()))
    }

    #[track_caller]
    fn spectra(&self, n_fft: i64, options: StftOptions) -> Result<Tensor> {
        if let Some(scope) = Scope::enter(Policy::FULL, [self]) {
            return scope.cast(self)?.spectra(n_fft, options);
        }
        let op = "stft";
        let shape = self.shape();
        let dtype = self.dtype();
        ensure!(dtype.is_inexact(), DType, op, "expected a floating-point or complex signal, but it is {dtype}");
        ensure!(matches!(shape.len(), 1 | 2), Shape, op, "expected a signal or a batch of them, not {shape:?}");
        ensure!(!(options.center && options.align_to_window), Argument, op, "align_to_window needs center to be off");
        let frames = Frames::new(op, self, n_fft, options.hop_length, options.win_length, &options.window)?;
        let mut signal = self.clone();
        if options.center {
            signal = self.unsqueeze(0)?.pad_with([n_fft / 2; 2], |o| o.mode(options.pad_mode))?.squeeze(0)?;
        } else if options.align_to_window {
            signal = self.pad([(n_fft - frames.win_length) / 2; 2])?;
        }
        ensure!(n_fft as usize <= signal.size(-1)?, Shape, op, "n_fft is {n_fft}, more than a signal {shape:?} has");
        let tapered = signal.unfold(-1, n_fft, frames.hop)?.mul(frames.window)?;
        let norm = norm(options.normalized);
        let onesided = options.onesided.unwrap_or(!tapered.is_complex());
        ensure!(!(onesided && tapered.is_complex()), Argument, op, "a complex signal or window has no one-sided form");
        if onesided { tapered.rfft_with(|o| o.norm(norm))? } else { tapered.fft_with(|o| o.norm(norm))? }
            .matrix_transpose()
    }

    #[track_caller]
    fn overlapped(&self, n_fft: i64, options: IstftOptions) -> Result<Tensor> {
        let op = "istft";
        let shape = self.shape();
        let complex = options.return_complex;
        ensure!(self.is_complex(), DType, op, "expected complex spectra, but they are {}", self.dtype());
        let fits = matches!(shape.len(), 2 | 3) && !self.is_empty();
        ensure!(fits, Shape, op, "expected [frequencies, frames] or a batch of them, none empty, not {shape:?}");
        let Frames { hop, win_length, window } =
            Frames::new(op, self, n_fft, options.hop_length, options.win_length, &options.window)?;
        ensure!(hop <= win_length, Argument, op, "hop_length {hop} leaves gaps between windows of {win_length}");
        let frequencies = self.size(-2)? as i64;
        let count = self.size(-1)? as i64;
        let onesided = options.onesided.unwrap_or(frequencies != n_fft);
        let expected = if onesided { n_fft / 2 + 1 } else { n_fft };
        ensure!(frequencies == expected, Shape, op, "expected {expected} frequencies, but the shape is {shape:?}");
        ensure!(!(complex && onesided), Argument, op, "a complex signal has no one-sided form");
        ensure!(complex || !window.is_complex(), Argument, op, "a complex window needs return_complex");

        let spectra = self.matrix_transpose()?;
        let norm = norm(options.normalized);
        let frames = if complex {
            spectra.ifft_with(|o| o.norm(norm))?
        } else {
            spectra.irfft_with(|o| o.n(n_fft).norm(norm))?
        };
        let total = n_fft + hop * (count - 1);
        let start = if options.center { n_fft / 2 } else { 0 };
        let length = options.length.unwrap_or(total - 2 * start);
        ensure!(length > 0, Argument, op, "the length of the signal must be at least 1, but is {length}");
        let covered = length.min(total - start);
        let batch = &shape[..shape.len() - 2];
        let sums = frames.mul(&window)?.unfold_backward([batch, &[total as usize]].concat(), -1, n_fft, hop)?;
        let overlap = window.square()?.expand([count, n_fft])?.unfold_backward(total, -1, n_fft, hop)?;
        let overlap = overlap.narrow(-1, start, covered)?;
        // Under vmap the window cannot be read, and a gap gives NaN.
        let gap = overlap.abs()?.lt(LEAST_OVERLAP)?.any(..)?.item().unwrap_or(false);
        ensure!(!gap, Numerical, op, "the windows leave a sample out: their squares do not add up to more than zero");
        sums.narrow(-1, start, covered)?.div(overlap)?.pad([0, length - covered])
    }
}

fn norm(normalized: bool) -> FftNorm {
    if normalized { FftNorm::Ortho } else { FftNorm::Backward }
}

/// How a signal is cut into frames, with the defaults filled in.
struct Frames {
    hop: i64,
    win_length: i64,
    /// Padded to the length of a frame.
    window: Tensor,
}

impl Frames {
    #[track_caller]
    fn new(
        op: &'static str,
        template: &Tensor,
        n_fft: i64,
        hop: Option<i64>,
        win_length: Option<i64>,
        window: &OptionalTensor,
    ) -> Result<Self> {
        let hop = hop.unwrap_or(n_fft / 4);
        let win_length = win_length.unwrap_or(n_fft);
        ensure!(n_fft > 0 && hop > 0, Argument, op, "n_fft and hop_length must be positive, but are {n_fft} and {hop}");
        let fits = (1..=n_fft).contains(&win_length);
        ensure!(fits, Argument, op, "win_length must be from 1 to n_fft, {n_fft}, but is {win_length}");
        let window = match window.get()? {
            Some(window) => window,
            None => Tensor::ones_with(win_length, |o| o.like(template).dtype(template.dtype().to_real()))?,
        };
        let shape = window.shape();
        ensure!(shape == [win_length as usize], Shape, op, "win_length is {win_length}, but the window is {shape:?}");
        let before = (n_fft - win_length) / 2;
        Ok(Self { hop, win_length, window: window.pad([before, n_fft - win_length - before])? })
    }
}
