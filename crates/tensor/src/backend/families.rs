//! The large kernels that many programs never need, and how they are left out of those.
//!
//! The linker keeps all that `dispatch` mentions. So it reaches these through a table, in which the op that first
//! builds such a primitive enters its family. A program that calls no such op mentions the family nowhere. Backward
//! rules and transforms enter nothing, since they meet only primitives that an op has built before.

use std::ptr;
use std::sync::OnceLock;

use tapegrad_core::{Array, Backend};
use tapegrad_cpu::Cpu;

use super::dispatch::{array, arrays, arrays_and_last, only, outputs, target_and_arrays, update_with_adam};
use crate::device::Kind;
use crate::ops::composite;
use crate::primitive::{Outputs, Primitive, given_gradients, named};
use crate::storage::Stored;
use crate::{Result, Tensor};

/// What the table holds for a family.
#[derive(Clone, Copy)]
struct Code {
    kernels: fn(&Primitive, &mut [Tensor]) -> Result<Outputs>,
    /// Only a family of fused primitives has one.
    composite: Option<Composite>,
}

type Composite = fn(&Primitive, &[Tensor]) -> Result<Outputs>;

/// Some primitives, whose kernels a program has only if it mentions this.
#[derive(Clone, Copy)]
pub struct Family {
    entry: &'static OnceLock<Code>,
    code: Code,
}

impl Family {
    /// Enters the kernels in the table.
    pub fn link(self) {
        self.entry.get_or_init(|| self.code);
    }

    pub(crate) fn contains(self, primitive: &Primitive) -> bool {
        entry(primitive).is_some_and(|own| ptr::eq(own, self.entry))
    }
}

pub(crate) fn has_family(primitive: &Primitive) -> bool {
    entry(primitive).is_some()
}

/// Runs a primitive that has a family, on inputs that are on one device.
pub(super) fn run(primitive: &Primitive, inputs: &mut [Tensor]) -> Result<Outputs> {
    (code(primitive).expect("the primitive has a family").kernels)(primitive, inputs)
}

fn code(primitive: &Primitive) -> Option<&'static Code> {
    entry(primitive).map(|entry| entry.get().expect("the op that builds a primitive links its family"))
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

/// Declares each family with its composite forms, if it has any, and its arms of the dispatch, each of which gives a
/// list of arrays.
macro_rules! families {
    (
        |$backend:ident, $primitive:ident, $inputs:ident|
        $($family:ident ($composite:expr) {
            $(Primitive::$variant:ident $(($($unnamed:tt)*))? $({ $($named:tt)* })? => $kernel:expr,)*
        })*
    ) => {
        /// The pattern of every primitive that has a family.
        macro_rules! members {
            () => { $($(Primitive::$variant { .. })|*)|* };
        }
        pub(super) use members;

        fn entry(primitive: &Primitive) -> Option<&'static OnceLock<Code>> {
            match primitive {
                $($(Primitive::$variant { .. } => Some(&$family::ENTRY),)*)*
                _ => None,
            }
        }

        $(#[allow(missing_docs, unreachable_pub, reason = "the seam shows only the families that other crates apply")]
        pub mod $family {
            use super::*;

            pub const FAMILY: Family = Family { entry: &ENTRY, code: Code { kernels: run, composite: $composite } };
            pub(super) static ENTRY: OnceLock<Code> = OnceLock::new();

            fn run(primitive: &Primitive, inputs: &mut [Tensor]) -> Result<Outputs> {
                // An optimizer's step may have nothing to update.
                match inputs.first().map_or(Kind::Cpu, |first| first.device().0) {
                    Kind::Cpu => run_on(Cpu, primitive, inputs),
                    #[cfg(feature = "cuda")]
                    Kind::Cuda(context) => run_on(context, primitive, inputs),
                    Kind::Meta => unreachable!("the meta device runs only shape rules"),
                }
            }

            fn run_on<M: Stored>(
                $backend: impl Backend<M>,
                $primitive: &Primitive,
                $inputs: &mut [Tensor],
            ) -> Result<Outputs> {
                match $primitive {
                    $(Primitive::$variant $(($($unnamed)*))? $({ $($named)* })? => Ok(outputs($kernel)),)*
                    _ => unreachable!("{:?} is of another family", $primitive),
                }
            }
        })*
    };
}

