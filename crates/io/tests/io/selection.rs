//! Reading some of a file's entries, and naming those that cannot be held.

use std::collections::BTreeMap;
use std::fs;

use tapegrad_io::{Gguf, Reader, load, load_mapped_with, load_partial, load_partial_with, load_with, save_with};
use tapegrad_tensor::{ErrorKind, Result, Tensor, tree};

use crate::{assert_leaf, fixture};

const IN_PYTORCH: &[(&str, &str)] = &[
    ("odd.1", "two tensors"),
    ("odd.float4", "float4_e2m1fn_x2"),
    ("odd.huge", "9223372036854775808"),
    ("odd.lazy", "uninitialized"),
    ("odd.meta", "meta tensor"),
    ("odd.nested", "nested tensor"),
    ("odd.quantized", "quantized"),
    ("odd.sparse", "sparse"),
    ("odd.storage", "bare storage"),
];

/// Each file holds `a` and `z.w`, and these entries that are left out, each for a reason with these words.
const FILES: [(&str, &[(&str, &str)]); 4] = [
    ("unsupported.pt", IN_PYTORCH),
    ("unsupported.bin", IN_PYTORCH),
    ("unsupported.safetensors", &[("odd.float4", "F4"), ("odd.huge", "does not fit")]),
    ("unsupported.npz", &[("odd.huge", "does not fit"), ("odd.names", "<U3"), ("odd.records", "records")]),
];

#[track_caller]
fn assert_left_out(report: &BTreeMap<String, String>, expected: &[(&str, &str)]) {
    assert_eq!(report.len(), expected.len(), "{report:?}");
    for &(name, reason) in expected {
        assert!(report[name].contains(reason), "{report:?}");
    }
}

#[test]
fn the_error_names_each_entry_that_cannot_be_held_and_the_way_to_the_rest() {
    for (file, left_out) in FILES {
        let error = load(fixture(file)).unwrap_err();
        assert!(left_out.iter().all(|(name, _)| error.message().contains(name)), "{error}");
        assert!(error.message().contains("`load_with`") && error.message().contains("`load_partial`"), "{error}");
    }
}

#[test]
fn a_partial_load_gives_the_rest_and_a_report() -> Result<()> {
    for (file, left_out) in FILES {
        let partial = load_partial(fixture(file))?;
        assert_left_out(&partial.left_out, left_out);
        assert_eq!(partial.loaded.len(), 2);
        assert_leaf(&partial.loaded, "a", &[2], &[1.0, 2.0])?;
        assert_leaf(&partial.loaded, "z.w", &[2], &[1.0, 2.0])?;
        let huge = load_partial_with(fixture(file), |o| o.select(["odd.huge"]))?;
        assert_left_out(&huge.left_out, &[("odd.huge", "does not fit")]);
    }
    Ok(())
}

#[test]
#[allow(unsafe_code)]
fn entries_are_selected_and_excluded_by_their_paths() -> Result<()> {
    for (file, _) in FILES {
        let path = &fixture(file);
        assert!(load_with(path, |o| o.exclude(["odd"]))?.paths().eq(["a", "z.w"]));
        assert!(load_with(path, |o| o.select(["z"]))?.paths().eq(["z.w"]));
        assert!(load_with(path, |o| o.select(["a", "z"]).exclude(["z.w", "z"]))?.paths().eq(["a"]));
        assert_leaf(&load_with(path, |o| o.select(["z.w"]))?, "z.w", &[2], &[1.0, 2.0])?;
        // SAFETY: nothing writes to the fixtures.
        assert_leaf(&unsafe { load_mapped_with(path, |o| o.select(["z"])) }?, "z.w", &[2], &[1.0, 2.0])?;
        // A path matches whole keys, and not the start of one.
        let error = load_with(path, |o| o.select(["a", "od"])).unwrap_err();
        assert!(error.kind() == ErrorKind::Index && error.message().contains("\"od\""), "{error}");
    }
    Ok(())
}

#[test]
fn gguf_files_have_the_same_choices() -> Result<()> {
    let path = &fixture("unsupported.gguf");
    let error = Gguf::load(path).unwrap_err();
    assert!(error.message().contains("odd.iq") && error.message().contains("`Gguf::load_partial`"), "{error}");
    let partial = Gguf::load_partial(path)?;
    assert_left_out(&partial.left_out, &[("odd.iq", "type 20")]);
    for file in [partial.loaded, Gguf::load_with(path, |o| o.exclude(["odd"]))?] {
        assert!(file.tensors.keys().eq(["a", "z.w"]));
        assert_eq!(file.tensors["z.w"].dequantize()?.to_vec::<f32>()?, [1.0, 2.0]);
    }
    Ok(())
}

#[test]
fn only_the_shards_of_selected_tensors_are_needed() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let tree = tree! { a: Tensor::zeros([2])?, b: Tensor::ones([2])? };
    save_with(folder.path().join("model.safetensors.index.json"), &tree, |o| o.max_shard_bytes(8))?;
    fs::remove_file(folder.path().join("model-00001-of-00002.safetensors"))?;
    assert!(load_partial(&folder).unwrap_err().message().contains("model-00001-of-00002"));
    assert_leaf(&load_with(&folder, |o| o.select(["b"]))?, "b", &[2], &[1.0, 1.0])
}

#[test]
fn a_reader_gives_singly_what_load_gives_at_once() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let index = folder.path().join("model.safetensors.index.json");
    let tensors = tree! { a: Tensor::arange(12)?.reshape([4, 3])?, b: Tensor::arange(5)?, c: Tensor::new(1.5)? };
    save_with(&index, &tensors, |o| o.max_shard_bytes(50))?;
    for path in [index, fixture("widened.safetensors"), fixture("layers.pt")] {
        let whole = load(&path)?;
        let mut reader = Reader::open(&path)?;
        assert_eq!(reader.names().count(), whole.len());
        for (name, tensor) in whole.iter() {
            let is_same = |a: Tensor, b: Tensor| a.allclose_with(b, |o| o.rtol(0).atol(0).equal_nan(true));
            assert!(reader.shape(name)? == tensor.shape() && is_same(reader.read(name)?, tensor.clone())?);
            if let [rows @ (2..), ..] = *tensor.shape() {
                assert!(is_same(reader.read_rows(name, 1..rows)?, tensor.slice(0, 1..)?)?);
            }
            assert_eq!(reader.read_rows(name, 0..1 << 40).unwrap_err().kind(), ErrorKind::Index);
        }
        assert!(reader.read("absent").unwrap_err().to_string().contains("absent"));
    }
    Ok(())
}
