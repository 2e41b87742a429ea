//! Softmax, the norms, attention and distances.

use crate::ops::prelude::*;

choices!(ComputeMode {
    "use_mm_for_euclid_dist_if_necessary" => MatmulIfLarge,
    "use_mm_for_euclid_dist" => Matmul,
    "donot_use_mm_for_euclid_dist" => Direct,
});

/// The dimension that `nn.functional`'s softmax takes when none is given.
fn implicit(input: &Tensor) -> i64 {
    i64::from(!matches!(input.dim(), 0 | 1 | 3))
}

/// Lends the running statistics to `norm`, and writes them back if it `updates` them.
fn with_running(
    objects: [Option<Mut>; 2],
    updates: bool,
    norm: impl FnOnce(Option<&mut Tensor>, Option<&mut Tensor>) -> Result<Tensor>,
) -> Result<Tensor> {
    let [mean, var] =
        objects.each_ref().map(|object| object.as_ref().map(|object| object.0.get().tensor()).transpose());
    // The clones are tensors in their own right. A write that is lost shows when they are written back.
    let [mut mean, mut var] = [mean?.clone(), var?.clone()];
    let output = norm(mean.as_mut(), var.as_mut())?;
    for (object, value) in objects.into_iter().flatten().zip([mean, var].into_iter().flatten()).filter(|_| updates) {
        object.update(|tensor| tensor.copy_(value))?;
    }
    Ok(output)
}

bindings! {
    [Top, Method, Special] {
        softmax(input: Tensor, dim: i64, dtype: Option<DType>) => input.softmax_with(dim, given!(dtype));
        log_softmax(input: Tensor, dim: i64, dtype: Option<DType>) => input.log_softmax_with(dim, given!(dtype));
    }
    [Functional] {
        softmax(input: Tensor, dim: i64 = implicit(&input), _stacklevel: Option<i64>, dtype: Option<DType>) =>
            input.softmax_with(dim, given!(dtype));
        log_softmax(input: Tensor, dim: i64 = implicit(&input), _stacklevel: Option<i64>, dtype: Option<DType>) =>
            input.log_softmax_with(dim, given!(dtype));
        softmin(input: Tensor, dim: i64 = implicit(&input), _stacklevel: Option<i64>, dtype: Option<DType>) =>
            input.softmin_with(dim, given!(dtype));

        batch_norm(
            input: Tensor, running_mean: Option<Mut>, running_var: Option<Mut>, weight: Option<Tensor>,
            bias: Option<Tensor>, training: bool = false, momentum: Option<f64>, eps: Option<f64>,
        ) => with_running([running_mean, running_var], training, |mean, var| {
            input.batch_norm_with(mean, var, given!(weight, bias, training = Some(training), momentum, eps))
        });
        instance_norm(
            input: Tensor, running_mean: Option<Mut>, running_var: Option<Mut>, weight: Option<Tensor>,
            bias: Option<Tensor>, use_input_stats: bool = true, momentum: Option<f64>, eps: Option<f64>,
        ) => with_running([running_mean, running_var], use_input_stats, |mean, var| {
            let use_input_stats = Some(use_input_stats);
            input.instance_norm_with(mean, var, given!(weight, bias, use_input_stats, momentum, eps))
        });
        local_response_norm(input: Tensor, size: i64, alpha: Option<f64>, beta: Option<f64>, k: Option<f64>) =>
            input.local_response_norm_with(size, given!(alpha, beta, k));
        normalize(input: Tensor, p: Option<f64>, dim: Option<Ints>, eps: Option<f64>) =>
            input.normalize_with(given!(p, dim, eps));

        scaled_dot_product_attention(
            query: Tensor, key: Tensor, value: Tensor, attn_mask: Option<Tensor>, dropout_p: Option<f64>,
            is_causal: Option<bool>, scale: Option<f64>, enable_gqa: Option<bool>,
        ) => query.scaled_dot_product_attention_with(
            key, value, given!(attn_mask, dropout_p, is_causal, scale, enable_gqa),
        );
    }
    [Top, Functional] {
        layer_norm(
            input: Tensor, normalized_shape: Ints, weight: Option<Tensor>, bias: Option<Tensor>, eps: Option<f64>,
        ) => input.layer_norm_with(normalized_shape, given!(weight, bias, eps));
        rms_norm(input: Tensor, normalized_shape: Ints, weight: Option<Tensor>, eps: Option<f64>) =>
            input.rms_norm_with(normalized_shape, given!(weight, eps));
        group_norm(input: Tensor, num_groups: i64, weight: Option<Tensor>, bias: Option<Tensor>, eps: Option<f64>) =>
            input.group_norm_with(num_groups, given!(weight, bias, eps));

        cosine_similarity(x1: Tensor, x2: Tensor, dim: Option<i64>, eps: Option<f64>) =>
            x1.cosine_similarity_with(x2, given!(dim, eps));
        pairwise_distance(x1: Tensor, x2: Tensor, p: Option<f64>, eps: Option<f64>, keepdim: Option<bool>) =>
            x1.pairwise_distance_with(x2, given!(p, eps, keepdim));
        pdist(input: Tensor, p: Option<f64>) => input.pdist_with(given!(p));
    }
    [Top] {
        cdist(x1: Tensor, x2: Tensor, p: Option<f64>, compute_mode: Option<ComputeMode>) =>
            x1.cdist_with(x2, given!(p, compute_mode));
    }
}
