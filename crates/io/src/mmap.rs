//! Tensors whose elements stay in a file.

#![allow(unsafe_code)]

use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::Mmap;
use tapegrad_tensor::seam::kernels::{Array, Buffer, Layout};
use tapegrad_tensor::{DType, Result, Tensor};

use crate::about_file;
use crate::fault::require;
use crate::input::{Input, byte_count, check_values};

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
    /// because that makes a new file.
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
        // SAFETY: the caller's promise.
        Ok(Self { map: Arc::new(unsafe { Mmap::map(input.reader.get_ref()) }?), path: path.into() })
    }

    /// The file's contents.
    pub fn as_bytes(&self) -> &[u8] {
        &self.map
    }

    /// The little-endian, row-major tensor that starts `offset` bytes into the file. It is copied only if the
    /// offset is not a multiple of the element size.
    #[doc(alias("get_slice"))]
    #[track_caller]
    pub fn tensor(&self, offset: usize, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        about_file("MmapStorage::tensor", &self.path, || self.array(offset, dtype, shape)).map(Tensor::from)
    }

    pub(crate) fn array(&self, offset: usize, dtype: DType, shape: &[usize]) -> Result<Array> {
        let (len, size) = (byte_count(dtype, shape)?, self.map.len());
        require!(offset <= size && len <= size - offset, "{len} bytes from byte {offset} pass its end at {size}");
        let bytes = &self.map[offset..][..len];
        if !offset.is_multiple_of(dtype.size()) || len == 0 {
            return Input::new(bytes, len as u64).array(dtype, shape);
        }
        // SAFETY: a mapping starts on a page, so the bytes are aligned. The clone keeps them mapped, and whoever
        // opened the file promised that they do not change.
        let buffer = unsafe { Buffer::foreign(NonNull::from(bytes).cast(), len, Box::new(Arc::clone(&self.map))) };
        let array = Array { buffer: Arc::new(buffer), dtype, layout: Layout::contiguous(shape) };
        check_values(&array).map(|()| array)
    }
}

/// [`load`](crate::load) without a copy: the tensors of a safetensors file, or of its shards, are read from disk
/// when they are first used. Other formats are loaded as usual.
///
/// # Safety
///
/// As for [`MmapStorage::open`], for as long as any of the tensors lives.
#[track_caller]
pub unsafe fn load_mapped(path: impl AsRef<Path>) -> Result<tapegrad_tensor::Tree> {
    // SAFETY: the caller's promise.
    let mapper: Mapper = |input, path| unsafe { MmapStorage::map(input, path) };
    crate::load::load_tree("load_mapped", path.as_ref(), &crate::LoadOptions::default(), Some(mapper))
}

/// Maps an open file. Only an `unsafe fn` hands one out.
pub(crate) type Mapper = fn(&Input, &Path) -> Result<MmapStorage>;
