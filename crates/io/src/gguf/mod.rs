//! GGUF: typed metadata, a list of tensors, and then their aligned bytes.

mod metadata;

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::path::Path;

use tapegrad_tensor::{DType, QFormat, QTensor, Result, Tensor, bail, ensure};

use self::metadata::{Field, Header};
pub use self::metadata::{GgufArray, GgufValue};
use crate::fault::{damaged, in_part, require};
use crate::input::{Input, MOST_DIMS, byte_count};
use crate::save::write_elements;
use crate::{about_file, atomic};

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Blocks(QFormat),
    Plain(DType),
}

/// The memory that a key or a tensor is counted as, beside its name and its values.
const ENTRY_BYTES: usize = 640;

/// GGML's numbers for its types.
const TYPES: [(u32, Type); 20] = [
    (0, Type::Blocks(QFormat::F32)),
    (1, Type::Blocks(QFormat::F16)),
    (2, Type::Blocks(QFormat::Q4_0)),
    (3, Type::Blocks(QFormat::Q4_1)),
    (6, Type::Blocks(QFormat::Q5_0)),
    (7, Type::Blocks(QFormat::Q5_1)),
    (8, Type::Blocks(QFormat::Q8_0)),
    (9, Type::Blocks(QFormat::Q8_1)),
    (10, Type::Blocks(QFormat::Q2K)),
    (11, Type::Blocks(QFormat::Q3K)),
    (12, Type::Blocks(QFormat::Q4K)),
    (13, Type::Blocks(QFormat::Q5K)),
    (14, Type::Blocks(QFormat::Q6K)),
    (15, Type::Blocks(QFormat::Q8K)),
    (24, Type::Plain(DType::I8)),
    (25, Type::Plain(DType::I16)),
    (26, Type::Plain(DType::I32)),
    (27, Type::Plain(DType::I64)),
    (28, Type::Plain(DType::F64)),
    (30, Type::Plain(DType::BF16)),
];

/// The contents of a GGUF file. Start from `Gguf::default()` to write one.
///
/// Shapes are in tapegrad's order, the reverse of the file's: a linear layer's weight is `[out, in]`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Gguf {
    /// Settings, vocabularies and the like.
    pub metadata: BTreeMap<String, GgufValue>,
    /// The tensors in a [`QFormat`], which includes f32 and f16.
    pub tensors: BTreeMap<String, QTensor>,
    /// The tensors of bf16, f64 or a signed integer type.
    pub other_tensors: BTreeMap<String, Tensor>,
}

