//! Aligned memory, from a bounded cache.
//!
//! A training step frees and requests the same sizes again and again. The system allocator would hand large
//! blocks back to the kernel each time, and every page would fault anew.

use std::alloc;
use std::any::Any;
use std::ptr::NonNull;

use bytemuck::Pod;
use parking_lot::Mutex;

use crate::{Error, Result};

/// A cache line, and the widest vector.
const ALIGNMENT: usize = 64;
/// The system allocator is quick below this size.
const SMALLEST_CACHED: usize = 16 << 10;
const MOST_CACHED_BYTES: usize = 2 << 30;
const MOST_CACHED_BLOCKS: usize = 1024;

/// Initialised bytes: our own, or borrowed from a memory map or another library.
pub struct Buffer {
    start: NonNull<u8>,
    len: usize,
    owner: Owner,
}

enum Owner {
    Block(Option<Block>),
    Foreign { _keep_alive: Box<dyn Any + Send + Sync> },
}

// SAFETY: the bytes are written only through `&mut self`, and foreign ones never.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Room for `count` values of `T`, holding whatever an earlier user left there.
    pub fn scratch<T: Pod>(count: usize) -> Result<Self> {
        Self::new(count.checked_mul(size_of::<T>()).ok_or(Error::SizeOverflow)?, false)
    }

    /// `len` bytes, which are zero if `zeroed` and arbitrary otherwise.
    pub fn new(len: usize, zeroed: bool) -> Result<Self> {
        let (block, fresh) = if len < SMALLEST_CACHED { (Block::new(len)?, true) } else { CACHE.lock().take(len)? };
        let mut buffer = Self { start: block.aligned(), len, owner: Owner::Block(Some(block)) };
        if zeroed && !fresh {
            buffer.as_mut_slice::<u8>().fill(0);
        }
        Ok(buffer)
    }

    /// Wraps memory that `owner` keeps alive. It is never written.
    ///
    /// # Safety
    ///
    /// `start` must point to `len` initialised bytes, aligned for the dtype that they are read as, which stay
    /// valid until `owner` is dropped and do not change while a kernel reads them.
    pub unsafe fn foreign(start: NonNull<u8>, len: usize, owner: Box<dyn Any + Send + Sync>) -> Self {
        Self { start, len, owner: Owner::Foreign { _keep_alive: owner } }
    }

    /// Whether the memory belongs to someone else.
    pub fn is_foreign(&self) -> bool {
        matches!(self.owner, Owner::Foreign { .. })
    }

    /// The contents, as whole values of `T`.
    #[inline]
    pub fn as_slice<T: Pod>(&self) -> &[T] {
        // SAFETY: both constructors give `len` initialised bytes that live as long as `self`.
        let bytes = unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len - self.len % size_of::<T>()) };
        bytemuck::cast_slice(bytes)
    }

    /// The contents, for writing. Panics if they are foreign.
    #[inline]
    pub fn as_mut_slice<T: Pod>(&mut self) -> &mut [T] {
        assert!(!self.is_foreign(), "foreign memory is read-only");
        // SAFETY: as in `as_slice`, and the block is ours alone.
        let bytes =
            unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len - self.len % size_of::<T>()) };
        bytemuck::cast_slice_mut(bytes)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Owner::Block(block) = &mut self.owner
            && let Some(block) = block.take_if(|block| block.capacity >= SMALLEST_CACHED)
        {
            CACHE.lock().give_back(block);
        }
    }
}

/// One zero-initialised allocation.
struct Block {
    base: NonNull<u8>,
    layout: alloc::Layout,
    capacity: usize,
}

// SAFETY: a block owns its allocation.
unsafe impl Send for Block {}

impl Block {
    fn new(capacity: usize) -> Result<Self> {
        // We align by hand because only a weakly aligned request gets lazily zeroed pages from the system.
        let layout = alloc::Layout::array::<u8>(capacity.saturating_add(ALIGNMENT)).map_err(|_| Error::SizeOverflow)?;
        // SAFETY: the layout's size is not zero.
        let base = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or(Error::OutOfMemory(capacity))?;
        Ok(Self { base, layout, capacity })
    }

    fn aligned(&self) -> NonNull<u8> {
        // SAFETY: the allocation has `ALIGNMENT` bytes to spare.
        unsafe { self.base.add(self.base.addr().get().wrapping_neg() % ALIGNMENT) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `base` came from the global allocator with this layout.
        unsafe { alloc::dealloc(self.base.as_ptr(), self.layout) }
    }
}

static CACHE: Mutex<Cache> = Mutex::new(Cache { free: Vec::new(), usage: Usage { live: 0, peak: 0, cached: 0 } });

struct Cache {
    /// Oldest first.
    free: Vec<Block>,
    usage: Usage,
}

impl Cache {
    /// A block of at least `len` bytes, and whether it is still zero.
    fn take(&mut self, len: usize) -> Result<(Block, bool)> {
        // Sizes are rounded to four significant bits, so that a slowly growing request still finds its block.
        let capacity = len.checked_next_multiple_of(1 << (len.ilog2() - 3)).ok_or(Error::SizeOverflow)?;
        // The newest block is the likeliest to be in the processor's cache.
        let found = self.free.iter().rposition(|block| block.capacity == capacity);
        let block = match found {
            Some(index) => {
                self.usage.cached -= capacity;
                self.free.remove(index)
            }
            None => {
                // Never hold more than a quarter above the most that was in use at once.
                let needed = self.usage.live.saturating_add(capacity);
                let peak = self.usage.peak.max(needed);
                self.shrink_to(peak - needed + peak / 4);
                Block::new(capacity).or_else(|_| {
                    self.shrink_to(0);
                    Block::new(capacity)
                })?
            }
        };
        self.usage.live += capacity;
        self.usage.peak = self.usage.peak.max(self.usage.live);
        Ok((block, found.is_none()))
    }

    fn give_back(&mut self, block: Block) {
        self.usage.live -= block.capacity;
        self.usage.cached += block.capacity;
        self.free.push(block);
        self.shrink_to(MOST_CACHED_BYTES);
    }

    fn shrink_to(&mut self, bytes: usize) {
        while self.usage.cached > bytes || self.free.len() > MOST_CACHED_BLOCKS {
            self.usage.cached -= self.free.remove(0).capacity;
        }
    }
}

/// The bytes held in buffers of 16 KiB or more, over all threads.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// In use now.
    pub live: usize,
    /// The most in use at once since [`reset`].
    pub peak: usize,
    /// Free, and kept for reuse.
    pub cached: usize,
}

/// How much memory is held.
pub fn usage() -> Usage {
    CACHE.lock().usage
}

/// Returns the cached memory to the system, and starts measuring the peak anew.
pub fn reset() {
    let mut cache = CACHE.lock();
    cache.shrink_to(0);
    cache.usage.peak = cache.usage.live;
}
