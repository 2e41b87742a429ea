//! The tables of `docs/ops.md` that give the equivalent of another library's call. Each row is run here, as it is
//! written there. The values for Paddle are those of Paddle 3.3.1, except for `scale`, `set_` and `top_p_sampling`.
//! Those, and the values for ATen and candle, were computed from the libraries' definitions.

use tapegrad::prelude::*;

struct Inputs {
    x: Tensor,
    y: Tensor,
    /// Positive-definite.
    a: Tensor,
    b: Tensor,
    /// Neither symmetric nor triangular.
    m: Tensor,
    /// Upper triangular.
    u: Tensor,
    rows: Tensor,
    index: Tensor,
    batch: Tensor,
}

impl Inputs {
    fn new() -> Result<Self> {
        Ok(Self {
            x: Tensor::new([[3.0, 1.0, 4.0, 1.0], [5.0, 9.0, 2.0, 6.0]])?.to(DType::F32)?,
            y: Tensor::new([[3.0, 7.0, 1.0, 8.0], [2.0, 9.0, 2.0, 8.0]])?.to(DType::F32)?,
            a: Tensor::new([[4.0, 2.0], [2.0, 10.0]])?.to(DType::F32)?,
            b: Tensor::new([[2.0, 4.0], [6.0, 12.0]])?.to(DType::F32)?,
            m: Tensor::new([[1.0, 2.0], [4.0, 3.0]])?.to(DType::F32)?,
            u: Tensor::new([[2.0, 1.0], [0.0, 3.0]])?.to(DType::F32)?,
            rows: Tensor::new([1, 0])?,
            index: Tensor::new([[3, 0], [1, 1]])?,
            batch: Tensor::arange(12.0)?.reshape([2, 2, 3])?,
        })
    }
}

/// The rows of one library's table, without spaces.
struct Table {
    rows: Vec<String>,
    untested: Vec<String>,
}

impl Table {
    fn of(library: &str) -> Self {
        let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/ops.md")).unwrap();
        let heading = format!("### {library}");
        let section =
            page.lines().skip_while(|line| *line != heading).skip(1).take_while(|line| !line.starts_with('#'));
        let rows: Vec<String> = section.filter(|line| line.starts_with("| `")).map(without_spaces).collect();
        Self { untested: rows.clone(), rows }
    }

    #[track_caller]
    fn tick(&mut self, theirs: &str, ours: &str) {
        let start = without_spaces(&format!("| `{theirs}` |"));
        let end = without_spaces(&format!("| `{}` |", ours.replace('|', "\\|")));
        let is_row = |row: &String| row.starts_with(&start) && row.ends_with(&end);
        assert!(self.rows.iter().any(is_row), "the page does not map `{theirs}` to `{ours}`");
        self.untested.retain(|row| !is_row(row));
    }

    #[track_caller]
    fn assert_all_tested(&self) {
        assert!(self.untested.is_empty(), "{:?} are not tested", self.untested);
    }
}

fn without_spaces(text: &str) -> String {
    text.split_whitespace().collect()
}

/// The value of `$ours`, which the page must give as the equivalent of `$theirs`.
macro_rules! call {
    ($page:ident, $theirs:literal, $ours:expr) => {{
        $page.tick($theirs, stringify!($ours));
        $ours
    }};
}

#[track_caller]
fn assert_close(result: &Tensor, expected: impl tapegrad::Data) -> Result<()> {
    assert_each(std::slice::from_ref(result), &[Tensor::new(expected)?])
}

#[track_caller]
fn assert_each(results: &[Tensor], expected: &[Tensor]) -> Result<()> {
    assert_eq!(results.len(), expected.len());
    for (result, expected) in results.iter().zip(expected) {
        assert_eq!(result.shape(), expected.shape());
        let error = result.to(DType::F64)?.sub(expected)?.abs()?.amax(..)?.item::<f64>()?;
        assert!(error < 1e-4, "{result} is not {expected}");
    }
    Ok(())
}

