//! The files of `torch.save`: a pickle whose tensors are views of storages that lie beside it.

mod pickle;
mod search;

use std::collections::HashMap;
use std::io::Read;

use tapegrad_tensor::seam::kernels::{Array, Layout};
use tapegrad_tensor::{DType, Result, bail};

use self::pickle::Pickle;
use self::search::{Found, find_tensors};
use crate::Named;
use crate::archive::Archive;
use crate::fault::{damaged, in_part, require};
use crate::input::{Input, MOST_HEADER_BYTES, byte_count, swap_bytes};

/// Fails if a tensor of this many bytes is out of proportion to the file.
type SizeCheck<'a> = &'a dyn Fn(u64) -> Result<()>;

/// The format since PyTorch 1.6. `root` is the archive's one folder.
pub(crate) fn read_zip(archive: &mut Archive, root: &str, check_size: SizeCheck<'_>) -> Result<Named> {
    let has = |name: &str| archive.names.contains(&format!("{root}{name}"));
    require!(!has("constants.pkl"), "it is a TorchScript program; save its state dict instead");
    let states_order = has("byteorder");
    let mut entry = |name: &str| archive.read(&format!("{root}{name}"), |input| input.bytes(input.len));
    let is_big_endian = states_order && entry("byteorder")? == b"big";
    let bytes = entry("data.pkl")?;
    let tensors = find_tensors(&Pickle::read(&mut &bytes[..])?)?;

    let mut storages = HashMap::new();
    for Found { storage, dtype, .. } in &tensors {
        if !storages.contains_key(storage.key) {
            let read = |input: &mut Input<&mut dyn Read>| input.array(*dtype, &[input.len as usize / dtype.size()]);
            let mut array = archive.read(&format!("{root}data/{}", storage.key), read)?;
            if is_big_endian {
                swap_bytes(&mut array, *dtype);
            }
            storages.insert(storage.key, array);
        }
    }
    take_views(tensors, &storages, check_size)
}

/// The older format: pickles of a mark, a version, the machine, the object and the storages' keys, and then each
/// storage after its length.
pub(crate) fn read_legacy(input: &mut Input, check_size: SizeCheck<'_>) -> Result<Named> {
    const MARK: [u8; 12] = *b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    let bytes = input.bytes(input.len.min(MOST_HEADER_BYTES))?;
    let is_marked = bytes.windows(MARK.len()).take(16).any(|window| window == MARK);
    require!(is_marked, "it is a pickle that `torch.save` did not write, or its start is damaged");
    let mut rest = &bytes[..];
    for _ in 0..3 {
        Pickle::read(&mut rest)?;
    }
    let tensors = find_tensors(&Pickle::read(&mut rest)?)?;
    let keys = Pickle::read(&mut rest)?;
    input.seek((bytes.len() - rest.len()) as u64)?;

    let dtypes: HashMap<&str, [DType; 2]> =
        tensors.iter().map(|found| (found.storage.key, [found.storage.dtype, found.dtype])).collect();
    let mut storages = HashMap::new();
    for &key in keys.list(keys.root).unwrap_or_default() {
        let Some((&key, &[counted, dtype])) = keys.text(key).and_then(|key| dtypes.get_key_value(key)) else {
            bail!(Format, "", "it lists a storage that no tensor uses");
        };
        let bytes = byte_count(counted, &[input.value::<u64>()?.try_into().unwrap_or(usize::MAX)])?;
        storages.insert(key, input.array(dtype, &[bytes / dtype.size()])?);
    }
    take_views(tensors, &storages, check_size)
}

fn take_views(tensors: Vec<Found<'_>>, storages: &HashMap<&str, Array>, check_size: SizeCheck<'_>) -> Result<Named> {
    let view = |found: &Found<'_>| {
        let (Layout { shape, strides, offset }, dtype) = (&found.layout, found.dtype);
        let storage = storages.get(found.storage.key).filter(|storage| storage.dtype == dtype);
        let storage = storage.ok_or_else(|| damaged("its storage is missing, or has another dtype"))?;
        // A zero stride lets a small storage stand for any size.
        check_size(byte_count(dtype, shape)? as u64)?;
        if shape.contains(&0) {
            return Ok(Array::empty(dtype, shape)?);
        }
        // The stride of a dimension of size 1 may be anything, even enough to overflow a kernel's sums.
        let strides = shape.iter().zip(strides).map(|(&size, &stride)| if size == 1 { 1 } else { stride }).collect();
        let layout = Layout { shape: shape.clone(), strides, offset: *offset };
        let reach = shape.iter().zip(&layout.strides).map(|(size, &stride)| (size - 1).saturating_mul(stride));
        let (last, len) = (reach.fold(*offset, usize::saturating_add), storage.numel());
        require!(last < len, "it reaches element {last} of a storage of {len}");
        Ok(storage.view(layout))
    };
    let name_view = |found: Found<'_>| match view(&found) {
        Ok(array) => Ok((found.name, array.into())),
        Err(error) => Err(in_part(&found.name, error)),
    };
    tensors.into_iter().map(name_view).collect()
}
