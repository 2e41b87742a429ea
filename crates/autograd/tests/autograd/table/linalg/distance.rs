use tapegrad_tensor::ComputeMode;

use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("normalize", |[x]| x.normalize_with(|o| o.p(1.5))).torch("lambda x: normalize(x, 1.5)").on([2, 3]),
        op("cosine_similarity", |[a, b]| a.cosine_similarity(b)).on(([2, 3], [3])).on(([2, 3], [2, 1])),
        op("pairwise_distance", |[a, b]| a.pairwise_distance(b)).on(([2, 3], [3])),
        op("pdist", |[x]| x.pdist()).on([3, 2]).on([1, 2]),
        op("cdist", |[a, b]| a.cdist_with(b, |o| o.p(3)))
            .torch("lambda a, b: cdist(a, b, 3)")
            .on(([2, 2, 2], [3, 2]))
            .on(([0, 2], [2, 2])),
        op("cdist of orders 1 and 2", |[a, b]| Ok([a.cdist_with(b, |o| o.p(1))?, a.cdist(b)?]))
            .torch("lambda a, b: [cdist(a, b, 1), cdist(a, b)]")
            .on(([2, 1, 2, 3], [2, 3, 3])),
        op("cdist by a product", |[a, b]| a.cdist_with(b, |o| o.compute_mode(ComputeMode::Matmul)))
            .torch("lambda a, b: cdist(a, b, compute_mode='use_mm_for_euclid_dist')")
            .on(([2, 3], [1, 3])),
    ]
}
