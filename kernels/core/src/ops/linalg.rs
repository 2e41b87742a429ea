//! The decompositions. Each maps a stack of matrices `[.., m, n]` of one of the four dtypes that LAPACK has.

/// A decomposition, and what it returns. `k` is the smaller of `m` and `n`. A tape may compute vectors that were not
/// asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "a variant's comment covers its fields")]
pub enum Linalg {
    /// `[l]`: lower triangular, from the lower triangle.
    Cholesky,
    /// `[l, permutation, rank]`: the same with pivoting, up to the first pivot of `tolerance` or less.
    PivotedCholesky { tolerance: Option<f64> },
    /// `[lu, pivots]`, packed as by LAPACK. A singular matrix is an error if `invertible`.
    Lu { pivot: bool, invertible: bool },
    /// `[order]`: from pivots `[.., k]` and not from matrices, the i64 `[.., rows]` with `a[order] = l u`.
    Permutation { rows: usize },
    /// `[reflectors, tau]`, packed as by LAPACK.
    Geqrf,
    /// `[q, r]`: `q` has `m` columns if `complete`, and otherwise `k`.
    Qr { complete: bool },
    /// `[u, s, v]`: the factors have these numbers of columns, which are zeros, `[k, k]` or `[m, n]`.
    Svd { columns: [usize; 2] },
    /// `[values, vectors]` of the Hermitian matrix with this lower triangle. There are no columns unless `vectors`.
    Eigh { vectors: bool },
    /// `[values, vectors]`, both complex. There are no columns unless `vectors`.
    Eig { vectors: bool },
}
