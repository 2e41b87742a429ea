use tapegrad_tensor::{DType, LowRank, LstsqDriver, NormOrder, QrMode, Result, Tensor, autocast, manual_seed};

use crate::harness::{Row, op};

/// The samples' values follow a pattern of low rank. This gives well-conditioned matrices with distinct spectra.
fn general(x: &Tensor) -> Result<Tensor> {
    let (rows, cols) = (x.size(-2)?, x.size(-1)?);
    let ramp = Tensor::arange_with(cols as i64, |o| o.device(x.device()))?.add(2)?.to(x)?;
    x.mul(0.3)?.add(Tensor::eye_with(rows, |o| o.m(cols).like(x))?.flip(0)?.mul(ramp)?)
}

fn definite(x: &Tensor) -> Result<Tensor> {
    let a = general(x)?;
    product(&a, &a.adjoint()?)
}

/// A product that builds an input, and so keeps its precision under autocast.
fn product(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    autocast(DType::F32, || a.matmul(b))
}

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
        square(
            op("cholesky", |[x]| Ok([definite(x)?.cholesky()?, definite(x)?.cholesky_with(|o| o.upper(true))?]))
                .torch("lambda x: [cholesky(definite(x)), cholesky(definite(x), upper=True)]"),
        ),
        op("cholesky_pivoted", |[x]| Ok(definite(x)?.cholesky_pivoted_with(|o| o.tol(1e-2))?.factor))
            .torch("lambda x: pivoted_cholesky(definite(x), rank=2)")
            .on([3, 2])
            .complex()
            .no_halves(),
        system(
            op("cholesky_solve", |[x, b]| b.cholesky_solve(definite(x)?))
                .torch("lambda x, b: cholesky_solve(b, definite(x))"),
        ),
        square(
            op("cholesky_inverse", |[x]| definite(x)?.cholesky_inverse_with(|o| o.upper(true)))
                .torch("lambda x: cholesky_inverse(definite(x).triu(), upper=True)"),
        ),
        any_shape(op("lu", |[x]| general(x)?.lu().map(|lu| [lu.l, lu.u])).torch("lambda x: lu(general(x))[1:]")),
        system(
            op("lu_solve", |[x, b]| {
                let factors = general(x)?.lu_factor()?;
                factors.lu.lu_solve_with(factors.pivots, b, |o| o.adjoint(true))
            })
            .torch("lambda x, b: lu_solve(*lu_factor(general(x)), b, adjoint=True)"),
        ),
        system(
            op("solve", |[x, b]| Ok([general(x)?.solve(b)?, general(x)?.solve_with(b.adjoint()?, |o| o.left(false))?]))
                .torch("lambda x, b: [solve(general(x), b), solve(general(x), b.mH, left=False)]"),
        ),
        square(op("inv", |[x]| general(x)?.inv()).torch("lambda x: inv(general(x))")),
        square(op("det", |[x]| general(x)?.det()).torch("lambda x: det(general(x))")),
        square(
            op("slogdet", |[x]| general(x)?.slogdet().map(|det| [det.sign, det.logabsdet]))
                .torch("lambda x: slogdet(general(x))"),
        ),
        any_shape(op("qr", |[x]| general(x)?.qr().map(|qr| [qr.q, qr.r])).torch("lambda x: qr(general(x))")),
        any_shape(
            op("qr, complete", |[x]| Ok(general(x)?.qr_with(|o| o.mode(QrMode::Complete))?.r))
                .torch("lambda x: qr(general(x), 'complete').R"),
        ),
        any_shape(
            op("geqrf", |[x]| general(x)?.geqrf().map(|packed| [packed.a, packed.tau]))
                .torch("lambda x: geqrf(general(x))"),
        ),
        op("householder_product", |[x, tau]| x.householder_product(tau)).on(([3, 2], [2])).complex().no_halves(),
        op("ormqr", |[x, tau, b]| x.ormqr_with(tau, b, |o| o.left(false)))
            .torch("lambda x, tau, b: ormqr(x, tau, b, left=False)")
            .on(([3, 2], [2], [1, 3]))
            .complex()
            .no_halves(),
        op("lstsq, full rank", |[x, b]| Ok(general(x)?.lstsq_with(b, |o| o.driver(LstsqDriver::Gels))?.solution))
            .torch("lambda x, b: lstsq(general(x), b, driver='gels').solution")
            .on(([3, 2], [3]))
            .on(([2, 3], [2, 1]))
            .complex()
            .no_halves(),
        square(
            op("matrix_power", |[x]| Ok([x.matrix_power(0)?, x.matrix_power(3)?, general(x)?.matrix_power(-2)?]))
                .torch("lambda x: [matrix_power(x, 0), matrix_power(x, 3), matrix_power(general(x), -2)]"),
        ),
        op("matrix_exp", |[x]| x.matrix_exp()).on([2, 2]).on([1, 1]).complex(),
        op("multi_dot", |[a, b, c]| Tensor::multi_dot([a, b, c])).torch("lambda a, b, c: multi_dot([a, b, c])").on((
            [2],
            [2, 3],
            [3, 1],
        )),
        op("vecdot", |[a, b]| a.vecdot(b)).on(([2, 3], [3])).complex(),
        op("matrix_norm", |[x]| Ok([x.matrix_norm()?, x.matrix_norm_with(|o| o.ord(-1).dim([1, 0]))?]))
            .torch("lambda x: [matrix_norm(x), matrix_norm(x, -1, [1, 0])]")
            .on([2, 3]),
        // PyTorch's `cond` fails in its backward pass, so the row has its definition.
        square(
            op("cond", |[x]| general(x)?.cond_with(|o| o.p(NormOrder::Frobenius)))
                .torch("lambda x: matrix_norm(general(x)) * matrix_norm(inv(general(x)))"),
        ),
        square(op("logdet", |[x]| definite(x)?.logdet()).torch("lambda x: logdet(definite(x))")).values_only(),
        op("lu_factor_ex", |[x]| {
            let singular = general(x)?.mul(crate::harness::mask(x, [1, 0, 0])?)?;
            let factors = Tensor::stack([general(x)?, singular], 0)?.lu_factor_ex()?;
            Ok([factors.lu, factors.pivots, factors.info])
        })
        .torch("lambda x: lu_factor_ex(stack([general(x), general(x) * tensor([1, 0, 0])]))")
        .on([3, 3])
        .values_only(),
        op("lu_unpack", |[x]| {
            let factors = general(x)?.lu_factor()?;
            let unpacked = factors.lu.lu_unpack(&factors.pivots)?;
            Ok([factors.lu, factors.pivots, unpacked.p, unpacked.l, unpacked.u])
        })
        .torch("lambda x: [lu_factor(general(x)), lu_unpack(*lu_factor(general(x)))]")
        .on([3, 3])
        .on([2, 3, 2])
        .values_only(),
        op("linalg_norm", |[x]| Ok([x.linalg_norm()?, x.linalg_norm_with(|o| o.ord(1).dim(0).keepdim(true))?]))
            .torch("lambda x: [linalg.norm(x), linalg.norm(x, 1, 0, keepdim=True)]")
            .on([2, 3])
            .complex(),
    ];
    rows.extend(cfg!(feature = "spectral").then(spectral).into_iter().flatten());
    rows
}

