//! GGUF: typed metadata, a list of tensors, and then their aligned bytes.

mod metadata;
mod part;
mod split;

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::path::Path;

use tapegrad_tensor::{DType, QFormat, QTensor, Result, Tensor, bail, ensure};

use self::metadata::{Field, write_string};
pub use self::metadata::{GgufArray, GgufValue};
use self::part::Stored;
use crate::fault::IN_MEMORY;
use crate::fault::damaged;
use crate::input::Input;
use crate::save::write_elements;
use crate::{LoadOptions, Partial, about_file, atomic};

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Blocks(QFormat),
    Plain(DType),
}

const ALIGNMENT: &str = "general.alignment";
/// What the format prescribes for a file that names no alignment.
const DEFAULT_ALIGNMENT: u64 = 32;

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
    ///
    /// For a model that is split into files, give the first, such as `model-00001-of-00003.gguf`. The result holds
    /// the tensors of them all, and none of the `split.` keys.
    ///
    /// A tensor in a format that tapegrad lacks is an error that names it. [`load_with`](Self::load_with) and
    /// [`load_partial`](Self::load_partial) read the rest of such a file.
    #[track_caller]
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, |options| options)
    }

    /// [`load`](Self::load) with options, which choose among the tensors. The metadata is always read.
    #[track_caller]
    pub fn load_with(path: impl AsRef<Path>, options: impl FnOnce(LoadOptions) -> LoadOptions) -> Result<Self> {
        let path = path.as_ref();
        about_file("Gguf::load", path, || {
            Self::read(Input::open(path)?, path, &options(LoadOptions::default()))?.into_whole("Gguf::load")
        })
    }

    /// Reads the contents of a file that is not split, such as a `Vec<u8>` or the result of `include_bytes!`.
    #[track_caller]
    pub fn load_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        let name = IN_MEMORY.as_ref();
        about_file("Gguf::load_bytes", name, || {
            Self::read(Input::in_memory(bytes), name, &LoadOptions::default())?.into_whole("Gguf::load_bytes")
        })
    }

    /// Reads a file as [`load`](Self::load) does, but leaves out the entries that tapegrad cannot hold, and reports
    /// them.
    #[track_caller]
    pub fn load_partial(path: impl AsRef<Path>) -> Result<Partial<Self>> {
        let path = path.as_ref();
        about_file("Gguf::load_partial", path, || Self::read(Input::open(path)?, path, &LoadOptions::default()))
    }

    /// Writes a file of version 3, atomically.
    #[track_caller]
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        about_file("Gguf::save", path.as_ref(), || atomic::replace(path.as_ref(), |out| self.write(out)))
    }

    fn read(input: Input, path: &Path, options: &LoadOptions) -> Result<Partial<Self>> {
        let whole = split::read_all_parts(input, path, options)?;
        let Partial { loaded, left_out } = Partial::sort_out(whole.entries, options)?;
        let mut file = Self { metadata: whole.metadata, ..Self::default() };
        for (name, tensor) in loaded {
            match tensor {
                Stored::Blocks(tensor) => _ = file.tensors.insert(name, tensor),
                Stored::Plain(tensor) => _ = file.other_tensors.insert(name, tensor),
            }
        }
        Ok(Partial { loaded: file, left_out })
    }

    fn write(&self, out: &mut dyn Write) -> Result<()> {
        let quantized = self.tensors.iter().map(|(name, q)| (name, Type::Blocks(q.format()), q.shape(), q.blocks()));
        let plain = self.other_tensors.iter().map(|(name, t)| (name, Type::Plain(t.dtype()), t.shape(), t.clone()));
        let tensors: Vec<_> = quantized.chain(plain).collect();
        let alignment = stated_alignment(&self.metadata)?.unwrap_or(DEFAULT_ALIGNMENT);
        let mut header = b"GGUF\x03\0\0\0".to_vec();
        let mut offset = 0u64;
        header.extend([tensors.len(), self.metadata.len()].map(|count| (count as u64).to_le_bytes()).as_flattened());
        for (key, value) in &self.metadata {
            write_string(key.as_bytes(), &mut header);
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
            write_string(name.as_bytes(), &mut header);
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

fn stated_alignment(metadata: &BTreeMap<String, GgufValue>) -> Result<Option<u64>> {
    match metadata.get(ALIGNMENT) {
        None => Ok(None),
        Some(&GgufValue::U32(alignment)) if alignment.is_power_of_two() => Ok(Some(alignment.into())),
        Some(_) => Err(damaged(format!("{ALIGNMENT} is not a u32 that is a power of two"))),
    }
}
