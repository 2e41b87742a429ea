//! Which dtype each op computes in under autocast. The lists are PyTorch's, which differ by device.

#[derive(Clone, Copy)]
pub(super) enum Policy {
    /// The scope's dtype.
    Lower,
    /// f32.
    Full,
    /// The widest dtype among the operands, for an op that otherwise refuses a mixture or has products as steps.
    Widest,
}

impl Policy {
    /// The policy of an op, or of a family of ops that share their body. Any other op takes what it is given.
    #[rustfmt::skip]
    pub(super) fn of(op: &str, on_cpu: bool) -> Option<Self> {
        use Policy::{Full, Lower, Widest};
        let [cpu, cuda] = match op {
            "matmul" | "mm" | "bmm" | "linear" | "addmm" | "baddbmm" | "addbmm" | "einsum" | "tensordot" | "vecdot"
            | "conv" | "scaled_dot_product_attention" | "lstm_layer" | "prelu" => [Some(Lower); 2],
            "mv" | "addmv" => [Some(Widest), Some(Lower)],
            "addr" => [None, Some(Lower)],

            "cross_entropy" | "nll_loss" | "mse_loss" | "l1_loss" | "huber_loss" | "smooth_l1_loss" | "kl_div"
            | "binary_cross_entropy" | "binary_cross_entropy_with_logits" | "poisson_nll_loss" | "gaussian_nll_loss"
            | "soft_margin_loss" | "margin_ranking_loss" | "hinge_embedding_loss" | "cosine_embedding_loss"
            | "triplet_margin_loss" | "multi_margin_loss" | "multilabel_margin_loss" | "multilabel_soft_margin_loss"
            | "ctc_loss" | "linalg" | "fft" | "polar" | "view_as_complex" | "cdist" | "prod" => [Some(Full); 2],
            "trace" | "quantile" => [Some(Full), None],
            "grid_sample" => [Some(Full), Some(Widest)],
            "acos" | "asin" | "cosh" | "sinh" | "tan" | "erfinv" | "exp" | "expm1" | "log" | "log2" | "log10"
            | "log1p" | "reciprocal" | "rsqrt" | "pow" | "softplus" | "softmax" | "logsumexp" | "sum" | "cumsum"
            | "cumprod" | "norm" | "normalize" | "renorm" | "layer_norm" | "group_norm" | "upsample"
            | "cosine_similarity" | "pairwise_distance" => [None, Some(Full)],
            "pdist" => [Some(Widest), Some(Full)],

            "dot" | "scatter" | "bilinear" | "matrix_exp" | "cov" | "affine_grid" => [Some(Widest); 2],
            _ => [None; 2],
        };
        if on_cpu { cpu } else { cuda }
    }
}
