//! Reading and writing along one dimension at the positions that an `i64` index gives.
//!
//! The index has the shape of the indexed array in all other dimensions. Where it is broadcast along the
//! innermost one, whole rows move at once, which is how `index_select` and embeddings run.

use bytemuck::Pod;
use tapegrad_core::ops::gather::IndexKernels;

use crate::combine::{Combine, Number};
use crate::element::{with_bits, with_element};
use crate::iterate::{Walk, copy_run};
use crate::simd::{Simd, Vector, dispatch};
use crate::threads::{self, Disjoint, GRAIN};
use crate::vectors::each_vector;
use crate::{Array, Buffer, Cpu, DType, Element, Error, Layout, Result, Sizes, lanes, try_collect};
use tapegrad_core::ops::reduce::Op;

/// An update is small if the target has this many times its elements. Of a half-precision target, only the elements
/// that it touches are then widened.
const SMALL_UPDATE_RATIO: usize = 16;

/// The steps of a run that is a whole row: in the target, in the index and in the source.
const ROW_STEPS: [usize; 3] = [1, 0, 1];

impl IndexKernels<Buffer> for Cpu {
    fn gather(self, x: &Array, dim: usize, index: &Array) -> Result<Array> {
        let size = x.shape()[dim];
        if x.numel() == 0 {
            check(index, size)?;
        }
        let order = x.layout.order();
        let mut out = Array::allocate(x.dtype, Layout::ordered(index.shape(), &order), false)?;
        let [shape, at, from] =
            [index.shape(), &index.layout.strides, &lane_starts(x, dim)].map(|v| permuted(v, &order));
        let walk = Walk::new(&shape, [&at, &from]);
        let lane = Lane { size, stride: x.layout.strides[dim] };
        with_bits!(x.dtype, T => read::<T>(&mut out.data_mut()[..index.numel()], &walk, index.data(), x.data(), lane))?;
        Ok(out)
    }

    fn scatter(self, target: &mut Array, dim: usize, index: &Array, source: &Array, op: Option<Op>) -> Result<()> {
        check(index, target.shape()[dim])?;
        if index.numel() == 0 {
            return Ok(());
        }
        // Halves are combined in f32, or a sum of many would stop growing. A lane of one index rounds only once anyway.
        if matches!(target.dtype, DType::F16 | DType::BF16) && op.is_some() && index.shape()[dim] > 1 {
            if source.numel() < target.numel() / SMALL_UPDATE_RATIO {
                return combine_touched(target, dim, index, source, op);
            }
            let mut wide = target.cast(DType::F32)?;
            self.scatter(&mut wide, dim, index, &source.cast(DType::F32)?, op)?;
            *target = wide.cast(target.dtype)?;
            return Ok(());
        }
        target.make_writable()?;
        let plan = Plan::new(target, dim, index, source);
        match op {
            None => with_bits!(source.dtype, T => plan.run::<T>(target, |_, new| new, |rows| rows.each(copy_run))),
            // The gradient of all indexing, and worth a loop that does not ask for the op at each element.
            Some(Op::Sum) if source.dtype == DType::F32 => plan.run(target, |old: f32, new| old + new, add_rows),
            Some(op) => with_element!(source.dtype, T => combine::<T>(&plan, target, op)),
        }
        Ok(())
    }
}

/// Combines in an f32 copy of the elements that `index` names, in time that does not grow with the target.
fn combine_touched(target: &mut Array, dim: usize, index: &Array, source: &Array, op: Option<Op>) -> Result<()> {
    let slots = first_occurrences(index, dim)?;
    let mut touched = Cpu.gather(target, dim, index)?.cast(DType::F32)?;
    Cpu.scatter(&mut touched, dim, &slots, &source.cast(DType::F32)?, op)?;
    let results = Cpu.gather(&touched.cast(target.dtype)?, dim, &slots)?;
    Cpu.scatter(target, dim, index, &results, None)
}

