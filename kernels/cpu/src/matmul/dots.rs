//! A stack of short dot products, as in the norms of rows. Setting each up as a product would take longer than its sum.

use crate::Real;
use crate::iterate::Walk;
use crate::simd::{Vector, dispatch};
use crate::threads::{self, GRAIN};
use crate::vectors::each_vector;

/// Whether vectors of this length are short. A longer one needs several accumulators, for speed and for accuracy.
pub(super) fn suit(len: usize) -> bool {
    const LONGEST: usize = 512;

    (1..=LONGEST).contains(&len)
}

/// Fills `out` with the products of vectors of `len` adjacent elements, which start where `starts` says.
pub(super) fn multiply_all<T: Real>(out: &mut [T], [a, b]: [&[T]; 2], starts: &Walk<2>, len: usize) {
    let per_task = 2 * GRAIN / len;
    threads::for_chunks(out, per_task, |task, mut out| {
        starts.visit_runs(task * per_task..task * per_task + out.len(), &mut |[a_start, b_start], count| {
            let run = out.split_off_mut(..count).expect("the runs fill the task");
            dispatch!(S => multiply_run::<T, T::Vector<S>>(run, [&a[a_start..], &b[b_start..]], starts.strides, len));
        });
    });
}

#[inline(always)]
fn multiply_run<T: Real, V: Vector<Element = T>>(out: &mut [T], [a, b]: [&[T]; 2], steps: [usize; 2], len: usize) {
    for (index, out) in out.iter_mut().enumerate() {
        let a = &a[index * steps[0]..][..len];
        let b = &b[index * steps[1]..][..len];
        let mut sums = V::zero();
        each_vector!(V, len, |at| sums = at.load(a).mul_add(at.load(b), sums));
        *out = sums.sum();
    }
}
