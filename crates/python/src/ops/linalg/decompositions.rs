//! Linear algebra.

use crate::ops::prelude::*;

bindings! {
    [Linalg, Top, Method] {
        cholesky(A: Tensor, upper: Option<bool>) => A.cholesky_with(given!(upper));
        det(A: Tensor) => A.det();
        slogdet(A: Tensor) => fields!(A.slogdet()?; sign, logabsdet);
        matrix_exp(A: Tensor) => A.matrix_exp();
        matrix_power(A: Tensor, n: i64) => A.matrix_power(n);
    }
    [Linalg] {
        cholesky_pivoted(A: Tensor, upper: Option<bool>, tol: Option<f64>) =>
            fields!(A.cholesky_pivoted_with(given!(upper, tol))?; factor, permutation, rank);
        lu(A: Tensor, pivot: Option<bool>) => fields!(A.lu_with(given!(pivot))?; "P" = p, "L" = l, "U" = u);
        lu_factor_ex(A: Tensor) => fields!(A.lu_factor_ex()?; "LU" = lu, pivots, info);
        lu_factor(A: Tensor, pivot: Option<bool>) => fields!(A.lu_factor_with(given!(pivot))?; "LU" = lu, pivots);
        lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, left: Option<bool>, adjoint: Option<bool>) =>
            LU.lu_solve_with(pivots, B, given!(left, adjoint));
        solve(A: Tensor, B: Tensor, left: Option<bool>) => A.solve_with(B, given!(left));
        inv(A: Tensor) => A.inv();
        qr(A: Tensor, mode: Option<QrMode>) => fields!(A.qr_with(given!(mode))?; "Q" = q, "R" = r);
        householder_product(A: Tensor, tau: Tensor) => A.householder_product(tau);

        svd(A: Tensor, full_matrices: Option<bool>) =>
            fields!(A.svd_with(given!(full_matrices))?; "U" = u, "S" = s, "Vh" = vh);
        svdvals(A: Tensor) => A.svdvals();
        eigh(A: Tensor, UPLO: Option<Upper>) => fields!(A.eigh_with(given!(upper = UPLO))?; eigenvalues, eigenvectors);
        eigvalsh(A: Tensor, UPLO: Option<Upper>) => A.eigvalsh_with(given!(upper = UPLO));
        eig(A: Tensor) => fields!(A.eig()?; eigenvalues, eigenvectors);
        eigvals(A: Tensor) => A.eigvals();

        lstsq(A: Tensor, B: Tensor, rcond: Option<f64>, driver: Option<LstsqDriver>) =>
            fields!(A.lstsq_with(B, given!(rcond, driver))?; solution, residuals, rank, singular_values);
        pinv(A: Tensor, rcond: Operand, hermitian: Option<bool>) => A.pinv_with(given!(rtol = Some(rcond), hermitian));
        pinv(A: Tensor, atol: Option<Operand>, rtol: Option<Operand>, hermitian: Option<bool>) =>
            A.pinv_with(given!(atol, rtol, hermitian));
        matrix_rank(A: Tensor, tol: Operand, hermitian: Option<bool>) =>
            A.matrix_rank_with(given!(atol = Some(tol), rtol = Some(0.0), hermitian));
        matrix_rank(A: Tensor, atol: Option<Operand>, rtol: Option<Operand>, hermitian: Option<bool>) =>
            A.matrix_rank_with(given!(atol, rtol, hermitian));

        norm(A: Tensor, ord: Option<NormOrder>, dim: Option<Ints>, keepdim: Option<bool>, dtype: Option<DType>) =>
            A.linalg_norm_with(given!(ord, dim, keepdim, dtype));
        matrix_norm(A: Tensor, ord: Option<NormOrder>, dim: Option<Ints>, keepdim: Option<bool>, dtype: Option<DType>) =>
            A.matrix_norm_with(given!(ord, dim, keepdim, dtype));
        cond(A: Tensor, p: Option<NormOrder>) => A.cond_with(given!(p));
        multi_dot(tensors: Vec<Tensor>) => Tensor::multi_dot(tensors);
        vecdot(x: Tensor, y: Tensor, dim: Option<i64>) => x.vecdot_with(y, given!(dim));
    }
    [Top, Method] {
        cholesky_solve(input: Tensor, input2: Tensor, upper: Option<bool>) =>
            input.cholesky_solve_with(input2, given!(upper));
        cholesky_inverse(input: Tensor, upper: Option<bool>) => input.cholesky_inverse_with(given!(upper));
        lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) => LU_data.lu_solve(LU_pivots, input);
        inverse(input: Tensor) => input.inv();
        pinverse(input: Tensor, rcond: f64 = 1e-15) => input.pinv_with(|o| o.rtol(rcond));
        norm(input: Tensor, p: Nuclear, dim: Option<Ints>, keepdim: Option<bool>, dtype: Option<DType>) =>
            input.matrix_norm_with(given!(ord = Some(p), dim, keepdim, dtype));
        logdet(input: Tensor) => input.logdet();
        geqrf(input: Tensor) => fields!(input.geqrf()?; a, tau);
        orgqr(input: Tensor, tau: Tensor) => input.householder_product(tau);
        ormqr(input: Tensor, tau: Tensor, other: Tensor, left: Option<bool>, transpose: Option<bool>) =>
            input.ormqr_with(tau, other, given!(left, transpose));
    }
    [Top] {
        lu_unpack(LU_data: Tensor, LU_pivots: Tensor, unpack_data: Option<bool>, unpack_pivots: Option<bool>) =>
            fields!(LU_data.lu_unpack_with(LU_pivots, given!(unpack_data, unpack_pivots))?; "P" = p, "L" = l, "U" = u);
        svd_lowrank(A: Tensor, q: Option<i64>, niter: Option<i64>, M: Option<Tensor>) =>
            fields!(A.svd_lowrank_with(given!(q, niter, mean = M))?; "U" = u, "S" = s, "V" = v);
        pca_lowrank(A: Tensor, q: Option<i64>, center: Option<bool>, niter: Option<i64>) =>
            fields!(A.pca_lowrank_with(given!(q, center, niter))?; "U" = u, "S" = s, "V" = v);
    }
}

choices!(QrMode { "reduced" => Reduced, "complete" => Complete, "r" => R });
choices!(LstsqDriver { "gels" => Gels, "gelsy" => Gelsy, "gelsd" => Gelsd, "gelss" => Gelsd });

/// Whether `UPLO` names the upper triangle.
struct Upper;

/// The one order of `torch.norm` that is not a vector's.
struct Nuclear;

arguments! {
    Nuclear => NormOrder, "Literal[\"nuc\"]", |value| NormOrder::extract(value).filter(|&ord| ord == NormOrder::Nuclear);
    Upper => bool, "Literal[\"L\", \"U\"]", |value| match String::extract(value)?.to_uppercase().as_str() {
        "L" => Some(false),
        other => (other == "U").then_some(true),
    };
    NormOrder => NormOrder, "_float | Literal[\"fro\", \"nuc\"]", |value| match String::extract(value).as_deref() {
        Some("fro") => Some(NormOrder::Frobenius),
        Some("nuc") => Some(NormOrder::Nuclear),
        _ => f64::extract(value).map(NormOrder::P),
    };
}
