//! Loops over a slice, a vector at a time. Their tail is one partial vector, which short rows need to be fast.

use std::marker::PhantomData;

use crate::Real;
use crate::simd::{Simd, Vector};

/// How many elements are summed in their own precision before the total moves to `f64`.
pub(crate) const SUM_BLOCK: usize = 4096;
const MOST_LANES: usize = 16;

/// A position in slices of one length, and the lanes of `V` that are in use there.
#[derive(Clone, Copy)]
pub(crate) struct At<V> {
    start: usize,
    len: usize,
    vector: PhantomData<V>,
}

impl<V: Vector> At<V> {
    #[inline(always)]
    pub(crate) fn new(start: usize, len: usize) -> Self {
        Self { start, len, vector: PhantomData }
    }

    /// The elements here. Unused lanes are zero.
    #[inline(always)]
    pub(crate) fn load(self, from: &[V::Element]) -> V {
        let from = &from[self.start..][..self.len];
        if self.len == V::LANES { V::load(from) } else { V::load_partial(from) }
    }

    #[inline(always)]
    pub(crate) fn store(self, to: &mut [V::Element], value: V) {
        let to = &mut to[self.start..][..self.len];
        if self.len == V::LANES { value.store(to) } else { value.store_partial(to) }
    }

    /// `value` in the lanes that are in use, and zero in the others.
    #[inline(always)]
    pub(crate) fn splat(self, value: V::Element) -> V {
        if self.len == V::LANES { V::splat(value) } else { V::load_partial(&[value; MOST_LANES][..self.len]) }
    }

    /// The same lanes, `distance` elements further on.
    #[inline(always)]
    pub(crate) fn after(self, distance: usize) -> Self {
        Self::new(self.start + distance, self.len)
    }
}

/// Runs `$body` with `$at` at each vector of `$len` elements. It is compiled twice: for whole vectors and the tail.
macro_rules! each_vector {
    ($V:ty, $len:expr, |$at:ident| $body:expr) => {{
        let (len, lanes): (usize, usize) = ($len, <$V as $crate::simd::Vector>::LANES);
        for index in 0..len / lanes {
            let $at = $crate::vectors::At::<$V>::new(index * lanes, lanes);
            $body;
        }
        if len % lanes > 0 {
            let $at = $crate::vectors::At::<$V>::new(len - len % lanes, len % lanes);
            $body;
        }
    }};
}

/// The `f64` sums of the `$N` vectors that `$terms` gives at each `$at`. Unused lanes must be zero.
macro_rules! sums {
    ($V:ty, $len:expr, $N:literal, |$at:ident| $terms:expr) => {{
        let (whole, mut totals): (usize, _) = ($len, [0.0; $N]);
        for block in 0..whole.div_ceil($crate::vectors::SUM_BLOCK) {
            let first = block * $crate::vectors::SUM_BLOCK;
            let mut sums = [<$V>::zero(); $N];
            $crate::vectors::each_vector!($V, (whole - first).min($crate::vectors::SUM_BLOCK), |at| {
                let $at = at.after(first);
                let terms: [$V; $N] = $terms;
                for k in 0..$N {
                    sums[k] = sums[k] + terms[k];
                }
            });
            for k in 0..$N {
                totals[k] += $crate::Wide::to_double(sums[k].sum());
            }
        }
        totals
    }};
}

pub(crate) use {each_vector, sums};

/// The largest element. It is arbitrary if one is NaN.
#[inline(always)]
pub(crate) fn largest<S: Simd, T: Real>(values: &[T]) -> T {
    let lanes = T::Vector::<S>::LANES;
    let mut spilled = [T::neg_infinity(); MOST_LANES];
    let mut candidates = values;
    if values.len() >= lanes {
        let mut best = T::Vector::<S>::load(&values[values.len() - lanes..]);
        for chunk in values.chunks_exact(lanes) {
            best = best.max(Vector::load(chunk));
        }
        best.store(&mut spilled);
        candidates = &spilled[..lanes];
    }
    candidates.iter().fold(T::neg_infinity(), |best, &value| if value > best { value } else { best })
}

/// Evaluates `$body` with `$T` naming the type that a floating-point dtype is computed in.
macro_rules! with_real {
    ($dtype:expr, $T:ident => $body:expr) => {
        if $dtype == $crate::DType::F64 {
            type $T = f64;
            $body
        } else {
            type $T = f32;
            $body
        }
    };
}

pub(crate) use with_real;