families! {
    |backend, primitive, inputs|
    sorting (None) {
        Primitive::Argsort { dim, descending, ranks } => {
            [backend.argsort(only(inputs), *dim, *descending, ranks.clone())?]
        },
        Primitive::SearchSorted { right } => {
            let [sorted, values] = arrays(inputs);
            [backend.searchsorted(sorted, values, *right)?]
        },
    }
    extremes (None) {
        Primitive::ArgExtreme { dim, largest } => [backend.arg_extreme(only(inputs), *dim, *largest)?],
    }
    convolution (None) {
        Primitive::Conv(conv) => {
            let (operands, bias) = arrays_and_last(inputs);
            [backend.conv(conv, operands, bias)?]
        },
    }
    pooling (None) {
        Primitive::MaxPool { windows, outputs: sizes } => backend.max_pool(only(inputs), windows, sizes)?,
        Primitive::MaxPoolBackward { windows, inputs: sizes } => {
            let [grad, indices] = arrays(inputs);
            [backend.max_pool_backward(grad, indices, windows, sizes)?]
        },
    }
    unfolding (None) {
        Primitive::UnfoldBackward { dim, len, step } => [backend.unfold_backward(only(inputs), *dim, *len, *step)?],
    }
    softmax (Some(composite::softmax)) {
        Primitive::Softmax { dim, log } => [backend.softmax(only(inputs), *dim, *log)?],
        Primitive::SoftmaxBackward { dim, log } => {
            let [grad, output] = arrays(inputs);
            [backend.softmax_backward(grad, output, *dim, *log)?]
        },
    }
    classification (Some(composite::cross_entropy)) {
        Primitive::CrossEntropy => {
            let [logits, targets] = arrays(inputs);
            backend.cross_entropy(logits, targets)?
        },
        Primitive::CrossEntropyBackward => {
            let [grad, statistics, logits, targets] = arrays(inputs);
            [backend.cross_entropy_backward(grad, statistics, logits, targets)?]
        },
    }
    normalisation (Some(composite::norm)) {
        Primitive::Norm(norm) => {
            let ([x], affine) = named(inputs);
            let [weight, bias] = [0, 1].map(|index| affine.get(index).map(array));
            backend.norm(norm, array(x), weight, bias)?
        },
        Primitive::NormBackward(norm) => {
            let ([grad, mean, variance, x], weight) = arrays_and_last(inputs);
            backend.norm_backward(norm, grad, x, weight, [mean, variance])?
        },
    }
    attention (Some(composite::attention)) {
        Primitive::Attention(attention) => {
            let (qkv, mask) = arrays_and_last(inputs);
            backend.attention(attention, qkv, mask)?
        },
        Primitive::AttentionBackward { attention, for_mask } => {
            let ([grad, output, statistics, q, k, v], mask) = arrays_and_last(inputs);
            let saved = [output, statistics];
            match mask.filter(|_| *for_mask) {
                None => Vec::from(backend.attention_backward(attention, grad, [q, k, v], mask, saved)?),
                Some(mask) => match backend.attention_backward_with_mask(attention, grad, [q, k, v], mask, saved) {
                    Some(grads) => grads?.into(),
                    None => return composite::attention(primitive, inputs),
                },
            }
        },
    }
    recurrent (Some(composite::rnn)) {
        Primitive::Rnn(cell) => {
            let (gates, [h0, c0, weight]) = target_and_arrays(inputs);
            let [hidden, cells] = backend.rnn(*cell, gates, h0, c0, weight)?;
            [hidden, cells, gates.clone()]
        },
        Primitive::RnnBackward { cell, given } => {
            let (saved, grads) = named(inputs);
            let [gates, cells, c0, weight] = saved.each_ref().map(array);
            let [hidden_grad, cell_grad, _] = given_gradients(*given, grads).map(|grad| grad.map(array));
            backend.rnn_backward(*cell, [hidden_grad, cell_grad], gates, cells, c0, weight)?
        },
    }
    decompositions (None) {
        Primitive::Linalg(op) => backend.decompose(*op, only(inputs))?,
    }
    fourier (None) {
        Primitive::Fft { transform, len, scale } => [backend.fft(only(inputs), *transform, *len, *scale)?],
    }
    sparse (None) {
        Primitive::SparseProduct { height } => {
            let [rows, columns, values, dense] = arrays(inputs);
            [backend.sparse_product([rows, columns], values, dense, *height)?]
        },
        Primitive::SampledProduct => {
            let [rows, columns, a, b] = arrays(inputs);
            [backend.sampled_product([rows, columns], a, b)?]
        },
    }
    quantized (None) {
        Primitive::Dequantize(format) => [backend.dequantize(only(inputs), *format)?],
        Primitive::QuantizedMatmul(product) => {
            let [x, blocks] = arrays(inputs);
            [backend.quantized_matmul(x, blocks, *product)?]
        },
    }
    adam (None) {
        Primitive::Adam(steps) => {
            update_with_adam(backend, steps, inputs)?;
            Vec::<Array<M>>::new()
        },
    }
}
