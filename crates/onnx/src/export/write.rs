//! Saves a graph: names for its values, its weights, and the file.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::path::Path;

use prost::Message;
use tapegrad_io::write_atomically;
use tapegrad_tensor::seam::ViewKey;
use tapegrad_tensor::{Result, Tensor, bail, ensure};

use super::graph::{Graph, Id, Numbers, Value};
use super::{ExportOptions, OP};
use crate::format::tensor::{describe, row_major};
use crate::format::{MOST_BYTES, proto};

/// The first operator set that has `Attention` and `RMSNormalization`, and the version of the format that came with it.
const OPSET: i64 = 23;
const IR_VERSION: i64 = 11;
/// A smaller weight stays in the model's own file, where tools that infer shapes can read it.
const LEAST_EXTERNAL_BYTES: usize = 1024;
/// External tensors start at multiples of this, so that a runtime can map them on any system.
const ALIGNMENT: usize = 1 << 16;

pub(super) struct Ports {
    pub inputs: Vec<proto::ValueInfo>,
    pub outputs: Vec<proto::ValueInfo>,
}

/// Gives each value a name of its own.
struct Names {
    of_values: HashMap<Id, String>,
    taken: HashSet<String>,
}

impl Names {
    fn give(&mut self, id: Id, mut name: String) -> String {
        while !self.taken.insert(name.clone()) {
            name.push('_');
        }
        self.of_values.insert(id, name.clone());
        name
    }
}

#[track_caller]
pub(super) fn file(path: &Path, graph: Graph, ports: Ports, options: ExportOptions) -> Result<()> {
    let mut known_weights = HashMap::new();
    for (name, tensor) in &options.names {
        known_weights.entry(ViewKey::of(tensor.as_ref().map_err(Clone::clone)?)).or_insert(name.as_str());
    }
    let (mut stored, weights) = message(&graph, ports, &known_weights)?;

    // Half of the room for the graph is kept for the lengths and the locations that are still to be added.
    let bytes = weights.iter().map(Tensor::nbytes).sum::<usize>().saturating_add(2 * stored.encoded_len());
    let mut is_external = vec![false; weights.len()];
    if options.external_data || bytes > MOST_BYTES {
        is_external = weights.iter().map(|weight| weight.nbytes() >= LEAST_EXTERNAL_BYTES).collect();
        let external = stored.initializer.iter_mut().zip(&weights).zip(&is_external).filter(|(_, is)| **is);
        write_external(path, external.map(|(pair, _)| pair))?;
    }
    for ((initializer, weight), _) in
        stored.initializer.iter_mut().zip(&weights).zip(&is_external).filter(|(_, is)| !**is)
    {
        initializer.raw_data = Some(row_major(weight)?.bytes().to_vec().into());
    }
    let model = proto::Model {
        ir_version: IR_VERSION,
        producer_name: "tapegrad".into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        graph: Some(stored),
        opset_import: vec![proto::OperatorSet { domain: String::new(), version: OPSET }],
        metadata_props: options.metadata.into_iter().map(|(key, value)| proto::Entry { key, value }).collect(),
        functions: Vec::new(),
    };
    ensure!(model.encoded_len() <= MOST_BYTES, Argument, OP, "the graph alone is over the format's limit of 2 GiB");
    write_atomically(path, |out| Ok(out.write_all(&model.encode_to_vec())?))
}

/// The graph without the values of its initializers, and those.
fn message(graph: &Graph, ports: Ports, known_weights: &HashMap<ViewKey, &str>) -> Result<(proto::Graph, Vec<Tensor>)> {
    let mut names = Names { of_values: HashMap::new(), taken: HashSet::new() };
    for (&id, port) in graph.inputs.iter().zip(&ports.inputs).chain(graph.outputs.iter().zip(&ports.outputs)) {
        names.give(id, port.name.clone());
    }
    let mut stored =
        proto::Graph { name: "main".into(), input: ports.inputs, output: ports.outputs, ..Default::default() };
    let mut weights = Vec::new();
    for node in &graph.nodes {
        for &id in node.inputs.iter().flatten() {
            match &graph.values[id] {
                _ if names.of_values.contains_key(&id) => {}
                Value::Computed => unreachable!("a node follows those that it reads"),
                Value::Weight(weight) => {
                    let known = known_weights.get(&ViewKey::of(weight));
                    let name = known.map_or_else(|| format!("weight_{}", weights.len()), |name| name.to_string());
                    stored.initializer.push(describe(&names.give(id, name), weight));
                    weights.push(weight.clone());
                }
                // As nodes, these are not taken for parameters by whoever trains the model.
                Value::Numbers(numbers) => stored.node.push(constant_node(names.give(id, format!("c{id}")), numbers)?),
            }
        }
        let input =
            node.inputs.iter().map(|id| id.map_or_else(String::new, |id| names.of_values[&id].clone())).collect();
        let mut name_of =
            |id: &Id| names.of_values.get(id).cloned().unwrap_or_else(|| names.give(*id, format!("t{id}")));
        stored.node.push(proto::Node {
            input,
            output: node.outputs.iter().map(&mut name_of).collect(),
            name: format!("{}_{}", node.origin.name, stored.node.len()),
            op_type: node.operator.into(),
            attribute: node.attributes.clone(),
            ..Default::default()
        });
    }
    Ok((stored, weights))
}

fn constant_node(name: String, numbers: &Numbers) -> Result<proto::Node> {
    let tensor = match numbers {
        Numbers::Integers(list) | Numbers::Shape(list) => Tensor::from_slice(list, [list.len()])?,
        Numbers::Integer(value, dtype) => Tensor::new(*value)?.to(*dtype)?,
        Numbers::Real(bits, dtype) => Tensor::new(f64::from_bits(*bits))?.to(*dtype)?,
    };
    let value = proto::Tensor { raw_data: Some(row_major(&tensor)?.bytes().to_vec().into()), ..describe("", &tensor) };
    let attribute = proto::Attribute {
        name: "value".into(),
        r#type: proto::Attribute::TENSOR,
        t: Some(Box::new(value)),
        ..Default::default()
    };
    Ok(proto::Node { output: vec![name], op_type: "Constant".into(), attribute: vec![attribute], ..Default::default() })
}

/// Writes weights to a file beside the model, one at a time, and notes in their messages where they lie.
#[track_caller]
fn write_external<'a>(model: &Path, weights: impl Iterator<Item = (&'a mut proto::Tensor, &'a Tensor)>) -> Result<()> {
    let Some(name) = model.file_name().and_then(|name| name.to_str()) else {
        bail!(Argument, OP, "the name of {model:?} is not UTF-8, so the model could not refer to its external data");
    };
    let location = format!("{name}.data");
    write_atomically(model.with_file_name(&location), |out: &mut dyn Write| {
        let mut end = 0usize;
        for (stored, weight) in weights {
            let offset = if weight.nbytes() >= ALIGNMENT { end.next_multiple_of(ALIGNMENT) } else { end };
            out.write_all(&vec![0; offset - end])?;
            out.write_all(row_major(weight)?.bytes())?;
            end = offset + weight.nbytes();
            let entries = [
                ("location", location.clone()),
                ("offset", offset.to_string()),
                ("length", weight.nbytes().to_string()),
            ];
            stored.external_data = entries.map(|(key, value)| proto::Entry { key: key.into(), value }).into();
            stored.data_location = proto::Tensor::EXTERNAL;
        }
        Ok(())
    })
}
