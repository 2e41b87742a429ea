//! Runs the primitives that belong to a family, and lets the linker leave out the families that a program never uses.
//!
//! The linker keeps all that `dispatch` mentions. So it reaches a family's kernels through a table, in which they are
//! entered when an op [links](Link) one of its primitives. A program that calls no such op mentions them nowhere.
//! Backward rules and transforms build a [`Primitive`] without linking it, since they meet only families that an op has
//! linked before.

use std::sync::{Arc, OnceLock};

use tapegrad_core::{Backend, Error, Family};
use tapegrad_cpu::Cpu;

use crate::device::Kind;
use crate::ops::{linalg, nn};
use crate::primitive::{
    Adam, AttentionOp, Conv, CrossEntropyOp, DistanceOp, Fft, IndexOp, Linalg, NormOp, Outputs, PoolOp, Primitive,
    QuantizedOp, Resample, RnnOp, ScanOp, SearchOp, SoftmaxOp, SortOp, SparseOp, TriangularOp, UnfoldBackward, list,
};
use crate::storage::Stored;
use crate::{Result, Tensor};

/// What an op can apply: a basic primitive, or one of a family.
pub trait Link {
    /// Makes it a [`Primitive`], and makes sure that the program has its kernels.
    fn link(self) -> Primitive;
}

impl Link for Primitive {
    #[inline]
    fn link(self) -> Primitive {
        debug_assert!(self.family().is_none(), "an op must apply {self:?} by its family's type");
        self
    }
}

/// What the table holds for a family.
struct Code {
    kernels: fn(&Primitive, &mut [Tensor]) -> Result<Outputs>,
    /// Only a family of fused primitives has one.
    composite: Option<Composite>,
}

type Composite = fn(&Primitive, &[Tensor]) -> Result<Outputs>;

/// Declares each family by its variant of [`Primitive`], and a fused one with its composite form.
macro_rules! table {
    ($($variant:ident($family:ty) $(= $composite:path)?,)*) => {
        enum Row {
            $($variant,)*
        }

        static TABLE: [OnceLock<Code>; [$(Row::$variant),*].len()] = [const { OnceLock::new() }; _];

        fn code(primitive: &Primitive) -> Option<&'static Code> {
            let row = match primitive {
                $(Primitive::$variant(_) => Row::$variant,)*
                _ => return None,
            };
            Some(TABLE[row as usize].get().expect("the op that builds a primitive links its family"))
        }

        $(impl Link for $family {
            fn link(self) -> Primitive {
                fn own(primitive: &Primitive) -> &$family {
                    if let Primitive::$variant(op) = primitive { op } else { unreachable!("it is of another family") }
                }
                TABLE[Row::$variant as usize].get_or_init(|| Code {
                    kernels: |primitive, inputs| run_kernel(own(primitive), primitive, inputs),
                    composite: None $(.or(Some::<Composite>(|primitive, inputs| $composite(own(primitive), inputs))))?,
                });
                Primitive::$variant(self)
            }
        })*
    };
}

table! {
    Scan(ScanOp),
    Search(SearchOp),
    Sort(SortOp),
    Index(IndexOp),
    Conv(Arc<Conv>),
    Resample(Resample),
    Pool(PoolOp),
    UnfoldBackward(UnfoldBackward),
    Triangular(TriangularOp),
    Linalg(Linalg),
    Fft(Fft),
    Sparse(SparseOp),
    Quantized(QuantizedOp),
    Adam(Adam),
    Softmax(SoftmaxOp) = nn::softmax::composite,
    CrossEntropy(CrossEntropyOp) = nn::cross_entropy::composite,
    Norm(NormOp) = nn::norm::composite,
    Attention(AttentionOp) = nn::attention::composite,
    Rnn(RnnOp) = nn::rnn::composite,
    Distance(DistanceOp) = linalg::all_pairs::composite,
}

/// Runs a primitive that belongs to a family, on inputs that are on one device.
pub(super) fn run(primitive: &Primitive, inputs: &mut [Tensor]) -> Result<Outputs> {
    (code(primitive).expect("the primitive belongs to a family").kernels)(primitive, inputs)
}

fn run_kernel(op: &impl Family, primitive: &Primitive, inputs: &mut [Tensor]) -> Result<Outputs> {
    // An optimizer's step may have nothing to update.
    let outputs = match inputs.first().map_or(Kind::Cpu, |first| first.device().0) {
        Kind::Cpu => run_on(Cpu, op, inputs),
        #[cfg(feature = "cuda")]
        Kind::Cuda(context) => run_on(context, op, inputs),
        Kind::Meta => unreachable!("the meta device runs only shape rules"),
    };
    match outputs {
        Err(Error::NoKernel) if let Some(outputs) = primitive.composite(inputs) => outputs,
        outputs => Ok(outputs?),
    }
}

fn run_on<M: Stored>(
    backend: impl Backend<M>,
    op: &impl Family,
    inputs: &mut [Tensor],
) -> tapegrad_core::Result<Outputs> {
    Ok(list(op.run(backend, inputs)?.into_iter().map(|array| Tensor::wrap(M::store(array)))))
}

impl Primitive {
    /// Computes a fused primitive, all of its outputs, from simpler ops. It is `None` for any other primitive.
    ///
    /// This is what gives a fused backward pass its own derivative, and what transforms and back ends fall back
    /// on. So it must derive everything from the differentiable inputs, and not from saved statistics.
    pub fn composite(&self, inputs: &[Tensor]) -> Option<Result<Outputs>> {
        Some(code(self)?.composite?(self, inputs))
    }
}
