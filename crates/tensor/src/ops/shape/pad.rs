//! Extending or cropping a tensor at its edges.

use tapegrad_core::ops::resample::{Axis, Border, Filter};
use tapegrad_core::{Sizes, Span};

use crate::args::IntList;
use crate::call::apply;
use crate::ops::nn::pool::spatial_sizes;
use crate::primitive::{Primitive, View};
use crate::{Ints, Result, Scalar, Tensor, ensure, options};

/// What [`Tensor::pad_with`] puts past the edges. The examples pad `a b c` by two on the left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PadMode {
    /// One value: `0 0 a b c`.
    Constant,
    /// A mirror image, without the edge itself: `c b a b c`.
    Reflect,
    /// The edge, repeated: `a a a b c`.
    Replicate,
    /// The other end: `b c a b c`.
    Circular,
}

options! {
    /// The options of [`Tensor::pad_with`].
    PadOptions {
        /// What goes past the edges. All modes but the constant one pad the one to three spatial dimensions of
        /// `[batch, channels, ..]` or `[channels, ..]`.
        mode: PadMode = PadMode::Constant,
        /// The value of the constant mode.
        value: Scalar = 0,
    }
}

/// # Padding
impl Tensor {
    /// Adds zeros at the edges. `pad` has two numbers, before and after, for each dimension from the last one
    /// backward. A negative number crops.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([[1, 2, 3]])?;
    /// assert_eq!(x.pad([1, -1, 0, 1])?.to_vec::<i32>()?, [0, 1, 2, 0, 0, 0]);
    /// assert_eq!(x.pad_with([2, 0], |o| o.mode(PadMode::Reflect))?.to_vec::<i32>()?, [3, 2, 1, 2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn pad(&self, pad: impl Ints) -> Result<Tensor> {
        self.pad_with(pad, |o| o)
    }

    /// [`pad`](Self::pad) with another value, or with the tensor's own elements.
    #[track_caller]
    pub fn pad_with(&self, pad: impl Ints, options: impl FnOnce(PadOptions) -> PadOptions) -> Result<Tensor> {
        options(Default::default()).pad(self, &pad.to_list())?.unshared_with(self)
    }
}

const OP: &str = "pad";

impl PadOptions {
    #[track_caller]
    fn pad(self, x: &Tensor, pad: &IntList) -> Result<Tensor> {
        let Self { mode, value } = self;
        let own = x.shape();
        let fits = pad.len().is_multiple_of(2) && pad.len() <= 2 * own.len();
        ensure!(fits, Argument, OP, "{pad:?} is not a pair of numbers for each of the last dimensions of {own:?}");
        let edges = || (0..own.len()).rev().zip(pad.as_chunks::<2>().0);
        let mut shape = own.to_list();
        edges()
            .for_each(|(dim, &[before, after])| shape.0[dim] = shape[dim].saturating_add(before).saturating_add(after));
        let shape = shape.sizes(OP)?;
        let border = match mode {
            PadMode::Constant => return fill_around(crop(x, pad)?, pad, &shape, value),
            PadMode::Reflect => Border::Reflect,
            PadMode::Replicate => Border::Replicate,
            PadMode::Circular => Border::Circular,
        };
        let is_zero = matches!(value, Scalar::Int(0) | Scalar::Float(0.0));
        ensure!(is_zero, Argument, OP, "the mode {mode:?} does not take a value");
        ensure!((2..=6).contains(&pad.len()), Argument, OP, "the mode {mode:?} pads one to three dimensions");
        spatial_sizes(OP, x, pad.len() / 2)?;
        // Only the circular mode crops before it pads.
        let x = if border == Border::Circular { crop(x, pad)? } else { x.clone() };
        let mut axes = Vec::new();
        for (dim, &[before, after]) in edges() {
            let inputs = x.shape()[dim];
            let widest = before.max(after);
            let (fits, before) = match border {
                Border::Reflect => (widest < inputs as i64 && shape[dim] > 0, before),
                Border::Replicate => (shape[dim] > 0, before),
                Border::Circular => (widest <= inputs as i64, before.max(0)),
            };
            ensure!(fits, Shape, OP, "dim {dim} of {own:?} is too short for the padding {pad:?} in the mode {mode:?}");
            if (before, inputs) != (0, shape[dim]) {
                axes.push(Axis::new(dim, inputs, shape[dim], Filter::Pad { before: before as isize, border }));
            }
        }
        x.resampled(OP, axes)
    }
}

/// Applies the negative numbers of `pad`.
#[track_caller]
fn crop(x: &Tensor, pad: &IntList) -> Result<Tensor> {
    let mut spans = x.whole();
    for (span, pair) in spans.iter_mut().rev().zip(pad.as_chunks::<2>().0) {
        let [before, after] = pair.map(|count| count.min(0).unsigned_abs() as usize);
        ensure!(before.saturating_add(after) <= span.len, Shape, OP, "{pad:?} crops more than all of {:?}", x.shape());
        *span = Span::new(before, span.len - before - after);
    }
    if spans == x.whole() { Ok(x.clone()) } else { x.viewed(OP, View::Slice(spans)) }
}

/// Applies the positive numbers of `pad`, keeping the memory order of `x`.
#[track_caller]
fn fill_around(x: Tensor, pad: &IntList, shape: &[usize], value: Scalar) -> Result<Tensor> {
    if x.shape() == shape {
        return Ok(x);
    }
    value.require_fits(OP, x.dtype())?;
    let mut spans = x.whole();
    let order = x.layout().order();
    spans.iter_mut().rev().zip(pad.iter().step_by(2)).for_each(|(span, &before)| span.start = before.max(0) as usize);
    let stored: Sizes = order.iter().map(|&dim| shape[dim]).collect();
    let filled = Tensor::full_with(stored, value, |o| o.like(&x))?.movedim((0..x.dim()).collect::<Sizes>(), order)?;
    apply(OP, Primitive::Assign(spans), [filled, x])
}