impl Gguf {
    /// Reads a little-endian file of version 2 or 3.
    #[track_caller]
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        about_file("Gguf::load", path.as_ref(), || Self::read(&mut Input::open(path.as_ref())?))
    }

    /// Writes a file of version 3, atomically.
    #[track_caller]
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        about_file("Gguf::save", path.as_ref(), || atomic::replace(path.as_ref(), |out| self.write(out)))
    }

    fn alignment(&self) -> Result<u64> {
        match self.metadata.get("general.alignment") {
            None => Ok(32),
            Some(&GgufValue::U32(alignment)) if alignment.is_power_of_two() => Ok(alignment.into()),
            Some(_) => Err(damaged("general.alignment is not a u32 that is a power of two")),
        }
    }

    fn read(input: &mut Input) -> Result<Self> {
        require!(input.value::<[u8; 4]>()? == *b"GGUF", "it is not a GGUF file");
        let version = input.value::<u32>()?;
        require!(matches!(version, 2 | 3), "it has version {version}; little-endian versions 2 and 3 are read");
        let (mut file, mut entries, [tensors, values]) = (Self::default(), Vec::new(), input.value::<[u64; 2]>()?);
        let header = &mut Header::new(input);
        header.reserve(values.saturating_add(tensors), 13, ENTRY_BYTES)?;
        for _ in 0..values {
            let (key, code) = (header.read::<String>()?, header.read()?);
            let value = GgufValue::read(header, code).map_err(|error| in_part(&key, error))?;
            file.metadata.insert(key, value);
        }
        for _ in 0..tensors {
            let (name, rank) = (header.read::<String>()?, header.read::<u32>()?);
            require!(rank as usize <= MOST_DIMS, "{name:?} has {rank} dimensions, and the limit is {MOST_DIMS}");
            let sizes = header.list::<u64>(rank.into(), 0)?;
            let shape = sizes.into_iter().rev().map(|size| size.try_into().unwrap_or(usize::MAX)).collect();
            let (code, offset) = (header.read::<u32>()?, header.read::<u64>()?);
            entries.push((offset, name, code, shape));
        }

        let start = input.position.next_multiple_of(file.alignment()?);
        entries.sort_by_key(|(offset, _, _, shape): &(_, _, _, Vec<usize>)| (*offset, !shape.contains(&0)));
        for (offset, name, code, shape) in entries {
            // Otherwise a small file could name the same bytes without end.
            require!(start.saturating_add(offset) >= input.position, "{name:?} overlaps another tensor");
            require!(
                !file.tensors.contains_key(&name) && !file.other_tensors.contains_key(&name),
                "{name:?} is listed twice"
            );
            let added =
                input.seek(start.saturating_add(offset)).and_then(|()| file.read_tensor(input, &name, code, shape));
            added.map_err(|error| in_part(&name, error))?;
        }
        Ok(file)
    }

    fn read_tensor(&mut self, input: &mut Input, name: &str, code: u32, mut shape: Vec<usize>) -> Result<()> {
        match TYPES.iter().find(|pair| pair.0 == code).map(|pair| pair.1) {
            Some(Type::Plain(dtype)) => _ = self.other_tensors.insert(name.into(), input.array(dtype, &shape)?.into()),
            Some(Type::Blocks(format)) => {
                byte_count(DType::F32, &shape)?;
                let last = shape.pop().unwrap_or(1);
                require!(last.is_multiple_of(format.block_len()), "its rows of {last} are not whole {format} blocks");
                shape.push((last / format.block_len()).saturating_mul(format.block_bytes()));
                let blocks = Tensor::from(input.array(DType::U8, &shape)?);
                self.tensors.insert(name.into(), QTensor::from_blocks(blocks, format)?);
            }
            None => bail!(Format, "", "it has GGML's type {code}, which tapegrad lacks"),
        }
        Ok(())
    }

    fn write(&self, out: &mut dyn Write) -> Result<()> {
        let quantized = self.tensors.iter().map(|(name, q)| (name, Type::Blocks(q.format()), q.shape(), q.blocks()));
        let plain = self.other_tensors.iter().map(|(name, t)| (name, Type::Plain(t.dtype()), t.shape(), t.clone()));
        let tensors: Vec<_> = quantized.chain(plain).collect();
        let (alignment, mut header, mut offset) = (self.alignment()?, b"GGUF\x03\0\0\0".to_vec(), 0u64);
        header.extend([tensors.len(), self.metadata.len()].map(|count| (count as u64).to_le_bytes()).as_flattened());
        for (key, value) in &self.metadata {
            key.write(&mut header);
            value.write(&mut header);
        }
        let size = |data: &Tensor| data.numel().saturating_mul(data.element_size()) as u64;
        let padding = |len: u64| len.wrapping_neg() % alignment;
        for &(name, kind, shape, ref data) in &tensors {
            let is_twice = self.tensors.contains_key(name) && self.other_tensors.contains_key(name);
            ensure!(!is_twice, Argument, "", "{name:?} is in both `tensors` and `other_tensors`");
            let Some((code, _)) = TYPES.iter().find(|pair| pair.1 == kind) else {
                bail!(
                    DType,
                    "",
                    "{name:?} is {}, but `other_tensors` takes bf16, f64 and signed integers",
                    data.dtype()
                );
            };
            name.write(&mut header);
            (shape.len() as u32).write(&mut header);
            shape.iter().rev().for_each(|&size| (size as u64).write(&mut header));
            code.write(&mut header);
            offset.write(&mut header);
            offset = offset.saturating_add(size(data)).saturating_add(padding(size(data)));
        }
        out.write_all(&header)?;
        io::copy(&mut io::repeat(0).take(padding(header.len() as u64)), out)?;
        for (.., data) in &tensors {
            write_elements(out, data)?;
            io::copy(&mut io::repeat(0).take(padding(size(data))), out)?;
        }
        Ok(())
    }
}
