use tapegrad_tensor::{QFormat, QTensor, Result, Tensor};

use crate::harness::{Row, op};

fn weight(model: &Tensor, format: QFormat) -> Result<QTensor> {
    let values: Vec<f32> = (0..96u8).map(|index| f32::from(index).sin() / 4.0).collect();
    QTensor::quantize(Tensor::from_slice(&values, [3, 32])?.to(model.device())?, format)
}

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("matmul_t", |[x]| weight(x, QFormat::Q4_1)?.matmul_t(x)).on([32]).on([2, 1, 32]).on([0, 32]),
        op("dequantize", |[x]| weight(x, QFormat::Q8_0)?.dequantize()?.to(x)?.mul(x)).on([3, 1]),
    ]
}
