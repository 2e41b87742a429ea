use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    let rows = [
        op("triangular_solve", |[b, a]| {
            let lower = b.triangular_solve_with(a, |o| o.upper(false).unitriangular(true))?;
            Ok([b.triangular_solve(a)?, b.triangular_solve_with(a, |o| o.transpose(true))?, lower])
        })
        .torch(
            "lambda b, a: [b.triangular_solve(a, **options).solution for options in [{}, dict(transpose=True), \
             dict(upper=False, unitriangular=True)]]",
        )
        .on(([3, 1], [3, 3]))
        .on(([2, 1, 2, 1], [2, 2, 2]))
        .on(([0, 2], [0, 0])),
        op("solve_triangular", |[a, b]| a.solve_triangular_with(b, false, |o| o.left(false)))
            .torch("lambda a, b: solve_triangular(a, b, upper=False, left=False)")
            .on(([2, 2], [3, 2])),
    ];
    rows.map(|row| row.within(1.0, 2.0).complex()).into()
}
