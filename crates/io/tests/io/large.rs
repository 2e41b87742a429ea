//! Ordinary files that are large in one way or another.

use std::fs;

use tapegrad_io::{Gguf, GgufArray, GgufValue, load_metadata};
use tapegrad_tensor::Result;

use crate::{PICKLED_TENSOR, assert_leaf, load_bytes, safetensors, torch_file, zipped};

const WORDS: u32 = 400_000;

/// Words that are long enough for a list of them to take 16 MiB.
fn vocabulary() -> impl Iterator<Item = String> {
    (0..WORDS).map(|index| format!("{index:040}"))
}

#[test]
fn a_vocabulary_fits_in_gguf_metadata() -> Result<()> {
    let mut file = Gguf::default();
    for key in ["tokens", "merges"] {
        file.metadata.insert(key.into(), GgufValue::Array(GgufArray::String(vocabulary().collect())));
    }
    let path = tempfile::NamedTempFile::new()?.into_temp_path();
    file.save(&path)?;
    assert!(Gguf::load(&path)?.metadata == file.metadata);
    Ok(())
}

#[test]
fn a_vocabulary_fits_in_a_pickle() -> Result<()> {
    let mut pairs = Vec::new();
    for (index, word) in (0u32..).zip(vocabulary()) {
        // The word, a note of it in the memo, and its number.
        pairs.extend([b"\x8c\x28", word.as_bytes(), b"\x94J", &index.to_le_bytes()].concat());
    }
    let tree = load_bytes(&torch_file(&[b"}(U\x05words}(", &pairs, b"uU\x01w", PICKLED_TENSOR, b"u"]))?;
    assert_leaf(&tree, "w", &[1], &[7.0])
}

#[test]
fn a_vocabulary_fits_in_safetensors_metadata() -> Result<()> {
    let members: Vec<String> = vocabulary().map(|word| format!(r#""{word}":"0""#)).collect();
    let path = tempfile::NamedTempFile::new()?.into_temp_path();
    fs::write(&path, safetensors(&format!(r#"{{"__metadata__":{{{}}}}}"#, members.join(",")), &[]))?;
    assert!(load_metadata(&path)?.into_keys().eq(vocabulary()));
    Ok(())
}

#[test]
fn one_hot_labels_are_not_taken_for_a_bomb() -> Result<()> {
    let header = b"{'descr':'<f4','fortran_order':False,'shape':(20000,1000)}";
    let mut array = [b"\x93NUMPY\x01\0", &[header.len() as u8, 0][..], header].concat();
    let row: [f32; 1000] = std::array::from_fn(|class| f32::from(class == 3));
    array.extend(bytemuck::cast_slice::<f32, u8>(&row).repeat(20_000));
    let file = zipped(&[("y.npy", &array)]);
    assert!(array.len() > 20 * file.len());
    assert_eq!(load_bytes(&file)?.leaf("y")?.sum(0)?.to_vec::<f32>()?, row.map(|value| value * 20_000.0));
    Ok(())
}
