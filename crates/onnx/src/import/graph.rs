//! A model in the form in which it is run.

use std::collections::BTreeMap;

use tapegrad_tensor::Tensor;

use super::Port;
use super::operators::Operator;

/// The number of a value. A model's graphs share one numbering, so a branch or a loop's body reads what lies around it.
pub(super) type Slot = usize;

pub(super) struct Network {
    pub graph: Graph,
    /// For each slot.
    pub sources: Vec<Source>,
    /// The name of each initializer. Its source is a constant until it is known to be a weight.
    pub initializers: Vec<(Slot, String)>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub metadata: BTreeMap<String, String>,
}

/// Where a value comes from.
pub(super) enum Source {
    /// A node, or the inputs of a graph.
    Computed,
    Constant(Tensor),
    Parameter(String),
    Buffer(String),
}

#[derive(Default)]
pub(super) struct Graph {
    pub inputs: Vec<Slot>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<Slot>,
    /// What the file says of each output, if that is a tensor.
    pub declared: Vec<Option<Port>>,
}

pub(super) struct Node {
    pub name: String,
    pub operator: &'static Operator,
    /// The operator set that it is from.
    pub version: i64,
    pub attributes: Vec<(String, Attribute)>,
    /// `None` stands for one that is left out.
    pub inputs: Vec<Option<Slot>>,
    pub outputs: Vec<Option<Slot>>,
    /// The values of its graph that nothing reads after it.
    pub last_reads: Vec<Slot>,
}

pub(super) enum Attribute {
    Int(i64),
    Float(f64),
    Text(String),
    Tensor(Tensor),
    Graph(Graph),
    Ints(Vec<i64>),
    Floats(Vec<f64>),
    Texts(Vec<String>),
}

impl Node {
    pub(super) fn graphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes
            .iter()
            .filter_map(|(_, value)| if let Attribute::Graph(graph) = value { Some(graph) } else { None })
    }

    pub(super) fn graphs_mut(&mut self) -> impl Iterator<Item = &mut Graph> {
        self.attributes
            .iter_mut()
            .filter_map(|(_, value)| if let Attribute::Graph(graph) = value { Some(graph) } else { None })
    }

    /// Visits each value that it or one of its graphs reads, with whether a gradient may flow to it.
    pub(super) fn for_each_read(&self, visit: &mut dyn FnMut(Slot, bool)) {
        for (position, slot) in self.inputs.iter().enumerate() {
            slot.inspect(|&slot| visit(slot, !self.operator.fixed.contains(&position)));
        }
        self.graphs().for_each(|graph| graph.for_each_read(visit));
    }
}

impl Graph {
    pub(super) fn for_each_read(&self, visit: &mut dyn FnMut(Slot, bool)) {
        self.nodes.iter().for_each(|node| node.for_each_read(visit));
        self.outputs.iter().for_each(|&slot| visit(slot, true));
    }
}
