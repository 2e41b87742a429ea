//! The device's memory, which is the host's.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;
use std::{ptr, slice};

use cudarc::driver::sys::CUmemPool_attribute;
use cudarc::driver::sys::CUresult::*;
use parking_lot::RwLock;

use super::current;
use super::stream::Stream;
use crate::{SUCCESS, Status, answer, leak, trace};

pub(crate) type Address = u64;

/// A NaN in every floating-point type.
pub(crate) const POISON: u8 = 0xff;
/// The largest allocation that succeeds.
const MOST_BYTES: usize = 16 << 30;
/// The driver's alignment. Allocations are also at least this far apart, so that an access just outside one hits no
/// other.
const ALIGNMENT: usize = 256;

struct Allocation {
    len: usize,
    gpu: usize,
    _memory: Vec<u8>,
}

static ALLOCATIONS: RwLock<BTreeMap<Address, Allocation>> = RwLock::new(BTreeMap::new());

/// The allocation that holds an address.
pub(crate) fn allocation_at(address: Address) -> Option<Range<Address>> {
    let allocations = ALLOCATIONS.read();
    let (&start, allocation) = allocations.range(..=address).next_back()?;
    Some(start..start + allocation.len as Address).filter(|range| range.contains(&address))
}

/// Bytes that a copy or a library is given. They must lie in one allocation.
pub(crate) fn bytes<'a>(address: Address, len: usize) -> &'a mut [u8] {
    if len == 0 {
        return &mut [];
    }
    let is_inside = allocation_at(address).is_some_and(|range| address + len as Address <= range.end);
    assert!(is_inside, "{len} bytes at {address:#x} lie outside all allocations");
    unsafe { slice::from_raw_parts_mut(address as *mut u8, len) }
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetDefaultMemPool(to: &mut *mut usize, device: i32) -> Status {
    leak(to, device as usize)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolSetAttribute(_pool: &usize, _name: CUmemPool_attribute, _value: &u64) -> Status {
    SUCCESS
}

/// The pool keeps nothing, so what it has reserved is what has not been freed.
#[unsafe(no_mangle)]
extern "C" fn cuMemPoolGetAttribute(&gpu: &usize, name: CUmemPool_attribute, to: &mut u64) -> Status {
    assert_eq!(name, CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
    answer(to, ALLOCATIONS.read().values().filter(|block| block.gpu == gpu).map(|block| block.len as u64).sum())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolTrimTo(_pool: &usize, _kept: usize) -> Status {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocFromPoolAsync(to: &mut Address, len: usize, &gpu: &usize, _stream: &Stream) -> Status {
    assert_eq!(gpu, current());
    if len > MOST_BYTES {
        return CUDA_ERROR_OUT_OF_MEMORY as Status;
    }
    // The system gives zeros no memory until they are touched, which lets a trace have arrays of any size.
    let mut memory = vec![if trace::is_on() { 0 } else { POISON }; len + 2 * ALIGNMENT];
    let address = memory.as_mut_ptr().expose_provenance().next_multiple_of(ALIGNMENT) as Address;
    ALLOCATIONS.write().insert(address, Allocation { len, gpu, _memory: memory });
    answer(to, address)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync(address: Address, stream: &Stream) -> Status {
    stream.later(move || assert!(ALLOCATIONS.write().remove(&address).is_some(), "{address:#x} is freed twice"))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(to: &mut *mut u8, len: usize, _flags: u32) -> Status {
    answer(to, vec![0u8; len].leak().as_mut_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(to: Address, value: u8, len: usize, stream: &Stream) -> Status {
    stream.later(move || bytes(to, len).fill(value))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyHtoDAsync_v2(to: Address, from: *const c_void, len: usize, stream: &Stream) -> Status {
    let from = from.expose_provenance();
    stream.later(move || unsafe { ptr::copy(from as *const u8, bytes(to, len).as_mut_ptr(), len) })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoHAsync_v2(to: *mut c_void, from: Address, len: usize, stream: &Stream) -> Status {
    let to = to.expose_provenance();
    stream.later(move || unsafe { ptr::copy(bytes(from, len).as_ptr(), to as *mut u8, len) })
}
