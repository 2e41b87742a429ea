//! Separable linear resampling: each dimension is multiplied by a sparse matrix that a [`Filter`] describes.

mod filter;
mod taps;

pub use filter::{Border, Curve, Divisor, Filter};
pub use taps::{Axis, Taps};
