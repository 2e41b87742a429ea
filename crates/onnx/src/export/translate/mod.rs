//! The operators of ONNX that stand for each primitive.
//!
//! A number that may follow a dynamic size goes into an input of a node, never into an attribute, and no choice of
//! operators depends on one. The graphs of all sizes then differ only in their constants.

mod elementwise;
mod layers;
mod recurrent;
mod shapes;
mod windows;

use tapegrad_tensor::seam::core::ops::rnn::Cell;
use tapegrad_tensor::seam::{
    AttentionOp, IndexOp, Instruction, NormOp, PoolOp, Primitive, Resample, RnnOp, ScanOp, SearchOp, SoftmaxOp, SortOp,
};
use tapegrad_tensor::{DType, Result};

use super::graph::{Graph, Id, Origin, Value};
use super::record::Recording;

/// An operand, as a value of the graph and of the recording.
#[derive(Clone, Copy)]
struct Operand<'a> {
    id: Id,
    value: usize,
    dtype: DType,
    shape: &'a [usize],
}

struct Translator<'a> {
    recording: &'a Recording,
    graph: Graph,
    /// For each value of the recording that has been translated.
    ids: Vec<Option<Id>>,
    /// For each value of the recording, whether an output depends on it.
    is_needed: Vec<bool>,
}

/// The graph of all that the outputs depend on.
pub(super) fn translate(recording: &Recording, origin: Origin) -> Result<Graph> {
    let program = &recording.program;
    let mut is_needed = vec![false; program.values.len()];
    recording.outputs.iter().for_each(|&(_, value)| is_needed[value] = true);
    let mut needed = Vec::new();
    for instruction in program.instructions.iter().rev() {
        if is_needed[instruction.results.clone()].contains(&true) {
            instruction.operands.iter().for_each(|operand| is_needed[operand.value] = true);
            needed.push(instruction);
        }
    }

    let mut translator =
        Translator { recording, graph: Graph::new(origin), ids: vec![None; is_needed.len()], is_needed };
    for value in 0..recording.input_count {
        let id = translator.graph.value(Value::Computed);
        translator.define(value, id);
        translator.graph.inputs.push(id);
    }
    for instruction in needed.into_iter().rev() {
        translator.graph.origin = Origin { name: instruction.name, caller: instruction.caller };
        translator.instruction(instruction)?;
    }
    translator.graph.origin = origin;
    for &(_, value) in &recording.outputs {
        // An output needs a name of its own, though it may be an input, a weight or another output.
        let source = translator.operand(value)?;
        let id = translator.graph.op("Identity", &[source.id]);
        translator.graph.shapes[id] = Some((source.dtype, source.shape.to_vec()));
        translator.graph.outputs.push(id);
    }
    Ok(without_dead_nodes(translator.graph))
}

/// A translation may look past a view to what it was made from, and so leave the view unread.
fn without_dead_nodes(mut graph: Graph) -> Graph {
    let mut is_read = vec![false; graph.values.len()];
    graph.outputs.iter().for_each(|&output| is_read[output] = true);
    graph.nodes.reverse();
    graph.nodes.retain(|node| {
        let is_live = node.outputs.iter().any(|&output| is_read[output]);
        node.inputs.iter().flatten().for_each(|&input| is_read[input] |= is_live);
        is_live
    });
    graph.nodes.reverse();
    graph
}

impl<'a> Translator<'a> {
    fn define(&mut self, value: usize, id: Id) {
        let recorded = &self.recording.program.values[value];
        self.ids[value] = Some(id);
        self.graph.shapes[id] = Some((recorded.dtype, recorded.layout.shape.to_vec()));
    }

