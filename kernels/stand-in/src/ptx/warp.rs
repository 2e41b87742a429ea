//! Runs a warp up to its block's next barrier.

use std::ptr;

use cudarc::driver::sys::CUresult::*;

use super::arithmetic::{Step, each_lane};
use super::instruction::{Instruction, Opcode, Operand, Space};
use super::launch::{Block, Order};
use super::{Lanes, WARP};
use crate::driver::Fault;

const ALL: u32 = u32::MAX;

/// Why a warp has stopped.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stop {
    /// At the barrier with this place in the code.
    Barrier(usize),
    End,
}

pub(super) struct Warp<'a> {
    registers: &'a mut [Lanes],
    /// The number of its first thread in the block.
    first: usize,
    /// The place of each lane in the code.
    places: [usize; WARP],
    /// The lanes that wait for no other, and have not ended.
    ready: u32,
    ended: u32,
    carries: Lanes,
}

impl<'a> Warp<'a> {
    pub(super) fn new(registers: &'a mut [Lanes], first: usize, entry: usize) -> Self {
        Self { registers, first, places: [entry; WARP], ready: ALL, ended: 0, carries: [0; WARP] }
    }

    pub(super) fn run(&mut self, block: &mut Block) -> Result<Stop, Fault> {
        loop {
            while self.ready != 0 {
                self.run_next_lanes(block)?;
            }
            let place = self.places[0];
            if self.ended == ALL {
                return Ok(Stop::End);
            }
            if self.ended != 0 || self.places != [place; WARP] {
                return Err(block.divergence());
            }
            let instruction = &block.launch.module.code[place];
            self.places = [place + 1; WARP];
            self.ready = ALL;
            if instruction.opcode == Opcode::Shuffle {
                let [values, sources] =
                    [0, 1].map(|index| unsafe { *self.lanes_of(block, instruction.operands[index]) });
                self.registers[instruction.results[0]] = sources.map(|source| values[source as usize % WARP]);
            } else if !instruction.flags.of_warp {
                return Ok(Stop::Barrier(place));
            }
        }
    }

    /// Runs the lanes whose turn it is, until they part, wait, end or catch up with others.
    fn run_next_lanes(&mut self, block: &mut Block) -> Result<(), Fault> {
        let (lanes, mut place, limit) = self.next_lanes(block.launch.order);
        let code = &block.launch.module.code;
        while place < limit {
            let instruction = &code[place];
            block.cost += instruction.cost;
            let mut active = lanes;
            if let Some((register, wanted)) = instruction.guard {
                let values = &self.registers[register];
                each_lane(lanes, |lane| active &= !(u32::from((values[lane] & 1 == 1) != wanted) << lane));
            }
            place += 1;
            match instruction.opcode {
                _ if active == 0 => {}
                Opcode::Branch if active == lanes => place = instruction.target,
                Opcode::Branch | Opcode::Call | Opcode::Return | Opcode::Barrier | Opcode::Shuffle => {
                    each_lane(lanes, |lane| self.places[lane] = place);
                    self.leave(block, instruction, active, place);
                    return Ok(());
                }
                Opcode::Trap => return Err(block.fault(CUDA_ERROR_LAUNCH_FAILED, "traps")),
                _ => self.execute(block, instruction, active)?,
            }
        }
        each_lane(lanes, |lane| self.places[lane] = place);
        Ok(())
    }

    /// Some ready lanes, their place, and the place at which they will have caught up with the next ones.
    fn next_lanes(&self, order: Order) -> (u32, usize, usize) {
        if order == Order::Reversed {
            let lane = self.ready.ilog2();
            return (1 << lane, self.places[lane as usize], usize::MAX);
        }
        // Those that are furthest behind go first, which brings the lanes together again after a branch.
        let mut first = usize::MAX;
        each_lane(self.ready, |lane| first = first.min(self.places[lane]));
        let mut lanes = 0;
        let mut limit = usize::MAX;
        each_lane(self.ready, |lane| match self.places[lane] {
            place if place == first => lanes |= 1 << lane,
            place => limit = limit.min(place),
        });
        (lanes, first, limit)
    }

    /// Carries out an instruction after which the `active` lanes do not go on at `next`.
    fn leave(&mut self, block: &mut Block, instruction: &Instruction, active: u32, next: usize) {
        match (instruction.opcode, instruction.operands.first()) {
            (Opcode::Return, Some(&Operand::Register(link))) => {
                each_lane(active, |lane| self.places[lane] = self.registers[link][lane] as usize);
            }
            (Opcode::Return, _) => {
                self.ready &= !active;
                self.ended |= active;
            }
            (Opcode::Barrier | Opcode::Shuffle, _) => {
                self.ready &= !active;
                each_lane(active, |lane| self.places[lane] = next - 1);
            }
            _ => each_lane(active, |lane| {
                let frame = block.start_of(Some(Space::Local), self.first + lane) as *mut u8;
                for (from, to) in &instruction.copies {
                    unsafe { ptr::copy(frame.add(from.start), frame.add(*to), from.len()) };
                }
                instruction.results.iter().for_each(|&link| self.registers[link][lane] = next as u64);
                self.places[lane] = instruction.target;
            }),
        }
    }