/// For each element of an index, the first position in its lane that has the same value.
fn first_occurrences(index: &Array, dim: usize) -> Result<Array> {
    let count = index.shape()[dim];
    let mut shape = stored_shape(&index.layout);
    shape[dim] = count;
    let stored = index.view(Layout { shape, ..index.layout.clone() });
    let firsts = lanes::map::<i64, i64>(&stored, dim, count, |lanes, firsts| {
        for (lane, firsts) in lanes.chunks(count).zip(firsts.chunks_mut(count)) {
            let mut entries: Vec<(i64, usize)> = try_collect(lane.iter().copied().zip(0..count))?;
            entries.sort_unstable();
            for equal in entries.chunk_by(|a, b| a.0 == b.0) {
                equal.iter().for_each(|&(_, position)| firsts[position] = equal[0].1 as i64);
            }
        }
        Ok(())
    })?;
    Ok(firsts.view(firsts.layout.broadcast(index.shape())))
}

/// The shape without the repeats of the dimensions that are broadcast.
fn stored_shape(layout: &Layout) -> Sizes {
    layout.shape.iter().zip(&layout.strides).map(|(&len, &step)| if step == 0 { len.min(1) } else { len }).collect()
}

/// The dimension that is indexed.
#[derive(Clone, Copy)]
struct Lane {
    size: usize,
    stride: usize,
}

/// Checks each index as it reads it, which spares a pass over them all.
fn read<T: Pod + Send + Sync>(out: &mut [T], walk: &Walk<2>, index: &[i64], x: &[T], lane: Lane) -> Result<()> {
    threads::try_for_chunks(out, GRAIN, |task, mut out| {
        let mut out_of_range = None;
        walk.for_runs(task * GRAIN..task * GRAIN + out.len(), |[at, from], len| {
            let run;
            (run, out) = std::mem::take(&mut out).split_at_mut(len);
            if out_of_range.is_none() {
                out_of_range = read_run(run, &index[at..], &x[from..], walk.strides, lane).err();
            }
        });
        out_of_range.map_or(Ok(()), |index| Err(Error::IndexOutOfRange { index, size: lane.size }))
    })
}

/// Fills one `run`, given the `steps` in the index and in `x`. The error is the first index that is out of range.
#[inline(always)]
fn read_run<T: Pod>(
    run: &mut [T],
    index: &[i64],
    x: &[T],
    steps: [usize; 2],
    lane: Lane,
) -> std::result::Result<(), i64> {
    let offset =
        |index: i64| if (index as u64) < lane.size as u64 { Ok(index as usize * lane.stride) } else { Err(index) };
    match steps {
        [0, 1] => run.copy_from_slice(&x[offset(index[0])?..][..run.len()]),
        [1, 0] if lane.stride == 1 => {
            let lane = &x[..lane.size];
            for (to, &index) in run.iter_mut().zip(index) {
                *to = *usize::try_from(index).ok().and_then(|index| lane.get(index)).ok_or(index)?;
            }
        }
        [index_step, step] => {
            for (i, to) in run.iter_mut().enumerate() {
                *to = x[i * step + offset(index[i * index_step])?];
            }
        }
    }
    Ok(())
}

fn add_rows(rows: Rows<'_, f32>) {
    dispatch!(S => rows.each(#[inline(always)] |old, new| {
        // A masked store is slow, and the next load of the same row would have to wait for it.
        let lanes = <S as Simd>::F32::LANES;
        let whole = old.len() - old.len() % lanes;
        each_vector!(<S as Simd>::F32, whole, |at| at.store(old, at.load(old) + at.load(new)));
        old[whole..].iter_mut().zip(&new[whole..]).for_each(|(old, new)| *old += new);
    }));
}

fn combine<T: Element<Wide: Number>>(plan: &Plan, target: &mut Array, op: Op) {
    #[inline(never)]
    fn narrow<T: Element<Wide: Number>>(op: Op, old: T, new: T) -> T {
        T::narrow(op.apply(old.widen(), new.widen()))
    }
    // A loop for each op is worth its code only for the common dtypes.
    let one = move |old: T, new: T| match T::DTYPE {
        DType::F32 | DType::F64 | DType::I64 => T::narrow(op.apply(old.widen(), new.widen())),
        _ => narrow(op, old, new),
    };
    let row = |old: &mut [T], new: &[T]| {
        if T::DTYPE == T::Wide::DTYPE {
            op.accumulate::<T::Wide>(bytemuck::cast_slice_mut(old), bytemuck::cast_slice(new));
        } else {
            old.iter_mut().zip(new).for_each(|(old, &new)| *old = one(*old, new));
        }
    };
    plan.run(target, one, |rows| rows.each(row));
}

