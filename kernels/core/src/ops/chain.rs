//! Element-wise ops and casts that are fused into one pass over memory.
//!
//! All steps of a chain give dense results of one length, and a step reads an earlier one at its own position in
//! memory. So the pass needs no shapes but to broadcast its inputs. Each step is still rounded to its own dtype, and so
//! has the bits that it would have by itself.

use smallvec::SmallVec;

use super::conv::Conv;
use super::elementwise::Op;
use super::norm::Norm;
use super::reduce;
use crate::{Array, Backend, DType, Layout, Memory, Operand, Result};

/// The most steps of a chain. A longer one would save little more, and outgrow the first-level cache.
pub const MOST_STEPS: usize = 24;
/// The most arrays that a chain reads. Each takes 288 of the 4,096 bytes that a CUDA kernel's parameters may have.
pub const MOST_ARRAYS: usize = 10;

/// Steps that are computed together, a tile at a time.
#[derive(Clone, Debug)]
pub struct Chain {
    /// What all steps compute in: f32 or f64.
    pub wide: DType,
    /// At least one step. Each reads only earlier ones.
    pub steps: Vec<Step>,
    /// What one of the steps goes on to. A chain that has one has no [`Head`].
    pub reduction: Option<Reduction>,
}

/// One op of a chain.
#[derive(Clone, Debug)]
pub struct Step {
    /// `None` for a cast.
    pub op: Option<Op>,
    /// Its operands.
    pub sources: SmallVec<[Source; 3]>,
    /// The dtype of its result.
    pub dtype: DType,
    /// The layout of its result.
    pub layout: Layout,
    /// Where the result is stored, if anything beyond the chain needs it.
    pub destination: Option<Destination>,
}

/// Where an operand comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The first result of the [`Head`].
    Head,
    /// The [`Input`] with this index.
    Input(usize),
    /// The step with this index.
    Step(usize),
}

/// Where a result goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    /// To a new array.
    New,
    /// Over the first result of the [`Head`], which has its dtype. At most one step goes there.
    Head,
}

/// A reduction of the result of a step.
#[derive(Clone, Debug)]
pub struct Reduction {
    /// The index of the step, whose dtype is the chain's wide one.
    pub step: usize,
    /// A dense view of all of its result.
    pub view: Layout,
    /// How values are combined.
    pub op: reduce::Op,
    /// The bit mask of the view's dimensions that are reduced to size 1.
    pub dims: u64,
}

/// An operand from outside the chain.
pub struct Input<'a, M> {
    /// Its values.
    pub operand: Operand<'a, M>,
    /// The layout of the steps that read it, to whose shape it is broadcast.
    pub read_as: &'a Layout,
}

/// What a chain begins with. Its first result lies as the steps' do, and belongs to the chain. A back end may run the
/// steps on each part of a product, a convolution or a norm while that is still in the cache.
#[allow(missing_docs, reason = "the fields are the arguments of the kernel of that name")]
pub enum Head<'a, M> {
    /// A writable array that nothing else needs.
    Array(Array<M>),
    Matmul {
        factors: [&'a Array<M>; 2],
        transposed: [bool; 2],
        bias: Option<&'a Array<M>>,
    },
    Conv {
        conv: &'a Conv,
        operands: [&'a Array<M>; 2],
        bias: Option<&'a Array<M>>,
    },
    Norm {
        norm: &'a Norm,
        x: &'a Array<M>,
        weight: Option<&'a Array<M>>,
        bias: Option<&'a Array<M>>,
    },
}

impl<M: Memory> Head<'_, M> {
    /// Computes its results by themselves.
    pub fn run(self, backend: impl Backend<M>) -> Result<Vec<Array<M>>> {
        Ok(match self {
            Self::Array(array) => vec![array],
            Self::Matmul { factors, transposed, bias } => vec![backend.matmul(factors, transposed, bias)?],
            Self::Conv { conv, operands, bias } => vec![conv.run_on(backend, operands, bias)?],
            Self::Norm { norm, x, weight, bias } => backend.norm(norm, x, weight, bias)?.into(),
        })
    }
}

impl Chain {
    /// The number of elements of each step.
    pub fn numel(&self) -> usize {
        self.steps[0].layout.numel()
    }
}