#[test]
fn paddle_calls() -> Result<()> {
    let Inputs { x, y, b, m, u, rows, index, batch, .. } = Inputs::new()?;
    let mut page = Table::of("Paddle");

    let result = call!(page, "as_strided(x, [2], [1], 4)", x.as_strided_with([2], [1], |o| o.storage_offset(1))?);
    assert_close(&result, [1.0, 4.0])?;
    let result = call!(page, "cummax(x)[0]", x.ravel()?.cummax(0)?.values);
    assert_close(&result, [3.0, 3.0, 4.0, 4.0, 5.0, 9.0, 9.0, 9.0])?;
    let result = call!(page, "cumsum(x)", x.ravel()?.cumsum(0)?);
    assert_close(&result, [3.0, 4.0, 8.0, 9.0, 14.0, 23.0, 25.0, 31.0])?;
    let result = call!(page, "dot(x, y)", x.mul(&y)?.sum(-1)?);
    assert_close(&result, [28.0, 143.0])?;
    let result = call!(page, "equal(x, y)", x.eq(&y)?);
    assert_close(&result, [[1.0, 0.0, 0.0, 0.0], [0.0, 1.0, 1.0, 0.0]])?;
    let result = call!(page, "gather(x, rows, 1)", x.index_select(1, &rows)?);
    assert_close(&result, [[1.0, 3.0], [9.0, 5.0]])?;
    let result = call!(page, "histogram(x, 4, 0, 8)", x.histc_with(|o| o.bins(4).min(0).max(8))?);
    assert_close(&result, [2.0, 2.0, 2.0, 1.0])?;
    let result = call!(page, "increment(x[0, :1])", x.at(s![0, ..1])?.add(1)?);
    assert_close(&result, [4.0])?;
    let result = call!(page, "index_add(x, rows, 0, y)", x.index_add(0, &rows, &y)?);
    assert_close(&result, [[5.0, 10.0, 6.0, 9.0], [8.0, 16.0, 3.0, 14.0]])?;
    let result = call!(page, "index_fill(x, rows, 1, 0)", x.index_fill(1, &rows, 0)?);
    assert_close(&result, [[0.0, 0.0, 4.0, 1.0], [0.0, 0.0, 2.0, 6.0]])?;
    let result = call!(page, "index_sample(x, index)", x.gather(1, &index)?);
    assert_close(&result, [[1.0, 3.0], [9.0, 9.0]])?;
    let result = call!(page, "index_select(x, rows, 1)", x.index_select(1, &rows)?);
    assert_close(&result, [[1.0, 3.0], [9.0, 5.0]])?;
    let results = call!(page, "lu(m)", {
        let f = m.lu_factor()?;
        vec![f.lu, f.pivots]
    });
    assert_each(&results, &[Tensor::new([[4.0, 3.0], [0.25, 1.25]])?, Tensor::new([2.0, 2.0])?])?;
    let result = call!(page, "lu_solve(b, *lu(m))", {
        let f = m.lu_factor()?;
        f.lu.lu_solve(&f.pivots, &b)?
    });
    assert_close(&result, [[1.2, 2.4], [0.4, 0.8]])?;
    let result = call!(page, "max(x, 1)", x.amax(1)?);
    assert_close(&result, [4.0, 9.0])?;
    let result = call!(page, "median(x, 1)", x.quantile(0.5, 1)?);
    assert_close(&result, [2.0, 5.5])?;
    let result = call!(page, "min(x, 1)", x.amin(1)?);
    assert_close(&result, [1.0, 2.0])?;
    let result = call!(page, "mm(batch, batch.mT)", batch.matmul(batch.matrix_transpose()?)?);
    assert_close(&result, [[[5.0, 14.0], [14.0, 50.0]], [[149.0, 212.0], [212.0, 302.0]]])?;
    let result = call!(page, "nanmedian(x, 1)", x.nanquantile(0.5, 1)?);
    assert_close(&result, [2.0, 5.5])?;
    let result = call!(page, "norm(x, 1)", x.norm_with(.., |o| o.p(1))?);
    assert_close(&result, 31.0)?;
    let result = call!(page, "outer(m, b)", m.ravel()?.outer(b.ravel()?)?);
    assert_close(
        &result,
        [[2.0, 4.0, 6.0, 12.0], [4.0, 8.0, 12.0, 24.0], [8.0, 16.0, 24.0, 48.0], [6.0, 12.0, 18.0, 36.0]],
    )?;
    let result =
        call!(page, "put_along_axis(x, index[:1], 0.0, 1)", x.scatter(1, index.slice(0, ..1)?.expand((2, -1))?, 0)?);
    assert_close(&result, [[0.0, 1.0, 4.0, 0.0], [0.0, 9.0, 2.0, 0.0]])?;
    let result = call!(page, "range(0, 3)", Tensor::arange_with(3.0, |o| o.inclusive(true))?);
    assert_close(&result, [0.0, 1.0, 2.0, 3.0])?;
    let result = call!(page, "reshape(x, [0, 2, 2])", x.reshape((x.size(0)?, 2, 2))?);
    assert_close(&result, [[[3.0, 1.0], [4.0, 1.0]], [[5.0, 9.0], [2.0, 6.0]]])?;
    let result = call!(page, "scale(x, 2, -5, act=\"relu\")", x.scale_with(2, |o| o.bias(-5))?.relu()?);
    assert_close(&result, [[1.0, 0.0, 3.0, 0.0], [5.0, 13.0, 0.0, 7.0]])?;
    assert!(call!(page, "set_(y, x)", x.clone()).is_set_to(&x));
    let result = call!(page, "top_p_sampling(x, p, k=2, return_top=True)[2]", x.topk(2, -1)?.values);
    assert_close(&result, [[4.0, 3.0], [9.0, 6.0]])?;
    let result = call!(page, "scatter(x, rows, y)", x.index_copy(0, &rows, &y)?);
    assert_close(&result, [[2.0, 9.0, 2.0, 8.0], [3.0, 7.0, 1.0, 8.0]])?;
    let result = call!(
        page,
        "scatter(x, rows * 0, y, False)",
        x.index_fill(0, rows.mul(0)?, 0)?.index_add(0, rows.mul(0)?, &y)?
    );
    assert_close(&result, [[5.0, 16.0, 3.0, 16.0], [5.0, 9.0, 2.0, 6.0]])?;
    let result = call!(
        page,
        "scatter_nd(rows[:, None], y, [3, 4])",
        Tensor::zeros([3, 4])?.scatter_nd_add(rows.unsqueeze(1)?, &y)?
    );
    assert_close(&result, [[2.0, 9.0, 2.0, 8.0], [3.0, 7.0, 1.0, 8.0], [0.0, 0.0, 0.0, 0.0]])?;
    let result = call!(page, "slice(x, [0, 1], [1, 0], [2, 3])", x.at(s![1..2, 0..3])?);
    assert_close(&result, [[5.0, 9.0, 2.0]])?;
    let result = call!(page, "slice_scatter(x, m, [1], [1], [3], [1])", x.slice_scatter(&m, 1, 1..3)?);
    assert_close(&result, [[3.0, 1.0, 2.0, 1.0], [5.0, 4.0, 3.0, 6.0]])?;
    let result = call!(page, "slogdet(m)", {
        let d = m.slogdet()?;
        Tensor::stack([d.sign, d.logabsdet], 0)?
    });
    assert_close(&result, [-1.0, 1.60944])?;
    let result = call!(page, "sort(x)", x.sort(-1)?.values);
    assert_close(&result, [[1.0, 1.0, 3.0, 4.0], [2.0, 5.0, 6.0, 9.0]])?;
    let results = call!(page, "split(x, 4, 1)", x.tensor_split(4, 1)?);
    assert_each(
        &results,
        &[
            Tensor::new([[3.0], [5.0]])?,
            Tensor::new([[1.0], [9.0]])?,
            Tensor::new([[4.0], [2.0]])?,
            Tensor::new([[1.0], [6.0]])?,
        ],
    )?;
    let results = call!(page, "split(x, [1, 3], 1)", x.split_with_sizes([1, 3], 1)?);
    assert_each(&results, &[Tensor::new([[3.0], [5.0]])?, Tensor::new([[1.0, 4.0, 1.0], [9.0, 2.0, 6.0]])?])?;
    let result = call!(page, "strided_slice(x, [1], [0], [4], [2])", x.slice_with(1, 0..4, |o| o.step(2))?);
    assert_close(&result, [[3.0, 4.0], [5.0, 2.0]])?;
    let result = call!(page, "svd(x)[2].abs()", x.svd_with(|o| o.full_matrices(false))?.vh.abs()?);
    assert_close(&result, [[0.45002, 0.71162, 0.24264, 0.48187], [0.37061, 0.39208, 0.82226, 0.18114]])?;
    let result = call!(page, "trace(batch)", batch.diagonal()?.sum(-1)?);
    assert_close(&result, [9.0, 11.0, 13.0])?;
    let result = call!(page, "transpose(batch, [2, 0, 1])", batch.permute([2, 0, 1])?);
    assert_close(&result, [[[0.0, 3.0], [6.0, 9.0]], [[1.0, 4.0], [7.0, 10.0]], [[2.0, 5.0], [8.0, 11.0]]])?;
    let result = call!(page, "triangular_solve(u, b)", b.triangular_solve(&u)?);
    assert_close(&result, [[0.0, 0.0], [2.0, 4.0]])?;
    let results = call!(page, "vsplit(x.T, [1, 3])", x.t()?.vsplit_at([1, 3])?);
    assert_each(
        &results,
        &[Tensor::new([[3.0, 5.0]])?, Tensor::new([[1.0, 9.0], [4.0, 2.0]])?, Tensor::new([[1.0, 6.0]])?],
    )?;

    // Paddle draws `ln(uniform) / ln(1 - p)`, whose mean here is 1 / ln 2. That of `geometric` would be 2.
    manual_seed(0);
    let x = Tensor::zeros([100_000])?;
    let p = 0.5;
    let draws = call!(page, "geometric_(x, p)", x.exponential(-f64::ln(1.0 - p))?);
    assert!((draws.mean(..)?.item::<f64>()? - 2f64.ln().recip()).abs() < 0.02);
    page.assert_all_tested();
    Ok(())
}

