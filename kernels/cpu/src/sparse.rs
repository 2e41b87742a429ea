//! Products with a sparse matrix, which is given as i64 vectors of `rows` and `columns` in any order. Each of the two
//! kernels is the other's derivative.
//!
//! A product first sorts the entries into compressed rows (CSR), so that each row of the result has one task and its
//! terms keep their order. The dense matrices are made row-major.

use tapegrad_core::ops::sparse::SparseKernels;

use crate::element::with_wide;
use crate::matmul::{TASK, last_two};
use crate::simd::{MOST_LANES, dispatch};
use crate::{Array, Buffer, Cpu, DType, Element, Result, Wide, gather, threads};

/// The multiply-adds that repay a task. Each loads its own operands, so it takes fewer than in a dense product.
const PER_TASK: usize = TASK / 8;

impl SparseKernels<Buffer> for Cpu {
    fn sparse_product(
        self,
        rows: &Array,
        columns: &Array,
        values: &Array,
        dense: &Array,
        height: usize,
    ) -> Result<Array> {
        let [depth, width] = last_two(dense.shape());
        let rows = checked(rows, height)?;
        let columns = checked(columns, depth)?;
        with_wide!(dense.dtype, T => {
            let mut out = Array::zeros(T::DTYPE, &[height, width])?;
            if out.numel() > 0 {
                let values = values.arranged(T::DTYPE, &[0])?;
                let wide = dense.arranged(T::DTYPE, &[0, 1])?;
                let entries = ByRow::new(&rows.data()[..values.numel()], height)?;
                accumulate::<T>(out.data_mut(), width, &entries, columns.data(), values.data(), wide.data());
            }
            out.cast(dense.dtype)
        })
    }

    fn sampled_product(self, rows: &Array, columns: &Array, a: &Array, b: &Array) -> Result<Array> {
        let rows = checked(rows, a.shape()[0])?;
        let columns = checked(columns, b.shape()[0])?;
        let width = a.shape()[1];
        with_wide!(a.dtype, T => {
            let left = a.arranged(T::DTYPE, &[0, 1])?;
            let right = b.arranged(T::DTYPE, &[0, 1])?;
            let mut out = Array::empty(T::DTYPE, rows.shape())?;
            sample::<T>(out.data_mut(), width, [rows.data(), columns.data()], [left.data(), right.data()]);
            out.cast(a.dtype)
        })
    }
}

/// The indices, contiguous, once each is known to be below `size`.
fn checked(indices: &Array, size: usize) -> Result<Array> {
    let indices = indices.contiguous()?;
    gather::check(&indices, size)?;
    Ok(indices)
}

/// The entries, counting-sorted by row, so that one task can own each row of a result.
struct ByRow {
    /// Where each row starts in `order`, and where the last one ends.
    starts: Buffer,
    order: Buffer,
}

impl ByRow {
    fn new(rows: &[i64], height: usize) -> Result<Self> {
        let mut sorted =
            Self { starts: Buffer::scratch::<usize>(height + 1)?, order: Buffer::scratch::<usize>(rows.len())? };
        let starts = sorted.starts.as_mut_slice::<usize>();
        let order = sorted.order.as_mut_slice();
        // Counting would wait for each entry's neighbour, which is mostly in the same row if they are sorted.
        if rows.is_sorted() {
            starts.fill(rows.len());
            rows.iter().enumerate().rev().for_each(|(entry, &row)| starts[row as usize] = entry);
            (0..height).rev().for_each(|row| starts[row] = starts[row].min(starts[row + 1]));
            order.iter_mut().zip(0..).for_each(|(place, entry)| *place = entry);
            return Ok(sorted);
        }
        starts.fill(0);
        rows.iter().for_each(|&row| starts[row as usize] += 1);
        (0..height).for_each(|row| starts[row + 1] += starts[row]);
        for (entry, &row) in rows.iter().enumerate().rev() {
            starts[row as usize] -= 1;
            order[starts[row as usize]] = entry;
        }
        Ok(sorted)
    }
}

fn accumulate<T: Wide>(out: &mut [T], width: usize, entries: &ByRow, columns: &[i64], values: &[T], dense: &[T]) {
    let starts = entries.starts.as_slice::<usize>();
    let order = entries.order.as_slice::<usize>();
    let per_task = PER_TASK.div_ceil((order.len() / starts.len() + 1).saturating_mul(width));
    threads::for_chunks(out, per_task * width, |piece, out| {
        dispatch!(_S => for (sums, span) in out.chunks_mut(width).zip(starts[piece * per_task..].windows(2)) {
            let terms = order[span[0]..span[1]].iter().map(|&entry| (values[entry], columns[entry] as usize * width));
            let mut done = 0;
            if T::DTYPE == DType::F32 {
                done = add_blocks::<T, { 4 * MOST_LANES }>(sums, done, terms.clone(), dense);
                done = add_blocks::<T, MOST_LANES>(sums, done, terms.clone(), dense);
            }
            if done < width {
                terms.for_each(#[inline(always)] |(value, row)| add_row(&mut sums[done..], value, &dense[row + done..]));
            }
        });
    });
}

/// Sums the `terms` of `N` columns at a time in registers, from the `first` on, and returns the next column. A term is a
/// value and the start of its row in `dense`.
#[inline(always)]
fn add_blocks<T: Wide, const N: usize>(
    sums: &mut [T],
    mut first: usize,
    terms: impl Iterator<Item = (T, usize)> + Clone,
    dense: &[T],
) -> usize {
    for sums in sums[first..].as_chunks_mut::<N>().0 {
        let mut block = [T::zero(); N];
        for (value, row) in terms.clone() {
            add_row(&mut block, value, &dense[row + first..][..N]);
        }
        *sums = block;
        first += N;
    }
    first
}

#[inline(always)]
fn add_row<T: Wide>(sums: &mut [T], value: T, row: &[T]) {
    sums.iter_mut().zip(row).for_each(|(sum, &x)| *sum = multiply_add(value, x, *sum));
}

fn sample<T: Wide>(out: &mut [T], width: usize, [rows, columns]: [&[i64]; 2], [a, b]: [&[T]; 2]) {
    /// Independent sums, which the compiler turns into a vector.
    const LANES: usize = 8;

    let per_task = PER_TASK.div_ceil(width + 1);
    threads::for_chunks(out, per_task, |piece, out| {
        for (out, entry) in out.iter_mut().zip(piece * per_task..) {
            let (a_vectors, a_rest) = a[rows[entry] as usize * width..][..width].as_chunks::<LANES>();
            let (b_vectors, b_rest) = b[columns[entry] as usize * width..][..width].as_chunks::<LANES>();
            let mut sums = [T::zero(); LANES];
            for (a, b) in a_vectors.iter().zip(b_vectors) {
                (0..LANES).for_each(|lane| sums[lane] = multiply_add(a[lane], b[lane], sums[lane]));
            }
            let rest = a_rest.iter().zip(b_rest).fold(T::zero(), |sum, (&a, &b)| multiply_add(a, b, sum));
            *out = sums.into_iter().fold(rest, |sum, lane| multiply_add(T::one(), lane, sum));
        }
    });
}

/// `a * b + c`. Integers wrap.
#[inline(always)]
fn multiply_add<T: Wide>(a: T, b: T, c: T) -> T {
    match T::DTYPE {
        DType::I64 => T::narrow(a.to_int().wrapping_mul(b.to_int()).wrapping_add(c.to_int())),
        _ => a * b + c,
    }
}
