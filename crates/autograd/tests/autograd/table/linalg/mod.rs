//! Products, decompositions and distances, of dense, sparse and quantized matrices.

mod decompositions;
mod distance;
mod einsum;
mod matmul;
mod product;
mod quantized;
mod sparse;
mod triangular;

families!(decompositions, distance, einsum, matmul, product, quantized, sparse, triangular);
