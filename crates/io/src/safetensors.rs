//! The safetensors format: the length of a JSON header, the header, and the tensors' bytes without gaps.
//!
//! The `safetensors` crate describes one tensor. It would read a whole header without a limit on memory, and write
//! one in a random order, so both are done here.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use ::safetensors::Dtype;
use ::safetensors::tensor::TensorInfo;
use serde_json::{Map, json};
use tapegrad_tensor::{DType, Result, Tree, bail, ensure};

use crate::fault::{damaged, in_part, require};
use crate::input::{Input, MOST_DEPTH, MOST_HEADER_BYTES, byte_count};
use crate::json::{MOST_MEMBERS, Members};
use crate::save::write_elements;
use crate::{MmapStorage, Named, atomic};

const DTYPES: [(DType, Dtype); 14] = [
    (DType::Bool, Dtype::BOOL),
    (DType::U8, Dtype::U8),
    (DType::U16, Dtype::U16),
    (DType::U32, Dtype::U32),
    (DType::I8, Dtype::I8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
    (DType::Complex64, Dtype::C64),
    (DType::Complex128, Dtype::F64),
];
const METADATA: &str = "__metadata__";
/// The format lacks complex128. Such a tensor is stored as pairs of `f64`, with this before its name in the metadata.
const PAIRS: &str = "tapegrad.complex128.";

pub(crate) struct Header {
    pub(crate) metadata: BTreeMap<String, String>,
    /// In the order of the data.
    tensors: Vec<(String, DType, Vec<usize>)>,
}

impl Header {
    pub(crate) fn read(input: &mut Input) -> Result<Self> {
        let (len, broken) = (input.value()?, |error| damaged(format!("its header is damaged: {error}")));
        let json = input.bytes(len)?;
        let mut members = Members::of(&json).map_err(broken)?;
        let mut metadata: BTreeMap<_, _> =
            members.take_object(METADATA).map_err(broken)?.into_iter().flat_map(Members::texts).collect();

        let mut places = Vec::with_capacity(members.0.len());
        for (name, entry) in members.0 {
            let describe = || describe(serde_json::from_str(entry.get()).map_err(broken)?);
            let (place, mut dtype, mut shape) = describe().map_err(|error| in_part(&name, error))?;
            if metadata.remove(&format!("{PAIRS}{name}")).is_some() && dtype == DType::F64 {
                dtype = shape.pop_if(|last| *last == 2).map_or(dtype, |_| DType::Complex128);
            }
            places.push((place, (name, dtype, shape)));
        }
        places.sort_unstable_by_key(|&(place, _)| place);
        let mut end = 0;
        for ((start, next), (name, ..)) in &places {
            require!(*start == end, "its header is damaged: {name:?} starts at byte {start}, and not at {end}");
            end = *next;
        }
        input.expect(end as u64)?;
        require!(input.left() == end as u64, "more bytes follow the end of its data");
        Ok(Self { metadata, tensors: places.into_iter().map(|(_, tensor)| tensor).collect() })
    }
}

/// Where a tensor's bytes start and end, its dtype and its shape.
fn describe(info: TensorInfo) -> Result<((usize, usize), DType, Vec<usize>)> {
    let Some(&(dtype, _)) = DTYPES.iter().find(|pair| pair.1 == info.dtype) else {
        bail!(Format, "", "it has the dtype {}, which tapegrad lacks", info.dtype);
    };
    let (len, (start, end)) = (byte_count(dtype, &info.shape)?, info.data_offsets);
    require!(end.checked_sub(start) == Some(len), "it takes {len} bytes, but is given those from {start} to {end}");
    Ok((info.data_offsets, dtype, info.shape))
}

/// Takes the tensors from `mapped`, the same file, if it is given.
pub(crate) fn read(input: &mut Input, mapped: Option<&MmapStorage>) -> Result<Named> {
    let (header, mut offset) = (Header::read(input)?, input.position as usize);
    let read_one = |(name, dtype, shape): (String, DType, Vec<usize>)| {
        let array = match mapped {
            Some(storage) => storage.array(offset, dtype, &shape),
            None => input.array(dtype, &shape),
        };
        let array = array.map_err(|error| in_part(&name, error))?;
        offset += array.bytes().len();
        Ok((name, array.into()))
    };
    header.tensors.into_iter().map(read_one).collect()
}

pub(crate) fn write(path: &Path, tree: &Tree, metadata: &BTreeMap<String, String>) -> Result<()> {
    // With the widest elements first, every tensor is aligned for mapping.
    let mut tensors: Vec<_> = tree.iter().collect();
    tensors.sort_by_key(|(_, tensor)| Reverse(tensor.element_size()));
    let (mut header, mut metadata, mut end) = (Map::new(), metadata.clone(), 0usize);
    for &(name, tensor) in &tensors {
        ensure!(name != METADATA, Argument, "", "the format reserves the name {METADATA}");
        ensure!(name.matches('.').count() <= MOST_DEPTH, Argument, "", "{name:?} is nested over {MOST_DEPTH} deep");
        let Some((_, dtype)) = DTYPES.iter().find(|pair| pair.0 == tensor.dtype()) else {
            bail!(DType, "", "{name:?} has the dtype {}, which the format lacks", tensor.dtype());
        };
        let (mut shape, start) = (tensor.shape().to_vec(), end);
        if tensor.dtype() == DType::Complex128 {
            shape.push(2);
            metadata.insert(format!("{PAIRS}{name}"), "pairs".into());
        }
        end = end.saturating_add(tensor.numel().saturating_mul(tensor.element_size()));
        header.insert(name.into(), json!({ "data_offsets": [start, end], "dtype": dtype, "shape": shape }));
    }
    if !metadata.is_empty() {
        header.insert(METADATA.into(), json!(metadata));
    }
    let members = header.len().max(metadata.len());
    let mut header = serde_json::Value::from(header).to_string().into_bytes();
    header.resize(header.len().next_multiple_of(16) + 8, b' ');
    let len = header.len() as u64;
    ensure!(
        len <= MOST_HEADER_BYTES && members <= MOST_MEMBERS,
        Argument,
        "",
        "the header would have {members} entries in {len} bytes, over the limit: save in shards"
    );
    atomic::replace(path, |out| {
        out.write_all(&len.to_le_bytes())?;
        out.write_all(&header)?;
        tensors.iter().try_for_each(|(_, tensor)| write_elements(out, tensor))
    })
}
