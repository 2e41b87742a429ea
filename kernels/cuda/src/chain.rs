//! Fused element-wise ops: a kernel whose source is written for each chain. `chain.cuh` has its loop.
//!
//! The source follows from the ops and their dtypes alone. Sizes, strides and constants are parameters, so a new shape
//! compiles nothing.

use tapegrad_core::ops::chain::{Chain, Destination, Head, Input, Source};
use tapegrad_core::{Backend, DType, Layout, Result};

use crate::elementwise::kernel_name;
use crate::launch::{Param, Walk, Words};
use crate::variant::Access;
use crate::{Array, Buffer, Context, Operand, catalog};

/// Runs a chain, as [`Backend::chain`] says.
pub(crate) fn run(
    context: &'static Context,
    chain: &Chain,
    head: Option<Head<'_, Buffer>>,
    inputs: &[Input<'_, Buffer>],
) -> Result<Vec<Array>> {
    let mut results = head.map_or(Ok(Vec::new()), |head| head.run(context))?;
    let reduced = chain.reduction.as_ref().map(|tail| tail.step);
    let mut outputs = Vec::new();
    for (index, step) in chain.steps.iter().enumerate() {
        match step.destination {
            Some(Destination::Head) => outputs.push((index, results[0].clone())),
            None if reduced != Some(index) => {}
            _ => outputs.push((index, context.allocate(step.dtype, step.layout.clone())?)),
        }
    }

    let mut params = Params::default();
    let head_name = results.first().map(|head| params.add(Operand::Array(head), &head.layout)).transpose()?;
    let names = inputs.iter().map(|input| params.add(input.operand, input.read_as)).collect::<Result<Vec<_>>>()?;
    params.outputs = outputs.iter().map(|(_, output)| output.clone()).collect();
    let stored: Vec<usize> = outputs.iter().map(|&(index, _)| index).collect();
    let name = catalog::generated(&definition(chain, &params, head_name.as_deref(), &names, &stored));
    context.launch(name, chain.wide, params.access(chain.numel()).threads(), &[&params])?;

    let is_new = |index: usize| chain.steps[index].destination == Some(Destination::New);
    results.extend(outputs.iter().filter(|(index, _)| is_new(*index)).map(|(_, output)| output.clone()));
    if let Some(tail) = &chain.reduction {
        let (_, operand) = outputs.iter().find(|(index, _)| *index == tail.step).expect("it was stored");
        results.push(context.reduce(tail.op, &operand.view(tail.view.clone()), tail.dims, operand.dtype)?);
    }
    Ok(results)
}

/// The kernel's declaration from after its name on. `head` and `inputs` are the expressions for those sources.
fn definition(chain: &Chain, params: &Params, head: Option<&str>, inputs: &[String], stored: &[usize]) -> String {
    let mut steps = String::new();
    for (index, step) in chain.steps.iter().enumerate() {
        let source = |source: &Source| match *source {
            Source::Head => head.unwrap_or_default().to_owned(),
            Source::Input(input) => inputs[input].clone(),
            Source::Step(earlier) => format!("t{earlier}"),
        };
        let operands = step.sources.iter().map(source).collect::<Vec<_>>().join(", ");
        let value = step.op.map_or(operands.clone(), |op| format!("op_{}<W>(work, {{{operands}}})", kernel_name(op)));
        steps += &match step.dtype {
            DType::F16 | DType::BF16 => format!("    W t{index} = rounded({:?}, {value});\n", step.dtype),
            _ => format!("    W t{index} = {value};\n"),
        };
    }
    let results = stored.iter().map(|index| format!("t{index}")).collect::<Vec<_>>().join(", ");
    let types = if chain.wide == DType::F32 { "single" } else { "floating" };
    let [arrays, constants, outputs] = [params.arrays.len(), params.constants.len() + 1, stored.len()];
    format!(
        "{types}, Chain<W, {arrays}, {constants}, {outputs}> chain) {{\n  specialise(work, chain);\n  \
         chain.run(work, [&](Several<W, {arrays}> v) {{\n{steps}    \
         return Several<W, {outputs}>{{{results}}};\n  }});\n}}\n"
    )
}

/// The C++ `Chain`.
#[derive(Default)]
struct Params {
    arrays: Vec<(Array, Walk<1>)>,
    constants: Vec<f64>,
    outputs: Vec<Array>,
}

impl Params {
    /// Adds an operand of steps that have this layout, and returns the expression for its value.
    fn add(&mut self, operand: Operand<'_>, layout: &Layout) -> Result<String> {
        match operand {
            Operand::Constant(constant) => {
                self.constants.push(constant.number.re);
                Ok(format!("W(chain.constants[{}])", self.constants.len() - 1))
            }
            Operand::Array(array) => {
                let walk = Walk::along([&array.layout.broadcast(&layout.shape)], &layout.order())?;
                self.arrays.push((array.clone(), walk));
                Ok(format!("v[{}]", self.arrays.len() - 1))
            }
        }
    }

    fn access(&self, elements: usize) -> Access {
        let arrays = self.arrays.iter().map(|(array, _)| array).chain(&self.outputs);
        let access = Access::in_packs(elements, arrays).dividing(elements);
        self.arrays.iter().fold(access, |access, (_, walk)| access.along(walk))
    }
}

impl Param for Params {
    fn write(&self, words: &mut Words) {
        for (array, walk) in &self.arrays {
            array.write(words);
            walk.write(words);
        }
        // C++ has no empty arrays, so there is one constant more.
        self.constants.iter().chain(&[0.0]).for_each(|constant| constant.write(words));
        self.outputs.iter().for_each(|output| output.write(words));
    }
}