#[test]
fn aten_calls() -> Result<()> {
    let Inputs { x, y, a, b, m, u, .. } = Inputs::new()?;
    let mut page = Table::of("ATen");

    let result = call!(page, "btrisolve(b, lu, pivots)", {
        let f = m.lu_factor()?;
        f.lu.lu_solve(&f.pivots, &b)?
    });
    assert_close(&result, [[1.2, 2.4], [0.4, 0.8]])?;
    let result = call!(page, "eig(u)", u.eigvals()?.view_as_real()?);
    assert_close(&result, [[2.0, 0.0], [3.0, 0.0]])?;
    let result = call!(page, "gels(b, m)", m.lstsq(&b)?.solution);
    assert_close(&result, [[1.2, 2.4], [0.4, 0.8]])?;
    let result = call!(page, "gesv(b, m)", m.solve(&b)?);
    assert_close(&result, [[1.2, 2.4], [0.4, 0.8]])?;
    for (z, is_set_to) in [(x.clone(), true), (x.slice(1, ..2)?, false), (x.slice(0, 1..)?, false), (y, false)] {
        assert_eq!(x.is_set_to(&z), is_set_to);
    }
    let result = call!(page, "potrf(a)", a.cholesky_with(|o| o.upper(true))?);
    assert_close(&result, [[2.0, 1.0], [0.0, 3.0]])?;
    let result = call!(page, "potri(u)", u.cholesky_inverse_with(|o| o.upper(true))?);
    assert_close(&result, [[0.27778, -0.05556], [-0.05556, 0.11111]])?;
    let result = call!(page, "potrs(b, u)", b.cholesky_solve_with(&u, |o| o.upper(true))?);
    assert_close(&result, [[0.22222, 0.44444], [0.55556, 1.11111]])?;
    let result = call!(page, "pstrf(a)", a.cholesky_pivoted_with(|o| o.upper(true))?.factor);
    assert_close(&result, [[3.16228, 0.63246], [0.0, 1.89737]])?;
    let result = call!(page, "range(0, 3)", Tensor::arange_with(3.0, |o| o.inclusive(true))?);
    assert_close(&result, [0.0, 1.0, 2.0, 3.0])?;
    let result = call!(page, "svd(x)[2].abs()", x.svd_with(|o| o.full_matrices(false))?.vh.t()?.abs()?);
    assert_close(&result, [[0.45002, 0.37061], [0.71162, 0.39208], [0.24264, 0.82226], [0.48187, 0.18114]])?;
    let result = call!(page, "symeig(m)", m.eigvalsh_with(|o| o.upper(true))?);
    assert_close(&result, [-0.23607, 4.23607])?;
    page.assert_all_tested();
    Ok(())
}

