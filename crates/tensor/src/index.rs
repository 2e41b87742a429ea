//! The expressions that go between the brackets of [`s!`](crate::s).

use std::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

use tapegrad_core::Span;

use crate::{Int, Result, Tensor, ensure};

/// Builds an index for [`Tensor::at`](crate::Tensor::at) and [`Tensor::set`](crate::Tensor::set).
///
/// | Python | Rust |
/// |---|---|
/// | `x[:, -1]` | `x.at(s![.., -1])` |
/// | `x[1:-1, 2::2]` | `x.at(s![1..-1, 2..;2])` |
/// | `x[..., None]` | `x.at(s![Ellipsis, NewAxis])` |
/// | `x[::-1]` | `x.at(s![..;-1])` |
/// | `x[:, [2, 0]]` | `x.at(s![.., [2, 0]])` |
/// | `x[rows, columns]` | `x.at(s![&rows, &columns])` |
/// | `x[x < 0] = 0` | `x.set(s![x.lt(0)?], 0)` |
#[macro_export]
macro_rules! s {
    ($($index:expr $(; $step:expr)?),* $(,)?) => {{
        #[allow(unused_imports)]
        use $crate::{Ellipsis, NewAxis};
        #[allow(clippy::reversed_empty_ranges)]
        let indices = [$($crate::Index::from($index)$(.step($step))?),*];
        indices
    }};
}

/// In an index, adds a dimension of size 1: Python's `None`.
#[derive(Clone, Copy, Debug)]
pub struct NewAxis;

/// In an index, stands for all the dimensions that the other entries leave: Python's `...`.
#[derive(Clone, Copy, Debug)]
pub struct Ellipsis;

/// One entry of an index: an integer, a range, a list or tensor of integers, a boolean mask, [`NewAxis`] or
/// [`Ellipsis`]. Negative positions count from the end, and a range is clipped to the dimension, as in Python.
///
/// Lists, tensors and masks broadcast with each other. Their dimensions take the place of those that they index, or
/// go first if a range or a new axis stands between two of them.
#[derive(Clone, Debug)]
pub struct Index {
    pub(crate) entry: Entry,
    pub(crate) step: i64,
    /// The end of an inclusive range, whose exclusive bound depends on the direction.
    last: Option<i64>,
}

#[derive(Clone, Debug)]
pub(crate) enum Entry {
    Position(i64),
    Range { start: Option<i64>, end: Option<i64> },
    NewAxis,
    Ellipsis,
    List(Vec<i64>),
    Tensor(Tensor),
}

impl Index {
    /// The range whose missing bounds are the ends of the dimension.
    #[inline]
    pub fn range(start: Option<i64>, end: Option<i64>) -> Self {
        Entry::Range { start, end }.into_index()
    }

    /// Takes every `step`-th element of a range. With a negative step it runs from its start down to its end.
    #[must_use]
    pub fn step(self, step: impl Int) -> Self {
        Self { step: step.to_i64(), ..self }.close()
    }

    fn inclusive(start: Option<i64>, last: impl Int) -> Self {
        Self { last: Some(last.to_i64()), ..Self::range(start, None) }.close()
    }

    /// Puts the end of an inclusive range one beyond its last position. A change of sign means the dimension's end.
    fn close(mut self) -> Self {
        if let (Entry::Range { end, .. }, Some(last)) = (&mut self.entry, self.last) {
            *end = Some(last.saturating_add(self.step.signum())).filter(|&end| (end < 0) == (last < 0));
        }
        self
    }
}

impl Entry {
    #[inline]
    fn into_index(self) -> Index {
        Index { entry: self, step: 1, last: None }
    }
}

/// The element that `position` names in dimension `dim`, of `size` elements.
#[track_caller]
pub(crate) fn resolve_position(op: &'static str, position: i64, dim: usize, size: usize) -> Result<usize> {
    let count = size as i64;
    let inside = (-count..count).contains(&position);
    ensure!(inside, Index, op, "index {position} is out of range for dim {dim} of size {size}");
    Ok(if position < 0 { position + count } else { position } as usize)
}

/// The elements that a range names among `size`.
#[track_caller]
pub(crate) fn resolve_range(op: &'static str, bounds: [Option<i64>; 2], step: i64, size: usize) -> Result<Span> {
    ensure!(step > 0, Argument, op, "the step must be positive, but is {step}");
    let count = size as i64;
    let clip = |bound: i64| (if bound < 0 { bound + count } else { bound }).clamp(0, count) as usize;
    let start = bounds[0].map_or(0, clip);
    let end = bounds[1].map_or(size, clip);
    Ok(Span { start, len: end.saturating_sub(start).div_ceil(step as usize), step: step as usize })
}

/// The elements that a range names among `size`, in ascending order even if its step is negative.
#[track_caller]
pub(crate) fn resolve_reversible_range(
    op: &'static str,
    bounds: [Option<i64>; 2],
    step: i64,
    size: usize,
) -> Result<Span> {
    ensure!(step != 0, Argument, op, "the step must not be zero");
    if step > 0 {
        return resolve_range(op, bounds, step, size);
    }
    // Position `p` is position `-1 - p` of the reversed dimension, where the range ascends.
    let span = resolve_range(op, bounds.map(|bound| bound.map(|bound| -1 - bound)), step.saturating_neg(), size)?;
    Ok(Span { start: span.len.checked_sub(1).map_or(0, |last| size - 1 - span.start - last * span.step), ..span })
}

macro_rules! conversions {
    ($([$($int:ident)?] $type:ty, |$value:pat_param| $index:expr;)*) => {$(
        impl<$($int: Int)?> From<$type> for Index {
            fn from($value: $type) -> Self {
                $index
            }
        }
    )*};
}

conversions! {
    [I] I, |position| Entry::Position(position.to_i64()).into_index();
    [I] Range<I>, |range| Self::range(Some(range.start.to_i64()), Some(range.end.to_i64()));
    [I] RangeFrom<I>, |range| Self::range(Some(range.start.to_i64()), None);
    [I] RangeTo<I>, |range| Self::range(None, Some(range.end.to_i64()));
    [I] RangeInclusive<I>, |range| Self::inclusive(Some(range.start().to_i64()), *range.end());
    [I] RangeToInclusive<I>, |range| Self::inclusive(None, range.end);
    [] RangeFull, |_| Self::range(None, None);
    [I] &[I], |list| Entry::List(list.iter().map(|position| position.to_i64()).collect()).into_index();
    [I] Vec<I>, |list| list[..].into();
    [] Tensor, |tensor| Entry::Tensor(tensor).into_index();
    [] &Tensor, |tensor| tensor.clone().into();
    [] NewAxis, |_| Entry::NewAxis.into_index();
    [] Ellipsis, |_| Entry::Ellipsis.into_index();
}

impl<I: Int, const N: usize> From<[I; N]> for Index {
    fn from(list: [I; N]) -> Self {
        list[..].into()
    }
}
