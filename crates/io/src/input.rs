//! Reading that checks each length against what is left before it allocates.

use std::fs::{self, File};
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};
use std::path::Path;

use bytemuck::Pod;
use tapegrad_tensor::seam::core::Layout;
use tapegrad_tensor::seam::kernels::Array;
use tapegrad_tensor::{DType, Error, Result, ensure};

use crate::fault::{damaged, require};
use crate::limits::{MOST_DIMS, MOST_HEADER_BYTES};

/// Where the contents of a file lie.
pub(crate) enum Source {
    File(File),
    Memory(Box<dyn Stream>),
}

pub(crate) trait Stream: Read + Seek + Send + Sync {}

impl<T: Read + Seek + Send + Sync> Stream for T {}

impl Source {
    fn stream(&mut self) -> &mut dyn Stream {
        match self {
            Self::File(file) => file,
            Self::Memory(bytes) => bytes.as_mut(),
        }
    }
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream().read(buffer)
    }
}

impl Seek for Source {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.stream().seek(position)
    }
}

/// A stream whose length is known.
pub(crate) struct Input<R = BufReader<Source>> {
    pub(crate) reader: R,
    pub(crate) position: u64,
    pub(crate) len: u64,
}

impl Input {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        // Opening a pipe would wait for a writer.
        ensure!(fs::metadata(path)?.is_file(), Io, "", "it is not a regular file");
        let file = File::open(path)?;
        let len = file.metadata()?.len();
        Ok(Self::new(BufReader::new(Source::File(file)), len))
    }

    pub(crate) fn in_memory(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        let len = bytes.as_ref().len() as u64;
        Self::new(BufReader::new(Source::Memory(Box::new(Cursor::new(bytes)))), len)
    }

    pub(crate) fn seek(&mut self, position: u64) -> Result<()> {
        require!(position <= self.len, "it is cut short: it ends at byte {}, before byte {position}", self.len);
        // Unlike an absolute seek, this keeps what is buffered.
        self.reader.seek_relative(position as i64 - self.position as i64)?;
        self.position = position;
        Ok(())
    }
}

impl<R: Read> Input<R> {
    pub(crate) fn new(reader: R, len: u64) -> Self {
        Self { reader, position: 0, len }
    }

    pub(crate) fn left(&self) -> u64 {
        self.len - self.position
    }

    /// Fails unless `count` more bytes exist.
    pub(crate) fn expect(&self, count: u64) -> Result<()> {
        let left = self.left();
        require!(count <= left, "it is cut short or damaged: {count} more bytes are needed, but {left} are left");
        Ok(())
    }

    /// Checks that all has been read, which is also when an archive checks its checksum.
    pub(crate) fn finish(&mut self) -> Result<()> {
        let is_at_end = self.left() == 0 && self.reader.read(&mut [0]).map_err(unreadable)? == 0;
        require!(is_at_end, "more bytes follow the end of its data");
        Ok(())
    }

    /// A little-endian number, or some bytes.
    pub(crate) fn value<T: Pod>(&mut self) -> Result<T> {
        let mut value = T::zeroed();
        self.fill(bytemuck::bytes_of_mut(&mut value))?;
        Ok(value)
    }

    /// A part of a header.
    pub(crate) fn bytes(&mut self, count: u64) -> Result<Vec<u8>> {
        self.expect(count)?;
        require!(count <= MOST_HEADER_BYTES, "its header has {count} bytes, and the limit is {MOST_HEADER_BYTES}");
        let mut bytes = vec![0; count as usize];
        self.fill(&mut bytes)?;
        Ok(bytes)
    }

    /// Little-endian elements in row-major order.
    pub(crate) fn array(&mut self, dtype: DType, shape: &[usize]) -> Result<Array> {
        self.expect(byte_count(dtype, shape)? as u64)?;
        let mut array = Array::empty(dtype, shape)?;
        self.fill(array.bytes_mut())?;
        if dtype == DType::Bool {
            // NumPy and PyTorch take any byte but 0 for true, and Pillow's masks hold 255. Our kernels need 1.
            array.bytes_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(array)
    }

    pub(crate) fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.expect(bytes.len() as u64)?;
        self.position += bytes.len() as u64;
        self.reader.read_exact(bytes).map_err(unreadable)
    }
}

/// An error that is not the system's comes from decompressing, and so from the contents.
fn unreadable(error: io::Error) -> Error {
    if error.raw_os_error().is_some() { error.into() } else { damaged(format!("it is damaged: {error}")) }
}

pub(crate) fn byte_count(dtype: DType, shape: &[usize]) -> Result<usize> {
    require!(shape.len() <= MOST_DIMS, "a tensor has {} dimensions, and the limit is {MOST_DIMS}", shape.len());
    let count = Layout::count(shape).ok().and_then(|count| count.checked_mul(dtype.size()));
    count.ok_or_else(|| damaged(format!("the shape {shape:?} is too large")))
}
