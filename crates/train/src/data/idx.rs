//! IDX, the format of MNIST: two zeros, a type, a rank, the sizes and the elements, all big-endian.

use std::path::Path;

use tapegrad_io::about_file;
use tapegrad_tensor::seam::kernels::Array;
use tapegrad_tensor::{DType, Result, Tensor, bail, ensure};

use super::source::read_unpacked;

/// Reads an IDX file, gzipped or not, in its own dtype.
#[track_caller]
pub fn load_idx(path: impl AsRef<Path>) -> Result<Tensor> {
    about_file("load_idx", path.as_ref(), || parse(&read_unpacked(path.as_ref())?))
}

fn parse(bytes: &[u8]) -> Result<Tensor> {
    let dtype = match bytes {
        [0, 0, 0x08, ..] => DType::U8,
        [0, 0, 0x09, ..] => DType::I8,
        [0, 0, 0x0b, ..] => DType::I16,
        [0, 0, 0x0c, ..] => DType::I32,
        [0, 0, 0x0d, ..] => DType::F32,
        [0, 0, 0x0e, ..] => DType::F64,
        [] => bail!(Format, "", "it is empty"),
        _ => bail!(Format, "", "it is not an IDX file, or its start is damaged"),
    };
    let Some((header, data)) = bytes.get(3).and_then(|&rank| bytes.split_at_checked(4 + 4 * usize::from(rank))) else {
        bail!(Format, "", "it is cut short within its header");
    };
    let shape: Vec<usize> = header[4..].as_chunks().0.iter().map(|&size| u32::from_be_bytes(size) as usize).collect();
    ensure!(shape.len() <= 64, Format, "", "it has {} dimensions, and the limit is 64", shape.len());
    let needed = shape.iter().fold(dtype.size(), |count, &size| count.saturating_mul(size));
    let held = data.len();
    ensure!(
        needed == held,
        Format,
        "",
        "it is cut short or damaged: {dtype} {shape:?} takes {needed} bytes, but it has {held}"
    );
    let mut array = Array::empty(dtype, &shape)?;
    array.bytes_mut().copy_from_slice(data);
    if dtype.size() > 1 {
        array.bytes_mut().chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    Ok(array.into())
}
