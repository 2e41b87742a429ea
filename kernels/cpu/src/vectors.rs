//! Loops over a slice, a vector at a time. Their tail is one partial vector, which short rows need to be fast.

use std::marker::PhantomData;
use std::slice;

use crate::Real;
use crate::simd::{MOST_LANES, Simd, Vector, prefetch};

/// How many elements are summed in their own precision before the total moves to `f64`. More would sum across the
/// lanes less often, but round worse.
pub(crate) const SUM_BLOCK: usize = 4096;
/// How many independent sums or maxima hide the latency of one.
pub(crate) const CHAINS: usize = 4;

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

    /// Panics unless a slice of `len` elements reaches this far. Slicing would compare twice, and in a loop of little
    /// but loads that is felt.
    #[inline(always)]
    fn check(self, len: usize) {
        // SAFETY: a position lies within some slice, so it is far from overflowing.
        assert!(unsafe { self.start.unchecked_add(self.len) } <= len);
    }

    /// The elements here. Unused lanes are zero.
    #[inline(always)]
    pub(crate) fn load(self, from: &[V::Element]) -> V {
        self.check(from.len());
        // SAFETY: checked above.
        let from = unsafe { slice::from_raw_parts(from.as_ptr().add(self.start), self.len) };
        if self.len == V::LANES { V::load(from) } else { V::load_partial(from) }
    }

    #[inline(always)]
    pub(crate) fn store(self, to: &mut [V::Element], value: V) {
        self.check(to.len());
        // SAFETY: checked above.
        let to = unsafe { slice::from_raw_parts_mut(to.as_mut_ptr().add(self.start), self.len) };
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
        let len: usize = $len;
        let lanes = <$V as $crate::simd::Vector>::LANES;
        let mut start = 0;
        while start + lanes <= len {
            let $at = $crate::vectors::At::<$V>::new(start, lanes);
            $body;
            start += lanes;
        }
        if start < len {
            let $at = $crate::vectors::At::<$V>::new(start, len - start);
            $body;
        }
    }};
}

/// The `f64` sums of the `$N` vectors that `$terms` gives at each `$at`. Unused lanes must be zero.
macro_rules! sums {
    ($V:ty, $len:expr, $N:literal, |$at:ident| $terms:expr) => {{
        use $crate::vectors::{At, CHAINS, SUM_BLOCK};
        let whole: usize = $len;
        let lanes = <$V>::LANES;
        let mut totals = [0.0; $N];
        let mut start = 0;
        while start < whole {
            let end = whole.min(start + SUM_BLOCK);
            let mut sums = [[<$V>::zero(); CHAINS]; $N];
            while start + CHAINS * lanes <= end {
                for chain in 0..CHAINS {
                    let $at = At::<$V>::new(start + chain * lanes, lanes);
                    for (sums, term) in sums.iter_mut().zip($terms) {
                        sums[chain] = sums[chain] + term;
                    }
                }
                start += CHAINS * lanes;
            }
            $crate::vectors::each_vector!($V, end - start, |at| {
                let $at = at.after(start);
                for (sums, term) in sums.iter_mut().zip($terms) {
                    sums[0] = sums[0] + term;
                }
            });
            for (total, [a, b, c, d]) in totals.iter_mut().zip(sums) {
                *total += $crate::Wide::to_double((a + b + (c + d)).sum());
            }
            start = end;
        }
        totals
    }};
}

pub(crate) use {each_vector, sums};

/// Asks for the cache lines of `len` elements from `start`: a run too short for the processor to see it coming.
#[inline(always)]
pub(crate) fn fetch<T>(start: *const T, len: usize) {
    (0..len).step_by(64 / size_of::<T>()).for_each(|index| prefetch(start.wrapping_add(index)));
}

/// The largest element. It is arbitrary if one is NaN.
#[inline(always)]
pub(crate) fn largest<S: Simd, T: Real>(values: &[T]) -> T {
    let lanes = T::Vector::<S>::LANES;
    let larger = |a: T, b: T| if b > a { b } else { a };
    if values.len() < lanes {
        return values.iter().copied().fold(T::neg_infinity(), larger);
    }
    let mut best = [T::Vector::<S>::load(&values[values.len() - lanes..]); CHAINS];
    let groups = values.chunks_exact(CHAINS * lanes);
    for vector in groups.remainder().chunks_exact(lanes) {
        best[0] = best[0].max(Vector::load(vector));
    }
    for group in groups {
        for (best, vector) in best.iter_mut().zip(group.chunks_exact(lanes)) {
            *best = best.max(Vector::load(vector));
        }
    }
    let mut best = best[0].max(best[1]).max(best[2].max(best[3]));
    for _ in 0..lanes.ilog2() {
        let [low, high] = best.interleave(best);
        best = low.max(high);
    }
    let mut spilled = [T::zero(); MOST_LANES];
    best.store(&mut spilled);
    spilled[0]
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
