use tapegrad_tensor::{Approximate, Generator};

use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("sigmoid", |[x]| x.sigmoid()).on([2, 3]).complex().integers().edges(),
        op("relu", |[x]| x.relu()).on([2, 3]).integers().edges(),
        op("silu", |[x]| x.silu()).on([2, 3]).edges(),
        op("gelu", |[x]| x.gelu()).on([2, 3]),
        op("leaky_relu", |[x]| x.leaky_relu()).on([2, 3]).edges(),
        op("selu", |[x]| x.selu()).on([2, 3]).edges(),
        op("logsigmoid", |[x]| x.logsigmoid()).on([2, 3]).edges(),
        op("mish", |[x]| x.mish()).on([2, 3]).edges(),
        op("hardtanh", |[x]| x.hardtanh()).on([2, 3]).edges(),
        op("hardshrink", |[x]| x.hardshrink()).on([2, 3]).edges(),
        op("softshrink", |[x]| x.softshrink()).on([2, 3]).edges(),
        op("tanhshrink", |[x]| x.tanhshrink()).on([2, 3]).edges(),
        op("softsign", |[x]| x.softsign()).on([2, 3]).edges(),
        op("stanh", |[x]| x.stanh()).torch("lambda x: 1.7159 * tanh(0.67 * x)").on([2, 3]),
        op("relu6", |[x]| x.relu6()).on([2, 3]).within(-5.0, 8.0).edges(),
        // PyTorch's own derivative takes a sixth in f32, even for f64.
        op("hardsigmoid", |[x]| x.hardsigmoid())
            .torch("lambda x: relu6(x + 3) / 6")
            .on([2, 3])
            .within(-5.0, 8.0)
            .edges(),
        op("hardswish", |[x]| x.hardswish()).on([2, 3]).within(-5.0, 8.0).edges(),
        op("gelu_with", |[x]| x.gelu_with(|o| o.approximate(Approximate::Tanh)))
            .torch("lambda x: gelu(x, approximate='tanh')")
            .on([2, 3]),
        op("elu", |[x]| x.elu_with(|o| o.alpha(1.5))).torch("lambda x: elu(x, 1.5)").on([2, 3]).edges(),
        op("celu", |[x]| x.celu_with(|o| o.alpha(1.5))).torch("lambda x: celu(x, 1.5)").on([2, 3]).edges(),
        op("softplus", |[x]| x.softplus_with(|o| o.beta(2).threshold(2.5)))
            .torch("lambda x: softplus(x, 2, 2.5)")
            .on([2, 3])
            .edges(),
        op("prelu", |[x, weight]| x.prelu(weight)).on(([2, 3, 2], [3])).on(([3], [1])).on(([], [])),
        op("threshold", |[x]| x.threshold(0.3, -4)).torch("lambda x: threshold(x, 0.3, -4)").on([2, 3]).edges(),
        op("glu", |[x]| x.glu(-1)).on([2, 4]),
        op("rrelu", |[x]| x.rrelu()).on([2, 3]),
        op("gumbel_softmax", |[x]| x.gumbel_softmax_with(1, |o| o.tau(2).generator(Generator::new(1))))
            .on([2, 3])
            .random(),
    ]
}
