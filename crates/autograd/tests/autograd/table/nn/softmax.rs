use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("softmax", |[x]| x.softmax(-1)).torch("lambda x: x.softmax(-1)").on([2, 3]).on([]).on([2, 0]),
        op("softmax of columns", |[x]| x.softmax(0)).torch("lambda x: x.softmax(0)").on([2, 9]),
        op("log_softmax", |[x]| x.log_softmax(0)).torch("lambda x: x.log_softmax(0)").on([3, 2]).on([2, 9]),
        op("softmin", |[x]| x.softmin(1)).torch("lambda x: softmin(x, 1)").on([2, 3, 2]),
    ]
}
