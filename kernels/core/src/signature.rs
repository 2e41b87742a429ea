//! What shape rules are written in.
//!
//! Users seldom see a rule's error, because the public op has checked the same things with a better message. So a rule
//! only says whether the inputs fit, with `None` if they do not.

use std::fmt;

use smallvec::SmallVec;

use crate::{DType, Sizes};

/// The shape and the dtype of an array.
#[derive(Clone, PartialEq, Eq)]
pub struct Signature {
    /// The size of each dimension.
    pub shape: Sizes,
    /// The type of the elements.
    pub dtype: DType,
}

/// One signature for each output of a primitive.
pub type Signatures = SmallVec<[Signature; 1]>;

impl Signature {
    /// The signature with this shape and dtype.
    #[inline]
    pub fn new(shape: &[usize], dtype: DType) -> Self {
        Self { shape: Sizes::from_slice(shape), dtype }
    }

    /// The same shape with another dtype.
    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self::new(&self.shape, dtype)
    }

    /// The same with another size in `dim`, if there is such a dimension.
    pub fn with_size(&self, dim: usize, size: usize) -> Option<Self> {
        let mut changed = self.clone();
        *changed.shape.get_mut(dim)? = size;
        Some(changed)
    }

    /// The same with `sizes` in place of the last `replaced` dimensions, if there are so many.
    pub fn with_last(&self, replaced: usize, sizes: &[usize]) -> Option<Self> {
        let leading = &self.shape[..self.shape.len().checked_sub(replaced)?];
        Some(Self { shape: leading.iter().chain(sizes).copied().collect(), dtype: self.dtype })
    }

    /// The same, if it has the dimension `dim`.
    pub fn along(&self, dim: usize) -> Option<Self> {
        (dim < self.shape.len()).then(|| self.clone())
    }

    /// The dtype that a fused kernel computes in and keeps its statistics in. None takes integers or an empty array.
    pub fn accumulator(&self) -> Option<DType> {
        (self.dtype.is_floating_point() && !self.shape.contains(&0)).then(|| self.dtype.promote(DType::F32))
    }
}

/// As in `f32[32, 10]`.
impl fmt::Debug for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

/// Lets a rule go on, by `?`, only if `condition` holds.
#[inline]
pub fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

/// The inputs, if there are `N` of them.
#[inline]
pub fn exactly<T, const N: usize>(inputs: &[T]) -> Option<&[T; N]> {
    inputs.try_into().ok()
}

/// The input, if there is just one.
#[inline]
pub fn single<T>(inputs: &[T]) -> Option<&T> {
    exactly(inputs).map(|[input]| input)
}

/// `N` inputs, and one more that may be left out.
#[inline]
pub fn with_optional<T, const N: usize>(inputs: &[T]) -> Option<(&[T; N], Option<&T>)> {
    let (required, rest) = inputs.split_first_chunk()?;
    (rest.len() <= 1).then_some((required, rest.first()))
}

/// The answer of a rule whose inputs fit.
pub fn gives<const N: usize>(outputs: [Signature; N]) -> Option<Signatures> {
    Some(Signatures::from(outputs.as_slice()))
}
