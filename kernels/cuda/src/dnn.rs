//! Describes work in the terms of cuDNN's graph API: tensors, and the operations between them.
//!
//! cuDNN fuses a graph into a few kernels if it recognises the pattern. A tensor that it need not store is virtual.

use smallvec::SmallVec;
use tapegrad_core::ops::conv::ConvPart;
use tapegrad_core::{DType, Layout, Sizes};

use crate::variant::WIDEST;
use crate::{Array, OnDevice};

/// A tensor's place in its graph.
pub(crate) type Id = usize;

/// A graph, and the data of one run of it.
#[derive(Default)]
pub(crate) struct Graph {
    pub(crate) structure: Structure,
    /// For each tensor that is not virtual, its address, or the bits of its value.
    pub(crate) bindings: SmallVec<[u64; 16]>,
}

/// All that a plan depends on.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Structure {
    pub(crate) tensors: Vec<Tensor>,
    pub(crate) operations: Vec<Operation>,
    /// Whether f32 operands may be rounded to TF32.
    pub(crate) tf32: bool,
    /// Graphs that have the same list here may share their compiled kernels, though their other sizes differ.
    pub(crate) family: Option<Vec<usize>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Tensor {
    pub(crate) dtype: DType,
    pub(crate) shape: Sizes,
    pub(crate) strides: Sizes,
    pub(crate) place: Place,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    /// With its alignment in bytes.
    Device(usize),
    /// One f32 that is passed with the call.
    Host,
    Virtual,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    Pointwise {
        op: Pointwise,
        inputs: SmallVec<[Id; 3]>,
        output: Id,
    },
    Matmul {
        factors: [Id; 2],
        output: Id,
    },
    /// Along the dimensions in which the output has size 1.
    Reduce {
        op: Reduction,
        input: Id,
        output: Id,
    },
    /// The same memory, under the output's shape and strides.
    Reshape {
        input: Id,
        output: Id,
    },
    /// `parts` are the input, the weight and the output.
    Convolution {
        result: ConvPart,
        window: Box<Window>,
        parts: [Id; 3],
    },
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Pointwise {
    Add,
    Sub,
    Mul,
    Div,
    Exp,
    Log,
    /// Each element's index along this dimension.
    Index(usize),
    AtLeast,
    /// The first operand where the third is true, and otherwise the second.
    Select,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Reduction {
    Sum,
    Max,
}

/// How a convolution's window moves, for each spatial dimension.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Window {
    /// Before the first input, and after the last.
    pub(crate) padding: [Sizes; 2],
    pub(crate) stride: Sizes,
    pub(crate) dilation: Sizes,
}

impl Graph {
    /// An array that the graph reads, or that it writes.
    pub(crate) fn array(&mut self, x: &Array) -> Id {
        self.bindings.push(x.address());
        let alignment = 1 << (x.address() | WIDEST as u64).trailing_zeros();
        self.add(x.dtype, &x.layout, Place::Device(alignment))
    }

    /// A number that broadcasts to four dimensions.
    pub(crate) fn number(&mut self, value: f32) -> Id {
        self.bindings.push(value.to_bits().into());
        self.add(DType::F32, &Layout::contiguous(&[1; 4]), Place::Host)
    }

    pub(crate) fn push(&mut self, operation: Operation) {
        self.structure.operations.push(operation);
    }

    /// The result has the shape of the first input.
    pub(crate) fn map(&mut self, op: Pointwise, inputs: &[Id]) -> Id {
        let dtype = match op {
            Pointwise::Index(_) => DType::I32,
            Pointwise::AtLeast => DType::Bool,
            _ => DType::F32,
        };
        let output = self.intermediate(dtype, &self.shape(inputs[0]));
        self.push(Operation::Pointwise { op, inputs: inputs.into(), output });
        output
    }

    pub(crate) fn scaled(&mut self, x: Id, factor: f32) -> Id {
        let factor = self.number(factor);
        self.map(Pointwise::Mul, &[x, factor])
    }

    /// The heads of `b` may each serve a group of those of `a`.
    pub(crate) fn matmul(&mut self, a: Id, b: Id) -> Id {
        let mut shape = self.shape(a);
        shape[3] = self.shape(b)[3];
        let output = self.intermediate(DType::F32, &shape);
        self.push(Operation::Matmul { factors: [a, b], output });
        output
    }

    /// Reduces the last of four dimensions.
    pub(crate) fn reduce_rows(&mut self, op: Reduction, input: Id) -> Id {
        let mut shape = self.shape(input);
        shape[3] = 1;
        let output = self.intermediate(DType::F32, &shape);
        self.push(Operation::Reduce { op, input, output });
        output
    }

    /// Swaps the last two of four dimensions.
    pub(crate) fn transpose(&mut self, input: Id) -> Id {
        let Tensor { shape, strides, .. } = self.structure.tensors[input].clone();
        let output = self.add(DType::F32, &Layout { shape, strides, offset: 0 }.transpose(2, 3), Place::Virtual);
        self.push(Operation::Reshape { input, output });
        output
    }

    /// Gives a virtual tensor another dtype than f32.
    pub(crate) fn rounded(&mut self, x: Id, dtype: DType) -> Id {
        self.structure.tensors[x].dtype = dtype;
        x
    }

    /// Has the result of the last operation, which is `x`, written to an array of its shape.
    pub(crate) fn store(&mut self, x: Id, array: &Array) {
        assert_eq!(x + 1, self.structure.tensors.len(), "the bindings are in the order of the tensors");
        self.structure.tensors.pop();
        self.array(array);
    }

    fn shape(&self, x: Id) -> Sizes {
        self.structure.tensors[x].shape.clone()
    }

    fn intermediate(&mut self, dtype: DType, shape: &[usize]) -> Id {
        self.add(dtype, &Layout::contiguous(shape), Place::Virtual)
    }

    fn add(&mut self, dtype: DType, layout: &Layout, place: Place) -> Id {
        let tensors = &mut self.structure.tensors;
        tensors.push(Tensor { dtype, shape: layout.shape.clone(), strides: layout.strides.clone(), place });
        tensors.len() - 1
    }
}
