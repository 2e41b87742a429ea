//! The exponentials of several short rows at once.
//!
//! One such row would be mostly the tail of a loop, and a chain of steps that wait for each other. Here each step is a
//! loop over a whole batch of rows, and the logarithms or reciprocals of their sums fill vectors too.

use crate::Real;
use crate::simd::{MOST_LANES, Simd, Vector, math};
use crate::vectors::{each_vector, largest, sums};

/// The elements of a batch. They stay in the first-level cache between the steps.
const BATCH: usize = 2048;
/// More rows than this would fill the loops no better.
const MOST_ROWS: usize = 128;
/// A longer row would leave too few in a batch, and fills its loops by itself.
pub(crate) const LONGEST: usize = BATCH / 8;

/// Room for one batch of rows of one length.
pub(crate) struct ShortRows<T> {
    len: usize,
    /// `exp(x - peak)`, and room for the last row to [spill](Self::with_spill).
    powers: [T; BATCH + MOST_LANES],
    /// The largest element of each row.
    pub peaks: [T; MOST_ROWS],
    /// The logarithm or the reciprocal of the sum of each row's powers.
    pub normalisers: [T; MOST_ROWS],
}

impl<T: Real> ShortRows<T> {
    /// For rows of `len` elements, at most [`LONGEST`].
    #[inline(always)]
    pub(crate) fn new(len: usize) -> Self {
        let zero = T::zero();
        Self { len, powers: [zero; _], peaks: [zero; _], normalisers: [zero; _] }
    }

    /// How many rows a batch has.
    #[inline(always)]
    pub(crate) fn capacity(&self) -> usize {
        MOST_ROWS.min(BATCH / self.len)
    }

    /// Takes in the first `count` rows of `x`. Their normalisers are logarithms if `log`.
    #[inline(always)]
    pub(crate) fn fill<S: Simd>(&mut self, x: &[T], count: usize, log: bool) {
        let len = self.len;
        let lanes = T::Vector::<S>::LANES;
        let mut peaks = [T::zero(); MOST_ROWS];
        for (peak, row) in peaks[..count].iter_mut().zip(x.chunks(len)) {
            *peak = largest::<S, T>(row);
        }
        self.set_powers::<S>(x, count, |row| [peaks[row], T::zero()]);
        self.peaks = peaks;
        for (row, sum) in self.normalisers[..count].iter_mut().enumerate() {
            let powers = &self.powers[row * len..];
            *sum = T::of(sums!(T::Vector<S>, len, 1, |at| [at.load(powers)])[0]);
        }
        // The unused lanes of the last vector get the sum of a row of one element.
        let whole_vectors = &mut self.normalisers[..count.next_multiple_of(lanes)];
        whole_vectors[count..].fill(T::one());
        for sum in whole_vectors {
            *sum = if log { math::log::<S, T>(*sum) } else { sum.recip() };
        }
    }

    /// Sets the powers of the first `count` rows of `x` to `exp(x - a - b)`, where `[a, b]` are each row's `shifts`.
    #[inline(always)]
    pub(crate) fn set_powers<S: Simd>(&mut self, x: &[T], count: usize, shifts: impl Fn(usize) -> [T; 2]) {
        for row in 0..count {
            let x = &x[row * self.len..];
            let written = self.with_spill::<S>(x.len());
            let shifted = &mut self.powers[row * self.len..];
            let [a, b] = shifts(row);
            let [a, b] = [Vector::splat(a), Vector::splat(b)];
            each_vector!(T::Vector<S>, written, |at| at.store(shifted, at.load(x) - a - b));
        }
        for power in &mut self.powers[..count * self.len] {
            *power = math::exp::<S, T>(*power);
        }
    }

    /// Writes each row's powers times its factor. That may change what follows those rows in `out`.
    #[inline(always)]
    pub(crate) fn write_scaled<S: Simd>(&self, factors: &[T], out: &mut [T]) {
        for (row, &factor) in factors.iter().enumerate() {
            let powers = &self.powers[row * self.len..];
            let out = &mut out[row * self.len..];
            let written = self.with_spill::<S>(out.len());
            each_vector!(T::Vector<S>, written, |at| at.store(out, at.load(powers) * Vector::splat(factor)));
        }
    }

    /// The length of a row in whole vectors, as far as there is `room`. Storing part of a vector is slow on some
    /// processors. So a row spills into the next, which then overwrites that.
    #[inline(always)]
    pub(crate) fn with_spill<S: Simd>(&self, room: usize) -> usize {
        self.len.next_multiple_of(T::Vector::<S>::LANES).min(room)
    }
}
