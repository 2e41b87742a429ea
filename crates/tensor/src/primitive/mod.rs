//! The closed set of ops that have kernels. Every other op is a composite of these.
//!
//! The public op that builds a primitive checks its arguments, with a message for the user. Its shape rule checks
//! them again for the kernels.

mod custom;
mod operands;
mod shape;
mod view;

use std::sync::Arc;

use tapegrad_core::Sizes;
use tapegrad_core::ops::adam::Coefficients;
use tapegrad_core::ops::attention::Attention;
pub use tapegrad_core::ops::conv::{Conv, ConvPart};
use tapegrad_core::ops::fft::Transform;
pub use tapegrad_core::ops::linalg::Linalg;
use tapegrad_core::ops::norm::Norm;
use tapegrad_core::ops::pool::Windows;
use tapegrad_core::ops::quantized::{Product, QFormat};
use tapegrad_core::ops::random::{Distribution, Stream};
use tapegrad_core::ops::resample::Axis;
use tapegrad_core::ops::rnn::Cell;
use tapegrad_core::ops::triangular::Triangle;
use tapegrad_core::ops::{elementwise, reduce, scan};

pub use custom::Custom;
pub use operands::{Inputs, Outputs, list};
pub(crate) use operands::{given_gradients, named};
pub use shape::{Signature, Signatures};
pub(crate) use view::bitcast;
pub use view::{Spans, View};

use crate::{DType, Device, Scalar};

/// An op that back ends and transforms implement. Each variant's comment gives its inputs and outputs.
#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr, strum::VariantNames)]
#[allow(missing_docs, reason = "a variant's comment covers its fields")]
pub enum Primitive {
    // Creation and conversion
    /// `[] -> [y]`: a new row-major tensor.
    Create { source: Source, shape: Sizes, dtype: DType, device: Device },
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
    Elementwise { op: elementwise::Op, dtype: DType },

    // Shapes
    /// `[x] -> [y]`: the same elements through other strides.
    View(View),
    /// `[parts..] -> [y]`: one or more tensors of one dtype, joined along `dim`.
    Concat { dim: usize },
    /// `[target, source] -> [y]`: the target with a slice replaced by the source, which has the slice's shape.
    Assign(Spans),

    // Reductions and scans
    /// `[x] -> [y]`: the dimensions in the bit mask `dims` reduced to size 1, and those of them in `dropped` removed.
    /// A sum of a dtype that is inexact and no narrower than f32 may have a `divisor`.
    Reduce { op: reduce::Op, dims: u64, dropped: u64, divisor: Option<usize> },
    /// `[x] -> [y]`: the running total, or position of the extreme, along `dim`.
    Scan { op: scan::Op, dim: usize },
    /// `[a, b] -> [y]`: `y[i] = b[i] + a[i - 1] * y[i - 1]` along `dim`, or in `reverse` `b[i] + a[i] * y[i + 1]`.
    /// The dtype is inexact, and `a` has one element fewer.
    Recurrence { dim: usize, reverse: bool },

    // Sorting, searching and indexing
    /// `[x] -> [i]`: the position of the first extreme along `dim`, which is left with size 1.
    ArgExtreme { dim: usize, largest: bool },
    /// `[x] -> [i]`: the positions of the elements that a stable sort along `dim` would put at `ranks`.
    Argsort { dim: usize, descending: bool, ranks: std::ops::Range<usize> },
    /// `[sorted, values] -> [i]`: where each value belongs in its row. They share all dimensions but the last.
    SearchSorted { right: bool },
    /// `[x] -> [i]`: a vector of the row-major positions of the elements that are not zero.
    Nonzero,
    /// `[x, index] -> [y]`: elements of `x` along `dim`. The i64 index has its size in all other dimensions.
    /// `sparse` is for a lookup of whole rows of a matrix, and asks that its gradient keep only those.
    Gather { dim: usize, sparse: bool },
    /// `[target, index, source] -> [y]`: the target with elements along `dim` combined with the source's, or without
    /// an `op` replaced. The index is as for `Gather`, and the source has its shape.
    Scatter { dim: usize, op: Option<reduce::Op> },

