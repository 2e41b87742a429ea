//! The recurrence of an LSTM or a GRU over a whole sequence.
//!
//! Whatever does not depend on the previous step is one large product, and is left to the caller: the inputs' share
//! of the gates, and the weights' gradients. At each step a task takes some samples and some hidden units, multiplies
//! by weights that were packed once, and runs the cell on the result while it is in the cache.
//!
//! Gates are `[steps, batch, 4 × hidden]` and states `[steps, batch, hidden]`, both row-major.

mod cells;

use std::ops::Range;
use std::slice;

use tapegrad_core::ops::rnn::{Cell, RnnKernels};

use crate::matmul::lookahead::{Lookahead, Region};
use crate::matmul::tile::panel_width;
use crate::matmul::{Matrix, TASK, add_product, copy_matrix, last_two, product, widened};
use crate::simd::dispatch;
use crate::threads::{self, Disjoint};
use crate::vectors::with_real;
use crate::{Array, Buffer, Cpu, Real, Result};

/// The samples in a task. More would reuse the weights further, but leave a small batch with too few tasks.
const SAMPLES: usize = 16;
/// The hidden units in a task. With fewer, the cell's loops would be too short for their vectors.
const UNITS: usize = 64;
/// So many weights stay in one core's second-level cache from step to step: 512 KiB of `f32`.
const CACHED_WEIGHTS: usize = 1 << 17;
/// A step with fewer samples is bound by reading the weights, and takes as long as one with this many.
const FEWEST_COSTED_SAMPLES: usize = 4;

impl RnnKernels<Buffer> for Cpu {
    fn rnn(self, cell: Cell, gates: &mut Array, h0: &Array, c0: &Array, weight: &Array) -> Result<[Array; 2]> {
        let dtype = gates.dtype;
        let [hidden, cells] = with_real!(dtype, T => forward::<T>(cell, gates, h0, c0, weight)?);
        *gates = gates.cast(dtype)?;
        Ok([hidden.cast(dtype)?, cells.cast(dtype)?])
    }

    fn rnn_backward(
        self,
        cell: Cell,
        state_grads: [Option<&Array>; 2],
        gates: &Array,
        cells: &Array,
        c0: &Array,
        weight: &Array,
    ) -> Result<[Array; 2]> {
        let dtype = gates.dtype;
        let [gates, c0] = with_real!(dtype, T => backward::<T>(cell, state_grads, gates, cells, c0, weight)?);
        Ok([gates.cast(dtype)?, c0.cast(dtype)?])
    }
}

/// How one step is cut into tasks.
struct Plan {
    batch: usize,
    hidden: usize,
    /// The rows of the weight.
    rows: usize,
    /// The number of hidden units in a packed panel, which divides [`UNITS`].
    width: usize,
}

impl Plan {
    fn new<T: Real>(cell: Cell, gates: &Array) -> Self {
        let hidden = gates.shape()[2] / 4;
        let rows = cell.recurrent_gates() * hidden;
        let batch = gates.shape()[1];
        // The kernel for a single row is wider than a panel.
        let width = if batch == 1 { UNITS } else { panel_width::<T>().min(UNITS) };
        Self { batch, hidden, rows, width }
    }

    /// Whether one step is too little work to share among threads.
    fn is_small(&self) -> bool {
        self.batch.max(FEWEST_COSTED_SAMPLES) * self.rows * self.hidden < TASK
    }

    /// `count` units from `first` on, or as many as there are.
    fn units(&self, first: usize, count: usize) -> Range<usize> {
        first..self.hidden.min(first + count)
    }