/// Some rows of the source, each with the row of the target that it goes to.
struct Rows<'a, T> {
    target: &'a Disjoint<'a, T>,
    source: &'a [T],
    /// Where each starts in the target, in the index and in the source.
    starts: &'a [[usize; 3]],
    len: usize,
}

impl<T> Rows<'_, T> {
    #[inline(always)]
    fn each(self, update: impl Fn(&mut [T], &[T])) {
        for &[to, _, from] in self.starts {
            // SAFETY: the row lies in this task's lanes, and each slice ends before the next is made.
            update(unsafe { self.target.slice(to, self.len) }, &self.source[from..][..self.len]);
        }
    }
}

/// A scatter, with its dimensions in the target's memory order, and cut across one that is not indexed. Each
/// lane is then written by one task, in order.
struct Plan<'a> {
    index: &'a [i64],
    source: &'a Array,
    shape: Sizes,
    /// Of the target's lanes, the index and the source.
    strides: [Sizes; 3],
    /// The target's size and stride along the indexed dimension.
    len: usize,
    index_stride: usize,
    /// The dimension across which tasks are cut.
    cut_dim: usize,
    /// How much of dimension `cut_dim` a task takes.
    per_task: usize,
    /// Into how many ranges the indexed dimension is cut too. A task skips the rows that go outside its own,
    /// so more ranges than threads would only cost time. Their number does not affect the order of any sum.
    bands: usize,
}

impl<'a> Plan<'a> {
    fn new(target: &Array, dim: usize, index: &'a Array, source: &'a Array) -> Self {
        /// The fewest neighbouring elements of the target that a task takes, lest two share cache lines.
        const FEWEST_NEIGHBOURS: usize = 128;
        /// Each band reads the whole index, which only this many elements of each row repay.
        const ROW_PER_BAND: usize = 8;
        /// From this length on, the halves of a row lie on different pages, and threads can split it.
        const LONG_ROW: usize = 4096;
        /// The elements of the source that repay a band of their own.
        const ELEMENTS_PER_BAND: usize = 8 * GRAIN;

        let order = target.layout.order();
        let shape = permuted(index.shape(), &order);
        let strides = [&lane_starts(target, dim), &index.layout.strides, &source.layout.strides];
        let strides = strides.map(|strides| permuted(strides, &order));
        let Walk { run, strides: steps, .. } = Walk::new(&shape, strides.each_ref().map(|strides| &strides[..]));
        let is_list_of_rows = steps == ROW_STEPS && run * index.shape()[dim] == index.numel();
        let (cut_dim, per_task, bands) =
            match (0..order.len()).find(|&cut_dim| order[cut_dim] != dim && shape[cut_dim] > 1) {
                // Threads that split each row would prefetch each other's halves.
                Some(cut_dim) if is_list_of_rows && (ROW_PER_BAND..LONG_ROW).contains(&run) => {
                    let bands = (index.numel() / ELEMENTS_PER_BAND).clamp(1, run / ROW_PER_BAND);
                    (cut_dim, shape[cut_dim], bands.min(threads::count()))
                }
                Some(cut_dim) => (
                    cut_dim,
                    GRAIN.div_ceil(index.numel() / shape[cut_dim]).max(FEWEST_NEIGHBOURS / strides[0][cut_dim]),
                    1,
                ),
                None => (0, shape[0], 1),
            };
        let len = target.shape()[dim];
        let index_stride = target.layout.strides[dim];
        Self { index: index.data(), source, shape, strides, len, index_stride, cut_dim, per_task, bands }
    }

