//! A graph of ONNX's operators, as it is being built.

use std::panic::Location;

use tapegrad_tensor::{DType, Error, ErrorKind, Result, Tensor};

use crate::format::proto::Attribute;
use crate::format::tensor::code_of;

/// The number of a value.
pub(super) type Id = usize;

/// The op of the user's that something stands for.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub name: &'static str,
    pub caller: &'static Location<'static>,
}

impl Origin {
    pub(super) fn error(self, message: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Argument, self.name, message).blame(self.name, self.caller)
    }
}

pub(super) struct Node {
    pub operator: &'static str,
    /// `None` stands for one that is left out.
    pub inputs: Vec<Option<Id>>,
    pub outputs: Vec<Id>,
    pub attributes: Vec<Attribute>,
    pub origin: Origin,
}

pub(super) enum Value {
    /// An input of the graph, or an output of a node.
    Computed,
    /// A tensor that must be the same at all sizes.
    Weight(Tensor),
    /// Numbers that may follow the dynamic sizes.
    Numbers(Numbers),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Numbers {
    /// A vector of i64.
    Integers(Vec<i64>),
    /// The target of a reshape, in which -1 may stand for one size.
    Shape(Vec<i64>),
    /// A zero-dim integer or boolean.
    Integer(i64, DType),
    /// A zero-dim float, as its bits in f64, so that NaN equals itself.
    Real(u64, DType),
}

pub(super) struct Graph {
    pub nodes: Vec<Node>,
    pub values: Vec<Value>,
    /// The shape of each value that was a tensor of the recording, and `None` for the steps between those.
    pub shapes: Vec<Option<(DType, Vec<usize>)>>,
    pub inputs: Vec<Id>,
    pub outputs: Vec<Id>,
    /// What new nodes stand for.
    pub origin: Origin,
}

impl Graph {
    pub(super) fn new(origin: Origin) -> Self {
        Self {
            nodes: Vec::new(),
            values: Vec::new(),
            shapes: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            origin,
        }
    }

    pub(super) fn value(&mut self, value: Value) -> Id {
        self.values.push(value);
        self.shapes.push(None);
        self.values.len() - 1
    }

    /// Adds a node that may leave out inputs, and returns its `N` outputs.
    pub(super) fn node<const N: usize>(
        &mut self,
        operator: &'static str,
        inputs: &[Option<Id>],
        attributes: impl Into<Vec<Attribute>>,
    ) -> [Id; N] {
        let outputs = std::array::from_fn(|_| self.value(Value::Computed));
        let origin = self.origin;
        self.nodes.push(Node {
            operator,
            inputs: inputs.into(),
            outputs: outputs.into(),
            attributes: attributes.into(),
            origin,
        });
        outputs
    }

    pub(super) fn op_with(
        &mut self,
        operator: &'static str,
        inputs: &[Id],
        attributes: impl Into<Vec<Attribute>>,
    ) -> Id {
        let [output] = self.node(operator, &inputs.iter().copied().map(Some).collect::<Vec<_>>(), attributes);
        output
    }

    pub(super) fn op(&mut self, operator: &'static str, inputs: &[Id]) -> Id {
        self.op_with(operator, inputs, [])
    }

    pub(super) fn integers(&mut self, values: impl IntoIterator<Item = i64>) -> Id {
        self.value(Value::Numbers(Numbers::Integers(values.into_iter().collect())))
    }

    pub(super) fn sizes(&mut self, values: &[usize]) -> Id {
        self.integers(values.iter().map(|&value| value as i64))
    }

    pub(super) fn integer(&mut self, value: i64, dtype: DType) -> Id {
        self.value(Value::Numbers(Numbers::Integer(value, dtype)))
    }

    pub(super) fn real(&mut self, value: f64, dtype: DType) -> Id {
        self.value(Value::Numbers(Numbers::Real(value.to_bits(), dtype)))
    }

    /// A tensor as a constant. A single number may follow the dynamic sizes, as the length does in `x / length`.
    pub(super) fn constant(&mut self, tensor: &Tensor) -> Result<Id> {
        Ok(match tensor.dtype() {
            dtype if tensor.dim() > 0 || dtype.is_complex() => self.value(Value::Weight(tensor.clone())),
            dtype if dtype.is_floating_point() => self.real(tensor.item()?, dtype),
            dtype => self.integer(tensor.item()?, dtype),
        })
    }

    pub(super) fn cast(&mut self, x: Id, from: DType, to: DType) -> Id {
        match self.values[x] {
            _ if from == to => x,
            Value::Numbers(Numbers::Real(bits, DType::F64)) if to.is_floating_point() => {
                self.real(f64::from_bits(bits), to)
            }
            Value::Numbers(Numbers::Integer(value, _)) if to.is_floating_point() => self.real(value as f64, to),
            _ => self.op_with("Cast", &[x], [int("to", code_of(to))]),
        }
    }

    pub(super) fn reshape(&mut self, x: Id, shape: &[usize]) -> Id {
        let has_zero = shape.contains(&0);
        let sizes = shape.iter().map(|&size| size as i64).collect();
        let target =
            self.value(Value::Numbers(if has_zero { Numbers::Integers(sizes) } else { Numbers::Shape(sizes) }));
        self.op_with("Reshape", &[x, target], Vec::from_iter(has_zero.then(|| int("allowzero", 1))))
    }

    pub(super) fn permute(&mut self, x: Id, order: &[usize]) -> Id {
        if order.is_sorted() { x } else { self.op_with("Transpose", &[x], [ints("perm", order)]) }
    }

    pub(super) fn expand(&mut self, x: Id, shape: &[usize]) -> Id {
        let shape = self.sizes(shape);
        self.op("Expand", &[x, shape])
    }
}

pub(super) fn int(name: &str, value: impl TryInto<i64>) -> Attribute {
    Attribute { name: name.into(), r#type: Attribute::INT, i: value.try_into().ok(), ..Default::default() }
}

pub(super) fn ints(name: &str, values: &[usize]) -> Attribute {
    let ints = values.iter().map(|&value| value as i64).collect();
    Attribute { name: name.into(), r#type: Attribute::INTS, ints, ..Default::default() }
}

pub(super) fn float(name: &str, value: f64) -> Attribute {
    Attribute { name: name.into(), r#type: Attribute::FLOAT, f: Some(value as f32), ..Default::default() }
}

pub(super) fn text(name: &str, value: &'static str) -> Attribute {
    Attribute { name: name.into(), r#type: Attribute::STRING, s: Some(value.into()), ..Default::default() }
}
