//! The boundary between tensors and kernels.

use num_complex::Complex64;

use crate::ops::chain::{Chain, Head, Input};
use crate::ops::random::{Distribution, Stream};
use crate::ops::{self, elementwise, reduce};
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

/// A device, with one kernel for each primitive. `M` is its memory. The basic primitives, which every program needs,
/// are its own methods, and each [family](crate::family) of the others is a supertrait.
///
/// A kernel takes any strides and empty arrays, and may return the layout that suits it. It may assume that its
/// arguments have passed the primitive's shape rule, and reports only what depends on the data or the machine.
/// A kernel that takes `&mut Array` copies that first if it is shared, and leaves its values as they were if it fails.
pub trait Backend<M: Memory>:
    Copy
    + ops::adam::AdamKernels<M>
    + ops::attention::AttentionKernels<M>
    + ops::conv::ConvKernels<M>
    + ops::cross_entropy::CrossEntropyKernels<M>
    + ops::distance::DistanceKernels<M>
    + ops::fft::FftKernels<M>
    + ops::gather::IndexKernels<M>
    + ops::linalg::LinalgKernels<M>
    + ops::norm::NormKernels<M>
    + ops::pool::PoolKernels<M>
    + ops::quantized::QuantizedKernels<M>
    + ops::resample::ResampleKernels<M>
    + ops::rnn::RnnKernels<M>
    + ops::scan::ScanKernels<M>
    + ops::search::SearchKernels<M>
    + ops::softmax::SoftmaxKernels<M>
    + ops::sort::SortKernels<M>
    + ops::sparse::SparseKernels<M>
    + ops::triangular::TriangularKernels<M>
    + ops::unfold::UnfoldKernels<M>
{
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

    // Reductions and products

    /// Reduces the dimensions whose bits are set in `dims` to size 1. The result has `dtype`, which is that of `x`, or
    /// f32 if `x` has half precision.
    fn reduce(self, op: reduce::Op, x: &Array<M>, dims: u64, dtype: DType) -> Result<Array<M>>;

    /// `a @ b + bias`. A factor that is `transposed` is given with its last two dimensions swapped.
    fn matmul(self, factors: [&Array<M>; 2], transposed: [bool; 2], bias: Option<&Array<M>>) -> Result<Array<M>>;
}
