use std::fs;
use std::path::Path;

use tapegrad_io::{Gguf, load, load_with, save};
use tapegrad_tensor::{ErrorKind, Result};

use crate::{PICKLED_TENSOR, fixture, safetensors, torch_file, zipped};

/// Loads `bytes` and reads every element.
fn try_load(folder: &Path, bytes: &[u8]) -> Result<()> {
    let path = folder.join("suspect");
    fs::write(&path, bytes)?;
    if bytes.starts_with(b"GGUF") {
        return Gguf::load(path)?.tensors.values().try_for_each(|tensor| tensor.dequantize().map(drop));
    }
    load(path)?.map(|tensor| tensor.copy()).map(drop)
}

#[track_caller]
fn assert_refused(bytes: &[u8], cause: &str) {
    let error = try_load(tempfile::tempdir().unwrap().path(), bytes).unwrap_err();
    assert!(error.message().contains("suspect: ") && error.message().contains(cause), "{error}");
    assert_eq!(error.kind(), ErrorKind::Format, "{error}");
}

fn samples(folder: &Path) -> Result<Vec<Vec<u8>>> {
    let saved = folder.join("saved");
    save(&saved, &load(fixture("dtypes.pt"))?)?;
    let paths = ["checkpoint.pt", "legacy.bin", "arrays.npz", "fortran_big_endian.npy", "blocks.gguf"].map(fixture);
    paths.iter().chain([&saved]).map(|path| Ok(fs::read(path)?)).collect()
}

#[test]
fn a_truncated_file_is_an_error_that_names_it() -> Result<()> {
    for bytes in samples(tempfile::tempdir()?.path())? {
        // GGUF ends in up to 31 bytes of padding.
        let end = bytes.len() - if bytes.starts_with(b"GGUF") { 32 } else { 1 };
        (0..end).step_by(end / 40).chain([end]).for_each(|len| assert_refused(&bytes[..len], ""));
    }
    Ok(())
}

#[test]
fn claims_beyond_the_file_are_refused() {
    let header = r#"{"x":{"dtype":"U8","shape":[1000000000000],"data_offsets":[0,1000000000000]}}"#;
    assert_refused(&safetensors(header, &[0]), "1000000000000 more bytes");
    assert_refused(b"\xff\xff\xff\xff\xff\xff\xff\x7f{}", "more bytes are needed");
    for (shape, cause) in [("1000000,1000000", "more bytes"), ("4294967296,4294967296", "too large")] {
        let header = format!("{{'descr':'<f4','fortran_order':False,'shape':({shape})}}");
        assert_refused(&[b"\x93NUMPY\x01\0", &[header.len() as u8, 0][..], header.as_bytes()].concat(), cause);
    }
    assert_refused(&[&b"GGUF\x03\0\0\0"[..], &[0x7f; 16]].concat(), "more bytes");
}

#[test]
fn a_view_must_lie_within_its_storage() -> Result<()> {
    let bytes = fs::read(fixture("legacy.bin"))?;
    let shape = bytes.windows(5).position(|window| window == b"K\x03K\x02\x86").unwrap();
    assert_refused(&[&bytes[..shape], b"K\x04", &bytes[shape + 2..]].concat(), "element 6 of a storage of 6");
    assert_refused(&[&bytes[..shape], b"J\xff\xff\xff\x7f", &bytes[shape + 2..]].concat(), "would unpack");
    Ok(())
}

#[test]
fn a_bomb_is_refused_by_its_declared_size_and_cannot_exceed_it() -> Result<()> {
    let with_size = |size: u32| {
        let mut bytes =
            zipped(&[("x.npy", &[fs::read(fixture("fortran_big_endian.npy")).unwrap(), vec![0; 9999]].concat())]);
        let directory = bytes.windows(4).rposition(|window| window == b"PK\x01\x02").unwrap();
        bytes[directory + 24..][..4].copy_from_slice(&size.to_le_bytes());
        bytes
    };
    assert_refused(&with_size(1 << 31), "max_expansion");
    assert_refused(&with_size(150), "x.npy");

    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, with_size(1 << 31))?;
    assert!(!load_with(&file, |o| o.max_expansion(1e9)).unwrap_err().message().contains("max_expansion"));
    Ok(())
}

