//! Reading one GGUF file, which may be a part of a model.

use std::collections::BTreeMap;
use std::string::FromUtf8Error;

use tapegrad_tensor::{DType, QTensor, Result, Tensor};

use super::metadata::Header;
use super::{DEFAULT_ALIGNMENT, GgufValue, TYPES, Type, stated_alignment};
use crate::LoadOptions;
use crate::entry::{Entries, Entry, Unsupported};
use crate::fault::{in_part, require};
use crate::input::{Input, byte_count};
use crate::limits::MOST_DIMS;

/// The fewest bytes that a key or a tensor takes in a header.
const LEAST_ENTRY_BYTES: u64 = 13;
/// The memory that a key or a tensor is counted as, beside its name and its values.
const ENTRY_MEMORY: usize = 512;

pub(super) enum Stored {
    Blocks(QTensor),
    Plain(Tensor),
}

/// A file whose header has been read.
pub(super) struct Part {
    input: Input,
    pub(super) metadata: BTreeMap<String, GgufValue>,
    /// The keys that are not UTF-8, as nearly as they can be spelled.
    odd_keys: Vec<String>,
    /// In the order of the data.
    tensors: Vec<TensorInfo>,
}

struct TensorInfo {
    name: Result<String, FromUtf8Error>,
    shape: Vec<usize>,
    /// GGML's number for the type.
    code: u32,
    /// Counted from the start of the data.
    offset: u64,
}

impl Part {
    pub(super) fn open(mut input: Input) -> Result<Self> {
        require!(input.value::<[u8; 4]>()? == *b"GGUF", "it is not a GGUF file");
        let version = input.value::<u32>()?;
        require!(matches!(version, 2 | 3), "it has version {version}; little-endian versions 2 and 3 are read");
        let [tensor_count, key_count] = input.value::<[u64; 2]>()?;
        let header = &mut Header::new(&mut input);
        header.reserve(key_count.saturating_add(tensor_count), LEAST_ENTRY_BYTES, ENTRY_MEMORY)?;

        let mut metadata = BTreeMap::new();
        let mut odd_keys = Vec::new();
        for _ in 0..key_count {
            let key = String::from_utf8(header.read()?);
            let code = header.read()?;
            let value = GgufValue::read(header, code).map_err(|error| in_part(&spell(&key), error))?;
            match key {
                Ok(key) => _ = metadata.insert(key, value),
                Err(_) => odd_keys.push(spell(&key)),
            }
        }
        let mut tensors = (0..tensor_count).map(|_| TensorInfo::read(header)).collect::<Result<Vec<_>>>()?;
        tensors.sort_by_key(|tensor| (tensor.offset, !tensor.shape.contains(&0)));
        Ok(Self { input, metadata, odd_keys, tensors })
    }

    pub(super) fn tensor_count(&self) -> u64 {
        self.tensors.len() as u64
    }

    /// Reads the wanted tensors. `model_alignment` is the one that the model's first part states.
    pub(super) fn read_entries(
        &mut self,
        model_alignment: Option<u64>,
        options: &LoadOptions,
    ) -> Result<Entries<Stored>> {
        let not_text = || Err(Unsupported("its name is not UTF-8".into()));
        let odd_keys = self.odd_keys.iter().filter(|key| !options.excludes(key));
        let mut entries: Entries<Stored> = odd_keys.map(|key| (key.clone(), not_text())).collect();

        let data = self.find_data(model_alignment)?;
        for tensor in &self.tensors {
            let name = spell(&tensor.name);
            if options.wants(&name) {
                let entry = if tensor.name.is_ok() { tensor.read_data(&mut self.input, data) } else { Ok(not_text()) };
                let entry = entry.map_err(|error| in_part(&name, error))?;
                entries.push((name, entry));
            }
        }
        Ok(entries)
    }

    /// Where the data starts, while the input is at the end of the header.
    ///
    /// A later part states no alignment. llama.cpp then uses the default, but the `gguf` package uses the first
    /// part's. Both end a file with its last tensor and that one's padding, so the length tells which it was.
    fn find_data(&self, model_alignment: Option<u64>) -> Result<u64> {
        let start_at = |alignment| self.input.position.next_multiple_of(alignment);
        let explains_length = |&alignment: &u64| {
            let size =
                self.tensors.last().and_then(TensorInfo::end).and_then(|end| end.checked_next_multiple_of(alignment));
            size.is_some_and(|size| start_at(alignment).saturating_add(size) == self.input.len)
        };
        let alignment = match (stated_alignment(&self.metadata)?, model_alignment) {
            (Some(alignment), _) => alignment,
            (None, Some(alignment)) if explains_length(&alignment) => alignment,
            (None, _) => DEFAULT_ALIGNMENT,
        };
        Ok(start_at(alignment))
    }
}

impl TensorInfo {
    fn read(header: &mut Header<'_>) -> Result<Self> {
        let name = String::from_utf8(header.read()?);
        let rank = header.read::<u32>()?;
        require!(rank as usize <= MOST_DIMS, "{:?} has {rank} dimensions, and the limit is {MOST_DIMS}", spell(&name));
        let sizes = header.list::<u64>(rank.into(), 0)?;
        let shape = sizes.into_iter().rev().map(|size| size.try_into().unwrap_or(usize::MAX)).collect();
        Ok(Self { name, shape, code: header.read()?, offset: header.read()? })
    }

    fn kind(&self) -> Option<Type> {
        TYPES.iter().find(|pair| pair.0 == self.code).map(|pair| pair.1)
    }

    /// The dtype and the shape of the array that holds it. Blocks are held as bytes.
    fn array_type(&self, kind: Type) -> Result<(DType, Vec<usize>)> {
        let mut shape = self.shape.clone();
        let format = match kind {
            Type::Plain(dtype) => return Ok((dtype, shape)),
            Type::Blocks(format) => format,
        };
        byte_count(DType::F32, &shape)?;
        let last = shape.pop().unwrap_or(1);
        require!(last.is_multiple_of(format.block_len()), "its rows of {last} are not whole {format} blocks");
        shape.push((last / format.block_len()).saturating_mul(format.block_bytes()));
        Ok((DType::U8, shape))
    }

    /// Where it ends, counted like the offset, if its type is known.
    fn end(&self) -> Option<u64> {
        let (dtype, shape) = self.array_type(self.kind()?).ok()?;
        self.offset.checked_add(byte_count(dtype, &shape).ok()? as u64)
    }

    fn read_data(&self, input: &mut Input, data: u64) -> Result<Entry<Stored>> {
        let Some(kind) = self.kind() else {
            return Ok(Err(Unsupported(format!("it has GGML's type {}, which tapegrad lacks", self.code))));
        };
        let start = data.saturating_add(self.offset);
        // Otherwise a small file could name the same bytes without end.
        require!(start >= input.position, "it overlaps another tensor");
        input.seek(start)?;
        let (dtype, shape) = self.array_type(kind)?;
        let tensor = Tensor::from(input.array(dtype, &shape)?);
        Ok(Ok(match kind {
            Type::Plain(_) => Stored::Plain(tensor),
            Type::Blocks(format) => Stored::Blocks(QTensor::from_blocks(tensor, format)?),
        }))
    }
}

fn spell(name: &Result<String, FromUtf8Error>) -> String {
    name.clone().unwrap_or_else(|invalid| String::from_utf8_lossy(invalid.as_bytes()).into_owned())
}
