//! Fourier transforms and their windows.

mod fft;
mod window;

families!(fft, window);
