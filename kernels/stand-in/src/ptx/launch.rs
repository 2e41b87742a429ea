//! Runs the blocks of a launch, and checks and counts their accesses to memory.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use cudarc::driver::sys::CUresult::{self, *};

use super::instruction::Space;
use super::warp::{Stop, Warp};
use super::{Lanes, Module, WARP};
use crate::driver::Fault;
use crate::driver::memory::{Address, POISON, allocation_at};

/// The order in which the threads of a GPU take their turns. A warp always runs up to its block's next barrier.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Order {
    /// Lowest first, and a warp's lanes together, as on a real GPU.
    Lockstep,
    /// Highest first, and each lane by itself up to its warp's next barrier. Only a few blocks start, so that kernels
    /// must loop over their work.
    Reversed,
}

const FEW_BLOCKS: u32 = 3;
/// The least that a GPU reads from or writes to its memory.
const SECTOR: Address = 32;
/// In a trace, a launch that takes at most this many instructions still runs whole. Indices and their sorted order come
/// from such launches, and decide what later ones cost.
const CHEAP: u64 = 30_000_000;

pub(crate) struct Launch {
    pub(crate) module: &'static Module,
    pub(crate) parameters: Vec<u8>,
    pub(crate) blocks: u32,
    pub(crate) threads: u32,
    pub(crate) order: Order,
}

/// An estimate for a whole launch.
pub(crate) struct Cost {
    /// Counted for each lane of a warp that issues them, active or not.
    pub(crate) instructions: u64,
    /// Those read and those written, each once.
    pub(crate) bytes: u64,
}

impl Launch {
    pub(crate) fn run(&self) -> Result<(), Fault> {
        let mut block = Block::new(self);
        match self.order {
            Order::Lockstep => (0..self.blocks).try_for_each(|index| block.run(index, self.blocks)),
            Order::Reversed => {
                let count = self.blocks.min(FEW_BLOCKS);
                (0..count).rev().try_for_each(|index| block.run(index, count))
            }
        }
    }

    /// Runs a few blocks from all over the grid, and takes the others to cost as much.
    pub(crate) fn sample(&self) -> Result<Cost, Fault> {
        let mut samples = [1, 3, 5].map(|sixths| (u64::from(self.blocks) * sixths / 6) as u32).to_vec();
        samples.dedup();
        let mut block = Block::new(self);
        // For the reads and the writes of each array: how many sectors each sample has used.
        let mut sectors: HashMap<_, HashMap<u32, u64>> = HashMap::new();
        for &index in &samples {
            block.touched = Some(HashSet::new());
            block.run(index, self.blocks)?;
            for (sector, is_write) in block.touched.take().into_iter().flatten() {
                let Some(array) = allocation_at(sector * SECTOR) else { continue };
                *sectors.entry((array, is_write)).or_default().entry(index).or_default() += 1;
            }
        }
        let for_all = |count: u64| count * u64::from(self.blocks) / samples.len() as u64;
        let instructions = for_all(block.cost * WARP as u64);
        if instructions <= CHEAP {
            let mut others = (0..self.blocks).filter(|index| !samples.contains(index));
            others.try_for_each(|index| block.run(index, self.blocks))?;
        }
        let bytes = |((array, _), counts): ((Range<Address>, _), HashMap<_, _>)| {
            let scaled = for_all(counts.values().sum::<u64>() * SECTOR);
            // What all blocks read, they find in the cache. An array that only some use stands for others like it.
            if counts.len() == samples.len() { scaled.min(array.end - array.start) } else { scaled }
        };
        Ok(Cost { instructions, bytes: sectors.into_iter().map(bytes).sum() })
    }
}

/// What the warps of a block share.
pub(super) struct Block<'a> {
    pub(super) launch: &'a Launch,
    /// The instructions that warps have issued.
    pub(super) cost: u64,
    parameters: Vec<u128>,
    shared: Vec<u128>,
    frames: Vec<u128>,
    /// The memory that has been found to be the kernel's.
    known: Vec<Range<Address>>,
    /// For a sample, each sector that has been used, and whether that was a write.
    touched: Option<HashSet<(Address, bool)>>,
}

fn range_of(memory: &[u128]) -> Range<Address> {
    memory.as_ptr_range().start as Address..memory.as_ptr_range().end as Address
}

