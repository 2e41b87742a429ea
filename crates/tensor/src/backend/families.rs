//! The large kernels that many programs never need, and how they are left out of those.
//!
//! The linker keeps all that `dispatch` mentions. So it reaches these through a table, in which the op that first
//! builds such a primitive enters its family. A program that calls no such op mentions the family nowhere. Backward
//! rules and transforms enter nothing, since they meet only primitives that an op has built before.

use std::ptr;
use std::sync::OnceLock;

use tapegrad_core::Backend;
use tapegrad_cpu::Cpu;

use super::dispatch::{array, arrays, arrays_and_last, only, outputs, target_and_arrays};
use crate::device::Kind;
use crate::primitive::{Outputs, Primitive, given_gradients, named};
use crate::storage::Stored;
use crate::{Result, Tensor};

type Kernels = fn(&Primitive, &mut [Tensor]) -> Result<Outputs>;

/// Some primitives, whose kernels a program has only if it mentions this.
#[derive(Clone, Copy)]
pub(crate) struct Family {
    entry: &'static OnceLock<Kernels>,
    kernels: Kernels,
}

impl Family {
    /// Enters the kernels, for a `primitive` of this family.
    pub(crate) fn link(self, primitive: &Primitive) {
        debug_assert!(
            entry(primitive).is_some_and(|own| ptr::eq(own, self.entry)),
            "{primitive:?} is of another family"
        );
        self.entry.get_or_init(|| self.kernels);
    }
}

pub(crate) fn has_family(primitive: &Primitive) -> bool {
    entry(primitive).is_some()
}

/// Runs a primitive that has a family, on inputs that are on one device.
pub(super) fn run(primitive: &Primitive, inputs: &mut [Tensor]) -> Result<Outputs> {
    let kernels = entry(primitive).and_then(OnceLock::get).expect("the op that builds a primitive links its family");
    kernels(primitive, inputs)
}

/// Declares each family with its arms of the dispatch, each of which gives a list of arrays.
macro_rules! families {
    (|$backend:ident, $inputs:ident| $($family:ident { $($pattern:pat => $kernel:expr,)* })*) => {
        #[allow(unused_variables, reason = "the patterns name their fields for the kernels")]
        fn entry(primitive: &Primitive) -> Option<&'static OnceLock<Kernels>> {
            match primitive {
                $($($pattern => Some(&$family::ENTRY),)*)*
                _ => None,
            }
        }

        $(pub(crate) mod $family {
            use super::*;

            pub(crate) const FAMILY: Family = Family { entry: &ENTRY, kernels: run };
            pub(super) static ENTRY: OnceLock<Kernels> = OnceLock::new();

            fn run(primitive: &Primitive, inputs: &mut [Tensor]) -> Result<Outputs> {
                match inputs[0].device().0 {
                    Kind::Cpu => run_on(Cpu, primitive, inputs),
                    #[cfg(feature = "cuda")]
                    Kind::Cuda(context) => run_on(context, primitive, inputs),
                    Kind::Meta => unreachable!("the meta device runs only shape rules"),
                }
            }

            fn run_on<M: Stored>($backend: impl Backend<M>, primitive: &Primitive, $inputs: &mut [Tensor]) -> Result<Outputs> {
                match primitive {
                    $($pattern => Ok(outputs($kernel)),)*
                    _ => unreachable!("{primitive:?} is of another family"),
                }
            }
        })*
    };
}

families! {
    |backend, inputs|
    sorting {
        Primitive::Argsort { dim, descending, ranks } => {
            [backend.argsort(only(inputs), *dim, *descending, ranks.clone())?]
        },
        Primitive::SearchSorted { right } => {
            let [sorted, values] = arrays(inputs);
            [backend.searchsorted(sorted, values, *right)?]
        },
    }
    convolution {
        Primitive::Conv(conv) => {
            let (operands, bias) = arrays_and_last(inputs);
            [backend.conv(conv, operands, bias)?]
        },
    }
    pooling {
        Primitive::MaxPool { windows, outputs: sizes } => backend.max_pool(only(inputs), windows, sizes)?,
        Primitive::MaxPoolBackward { windows, inputs: sizes } => {
            let [grad, indices] = arrays(inputs);
            [backend.max_pool_backward(grad, indices, windows, sizes)?]
        },
    }
    attention {
        Primitive::Attention(attention) => {
            let (qkv, mask) = arrays_and_last(inputs);
            backend.attention(attention, qkv, mask)?
        },
        Primitive::AttentionBackward { attention, .. } => {
            let ([grad, output, statistics, q, k, v], mask) = arrays_and_last(inputs);
            backend.attention_backward(attention, grad, [q, k, v], mask, [output, statistics])?
        },
    }
    recurrent {
        Primitive::Lstm => {
            let (gates, [h0, c0, weight]) = target_and_arrays(inputs);
            let [hidden, cells] = backend.lstm(gates, h0, c0, weight)?;
            [hidden, cells, gates.clone()]
        },
        Primitive::LstmBackward { given } => {
            let (saved, grads) = named(inputs);
            let [gates, cells, c0, weight] = saved.each_ref().map(array);
            let [hidden_grad, cell_grad, _] = given_gradients(*given, grads).map(|grad| grad.map(array));
            backend.lstm_backward([hidden_grad, cell_grad], gates, cells, c0, weight)?
        },
    }
    decompositions {
        Primitive::Linalg(op) => backend.decompose(*op, only(inputs))?,
    }
    fourier {
        Primitive::Fft { transform, len, scale } => [backend.fft(only(inputs), *transform, *len, *scale)?],
    }
    sparse {
        Primitive::SparseProduct { height } => {
            let [rows, columns, values, dense] = arrays(inputs);
            [backend.sparse_product([rows, columns], values, dense, *height)?]
        },
        Primitive::SampledProduct => {
            let [rows, columns, a, b] = arrays(inputs);
            [backend.sampled_product([rows, columns], a, b)?]
        },
    }
    quantized {
        Primitive::Dequantize(format) => [backend.dequantize(only(inputs), *format)?],
        Primitive::QuantizedMatmul { format, transposed } => {
            let [x, blocks] = arrays(inputs);
            [backend.quantized_matmul(x, blocks, *format, *transposed)?]
        },
    }
}
