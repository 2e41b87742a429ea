//! What an operator sees of its node: inputs and attributes, each checked as it is asked for.

use tapegrad_tensor::{DType, Device, Element, Result, Tensor};

use super::graph::{Attribute, Graph, Node};
use super::run::Run;
use crate::format::tensor::dtype_of;
use crate::format::{refuse, require};

/// The largest size, stride or padding that an attribute may give. Sums and products of two cannot overflow.
const LARGEST_SIZE: i64 = i32::MAX as i64;

pub(super) struct Call<'a> {
    node: &'a Node,
    inputs: Vec<Option<Tensor>>,
    run: &'a Run,
}

impl<'a> Call<'a> {
    pub(super) fn new(node: &'a Node, inputs: Vec<Option<Tensor>>, run: &'a Run) -> Self {
        Self { node, inputs, run }
    }

    /// The operator set that the node is from.
    pub(super) fn version(&self) -> i64 {
        self.node.version
    }

    pub(super) fn output_count(&self) -> usize {
        self.node.outputs.len()
    }

    pub(super) fn wants(&self, output: usize) -> bool {
        self.node.outputs.get(output).is_some_and(Option::is_some)
    }

    /// Where the node computes. Shapes and constants stay on the CPU until they meet a tensor that lies elsewhere.
    pub(super) fn device(&self) -> Device {
        self.inputs.iter().flatten().map(Tensor::device).find(|device| !device.is_cpu()).unwrap_or_default()
    }

    /// An input where it lies, for its shape or for reading on the host.
    pub(super) fn unmoved(&self, index: usize) -> Option<&Tensor> {
        self.inputs.get(index)?.as_ref()
    }

    pub(super) fn optional(&self, index: usize) -> Result<Option<Tensor>> {
        let device = self.device();
        self.unmoved(index).map(|x| if x.device() == device { Ok(x.clone()) } else { x.to(device) }).transpose()
    }

    pub(super) fn input(&self, index: usize) -> Result<Tensor> {
        self.optional(index)?.map_or_else(|| refuse!("its input {index} is missing"), Ok)
    }

    /// The first `N` inputs.
    pub(super) fn inputs<const N: usize>(&self) -> Result<[Tensor; N]> {
        let inputs: Vec<_> = (0..N).map(|index| self.input(index)).collect::<Result<_>>()?;
        Ok(inputs.try_into().expect("so many were collected"))
    }

    pub(super) fn inputs_from(&self, first: usize) -> Result<Vec<Tensor>> {
        (first..self.inputs.len()).map(|index| self.input(index)).collect()
    }

    /// The values of an input that may be left out.
    pub(super) fn values<T: Element>(&self, index: usize) -> Result<Option<Vec<T>>> {
        self.unmoved(index).map(|input| input.detach().to_vec()).transpose()
    }

    /// The one value of an input that may be left out.
    pub(super) fn value<T: Element>(&self, index: usize) -> Result<Option<T>> {
        self.unmoved(index).map(|input| input.detach().item()).transpose()
    }

    /// The values of an input that must be there.
    pub(super) fn list(&self, index: usize) -> Result<Vec<i64>> {
        given(self.values(index)?, format_args!("input {index}"))
    }

    /// The one value of an input that must be there.
    pub(super) fn number<T: Element>(&self, index: usize) -> Result<T> {
        given(self.value(index)?, format_args!("input {index}"))
    }

    /// Integers that older operator sets give as an attribute, and newer ones as an input.
    pub(super) fn ints_or_input(&self, name: &str, index: usize) -> Result<Option<Vec<i64>>> {
        self.ints(name)?.map_or_else(|| self.values(index), |ints| Ok(Some(ints.to_vec())))
    }