#[test]
fn candle_calls() -> Result<()> {
    let Inputs { x, a, b, u, rows, index, batch, .. } = Inputs::new()?;
    let mut page = Table::of("candle");

    let result = call!(page, "argmax_keepdim(x, 1)", x.argmax(Keep(1))?);
    assert_close(&result, [[2.0], [1.0]])?;
    let result = call!(page, "flatten_from(batch, 1)", batch.flatten(1, -1)?);
    assert_close(&result, [[0.0, 1.0, 2.0, 3.0, 4.0, 5.0], [6.0, 7.0, 8.0, 9.0, 10.0, 11.0]])?;
    let result = call!(page, "flatten_to(batch, 1)", batch.flatten(0, 1)?);
    assert_close(&result, [[0.0, 1.0, 2.0], [3.0, 4.0, 5.0], [6.0, 7.0, 8.0], [9.0, 10.0, 11.0]])?;
    let result = call!(page, "gather(x, index, 1)", x.gather(1, &index)?);
    assert_close(&result, [[1.0, 3.0], [9.0, 9.0]])?;
    let result = call!(page, "get(x, 1)", x.select(0, 1)?);
    assert_close(&result, [5.0, 9.0, 2.0, 6.0])?;
    let result = call!(page, "index_select(x, rows, 1)", x.index_select(1, &rows)?);
    assert_close(&result, [[1.0, 3.0], [9.0, 5.0]])?;
    let result = call!(page, "max_keepdim(x, 1)", x.amax(Keep(1))?);
    assert_close(&result, [[4.0], [9.0]])?;
    let result = call!(page, "min_keepdim(x, 1)", x.amin(Keep(1))?);
    assert_close(&result, [[1.0], [2.0]])?;
    let result = call!(page, "t(batch)", batch.matrix_transpose()?);
    assert_close(&result, [[[0.0, 3.0], [1.0, 4.0], [2.0, 5.0]], [[6.0, 9.0], [7.0, 10.0], [8.0, 11.0]]])?;
    let result = call!(page, "where_cond(u, a, b)", u.ne(0)?.where_cond(&a, &b)?);
    assert_close(&result, [[4.0, 2.0], [6.0, 10.0]])?;
    page.assert_all_tested();
    Ok(())
}
