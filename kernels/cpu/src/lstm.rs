//! The recurrence of an LSTM over a whole sequence.
//!
//! Whatever does not depend on the previous step is one large product, and is left to the caller: the inputs' share
//! of the gates, and the weights' gradients. At each step a task takes some samples and some hidden units, multiplies
//! by weights that were packed once, and runs the cell on the result while it is in the cache.

use std::ops::Range;

use crate::matmul::tile::panel_width;
use crate::matmul::{Matrix, TASK, add_product, copy_matrix, last_two, product, widened};
use crate::simd::{Simd, dispatch, math};
use crate::threads::{self, Disjoint};
use crate::vectors::with_real;
use crate::{Array, Buffer, Real, Result};

/// The samples in a task.
const ROWS: usize = 16;
/// The hidden units in a task. With fewer, the cell's loops would be too short for their vectors.
const UNITS: usize = 64;

/// Runs the recurrence from the states `h0` and `c0`, both `[batch, hidden]`.
///
/// `gates` is `[steps, batch, 4 × hidden]`: the inputs' and biases' share of the input, forget, cell and output
/// gates, in that order. `weight` is `[4 × hidden, hidden]`. No size is zero. Returns every step's hidden and cell
/// states, and replaces `gates` with their activated values.
pub fn lstm(gates: &mut Array, h0: &Array, c0: &Array, weight: &Array) -> Result<[Array; 2]> {
    let dtype = gates.dtype;
    let [hidden, cells] = with_real!(dtype, T => forward::<T>(gates, h0, c0, weight)?);
    *gates = gates.cast(dtype)?;
    Ok([hidden.cast(dtype)?, cells.cast(dtype)?])
}

/// The gradients of the `gates` before activation and of `c0`, given those of all hidden and cell states (none is
/// zero) and the `cells` and activated `gates` that [`lstm`] returned.
pub fn lstm_backward(
    state_grads: [Option<&Array>; 2],
    gates: &Array,
    cells: &Array,
    c0: &Array,
    weight: &Array,
) -> Result<[Array; 2]> {
    let dtype = gates.dtype;
    let [gates, c0] = with_real!(dtype, T => backward::<T>(state_grads, gates, cells, c0, weight)?);
    Ok([gates.cast(dtype)?, c0.cast(dtype)?])
}

/// How one step is cut into tasks.
struct Plan {
    batch: usize,
    hidden: usize,
    /// The number of hidden units in a packed panel, which divides [`UNITS`].
    width: usize,
}

impl Plan {
    fn new<T: Real>(gates: &Array) -> Self {
        Self { batch: gates.shape()[1], hidden: gates.shape()[2] / 4, width: panel_width::<T>().min(UNITS) }
    }

    /// `count` units from `first` on, or as many as there are.
    fn units(&self, first: usize, count: usize) -> Range<usize> {
        first..self.hidden.min(first + count)
    }

    /// For each block of units, its four gates' matrices `part(gate, units)` as dense `[hidden, units]`.
    fn pack<'a, T: Real>(&self, part: impl Fn(usize, Range<usize>) -> Matrix<'a, T> + Sync) -> Result<Buffer> {
        let mut packed = Buffer::scratch::<T>(4 * self.hidden * self.hidden)?;
        threads::for_chunks(packed.as_mut_slice(), 4 * self.hidden * self.width, |block, panels| {
            let units = self.units(block * self.width, self.width);
            for (gate, panel) in panels.chunks_mut(self.hidden * units.len()).enumerate() {
                copy_matrix(panel, units.len(), part(gate, units.clone()));
            }
        });
        Ok(packed)
    }

    /// For each block of a task's units: its place among them, and its four packed matrices, one above the other.
    fn panels<'a, T: Real>(
        &self,
        packed: &'a Buffer,
        units: &Range<usize>,
    ) -> impl Iterator<Item = (Range<usize>, Matrix<'a, T>)> {
        units.clone().step_by(self.width).map(move |first| {
            let (len, place) = (self.units(first, self.width).len(), first - units.start);
            (place..place + len, Matrix::dense(&packed.as_slice()[4 * self.hidden * first..], 4 * self.hidden, len))
        })
    }

    /// Runs `task(samples, units)` over one step.
    fn for_tasks(&self, task: impl Fn(Range<usize>, Range<usize>) + Sync) {
        let (down, across, weights) = (self.batch.div_ceil(ROWS), self.hidden.div_ceil(UNITS), 4 * self.hidden.pow(2));
        // Neighbouring tasks run on one thread. They share samples if all weights fit in its cache, and else weights.
        let task = |index: usize| {
            let (row, block) =
                if weights <= 1 << 17 { (index / across, index % across) } else { (index % down, index / down) };
            task(row * ROWS..self.batch.min((row + 1) * ROWS), self.units(block * UNITS, UNITS));
        };
        if self.batch.max(4) * weights < TASK {
            (0..down * across).for_each(task)
        } else {
            threads::for_each(down * across, task)
        }
    }
}

