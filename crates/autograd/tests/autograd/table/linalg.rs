use tapegrad_tensor::{DType, autocast, LstsqDriver, NormOrder, QrMode, Result, Tensor};

use crate::harness::{Row, op};

/// The samples' values follow a pattern of low rank. This gives well-conditioned matrices with distinct spectra.
fn general(x: &Tensor) -> Result<Tensor> {
    let (rows, cols) = (x.size(-2)?, x.size(-1)?);
    let ramp = Tensor::arange_with(cols as i64, |o| o.device(x.device()))?.add(2)?.to(x)?;
    x.mul(0.3)?.add(Tensor::eye_with(rows, |o| o.m(cols).like(x))?.flip(0)?.mul(ramp)?)
}

fn definite(x: &Tensor) -> Result<Tensor> {
    let a = general(x)?; product(&a, &a.adjoint()?) }

/// A product that builds an input, and so keeps its precision under autocast.
fn product(a: &Tensor, b: &Tensor) -> Result<Tensor> { autocast(DType::F32, || a.matmul(b)) }

/// A row on square matrices: in a batch, and empty.
fn square(row: Row) -> Row {
    row.on([2, 2, 2]).on([0, 0]).on([0, 2, 2]).complex().no_halves()
}

fn any_shape(row: Row) -> Row {
    row.on([1, 2, 2]).on([3, 2]).on([2, 3]).on([0, 2]).complex().no_halves()
}

fn system(row: Row) -> Row {
    row.on(([2, 2, 2], [2, 1])).on(([2, 2], [2, 2, 1])).complex().no_halves()
}

pub(super) fn rows() -> Vec<Row> {
    let mut rows = vec![
        square(op("cholesky", |[x]| Ok([definite(x)?.cholesky()?, definite(x)?.cholesky_with(|o| o.upper(true))?]))),
        op("cholesky_pivoted", |[x]| Ok(definite(x)?.cholesky_pivoted_with(|o| o.tol(1e-2))?.factor))
            .on([3, 2])
            .complex()
            .no_halves(),
        system(op("cholesky_solve", |[x, b]| b.cholesky_solve(definite(x)?))),
        square(op("cholesky_inverse", |[x]| definite(x)?.cholesky_inverse_with(|o| o.upper(true)))),
        any_shape(op("lu", |[x]| general(x)?.lu().map(|lu| [lu.l, lu.u]))),
        system(op("lu_solve", |[x, b]| {
            let factors = general(x)?.lu_factor()?;
            factors.lu.lu_solve_with(factors.pivots, b, |o| o.adjoint(true))
        })),
        system(op("solve", |[x, b]| {
            Ok([general(x)?.solve(b)?, general(x)?.solve_with(b.adjoint()?, |o| o.left(false))?])
        })),
        square(op("inv", |[x]| general(x)?.inv())),
        square(op("det", |[x]| general(x)?.det())),
        square(op("slogdet", |[x]| general(x)?.slogdet().map(|det| [det.sign, det.logabsdet]))),
        any_shape(op("qr", |[x]| general(x)?.qr().map(|qr| [qr.q, qr.r]))),
        any_shape(op("qr, complete", |[x]| Ok(general(x)?.qr_with(|o| o.mode(QrMode::Complete))?.r))),
        any_shape(op("geqrf", |[x]| general(x)?.geqrf().map(|packed| [packed.a, packed.tau]))),
        op("householder_product", |[x, tau]| x.householder_product(tau)).on(([3, 2], [2])).complex().no_halves(),
        op("ormqr", |[x, tau, b]| x.ormqr_with(tau, b, |o| o.left(false)))
            .on(([3, 2], [2], [1, 3]))
            .complex()
            .no_halves(),
        op("lstsq, full rank", |[x, b]| Ok(general(x)?.lstsq_with(b, |o| o.driver(LstsqDriver::Gels))?.solution))
            .on(([3, 2], [3]))
            .on(([2, 3], [2, 1]))
            .complex()
            .no_halves(),
        square(op("matrix_power", |[x]| Ok([x.matrix_power(0)?, x.matrix_power(3)?, general(x)?.matrix_power(-2)?]))),
        op("matrix_exp", |[x]| x.matrix_exp()).on([2, 2]).on([1, 1]).complex(),
        op("multi_dot", |[a, b, c]| Tensor::multi_dot([a, b, c])).on(([2], [2, 3], [3, 1])),
        op("vecdot", |[a, b]| a.vecdot(b)).on(([2, 3], [3])).complex(),
        op("matrix_norm", |[x]| Ok([x.matrix_norm()?, x.matrix_norm_with(|o| o.ord(-1).dim([1, 0]))?])).on([2, 3]),
        square(op("cond", |[x]| general(x)?.cond_with(|o| o.p(NormOrder::Frobenius)))),
    ];
    rows.extend(cfg!(feature = "spectral").then(spectral).into_iter().flatten());
    rows
}

/// Vectors enter only through what does not depend on their phases.
fn spectral() -> Vec<Row> {
    vec![
        any_shape(op("svd", |[x]| {
            let svd = general(x)?.svd_with(|o| o.full_matrices(false))?;
            Ok([svd.u.matmul(&svd.vh)?, svd.u.mul(svd.u.conj()?)?, svd.s])
        })),
        any_shape(op("svdvals", |[x]| general(x)?.svdvals())),
        square(op("eigh", |[x]| {
            let eigen = definite(x)?.eigh()?;
            let weighted = eigen.eigenvectors.mul(eigen.eigenvalues.sqrt()?.unsqueeze(-2)?)?;
            Ok([weighted.matmul(eigen.eigenvectors.adjoint()?)?, definite(x)?.eigvalsh()?])
        })),
        square(op("eig", |[x]| {
            let eigen = general(x)?.eig()?;
            let weighted = eigen.eigenvectors.mul(eigen.eigenvalues.unsqueeze(-2)?)?;
            Ok([weighted.matmul(eigen.eigenvectors.adjoint()?)?, general(x)?.eigvals()?.sin()?.sum(-1)?])
        })),
        any_shape(op("pinv", |[x]| general(x)?.pinv())),
        op("pinv, low rank", |[a, b]| product(a, b)?.pinv_with(|o| o.rtol(1e-3)))
            .on(([3, 1], [1, 2]))
            .complex()
            .no_halves(),
        op("lstsq", |[x, b]| Ok(general(x)?.lstsq(b)?.solution)).on(([3, 2], [3, 2])).no_halves(),
    ]
}
