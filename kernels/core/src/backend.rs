//! The boundary between tensors and kernels.

use std::ops::Range;

use num_complex::Complex64;

use crate::ops::adam::Update;
use crate::ops::attention::Attention;
use crate::ops::chain::{Chain, Head, Input};
use crate::ops::conv::Conv;
use crate::ops::fft::Transform;
use crate::ops::linalg::Linalg;
use crate::ops::norm::Norm;
use crate::ops::pool::Windows;
use crate::ops::quantized::{Product, QFormat};
use crate::ops::random::{Distribution, Stream};
use crate::ops::resample::Axis;
use crate::ops::rnn::Cell;
use crate::ops::triangular::Triangle;
use crate::ops::{elementwise, reduce, scan};
use crate::{Array, DType, HostMemory, Memory, Result, Span};

/// A single value from the host, in each form that a kernel may want.
#[derive(Clone, Copy, Debug)]
pub struct Constant {
    /// The value as a complex number.
    pub number: Complex64,
    /// The value as an integer, which is exact where `number` is not.
    pub integer: i64,
}

impl Constant {
    /// The only element of a host array.
    pub fn of<H: HostMemory>(host: &Array<H>) -> Self {
        Self { number: host.first(), integer: host.first() }
    }
}

/// An input of an element-wise kernel.
pub enum Operand<'a, M> {
    /// An array, which is broadcast to the shape of the result.
    Array(&'a Array<M>),
    /// One value, which needs no memory on the device.
    Constant(Constant),
}

impl<M> Clone for Operand<'_, M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<M> Copy for Operand<'_, M> {}

impl<'a, M> Operand<'a, M> {
    /// The array, unless this is a constant.
    #[inline]
    pub fn array(&self) -> Option<&'a Array<M>> {
        if let Self::Array(array) = self { Some(array) } else { None }
    }
}

/// A device, with one kernel for each primitive. `M` is its memory.
///
/// A kernel takes any strides and empty arrays, and may return the layout that suits it. It may assume that its
/// arguments have passed the primitive's shape rule, and reports only what depends on the data or the machine.
/// A kernel that takes `&mut Array` copies that first if it is shared, and leaves its values as they were if it fails.
pub trait Backend<M: Memory>: Copy {
    // Creation

    /// A row-major array with `value`, which `dtype` holds exactly, everywhere.
    fn full(self, value: Constant, dtype: DType, shape: &[usize]) -> Result<Array<M>>;

    /// A row-major array whose elements are their own positions: 0, 1, 2 and so on.
    fn count(self, dtype: DType, shape: &[usize]) -> Result<Array<M>>;

    /// A row-major array of independent draws.
    fn random(self, distribution: Distribution, stream: Stream, dtype: DType, shape: &[usize]) -> Result<Array<M>>;

    // Element-wise ops

