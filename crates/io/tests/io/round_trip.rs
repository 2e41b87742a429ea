#![allow(unsafe_code)]

use std::fs;

use tapegrad_io::{MmapStorage, load, load_mapped, load_metadata, load_npy, save, save_npy, save_npz, save_with};
use tapegrad_tensor::{DType, Result, Tensor, Tree, s, tree};

use crate::assert_leaf;

fn sample(skipped: Option<DType>) -> Result<Tree> {
    let x = Tensor::new([[0, 1, 2], [3, 4, 5]])?;
    let mut named = vec![("empty".into(), Tensor::zeros([0, 4])?), ("scalar".into(), Tensor::new(0.1)?)];
    for &dtype in DType::ALL.iter().filter(|&&dtype| Some(dtype) != skipped) {
        named.push((format!("dtypes.{dtype}"), x.to(dtype)?.transpose(0, 1)?.at(s![1..])?));
    }
    Ok(Tree::from_iter(named))
}

#[track_caller]
fn assert_same(found: &Tree, expected: &Tree) -> Result<()> {
    assert_eq!(found.len(), expected.len());
    for (name, tensor) in expected.iter() {
        let found = found.leaf(name)?;
        assert_eq!(
            (found.dtype(), found.shape(), found.to_scalars()?),
            (tensor.dtype(), tensor.shape(), tensor.to_scalars()?)
        );
    }
    Ok(())
}

#[test]
fn what_was_saved_loads_under_any_extension() -> Result<()> {
    let (folder, tree) = (tempfile::tempdir()?, sample(None)?);
    for name in ["a.safetensors", "a.pt", "a.npz", "a.json", "a"] {
        let path = folder.path().join(name);
        save(&path, &tree)?;
        assert_same(&load(&path)?, &tree)?;
        // SAFETY: only `save` touches the file.
        assert_same(&unsafe { load_mapped(&path) }?, &tree)?;
        save(&path, &Tree::default())?;
        assert!(load(&path)?.is_empty());
    }
    Ok(())
}

#[test]
fn the_order_of_tensors_and_metadata_does_not_change_the_bytes() -> Result<()> {
    let (folder, tree) = (tempfile::tempdir()?, sample(None)?);
    let (a, b) = (folder.path().join("a"), folder.path().join("b"));
    save_with(&a, &tree, |o| o.metadata("x", "1").metadata("y", "2"))?;
    save_with(&b, &tree.clone().into_iter().rev().collect(), |o| o.metadata("y", "2").metadata("x", "1"))?;
    assert_eq!(fs::read(&a)?, fs::read(&b)?);
    assert_eq!(load_metadata(&a)?, [("x".into(), "1".into()), ("y".into(), "2".into())].into());
    Ok(())
}

#[test]
fn shards_replace_older_ones_only_once_they_are_all_written() -> Result<()> {
    let (folder, tree) = (tempfile::tempdir()?, sample(None)?);
    let index = folder.path().join("model.safetensors.index.json");
    let save = || save_with(&index, &tree, |o| o.max_shard_bytes(100).metadata("x", "1"));
    save()?;
    let files = fs::read_dir(&folder)?.count();
    assert!(files > 3);

    let obstacle = folder.path().join(format!("model-00002-of-{:05}-b.safetensors", files - 1));
    fs::create_dir(&obstacle)?;
    assert!(save().is_err());
    assert_same(&load(&folder)?, &tree)?;
    fs::remove_dir(obstacle)?;
    save()?;
    assert_eq!(fs::read_dir(&folder)?.count(), files);
    assert_eq!(load_metadata(&folder)?["x"], "1");
    assert_same(&load(&index)?, &tree)
}

#[test]
fn numpy_files_round_trip() -> Result<()> {
    let (folder, tree) = (tempfile::tempdir()?, sample(Some(DType::BF16))?);
    let path = folder.path().join("arrays");
    save_npz(&path, &tree)?;
    assert_same(&load(&path)?, &tree)?;
    save_npy(&path, &Tensor::new([1i16, -2])?)?;
    assert!(save_npy(&path, &Tensor::ones([1])?.to(DType::BF16)?).unwrap_err().message().contains("bf16"));
    assert_eq!(load_npy(&path)?.to_vec::<i16>()?, [1, -2]);
    Ok(())
}

#[test]
fn a_mapped_tensor_outlives_its_file_and_never_writes_to_it() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("raw");
    fs::write(&path, bytemuck::cast_slice(&[1.0f32, 2.0, 3.0]))?;
    // SAFETY: only `save` touches the file.
    let storage = unsafe { MmapStorage::open(&path) }?;
    let mut tensor = storage.tensor(4, DType::F32, &[2])?;
    assert_eq!(tensor.data_ptr(), storage.as_bytes()[4..].as_ptr());
    assert!(storage.tensor(8, DType::F32, &[2]).is_err() && storage.tensor(usize::MAX, DType::U8, &[2]).is_err());

    let kept = storage.tensor(0, DType::F32, &[3])?;
    tensor.add_(10)?;
    drop(storage);
    let saved = save(&path, &tree! { x: tensor });
    assert_eq!(kept.to_vec::<f32>()?, [1.0, 2.0, 3.0]);
    if cfg!(windows) && saved.is_err() {
        assert_eq!(fs::read(&path)?, bytemuck::cast_slice::<f32, u8>(&[1.0f32, 2.0, 3.0]));
        return Ok(());
    }
    saved?;
    assert_leaf(&load(&path)?, "x", &[2], &[12.0, 13.0])
}

#[test]
fn bytes_in_memory_load_as_their_file_does() -> Result<()> {
    let mut compared = 0;
    for path in std::fs::read_dir(crate::fixture(""))?.map(|entry| entry.unwrap().path()).filter(|path| path.is_file())
    {
        let bytes = std::fs::read(&path)?;
        if path.to_string_lossy().contains("-of-") {
            // One part of several is not a whole file.
        } else if let Ok(from_file) = tapegrad_io::Gguf::load(&path) {
            assert!(tapegrad_io::Gguf::load_bytes(bytes)?.tensors.keys().eq(from_file.tensors.keys()));
        } else if let Ok(from_file) = tapegrad_io::load(&path)
            && path.extension().is_some_and(|extension| extension != "json")
        {
            assert!(tapegrad_io::save_bytes(&tapegrad_io::load_bytes(bytes)?)? == tapegrad_io::save_bytes(&from_file)?);
            compared += 1;
        }
    }
    assert!(compared > 3);
    assert!(tapegrad_io::load_bytes(b"PK\x03\x04").unwrap_err().to_string().contains("the file in memory: "));
    Ok(())
}
