//! Makes one graph for all sizes out of graphs for several.

use std::collections::HashMap;

use tapegrad_tensor::seam::epsilon;
use tapegrad_tensor::{DType, Result};

use super::formula::{Formula, RealFormula, Symbol, Term};
use super::graph::{Graph, Id, Node, Numbers, Value, int};
use super::sizes::Dynamic;
use crate::format::proto;
use crate::format::tensor::{code_of, row_major};

pub(super) const CHANGES_WITH_SIZE: &str =
    "the function's ops or their options change with a dynamic size here, so no one graph can stand for it";

const NO_FORMULA: &str = "an argument changes with a dynamic size, by no formula that could be found";

/// Graphs that differ only in their shapes and numbers.
pub(super) struct Family {
    /// The first.
    pub graph: Graph,
    /// For each value that has a shape, that of each graph.
    shapes: Vec<Vec<Vec<usize>>>,
    /// For each value that is numbers, those of each graph.
    numbers: Vec<Vec<Numbers>>,
}

impl Family {
    pub(super) fn new(graph: Graph) -> Self {
        let shapes = graph.shapes.iter().map(|known| known.iter().map(|(_, shape)| shape.clone()).collect()).collect();
        let numbers =
            |value: &Value| if let Value::Numbers(numbers) = value { vec![numbers.clone()] } else { Vec::new() };
        Self { shapes, numbers: graph.values.iter().map(numbers).collect(), graph }
    }

    /// Fails at the first node where `other` differs in more than its numbers.
    pub(super) fn add(&mut self, mut other: Graph) -> Result<()> {
        for (own, theirs) in self.graph.nodes.iter_mut().zip(&mut other.nodes) {
            merge_ceil_mode(own, theirs);
            let is_same =
                own.operator == theirs.operator && own.inputs == theirs.inputs && own.outputs == theirs.outputs;
            if !is_same || own.attributes != theirs.attributes {
                return Err(theirs.origin.error(CHANGES_WITH_SIZE));
            }
            for &input in own.inputs.iter().flatten() {
                if let Some(cause) = difference(&self.graph.values[input], &other.values[input])? {
                    return Err(own.origin.error(cause));
                }
            }
        }
        let rank =
            |graph: &Graph| graph.shapes.iter().map(|known| known.as_ref().map(|(_, s)| s.len())).collect::<Vec<_>>();
        if self.graph.outputs != other.outputs || rank(&self.graph) != rank(&other) {
            let common = self.graph.nodes.len().min(other.nodes.len());
            let extra = self.graph.nodes.get(common).or(other.nodes.get(common));
            return Err(extra.map_or(self.graph.origin, |node| node.origin).error(CHANGES_WITH_SIZE));
        }
        for (id, (value, shape)) in other.values.into_iter().zip(other.shapes).enumerate() {
            self.shapes[id].extend(shape.map(|(_, shape)| shape));
            if let Value::Numbers(numbers) = value {
                self.numbers[id].push(numbers);
            }
        }
        Ok(())
    }

