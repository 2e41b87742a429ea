//! Decides which instructions of a program run, and which run together.
//!
//! It takes one pass over the program, and less time than looking a plan up in a cache would.

use std::fmt;

use smallvec::SmallVec;
use tapegrad_core::ops::chain::{MOST_ARRAYS, MOST_STEPS};
use tapegrad_core::{DType, Layout};

use super::layout::{Role, wide};
use super::{Instruction, Operand, Program};
use crate::Device;

/// A [`Program`], and the passes over memory that compute it.
///
/// It prints each pass with its instructions and their source lines. A result that is never stored is marked.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(super) program: Program,
    /// For each instruction, its part in a chain and its device.
    pub(super) roles: Vec<(Role, Device)>,
    /// For each value, whether a tensor outside the program stands for it.
    pub(super) is_wanted: Vec<bool>,
    /// The instructions of each pass, in order.
    pub(super) passes: Vec<Members>,
}

pub(super) type Members = SmallVec<[usize; 8]>;

impl Plan {
    pub(super) fn new(program: Program, roles: Vec<(Role, Device)>, is_wanted: Vec<bool>) -> Self {
        let mut plan = Self { program, roles, is_wanted, passes: Vec::new() };
        let mut open: Vec<Members> = Vec::new();
        for index in plan.live_instructions() {
            plan.place(index, &mut open);
        }
        plan.passes.append(&mut open);
        let split = |pass: &Members| match plan.is_quicker_apart(pass) {
            true => pass.iter().map(|&index| Members::from_elem(index, 1)).collect(),
            false => vec![pass.clone()],
        };
        plan.passes = plan.passes.iter().flat_map(split).collect();
        plan
    }

    /// What was recorded.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// How many passes over memory it makes. Without `compile`, each instruction would be one.
    pub fn pass_count(&self) -> usize {
        self.passes.len()
    }

    /// The instructions that lead to a wanted value.
    fn live_instructions(&self) -> Vec<usize> {
        let mut is_needed = self.is_wanted.clone();
        let mut live = Vec::new();
        for (index, instruction) in self.program.instructions.iter().enumerate().rev() {
            if instruction.results.clone().any(|result| is_needed[result]) {
                instruction.operands.iter().for_each(|operand| is_needed[operand.value] = true);
                live.push(index);
            }
        }
        live.reverse();
        live
    }

    /// Adds an instruction to the `open` passes, which may still grow. None of them depends on another, so any two can
    /// be joined. A pass is closed when an instruction needs it and cannot join it.
    fn place(&mut self, index: usize, open: &mut Vec<Members>) {
        let role = self.roles[index].0;
        let mut joined = Members::from_elem(index, 1);
        let mut position = 0;
        while position < open.len() {
            // Putting a pass off beyond a head would keep its inputs alive beside the head's result.
            if role != Role::Head && !self.operands_from(&open[position], index).any(|_| true) {
                position += 1;
                continue;
            }
            let pass = open.remove(position);
            let mut both: Members = pass.iter().chain(&joined).copied().collect();
            both.sort_unstable();
            if self.can_join(&pass, index) && self.is_within_limits(&both) {
                joined = both
            } else {
                self.passes.push(pass)
            }
        }
        if role == Role::Tail { self.passes.push(joined) } else { open.push(joined) }
    }

    /// Two instructions whose results are both stored save only a read by running together. On the CPU that read mostly
    /// finds its data in the cache, and saves less than a chain loses by never writing over its input.
    fn is_quicker_apart(&self, pass: &[usize]) -> bool {
        let first = &self.program.instructions[pass[0]];
        pass.len() == 2 && self.roles[pass[0]].1.is_cpu() && self.is_stored(pass, first.results.start)
    }

    /// The operands of an instruction that are results of a pass.
    fn operands_from<'a>(&'a self, pass: &'a [usize], index: usize) -> impl Iterator<Item = &'a Operand> {
        self.program.instructions[index].operands.iter().filter(|operand| self.is_made_in(pass, operand.value))
    }