    // Products and convolution
    /// `[a, b, bias?] -> [y]`: `[.., m, k]` times `[.., k, n]`, plus a bias `[n]`. Leading dimensions broadcast.
    /// A factor that is `transposed` is given with its last two dimensions swapped.
    Matmul { transposed: [bool; 2] },
    /// `[first, second, bias?] -> [y]`: one part of a real floating-point convolution from its
    /// [operands](ConvPart::operands). An image may get a bias, `[channels]`.
    Conv(Arc<Conv>),
    /// `[a, b] -> [x]`: the solution of `a @ x == b`, for `[.., n, n]` and `[.., n, k]`. Leading dimensions broadcast.
    TriangularSolve(Triangle),

    // Resampling and pooling
    /// `[x] -> [y]`: each of these distinct dimensions multiplied by a sparse matrix.
    Resample(Vec<Axis>),
    /// `[x] -> [values, indices]`: the maxima of windows over the last dimensions, which get the sizes `outputs`.
    MaxPool { windows: Vec<Windows>, outputs: Sizes },
    /// `[grad, indices] -> [dx]`: each gradient added at its index, in last dimensions of the sizes `inputs`.
    MaxPoolBackward { windows: Vec<Windows>, inputs: Sizes },
    /// `[windows] -> [x]`: the adjoint of [`View::Unfold`] on a dimension of `len` elements.
    UnfoldBackward { dim: usize, len: usize, step: usize },

    // Fused ops. None takes an empty tensor.
    /// `[x] -> [y]`: softmax along `dim`, or its logarithm.
    Softmax { dim: usize, log: bool },
    /// `[dy, y] -> [dx]`.
    SoftmaxBackward { dim: usize, log: bool },
    /// `[logits, targets] -> [losses, statistics]` for `logits: [N, C]` and the i64 class of each row. The losses are
    /// f32 or f64.
    CrossEntropy,
    /// `[dlosses, statistics, logits, targets] -> [dlogits]`.
    CrossEntropyBackward,
    /// `[x, weight?, bias?] -> [y, mean, variance]` for `x: [N, C, positions]`. All but `x` and `y` are vectors of f32
    /// or f64. The statistics have no derivative.
    Norm(Norm),
    /// `[dy, mean, variance, x, weight?] -> [dx, dweight, dbias]`.
    NormBackward(Norm),
    /// `[q, k, v, mask?] -> [y, statistics]`. The mask is added to the scores, and is f32 or f64.
    Attention(Attention),
    /// `[dy, y, statistics, q, k, v, mask?] -> [dq, dk, dv]`, and then the mask's gradient if `for_mask`.
    AttentionBackward { attention: Attention, for_mask: bool },
    /// `[gates, h0, c0, weight] -> [hidden states, cell states, activated gates]`: the recurrence of an LSTM or a
    /// GRU.
    Rnn(Cell),
    /// `[activated gates, cell states, c0, weight, grads..] -> [dgates, dc0]`, with the gradients of those of the
    /// forward pass's results that are `given`.
    RnnBackward { cell: Cell, given: [bool; 3] },
    /// `[grads.., states.., condition?] -> []`: one step of Adam for each gradient, with its parameter and moments as
    /// its state, unless the condition is false. Unlike every other primitive, it leaves its results where its inputs
    /// lie.
    Adam(Vec<AdamStep>),

    // Linear algebra and FFT
    /// `[a] -> [factors..]`: a decomposition of each matrix.
    Linalg(Linalg),
    /// `[x] -> [y]`: `scale` times the transform of signals of `len` values, along the last dimension.
    Fft { transform: Transform, len: usize, scale: f64 },
    /// `[rows, columns, values, dense] -> [y]`: a sparse matrix of `height` rows, given by its entries, times a dense
    /// one.
    SparseProduct { height: usize },
    /// `[rows, columns, a, b] -> [values]`: the elements of `a bᵀ` at these places.
    SampledProduct,

    // Quantized tensors
    /// `[blocks] -> [y]`: the `f32` values of rows of blocks.
    Dequantize(QFormat),
    /// `[x, blocks] -> [y]`: the product of `x` with the matrix in the blocks.
    QuantizedMatmul(Product),

    // Ops defined elsewhere
    /// `[inputs..] -> [outputs..]`: an op that brings its own forward and backward functions.
    Custom(Arc<dyn Custom>),
}

/// One parameter's share of [`Primitive::Adam`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AdamStep {
    /// The numbers in the formula.
    pub coefficients: Coefficients,
    /// How many tensors its state has: the parameter, two moments, and for AMSGrad the largest second moment.
    pub state_len: usize,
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
