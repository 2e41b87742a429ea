//! Products, decompositions and equations.

super::families! {
    decompositions,
    matmul,
    einsum,
    product,
}
