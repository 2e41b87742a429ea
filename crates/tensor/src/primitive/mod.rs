//! The closed set of ops that have kernels. Every other op is a composite of these.
//!
//! The public op that builds a primitive checks its arguments, with a message for the user. Its shape rule checks
//! them again for the kernels.

mod custom;
mod families;
mod operands;
mod shape;
mod view;

use std::sync::Arc;

use tapegrad_core::Sizes;
pub use tapegrad_core::ops::adam::Adam;
pub use tapegrad_core::ops::attention::AttentionOp;
pub use tapegrad_core::ops::conv::{Conv, ConvPart};
pub use tapegrad_core::ops::cross_entropy::CrossEntropyOp;
pub use tapegrad_core::ops::distance::DistanceOp;
pub use tapegrad_core::ops::fft::Fft;
pub use tapegrad_core::ops::gather::IndexOp;
pub use tapegrad_core::ops::linalg::Linalg;
pub use tapegrad_core::ops::norm::NormOp;
pub use tapegrad_core::ops::pool::PoolOp;
pub use tapegrad_core::ops::quantized::QuantizedOp;
use tapegrad_core::ops::random::{Distribution, Stream};
pub use tapegrad_core::ops::resample::Resample;
pub use tapegrad_core::ops::rnn::RnnOp;
pub use tapegrad_core::ops::scan::ScanOp;
pub use tapegrad_core::ops::search::SearchOp;
pub use tapegrad_core::ops::softmax::SoftmaxOp;
pub use tapegrad_core::ops::sort::SortOp;
pub use tapegrad_core::ops::sparse::SparseOp;
pub use tapegrad_core::ops::triangular::TriangularOp;
pub use tapegrad_core::ops::unfold::UnfoldBackward;
use tapegrad_core::ops::{elementwise, reduce};

pub use custom::Custom;
pub(crate) use families::any_family;
pub use operands::{Inputs, Outputs, list};
pub(crate) use shape::signature;
pub(crate) use view::bitcast;
pub use view::{Spans, View};

use crate::{DType, Device, Scalar};

/// An op that back ends and transforms implement. A basic primitive's comment gives its inputs and outputs.
/// Each [family](tapegrad_core::family) of the others is described in a module of its own.
#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr, strum::VariantNames)]
#[allow(missing_docs, reason = "a variant's comment covers its fields")]
pub enum Primitive {
    // Creation and conversion
    /// `[] -> [y]`: a new row-major tensor.
    Create {
        source: Source,
        shape: Sizes,
        dtype: DType,
        device: Device,
    },
    /// `[x] -> [y]`: the values in another dtype.
    Cast(DType),
    /// `[x] -> [y]`: the bytes of the last dimension, read as another dtype.
    Bitcast(DType),
    /// `[x] -> [y]`: a row-major copy.
    Copy,
    /// `[x] -> [y]`: the values on another device.
    Transfer(Device),

    // Element-wise ops
    /// `[operands..] -> [y]`: broadcast operands of `dtype`, but for conditions and scalar arguments.
    Elementwise {
        op: elementwise::Op,
        dtype: DType,
    },

    // Shapes
    /// `[x] -> [y]`: the same elements through other strides.
    View(View),
    /// `[parts..] -> [y]`: one or more tensors of one dtype, joined along `dim`.
    Concat {
        dim: usize,
    },
    /// `[target, source] -> [y]`: the target with a slice replaced by the source, which has the slice's shape.
    Assign(Spans),

    // Reductions and products
    /// `[x] -> [y]`: the dimensions in the bit mask `dims` reduced to size 1, and those of them in `dropped` removed.
    /// A sum of a dtype that is inexact and no narrower than f32 may have a `divisor`.
    Reduce {
        op: reduce::Op,
        dims: u64,
        dropped: u64,
        divisor: Option<usize>,
    },
    /// `[a, b, bias?] -> [y]`: `[.., m, k]` times `[.., k, n]`, plus a bias `[n]`. Leading dimensions broadcast.
    /// A factor that is `transposed` is given with its last two dimensions swapped.
    Matmul {
        transposed: [bool; 2],
    },

    // Families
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

    // Families of fused primitives, which also have a composite form. None takes an empty tensor.
    Softmax(SoftmaxOp),
    CrossEntropy(CrossEntropyOp),
    Norm(NormOp),
    Attention(AttentionOp),
    Rnn(RnnOp),
    Distance(DistanceOp),

    // Ops defined elsewhere
    /// `[inputs..] -> [outputs..]`: an op that brings its own forward and backward functions.
    Custom(Arc<dyn Custom>),
}

/// Where the values of a new tensor come from.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// One value everywhere.
    Fill(Scalar),
    /// Each element's row-major position.
    Count,
    /// Independent draws, starting at a position in a stream.
    Random(Distribution, Stream),
}
