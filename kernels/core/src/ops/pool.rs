//! Max pooling, and the windows of all pooling.

use crate::family::{Holder, arrays};
use crate::signature::{exactly, gives, require, single};
use crate::{Array, Backend, DType, Family, Memory, Result, Signature, Signatures, Sizes, Span};

/// Where the windows of one dimension lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Windows {
    /// Window `i` holds the positions `i * stride - padding + k * dilation`, for `k` below `size`, that exist.
    #[allow(missing_docs)]
    Sliding { size: usize, stride: usize, padding: usize, dilation: usize },
    /// Window `i` runs from `floor(i * inputs / outputs)` to `ceil((i + 1) * inputs / outputs)`.
    Adaptive,
}

impl Windows {
    /// The input positions in window `at` of `outputs`. Dilation can leave a window empty.
    pub fn span(self, at: usize, inputs: usize, outputs: usize) -> Span {
        match self {
            Self::Sliding { size, stride, padding, dilation } => {
                let before = |padded: usize| padded.saturating_sub(at * stride).div_ceil(dilation).min(size);
                let skipped = before(padding);
                let end = before(padding + inputs);
                let start = if skipped < end { at * stride + skipped * dilation - padding } else { 0 };
                Span { start, len: end - skipped, step: dilation }
            }
            Self::Adaptive => {
                let at = at as u128;
                let inputs = inputs as u128;
                let outputs = outputs as u128;
                let start = at * inputs / outputs;
                let end = ((at + 1) * inputs).div_ceil(outputs);
                Span::new(start as usize, (end - start) as usize)
            }
        }
    }
}

/// The primitives of pooling. They act on the last dimensions, one for each of the `windows`.
#[derive(Clone, Debug, PartialEq, strum::VariantNames)]
#[allow(missing_docs, reason = "a variant's comment covers its fields")]
pub enum PoolOp {
    /// `[x] -> [values, indices]`: the maxima of the windows. The last dimensions get the sizes `outputs`. Unless
    /// it is `with_indices`, those dimensions of the indices are empty.
    Max { windows: Vec<Windows>, outputs: Sizes, with_indices: bool },
    /// `[grad, indices] -> [dx]`: each gradient added at its index, in last dimensions of the sizes `inputs`.
    MaxBackward { windows: Vec<Windows>, inputs: Sizes },
}

/// The kernels of [`PoolOp`].
pub trait PoolKernels<M> {
    /// The maxima of windows over the last dimensions, which get the sizes `outputs`, and their row-major positions in
    /// those dimensions. The first of equal values wins, and the last NaN. An empty window gives the lowest value and
    /// position -1.
    fn max_pool(
        self,
        x: &Array<M>,
        windows: &[Windows],
        outputs: &[usize],
        with_indices: bool,
    ) -> Result<[Array<M>; 2]>;

    /// Adds each element of `grad` at its position, in zeros whose last dimensions have the sizes `inputs`.
    /// Positions that do not exist are skipped.
    fn max_pool_backward(
        self,
        grad: &Array<M>,
        indices: &Array<M>,
        windows: &[Windows],
        inputs: &[usize],
    ) -> Result<Array<M>>;
}

/// The shape of the indices that go with maxima of some `shape`, whose last dimensions are `pooled`.
pub fn shape_of_indices(shape: &[usize], pooled: usize, with_indices: bool) -> Sizes {
    let mut shape = Sizes::from_slice(shape);
    if !with_indices {
        shape.iter_mut().rev().take(pooled).for_each(|size| *size = 0);
    }
    shape
}

impl Family for PoolOp {
    fn outputs(&self, inputs: &[Signature]) -> Option<Signatures> {
        match self {
            Self::Max { windows, outputs: sizes, with_indices } => {
                require(windows.len() == sizes.len())?;
                let values = single(inputs)?.with_last(sizes.len(), sizes)?;
                let indices = Signature::new(&shape_of_indices(&values.shape, sizes.len(), *with_indices), DType::I64);
                gives([values, indices])
            }
            Self::MaxBackward { windows, inputs: sizes } => {
                let [grad, indices] = exactly(inputs)?;
                require(windows.len() == sizes.len() && grad.with_dtype(DType::I64) == *indices)?;
                gives([grad.with_last(sizes.len(), sizes)?])
            }
        }
    }

    fn add_batch_dim(&mut self) -> bool {
        match self {
            Self::Max { .. } | Self::MaxBackward { .. } => true,
        }
    }

    fn run<M: Memory>(&self, backend: impl Backend<M>, inputs: &mut [impl Holder<M>]) -> Result<Vec<Array<M>>> {
        Ok(match self {
            Self::Max { windows, outputs: sizes, with_indices } => {
                backend.max_pool(inputs[0].array(), windows, sizes, *with_indices)?.into()
            }
            Self::MaxBackward { windows, inputs: sizes } => {
                let [grad, indices] = arrays(inputs);
                vec![backend.max_pool_backward(grad, indices, windows, sizes)?]
            }
        })
    }
}