fn matrix<T: Real>(x: &Array) -> Matrix<'_, T> {
    Matrix::new(x.data(), last_two(x.shape()), last_two(&x.layout.strides))
}

/// The four gates of some units of one sample.
///
/// # Safety
///
/// Nothing else may use them while the result lives.
#[inline(always)]
#[allow(clippy::mut_from_ref)]
unsafe fn gates_of<'a, T>(
    gates: &'a Disjoint<'_, T>,
    hidden: usize,
    row: usize,
    units: &Range<usize>,
) -> [&'a mut [T]; 4] {
    // SAFETY: the caller's promise.
    std::array::from_fn(|gate| unsafe { gates.slice((4 * row + gate) * hidden + units.start, units.len()) })
}

fn forward<T: Real>(gates: &mut Array, h0: &Array, c0: &Array, weight: &Array) -> Result<[Array; 2]> {
    *gates = gates.arranged(T::DTYPE, &[0, 1, 2])?;
    gates.make_writable()?;
    let (plan, weight) = (Plan::new::<T>(gates), widened::<T>(weight)?);
    let (steps, hidden, size) = (gates.shape()[0], plan.hidden, plan.batch * plan.hidden);
    let packed = plan.pack::<T>(|gate, units| {
        matrix(&weight).block(gate * hidden + units.start..gate * hidden + units.end, 0..hidden).t()
    })?;
    let (h0, c0) = (h0.arranged(T::DTYPE, &[0, 1])?, c0.arranged(T::DTYPE, &[0, 1])?);
    let states = || Array::empty(T::DTYPE, &[steps, plan.batch, hidden]);
    let (mut hs, mut cs) = (states()?, states()?);
    let (mut h_before, mut c_before) = (h0.data::<T>(), c0.data::<T>());
    let each_step = hs.data_mut().chunks_mut(size).zip(cs.data_mut().chunks_mut(size));
    for ((h, c), gates) in each_step.zip(gates.data_mut().chunks_mut(4 * size)) {
        let (h_out, c_out, gates) = (Disjoint::<T>::new(h), Disjoint::<T>::new(c), Disjoint::<T>::new(gates));
        plan.for_tasks(|rows, units| {
            let before = Matrix::dense(&h_before[rows.start * hidden..], rows.len(), hidden);
            let mut shares = [[[T::zero(); UNITS]; ROWS]; 4];
            for (place, panels) in plan.panels(&packed, &units) {
                for (gate, share) in shares.iter_mut().enumerate() {
                    let panel = panels.block(gate * hidden..(gate + 1) * hidden, 0..place.len());
                    product(&mut share.as_flattened_mut()[place.start..], UNITS, before, panel);
                }
            }
            dispatch!(S => for (index, row) in rows.enumerate() {
                let (start, len) = (row * hidden + units.start, units.len());
                // SAFETY: each task has its own units of its own samples.
                let (gates, h, c) = unsafe { (gates_of(&gates, hidden, row, &units), h_out.slice(start, len), c_out.slice(start, len)) };
                cell::<S, T>(shares.each_ref().map(|share| &share[index][..]), gates, &c_before[start..], h, c);
            });
        });
        (h_before, c_before) = (h, c);
    }
    Ok([hs, cs])
}

#[inline(always)]
fn cell<S: Simd, T: Real>(shares: [&[T]; 4], mut gates: [&mut [T]; 4], c_before: &[T], h: &mut [T], c: &mut [T]) {
    for (index, (gate, share)) in gates.iter_mut().zip(shares).enumerate() {
        for (gate, &share) in gate.iter_mut().zip(share) {
            *gate = if index == 2 { math::tanh::<S, T>(*gate + share) } else { math::sigmoid::<S, T>(*gate + share) };
        }
    }
    let len = h.len();
    let ([i, f, g, o], c_before, c) = (gates.map(|gate| &gate[..len]), &c_before[..len], &mut c[..len]);
    for unit in 0..len {
        c[unit] = S::mul_add(f[unit], c_before[unit], i[unit] * g[unit]);
        h[unit] = o[unit] * math::tanh::<S, T>(c[unit]);
    }
}

