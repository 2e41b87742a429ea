//! Fourier transforms and their windows.

mod fft;
mod stft;
mod window;

pub use fft::*;
pub use stft::*;
pub use window::*;
