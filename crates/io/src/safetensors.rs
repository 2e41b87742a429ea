//! The safetensors format: the length of a JSON header, the header, and the tensors' bytes without gaps.
//!
//! The `safetensors` crate names the dtypes. It would read a whole header without a limit on memory, and write
//! one in a random order, so both are done here.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::path::Path;

use ::safetensors::Dtype;
use serde_json::value::RawValue;
use serde_json::{Map, json};
use tapegrad_tensor::{DType, Error, Result, Tree, bail, ensure};

use crate::encoding::Encoding;
use crate::entry::{Entries, Entry, Unsupported};
use crate::fault::{damaged, in_part, require};
use crate::float8::Float8;
use crate::input::{Input, byte_count};
use crate::json::{MOST_MEMBERS, Members};
use crate::limits::{MOST_DEPTH, MOST_HEADER_BYTES};
use crate::save::write_elements;
use crate::{LoadOptions, MmapStorage, atomic};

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
/// The longest description of one tensor, which is far more than the most dimensions need.
const MOST_DESCRIPTION_BYTES: usize = 1 << 16;

pub(crate) struct Header {
    pub(crate) metadata: BTreeMap<String, String>,
    /// In the order of the data.
    pub(crate) tensors: Vec<(String, Description)>,
}

#[derive(Clone)]
pub(crate) struct Description {
    /// Counted from the end of the header.
    pub(crate) bytes: Range<usize>,
    encoding: Entry<Encoding>,
    pub(crate) shape: Vec<usize>,
}

impl Header {
    pub(crate) fn read(input: &mut Input) -> Result<Self> {
        let len = input.value()?;
        let json = input.bytes(len)?;
        let mut members = Members::of(&json).map_err(broken)?;
        let mut metadata: BTreeMap<_, _> =
            members.take_object(METADATA).map_err(broken)?.into_iter().flat_map(Members::texts).collect();

        let mut tensors = Vec::new();
        for (name, json) in members.0 {
            let mut tensor = Description::parse(json).map_err(|error| in_part(&name, error))?;
            let has_pairs = metadata.remove(&format!("{PAIRS}{name}")).is_some();
            if has_pairs && tensor.encoding == Ok(Encoding::Plain(DType::F64)) && tensor.shape.last() == Some(&2) {
                tensor.shape.pop();
                tensor.encoding = Ok(Encoding::Plain(DType::Complex128));
            }
            tensors.push((name, tensor));
        }
        tensors.sort_unstable_by_key(|(_, tensor)| (tensor.bytes.start, tensor.bytes.end));
        let mut end = 0;
        for (name, tensor) in &tensors {
            let start = tensor.bytes.start;
            require!(start == end, "its header is damaged: {name:?} starts at byte {start}, and not at {end}");
            end = tensor.bytes.end;
        }
        input.expect(end as u64)?;
        require!(input.left() == end as u64, "more bytes follow the end of its data");
        Ok(Self { metadata, tensors })
    }
}

impl Description {
    fn parse(json: &RawValue) -> Result<Self> {
        let json = json.get().as_bytes();
        require!(json.len() <= MOST_DESCRIPTION_BYTES, "its description is over {MOST_DESCRIPTION_BYTES} bytes long");
        let fields = Members::of(json).map_err(broken)?;
        let dtype: String = fields.get("dtype").map_err(broken)?;
        let shape: Vec<usize> = fields.get("shape").map_err(broken)?;
        let (start, end): (usize, usize) = fields.get("data_offsets").map_err(broken)?;

        let encoding = fields.get("dtype").ok().and_then(encoding_of).ok_or_else(|| Unsupported::dtype(&dtype));
        if let Ok(encoding) = encoding {
            let len = byte_count(encoding.carrier(), &shape)?;
            require!(
                end.checked_sub(start) == Some(len),
                "it takes {len} bytes, but is given those from {start} to {end}"
            );
        }
        require!(start <= end, "it is given the bytes from {start} to {end}");
        Ok(Self { bytes: start..end, encoding, shape })
    }

