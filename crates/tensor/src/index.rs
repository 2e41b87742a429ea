//! The expressions that go between the brackets of [`s!`](crate::s).

use std::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

use tapegrad_cpu::Span;

use crate::{Int, Result, ensure};

/// Builds an index for [`Tensor::at`](crate::Tensor::at) and [`Tensor::set`](crate::Tensor::set).
///
/// | Python | Rust |
/// |---|---|
/// | `x[:, -1]` | `x.at(s![.., -1])` |
/// | `x[1:-1, 2::2]` | `x.at(s![1..-1, 2..;2])` |
/// | `x[..., None]` | `x.at(s![Ellipsis, NewAxis])` |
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

/// One entry of an index: an integer, a range, [`NewAxis`] or [`Ellipsis`]. Negative positions count from the
/// end, and a range is clipped to the dimension, as in Python.
#[derive(Clone, Debug)]
pub struct Index {
    pub(crate) entry: Entry,
    pub(crate) step: i64,
}

#[derive(Clone, Debug)]
pub(crate) enum Entry {
    Position(i64),
    Range { start: Option<i64>, end: Option<i64> },
    NewAxis,
    Ellipsis,
}

impl Index {
    /// The range whose missing bounds are the ends of the dimension.
    pub fn range(start: Option<i64>, end: Option<i64>) -> Self {
        Entry::Range { start, end }.into_index()
    }

    /// Takes every `step`-th element of a range.
    #[must_use]
    pub fn step(self, step: impl Int) -> Self {
        Self { step: step.to_i64(), ..self }
    }
}

impl Entry {
    fn into_index(self) -> Index {
        Index { entry: self, step: 1 }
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
    let (start, end) = (bounds[0].map_or(0, clip), bounds[1].map_or(size, clip));
    Ok(Span { start, len: end.saturating_sub(start).div_ceil(step as usize), step: step as usize })
}

/// The exclusive bound after `last`, where -1 is the last element.
fn after(last: impl Int) -> Option<i64> {
    Some(last.to_i64().saturating_add(1)).filter(|&end| end != 0)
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
    [I] RangeInclusive<I>, |range| Self::range(Some(range.start().to_i64()), after(*range.end()));
    [I] RangeToInclusive<I>, |range| Self::range(None, after(range.end));
    [] RangeFull, |_| Self::range(None, None);
    [] NewAxis, |_| Entry::NewAxis.into_index();
    [] Ellipsis, |_| Entry::Ellipsis.into_index();
}
