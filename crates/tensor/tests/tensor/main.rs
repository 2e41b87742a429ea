//! Values, edges and errors of the ops. Their gradients are checked by the op table in `tapegrad-autograd`.

mod basics;
mod conv;
mod device;
mod elementwise;
mod fft;
mod fused;
mod indexing;
mod linalg;
mod loss;
mod matmul;
mod print;
mod product;
mod quantized;
mod random;
mod range;
mod reduce;
mod resample;
mod shape;
mod sparse;
mod tree;
mod windows;
