//! A GPU's memory.
//!
//! Blocks come from the driver's pool, which hands them out and takes them back in the order of a stream. That cannot
//! serve commands that are held back, as they are not yet on the stream. Their blocks are kept in lists of our own
//! instead, from which a step that repeats gets the same addresses again. So few nodes of its graph have to change.

use std::collections::{BTreeSet, HashMap};

use cudarc::driver::sys::{self, CUresult, CUstream};
use tapegrad_core::{Error, Result};

use super::queue::is_holding;
use super::{DRIVER, Gpu, check, output, wait};
use crate::context::Address;
use crate::library::call;
use crate::{Context, Path};

/// The driver rounds every size up to this anyway.
const SMALLEST_CLASS: usize = 512;
/// A kept block's size is rounded up to one of this many between two powers of two. With more, less would be wasted,
/// but fewer requests would find a block.
const CLASSES_PER_OCTAVE: usize = 16;

/// Memory that an array has.
pub(crate) struct Block {
    pub(crate) address: Address,
    len: usize,
    /// Whether it goes back to our own lists.
    is_kept: bool,
}

/// How many bytes of a GPU's memory are in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryUse {
    /// What arrays hold.
    pub allocated: usize,
    /// The most that they have held.
    pub peak: usize,
    /// What the process has taken from the driver for them, in use or not.
    pub reserved: usize,
}

#[derive(Default)]
pub(super) struct Blocks {
    allocated: usize,
    peak: usize,
    /// The kept blocks that are free, by their sizes. Taking the lowest address makes the choice repeat.
    spare: HashMap<usize, BTreeSet<Address>>,
    spare_bytes: usize,
    /// Blocks for the driver's pool, which held commands may still use.
    unused: Vec<Address>,
}

impl Blocks {
    fn count(&mut self, address: Address, len: usize, is_kept: bool) -> Block {
        self.allocated += len;
        self.peak = self.peak.max(self.allocated);
        Block { address, len, is_kept }
    }

    fn give_up_spare(&mut self) {
        self.unused.extend(self.spare.drain().flat_map(|(_, addresses)| addresses));
        self.spare_bytes = 0;
    }
}

fn class_of(len: usize) -> usize {
    let octave = 1 << len.max(1).ilog2();
    len.max(1).next_multiple_of(SMALLEST_CLASS.max(octave / CLASSES_PER_OCTAVE))
}

impl Context {
    /// Room for `len` bytes, which later commands may use.
    pub(crate) fn new_block(&self, len: usize) -> Result<Block> {
        let gpu = &self.gpu;
        if !is_holding() || len > isize::MAX as usize {
            return self.making_room(|| gpu.new_block_on(gpu.stream.0, len));
        }
        let class = class_of(len);
        self.making_room(|| {
            let blocks = &mut gpu.queue.lock().blocks;
            if let Some(address) = blocks.spare.get_mut(&class).and_then(BTreeSet::pop_first) {
                blocks.spare_bytes -= class;
                return Ok(blocks.count(address, len, true));
            }
            // Shapes that keep changing would otherwise leave a block of every class behind.
            if blocks.spare_bytes > 2 * blocks.peak {
                blocks.give_up_spare();
            }
            let address = gpu.allocate(gpu.stream.0, class).map_err(|error| match error {
                Error::OutOfMemory(_) => Error::OutOfMemory(len),
                other => other,
            })?;
            Ok(blocks.count(address, len, true))
        })
    }

    /// If `allocate` runs out of memory, it is tried again once the pool has given up its scattered blocks.
    pub(crate) fn making_room(&self, allocate: impl Fn() -> Result<Block>) -> Result<Block> {
        match allocate() {
            Err(Error::OutOfMemory(_)) => self.empty_cache().and_then(|()| allocate()),
            outcome => outcome,
        }
    }

    /// Waits for the device, and gives the memory that no array uses back to the driver.
    pub fn empty_cache(&self) -> Result<()> {
        self.gpu.queue.lock().blocks.give_up_spare();
        let stream = self.stream()?;
        self.gpu.release_unless_held();
        self.note(Path::Wait);
        wait(stream)?;
        // SAFETY: the pool is live.
        check("release memory", unsafe { call!(DRIVER, cuMemPoolTrimTo(self.gpu.pool.0, 0)) })
    }
}

impl Gpu {
    /// Room for `len` bytes, which what is later queued on `stream` may use.
    pub(super) fn new_block_on(&self, stream: CUstream, len: usize) -> Result<Block> {
        let address = self.allocate(stream, len)?;
        Ok(self.queue.lock().blocks.count(address, len, false))
    }

    /// Room for `len` zeros, which is never freed and counts as no array's.
    pub(crate) fn reserve(&self, len: usize) -> Result<Address> {
        let address = self.allocate(self.stream.0, len)?;
        self.zero(self.stream.0, address, len).map(|()| address)
    }

    fn allocate(&self, stream: CUstream, len: usize) -> Result<Address> {
        self.enter()?;
        let mut address = 0;
        // SAFETY: the pool and the stream are live. Even an empty array gets an address of its own.
        match unsafe { call!(DRIVER, cuMemAllocFromPoolAsync(&mut address, len.max(1), self.pool.0, stream)) } {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(Error::OutOfMemory(len)),
            status => check("allocate", status).map(|()| address),
        }
    }

    /// Takes back a block, all of whose uses have been submitted.
    pub(crate) fn free(&self, block: &Block) {
        let mut queue = self.queue.lock();
        queue.blocks.allocated -= block.len;
        if block.is_kept {
            let class = class_of(block.len);
            queue.blocks.spare.entry(class).or_default().insert(block.address);
            queue.blocks.spare_bytes += class;
        } else {
            queue.blocks.unused.push(block.address);
        }
        if !queue.has_held() {
            self.release_unused(&mut queue.blocks);
        }
    }

    fn release_unless_held(&self) {
        let mut queue = self.queue.lock();
        if !queue.has_held() {
            self.release_unused(&mut queue.blocks);
        }
    }

    /// Returns blocks to the driver's pool. No command may be held.
    pub(super) fn release_unused(&self, blocks: &mut Blocks) {
        // This fails only when the device is lost or the process is ending, and then nothing is left to free.
        if blocks.unused.is_empty() || self.enter().is_err() {
            return;
        }
        for address in blocks.unused.drain(..) {
            // SAFETY: the address came from `allocate`, and this stream has, or waits for, all its uses.
            unsafe { call!(DRIVER, cuMemFreeAsync(address, self.stream.0)) };
        }
    }

    pub(crate) fn zero(&self, stream: CUstream, address: Address, len: usize) -> Result<()> {
        // SAFETY: the caller owns `len` bytes at the address.
        check("clear memory", unsafe { call!(DRIVER, cuMemsetD8Async(address, 0, len, stream)) })
    }

    pub(crate) fn memory_use(&self) -> Result<MemoryUse> {
        let name = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT;
        // SAFETY: the pool is live, and this attribute is a `u64`.
        let reserved = output("measure its memory", 0u64, |to| unsafe {
            call!(DRIVER, cuMemPoolGetAttribute(self.pool.0, name, std::ptr::from_mut(to).cast()))
        })?;
        let blocks = &self.queue.lock().blocks;
        Ok(MemoryUse { allocated: blocks.allocated, peak: blocks.peak, reserved: reserved as usize })
    }

    pub(crate) fn reset_peak(&self) {
        let blocks = &mut self.queue.lock().blocks;
        blocks.peak = blocks.allocated;
    }
}
