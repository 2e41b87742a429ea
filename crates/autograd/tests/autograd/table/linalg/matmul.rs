use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("matmul", |[a, b]| a.matmul(b))
            .on(([2, 3], [3, 2]))
            .on(([3], [2, 3, 2]))
            .on(([2, 2, 3], [3]))
            .on(([2, 1, 2, 2], [3, 2, 1]))
            .on(([1, 2, 2], [0, 2, 1]))
            .on(([2, 0], [0, 3]))
            .complex()
            .integers(),
        op("matmul of transposes", |[a, b]| a.t()?.matmul(b.t()?)).torch("lambda a, b: a.T @ b.T").on(([3, 2], [2, 3])),
        op("linear of transposes", |[x, w]| x.matrix_transpose()?.linear(w.t()?))
            .torch("lambda x, w: linear(x.mT, w.T)")
            .on(([3, 2], [3, 4]))
            .on(([2, 3, 2], [3, 4]))
            .complex(),
        op("mm", |[a, b]| a.mm(b)).on(([1, 3], [3, 2])),
        op("bmm", |[a, b]| a.bmm(b)).on(([2, 1, 3], [2, 3, 2])),
        op("mv", |[a, b]| a.mv(b)).on(([2, 3], [3])),
        op("dot", |[a, b]| a.dot(b)).on(([3], [3])).complex().integers(),
        op("linear", |[x, w, b]| Ok([x.linear(w)?, x.linear_with(w, |o| o.bias(b))?]))
            .torch("lambda x, w, b: [linear(x, w), linear(x, w) + b]")
            .on(([2, 2, 3], [2, 3], [2]))
            .on(([3], [2, 3], [2]))
            .on(([2, 3], [2, 3], [2, 1]))
            .on(([2, 3], [3], []))
            .complex(),
    ]
}
