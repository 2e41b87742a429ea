//! New tensors: constants, ranges and random draws.

super::families! {
    creation,
    random,
    grid,
}
