//! Cuts a batch of products into tasks, and runs them on all threads.
//!
//! Whole products, rows and columns make independent tasks. A small result with a long inner dimension has too few of
//! those, so that dimension is cut too ("split-k"): each piece gives a partial sum, and these are added in order.

use std::ops::Range;

use super::blocked::{blocked, has_narrow_panels, look_ahead_to, passes_left_by};
use super::kept::Packed;
use super::product::{Output, product_into};
use super::tile::{Base, TILE_ROWS};
use super::{DEPTH, Matrix, Pieces};
use crate::epilogue::Epilogue;
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Buffer, DType, Result, Wide};

/// The multiply-adds that repay a task of their own. With fewer, handing the task to a thread costs more than it saves.
pub(crate) const TASK: usize = 1 << 19;
/// Partial sums must be stored and added, which only a block this many times as deep as it is high or wide repays.
pub(super) const DEEP_RATIO: usize = 4;

/// Gives the two factors of the product with some index.
type Factors<'a, T> = dyn Fn(usize) -> (Matrix<'a, T>, Matrix<'a, T>) + Sync + 'a;

/// Fills `out` with `count` products of one shape, on all threads. A single one may have its right factor already
/// packed.
pub(super) fn multiply_all<T: Wide>(
    out: &mut [T],
    count: usize,
    factors: &Factors<'_, T>,
    bias: Option<&[T]>,
    kept_panels: Option<&Buffer>,
    epilogue: &mut Epilogue<'_>,
) -> Result<()> {
    let (a, b) = factors(0);
    let m = a.rows;
    let n = b.cols;
    let cuts_rows = kept_panels.is_some() || !passes_left_by(a);
    let partition = Partition::choose(count, m, a.cols, n, cuts_rows);

    // The first partial sum goes straight to `out`, and the others to a buffer.
    let len = out.len();
    let later_parts = partition.terms.count - 1;
    let mut buffer = (later_parts > 0).then(|| Buffer::scratch::<T>(later_parts * len)).transpose()?;
    let partial_sums: &mut [T] = buffer.as_mut().map_or(&mut [][..], Buffer::as_mut_slice);
    let first_target = Disjoint::new(out);
    let later_targets = Disjoint::new(partial_sums);

    // An epilogue is called for each run of neighbours, and on shorter ones its set-up costs more than the cache saves.
    const SHORTEST_RUN: usize = 512;
    let has_long_runs = partition.cols.count == 1 || n / partition.cols.count >= SHORTEST_RUN;
    let finish = epilogue.take_if(|_| later_parts == 0 && has_long_runs);

    threads::for_each(partition.task_count(), |index| {
        let Task { batches, rows, cols, part } = partition.task(index);
        let terms = partition.terms.get(part);
        let (target, base) = match part {
            0 => (first_target.as_ptr(), bias.map_or(Base::Zero, |bias| Base::Row(bias[cols.clone()].as_ptr()))),
            _ => (later_targets.as_ptr().wrapping_add((part - 1) * len), Base::Zero),
        };
        // A thread mostly goes on to the next task.
        let next = (index + 1 < partition.task_count() && kept_panels.is_none()).then(|| partition.task(index + 1));
        let _ahead = next.map(|next| {
            let (a, b) = factors(next.batches.start);
            let terms = partition.terms.get(next.part);
            look_ahead_to([a.block(next.rows, terms.clone()), b.block(terms, next.cols)])
        });
        for batch in batches {
            let data = target.wrapping_add((batch * m + rows.start) * n + cols.start);
            let out = Output { data, step: n, scale: T::one(), base };
            let (a, b) = factors(batch);
            let left = a.block(rows.clone(), terms.clone());
            let right = b.block(terms.clone(), cols.clone());
            let kept = kept_panels.map(|panels| Packed::new(panels, b.rows, terms.start, cols.start));
            // SAFETY: each task has its own block of the result or of a partial sum.
            unsafe {
                match kept {
                    Some(_) => blocked(out.cast(), left.cast(), right.cast(), kept),
                    None => product_into(out, left, right),
                }
            }
            if let Some(finish) = finish {
                // Whole rows lie end to end.
                let (runs, run) = if cols.len() == n { (1, rows.len() * n) } else { (rows.len(), cols.len()) };
                for start in (0..runs).map(|row| (batch * m + rows.start + row) * n + cols.start) {
                    // SAFETY: as above.
                    finish(start, bytemuck::cast_slice_mut(unsafe { first_target.slice(start, run) }));
                }
            }
        }
    });
    add_parts(out, partial_sums);
    Ok(())
}

/// Adds to `total` each of the partial sums, as long as it, that `parts` holds.
pub(crate) fn add_parts<T: Wide>(total: &mut [T], parts: &[T]) {
    /// Memory is slow to deliver shorter pieces of parts that lie far apart.
    const SHORTEST_PIECE: usize = 128;

    if parts.is_empty() {
        return;
    }
    let len = total.len();
    let per_task = (GRAIN / (parts.len() / len)).max(1).next_multiple_of(SHORTEST_PIECE);
    threads::for_chunks(total, per_task, |task, sums| {
        for part in parts.chunks_exact(len) {
            sums.iter_mut().zip(&part[task * per_task..]).for_each(|(sum, &value)| match T::DTYPE {
                DType::I64 => *sum = T::narrow(sum.to_int().wrapping_add(value.to_int())),
                _ => *sum += value,
            });
        }
    });
}