    #[inline(always)]
    fn lanes_of(&mut self, block: &Block, operand: Operand) -> *const Lanes {
        match operand {
            Operand::Register(register) => self.register(register),
            Operand::Constant(constant) => &block.launch.module.constants[constant],
        }
    }

    #[inline(always)]
    fn register(&mut self, register: usize) -> *mut Lanes {
        assert!(register < self.registers.len());
        self.registers.as_mut_ptr().wrapping_add(register)
    }

    #[inline(always)]
    fn read(&mut self, block: &Block, operand: Operand, lane: usize) -> u64 {
        unsafe { (*self.lanes_of(block, operand))[lane] }
    }

    fn execute(&mut self, block: &mut Block, instruction: &Instruction, lanes: u32) -> Result<(), Fault> {
        let Instruction { results, operands, .. } = instruction;
        match instruction.opcode {
            Opcode::Load | Opcode::Store | Opcode::Atomic => {
                let mut rest = lanes;
                while rest != 0 {
                    self.access(block, instruction, rest.trailing_zeros() as usize)?;
                    rest &= rest - 1;
                }
            }
            Opcode::ConvertAddress => each_lane(lanes, |lane| {
                let start = block.start_of(instruction.space, self.first + lane);
                let start = if instruction.flags.from_generic { start.wrapping_neg() } else { start };
                self.registers[results[0]][lane] = self.read(block, operands[0], lane).wrapping_add(start);
            }),
            // A move also splits a register into its parts, or joins those.
            Opcode::Move if results.len() + operands.len() > 2 => each_lane(lanes, |lane| {
                let bits = instruction.types[0].bits as usize;
                let [read, written] = [operands.len(), results.len()].map(|count| bits / count);
                let part = |&operand| self.read(block, operand, lane) & u64::MAX >> (64 - read);
                let whole =
                    operands.iter().map(part).enumerate().fold(0, |whole, (k, part)| whole | part << (k * read));
                results
                    .iter()
                    .enumerate()
                    .for_each(|(k, &result)| self.registers[result][lane] = whole >> (k * written));
            }),
            _ => {
                let mut step = Step { lanes, result: self.register(results[0]), operands: [self.register(0); 4] };
                for (slot, &operand) in step.operands.iter_mut().zip(operands) {
                    *slot = self.lanes_of(block, operand);
                }
                step.run(instruction, &mut self.carries);
            }
        }
        Ok(())
    }

    /// One lane's load, store or atomic update.
    #[inline(always)]
    fn access(&mut self, block: &mut Block, instruction: &Instruction, lane: usize) -> Result<(), Fault> {
        let Instruction { opcode, results, operands, types: [own, _], space, offset, .. } = instruction;
        let size = own.bits as usize / 8;
        let count = if *opcode == Opcode::Store { operands.len() - 1 } else { results.len() };
        let address = self.read(block, operands[0], lane).wrapping_add(*offset);
        let memory = block.locate(*space, self.first + lane, address, size * count, *opcode != Opcode::Load)?;
        let load = |index: usize| unsafe {
            own.extend(match size {
                1 => memory.add(index).read().into(),
                2 => memory.cast::<u16>().add(index).read().into(),
                4 => memory.cast::<u32>().add(index).read().into(),
                _ => memory.cast::<u64>().add(index).read(),
            })
        };
        let store = |index: usize, value: u64| unsafe {
            match size {
                1 => memory.add(index).write(value as u8),
                2 => memory.cast::<u16>().add(index).write(value as u16),
                4 => memory.cast::<u32>().add(index).write(value as u32),
                _ => memory.cast::<u64>().add(index).write(value),
            }
        };
        match opcode {
            Opcode::Load => (0..count).for_each(|index| self.registers[results[index]][lane] = load(index)),
            Opcode::Store => (0..count).for_each(|index| store(index, self.read(block, operands[index + 1], lane))),
            _ => {
                assert!(!own.is_float(), "a float is added atomically, in an order that would vary");
                let old = load(0);
                let operand = self.read(block, operands[1], lane);
                match instruction.flags.swaps {
                    true if old == own.extend(operand) => store(0, self.read(block, operands[2], lane)),
                    true => {}
                    false => store(0, old.wrapping_add(operand)),
                }
                self.registers[results[0]][lane] = old;
            }
        }
        Ok(())
    }
}