    /// Applies `op` in `dtype`. Operands broadcast, and those of another dtype are converted as they are read. The
    /// result has the layout [`Layout::of_map`](crate::Layout::of_map).
    fn map(self, op: elementwise::Op, dtype: DType, operands: &[Operand<'_, M>]) -> Result<Array<M>>;

    /// Applies `op` to `target` and `others`, over `target`, which is writable and has the result's shape and dtype.
    fn update(self, op: elementwise::Op, target: &mut Array<M>, others: &[Operand<'_, M>]) -> Result<()>;

    /// Runs fused element-wise ops. It returns the results of the head, then those of the steps that go to new arrays,
    /// and then that of the reduction.
    fn chain(self, chain: &Chain, head: Option<Head<'_, M>>, inputs: &[Input<'_, M>]) -> Result<Vec<Array<M>>>;

    // Shapes

    /// Joins arrays of one dtype along `dim`.
    fn concat(self, parts: &[&Array<M>], dim: usize) -> Result<Array<M>>;

    /// Overwrites a slice of `target` with `source`.
    fn assign(self, target: &mut Array<M>, spans: &[Span], source: &Array<M>) -> Result<()>;

    // Reductions and scans

    /// Reduces the dimensions whose bits are set in `dims` to size 1. The result has `dtype`, which is that of `x`, or
    /// f32 if `x` has half precision.
    fn reduce(self, op: reduce::Op, x: &Array<M>, dims: u64, dtype: DType) -> Result<Array<M>>;

    /// The running total, or position of the extreme, along `dim`.
    fn scan(self, op: scan::Op, x: &Array<M>, dim: usize) -> Result<Array<M>>;

    /// `y[i] = terms[i] + factors[i - 1] * y[i - 1]` along `dim`, or in `reverse` `terms[i] + factors[i] * y[i + 1]`.
    fn recurrence(self, factors: &Array<M>, terms: &Array<M>, dim: usize, reverse: bool) -> Result<Array<M>>;

    // Sorting, searching and indexing

    /// The position of the first extreme along `dim`, which is left with size 1. NaN beats every number.
    fn arg_extreme(self, x: &Array<M>, dim: usize, largest: bool) -> Result<Array<M>>;

    /// The positions of the elements that a stable sort along `dim` would put at `ranks`.
    fn argsort(self, x: &Array<M>, dim: usize, descending: bool, ranks: Range<usize>) -> Result<Array<M>>;

    /// For each of `values`, how many elements of its row of `sorted` are less, or with `right` not greater.
    fn searchsorted(self, sorted: &Array<M>, values: &Array<M>, right: bool) -> Result<Array<M>>;

    /// The row-major positions of the elements that are not zero.
    fn nonzero(self, x: &Array<M>) -> Result<Array<M>>;

    /// `out[i, j] = x[index[i, j], j]`, for `dim` 0.
    fn gather(self, x: &Array<M>, dim: usize, index: &Array<M>) -> Result<Array<M>>;

    /// Combines `target[index[i, j], j]` with `source[i, j]`, for `dim` 0, or without an `op` overwrites it.
    fn scatter(
        self,
        target: &mut Array<M>,
        dim: usize,
        index: &Array<M>,
        source: &Array<M>,
        op: Option<reduce::Op>,
    ) -> Result<()>;

    // Products and convolution

    /// `a @ b + bias`. A factor that is `transposed` is given with its last two dimensions swapped.
    fn matmul(self, factors: [&Array<M>; 2], transposed: [bool; 2], bias: Option<&Array<M>>) -> Result<Array<M>>;

    /// One part of a convolution, from the other two.
    fn conv(self, conv: &Conv, operands: [&Array<M>; 2], bias: Option<&Array<M>>) -> Result<Array<M>>;

    /// The `x` with `a @ x == b`.
    fn triangular_solve(self, a: &Array<M>, b: &Array<M>, triangle: Triangle) -> Result<Array<M>>;

    // Resampling and pooling

    /// Multiplies each of the dimensions that `axes` name by its sparse matrix.
    fn resample(self, x: &Array<M>, axes: &[Axis]) -> Result<Array<M>>;

    /// The maxima of windows over the last dimensions, which get the sizes `outputs`, and their positions.
    fn max_pool(self, x: &Array<M>, windows: &[Windows], outputs: &[usize]) -> Result<[Array<M>; 2]>;

    /// Adds each element of `grad` at its position, in zeros whose last dimensions have the sizes `inputs`.
    fn max_pool_backward(
        self,
        grad: &Array<M>,
        indices: &Array<M>,
        windows: &[Windows],
        inputs: &[usize],
    ) -> Result<Array<M>>;

    /// Adds up windows that start every `step` along `dim`, which gets the size `len`.
    fn unfold_backward(self, windows: &Array<M>, dim: usize, len: usize, step: usize) -> Result<Array<M>>;

    // Fused ops. None takes an empty array.

    /// Softmax along `dim`, or its logarithm.
    fn softmax(self, x: &Array<M>, dim: usize, log: bool) -> Result<Array<M>>;

    /// The gradient of the input of a softmax, from its `output` and that output's gradient.
    fn softmax_backward(self, grad: &Array<M>, output: &Array<M>, dim: usize, log: bool) -> Result<Array<M>>;

    /// The loss of each row of `logits` for the class in `targets`, and the statistics that the backward pass needs:
    /// each row's largest logit, and the logarithm of its softmax's denominator.
    fn cross_entropy(self, logits: &Array<M>, targets: &Array<M>) -> Result<[Array<M>; 2]>;

    /// The gradient of the logits of a cross-entropy, from that of its losses.
    fn cross_entropy_backward(
        self,
        grad: &Array<M>,
        statistics: &Array<M>,
        logits: &Array<M>,
        targets: &Array<M>,
    ) -> Result<Array<M>>;

    /// The output, the means and the biased variances.
    fn norm(
        self,
        norm: &Norm,
        x: &Array<M>,
        weight: Option<&Array<M>>,
        bias: Option<&Array<M>>,
    ) -> Result<[Array<M>; 3]>;

    /// The gradients of the input, the weight and the bias, given the forward pass's means and variances.
    fn norm_backward(
        self,
        norm: &Norm,
        grad: &Array<M>,
        x: &Array<M>,
        weight: Option<&Array<M>>,
        statistics: [&Array<M>; 2],
    ) -> Result<[Array<M>; 3]>;

    /// From `[q, k, v]`, the output and the statistics that the backward pass needs.
    fn attention(self, attention: &Attention, inputs: [&Array<M>; 3], mask: Option<&Array<M>>)
    -> Result<[Array<M>; 2]>;

    /// The gradients of `[q, k, v]`, given the `outputs` of the forward pass.
    fn attention_backward(
        self,
        attention: &Attention,
        grad: &Array<M>,
        inputs: [&Array<M>; 3],
        mask: Option<&Array<M>>,
        outputs: [&Array<M>; 2],
    ) -> Result<[Array<M>; 3]>;

    /// The same gradients, and then that of the `mask`. Where this is `None`, the composite form computes them.
    fn attention_backward_with_mask(
        self,
        _attention: &Attention,
        _grad: &Array<M>,
        _inputs: [&Array<M>; 3],
        _mask: &Array<M>,
        _outputs: [&Array<M>; 2],
    ) -> Option<Result<[Array<M>; 4]>> {
        None
    }

    /// Every step's hidden and cell states. The gates are replaced by their activated values.
    fn rnn(
        self,
        cell: Cell,
        gates: &mut Array<M>,
        h0: &Array<M>,
        c0: &Array<M>,
        weight: &Array<M>,
    ) -> Result<[Array<M>; 2]>;

    /// The gradients of the gates before activation and of `c0`, from those of the hidden and the cell states.
    fn rnn_backward(
        self,
        cell: Cell,
        state_grads: [Option<&Array<M>>; 2],
        gates: &Array<M>,
        cells: &Array<M>,
        c0: &Array<M>,
        weight: &Array<M>,
    ) -> Result<[Array<M>; 2]>;

    /// Applies Adam's updates in place, unless there is a `condition`, which is one bool, and that is false.
    fn adam(self, updates: &mut [Update<'_, Array<M>>], condition: Option<&Array<M>>) -> Result<()>;

    // Linear algebra and FFT

    /// The factors of each matrix.
    fn decompose(self, op: Linalg, a: &Array<M>) -> Result<Vec<Array<M>>>;

    /// `scale` times the transform of signals of `len` values, along the last dimension.
    fn fft(self, x: &Array<M>, transform: Transform, len: usize, scale: f64) -> Result<Array<M>>;

    /// The sparse matrix of `height` rows whose entries lie at `places`, its rows and its columns, times `dense`.
    fn sparse_product(
        self,
        places: [&Array<M>; 2],
        values: &Array<M>,
        dense: &Array<M>,
        height: usize,
    ) -> Result<Array<M>>;

    /// The elements of `a bᵀ` at `places`, their rows and their columns.
    fn sampled_product(self, places: [&Array<M>; 2], a: &Array<M>, b: &Array<M>) -> Result<Array<M>>;

    // Quantized arrays

    /// The values of `blocks`, as f32.
    fn dequantize(self, blocks: &Array<M>, format: QFormat) -> Result<Array<M>>;

    /// The product of `x` with the matrix that `blocks` holds.
    fn quantized_matmul(self, x: &Array<M>, blocks: &Array<M>, product: Product) -> Result<Array<M>>;
}
