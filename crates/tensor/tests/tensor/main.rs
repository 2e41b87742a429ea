//! Edges and errors of the ops, and the tensor's own behaviour. The op table in `tapegrad-autograd` checks every op's
//! values and gradients.

mod assertions;
mod basics;
mod device;
mod print;
mod range;
mod topics;
mod tree;

mod create {
    mod random;
}

mod elementwise {
    mod arithmetic;
}

mod index {
    mod indexing;
}

mod linalg {
    mod decompositions;
    mod matmul;
    mod product;
    mod quantized;
    mod sparse;
}

mod nn {
    mod conv;
    mod fused;
    mod loss;
    mod pool;
    mod resample;
}

mod reduce {
    mod reductions;
}

mod shape {
    mod rearrange;
}

mod signal {
    mod fft;
}