/// Vectors enter only through what does not depend on their phases.
fn spectral() -> Vec<Row> {
    vec![
        any_shape(
            op("svd", |[x]| {
                let svd = general(x)?.svd_with(|o| o.full_matrices(false))?;
                Ok([svd.u.matmul(&svd.vh)?, svd.u.mul(svd.u.conj()?)?, svd.s])
            })
            .torch("lambda x: [[u @ vh, u * u.conj(), s] for u, s, vh in [svd(general(x), full_matrices=False)]]"),
        ),
        any_shape(op("svdvals", |[x]| general(x)?.svdvals()).torch("lambda x: svdvals(general(x))")),
        square(
            op("eigh", |[x]| {
                let eigen = definite(x)?.eigh()?;
                let weighted = eigen.eigenvectors.mul(eigen.eigenvalues.sqrt()?.unsqueeze(-2)?)?;
                Ok([weighted.matmul(eigen.eigenvectors.adjoint()?)?, definite(x)?.eigvalsh()?])
            })
            .torch(
                "lambda x: [[v * w.sqrt()[..., None, :] @ v.mH, eigvalsh(definite(x))] \
             for w, v in [eigh(definite(x))]]",
            ),
        ),
        square(
            op("eig", |[x]| {
                let eigen = general(x)?.eig()?;
                let weighted = eigen.eigenvectors.mul(eigen.eigenvalues.unsqueeze(-2)?)?;
                Ok([weighted.matmul(eigen.eigenvectors.adjoint()?)?, general(x)?.eigvals()?.sin()?.sum(-1)?])
            })
            .torch(
                "lambda x: [[v * w[..., None, :] @ v.mH, eigvals(general(x)).sin().sum(-1)] \
             for w, v in [eig(general(x))]]",
            ),
        ),
        any_shape(op("pinv", |[x]| general(x)?.pinv()).torch("lambda x: pinv(general(x))")),
        op("pinv, low rank", |[a, b]| product(a, b)?.pinv_with(|o| o.rtol(1e-3)))
            .torch("lambda a, b: pinv(a @ b, rtol=1e-3)")
            .on(([3, 1], [1, 2]))
            .complex()
            .no_halves(),
        op("lstsq", |[x, b]| Ok(general(x)?.lstsq(b)?.solution))
            .torch("lambda x, b: lstsq(general(x), b).solution")
            .on(([3, 2], [3, 2]))
            .no_halves(),
        op("lstsq, all results", |[x, b]| {
            let fit = general(x)?.lstsq_with(b, |o| o.driver(LstsqDriver::Gelsd))?;
            Ok([fit.solution, fit.residuals, fit.rank, fit.singular_values])
        })
        .torch("lambda x, b: lstsq(general(x), b, driver='gelsd')")
        .on(([3, 2], [3, 2]))
        .values_only(),
        op("matrix_rank", |[x]| Ok([general(x)?.matrix_rank()?, definite(x)?.matrix_rank_with(|o| o.rtol(1e-4))?]))
            .torch("lambda x: [matrix_rank(general(x)), matrix_rank(definite(x), rtol=1e-4)]")
            .on([2, 3, 2])
            .values_only(),
        // With as many random directions as columns, the approximations are exact.
        op("svd_lowrank, pca_lowrank", |[x]| {
            manual_seed(1);
            let both = [general(x)?.svd_lowrank_with(|o| o.q(2))?, general(x)?.pca_lowrank()?];
            let rebuilt = |svd: &LowRank| Ok([svd.s.clone(), svd.u.mul(&svd.s)?.matmul(svd.v.adjoint()?)?]);
            both.iter().map(rebuilt).collect::<Result<Vec<_>>>()
        })
        .torch("lambda x: [[svdvals(a), a] for a in [general(x), general(x) - general(x).mean(0)]]")
        .on([4, 2])
        .values_only(),
    ]
}
