use tapegrad_tensor::{Approximate, Generator};

use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("sigmoid", |[x]| x.sigmoid()).on([2, 3]).complex(),
        op("relu", |[x]| x.relu()).on([2, 3]),
        op("silu", |[x]| x.silu()).on([2, 3]),
        op("gelu", |[x]| x.gelu()).on([2, 3]),
        op("leaky_relu", |[x]| x.leaky_relu()).on([2, 3]),
        op("selu", |[x]| x.selu()).on([2, 3]),
        op("logsigmoid", |[x]| x.logsigmoid()).on([2, 3]),
        op("mish", |[x]| x.mish()).on([2, 3]),
        op("hardtanh", |[x]| x.hardtanh()).on([2, 3]),
        op("hardshrink", |[x]| x.hardshrink()).on([2, 3]),
        op("softshrink", |[x]| x.softshrink()).on([2, 3]),
        op("tanhshrink", |[x]| x.tanhshrink()).on([2, 3]),
        op("softsign", |[x]| x.softsign()).on([2, 3]),
        op("stanh", |[x]| x.stanh()).on([2, 3]),
        op("relu6", |[x]| x.relu6()).on([2, 3]).within(-5.0, 8.0),
        op("hardsigmoid", |[x]| x.hardsigmoid()).on([2, 3]).within(-5.0, 8.0),
        op("hardswish", |[x]| x.hardswish()).on([2, 3]).within(-5.0, 8.0),
        op("gelu_with", |[x]| x.gelu_with(|o| o.approximate(Approximate::Tanh))).on([2, 3]),
        op("elu", |[x]| x.elu_with(|o| o.alpha(1.5))).on([2, 3]),
        op("celu", |[x]| x.celu_with(|o| o.alpha(1.5))).on([2, 3]),
        op("softplus", |[x]| x.softplus_with(|o| o.beta(2).threshold(2.5))).on([2, 3]),
        op("prelu", |[x, weight]| x.prelu(weight)).on(([2, 3, 2], [3])).on(([3], [1])).on(([], [])),
        op("threshold", |[x]| x.threshold(0.3, -4)).on([2, 3]),
        op("glu", |[x]| x.glu(-1)).on([2, 4]),
        op("rrelu", |[x]| x.rrelu()).on([2, 3]),
        op("gumbel_softmax", |[x]| x.gumbel_softmax_with(1, |o| o.tau(2).generator(Generator::new(1)))).on([2, 3]),
        op("dropout", |[x]| x.dropout_with(0.4, |o| o.generator(Generator::new(1)))).on([2, 5]).complex(),
        op("dropout1d", |[x]| x.dropout1d_with(0.4, |o| o.generator(Generator::new(1)))).on([2, 3, 2]),
        op("dropout2d", |[x]| x.dropout2d_with(0.4, |o| o.generator(Generator::new(1)))).on([2, 2, 1, 2]),
        op("dropout3d", |[x]| x.dropout3d_with(0.4, |o| o.generator(Generator::new(1)))).on([4, 1, 1, 2]),
        op("alpha_dropout", |[x]| x.alpha_dropout_with(0.4, |o| o.generator(Generator::new(1)))).on([2, 5]),
        op("feature_alpha_dropout", |[x]| x.feature_alpha_dropout_with(0.4, |o| o.generator(Generator::new(1)))).on([2, 3, 2]),
    ]
}