fn backward<T: Real>(
    state_grads: [Option<&Array>; 2],
    gates: &Array,
    cells: &Array,
    c0: &Array,
    weight: &Array,
) -> Result<[Array; 2]> {
    let (plan, gates, weight) = (Plan::new::<T>(gates), gates.arranged(T::DTYPE, &[0, 1, 2])?, widened::<T>(weight)?);
    let (hidden, size) = (plan.hidden, plan.batch * plan.hidden);
    let packed = plan.pack::<T>(|gate, units| matrix(&weight).block(gate * hidden..(gate + 1) * hidden, units))?;
    let (cells, c0) = (cells.arranged(T::DTYPE, &[0, 1, 2])?, c0.arranged(T::DTYPE, &[0, 1])?);
    let [h_grad, c_grad] = state_grads.map(|grad| grad.map(|grad| grad.arranged(T::DTYPE, &[0, 1, 2])).transpose());
    let (h_grad, c_grad) = (h_grad?, c_grad?);
    let (mut gate_grads, mut c0_grad) = (Array::empty(T::DTYPE, gates.shape())?, Array::zeros(T::DTYPE, c0.shape())?);
    let (carried, mut later) = (Disjoint::<T>::new(c0_grad.data_mut()), None::<&[T]>);
    for (step, grads) in gate_grads.data_mut().chunks_mut(4 * size).enumerate().rev() {
        let (c, slopes) = (&cells.data::<T>()[step * size..], Disjoint::<T>::new(grads));
        let gates = &gates.data::<T>()[4 * step * size..];
        let c_before = if step == 0 { c0.data() } else { &cells.data::<T>()[(step - 1) * size..] };
        let [h_grad, c_grad] =
            [&h_grad, &c_grad].map(|grad| grad.as_ref().map(|grad| &grad.data::<T>()[step * size..]));
        plan.for_tasks(|rows, units| {
            let (len, mut dh) = (units.len(), [[T::zero(); UNITS]; ROWS]);
            if let Some(grad) = h_grad {
                let grad = Matrix::dense(grad, plan.batch, hidden).block(rows.clone(), units.clone());
                copy_matrix(dh.as_flattened_mut(), UNITS, grad);
            }
            if let Some(later) = later {
                let later = Matrix::dense(&later[4 * hidden * rows.start..], rows.len(), 4 * hidden);
                for (place, panels) in plan.panels(&packed, &units) {
                    add_product(&mut dh.as_flattened_mut()[place.start..], UNITS, T::one(), later, panels);
                }
            }
            dispatch!(S => for (row, dh) in rows.zip(&dh) {
                let start = row * hidden + units.start;
                // SAFETY: each task has its own units of its own samples.
                let ([i, f, g, o], dc) = unsafe { (gates_of(&slopes, hidden, row, &units), carried.slice(start, len)) };
                if let Some(grad) = c_grad {
                    dc.iter_mut().zip(&grad[start..]).for_each(|(dc, &grad)| *dc += grad);
                }
                let gates = [0, 1, 2, 3].map(|gate| &gates[(4 * row + gate) * hidden + units.start..]);
                cell_backward::<S, T>(gates, [&c_before[start..], &c[start..], dh], i, f, g, o, dc);
            });
        });
        later = Some(grads);
    }
    Ok([gate_grads, c0_grad])
}

/// Writes the four gates' gradients before activation, and replaces `dc` with the previous step's.
#[inline(always)]
fn cell_backward<S: Simd, T: Real>(
    gates: [&[T]; 4],
    known: [&[T]; 3],
    i: &mut [T],
    f: &mut [T],
    g: &mut [T],
    o: &mut [T],
    dc: &mut [T],
) {
    let (len, one) = (dc.len(), T::one());
    let (i, f, g, o) = (&mut i[..len], &mut f[..len], &mut g[..len], &mut o[..len]);
    let (gates, [c_before, c, dh]) = (gates.map(|gate| &gate[..len]), known.map(|values| &values[..len]));
    // A gradient that has all but vanished over many steps is flushed, before it turns subnormal and slow.
    let vanished = T::min_positive_value() / T::epsilon();
    let flush = |value: T| if value.abs() < vanished { T::zero() } else { value };
    for unit in 0..len {
        let (input, forget, candidate, output) = (gates[0][unit], gates[1][unit], gates[2][unit], gates[3][unit]);
        let (squashed, dh) = (math::tanh::<S, T>(c[unit]), flush(dh[unit]));
        let total = flush(S::mul_add(dh * output, one - squashed * squashed, dc[unit]));
        i[unit] = total * candidate * input * (one - input);
        f[unit] = total * c_before[unit] * forget * (one - forget);
        g[unit] = total * input * (one - candidate * candidate);
        o[unit] = dh * squashed * output * (one - output);
        dc[unit] = total * forget;
    }
}
