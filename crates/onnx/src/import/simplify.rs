//! What is settled once, when a model is loaded: which values are weights, which are constant, and when each can be
//! freed.

use std::collections::{BTreeMap, HashSet};

use tapegrad_autograd::{Buffer, Param};
use tapegrad_tensor::{Result, Tensor};

use super::call::Call;
use super::graph::{Graph, Network, Node, Source};
use super::idioms;
use super::run::Run;

/// A list of integers up to this long is taken for shapes or axes, and not for a table.
const LONGEST_CONSTANT: usize = 64;
/// The elements of all results that are folded, which bounds the time and memory that a file can claim.
const MOST_FOLDED: usize = 1 << 22;
/// The operators of shape arithmetic. A result of theirs is at most as large as its inputs together, or their product.
const FOLDED: [&str; 19] = [
    "Add",
    "Cast",
    "Concat",
    "Div",
    "Equal",
    "Gather",
    "Identity",
    "Mod",
    "Mul",
    "Neg",
    "Reshape",
    "Shape",
    "Slice",
    "Sqrt",
    "Squeeze",
    "Sub",
    "Transpose",
    "Unsqueeze",
    "Where",
];

#[derive(Default)]
pub(super) struct Weights {
    pub parameters: BTreeMap<String, Param>,
    pub buffers: BTreeMap<String, Buffer>,
}

/// Makes the initializers parameters or buffers, but for single numbers and short lists of integers.
pub(super) fn take_weights(network: &mut Network) -> Result<Weights> {
    let mut fixed = HashSet::new();
    network.graph.for_each_read(&mut |slot, has_gradient| fixed.extend((!has_gradient).then_some(slot)));
    for node in network.graph.nodes.iter().rev().filter(|node| ["Identity", "Cast"].contains(&node.operator.name)) {
        if node.outputs.iter().flatten().any(|slot| fixed.contains(slot)) {
            fixed.extend(node.inputs.iter().flatten());
        }
    }
    let mut weights = Weights::default();
    for (slot, mut name) in std::mem::take(&mut network.initializers) {
        let Source::Constant(tensor) = &network.sources[slot] else { continue };
        let is_float = tensor.dtype().is_inexact();
        if tensor.dim() == 0 || tensor.is_empty() || (!is_float && tensor.numel() <= LONGEST_CONSTANT) {
            continue;
        }
        // Two branches may each have an initializer of one name.
        while weights.parameters.contains_key(&name) || weights.buffers.contains_key(&name) {
            name = format!("{name}_{slot}");
        }
        network.sources[slot] = if is_float && !fixed.contains(&slot) {
            weights.parameters.insert(name.clone(), Param::new(tensor)?);
            Source::Parameter(name)
        } else {
            weights.buffers.insert(name.clone(), Buffer::new(tensor.clone()));
            Source::Buffer(name)
        };
    }
    Ok(weights)
}

/// Computes the nodes whose inputs are small constants, replaces known formulas, and drops those that nothing needs.
pub(super) fn fold(network: &mut Network) {
    fold_graph(&mut network.graph, &mut network.sources, &mut 0);
}

fn fold_graph(graph: &mut Graph, sources: &mut [Source], folded: &mut usize) {
    graph.nodes.retain_mut(|node| {
        node.graphs_mut().for_each(|graph| fold_graph(graph, sources, folded));
        let Some(result) = constant_result(node, sources, folded) else { return true };
        node.outputs.iter().flatten().for_each(|&slot| sources[slot] = Source::Constant(result.clone()));
        false
    });
    idioms::replace(graph, sources);
    prune(graph);
}

/// Drops the nodes that nothing needs, and tells the others which values they are the last to read.
fn prune(graph: &mut Graph) {
    let own: HashSet<_> =
        graph.nodes.iter().flat_map(|node| node.outputs.iter().flatten()).chain(&graph.inputs).copied().collect();
    let mut is_read: HashSet<_> = graph.outputs.iter().copied().collect();
    let mut needed = Vec::new();
    for mut node in std::mem::take(&mut graph.nodes).into_iter().rev() {
        if node.outputs.iter().flatten().any(|slot| is_read.contains(slot)) {
            let mut last_reads = Vec::new();
            node.for_each_read(&mut |slot, _| {
                last_reads.extend((is_read.insert(slot) && own.contains(&slot)).then_some(slot))
            });
            node.last_reads = last_reads;
            needed.push(node);
        }
    }
    graph.nodes.extend(needed.into_iter().rev());
}

/// A node that fails is left to do so when it runs, since it may lie in a branch that is never taken.
fn constant_result(node: &Node, sources: &[Source], folded: &mut usize) -> Option<Tensor> {
    let is_constant = node.operator.name == "Constant";
    if node.outputs.len() != 1 || !(is_constant || FOLDED.contains(&node.operator.name) && *folded < MOST_FOLDED) {
        return None;
    }
    let input = |slot: &Option<usize>| match slot.map(|slot| &sources[slot]) {
        None => Some(None),
        Some(Source::Constant(tensor)) if tensor.numel() <= LONGEST_CONSTANT => Some(Some(tensor.clone())),
        Some(_) => None,
    };
    let inputs = node.inputs.iter().map(input).collect::<Option<_>>()?;
    let result = (node.operator.run)(&Call::new(node, inputs, &Run::new(Vec::new()))).ok()?.pop()?;
    *folded += if is_constant { 0 } else { result.numel() };
    Some(result)
}
