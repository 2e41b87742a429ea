//! Statistics over runs of channels, with nothing around them: layer and RMS norm.

use super::{Backward, Forward, Plan, refine};
use crate::simd::{Simd, Vector, dispatch};
use crate::vectors::{each_vector, sums};
use crate::{Real, Result};

pub(super) fn forward<T: Real>(plan: &Plan, job: Forward<'_, T>) -> Result<()> {
    dispatch!(S => forward_rows::<S, T>(plan, job));
    Ok(())
}

pub(super) fn backward<T: Real>(plan: &Plan, job: Backward<'_, T>) -> Result<()> {
    dispatch!(S => backward_rows::<S, T>(plan, job));
    Ok(())
}

#[inline(always)]
fn forward_rows<S: Simd, T: Real>(plan: &Plan, job: Forward<'_, T>) {
    let len = plan.group_len();
    let rows = job.x.chunks_exact(len).zip(job.out.chunks_exact_mut(len)).zip(job.mean.iter_mut().zip(job.variance));
    for (((x, out), (mean, variance)), group) in rows.zip((0..plan.groups).cycle()) {
        *mean = T::zero();
        for _ in 0..2 {
            let sums = sums!(T::Vector<S>, len, 2, |at| {
                let centred = at.load(x) - at.splat(*mean);
                [centred, centred * centred]
            });
            if refine(plan, sums, mean, variance) {
                break;
            }
        }
        let weight = &job.weight[group * len..][..len];
        let bias = &job.bias[group * len..][..len];
        let mean = Vector::splat(*mean);
        let scale = Vector::splat(plan.inverse_deviation(*variance));
        each_vector!(T::Vector<S>, len, |at| {
            at.store(out, ((at.load(x) - mean) * scale).mul_add(at.load(weight), at.load(bias)));
        });
    }
}

#[inline(always)]
fn backward_rows<S: Simd, T: Real>(plan: &Plan, job: Backward<'_, T>) {
    let len = plan.group_len();
    let rows = job.grad.chunks_exact(len).zip(job.x.chunks_exact(len)).zip(job.out.chunks_exact_mut(len));
    for (row, (((grad, x), out), group)) in rows.zip((0..plan.groups).cycle()).enumerate() {
        let weight = &job.weight[group * len..][..len];
        let weight_grad = &mut job.weight_grad[group * len..][..len];
        let bias_grad = &mut job.bias_grad[group * len..];
        let mean = job.mean[row];
        let scale = plan.inverse_deviation(job.variance[row]);
        let sums = sums!(T::Vector<S>, len, 2, |at| {
            let weighted = at.load(grad) * at.load(weight);
            [weighted, weighted * (at.load(x) - Vector::splat(mean))]
        });
        let [a, b] = plan.projections(sums, scale);
        let mean = Vector::splat(mean);
        let scale = Vector::splat(scale);
        let a = Vector::splat(a);
        let b = Vector::splat(b);
        each_vector!(T::Vector<S>, len, |at| {
            let grad = at.load(grad);
            let centred = at.load(x) - mean;
            at.store(out, (grad * at.load(weight) - centred.mul_add(b, a)) * scale);
            at.store(weight_grad, grad.mul_add(centred * scale, at.load(weight_grad)));
            at.store(bias_grad, grad + at.load(bias_grad));
        });
    }
}
