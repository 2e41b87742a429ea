//! A dimension cut into nearly equal ranges.

use std::ops::Range;

/// `0..len` cut into nearly equal ranges that start at multiples of `unit`.
#[derive(Clone, Copy)]
pub(crate) struct Pieces {
    len: usize,
    unit: usize,
    /// How many ranges there are.
    pub count: usize,
}

impl Pieces {
    /// As few ranges as keep each to about `most`.
    #[inline]
    pub(crate) fn new(len: usize, most: usize, unit: usize) -> Self {
        if len <= most { Self { len, unit, count: 1 } } else { Self::counted(len, len.div_ceil(most), unit) }
    }

    /// At most `count` ranges, and none that is empty unless `len` is zero.
    #[inline]
    pub(crate) fn counted(len: usize, count: usize, unit: usize) -> Self {
        Self { len, unit, count: if count <= 1 { 1 } else { count.min(len / unit).max(1) } }
    }

    #[inline]
    pub(crate) fn get(self, index: usize) -> Range<usize> {
        let edge = |index| match index {
            0 => 0,
            _ if index == self.count => self.len,
            _ => self.len.div_ceil(self.unit) * index / self.count * self.unit,
        };
        edge(index)..edge(index + 1)
    }

    /// The length that no range exceeds.
    #[inline]
    pub(crate) fn longest(self) -> usize {
        self.len.min(self.len.div_ceil(self.unit).div_ceil(self.count) * self.unit)
    }

    #[inline]
    pub(crate) fn iter(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count).map(move |index| self.get(index))
    }
}
