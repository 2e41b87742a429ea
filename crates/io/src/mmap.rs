//! Tensors whose elements stay in a file.

#![allow(unsafe_code)]

use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::Mmap;
use tapegrad_tensor::seam::core::Layout;
use tapegrad_tensor::seam::kernels::{Array, Buffer};
use tapegrad_tensor::{DType, Result, Tensor, Tree};

use crate::fault::require;
use crate::input::{Input, Source, byte_count};
use crate::load::load_whole;
use crate::{LoadOptions, about_file};

/// A file mapped into memory, from which tensors are taken without a copy.
///
/// Pages are read when they are first used, so the file may be larger than memory. Writing to a tensor copies it
/// and never changes the file. The mapping lasts as long as any of its tensors.
#[derive(Clone, Debug)]
pub struct MmapStorage {
    map: Arc<Mmap>,
    path: PathBuf,
}

impl MmapStorage {
    /// Maps a whole file, for reading.
    ///
    /// # Safety
    ///
    /// Nothing may write to the file or shorten it while it is mapped. Saving over it with this library is safe,
    /// because that makes a new file. Windows may refuse such a save, and then keeps the old one.
    #[track_caller]
    pub unsafe fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        // SAFETY: the caller's promise.
        about_file("MmapStorage::open", path, || unsafe { Self::map(&Input::open(path)?, path) })
    }

    /// # Safety
    ///
    /// As for [`open`](Self::open).
    pub(crate) unsafe fn map(input: &Input, path: &Path) -> Result<Self> {
        let Source::File(file) = input.reader.get_ref() else { unreachable!("only a path is mapped") };
        // SAFETY: the caller's promise.
        Ok(Self { map: Arc::new(unsafe { Mmap::map(file) }?), path: path.into() })
    }

    /// The file's contents.
    pub fn as_bytes(&self) -> &[u8] {
        &self.map
    }

    /// The little-endian, row-major tensor that starts `offset` bytes into the file. It is copied only if the
    /// offset is not a multiple of the element size, or if it has booleans that are stored as neither 0 nor 1.
    #[doc(alias("get_slice"))]
    #[track_caller]
    pub fn tensor(&self, offset: usize, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        about_file("MmapStorage::tensor", &self.path, || self.array(offset, dtype, shape)).map(Tensor::from)
    }

    pub(crate) fn array(&self, offset: usize, dtype: DType, shape: &[usize]) -> Result<Array> {
        let len = byte_count(dtype, shape)?;
        let size = self.map.len();
        require!(offset <= size && len <= size - offset, "{len} bytes from byte {offset} pass its end at {size}");
        let bytes = &self.map[offset..][..len];
        let has_odd_booleans = dtype == DType::Bool && bytes.iter().any(|&byte| byte > 1);
        if !offset.is_multiple_of(dtype.size()) || len == 0 || has_odd_booleans {
            return Input::new(bytes, len as u64).array(dtype, shape);
        }
        // SAFETY: a mapping starts on a page, so the bytes are aligned. The clone keeps them mapped, and whoever
        // opened the file promised that they do not change.
        let buffer = unsafe { Buffer::foreign(NonNull::from(bytes).cast(), len, Box::new(Arc::clone(&self.map))) };
        Ok(Array { buffer: Arc::new(buffer), dtype, layout: Layout::contiguous(shape) })
    }
}

/// [`load`](crate::load) without a copy: the tensors of a safetensors file, or of its shards, are read from disk
/// when they are first used. Other formats, and fp8 tensors, are loaded as usual.
///
/// # Safety
///
/// As for [`MmapStorage::open`], for as long as any of the tensors lives.
#[track_caller]
pub unsafe fn load_mapped(path: impl AsRef<Path>) -> Result<Tree> {
    // SAFETY: the caller's promise.
    unsafe { load_mapped_with(path, |options| options) }
}

/// [`load_mapped`] with options.
///
/// # Safety
///
/// As for [`load_mapped`].
#[track_caller]
pub unsafe fn load_mapped_with(
    path: impl AsRef<Path>,
    options: impl FnOnce(LoadOptions) -> LoadOptions,
) -> Result<Tree> {
    // SAFETY: the caller's promise.
    let mapper: Mapper = |input, path| unsafe { MmapStorage::map(input, path) };
    load_whole("load_mapped", path.as_ref(), &options(LoadOptions::default()), Some(mapper))
}

/// Maps an open file. Only an `unsafe fn` hands one out.
pub(crate) type Mapper = fn(&Input, &Path) -> Result<MmapStorage>;
