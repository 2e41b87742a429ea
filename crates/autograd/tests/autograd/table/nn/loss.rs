use tapegrad_tensor::Reduction;

use crate::harness::{Row, ints, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("mse_loss", |[x, t]| x.mse_loss(t)).on(([2, 3], [3])).on(([], [])),
        op("l1_loss", |[x, t, w]| x.l1_loss_with(t, |o| o.weight(w)))
            .torch("lambda x, t, w: l1_loss(x, t, weight=w)")
            .on(([3], [3], [3]))
            .within(0.5, 2.0),
        op("huber_loss", |[x, t]| x.huber_loss_with(t, |o| o.delta(1.7)))
            .torch("lambda x, t: huber_loss(x, t, delta=1.7)")
            .on(([2, 2], [2])),
        op("smooth_l1_loss", |[x, t]| x.smooth_l1_loss_with(t, |o| o.beta(1.7).reduction(Reduction::Sum)))
            .torch("lambda x, t: smooth_l1_loss(x, t, beta=1.7, reduction='sum')")
            .on(([2, 2], [2])),
        op("cross_entropy", |[x]| x.cross_entropy(ints(x, [2, -100, 0])?))
            .torch("lambda x: cross_entropy(x, tensor([2, -100, 0]))")
            .on([3, 3]),
        op("cross_entropy, smoothed", |[x, w]| {
            let (target, w) = (ints(x, [[2, 1], [0, 2]])?, w.exp()?);
            x.cross_entropy_with(target, |o| o.weight(w).ignore_index(1).label_smoothing(0.2))
        })
        .torch(
            "lambda x, w: cross_entropy(x, tensor([[2, 1], [0, 2]]), w.exp(), \
             ignore_index=1, label_smoothing=0.2)",
        )
        .on(([2, 3, 2], [3])),
        op("cross_entropy of probabilities", |[x, t]| x.cross_entropy_with(t, |o| o.label_smoothing(0.1)))
            .torch("lambda x, t: cross_entropy(x, t, label_smoothing=0.1)")
            .on(([2, 3], [2, 3])),
        // PyTorch's gradient is right only after a `log_softmax`, so `detach` leaves it out of the recording.
        op("ctc_loss", |[x]| x.ctc_loss(ints(x, [[1, 1], [1, 0]])?, [3, 2], [2, 1]))
            .torch("lambda x: ctc_loss(x.detach(), tensor([[1, 1], [1, 0]]), [3, 2], [2, 1])")
            .on([3, 2, 2]),
        op("nll_loss", |[x]| x.nll_loss(ints(x, 1)?)).torch("lambda x: nll_loss(x, tensor(1))").on([3]),
        op("binary_cross_entropy", |[p, t]| p.binary_cross_entropy(t)).on(([3], [3])).within(0.1, 0.9),
        op("binary_cross_entropy_with_logits", |[x, t, w]| {
            x.binary_cross_entropy_with_logits_with(t, |o| o.pos_weight(w).weight(w))
        })
        .torch("lambda x, t, w: binary_cross_entropy_with_logits(x, t, w, pos_weight=w)")
        .on(([2, 2], [2, 2], [2])),
        op("kl_div", |[x, t]| x.kl_div_with(t, |o| o.reduction(Reduction::BatchMean)))
            .torch("lambda x, t: kl_div(x, t, reduction='batchmean')")
            .on(([2, 2], [2, 2]))
            .within(0.1, 0.9),
        op("poisson_nll_loss", |[x, t]| x.poisson_nll_loss_with(t, |o| o.full(true)))
            .torch("lambda x, t: poisson_nll_loss(x, t, full=True)")
            .on(([4], [4]))
            .within(0.2, 2.0),
        op("gaussian_nll_loss", |[x, t, v]| x.gaussian_nll_loss(t, v)).on(([2, 2], [2, 2], [2])).within(0.5, 2.0),
        op("soft_margin_loss", |[x, t]| x.soft_margin_loss(t)).on(([3], [3])),
        op("margin_ranking_loss", |[a, b]| a.margin_ranking_loss(b, ints(a, [1, -1, 1])?))
            .torch("lambda a, b: margin_ranking_loss(a, b, tensor([1, -1, 1]))")
            .on(([3], [3])),
        op("hinge_embedding_loss", |[x]| x.hinge_embedding_loss(ints(x, [1, -1, -1])?))
            .torch("lambda x: hinge_embedding_loss(x, tensor([1, -1, -1]))")
            .on([3]),
        op("cosine_embedding_loss", |[a, b]| a.cosine_embedding_loss_with(b, ints(a, [1, -1])?, |o| o.margin(-1)))
            .torch("lambda a, b: cosine_embedding_loss(a, b, tensor([1, -1]), margin=-1)")
            .on(([2, 3], [2, 3])),
        op("multi_margin_loss", |[x]| x.multi_margin_loss_with(ints(x, [2, 0])?, |o| o.p(2)))
            .torch("lambda x: multi_margin_loss(x, tensor([2, 0]), p=2)")
            .on([2, 3]),
        op("multilabel_margin_loss", |[x]| x.multilabel_margin_loss(ints(x, [[2, 0, -1], [1, -1, 2]])?))
            .torch("lambda x: multilabel_margin_loss(x, tensor([[2, 0, -1], [1, -1, 2]]))")
            .on([2, 3]),
        op("multilabel_soft_margin_loss", |[x, t]| x.multilabel_soft_margin_loss(t)).on(([2, 2], [2, 2])),
        op("triplet_margin_loss", |[a, p, n]| a.triplet_margin_loss_with(p, n, |o| o.swap(true).margin(3)))
            .torch("lambda a, p, n: triplet_margin_loss(a, p, n, swap=True, margin=3)")
            .on(([2, 2], [2, 2], [2, 2])),
        op("ctc_loss after log_softmax", |[x]| x.log_softmax(2)?.ctc_loss(ints(x, [[1, 1], [1, 0]])?, [3, 2], [2, 1]))
            .torch("lambda x: ctc_loss(x.log_softmax(2), tensor([[1, 1], [1, 0]]), [3, 2], [2, 1])")
            .on([3, 2, 2]),
        op("triplet_margin_with_distance_loss", |[a, p, n]| {
            a.triplet_margin_with_distance_loss_with(p, n, |a, b| a.cosine_similarity(b), |o| o.margin(3))
        })
        .torch("partial(triplet_margin_with_distance_loss, distance_function=cosine_similarity, margin=3)")
        .on(([2, 2], [2, 2], [2, 2])),
    ]
}
