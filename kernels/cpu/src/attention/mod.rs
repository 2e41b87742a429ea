//! Scaled dot-product attention in tiles, so that the scores of all queries and keys are never stored.
//!
//! The method is FlashAttention's. Forward takes a block of queries through the keys a tile at a time, with an
//! online softmax: each query has a running maximum and sum, and its output is rescaled whenever the maximum
//! grows. Backward recomputes the weights from the final maxima and sums. A dropout mask is not stored either: both
//! passes draw each tile of it.
//!
//! Inputs are `[.., positions, features]` with any strides. A tile of scores is laid out keys by queries, so a lane of
//! a vector is a query, and the softmax needs no sums across lanes. A block's queries and outputs are transposed to
//! match, and cut into [panels](panel). So the products read their factors where they lie, and one panel's scores stay
//! in the first-level cache from the product that makes them to the one that uses them.

mod backward;
mod decoding;
mod few_queries;
mod forward;
mod panel;
mod query_block;
mod softmax;
mod stack;

use std::ops::Range;

use tapegrad_core::ops::attention::{Attention, AttentionKernels};

use crate::matmul::tile::panel_width;
use crate::vectors::with_real;
use crate::{Array, Buffer, Cpu, Element, Layout, Real, Result};
use stack::Stack;

/// The most queries of a panel, which fill the micro-kernel's widest one.
const WIDEST_PANEL: usize = 64;
/// The most keys in a tile. More would rescale the output less often, but the scores of the widest panel are 32 KiB
/// already, the size of a first-level cache.
const KEYS: usize = 128;
/// The distance between rows that have an element for each of a tile's keys. It is no power of two, which would crowd
/// them into a few cache sets.
const TRANSPOSED_STEP: usize = KEYS + 16;
/// Causal sequences up to this long use panels of at most half the widest. A panel computes half a square of masked
/// scores on the diagonal, which is much of a short sequence.
const SHORT_SEQUENCE: usize = 4 * WIDEST_PANEL;

impl AttentionKernels<Buffer> for Cpu {
    /// The output has the memory order of `q`. The statistics are each query's largest score, and the inverse of its
    /// softmax's denominator.
    fn attention(self, options: &Attention, inputs: [&Array; 3], mask: Option<&Array>) -> Result<[Array; 2]> {
        with_real!(inputs[0].dtype, T => Problem::new::<T>(options, inputs, mask)?.forward::<T>(inputs[0]))
    }

    fn attention_backward(
        self,
        options: &Attention,
        grad: &Array,
        inputs: [&Array; 3],
        mask: Option<&Array>,
        outputs: [&Array; 2],
    ) -> Result<[Array; 3]> {
        with_real!(grad.dtype, T => Problem::new::<T>(options, inputs, mask)?.backward::<T>(grad, inputs, outputs, None))
    }

    fn attention_backward_with_mask(
        self,
        options: &Attention,
        grad: &Array,
        inputs: [&Array; 3],
        mask: &Array,
        outputs: [&Array; 2],
    ) -> Result<[Array; 4]> {
        with_real!(grad.dtype, T => {
            // The tiles that a causal mask hides are never visited.
            let mut for_mask = Array::allocate(T::DTYPE, Layout::contiguous(mask.shape()), options.causal)?;
            let problem = Problem::new::<T>(options, inputs, Some(mask))?;
            let [dq, dk, dv] = problem.backward::<T>(grad, inputs, outputs, Some(&mut for_mask))?;
            Ok([dq, dk, dv, for_mask])
        })
    }
}

/// The inputs of one call, in the dtype that it computes in.
struct Problem {
    options: Attention,
    q: Stack,
    k: Stack,
    v: Stack,
    mask: Option<Stack>,
    /// The queries of a whole panel.
    panel_width: usize,
}

/// Cuts one scratch buffer into slices of these lengths.
fn split_scratch<T: Real, const N: usize>(buffer: &mut Option<Buffer>, lens: [usize; N]) -> Result<[&mut [T]; N]> {
    /// So many elements are a whole number of cache lines, and each slice starts on one.
    const ALIGNMENT: usize = 16;

    let padded = |len: usize| len.next_multiple_of(ALIGNMENT);
    let mut rest = buffer.insert(Buffer::scratch::<T>(lens.map(padded).iter().sum())?).as_mut_slice::<T>();
    Ok(lens.map(|len| &mut rest.split_off_mut(..padded(len)).unwrap_or_default()[..len]))
}

/// `0..len` in ranges of `size`.
fn blocks(len: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(size).map(move |start| start..len.min(start + size))
}

impl Problem {
    fn new<T: Real>(options: &Attention, [q, k, v]: [&Array; 3], mask: Option<&Array>) -> Result<Self> {
        let q = Stack::new::<T>(q)?;
        let k = Stack::new::<T>(k)?;
        let v = Stack::new::<T>(v)?;
        let is_short = options.causal && q.heads.shape[0] <= SHORT_SEQUENCE;
        let panel_width = panel_width::<T>().min(if is_short { WIDEST_PANEL / 2 } else { WIDEST_PANEL });
        Ok(Self { options: *options, q, k, v, mask: mask.map(Stack::new::<T>).transpose()?, panel_width })
    }
}