    /// For each block of units, its gates' matrices `part(gate, units)` as dense `[hidden, units]`.
    fn pack<'a, T: Real>(&self, part: impl Fn(usize, Range<usize>) -> Matrix<'a, T> + Sync) -> Result<Buffer> {
        let mut packed = Buffer::scratch::<T>(self.rows * self.hidden)?;
        // A thread that runs all steps by itself packs all weights too, and so has them in its cache.
        let blocks_per_task =
            if self.is_small() && self.batch <= SAMPLES { self.hidden.div_ceil(self.width) } else { 1 };
        let block_len = self.rows * self.width;
        threads::for_chunks(packed.as_mut_slice(), blocks_per_task * block_len, |task, blocks| {
            for (block, panels) in (task * blocks_per_task..).zip(blocks.chunks_mut(block_len)) {
                let units = self.units(block * self.width, self.width);
                for (gate, panel) in panels.chunks_mut(self.hidden * units.len()).enumerate() {
                    copy_matrix(panel, units.len(), part(gate, units.clone()));
                }
            }
        });
        Ok(packed)
    }

    /// For each block of a task's units: its place among them, and its packed matrices, one above the other.
    fn panels<'a, T: Real>(
        &self,
        packed: &'a Buffer,
        units: &Range<usize>,
    ) -> impl Iterator<Item = (Range<usize>, Matrix<'a, T>)> {
        units.clone().step_by(self.width).map(move |first| {
            let len = self.units(first, self.width).len();
            let place = first - units.start;
            (place..place + len, Matrix::dense(&packed.as_slice()[self.rows * first..], self.rows, len))
        })
    }

    /// Runs `task(step, samples, units)` over all steps. It comes after all tasks of the step before that have the same
    /// samples.
    fn for_tasks(&self, steps: usize, task: &Task<'_>) -> Result<()> {
        let sample_blocks = self.batch.div_ceil(SAMPLES);
        let unit_blocks = self.hidden.div_ceil(UNITS);
        let run = |step: usize, sample_block: usize, unit_block: usize| {
            let samples = sample_block * SAMPLES..self.batch.min((sample_block + 1) * SAMPLES);
            task(step, samples, self.units(unit_block * UNITS, UNITS))
        };
        let are_cached = self.rows * self.hidden <= CACHED_WEIGHTS;
        let samples_balance =
            sample_blocks.is_multiple_of(threads::count()) || sample_blocks >= threads::balanced_count();
        if self.is_small() || (are_cached && samples_balance) {
            // Samples do not depend on each other, so threads that share none need not meet after each step.
            return threads::try_for_each(sample_blocks, |samples| {
                (0..steps).try_for_each(|step| {
                    (0..unit_blocks).try_for_each(|turn| run(step, samples, to_and_fro(step, turn, unit_blocks)))
                })
            });
        }
        for step in 0..steps {
            // Neighbouring tasks run on one thread. They share samples if all weights fit in its cache, and else
            // weights.
            threads::try_for_each(sample_blocks * unit_blocks, |index| match are_cached {
                true => run(step, index / unit_blocks, index % unit_blocks),
                false => run(step, index % sample_blocks, index / sample_blocks),
            })?;
        }
        Ok(())
    }
}

/// Which of `count` parts of the weights has this `turn` in a step. Each step begins with the part that the one before
/// has left in the cache.
fn to_and_fro(step: usize, turn: usize, count: usize) -> usize {
    if step.is_multiple_of(2) { turn } else { count - 1 - turn }
}

type Task<'a> = dyn Fn(usize, Range<usize>, Range<usize>) -> Result<()> + Sync + 'a;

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
    let gate = |gate: usize| unsafe { gates.slice((4 * row + gate) * hidden + units.start, units.len()) };
    [gate(0), gate(1), gate(2), gate(3)]
}

fn forward<T: Real>(cell: Cell, gates: &mut Array, h0: &Array, c0: &Array, weight: &Array) -> Result<[Array; 2]> {
    *gates = gates.arranged(T::DTYPE, &[0, 1, 2])?;
    gates.make_writable()?;
    let plan = Plan::new::<T>(cell, gates);
    let weight = widened::<T>(weight)?;
    let steps = gates.shape()[0];
    let hidden = plan.hidden;
    let packed = plan.pack::<T>(|gate, units| {
        matrix(&weight).block(gate * hidden + units.start..gate * hidden + units.end, 0..hidden).t()
    })?;
    let h0 = h0.arranged(T::DTYPE, &[0, 1])?;
    let c0 = c0.arranged(T::DTYPE, &[0, 1])?;
    let states = || Array::empty(T::DTYPE, &[steps, plan.batch, hidden]);
    let mut hs = states()?;
    let mut cs = states()?;
    let h_out = Disjoint::<T>::new(hs.data_mut());
    let c_out = Disjoint::<T>::new(cs.data_mut());
    let gates = Disjoint::<T>::new(gates.data_mut());
    plan.for_tasks(steps, &|step, rows, units| {
        let first_row = step * plan.batch + rows.start;
        let [h_previous, c_previous] = [(&h0, &h_out), (&c0, &c_out)].map(|(initial, later)| match step {
            0 => &initial.data()[rows.start * hidden..],
            // SAFETY: the step before is done with these samples, and nothing writes them again.
            _ => unsafe {
                slice::from_raw_parts(later.as_ptr().add((first_row - plan.batch) * hidden), rows.len() * hidden)
            },
        });
        let own_gates = gates.as_ptr().wrapping_add(4 * first_row * hidden + units.start);
        let _ahead = Lookahead::new(Region::new(own_gates, 4 * rows.len(), units.len(), hidden));
        let previous = Matrix::dense(h_previous, rows.len(), hidden);
        let mut recurrent = Buffer::scratch::<T>(4 * rows.len() * UNITS)?;
        let recurrent = recurrent.as_mut_slice::<T>();
        for (place, panels) in plan.panels(&packed, &units) {
            for turn in 0..cell.recurrent_gates() {
                let gate = to_and_fro(step, turn, cell.recurrent_gates());
                let panel = panels.block(gate * hidden..(gate + 1) * hidden, 0..place.len());
                product(&mut recurrent[gate * rows.len() * UNITS + place.start..], UNITS, previous, panel);
            }
        }
        dispatch!(S => for index in 0..rows.len() {
            let start = (first_row + index) * hidden + units.start;
            let len = units.len();
            // SAFETY: each task has its own units of its own samples.
            let gates = unsafe { gates_of(&gates, hidden, first_row + index, &units) };
            // SAFETY: as above.
            let (h, c) = unsafe { (h_out.slice(start, len), c_out.slice(start, len)) };
            let recurrent = [0, 1, 2, 3].map(|gate| &recurrent[(gate * rows.len() + index) * UNITS..][..len]);
            cells::forward::<S, T>(cell, recurrent, gates, &c_previous[index * hidden + units.start..], h, c);
        });
        Ok(())
    })?;
    Ok([hs, cs])
}

