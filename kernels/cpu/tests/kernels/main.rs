//! The kernels against plain reference loops, at sizes that reach their blocked and threaded paths.

mod buffer;
mod conv;
mod copy;
mod elementwise;
mod fused;
mod gather;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod interleavings;
mod linalg;
mod matmul;
#[cfg(target_os = "linux")]
mod memory;
mod pool;
mod process;
mod quantized;
mod random;
mod recent;
mod reduce;
mod resample;
mod same_bits;
mod scan;
mod sort;
mod sparse;
mod threads;
mod unfold;
mod winograd;

mod math;
mod triangular;

#[cfg(feature = "spectral")]
mod fft;
