//! Small models, written message by message.

use prost::Message;
use tapegrad_onnx::{Model, proto};
use tapegrad_tensor::Result;

fn names(list: &str) -> Vec<String> {
    list.split_whitespace().map(|name| name.replace('-', "")).collect()
}

/// Names are separated by spaces, and `-` leaves an input out.
pub(crate) fn node(operator: &str, inputs: &str, outputs: &str) -> proto::Node {
    proto::Node { op_type: operator.into(), input: names(inputs), output: names(outputs), ..Default::default() }
}

pub(crate) fn with_graphs<const N: usize>(node: proto::Node, graphs: [(&str, proto::Graph); N]) -> proto::Node {
    let attribute = |(name, graph): (&str, _)| proto::Attribute {
        name: name.into(),
        r#type: proto::Attribute::GRAPH,
        g: Some(Box::new(graph)),
        ..Default::default()
    };
    proto::Node { attribute: graphs.map(attribute).into(), ..node }
}

pub(crate) fn graph(inputs: &str, nodes: impl Into<Vec<proto::Node>>, outputs: &str) -> proto::Graph {
    let ports = |list| names(list).into_iter().map(|name| proto::ValueInfo { name, r#type: None }).collect();
    proto::Graph { input: ports(inputs), node: nodes.into(), output: ports(outputs), ..Default::default() }
}

pub(crate) fn floats(name: &str, values: &[f32]) -> proto::Tensor {
    let dims = vec![values.len() as i64];
    proto::Tensor { name: name.into(), dims, data_type: 1, float_data: values.into(), ..Default::default() }
}

pub(crate) fn model(graph: proto::Graph) -> proto::Model {
    let opset_import = vec![proto::OperatorSet { domain: String::new(), version: 17 }];
    proto::Model { ir_version: 8, graph: Some(graph), opset_import, ..Default::default() }
}

pub(crate) fn load(model: &proto::Model) -> Result<Model> {
    Model::load_bytes(model.encode_to_vec())
}
