//! Allocations from the system, and each thread's spare small ones.

use std::alloc;
use std::cell::RefCell;
use std::ops::Range;
use std::ptr::NonNull;

use super::{heap, pages};
use crate::{Error, Result};

/// A cache line, and the widest vector.
const ALIGNMENT: usize = 64;
/// Blocks up to this size stay with the thread that frees them, which takes no lock.
pub(super) const LARGEST_SMALL: usize = 32 << 10;
/// So do those up to this size that a task asks for. All threads ask at once, and would queue for the arena.
pub(super) const LARGEST_SCRATCH: usize = 1 << 20;
/// How many small blocks of each size a thread keeps: 1 MiB in all.
const MOST_SPARES: usize = 16;
/// How many larger ones of each size it keeps. No task has more at once.
const MOST_SCRATCH_SPARES: usize = 3;
const SMALL_SIZES: usize = LARGEST_SCRATCH.ilog2() as usize + 1;

thread_local! {
    /// Free small blocks, by the logarithm of their capacity.
    static SPARES: RefCell<[Vec<Block>; SMALL_SIZES]> = const { RefCell::new([const { Vec::new() }; SMALL_SIZES]) };
}

/// The logarithm of the capacity of the smallest block that holds `len` bytes.
#[inline]
fn size_class(len: usize) -> usize {
    (len.max(ALIGNMENT) - 1).ilog2() as usize + 1
}

/// One allocation, which begins as zeros.
pub(super) struct Block {
    base: NonNull<u8>,
    layout: alloc::Layout,
}

// SAFETY: a block owns its allocation.
unsafe impl Send for Block {}

impl Block {
    pub(super) fn new(capacity: usize) -> Result<Self> {
        // We align by hand because only a weakly aligned request gets lazily zeroed pages from the system.
        let layout = alloc::Layout::array::<u8>(capacity.saturating_add(ALIGNMENT)).map_err(|_| Error::SizeOverflow)?;
        // SAFETY: the layout's size is not zero.
        let base = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or(Error::OutOfMemory(capacity))?;
        if capacity <= LARGEST_SMALL {
            heap::note_allocated(capacity);
        }
        Ok(Self { base, layout })
    }

    /// A small block of at least `len` bytes, and whether it is still zero.
    pub(super) fn small(len: usize) -> Result<(Self, bool)> {
        match Self::spare_of(len) {
            Some(block) => Ok((block, false)),
            None => Ok((Self::new(1 << size_class(len))?, true)),
        }
    }

    /// One of this thread's spare blocks, of at least `len` bytes.
    #[inline]
    pub(super) fn spare_of(len: usize) -> Option<Self> {
        SPARES.try_with(|spares| spares.borrow_mut()[size_class(len)].pop()).ok()?
    }

    /// Keeps a small block for this thread's next request.
    #[inline]
    pub(super) fn spare(self) {
        // A thread that is ending has lost its spares, and the block is freed.
        let _ = SPARES.try_with(|spares| {
            let same = &mut spares.borrow_mut()[self.capacity().ilog2() as usize];
            if same.len() < if self.capacity() <= LARGEST_SMALL { MOST_SPARES } else { MOST_SCRATCH_SPARES } {
                same.push(self);
            }
        });
    }

    /// The first of [`capacity`](Self::capacity) bytes. At least one more follows them.
    #[inline]
    pub(super) fn start(&self) -> NonNull<u8> {
        // SAFETY: the allocation has `ALIGNMENT` bytes to spare.
        unsafe { self.base.add(self.base.addr().get().wrapping_neg() % ALIGNMENT) }
    }

    #[inline]
    pub(super) fn capacity(&self) -> usize {
        self.layout.size() - ALIGNMENT
    }

    /// Lets the system take the whole pages among `bytes`. They stay usable, and their contents become arbitrary.
    ///
    /// # Safety
    ///
    /// Nothing may be using those bytes.
    pub(super) unsafe fn discard(&self, bytes: Range<usize>) {
        assert!(bytes.end <= self.capacity());
        // SAFETY: the bytes lie within this allocation, and the caller vouches that they are unused.
        unsafe { pages::discard(self.start().as_ptr().add(bytes.start), bytes.len()) };
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `base` came from the global allocator with this layout.
        unsafe { alloc::dealloc(self.base.as_ptr(), self.layout) };
        if self.capacity() <= LARGEST_SMALL {
            heap::note_freed(self.capacity());
        }
    }
}
