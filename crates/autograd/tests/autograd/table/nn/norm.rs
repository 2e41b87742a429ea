use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("layer_norm", |[x]| x.layer_norm(3)).torch("lambda x: layer_norm(x, [3])").on([2, 3]).on([0, 3]),
        op("layer_norm, affine", |[x, w, b]| x.layer_norm_with([2, 2], |o| o.weight(w).bias(b)))
            .torch("lambda x, w, b: layer_norm(x, [2, 2], w, b)")
            .on(([2, 2, 2], [2, 2], [2, 2])),
        op("rms_norm", |[x, w]| x.rms_norm_with(3, |o| o.weight(w).eps(0.1)))
            .torch("lambda x, w: rms_norm(x, [3], w, 0.1)")
            .on(([2, 3], [3])),
        op("group_norm", |[x, w, b]| x.group_norm_with(2, |o| o.weight(w).bias(b).eps(0.1)))
            .torch("lambda x, w, b: group_norm(x, 2, w, b, 0.1)")
            .on(([2, 4, 2], [4], [4]))
            .on(([2, 4], [4], [4]))
            .on(([0, 2], [2], [2])),
        op("batch_norm, training", |[x, w, b]| x.batch_norm_with(None, None, |o| o.weight(w).bias(b).training(true)))
            .torch("lambda x, w, b: batch_norm(x, None, None, w, b, training=True)")
            .on(([2, 2, 3], [2], [2]))
            .on(([4, 2], [2], [2])),
        op("batch_norm", |[x, w, mean, var]| {
            x.batch_norm_with(Some(&mut mean.clone()), Some(&mut var.exp()?), |o| o.weight(w))
        })
        .torch("lambda x, w, mean, var: batch_norm(x, mean, var.exp(), w)")
        .on(([2, 2, 2], [2], [2], [2])),
        op("instance_norm", |[x, b]| x.instance_norm_with(None, None, |o| o.bias(b)))
            .torch("lambda x, b: instance_norm(x, None, None, ones_like(b), b)")
            .on(([2, 2, 3], [2])),
        op("local_response_norm", |[x]| x.local_response_norm_with(4, |o| o.alpha(0.5)))
            .torch("lambda x: local_response_norm(x, 4, alpha=0.5)")
            .on([1, 5, 2])
            .on([1, 1, 1]),
    ]
}
