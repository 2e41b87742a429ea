use std::fs;
use std::path::Path;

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

fn values(file: &Gguf) -> Result<Vec<Vec<f32>>> {
    file.tensors.values().map(|tensor| tensor.dequantize()?.to_vec()).collect()
}

#[test]
fn a_split_model_loads_whole_and_is_saved_as_one_file() -> Result<()> {
    let saved = tempfile::NamedTempFile::new()?.into_temp_path();
    for name in ["split-00001-of-00003.gguf", "aligned-00001-of-00003.gguf"] {
        let file = Gguf::load(fixture(name))?;
        assert_eq!(values(&file)?, [[1.0; 2], [2.0; 2], [3.0; 2]]);
        assert!(!file.metadata.keys().any(|key| key.starts_with("split.")));
        file.save(&saved)?;
        assert_eq!(values(&Gguf::load(&saved)?)?, values(&file)?);
        assert_eq!(values(&Gguf::load_with(fixture(name), |o| o.select(["c"]))?)?, [[3.0; 2]]);
    }
    Ok(())
}

#[test]
fn later_parts_may_have_the_default_alignment_though_the_first_has_another() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let part = |number: u8| folder.path().join(format!("model-0000{number}-of-00003.gguf"));
    fs::copy(fixture("aligned-00001-of-00003.gguf"), part(1))?;
    fs::copy(fixture("split-00002-of-00003.gguf"), part(2))?;
    fs::copy(fixture("split-00003-of-00003.gguf"), part(3))?;
    assert_eq!(values(&Gguf::load(part(1))?)?, [[1.0; 2], [2.0; 2], [3.0; 2]]);
    Ok(())
}

#[test]
fn some_of_the_parts_never_pass_for_the_model() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let name = |number: u8| format!("split-0000{number}-of-00003.gguf");
    let part = |number: u8| folder.path().join(name(number));
    let assert_refused = |path: &Path, cause: &str| {
        let error = Gguf::load_partial(path).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    };
    fs::copy(fixture(&name(1)), part(1))?;
    fs::copy(fixture(&name(2)), part(2))?;
    assert_refused(&part(1), "\"split-00003-of-00003.gguf\", is missing");
    assert_refused(&part(2), "only part 2 of 3: load \"split-00001-of-00003.gguf\"");
    fs::copy(part(2), part(3))?;
    assert_refused(&part(1), "it is not part 3");

    let mut emptied = Gguf::default();
    let keys = [("split.no", 2), ("split.count", 3), ("split.tensors.count", 3)];
    emptied.metadata.extend(keys.map(|(key, value)| (key.into(), GgufValue::U16(value))));
    emptied.save(part(3))?;
    assert_refused(&part(1), "hold 2 tensors, but should hold 3");

    let renamed = folder.path().join("model.gguf");
    fs::rename(part(1), &renamed)?;
    assert_refused(&renamed, "-00001-of-00003.gguf");
    Ok(())
}

#[test]
fn a_joined_file_may_keep_the_keys_of_its_first_part() -> Result<()> {
    let path = tempfile::NamedTempFile::new()?.into_temp_path();
    let mut file = Gguf::load(fixture("split-00001-of-00003.gguf"))?;
    let keys = [("split.no", 0), ("split.count", 3), ("split.tensors.count", 3)];
    file.metadata.extend(keys.map(|(key, value)| (key.into(), GgufValue::U16(value))));
    file.save(&path)?;
    assert_eq!(values(&Gguf::load(&path)?)?, values(&file)?);
    Ok(())
}

#[test]
fn text_that_is_not_utf8_keeps_its_bytes() -> Result<()> {
    let mut file = Gguf::load(fixture("split-00001-of-00003.gguf"))?;
    let tokens = GgufArray::Bytes(vec![b"a".into(), b"\xe2\x80".into(), b"\xe2\x81".into()]);
    assert_eq!(file.metadata["tokenizer.ggml.tokens"], GgufValue::Array(tokens));
    file.metadata.insert("one".into(), GgufValue::Bytes(vec![0xff]));
    let path = tempfile::NamedTempFile::new()?.into_temp_path();
    file.save(&path)?;
    assert_eq!(Gguf::load(&path)?.metadata, file.metadata);
    Ok(())
}
