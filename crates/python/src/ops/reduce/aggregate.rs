//! Reductions, norms, statistics and scans.

use crate::ops::prelude::*;

choices!(QuantileMethod {
    "linear" => Linear, "lower" => Lower, "higher" => Higher, "nearest" => Nearest, "midpoint" => Midpoint,
});

bindings! {
    [Top, Method] {
        sum(input: Tensor, dim: Option<Ints>, keepdim: bool = false, dtype: Option<DType>) =>
            input.sum_with(dims(dim, keepdim), given!(dtype));
        nansum(input: Tensor, dim: Option<Ints>, keepdim: bool = false, dtype: Option<DType>) =>
            input.nansum_with(dims(dim, keepdim), given!(dtype));
        prod(input: Tensor, dim: Option<Ints>, keepdim: bool = false, dtype: Option<DType>) =>
            input.prod_with(dims(dim, keepdim), given!(dtype));
        mean(input: Tensor, dim: Option<Ints>, keepdim: bool = false, dtype: Option<DType>) =>
            input.mean_with(dims(dim, keepdim), given!(dtype));
        nanmean(input: Tensor, dim: Option<Ints>, keepdim: bool = false, dtype: Option<DType>) =>
            input.nanmean_with(dims(dim, keepdim), given!(dtype));
        logsumexp(input: Tensor, dim: Ints, keepdim: bool = false) => input.logsumexp(dims(dim, keepdim));
        amax(input: Tensor, dim: Option<Ints>, keepdim: bool = false) => input.amax(dims(dim, keepdim));
        amin(input: Tensor, dim: Option<Ints>, keepdim: bool = false) => input.amin(dims(dim, keepdim));
        aminmax(input: Tensor, dim: Option<Ints>, keepdim: bool = false) =>
            fields!(input.aminmax(dims(dim, keepdim))?; min, max);
        any(input: Tensor, dim: Option<Ints>, keepdim: bool = false) => input.any(exactly(&input, dim, keepdim)?);
        all(input: Tensor, dim: Option<Ints>, keepdim: bool = false) => input.all(exactly(&input, dim, keepdim)?);
        count_nonzero(input: Tensor, dim: Option<Ints>) => input.count_nonzero(dims(dim, false));

        norm(input: Tensor, p: Option<f64>, dim: Option<Ints>, keepdim: bool = false, dtype: Option<DType>) =>
            input.norm_with(dims(dim, keepdim), given!(p, dtype));
        norm(input: Tensor, p: Frobenius, dim: Option<Ints>, keepdim: bool = false, dtype: Option<DType>) =>
            input.norm_with(dims(dim, keepdim), given!(p = Some(p), dtype));
        dist(input: Tensor, other: Tensor, p: Option<f64>) => input.dist_with(other, given!(p));

        var(input: Tensor, unbiased: Unbiased) => input.var_with(.., |o| o.correction(unbiased));
        var(input: Tensor, dim: Option<Ints>, unbiased: Option<Unbiased>, keepdim: bool = false, correction: Option<f64>) =>
            input.var_with(dims(dim, keepdim), given!(correction = correction.or(unbiased)));
        std(input: Tensor, unbiased: Unbiased) => input.std_with(.., |o| o.correction(unbiased));
        std(input: Tensor, dim: Option<Ints>, unbiased: Option<Unbiased>, keepdim: bool = false, correction: Option<f64>) =>
            input.std_with(dims(dim, keepdim), given!(correction = correction.or(unbiased)));
        cov(input: Tensor, correction: Option<f64>, fweights: Option<Tensor>, aweights: Option<Tensor>) =>
            input.cov_with(given!(correction, fweights, aweights));
        corrcoef(input: Tensor) => input.corrcoef();
        quantile(input: Tensor, q: Operand, dim: Option<Ints>, keepdim: bool = false, interpolation: Option<QuantileMethod>) =>
            input.quantile_with(q, dims(dim, keepdim), given!(interpolation));
        nanquantile(input: Tensor, q: Operand, dim: Option<Ints>, keepdim: bool = false, interpolation: Option<QuantileMethod>) =>
            input.nanquantile_with(q, dims(dim, keepdim), given!(interpolation));

        logcumsumexp(input: Tensor, dim: i64) => input.logcumsumexp(dim);
        cummax(input: Tensor, dim: i64) => fields!(input.cummax(dim)?; values, indices);
        cummin(input: Tensor, dim: i64) => fields!(input.cummin(dim)?; values, indices);
        diff(input: Tensor, n: Option<i64>, dim: i64 = -1, prepend: Option<Tensor>, append: Option<Tensor>) =>
            input.diff_with(dim, given!(n, prepend, append));
    }
    [Top, Method, InPlace] {
        cumsum(input: Tensor, dim: i64, dtype: Option<DType>) => input.cumsum_with(dim, given!(dtype));
        cumprod(input: Tensor, dim: i64, dtype: Option<DType>) => input.cumprod_with(dim, given!(dtype));
        renorm(input: Tensor, p: f64, dim: i64, maxnorm: f64) => input.renorm(p, dim, maxnorm);
    }
    [Top] {
        var_mean(input: Tensor, unbiased: Unbiased) =>
            fields!(input.var_mean_with(.., |o| o.correction(unbiased))?; var, mean);
        var_mean(input: Tensor, dim: Option<Ints>, unbiased: Option<Unbiased>, keepdim: bool = false, correction: Option<f64>) =>
            fields!(input.var_mean_with(dims(dim, keepdim), given!(correction = correction.or(unbiased)))?; var, mean);
        std_mean(input: Tensor, unbiased: Unbiased) =>
            fields!(input.std_mean_with(.., |o| o.correction(unbiased))?; std, mean);
        std_mean(input: Tensor, dim: Option<Ints>, unbiased: Option<Unbiased>, keepdim: bool = false, correction: Option<f64>) =>
            fields!(input.std_mean_with(dims(dim, keepdim), given!(correction = correction.or(unbiased)))?; std, mean);
        trapezoid(y: Tensor, x: Option<Tensor>, dx: Option<f64>, dim: i64 = -1) => y.trapezoid_with(dim, given!(x, dx));
        trapz(y: Tensor, x: Option<Tensor>, dx: Option<f64>, dim: i64 = -1) => y.trapezoid_with(dim, given!(x, dx));
        cumulative_trapezoid(y: Tensor, x: Option<Tensor>, dx: Option<f64>, dim: i64 = -1) =>
            y.cumulative_trapezoid_with(dim, given!(x, dx));
    }
    [Method] {
        sum_to_size(input: Tensor, size: Rest<i64>) => input.sum_to_size(size);
    }
    [Linalg] {
        vector_norm(x: Tensor, ord: Option<f64>, dim: Option<Ints>, keepdim: bool = false, dtype: Option<DType>) =>
            x.norm_with(dims(dim, keepdim), given!(p = ord, dtype));
    }
    [Special] {
        logsumexp(input: Tensor, dim: Ints, keepdim: bool = false) => input.logsumexp(dims(dim, keepdim));
    }
}

/// The older way to give a correction of 1 or 0.
struct Unbiased;

/// The order 2, by its name.
struct Frobenius;

arguments! {
    Unbiased => f64, "_bool", |value| bool::extract(value).map(f64::from);
    Frobenius => f64, "Literal[\"fro\"]", |value| (String::extract(value)? == "fro").then_some(2.0);
}

/// For `any` and `all` alone, an empty list of dims means none.
fn exactly(input: &Tensor, dim: Option<Vec<i64>>, keepdim: bool) -> Result<seam::Axes> {
    match dim.as_deref() {
        Some([]) => Ok(seam::Axes::of([])),
        _ => dims(dim, keepdim).to_axes("any or all", input.dim()),
    }
}
