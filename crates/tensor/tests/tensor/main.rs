//! Values, edges and errors of the ops. Their gradients are checked by the op table in `tapegrad-autograd`.

mod basics;
mod conv;
mod matmul;
mod elementwise;
mod print;
mod quantized;
mod random;
