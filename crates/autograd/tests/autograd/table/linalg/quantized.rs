use tapegrad_tensor::{QFormat, QTensor, Result, Tensor};

use crate::harness::{Row, op};

fn weight(model: &Tensor, format: QFormat) -> Result<QTensor> {
    let values: Vec<f32> = (0..96u8).map(|index| f32::from(index).sin() / 4.0).collect();
    QTensor::quantize(Tensor::from_slice(&values, [3, 32])?.to(model.device())?, format)
}

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("matmul_t", |[x]| weight(x, QFormat::Q4_1)?.matmul_t(x))
            .torch("lambda x: x @ quantized_weight('Q4_1')[1].to(x).T")
            .on([32])
            .on([2, 1, 32])
            .on([0, 32]),
        op("dequantize", |[x]| weight(x, QFormat::Q8_0)?.dequantize()?.to(x)?.mul(x))
            .torch("lambda x: quantized_weight('Q8_0')[1].to(x) * x")
            .on([3, 1]),
        op("blocks", |[x]| {
            let blocks = weight(x, QFormat::Q4_0)?.blocks();
            let values = QTensor::from_blocks(&blocks, QFormat::Q4_0)?.dequantize()?;
            Ok([blocks, values])
        })
        .torch("lambda x: quantized_weight('Q4_0')")
        .on([])
        .values_only(),
    ]
}