    /// An attribute's value, unless it is left out. `pick` refuses one of another kind.
    fn attribute<T>(&self, name: &str, pick: impl FnOnce(&'a Attribute) -> Option<T>) -> Result<Option<T>> {
        let Some((_, value)) = self.node.attributes.iter().find(|(key, _)| key == name) else { return Ok(None) };
        pick(value).map_or_else(|| refuse!("its attribute {name:?} is of the wrong kind"), |value| Ok(Some(value)))
    }

    pub(super) fn optional_int(&self, name: &str) -> Result<Option<i64>> {
        self.attribute(name, |value| if let Attribute::Int(value) = value { Some(*value) } else { None })
    }

    pub(super) fn int(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    pub(super) fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    /// A positive count, which must be given unless it has a `default`.
    pub(super) fn count(&self, name: &str, default: Option<i64>) -> Result<i64> {
        checked(name, given(self.optional_int(name)?.or(default), name)?, 1)
    }

    pub(super) fn optional_float(&self, name: &str) -> Result<Option<f64>> {
        self.attribute(name, |value| if let Attribute::Float(value) = value { Some(*value) } else { None })
    }

    pub(super) fn float(&self, name: &str, default: f64) -> Result<f64> {
        Ok(self.optional_float(name)?.unwrap_or(default))
    }

    pub(super) fn text(&self, name: &str) -> Result<Option<&'a str>> {
        self.attribute(name, |value| if let Attribute::Text(value) = value { Some(value.as_str()) } else { None })
    }

    /// The value that goes with an attribute's text. The first is the default.
    pub(super) fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let text = self.text(name)?.unwrap_or(choices[0].0);
        let Some((_, value)) = choices.iter().find(|(key, _)| *key == text) else {
            refuse!(
                "its {name} is {text:?}, but must be one of {:?}",
                Vec::from_iter(choices.iter().map(|(key, _)| key))
            );
        };
        Ok(*value)
    }

    pub(super) fn ints(&self, name: &str) -> Result<Option<&'a [i64]>> {
        self.attribute(name, |value| if let Attribute::Ints(values) = value { Some(&values[..]) } else { None })
    }

    /// `len` sizes that are no less than `least`, which is also the default of each.
    pub(super) fn sizes(&self, name: &str, len: usize, least: i64) -> Result<Vec<i64>> {
        let Some(sizes) = self.ints(name)? else { return Ok(vec![least; len]) };
        require!(sizes.len() == len, "its {name} {sizes:?} must have {len} values");
        sizes.iter().map(|&size| checked(name, size, least)).collect()
    }

    pub(super) fn floats(&self, name: &str) -> Result<Option<&'a [f64]>> {
        self.attribute(name, |value| if let Attribute::Floats(values) = value { Some(&values[..]) } else { None })
    }

    pub(super) fn texts(&self, name: &str) -> Result<Option<&'a [String]>> {
        self.attribute(name, |value| if let Attribute::Texts(values) = value { Some(&values[..]) } else { None })
    }

    pub(super) fn tensor(&self, name: &str) -> Result<Option<&'a Tensor>> {
        self.attribute(name, |value| if let Attribute::Tensor(tensor) = value { Some(tensor) } else { None })
    }

    /// An attribute that names a dtype. Zero means the same as none.
    pub(super) fn dtype(&self, name: &str) -> Result<Option<DType>> {
        self.optional_int(name)?.filter(|&code| code != 0).map(dtype_of).transpose()
    }

    /// An attribute that is one of the dimensions of `x`.
    pub(super) fn axis(&self, name: &str, default: i64, x: &Tensor) -> Result<usize> {
        axis(self.int(name, default)?, x.dim())
    }

    pub(super) fn graph(&self, name: &str) -> Result<Option<&'a Graph>> {
        self.attribute(name, |value| if let Attribute::Graph(graph) = value { Some(graph) } else { None })
    }

    /// Runs one of the node's graphs.
    pub(super) fn run(&self, graph: &Graph, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        self.run.graph(graph, inputs)
    }
}

/// A value that the model must give.
pub(super) fn given<T>(value: Option<T>, what: impl std::fmt::Display) -> Result<T> {
    value.map_or_else(|| refuse!("its {what} is missing"), Ok)
}

/// A size from the model, if it is neither below `least` nor absurdly large.
pub(super) fn checked(name: &str, size: i64, least: i64) -> Result<i64> {
    require!(
        (least..=LARGEST_SIZE).contains(&size),
        "its {name} must be from {least} to {LARGEST_SIZE}, but is {size}"
    );
    Ok(size)
}

/// A dimension that may count from the end.
pub(super) fn axis(axis: i64, rank: usize) -> Result<usize> {
    let rank = rank as i64;
    require!((-rank..rank).contains(&axis), "its axis {axis} is out of range for {rank} dimensions");
    Ok(axis.rem_euclid(rank) as usize)
}
