use tapegrad_io::{Gguf, GgufArray, GgufValue};
use tapegrad_tensor::{DType, QFormat, QTensor, Result, Tensor};

use crate::fixture;

#[test]
fn blocks_have_the_values_that_the_gguf_package_gives_them() -> Result<()> {
    let file = Gguf::load(fixture("blocks.gguf"))?;
    for name in ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"] {
        let (blocks, values) = (&file.tensors[name], &file.tensors[&format!("{name}.values")]);
        assert_eq!((Ok(blocks.format()), blocks.shape()), (name.parse(), values.shape()));
        assert_eq!(blocks.dequantize()?.to_vec::<f32>()?, values.dequantize()?.to_vec::<f32>()?, "{name}");
    }
    assert_eq!(file.other_tensors["counts"].shape(), [2, 3]);
    assert_eq!(file.metadata["tokens"], GgufValue::Array(GgufArray::String(vec!["a".into(), "é".into()])));
    assert_eq!(file.metadata["rate"], GgufValue::F32(0.5));
    Ok(())
}

#[test]
fn every_format_and_kind_of_metadata_round_trips() -> Result<()> {
    let (folder, mut file) = (tempfile::tempdir()?, Gguf::default());
    let x = Tensor::from_slice(&(0..512i16).map(|i| f32::from(i).sin()).collect::<Vec<_>>(), [2, 256])?;
    for &format in QFormat::ALL {
        file.tensors.insert(format.to_string(), QTensor::quantize(&x, format)?);
    }
    file.other_tensors.insert("brain".into(), x.to(DType::BF16)?);
    file.other_tensors.insert("empty".into(), Tensor::zeros([0, 4])?.to(DType::I8)?);
    let nested = GgufArray::Array(vec![GgufArray::Bool(vec![true]), GgufArray::I64(Vec::new())]);
    file.metadata =
        [("general.alignment".into(), GgufValue::U32(64)), ("nested".into(), GgufValue::Array(nested))].into();

    let path = folder.path().join("model.gguf");
    file.save(&path)?;
    let back = Gguf::load(&path)?;
    assert_eq!(back.metadata, file.metadata);
    for (name, tensor) in &file.tensors {
        assert_eq!((back.tensors[name].format(), back.tensors[name].shape()), (tensor.format(), tensor.shape()));
        assert_eq!(back.tensors[name].blocks().to_vec::<u8>()?, tensor.blocks().to_vec::<u8>()?);
    }
    assert_eq!(back.other_tensors["brain"].to_vec::<f32>()?, file.other_tensors["brain"].to_vec::<f32>()?);
    assert_eq!(back.other_tensors["empty"].shape(), [0, 4]);
    Ok(())
}