    fn run<T: Pod + Send + Sync>(
        &self,
        target: &mut Array,
        one: impl Fn(T, T) -> T + Sync,
        rows: impl Fn(Rows<'_, T>) + Sync,
    ) {
        let target = &Disjoint::new(target.data_mut::<T>());
        let source = self.source.data::<T>();
        self.for_runs(&|starts, steps, len| {
            if steps == ROW_STEPS {
                return rows(Rows { target, source, starts, len });
            }
            // SAFETY: the elements lie in this task's lanes, and each slice ends before the next is made.
            let place =
                |to, at: usize, len| unsafe { target.slice(to + self.index[at] as usize * self.index_stride, len) };
            for &[to, at, from] in starts {
                match steps {
                    [1, 0, 0] => {
                        let new = source[from];
                        place(to, at, len).iter_mut().for_each(|old| *old = one(*old, new));
                    }
                    [0, 1, from_step] if self.index_stride == 1 => {
                        // SAFETY: as above.
                        let lane = unsafe { target.slice(to, self.len) };
                        for (i, &index) in self.index[at..][..len].iter().enumerate() {
                            lane[index as usize] = one(lane[index as usize], source[from + i * from_step]);
                        }
                    }
                    [to_step, at_step, from_step] => (0..len).for_each(|i| {
                        let old = &mut place(to + i * to_step, at + i * at_step, 1)[0];
                        *old = one(*old, source[from + i * from_step]);
                    }),
                }
            }
        });
    }

    /// Calls `visit(starts, steps, len)` for batches of runs, on all threads. The start of a whole row in the target
    /// has its index applied already.
    fn for_runs(&self, visit: &Visit<'_>) {
        /// A call for each run would take longer than adding a short one.
        const BATCH: usize = 64;

        threads::for_each(self.shape[self.cut_dim].div_ceil(self.per_task) * self.bands, |task| {
            let first = task / self.bands * self.per_task;
            let mut shape = self.shape.clone();
            let band = self.len * (task % self.bands) / self.bands..self.len * (task % self.bands + 1) / self.bands;
            shape[self.cut_dim] = self.per_task.min(shape[self.cut_dim] - first);
            let walk = Walk::new(&shape, self.strides.each_ref().map(|strides| &strides[..]));
            assert!(self.bands == 1 || walk.strides == ROW_STEPS);
            let corner = self.strides.each_ref().map(|strides| first * strides[self.cut_dim]);
            let row_stride = if walk.strides == ROW_STEPS { self.index_stride } else { 0 };
            let mut batch = [[0; 3]; BATCH];
            let mut count = 0;
            walk.for_runs(0..walk.numel(), |offsets, len| {
                let [to, at, from] = std::array::from_fn(|k| offsets[k] + corner[k]);
                let index = self.index[at] as usize;
                // Writing always, and moving on only within the band, leaves no branch on the data to mispredict.
                batch[count] = [to + index * row_stride, at, from];
                count += usize::from(index.wrapping_sub(band.start) < band.len());
                if count == BATCH {
                    visit(&batch, walk.strides, len);
                    count = 0;
                }
            });
            visit(&batch[..count], walk.strides, walk.run);
        });
    }
}

type Visit<'a> = dyn Fn(&[[usize; 3]], [usize; 3], usize) + Sync + 'a;

/// The strides that lead to the first element of each lane along `dim`.
fn lane_starts(x: &Array, dim: usize) -> Sizes {
    let mut strides = x.layout.strides.clone();
    strides[dim] = 0;
    strides
}

fn permuted(values: &[usize], order: &[usize]) -> Sizes {
    order.iter().map(|&dim| values[dim]).collect()
}

/// Looks at each stored index once, however far it is broadcast.
pub(crate) fn check(index: &Array, size: usize) -> Result<()> {
    /// A comparison is so cheap that it takes more of them than usual to repay a task.
    const PER_TASK: usize = 4 * GRAIN;

    let walk = Walk::new(&stored_shape(&index.layout), [&index.layout.strides]);
    let values = index.data::<i64>();
    let is_out_of_range = |&index: &i64| index as u64 >= size as u64;
    threads::try_for_each(walk.numel().div_ceil(PER_TASK), |task| {
        let mut out_of_range = None;
        walk.for_runs(task * PER_TASK..walk.numel().min((task + 1) * PER_TASK), |[start], len| {
            // A loop that cannot stop early is vectorised.
            let all_in_range =
                || dispatch!(_S => values[start..][..len].iter().fold(true, |all, index| all & !is_out_of_range(index)));
            if out_of_range.is_none() && !(walk.strides == [1] && all_in_range()) {
                out_of_range = (0..len).map(|i| values[start + i * walk.strides[0]]).find(is_out_of_range);
            }
        });
        out_of_range.map_or(Ok(()), |index| Err(Error::IndexOutOfRange { index, size }))
    })
}
