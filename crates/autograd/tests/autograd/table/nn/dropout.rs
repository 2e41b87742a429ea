use tapegrad_tensor::Generator;

use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("dropout", |[x]| x.dropout_with(0.4, |o| o.generator(Generator::new(1)))).on([2, 5]).complex().random(),
        op("dropout1d", |[x]| x.dropout1d_with(0.4, |o| o.generator(Generator::new(1)))).on([2, 3, 2]).random(),
        op("dropout2d", |[x]| x.dropout2d_with(0.4, |o| o.generator(Generator::new(1)))).on([2, 2, 1, 2]).random(),
        op("dropout3d", |[x]| x.dropout3d_with(0.4, |o| o.generator(Generator::new(1)))).on([4, 1, 1, 2]).random(),
        op("alpha_dropout", |[x]| x.alpha_dropout_with(0.4, |o| o.generator(Generator::new(1)))).on([2, 5]).random(),
        op("feature_alpha_dropout", |[x]| x.feature_alpha_dropout_with(0.4, |o| o.generator(Generator::new(1))))
            .on([2, 3, 2])
            .random(),
    ]
}
