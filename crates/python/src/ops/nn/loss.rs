//! The losses.

use crate::ops::prelude::*;

choices!(Reduction { "none" => None, "mean" => Mean, "sum" => Sum, "batchmean" => BatchMean });

/// Integers, in a sequence or a tensor.
struct Lengths;

arguments! {
    Lengths => Vec<i64>, "Tensor | Sequence[_int]", |value| {
        Ints::extract(value).or_else(|| Tensor::extract(value).filter(Tensor::is_integer)?.to_vec().ok())
    };
}

/// The reduction, unless PyTorch's two older flags override it.
fn legacy(size_average: Option<bool>, reduce: Option<bool>, reduction: Option<Reduction>) -> Option<Reduction> {
    match (size_average, reduce) {
        (None, None) => reduction,
        (_, Some(false)) => Some(Reduction::None),
        (Some(false), _) => Some(Reduction::Sum),
        _ => Some(Reduction::Mean),
    }
}

bindings! {
    [Functional] {
        mse_loss(
            input: Tensor, target: Tensor, size_average: Option<bool>, reduce: Option<bool>,
            reduction: Option<Reduction>, weight: Option<Tensor>,
        ) => input.mse_loss_with(target, given!(weight, reduction = legacy(size_average, reduce, reduction)));
        l1_loss(
            input: Tensor, target: Tensor, size_average: Option<bool>, reduce: Option<bool>,
            reduction: Option<Reduction>, weight: Option<Tensor>,
        ) => input.l1_loss_with(target, given!(weight, reduction = legacy(size_average, reduce, reduction)));
        huber_loss(
            input: Tensor, target: Tensor, reduction: Option<Reduction>, delta: Option<f64>, weight: Option<Tensor>,
        ) => input.huber_loss_with(target, given!(delta, weight, reduction));
        smooth_l1_loss(
            input: Tensor, target: Tensor, size_average: Option<bool>, reduce: Option<bool>,
            reduction: Option<Reduction>, beta: Option<f64>,
        ) => input.smooth_l1_loss_with(target, given!(beta, reduction = legacy(size_average, reduce, reduction)));
        cross_entropy(
            input: Tensor, target: Tensor, weight: Option<Tensor>, size_average: Option<bool>,
            ignore_index: Option<i64>, reduce: Option<bool>, reduction: Option<Reduction>, label_smoothing: Option<f64>,
        ) => input.cross_entropy_with(target, given!(
            weight, ignore_index, label_smoothing, reduction = legacy(size_average, reduce, reduction),
        ));
        nll_loss(
            input: Tensor, target: Tensor, weight: Option<Tensor>, size_average: Option<bool>,
            ignore_index: Option<i64>, reduce: Option<bool>, reduction: Option<Reduction>,
        ) => input.nll_loss_with(target, given!(
            weight, ignore_index, reduction = legacy(size_average, reduce, reduction),
        ));
        binary_cross_entropy(
            input: Tensor, target: Tensor, weight: Option<Tensor>, size_average: Option<bool>, reduce: Option<bool>,
            reduction: Option<Reduction>,
        ) => input.binary_cross_entropy_with(target, given!(
            weight, reduction = legacy(size_average, reduce, reduction),
        ));
        binary_cross_entropy_with_logits(
            input: Tensor, target: Tensor, weight: Option<Tensor>, size_average: Option<bool>, reduce: Option<bool>,
            reduction: Option<Reduction>, pos_weight: Option<Tensor>,
        ) => input.binary_cross_entropy_with_logits_with(target, given!(
            weight, pos_weight, reduction = legacy(size_average, reduce, reduction),
        ));
        kl_div(
            input: Tensor, target: Tensor, size_average: Option<bool>, reduce: Option<bool>,
            reduction: Option<Reduction>, log_target: Option<bool>,
        ) => input.kl_div_with(target, given!(log_target, reduction = legacy(size_average, reduce, reduction)));
        poisson_nll_loss(
            input: Tensor, target: Tensor, log_input: Option<bool>, full: Option<bool>, size_average: Option<bool>,
            eps: Option<f64>, reduce: Option<bool>, reduction: Option<Reduction>,
        ) => input.poisson_nll_loss_with(target, given!(
            log_input, full, eps, reduction = legacy(size_average, reduce, reduction),
        ));
        ctc_loss(
            log_probs: Tensor, targets: Tensor, input_lengths: Lengths, target_lengths: Lengths, blank: Option<i64>,
            reduction: Option<Reduction>, zero_infinity: Option<bool>,
        ) => log_probs.ctc_loss_with(targets, input_lengths, target_lengths, given!(blank, reduction, zero_infinity));
        gaussian_nll_loss(
            input: Tensor, target: Tensor, var: Operand, full: Option<bool>, eps: Option<f64>,
            reduction: Option<Reduction>,
        ) => input.gaussian_nll_loss_with(target, var, given!(full, eps, reduction));
        soft_margin_loss(
            input: Tensor, target: Tensor, size_average: Option<bool>, reduce: Option<bool>,
            reduction: Option<Reduction>,
        ) => input.soft_margin_loss_with(target, given!(reduction = legacy(size_average, reduce, reduction)));
        margin_ranking_loss(
            input1: Tensor, input2: Tensor, target: Tensor, margin: Option<f64>, size_average: Option<bool>,
            reduce: Option<bool>, reduction: Option<Reduction>,
        ) => input1.margin_ranking_loss_with(input2, target, given!(
            margin, reduction = legacy(size_average, reduce, reduction),
        ));
        hinge_embedding_loss(
            input: Tensor, target: Tensor, margin: Option<f64>, size_average: Option<bool>, reduce: Option<bool>,
            reduction: Option<Reduction>,
        ) => input.hinge_embedding_loss_with(target, given!(
            margin, reduction = legacy(size_average, reduce, reduction),
        ));
        cosine_embedding_loss(
            input1: Tensor, input2: Tensor, target: Tensor, margin: Option<f64>, size_average: Option<bool>,
            reduce: Option<bool>, reduction: Option<Reduction>,
        ) => input1.cosine_embedding_loss_with(input2, target, given!(
            margin, reduction = legacy(size_average, reduce, reduction),
        ));
        triplet_margin_loss(
            anchor: Tensor, positive: Tensor, negative: Tensor, margin: Option<f64>, p: Option<f64>, eps: Option<f64>,
            swap: Option<bool>, size_average: Option<bool>, reduce: Option<bool>, reduction: Option<Reduction>,
        ) => anchor.triplet_margin_loss_with(positive, negative, given!(
            margin, p, eps, swap, reduction = legacy(size_average, reduce, reduction),
        ));
        multi_margin_loss(
            input: Tensor, target: Tensor, p: Option<i64>, margin: Option<f64>, weight: Option<Tensor>,
            size_average: Option<bool>, reduce: Option<bool>, reduction: Option<Reduction>,
        ) => input.multi_margin_loss_with(target, given!(
            p, margin, weight, reduction = legacy(size_average, reduce, reduction),
        ));
        multilabel_margin_loss(
            input: Tensor, target: Tensor, size_average: Option<bool>, reduce: Option<bool>,
            reduction: Option<Reduction>,
        ) => input.multilabel_margin_loss_with(target, given!(reduction = legacy(size_average, reduce, reduction)));
        multilabel_soft_margin_loss(
            input: Tensor, target: Tensor, weight: Option<Tensor>, size_average: Option<bool>, reduce: Option<bool>,
            reduction: Option<Reduction>,
        ) => input.multilabel_soft_margin_loss_with(target, given!(
            weight, reduction = legacy(size_average, reduce, reduction),
        ));
    }
}
