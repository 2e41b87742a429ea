use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("addmm", |[x, a, b]| x.addmm_with(a, b, |o| o.beta(0.5).alpha(2)))
            .torch("lambda x, a, b: addmm(x, a, b, beta=0.5, alpha=2)")
            .on(([2], [2, 3], [3, 2])),
        op("addmv", |[x, a, b]| x.addmv_with(a, b, |o| o.beta(0)))
            .torch("lambda x, a, b: addmv(x, a, b, beta=0)")
            .on(([], [2, 3], [3])),
        op("addr", |[x, a, b]| x.addr(a, b)).on(([2, 1], [2], [3])).integers(),
        op("batched products", |[x, a, b]| Ok([x.baddbmm(a, b)?, x.addbmm(a, b)?]))
            .torch("lambda x, a, b: [baddbmm(x, a, b), addbmm(x, a, b)]")
            .on(([2], [2, 1, 3], [2, 3, 2])),
        op("vector products", |[a, b]| Ok([a.outer(b)?, a.vdot(b)?, a.cross(b)?]))
            .torch("lambda a, b: [outer(a, b), vdot(a, b), cross(a, b)]")
            .on(([3], [3]))
            .complex(),
        op("inner", |[a, b]| a.inner(b)).on(([2, 3], [1, 2, 3])).on(([], [2])),
        op("kron", |[a, b]| a.kron(b)).on(([2], [2, 2])).integers(),
    ]
}
