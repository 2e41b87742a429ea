use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("erf", |[x]| x.erf()).on([2, 3]).integers().edges(),
        op("erfc", |[x]| x.erfc()).on([2, 3]).integers().edges(),
        op("erfcx", |[x]| x.erfcx()).on([2, 3]).integers().edges(),
        op("ndtr", |[x]| x.ndtr()).on([2, 3]).edges(),
        op("log_ndtr", |[x]| x.log_ndtr()).on([2, 3]).integers().edges(),
        op("i0", |[x]| x.i0()).on([2, 3]).integers().edges(),
        op("i0e", |[x]| x.i0e()).on([2, 3]).integers().edges(),
        op("i1", |[x]| x.i1()).on([2, 3]).integers().edges(),
        op("i1e", |[x]| x.i1e()).on([2, 3]).integers().edges(),
        op("erfinv", |[x]| x.erfinv()).on([2, 3]).within(-0.8, 0.8).integers().edges(),
        op("ndtri", |[x]| x.ndtri()).on([2, 3]).within(0.1, 0.9).integers().edges(),
        op("logit", |[x]| x.logit()).on([2, 3]).within(0.1, 0.9).integers().edges(),
        op("entr", |[x]| x.entr()).on([2, 3]).within(0.5, 3.0).integers().edges(),
        op("lgamma", |[x]| x.lgamma()).on([2, 3]).within(0.5, 3.0).integers().edges(),
        // PyTorch's own derivative has only nine digits, so the row takes it from `zeta`.
        op("digamma", |[x]| x.digamma())
            .torch("lambda x: with_derivative(digamma, partial(zeta, 2), x)")
            .on([2, 3])
            .within(0.5, 3.0)
            .integers()
            .edges(),
        op("logit_with", |[x]| x.logit_with(|o| o.eps(0.3)))
            .torch("lambda x: x.logit(0.3)")
            .on([2, 3])
            .within(0.0, 1.0),
        op("polygamma", |[x]| x.polygamma(2)).torch("lambda x: x.polygamma(2)").on([2, 3]).within(0.7, 3.0),
        op("polygamma below zero", |[x]| x.polygamma(1))
            .torch("lambda x: x.polygamma(1)")
            .on([3])
            .within(-2.7, -2.3)
            .no_halves(),
        op("mvlgamma", |[x]| x.mvlgamma(3)).torch("lambda x: x.mvlgamma(3)").on([2, 3]).within(1.5, 3.0),
        // PyTorch has no derivative in the first argument, so the rows take it from differences.
        op("igamma", |[a, x]| a.igamma(x))
            .torch("lambda a, x: by_differences(igamma, a, x)")
            .on(([2, 3], [3]))
            .within(0.2, 3.0),
        op("igammac", |[a, x]| a.igammac(x))
            .torch("lambda a, x: by_differences(igammac, a, x)")
            .on(([2, 3], [3]))
            .within(0.2, 3.0),
    ]
}