    fn operand(&mut self, value: usize) -> Result<Operand<'a>> {
        let recorded = &self.recording.program.values[value];
        let id = match self.ids[value] {
            Some(id) => id,
            None => *self.ids[value].insert(self.graph.constant(&self.recording.constants[&value])?),
        };
        Ok(Operand { id, value, dtype: recorded.dtype, shape: &recorded.layout.shape })
    }

    fn producer(&self, value: usize) -> Option<&'a Instruction> {
        let program = &self.recording.program;
        program.values[value].producer.map(|index| &program.instructions[index])
    }

    fn refuse<T>(&self, what: impl std::fmt::Display) -> Result<T> {
        Err(self.graph.origin.error(format_args!("it cannot be exported, as ONNX has no equivalent of {what}")))
    }

    fn instruction(&mut self, instruction: &'a Instruction) -> Result<()> {
        let inputs =
            instruction.operands.iter().map(|operand| self.operand(operand.value)).collect::<Result<Vec<_>>>()?;
        let first = &self.recording.program.values[instruction.results.start];
        if first.dtype.is_complex() || inputs.iter().any(|input| input.dtype.is_complex()) {
            return self.refuse("arithmetic on complex numbers");
        }
        let shape = &first.layout.shape;
        let needs_second = instruction.results.len() > 1 && self.is_needed[instruction.results.start + 1];
        let outputs = match (&instruction.primitive, &inputs[..]) {
            (Primitive::Create { source, dtype, .. }, []) => vec![self.create(source, shape, *dtype)?],
            (Primitive::Cast(dtype), [x]) => vec![self.graph.cast(x.id, x.dtype, *dtype)],
            (Primitive::Copy | Primitive::Transfer(_), [x]) => vec![x.id],
            (&Primitive::Elementwise { op, dtype }, _) => vec![self.elementwise(op, dtype, &inputs)?],
            (Primitive::View(view), [x]) => vec![self.view(view, x)],
            (&Primitive::Concat { dim }, _) => vec![self.concat(&inputs, dim)],
            (&Primitive::Reduce { op, dims, dropped, divisor }, [x]) => {
                vec![self.reduce(x, op, [dims, dropped], divisor)]
            }
            (&Primitive::Scan(ScanOp::Running { op, dim, reverse }), [x]) => vec![self.scan(x, op, dim, reverse)?],
            (&Primitive::Search(SearchOp::ArgExtreme { dim, largest }), [x]) => vec![self.arg_extreme(x, dim, largest)],
            (Primitive::Sort(SortOp::Argsort { dim, descending, ranks }), [x]) => {
                vec![self.argsort(x, *dim, *descending, ranks)]
            }
            (&Primitive::Index(IndexOp::Gather { dim, .. }), [x, index]) => vec![self.gather(x, index, dim)?],
            (&Primitive::Index(IndexOp::Scatter { dim, op }), _) => vec![self.scatter(&inputs, dim, op)],
            (&Primitive::Matmul { transposed }, _) => vec![self.matmul(&inputs, transposed)],
            (Primitive::Conv(conv), _) => vec![self.conv(conv, &inputs)?],
            (Primitive::Resample(Resample(axes)), [x]) => vec![self.resample(x, axes)?],
            (Primitive::Pool(PoolOp::Max { windows, .. }), [x]) => self.max_pool(x, windows, shape, needs_second)?,
            (&Primitive::Softmax(SoftmaxOp::Forward { dim, log }), [x]) => vec![self.softmax(x, dim, log)],
            (Primitive::Norm(NormOp::Forward(norm)), _) => vec![self.norm(norm, &inputs)?],
            (Primitive::Attention(AttentionOp::Forward(attention)), _) => {
                vec![self.attention(attention, &inputs, shape)?]
            }
            (Primitive::Rnn(RnnOp::Forward(Cell::Lstm)), [gates, h0, c0, weight]) => {
                self.lstm([gates, h0, c0, weight], instruction.results.start + 1)?
            }
            (Primitive::Rnn(RnnOp::Forward(Cell::Gru)), [gates, h0, _, weight]) => self.gru([gates, h0, weight])?,
            (primitive, _) => return self.refuse(format_args!("its primitive {}", <&str>::from(primitive))),
        };
        if self.is_needed[instruction.results.clone()][outputs.len()..].contains(&true) {
            return self.refuse("the statistics that it gives beside its result");
        }
        instruction.results.clone().zip(outputs).for_each(|(value, id)| self.define(value, id));
        Ok(())
    }

    /// Runs an operator that takes no booleans on those as small integers.
    fn as_number(&mut self, x: &Operand<'_>) -> (Id, DType) {
        let dtype = if x.dtype == DType::Bool { DType::I32 } else { x.dtype };
        (self.graph.cast(x.id, x.dtype, dtype), dtype)
    }
}