    /// For a graph that differs in how it moves elements, and so cannot be added. Its arithmetic must have the numbers
    /// that are the same in all the others, since those are written as constants.
    pub(super) fn check_constants(&self, other: &Graph) -> Result<()> {
        const MOVES: [&str; 8] =
            ["Concat", "Expand", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"];

        let [own, theirs] =
            [&self.graph, other].map(|graph| graph.nodes.iter().filter(|node| !MOVES.contains(&node.operator)));
        for (own, theirs) in own.zip(theirs).take_while(|(own, theirs)| own.operator == theirs.operator) {
            for (&id, &other_id) in own.inputs.iter().flatten().zip(theirs.inputs.iter().flatten()) {
                if let ([first, rest @ ..], Value::Numbers(number)) = (&self.numbers[id][..], &other.values[other_id])
                    && rest.iter().all(|later| later == first)
                    && number != first
                {
                    return Err(own.origin.error(NO_FORMULA));
                }
            }
        }
        Ok(())
    }

    fn sizes(&self, value: Id, dim: usize) -> Vec<i64> {
        self.shapes[value].iter().map(|shape| shape[dim] as i64).collect()
    }

    /// The declarations of some inputs or outputs. A size that follows a dynamic one exactly has its name.
    pub(super) fn describe(
        &self,
        names: &[String],
        values: &[Id],
        dynamic: &[Dynamic],
        inputs: &[String],
    ) -> Vec<proto::ValueInfo> {
        let sizes_of = |Dynamic { dims, .. }: &Dynamic| {
            inputs
                .iter()
                .position(|name| *name == dims[0].0)
                .map(|input| self.sizes(self.graph.inputs[input], dims[0].1))
        };
        let describe = |(name, &value): (&String, &Id)| {
            let (dtype, shape) = self.graph.shapes[value].as_ref().expect("an input or an output was a tensor");
            let dimension = |dim: usize| match self.sizes(value, dim) {
                sizes if !varies(&sizes) => proto::Dimension { dim_value: Some(sizes[0]), dim_param: None },
                sizes => {
                    let same = dynamic.iter().find(|dynamic| sizes_of(dynamic).as_ref() == Some(&sizes));
                    let name = same.map_or_else(|| format!("{name}_{dim}"), |dynamic| dynamic.name.clone());
                    proto::Dimension { dim_value: None, dim_param: Some(name) }
                }
            };
            let shape = Some(proto::Shape { dim: (0..shape.len()).map(dimension).collect() });
            let tensor_type = Some(proto::TensorType { elem_type: code_of(*dtype), shape });
            proto::ValueInfo { name: name.clone(), r#type: Some(proto::Type { tensor_type }) }
        };
        names.iter().zip(values).map(describe).collect()
    }

    /// The graph in which nodes compute the numbers that differ, each just before it is needed.
    pub(super) fn into_graph(mut self) -> Result<Graph> {
        let mut sizes = SizeNodes::default();
        for input in self.graph.inputs.clone() {
            self.offer(input, &mut sizes);
        }
        sizes.of_inputs = sizes.symbols.len();
        for mut node in std::mem::take(&mut self.graph.nodes) {
            self.graph.origin = node.origin;
            for input in node.inputs.iter_mut().flatten() {
                if self.numbers[*input].iter().any(|numbers| *numbers != self.numbers[*input][0]) {
                    let computed = sizes.compute(&mut self.graph, &self.numbers[*input]);
                    *input = computed.ok_or_else(|| node.origin.error(NO_FORMULA))?;
                    // A bound such as `t - 32` stops at 0 for a shorter input. ONNX would count it from the end.
                    if node.operator == "Slice" {
                        let zero = self.graph.integers([0]);
                        *input = self.graph.op("Max", &[*input, zero]);
                    }
                }
            }
            node.outputs.iter().for_each(|&output| self.offer(output, &mut sizes));
            self.graph.nodes.push(node);
        }
        Ok(self.graph)
    }

    /// Lets later formulas use the dimensions of a value. Of those that agree in all recordings, an input's is kept, or
    /// else the latest, which is the likeliest to agree at other sizes too.
    fn offer(&self, value: Id, nodes: &mut SizeNodes) {
        for dim in 0..self.shapes[value].first().map_or(0, Vec::len) {
            let symbol = Symbol { value, dim, sizes: self.sizes(value, dim) };
            match nodes.symbols.iter().position(|known| known.sizes == symbol.sizes) {
                Some(known) if known >= nodes.of_inputs => nodes.symbols[known] = symbol,
                None if varies(&symbol.sizes) => nodes.symbols.push(symbol),
                _ => {}
            }
        }
    }
}

fn varies(values: &[i64]) -> bool {
    values.iter().any(|&value| value != values[0])
}

/// A pool shows that it rounds its output size up only at the sizes where that matters.
fn merge_ceil_mode(own: &mut Node, theirs: &mut Node) {
    for (own, theirs) in
        own.attributes.iter_mut().zip(&mut theirs.attributes).filter(|(own, _)| own.name == "ceil_mode")
    {
        own.i = own.i.max(theirs.i);
        theirs.i = own.i;
    }
}

/// Why two values cannot be one, if they differ in more than numbers.
fn difference(own: &Value, theirs: &Value) -> Result<Option<&'static str>> {
    use Numbers::*;
    const CHANGING_CONSTANT: &str = "an operand that was made from Rust values changes with a dynamic size; make it with \
                                     tensor ops such as `arange` and `full`";

    let is_alike = match (own, theirs) {
        (Value::Computed, Value::Computed) => true,
        (Value::Weight(a), Value::Weight(b)) => {
            let is_same_kind = a.is_same_size(b) && a.dtype() == b.dtype();
            let is_same = a.is_set_to(b) || (is_same_kind && row_major(a)?.bytes() == row_major(b)?.bytes());
            return Ok((!is_same).then_some(CHANGING_CONSTANT));
        }
        (Value::Numbers(a), Value::Numbers(b)) => match (a, b) {
            (Integers(a), Integers(b)) | (Shape(a), Shape(b)) => a.len() == b.len(),
            (Integer(_, a), Integer(_, b)) | (Real(_, a), Real(_, b)) => a == b,
            _ => false,
        },
        _ => false,
    };
    Ok((!is_alike).then_some(CHANGES_WITH_SIZE))
}

/// The nodes that compute numbers from shapes. Each integer among them is a vector of one element.
#[derive(Default)]
struct SizeNodes {
    symbols: Vec<Symbol>,
    /// How many of the first symbols are dimensions of the inputs.
    of_inputs: usize,
    /// The node that reads a dimension of a value.
    reads: HashMap<(Id, usize), Id>,
}

impl SizeNodes {
    /// Adds the nodes that give these numbers in the recordings.
    fn compute(&mut self, graph: &mut Graph, recorded: &[Numbers]) -> Option<Id> {
        let column = |index: usize| -> Vec<i64> {
            let entry = |numbers: &Numbers| match numbers {
                Numbers::Integers(list) | Numbers::Shape(list) => list[index],
                Numbers::Integer(value, _) => *value,
                Numbers::Real(bits, _) => *bits as i64,
            };
            recorded.iter().map(entry).collect()
        };
        let (vector, from, to) = match &recorded[0] {
            first @ (Numbers::Integers(list) | Numbers::Shape(list)) => {
                let columns: Vec<_> = (0..list.len()).map(column).collect();
                return self.list(graph, &columns, matches!(first, Numbers::Shape(_)));
            }
            Numbers::Integer(_, dtype) => {
                (self.integer(graph, &Formula::fit(&column(0), &self.symbols)?), DType::I64, *dtype)
            }
            Numbers::Real(_, dtype) => {
                let values: Vec<_> = column(0).into_iter().map(|bits| f64::from_bits(bits as u64)).collect();
                // The user may have worked it out in f32, with a few roundings.
                let tolerance = 4.0 * epsilon(DType::F32).max(epsilon(*dtype));
                (self.real(graph, &RealFormula::fit(&values, tolerance, &self.symbols)?), DType::F64, *dtype)
            }
        };
        let scalar = graph.reshape(vector, &[]);
        Some(graph.cast(scalar, from, to))
    }

