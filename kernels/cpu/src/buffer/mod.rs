//! Aligned memory that is reused.
//!
//! A training step frees and requests the same amounts again and again. The system allocator would hand large
//! blocks back to the kernel each time, and every page would fault anew. Small ones would have to be zeroed again.
//! Memory that is not requested again goes back to the system after a second or two.

mod arena;
mod block;
mod duty;
mod forms;
mod heap;
mod pages;
mod segment;
pub(crate) mod sweeper;
mod vec;

pub(crate) use forms::Key;
pub use vec::{try_collect, try_reserve, try_with_capacity};

use std::any::Any;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;

use bytemuck::Pod;
use parking_lot::Mutex;

use crate::threads::{self, GRAIN};
use crate::{Error, Result};
use arena::Arena;
use block::{Block, LARGEST_SCRATCH, LARGEST_SMALL};
use forms::Forms;

static ARENA: Mutex<Arena> = Mutex::new(Arena::new());

/// Initialised bytes: our own, or borrowed from a memory map or another library.
pub struct Buffer {
    start: NonNull<u8>,
    len: usize,
    owner: Owner,
    forms: OnceLock<Box<Forms>>,
}

enum Owner {
    Small(Option<Block>),
    Arena,
    Foreign { _keep_alive: Box<dyn Any + Send + Sync> },
}

// SAFETY: the bytes are written only through `&mut self`, and foreign ones never.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Room for `count` values of `T`, holding whatever an earlier user left there.
    #[inline]
    pub fn scratch<T: Pod>(count: usize) -> Result<Self> {
        Self::new(count.checked_mul(size_of::<T>()).ok_or(Error::SizeOverflow)?, false)
    }

    /// `len` bytes, which are zero if `zeroed` and arbitrary otherwise.
    #[inline]
    pub fn new(len: usize, zeroed: bool) -> Result<Self> {
        match (!zeroed && len <= LARGEST_SMALL).then(|| Block::spare_of(len)).flatten() {
            Some(block) => Ok(Self::in_block(block, len)),
            None => Self::find_room(len, zeroed),
        }
    }

    #[inline]
    fn in_block(block: Block, len: usize) -> Self {
        Self { start: block.start(), len, owner: Owner::Small(Some(block)), forms: OnceLock::new() }
    }

    #[inline(never)]
    fn find_room(len: usize, zeroed: bool) -> Result<Self> {
        let (mut buffer, fresh) = if len <= LARGEST_SMALL || (len <= LARGEST_SCRATCH && threads::is_in_loop()) {
            let (block, fresh) = Block::small(len)?;
            (Self::in_block(block, len), fresh)
        } else {
            let (start, fresh) = ARENA.lock().take(len)?;
            (Self { start, len, owner: Owner::Arena, forms: OnceLock::new() }, fresh)
        };
        if zeroed && !fresh {
            threads::for_chunks(buffer.as_mut_slice::<u8>(), 8 * GRAIN, |_, bytes| bytes.fill(0));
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
        Self { start, len, owner: Owner::Foreign { _keep_alive: owner }, forms: OnceLock::new() }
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
        if self.forms.get().is_some() {
            self.forget_forms();
        }
        // SAFETY: as in `as_slice`, and the block is ours alone.
        let bytes =
            unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len - self.len % size_of::<T>()) };
        bytemuck::cast_slice_mut(bytes)
    }

    #[cold]
    fn forget_forms(&mut self) {
        self.forms.take();
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        match &mut self.owner {
            Owner::Small(block) => block.take().map_or((), Block::spare),
            Owner::Arena => give_back(self.start, self.len),
            Owner::Foreign { .. } => {}
        }
    }
}

#[inline(never)]
fn give_back(start: NonNull<u8>, len: usize) {
    let is_worth_sweeping = ARENA.lock().give_back(start, len);
    if is_worth_sweeping {
        sweeper::start();
    }
}