    /// The description of some `rows`, which must be among those of its first dimension.
    pub(crate) fn rows(mut self, rows: Range<usize>) -> Self {
        let row_bytes = self.bytes.len() / self.shape[0].max(1);
        self.bytes = self.bytes.start + rows.start * row_bytes..self.bytes.start + rows.end * row_bytes;
        self.shape[0] = rows.len();
        self
    }

    /// `data` is where the header ends.
    pub(crate) fn read(self, input: &mut Input, data: usize, mapped: Option<&MmapStorage>) -> Result<Entry> {
        let encoding = match self.encoding {
            Ok(encoding) => encoding,
            Err(unsupported) => return Ok(Err(unsupported)),
        };
        let start = data + self.bytes.start;
        let stored = match mapped {
            Some(storage) => storage.array(start, encoding.carrier(), &self.shape)?,
            None => input.seek(start as u64).and_then(|()| input.array(encoding.carrier(), &self.shape))?,
        };
        Ok(encoding.decode(stored)?.map(Into::into))
    }
}

fn encoding_of(dtype: Dtype) -> Option<Encoding> {
    Some(match dtype {
        Dtype::U64 => Encoding::U64,
        Dtype::F8_E4M3 => Encoding::Float8(Float8::E4m3fn),
        Dtype::F8_E4M3FNUZ => Encoding::Float8(Float8::E4m3fnuz),
        Dtype::F8_E5M2 => Encoding::Float8(Float8::E5m2),
        Dtype::F8_E5M2FNUZ => Encoding::Float8(Float8::E5m2fnuz),
        Dtype::F8_E8M0 => Encoding::Float8(Float8::E8m0fnu),
        _ => Encoding::Plain(DTYPES.iter().find(|pair| pair.1 == dtype)?.0),
    })
}

fn broken(error: serde_json::Error) -> Error {
    damaged(format!("its header is damaged: {error}"))
}

/// Takes the tensors from `mapped`, the same file, if it is given.
pub(crate) fn read(input: &mut Input, mapped: Option<&MmapStorage>, options: &LoadOptions) -> Result<Entries> {
    let header = Header::read(input)?;
    let data = input.position as usize;
    let read_one = |(name, tensor): (String, Description)| {
        let entry = tensor.read(input, data, mapped).map_err(|error| in_part(&name, error))?;
        Ok((name, entry))
    };
    header.tensors.into_iter().filter(|(name, _)| options.wants(name)).map(read_one).collect()
}

pub(crate) fn write(path: &Path, tree: &Tree, metadata: &BTreeMap<String, String>) -> Result<()> {
    atomic::replace(path, |out| write_to(out, tree, metadata))
}

pub(crate) fn write_to(out: &mut dyn Write, tree: &Tree, metadata: &BTreeMap<String, String>) -> Result<()> {
    // With the widest elements first, every tensor is aligned for mapping.
    let mut tensors: Vec<_> = tree.iter().collect();
    tensors.sort_by_key(|(_, tensor)| Reverse(tensor.element_size()));
    let mut header = Map::new();
    let mut metadata = metadata.clone();
    let mut end = 0usize;
    for &(name, tensor) in &tensors {
        ensure!(name != METADATA, Argument, "", "the format reserves the name {METADATA}");
        ensure!(name.matches('.').count() <= MOST_DEPTH, Argument, "", "{name:?} is nested over {MOST_DEPTH} deep");
        let Some((_, dtype)) = DTYPES.iter().find(|pair| pair.0 == tensor.dtype()) else {
            bail!(DType, "", "{name:?} has the dtype {}, which the format lacks", tensor.dtype());
        };
        let mut shape = tensor.shape().to_vec();
        let start = end;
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
    out.write_all(&len.to_le_bytes())?;
    out.write_all(&header)?;
    tensors.iter().try_for_each(|(_, tensor)| write_elements(out, tensor))
}