impl<'a> Block<'a> {
    fn new(launch: &'a Launch) -> Self {
        let module = launch.module;
        let room = |bytes: usize| vec![u128::from_ne_bytes([POISON; 16]); bytes.div_ceil(16)];
        let mut parameters = room(module.parameter_bytes);
        unsafe { parameters.as_mut_ptr().cast::<u8>().copy_from(launch.parameters.as_ptr(), module.parameter_bytes) };
        let shared = room(module.shared_bytes);
        let frames = room(module.frame_bytes * launch.threads as usize);
        let own = [&parameters[..], &shared, &frames].into_iter().chain(module.globals.iter().map(|global| &**global));
        let known = own.map(range_of).collect();
        Self { launch, cost: 0, parameters, shared, frames, known, touched: None }
    }

    fn run(&mut self, index: u32, count: u32) -> Result<(), Fault> {
        thread_local! {
            /// Clearing so many registers would take longer than most launches.
            static REGISTERS: RefCell<Vec<Lanes>> = const { RefCell::new(Vec::new()) };
        }
        let Launch { module, threads, order, .. } = *self.launch;
        self.shared.fill(u128::from_ne_bytes([POISON; 16]));
        REGISTERS.with_borrow_mut(|all| {
            let len = module.registers * threads as usize / WARP;
            all.resize(len.max(all.len()), [0; WARP]);
            let mut warps = Vec::new();
            for (registers, first) in all[..len].chunks_mut(module.registers).zip((0..).step_by(WARP)) {
                registers[0] = std::array::from_fn(|lane| (first + lane) as u64);
                registers[1..4].copy_from_slice(&[index, count, threads].map(|value| [value.into(); WARP]));
                warps.push(Warp::new(registers, first, module.entry));
            }
            if order == Order::Reversed {
                warps.reverse();
            }
            loop {
                let stops = warps.iter_mut().map(|warp| warp.run(self)).collect::<Result<Vec<_>, _>>()?;
                match stops[0] {
                    first if stops.iter().any(|&stop| stop != first) => return Err(self.divergence()),
                    Stop::End => return Ok(()),
                    Stop::Barrier(_) => {}
                }
            }
        })
    }

    /// The generic address at which a space starts for a thread.
    #[inline(always)]
    pub(super) fn start_of(&mut self, space: Option<Space>, thread: usize) -> Address {
        match space {
            None | Some(Space::Global) => 0,
            Some(Space::Parameter) => self.parameters.as_mut_ptr() as Address,
            Some(Space::Shared) => self.shared.as_mut_ptr() as Address,
            Some(Space::Local) => {
                self.frames.as_mut_ptr() as Address + (thread * self.launch.module.frame_bytes) as Address
            }
        }
    }

    /// The memory of one access, if a GPU would allow it and it lies within one array.
    #[inline(always)]
    pub(super) fn locate(
        &mut self,
        space: Option<Space>,
        thread: usize,
        address: Address,
        len: usize,
        is_write: bool,
    ) -> Result<*mut u8, Fault> {
        let module = self.launch.module;
        // The addresses of shared memory have 32 bits.
        let address = if space == Some(Space::Shared) { address & 0xffff_ffff } else { address };
        let end = address.saturating_add(len as Address);
        let is_inside = match space {
            Some(Space::Parameter) => end <= module.parameter_bytes as Address,
            Some(Space::Shared) => end <= module.shared_bytes as Address,
            Some(Space::Local) => end <= module.frame_bytes as Address,
            None | Some(Space::Global) => self.owns(address..end, is_write),
        };
        if !is_inside {
            return Err(self.fault(CUDA_ERROR_ILLEGAL_ADDRESS, "reads or writes outside an array"));
        }
        if address & (len as Address - 1) != 0 {
            return Err(self.fault(CUDA_ERROR_MISALIGNED_ADDRESS, "makes an access that is not aligned"));
        }
        Ok((self.start_of(space, thread) + address) as *mut u8)
    }

    #[inline(always)]
    fn owns(&mut self, bytes: Range<Address>, is_write: bool) -> bool {
        if let Some(touched) = &mut self.touched {
            touched.insert((bytes.start / SECTOR, is_write));
        }
        let holds = |range: &Range<Address>| range.start <= bytes.start && bytes.end <= range.end;
        if self.known.iter().rev().any(holds) {
            return true;
        }
        allocation_at(bytes.start).filter(holds).map(|range| self.known.push(range)).is_some()
    }

    #[cold]
    pub(super) fn fault(&self, code: CUresult, what: &str) -> Fault {
        Fault { code, cause: format!("{} {what}", self.launch.module.name) }
    }

    pub(super) fn divergence(&self) -> Fault {
        self.fault(CUDA_ERROR_LAUNCH_FAILED, "has a barrier that only some threads reach")
    }
}