#[test]
fn shards_share_one_limit_on_what_they_unpack_to() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let array = fs::read(fixture("fortran_big_endian.npy"))?;
    fs::write(folder.path().join("a"), zipped(&[("x.npy", &array)]))?;
    // Alone, this one is just within the limit.
    let mut bomb = zipped(&[("y.npy", &array)]);
    let directory = bomb.windows(4).rposition(|window| window == b"PK\x01\x02").unwrap();
    bomb[directory + 24..][..4].copy_from_slice(&(1u32 << 30).to_le_bytes());
    fs::write(folder.path().join("b"), bomb)?;
    let refusal = |index: &str| try_load(folder.path(), index.as_bytes()).unwrap_err();
    assert!(!refusal(r#"{"weight_map":{"y":"b"}}"#).message().contains("would unpack"));
    assert!(refusal(r#"{"weight_map":{"x":"a","y":"b"}}"#).message().contains("would unpack"));
    Ok(())
}

#[test]
fn a_changed_element_fails_the_checksum() -> Result<()> {
    for name in ["checkpoint_epoch_0001.pt", "unsupported.npz"] {
        let mut bytes = fs::read(fixture(name))?;
        let elements = bytes.windows(8).position(|window| window == bytemuck::bytes_of(&[1f32, 2.0])).unwrap();
        bytes[elements] ^= 1;
        assert_refused(&bytes, "checksum");
    }
    Ok(())
}

#[test]
fn absurd_nesting_is_refused() {
    assert_refused(&safetensors(&format!("{{\"x\":{}", "[".repeat(100_000)), &[]), "header is damaged");
    let dotted = format!(r#"{{"{}x":{{"dtype":"U8","shape":[0],"data_offsets":[0,0]}}}}"#, "x.".repeat(100_000));
    assert_refused(&safetensors(&dotted, &[]), "nested");
    assert_refused(&torch_file(&[PICKLED_TENSOR, &[0x85; 100_000]]), "nested");
    assert_refused(&torch_file(&[PICKLED_TENSOR, &b"2\x86".repeat(60)]), "expands");
    assert_refused(&torch_file(&[b"]2a"]), "holds no tensor");
    assert_refused(&torch_file(&[b"Nr\xff\xff\xff\x7f"]), "too many values");
    let (counts, list) = ([0u64, 1, 0].map(u64::to_le_bytes), b"\x09\0\0\0\x01\0\0\0\0\0\0\0");
    assert_refused(&[b"GGUF\x03\0\0\0", counts.as_flattened(), &list[..4], &list.repeat(1000)].concat(), "nested");
}

#[test]
fn a_header_that_would_fill_the_memory_is_refused() {
    let members = r#""":0,"#.repeat(1 << 20);
    assert_refused(&safetensors(&format!(r#"{{"__metadata__":{{{members}"":0}}}}"#), &[]), "limit of 1048576 members");
    assert_refused(&[&b"\x93NUMPY\x02\0\0\0\x01\0"[..], &[b' '; 1 << 16]].concat(), "limit is 65535");
    let counts = [0u64, 600_000].map(u64::to_le_bytes);
    assert_refused(&[b"GGUF\x03\0\0\0", counts.as_flattened(), &vec![0; 13 * 600_000]].concat(), "too many values");
}

#[test]
fn tensors_must_fill_the_data_without_gaps_or_overlaps() {
    let entry = |start: u8, end: u8| format!(r#"{{"dtype":"U8","shape":[2],"data_offsets":[{start},{end}]}}"#);
    for (second, cause) in
        [(entry(1, 3), "starts at byte 1"), (entry(3, 5), "starts at byte 3"), (entry(4, 2), "takes 2")]
    {
        assert_refused(&safetensors(&format!(r#"{{"x":{},"y":{second}}}"#, entry(0, 2)), &[0; 4]), cause);
    }
    assert_refused(&safetensors(&format!(r#"{{"x":{},"x":{}}}"#, entry(0, 2), entry(2, 4)), &[0; 4]), "two tensors");
}

#[test]
fn a_pickle_that_would_run_code_is_refused() {
    assert_refused(&torch_file(&[b"cbuiltins\nprint\nU\x02hi\x85R"]), "builtins.print, and no code is run");
}

#[test]
fn an_index_names_only_shards_inside_its_folder() {
    for file in ["../outside", "/outside", "a/../../outside", r"..\\outside", r"\u002e./outside", "", "./"] {
        assert_refused(format!(r#"{{"weight_map":{{"x":"{file}"}}}}"#).as_bytes(), "inside the index's folder");
    }
    assert_refused(br#"{"weight_map":{"x":"suspect"}}"#, "another index");
}
