//! From the file's messages to a [`Network`]: names become slots, and functions are inlined.

use std::collections::{BTreeSet, HashMap};

use tapegrad_tensor::{Error, Result, Tensor};

use super::graph::{Attribute, Graph, Network, Node, Slot, Source};
use super::operators::{self, NEWEST_OPSET};
use super::{Port, Size};
use crate::format::external::Folder;
use crate::format::{proto, refuse, require, tensor};

/// The most graphs and calls of functions around a node.
const MOST_DEPTH: usize = 32;
/// A function that calls another twice doubles the work, so all that is inlined is counted: nodes, names and
/// attributes.
const MOST_ITEMS: usize = 4_000_000;
/// The bytes of attributes that count as one item.
const ITEM_BYTES: usize = 64;
/// The most unsupported things that an error lists.
const MOST_LISTED: usize = 100;

pub(super) fn network(model: &proto::Model, folder: Folder) -> Result<Network> {
    let Some(graph) = &model.graph else { refuse!("it is not an ONNX model: it has no graph") };
    require!(!graph.output.is_empty(), "its graph has no outputs");
    let key = |function: &'_ proto::Function| [&function.domain, &function.name, &function.overload].map(String::clone);
    let mut builder = Builder {
        functions: model.functions.iter().map(|function| (key(function), function)).collect(),
        folder,
        sources: Vec::new(),
        initializers: Vec::new(),
        unsupported: BTreeSet::new(),
        items: 0,
    };
    let context = Context { opsets: &model.opset_import, arguments: &HashMap::new(), depth: 0 };
    let built = builder.graph(graph, None, context)?;
    if !builder.unsupported.is_empty() {
        let listed: Vec<_> = builder.unsupported.iter().take(MOST_LISTED).map(String::as_str).collect();
        refuse!("it needs what tapegrad does not support: {}", listed.join(", "));
    }
    Ok(Network {
        graph: built,
        sources: builder.sources,
        initializers: builder.initializers,
        inputs: free_inputs(graph).map(port).collect::<Result<_>>()?,
        outputs: graph.output.iter().map(port).collect::<Result<_>>()?,
        metadata: model.metadata_props.iter().map(|entry| (entry.key.clone(), entry.value.clone())).collect(),
    })
}

/// Old files list their initializers among the inputs too.
fn free_inputs(graph: &proto::Graph) -> impl Iterator<Item = &proto::ValueInfo> {
    let initialized: BTreeSet<&String> = graph.initializer.iter().map(|tensor| &tensor.name).collect();
    graph.input.iter().filter(move |input| !initialized.contains(&input.name))
}

fn port(info: &proto::ValueInfo) -> Result<Port> {
    let name = info.name.clone();
    let Some(kind) = &info.r#type else { return Ok(Port { name, dtype: None, shape: None }) };
    let Some(kind) = &kind.tensor_type else {
        refuse!("{name:?} is not a tensor, but a sequence, a map or an optional")
    };
    let size = |dim: &proto::Dimension| match dim.dim_value.and_then(|size| size.try_into().ok()) {
        Some(size) => Size::Fixed(size),
        None => Size::Dynamic(dim.dim_param.clone().unwrap_or_default()),
    };
    let dtype =
        (kind.elem_type != 0).then(|| tensor::dtype_of(kind.elem_type.into())).transpose().map_err(about(&name))?;
    Ok(Port { dtype, shape: kind.shape.as_ref().map(|shape| shape.dim.iter().map(size).collect()), name })
}

fn about(name: &str) -> impl FnOnce(Error) -> Error {
    move |error| Error::new(error.kind(), "", format!("{:?}: {}", format!("{name:.200}"), error.message()))
}

struct Builder<'a> {
    /// By their domain, name and overload.
    functions: HashMap<[String; 3], &'a proto::Function>,
    folder: Folder,
    sources: Vec<Source>,
    initializers: Vec<(Slot, String)>,
    unsupported: BTreeSet<String>,
    items: usize,
}

/// The names that a node can see.
struct Scope<'a, 's> {
    own: HashMap<&'a str, Option<Slot>>,
    outer: Option<&'s Scope<'a, 's>>,
}

impl Scope<'_, '_> {
    /// An empty name leaves a value out, and so does a function's input that its call left out.
    fn find(&self, name: &str) -> Result<Option<Slot>> {
        match (self.own.get(name), self.outer) {
            _ if name.is_empty() => Ok(None),
            (Some(slot), _) => Ok(*slot),
            (None, Some(outer)) => outer.find(name),
            (None, None) => refuse!("the value {:?} is used before anything gives it", format!("{name:.200}")),
        }
    }
}

