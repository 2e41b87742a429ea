use tapegrad_tensor::{Error, ErrorKind, QFormat, QTensor, Result, Tensor};

#[test]
fn formats_are_named_in_any_case() {
    for &format in QFormat::ALL {
        assert_eq!(format.to_string().to_uppercase().parse(), Ok(format));
    }
    assert_eq!("Q4_K".parse(), Ok(QFormat::Q4K));
    assert!(Error::from("q7".parse::<QFormat>().unwrap_err()).message().contains("q8_0"));
}

#[test]
fn a_block_has_the_layout_of_ggml() -> Result<()> {
    // A scale of 0.5, and then value `i` in the low nibble of byte `i` and value `i + 16` in the high one.
    let bytes: Vec<u8> = [0x00, 0x38].into_iter().chain((0..16).map(|i| 0x90 + i)).collect();
    let values: Vec<f32> = (-8..8i8).map(|level| f32::from(level) / 2.0).chain([0.5; 16]).collect();
    assert_eq!(QTensor::from_blocks(Tensor::new(&bytes)?, QFormat::Q4_0)?.dequantize()?.to_vec::<f32>()?, values);
    assert_eq!(QTensor::quantize(Tensor::new(values)?, QFormat::Q4_0)?.blocks().to_vec::<u8>()?, bytes);
    Ok(())
}

#[test]
fn shapes_that_do_not_fit_are_named() -> Result<()> {
    let error = QTensor::quantize(Tensor::ones([2, 40])?, QFormat::Q8_0).unwrap_err();
    assert!(error.message().contains("multiple of 32, but the shape is [2, 40]"), "{error}");
    let weight = QTensor::quantize(Tensor::ones([2, 32])?, QFormat::Q8_0)?;
    assert_eq!(weight.matmul_t(Tensor::ones([32, 2])?).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(QTensor::quantize(Tensor::ones([2, 0])?, QFormat::Q6K)?.matmul_t(Tensor::ones([0])?)?.shape(), [2]);
    Ok(())
}
