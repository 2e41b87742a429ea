//! The ops of neural networks: convolution, pooling, norms, attention and losses.

super::families! {
    conv,
    fused,
    loss,
    grid_sample,
    pool,
    resample,
}
