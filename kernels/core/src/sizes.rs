//! Short lists of sizes, strides or dimensions.

use std::fmt;
use std::ops::{Deref, DerefMut, RangeBounds};

use smallvec::SmallVec;

/// With more, a tensor would be too large to move without a call.
const INLINE: usize = 5;
type List = SmallVec<[usize; INLINE]>;

/// One number per dimension, inline up to rank 5. Every op makes several, so they are built here without the calls
/// that `SmallVec` would make.
#[derive(Default, Eq)]
pub struct Sizes(List);

impl Sizes {
    /// No numbers.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// A copy of `values`.
    #[inline]
    pub fn from_slice(values: &[usize]) -> Self {
        if values.len() > INLINE {
            return Self::spilled(&mut values.iter().copied());
        }
        Self(List::from_buf_and_len(std::array::from_fn(|i| values.get(i).copied().unwrap_or(0)), values.len()))
    }

    /// `value`, `len` times.
    #[inline]
    pub fn from_elem(value: usize, len: usize) -> Self {
        if len > INLINE {
            return Self::spilled(&mut std::iter::repeat_n(value, len));
        }
        Self(List::from_buf_and_len([value; INLINE], len))
    }

    #[cold]
    fn spilled(values: &mut dyn Iterator<Item = usize>) -> Self {
        Self(values.collect())
    }

    /// Appends a number.
    #[inline]
    pub fn push(&mut self, value: usize) {
        self.0.push(value);
    }

    /// Appends numbers.
    pub fn extend_from_slice(&mut self, values: &[usize]) {
        self.0.extend_from_slice(values);
    }

    /// Cuts the list to `len` numbers, or fills it up with `value`.
    pub fn resize(&mut self, len: usize, value: usize) {
        self.0.resize(len, value);
    }

    /// Takes the last number off.
    #[inline]
    pub fn pop(&mut self) -> Option<usize> {
        self.0.pop()
    }

    /// Puts a number before position `index`.
    pub fn insert(&mut self, index: usize, value: usize) {
        self.0.insert(index, value);
    }

    /// Puts numbers before position `index`.
    pub fn insert_from_slice(&mut self, index: usize, values: &[usize]) {
        self.0.insert_from_slice(index, values);
    }

    /// Puts numbers before position `index`.
    pub fn insert_many(&mut self, index: usize, values: impl IntoIterator<Item = usize>) {
        self.0.insert_many(index, values);
    }

    /// Takes a number out.
    pub fn remove(&mut self, index: usize) -> usize {
        self.0.remove(index)
    }

    /// Takes a range of numbers out.
    pub fn drain(&mut self, range: impl RangeBounds<usize>) -> impl Iterator<Item = usize> {
        self.0.drain(range)
    }

    /// Keeps the numbers that pass a test.
    pub fn retain(&mut self, keep: impl FnMut(&mut usize) -> bool) {
        self.0.retain(keep);
    }
}

impl Clone for Sizes {
    #[inline]
    #[allow(unsafe_code)]
    fn clone(&self) -> Self {
        if self.0.spilled() {
            return Self::spilled(&mut self.iter().copied());
        }
        // SAFETY: a list that has not spilled is plain numbers, and owns no memory.
        Self(unsafe { std::ptr::read(&self.0) })
    }
}

impl PartialEq for Sizes {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.iter().zip(other).all(|(size, other_size)| size == other_size)
    }
}

impl Deref for Sizes {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl DerefMut for Sizes {
    #[inline]
    fn deref_mut(&mut self) -> &mut [usize] {
        &mut self.0
    }
}

impl From<&[usize]> for Sizes {
    #[inline]
    fn from(values: &[usize]) -> Self {
        Self::from_slice(values)
    }
}

impl From<Vec<usize>> for Sizes {
    fn from(values: Vec<usize>) -> Self {
        Self::from_slice(&values)
    }
}

impl FromIterator<usize> for Sizes {
    #[inline]
    fn from_iter<I: IntoIterator<Item = usize>>(values: I) -> Self {
        let mut sizes = Self::new();
        sizes.extend(values);
        sizes
    }
}

impl Extend<usize> for Sizes {
    #[inline]
    fn extend<I: IntoIterator<Item = usize>>(&mut self, values: I) {
        for value in values {
            self.push(value);
        }
    }
}

impl IntoIterator for Sizes {
    type Item = usize;
    type IntoIter = smallvec::IntoIter<[usize; INLINE]>;

    #[inline]
    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a> IntoIterator for &'a Sizes {
    type Item = &'a usize;
    type IntoIter = std::slice::Iter<'a, usize>;

    #[inline]
    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl fmt::Debug for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::hash::Hash for Sizes {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self[..].hash(state);
    }
}
