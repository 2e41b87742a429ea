use std::fs;

use tapegrad_io::{load, load_mapped, load_npy};
use tapegrad_tensor::{Complex, DType, Result, Tensor};

use crate::{assert_leaf, fixture, safetensors};

const COUNTING: [f64; 6] = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0];

#[test]
fn pytorch_views_and_nested_weights_load_from_every_container() -> Result<()> {
    for name in ["checkpoint.pt", "protocol5.pth", "legacy.bin"] {
        let tree = load(fixture(name))?;
        assert_leaf(&tree, "model.weight", &[1, 2], &[1.0, 2.0])?;
        assert_leaf(&tree, "views.transposed", &[3, 2], &[0.0, 3.0, 1.0, 4.0, 2.0, 5.0])?;
        assert_leaf(&tree, "views.first", &[3], &[0.0, 1.0, 2.0])?;
        assert_leaf(&tree, "views.second", &[2], &[4.0, 5.0])?;
        assert_leaf(&tree, "views.expanded", &[3], &[3.0; 3])?;
        assert_leaf(&tree, "views.scalar", &[], &[5.0])?;
        assert_leaf(&tree, "views.empty", &[0, 4], &[])?;
        assert_leaf(&tree, "listed.0", &[1], &[3.0])?;
        assert_leaf(&tree, "listed.1.7", &[1, 2], &[1.0, 2.0])?;
        assert_eq!(tree.len(), 10);
    }
    Ok(())
}

#[test]
fn every_pytorch_dtype_loads() -> Result<()> {
    let tensors = load(fixture("dtypes.pt"))?;
    assert!(DType::ALL.iter().all(|&dtype| tensors.iter().any(|(_, tensor)| tensor.dtype() == dtype)));
    for (name, tensor) in tensors {
        assert_eq!(tensor.to_vec::<Complex<f64>>()?, [0.0, 1.0, 1.0].map(Complex::from), "{name}");
    }
    Ok(())
}

#[test]
fn what_cannot_be_represented_is_refused_by_name() {
    let cases = [("sparse.pt", "sparse"), ("objects.npy", "|O"), ("blocks.gguf", "Gguf::load")];
    for (name, cause) in cases {
        let error = load(fixture(name)).unwrap_err();
        assert!(error.message().split_once(name).unwrap().1.contains(cause), "{error}");
    }
}

#[test]
fn numpy_arrays_load_in_any_order_of_bytes_and_elements() -> Result<()> {
    let tensor = load_npy(fixture("fortran_big_endian.npy"))?;
    assert_eq!((tensor.dtype(), tensor.shape(), tensor.to_vec()?), (DType::F64, &[2, 3][..], COUNTING.to_vec()));
    let tree = load(fixture("arrays.npz"))?;
    for name in ["plain", "fortran", "big_endian"] {
        assert_leaf(&tree, name, &[2, 3], &COUNTING)?;
    }
    assert_eq!(tree.leaf("complex")?.to_vec::<Complex<f64>>()?, COUNTING.map(|value| Complex::new(0.0, value)));
    assert_leaf(&tree, "scalar", &[], &[1.0])
}

#[test]
#[allow(unsafe_code)]
fn any_byte_but_zero_is_true() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, safetensors(r#"{"mask":{"dtype":"BOOL","shape":[4],"data_offsets":[0,4]}}"#, &[255, 0, 0, 2]))?;
    // SAFETY: nothing else knows the file.
    let mapped = unsafe { load_mapped(&file) }?;
    for tree in [load(&file)?, mapped, load(fixture("arrays.npz"))?, load(fixture("objects/zip2.pt"))?] {
        let mask = tree.leaf("mask")?;
        assert_eq!((mask.dtype(), mask.view_dtype(DType::U8)?.to_vec::<u8>()?), (DType::Bool, vec![1, 0, 0, 1]));
    }
    Ok(())
}

#[test]
#[allow(unsafe_code)]
fn dtypes_that_we_lack_are_converted_to_exactly_pytorchs_values() -> Result<()> {
    let pickled = load(fixture("widened.pt"))?;
    let path = fixture("widened.safetensors");
    // SAFETY: nothing writes to the fixtures.
    let mapped = unsafe { load_mapped(&path) }?;
    for (tree, count) in [(pickled.subtree("stored")?, 9), (load(&path)?, 6), (mapped, 6)] {
        assert_eq!(tree.len(), count);
        for (name, tensor) in tree {
            let expected = pickled.leaf(&format!("values.{name}"))?;
            // As text, NaNs are equal and the two zeros differ.
            let exactly = |tensor: &Tensor| tensor.to_scalars().map(|values| format!("{values:?}"));
            assert_eq!((tensor.dtype(), exactly(&tensor)?), (expected.dtype(), exactly(expected)?), "{name}");
        }
    }
    Ok(())
}

#[test]
#[allow(unsafe_code)]
fn a_safetensors_header_may_have_any_length() -> Result<()> {
    let folder = tempfile::tempdir()?;
    // These lengths start the file with `{` and with a pickle's mark.
    for len in [61, 123, 0x280] {
        let (path, header) =
            (folder.path().join(len.to_string()), r#"{"x":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}"#);
        fs::write(&path, safetensors(&format!("{header:len$}"), bytemuck::cast_slice(&[1.5f32, -2.0])))?;
        assert_leaf(&load(&path)?, "x", &[2], &[1.5, -2.0])?;
        // SAFETY: nothing else knows the file.
        assert_leaf(&unsafe { load_mapped(&path) }?, "x", &[2], &[1.5, -2.0])?;
    }
    Ok(())
}
