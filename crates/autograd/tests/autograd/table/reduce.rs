use tapegrad_tensor::Keep;

use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("sum", |[x]| Ok([x.sum(..)?, x.sum(0)?, x.sum(Keep(-1))?])).on([2, 3]).on([]).on([0, 2]).complex(),
        op("sum_to_size", |[x]| x.sum_to_size([3, 1])).on([2, 3, 2]),
    ]
}