    pub(super) fn is_made_in(&self, pass: &[usize], value: usize) -> bool {
        self.program.values[value].producer.is_some_and(|producer| pass.contains(&producer))
    }

    pub(super) fn layout_of(&self, instruction: &Instruction) -> &Layout {
        &self.program.values[instruction.results.start].layout
    }

    /// The dtype that a pass computes its steps in.
    pub(super) fn wide_of(&self, pass: &[usize]) -> DType {
        match self.roles[pass[0]].0 {
            Role::Step(dtype) => dtype,
            _ => wide(self.program.values[self.program.instructions[pass[0]].results.start].dtype),
        }
    }

    /// Whether an instruction reads each element of the results of a pass just where the pass has it.
    fn can_join(&self, pass: &[usize], index: usize) -> bool {
        let instruction = &self.program.instructions[index];
        let is_whole = |operand: &Operand| {
            let value = &self.program.values[operand.value];
            let is_first = value
                .producer
                .is_some_and(|producer| self.program.instructions[producer].results.start == operand.value);
            is_first && operand.layout.offset == 0 && operand.layout.numel() == value.layout.numel()
        };
        let mut operands = self.operands_from(pass, index);
        match self.roles[index].0 {
            Role::Head => false,
            Role::Step(dtype) => {
                let layout = self.layout_of(instruction);
                let is_aligned = |operand: &Operand| operand.layout.broadcast(&layout.shape).lies_like(layout);
                dtype == self.wide_of(pass) && operands.all(|operand| is_whole(operand) && is_aligned(operand))
            }
            Role::Tail => {
                self.roles[pass[0]].0 != Role::Head
                    && operands.all(|operand| is_whole(operand) && operand.layout.is_dense())
            }
        }
    }

    fn is_within_limits(&self, pass: &[usize]) -> bool {
        // The host's single values cost a pass nothing.
        let is_array = |operand: &Operand, device: &Device| operand.layout.rank() > 0 || !device.is_cpu();
        let arrays = self.inputs_of(pass).into_iter().filter(|(operand, _)| is_array(operand, &self.roles[pass[0]].1));
        pass.len() <= MOST_STEPS && arrays.count() <= MOST_ARRAYS
    }

    /// What the steps of a pass read from outside it, each with the layout of its readers.
    pub(super) fn inputs_of(&self, pass: &[usize]) -> Vec<(&Operand, &Layout)> {
        let mut inputs = Vec::new();
        for &step in pass.iter().filter(|&&index| matches!(self.roles[index].0, Role::Step(_))) {
            let instruction = &self.program.instructions[step];
            for operand in instruction.operands.iter().filter(|operand| !self.is_made_in(pass, operand.value)) {
                let input = (operand, self.layout_of(instruction));
                if !inputs.contains(&input) {
                    inputs.push(input);
                }
            }
        }
        inputs
    }

    /// Whether a result of a pass is needed beyond it.
    pub(super) fn is_stored(&self, pass: &[usize], value: usize) -> bool {
        let reads =
            |&index: &usize| self.program.instructions[index].operands.iter().any(|operand| operand.value == value);
        let mut later = self.passes.iter().flatten().filter(|index| **index > pass[0] && !pass.contains(index));
        self.is_wanted[value] || later.any(reads)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, pass) in (1..).zip(&self.passes) {
            writeln!(f, "pass {number}:")?;
            for instruction in pass.iter().map(|&index| &self.program.instructions[index]) {
                f.write_str("    ")?;
                self.program.write_instruction(f, instruction)?;
                let mark = if self.is_stored(pass, instruction.results.start) { "" } else { ", not stored" };
                writeln!(f, "  ({}:{}{mark})", instruction.caller.file(), instruction.caller.line())?;
            }
        }
        match self.program.instructions.len() - self.passes.iter().map(Members::len).sum::<usize>() {
            0 => Ok(()),
            dead => writeln!(f, "left out: {dead} whose results nothing uses"),
        }
    }
}
