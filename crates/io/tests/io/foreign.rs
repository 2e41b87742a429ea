use std::fs;

use tapegrad_io::{load, load_mapped, load_npy};
use tapegrad_tensor::{Complex, DType, Result};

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
    let cases = [
        ("module.pt", "torch.nn.modules.linear.Linear"),
        ("sparse.pt", "sparse"),
        ("objects.npy", "|O"),
        ("blocks.gguf", "Gguf::load"),
    ];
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