    /// In a shape, one size needs no formula: -1 stands for the only one that varies, or for one that has none.
    fn list(&mut self, graph: &mut Graph, columns: &[Vec<i64>], mut may_infer: bool) -> Option<Id> {
        if may_infer && columns.iter().filter(|column| varies(column)).count() == 1 {
            return Some(graph.integers(columns.iter().map(|column| if varies(column) { -1 } else { column[0] })));
        }
        let mut parts = Vec::new();
        for column in columns {
            parts.push(match varies(column).then(|| Formula::fit(column, &self.symbols)) {
                None => graph.integers([column[0]]),
                Some(Some(formula)) => self.integer(graph, &formula),
                Some(None) => std::mem::take(&mut may_infer).then(|| graph.integers([-1]))?,
            });
        }
        Some(if let [part] = parts[..] { part } else { graph.op_with("Concat", &parts, [int("axis", 0)]) })
    }

    fn integer(&mut self, graph: &mut Graph, formula: &Formula) -> Id {
        let with = |graph: &mut Graph, operator, x: Id, number: i64, neutral: i64| {
            if number == neutral {
                return x;
            }
            let number = graph.integers([number]);
            graph.op(operator, &[x, number])
        };
        let mut terms = Vec::new();
        for Term { factor, symbols } in &formula.terms {
            let sizes: Vec<_> = symbols.iter().map(|&symbol| self.read(graph, symbol)).collect();
            let product = sizes.into_iter().reduce(|a, b| graph.op("Mul", &[a, b])).expect("a term has a symbol");
            terms.push(with(graph, "Mul", product, *factor, 1));
        }
        let sum = terms.into_iter().reduce(|a, b| graph.op("Add", &[a, b])).expect("a formula has a term");
        let shifted = with(graph, "Add", sum, formula.offset, 0);
        with(graph, "Div", shifted, formula.divisor, 1)
    }

    fn real(&mut self, graph: &mut Graph, formula: &RealFormula) -> Id {
        let base = self.integer(graph, &formula.base);
        let mut value = graph.cast(base, DType::I64, DType::F64);
        for (operator, number) in [("Pow", formula.power), ("Mul", formula.scale)] {
            if number != 1.0 {
                let number = graph.real(number, DType::F64);
                value = graph.op(operator, &[value, number]);
            }
        }
        value
    }

    fn read(&mut self, graph: &mut Graph, symbol: usize) -> Id {
        let Symbol { value, dim, .. } = self.symbols[symbol];
        *self
            .reads
            .entry((value, dim))
            .or_insert_with(|| graph.op_with("Shape", &[value], [int("start", dim), int("end", dim + 1)]))
    }
}
