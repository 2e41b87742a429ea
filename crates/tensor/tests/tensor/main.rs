//! Values, edges and errors of the ops. Their gradients are checked by the op table in `tapegrad-autograd`.

mod basics;
mod conv;
mod device;
mod elementwise;
mod fused;
mod indexing;
mod loss;
mod fft;
mod linalg;
mod matmul;
mod print;
mod product;
mod quantized;
mod random;
mod reduce;
mod resample;
mod shape;
mod sparse;
mod windows;