/// What a node's meaning depends on, beside names.
#[derive(Clone, Copy)]
struct Context<'a, 'c> {
    opsets: &'a [proto::OperatorSet],
    /// Within a function, the attributes of its call.
    arguments: &'c HashMap<&'a str, &'a proto::Attribute>,
    depth: usize,
}

impl<'a> Context<'a, '_> {
    fn deeper(self) -> Result<Self> {
        require!(self.depth < MOST_DEPTH, "its graphs and functions are nested over {MOST_DEPTH} deep");
        Ok(Self { depth: self.depth + 1, ..self })
    }

    /// A node's attributes by their names, with references to the call's resolved.
    fn attributes(self, node: &'a proto::Node) -> impl Iterator<Item = (&'a str, &'a proto::Attribute)> {
        node.attribute.iter().filter_map(move |attribute| match attribute.ref_attr_name.as_str() {
            "" => Some((attribute.name.as_str(), attribute)),
            reference => Some((attribute.name.as_str(), *self.arguments.get(reference)?)),
        })
    }
}

/// The default domain has two names.
fn domain_of(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}

impl<'a> Builder<'a> {
    fn count(&mut self, items: usize) -> Result<()> {
        self.items += items;
        require!(self.items <= MOST_ITEMS, "with its functions inlined, its graph has over {MOST_ITEMS} parts");
        Ok(())
    }

    fn slot(&mut self, source: Source) -> Slot {
        self.sources.push(source);
        self.sources.len() - 1
    }

    fn define(&mut self, name: &'a str, scope: &mut Scope<'a, '_>) -> Slot {
        let slot = self.slot(Source::Computed);
        scope.own.insert(name, Some(slot));
        slot
    }

    /// A tensor within a function is decoded for each call, and so is counted.
    fn tensor(&mut self, stored: &proto::Tensor, context: Context<'a, '_>) -> Result<Tensor> {
        let tensor = tensor::decode(stored, &mut self.folder).map_err(about(&stored.name))?;
        self.count(if context.depth > 1 { tensor.nbytes() / ITEM_BYTES } else { 0 })?;
        Ok(tensor)
    }

    fn graph(
        &mut self,
        stored: &'a proto::Graph,
        outer: Option<&Scope<'a, '_>>,
        context: Context<'a, '_>,
    ) -> Result<Graph> {
        let context = context.deeper()?;
        self.count(1 + stored.input.len() + stored.output.len() + stored.initializer.len())?;
        if !stored.sparse_initializer.is_empty() {
            self.unsupported.insert("sparse initializers".into());
        }
        let mut scope = Scope { own: HashMap::new(), outer };
        for initializer in &stored.initializer {
            let source = Source::Constant(self.tensor(initializer, context)?);
            let slot = self.slot(source);
            scope.own.insert(&initializer.name, Some(slot));
            self.initializers.push((slot, initializer.name.clone()));
        }
        let mut graph = Graph::default();
        graph.inputs.extend(free_inputs(stored).map(|input| self.define(&input.name, &mut scope)));
        stored.node.iter().try_for_each(|node| self.node(node, &mut scope, context, &mut graph.nodes))?;
        for output in &stored.output {
            let Some(slot) = scope.find(&output.name)? else { refuse!("an output of a graph has no value") };
            graph.outputs.push(slot);
            graph.declared.push(port(output).ok());
        }
        Ok(graph)
    }