fn backward<T: Real>(
    cell: Cell,
    state_grads: [Option<&Array>; 2],
    gates: &Array,
    cells: &Array,
    c0: &Array,
    weight: &Array,
) -> Result<[Array; 2]> {
    let plan = Plan::new::<T>(cell, gates);
    let gates = gates.arranged(T::DTYPE, &[0, 1, 2])?;
    let weight = widened::<T>(weight)?;
    let hidden = plan.hidden;
    let state_len = plan.batch * plan.hidden;
    let packed = plan.pack::<T>(|gate, units| matrix(&weight).block(gate * hidden..(gate + 1) * hidden, units))?;
    let cells = cells.arranged(T::DTYPE, &[0, 1, 2])?;
    let c0 = c0.arranged(T::DTYPE, &[0, 1])?;
    let [h_grad, c_grad] = state_grads.map(|grad| grad.map(|grad| grad.arranged(T::DTYPE, &[0, 1, 2])).transpose());
    let h_grad = h_grad?;
    let c_grad = c_grad?;
    let mut gate_grads = Array::empty(T::DTYPE, gates.shape())?;
    let mut c0_grad = Array::zeros(T::DTYPE, c0.shape())?;
    let carried = Disjoint::<T>::new(c0_grad.data_mut());
    let steps = gates.shape()[0];
    let grads_out = Disjoint::<T>::new(gate_grads.data_mut());
    plan.for_tasks(steps, &|steps_done, rows, units| {
        let step = steps - 1 - steps_done;
        let c = &cells.data::<T>()[step * state_len..];
        let gates = &gates.data::<T>()[4 * step * state_len..];
        let c_previous = if step == 0 { c0.data() } else { &cells.data::<T>()[(step - 1) * state_len..] };
        let [h_grad, c_grad] =
            [&h_grad, &c_grad].map(|grad| grad.as_ref().map(|grad| &grad.data::<T>()[step * state_len..]));
        let len = units.len();
        let mut dh = [[T::zero(); UNITS]; SAMPLES];
        if let Some(grad) = h_grad {
            let grad = Matrix::dense(grad, plan.batch, hidden).block(rows.clone(), units.clone());
            copy_matrix(dh.as_flattened_mut(), UNITS, grad);
        }
        if steps_done > 0 {
            let own = 4 * rows.start * hidden + units.start;
            let _ahead = [gates.as_ptr(), grads_out.as_ptr().wrapping_add(4 * step * state_len)]
                .map(|values| Lookahead::new(Region::new(values.wrapping_add(own), 4 * rows.len(), len, hidden)));
            let start = 4 * ((step + 1) * state_len + rows.start * hidden);
            // SAFETY: the step that comes later in time is done with these samples, and nothing writes them again.
            let next_grads = unsafe { slice::from_raw_parts(grads_out.as_ptr().add(start), 4 * rows.len() * hidden) };
            let next_grads = Matrix::new(next_grads, [rows.len(), plan.rows], [4 * hidden, 1]);
            for (place, panels) in plan.panels(&packed, &units) {
                add_product(&mut dh.as_flattened_mut()[place.start..], UNITS, T::one(), next_grads, panels);
            }
        }
        dispatch!(S => for (row, dh) in rows.zip(&dh) {
            let start = row * hidden + units.start;
            // SAFETY: each task has its own units of its own samples.
            let grads = unsafe { gates_of(&grads_out, hidden, step * plan.batch + row, &units) };
            // SAFETY: as above.
            let dc = unsafe { carried.slice(start, len) };
            if let Some(grad) = c_grad {
                dc.iter_mut().zip(&grad[start..]).for_each(|(dc, &grad)| *dc += grad);
            }
            let gate = |gate: usize| &gates[(4 * row + gate) * hidden + units.start..];
            let gates = [gate(0), gate(1), gate(2), gate(3)];
            cells::backward::<S, T>(cell, gates, [&c_previous[start..], &c[start..], dh], grads, dc);
        });
        Ok(())
    })?;
    Ok([gate_grads, c0_grad])
}
