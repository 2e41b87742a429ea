use tapegrad_tensor::{Indexing, Tensor};

use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("meshgrid", |[a, b]| Tensor::meshgrid_with([a, b], |o| o.indexing(Indexing::Xy)))
            .torch("lambda a, b: meshgrid(a, b, indexing='xy')")
            .on(([2], [3]))
            .on(([], [2])),
        op("cartesian_prod", |[a, b]| Tensor::cartesian_prod([a, b])).on(([2], [3])),
        op("combinations", |[x]| Ok([x.combinations()?, x.combinations_with(|o| o.r(3).with_replacement(true))?]))
            .torch("lambda x: [combinations(x), combinations(x, 3, with_replacement=True)]")
            .on([3])
            .on([1]),
        op("vander", |[x]| Ok([x.vander()?, x.vander_with(|o| o.n(1).increasing(true))?]))
            .torch("lambda x: [vander(x).flip(-1), torch.vander(x, 1, increasing=True)]")
            .on([3]),
    ]
}
