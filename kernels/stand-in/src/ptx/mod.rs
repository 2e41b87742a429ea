//! An interpreter for the PTX that NVRTC makes of our kernels. Whatever else it meets ends the process.
//!
//! No kernel recurses, so each function has registers and a part of the thread's frame of its own, and all code is one
//! list. An instruction runs for all lanes of a warp that have reached it. Approximate instructions are exact here.

mod arithmetic;
mod instruction;
mod launch;
mod parse;
mod warp;

pub(crate) use launch::{Launch, Order};
pub(crate) use parse::parse;

use self::instruction::Instruction;

const WARP: usize = 32;

/// A register's value in each lane of a warp.
type Lanes = [u64; WARP];

/// A parsed module with one kernel.
#[derive(Default)]
pub(crate) struct Module {
    /// The kernel's symbol.
    pub(crate) name: String,
    pub(crate) parameter_bytes: usize,
    code: Vec<Instruction>,
    /// Where the kernel starts in `code`.
    entry: usize,
    registers: usize,
    constants: Vec<Lanes>,
    /// The size of a thread's local memory, which also holds the arguments of calls.
    frame_bytes: usize,
    shared_bytes: usize,
    /// The module's variables in global memory.
    globals: Vec<Box<[u128]>>,
}