    fn node(
        &mut self,
        stored: &'a proto::Node,
        scope: &mut Scope<'a, '_>,
        context: Context<'a, '_>,
        nodes: &mut Vec<Node>,
    ) -> Result<()> {
        let text_bytes =
            [&stored.name, &stored.op_type, &stored.domain, &stored.overload].map(String::len).iter().sum::<usize>()
                + stored.input.iter().chain(&stored.output).map(String::len).sum::<usize>();
        self.count(4 + stored.input.len() + stored.output.len() + stored.attribute.len() + text_bytes / ITEM_BYTES)?;
        let inputs = stored.input.iter().map(|name| scope.find(name)).collect::<Result<Vec<_>>>()?;
        if !self.functions.is_empty()
            && let Some(function) =
                self.functions.get(&[&stored.domain, &stored.op_type, &stored.overload].map(String::clone))
        {
            let outputs = self.inline(function, stored, inputs, context, nodes)?;
            scope.own.extend(stored.output.iter().map(String::as_str).zip(outputs));
            return Ok(());
        }

        let domain = domain_of(&stored.domain);
        let name = format!("{domain:.60}{}{:.60}", if domain.is_empty() { "" } else { "." }, stored.op_type);
        let name = name.escape_debug();
        let operator = operators::find(domain, &stored.op_type);
        let mut attributes = Vec::new();
        for (key, attribute) in context.attributes(stored) {
            let value = self.attribute(attribute, scope, context).map_err(about(&stored.name))?;
            match value.filter(|_| operator.is_none_or(|operator| operator.has_attribute(key))) {
                Some(value) => attributes.push((key.to_owned(), value)),
                None => _ = self.unsupported.insert(format!("the attribute {:?} of {name}", format!("{key:.60}"))),
            }
        }
        let outputs = stored.output.iter().map(|name| (!name.is_empty()).then(|| self.define(name, scope))).collect();
        let Some(operator) = operator else {
            self.unsupported.insert(name.to_string());
            return Ok(());
        };
        let Some(opset) = context.opsets.iter().find(|opset| domain_of(&opset.domain) == domain) else {
            refuse!("it uses {name}, but does not say from which operator set");
        };
        if opset.version > NEWEST_OPSET {
            self.unsupported.insert(format!("the operator set {}, which is newer than {NEWEST_OPSET}", opset.version));
        }
        let name = if stored.name.is_empty() { stored.output.first().unwrap_or(&stored.name) } else { &stored.name };
        nodes.push(Node {
            name: name.clone(),
            operator,
            version: opset.version,
            attributes,
            inputs,
            outputs,
            last_reads: Vec::new(),
        });
        Ok(())
    }

    /// Adds the nodes of a function, and returns the slots of its outputs.
    fn inline(
        &mut self,
        function: &'a proto::Function,
        call: &'a proto::Node,
        inputs: Vec<Option<Slot>>,
        context: Context<'a, '_>,
        nodes: &mut Vec<Node>,
    ) -> Result<Vec<Option<Slot>>> {
        let fits = inputs.len() <= function.input.len() && call.output.len() <= function.output.len();
        require!(fits, "a call of the function {:?} has too many inputs or outputs", function.name);
        self.count(function.input.len() + function.output.len() + function.attribute_proto.len())?;
        let defaults = function.attribute_proto.iter().map(|attribute| (attribute.name.as_str(), attribute));
        let arguments = defaults.chain(context.attributes(call)).collect();
        let opsets = if function.opset_import.is_empty() { context.opsets } else { &function.opset_import };
        let context = Context { opsets, arguments: &arguments, depth: context.deeper()?.depth };
        let inputs = inputs.into_iter().chain(std::iter::repeat(None));
        let mut scope = Scope { own: function.input.iter().map(String::as_str).zip(inputs).collect(), outer: None };
        function.node.iter().try_for_each(|node| self.node(node, &mut scope, context, nodes))?;
        function.output.iter().map(|name| scope.find(name)).collect()
    }

    /// `None` for a kind of value that no operator here takes.
    fn attribute(
        &mut self,
        stored: &'a proto::Attribute,
        scope: &Scope<'a, '_>,
        context: Context<'a, '_>,
    ) -> Result<Option<Attribute>> {
        use proto::Attribute as Stored;

        let texts = stored.strings.iter().chain(&stored.s).map(|text| ITEM_BYTES + text.len());
        self.count((size_of::<i64>() * (stored.ints.len() + stored.floats.len()) + texts.sum::<usize>()) / ITEM_BYTES)?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ok(Some(match (stored.r#type, &stored.t, &stored.g) {
            (Stored::INT, ..) => Attribute::Int(stored.i.unwrap_or_default()),
            (Stored::FLOAT, ..) => Attribute::Float(stored.f.unwrap_or_default().into()),
            (Stored::STRING, ..) => Attribute::Text(text(stored.s.as_deref().unwrap_or_default())),
            (Stored::INTS, ..) => Attribute::Ints(stored.ints.clone()),
            (Stored::FLOATS, ..) => Attribute::Floats(stored.floats.iter().map(|&value| value.into()).collect()),
            (Stored::STRINGS, ..) => Attribute::Texts(stored.strings.iter().map(|bytes| text(bytes)).collect()),
            (Stored::TENSOR, Some(tensor), _) => Attribute::Tensor(self.tensor(tensor, context)?),
            (Stored::GRAPH, _, Some(graph)) => Attribute::Graph(self.graph(graph, Some(scope), context)?),
            _ => return Ok(None),
        }))
    }
}
