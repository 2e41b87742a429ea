//! A list of primitives that were recorded and not run, and how `compile` makes, plans and runs one.

mod compile;
mod layout;
mod plan;
mod recording;
mod run;

use std::fmt;
use std::ops::Range;
use std::panic::Location;

use smallvec::SmallVec;
use tapegrad_core::{DType, Layout};

pub use compile::{CompileOptions, compile, compile_with, explain};
pub use plan::Plan;

use crate::primitive::Primitive;
use crate::trace::Call;

/// Primitives in the order in which they were called. It prints one on each line, as `t3: f32[32, 10] = add t1 t2`.
#[derive(Clone, Debug, Default)]
pub struct Program {
    #[doc(hidden)]
    pub values: Vec<Value>,
    #[doc(hidden)]
    pub instructions: Vec<Instruction>,
}

/// An input of a program, or a result of one of its instructions. Its number is its index.
#[derive(Clone, Debug)]
pub struct Value {
    /// The type of the elements.
    pub dtype: DType,
    /// Its shape and strides.
    pub layout: Layout,
    /// The index of the instruction that gives it.
    pub producer: Option<usize>,
}

/// One call of a primitive.
#[derive(Clone, Debug)]
pub struct Instruction {
    /// The public op that called it.
    pub name: &'static str,
    /// What to compute.
    pub primitive: Primitive,
    /// The user's line.
    pub caller: &'static Location<'static>,
    /// Its inputs.
    pub operands: SmallVec<[Operand; 3]>,
    /// The numbers of its outputs.
    pub results: Range<usize>,
}

/// A value as an instruction sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct Operand {
    /// Its number.
    pub value: usize,
    /// A view of its memory.
    pub layout: Layout,
}

#[doc(hidden)]
impl Program {
    /// Adds a value that comes from outside, and returns its number.
    pub fn push_input(&mut self, dtype: DType, layout: Layout) -> usize {
        self.values.push(Value { dtype, layout, producer: None });
        self.values.len() - 1
    }

    /// Adds a call, and returns the numbers of its results.
    pub fn push(
        &mut self,
        call: &Call<'_>,
        operands: SmallVec<[Operand; 3]>,
        results: impl IntoIterator<Item = (DType, Layout)>,
    ) -> Range<usize> {
        let first = self.values.len();
        let producer = Some(self.instructions.len());
        self.values.extend(results.into_iter().map(|(dtype, layout)| Value { dtype, layout, producer }));
        let results = first..self.values.len();
        let Call { name, primitive, caller } = *call;
        self.instructions.push(Instruction {
            name,
            primitive: primitive.clone(),
            caller,
            operands,
            results: results.clone(),
        });
        results
    }
}

impl Program {
    fn write_value(&self, f: &mut fmt::Formatter<'_>, number: usize) -> fmt::Result {
        write!(f, "t{number}: {}{:?}", self.values[number].dtype, self.values[number].layout.shape)
    }

    /// An operand that is a view has its shape after it.
    fn write_instruction(&self, f: &mut fmt::Formatter<'_>, instruction: &Instruction) -> fmt::Result {
        for result in instruction.results.clone() {
            f.write_str(if result == instruction.results.start { "" } else { ", " })?;
            self.write_value(f, result)?;
        }
        write!(f, " = {}", instruction.label())?;
        for Operand { value, layout } in &instruction.operands {
            write!(f, " t{value}")?;
            if *layout != self.values[*value].layout {
                write!(f, "{:?}", layout.shape)?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for input in (0..self.values.len()).filter(|&number| self.values[number].producer.is_none()) {
            self.write_value(f, input)?;
            writeln!(f)?;
        }
        for instruction in &self.instructions {
            self.write_instruction(f, instruction)?;
            writeln!(f)?;
        }
        Ok(())
    }
}

impl Instruction {
    /// The call that it records.
    pub fn call(&self) -> Call<'_> {
        Call { name: self.name, primitive: &self.primitive, caller: self.caller }
    }

    /// The name of the op that is computed, which may be only a part of the public one.
    fn label(&self) -> &'static str {
        if let Primitive::Elementwise { op, .. } = self.primitive { op.name() } else { self.name }
    }
}