/// The time of a product, in multiply-adds.
#[inline]
pub(crate) fn cost(m: usize, k: usize, n: usize) -> usize {
    /// A thinner result leaves most of a tile idle, and is no quicker.
    const THINNEST: usize = 4;
    /// With fewer terms, the time goes to storing the result.
    const SHALLOWEST: usize = 8;
    /// The cost of choosing a method and setting it up.
    const SET_UP: usize = 4096;

    m.max(THINNEST).saturating_mul(n.max(THINNEST)).saturating_mul(k.max(SHALLOWEST)).max(SET_UP)
}

/// How a batch of products is cut into tasks.
struct Partition {
    batches: Pieces,
    rows: Pieces,
    cols: Pieces,
    terms: Pieces,
}

/// The same block of some consecutive products.
struct Task {
    batches: Range<usize>,
    rows: Range<usize>,
    cols: Range<usize>,
    /// Which piece of the inner dimension it sums over.
    part: usize,
}

impl Partition {
    /// The inner dimension is cut no further than gives this many tasks. It cannot follow the number of threads.
    const MOST_SPLIT_TASKS: usize = 64;
    /// A piece of this many products can be halved unevenly without leaving a thread idle for long.
    const MANY_PRODUCTS: usize = 8;
    /// Each piece of the rows packs the right factor again. A block that is lower than this is cut by columns instead.
    const TALL: usize = 256;
    /// Rows are cut at multiples of the tallest tile.
    const ROW_UNIT: usize = 8;
    /// Columns are cut at multiples of the widest panel, so that only the last panel is ragged.
    const COL_UNIT: usize = 64;
    /// Where threads would be idle, they are cut at multiples of a narrow panel, although each piece reads the rows
    /// again.
    const NARROW_COL_UNIT: usize = 16;
    /// Terms are cut at multiples of the widest vector.
    const TERM_UNIT: usize = 16;

    /// Halves the problem again and again, each time along the dimension that repeats the least packing. Unless it
    /// `cuts_rows`, that is the columns for as long as they are wide enough.
    fn choose(count: usize, m: usize, k: usize, n: usize, cuts_rows: bool) -> Self {
        let repaid = count.saturating_mul(cost(m, k, n)) / TASK;
        let deepest_cut = k / DEPTH.max(DEEP_RATIO * m.max(n) / 2);
        let term_pieces = 1 << deepest_cut.min(repaid.min(Self::MOST_SPLIT_TASKS) / count).max(1).ilog2();

        let wanted = repaid.min(threads::balanced_count());
        let [mut batch_pieces, mut row_pieces, mut col_pieces] = [1; 3];
        let mut col_unit = Self::COL_UNIT;
        while batch_pieces * row_pieces * col_pieces * term_pieces < wanted {
            let height = m / row_pieces;
            let width = n / col_pieces;
            let is_idle = batch_pieces * row_pieces * col_pieces * term_pieces < threads::count();
            let can_halve_batch = count >= 2 * batch_pieces;
            if can_halve_batch
                && (count >= Self::MANY_PRODUCTS * batch_pieces || count.is_multiple_of(2 * batch_pieces))
            {
                batch_pieces *= 2;
            } else if width >= 2 * Self::COL_UNIT && (height < Self::TALL || !cuts_rows) {
                col_pieces *= 2;
            } else if height >= 2 * TILE_ROWS {
                row_pieces *= 2;
            } else if can_halve_batch {
                batch_pieces *= 2;
            } else if width >= 2 * Self::NARROW_COL_UNIT && has_narrow_panels::<f32>() && is_idle {
                col_pieces *= 2;
                col_unit = Self::NARROW_COL_UNIT;
            } else if height >= 2 * Self::ROW_UNIT && is_idle {
                row_pieces *= 2;
            } else {
                break;
            }
        }
        Self {
            batches: Pieces::counted(count, batch_pieces, 1),
            rows: Pieces::counted(m, row_pieces, Self::ROW_UNIT),
            cols: Pieces::counted(n, col_pieces, col_unit),
            terms: Pieces::counted(k, term_pieces, Self::TERM_UNIT),
        }
    }

    fn task_count(&self) -> usize {
        self.batches.count * self.terms.count * self.rows.count * self.cols.count
    }

    /// Tasks are numbered in the row-major order of `[batches, terms, rows, cols]`.
    #[inline]
    fn task(&self, index: usize) -> Task {
        let blocks = self.rows.count * self.cols.count;
        Task {
            batches: self.batches.get(index / blocks / self.terms.count),
            rows: self.rows.get(index % blocks / self.cols.count),
            cols: self.cols.get(index % self.cols.count),
            part: index / blocks % self.terms.count,
        }
    }
}
