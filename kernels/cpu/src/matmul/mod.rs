//! Matrix products: [`matmul`] on arrays, and [`product`] on slices for other kernels to call within their tasks.

mod complex;
mod matrix;
pub(crate) mod pack;
pub(crate) mod pairs;
mod product;
pub(crate) mod tile;

pub use matrix::Matrix;
pub(crate) use matrix::Pieces;
pub use pack::copy_matrix;
pub(crate) use product::DEPTH;
pub use product::{add_product, product, scaled_product};
use tapegrad_core::ops::elementwise::Op;

use crate::element::with_wide;
use crate::iterate::Walk;
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, Buffer, DType, Element, Layout, Result, Sizes, Wide, elementwise};
use product::{Output, product_into};
use tile::{Base, TILE_ROWS};

/// The multiply-adds that repay a task of their own.
pub(crate) const TASK: usize = 1 << 19;

/// `a @ b + bias`, row-major. The factors are `[.., m, k]` and `[.., k, n]`, their leading dimensions broadcast,
/// and the bias is `[n]`. All have one dtype.
pub fn matmul(a: &Array, b: &Array, bias: Option<&Array>) -> Result<Array> {
    matmul_transposed([a, b], [false; 2], bias)
}

/// [`matmul`] where each factor that is `transposed` is given with its last two dimensions swapped.
pub fn matmul_transposed([a, b]: [&Array; 2], transposed: [bool; 2], bias: Option<&Array>) -> Result<Array> {
    if a.dtype == DType::F32
        && bias.is_none_or(|bias| bias.layout.is_contiguous())
        && let (Some(a), Some(b)) = (single(a, transposed[0]), single(b, transposed[1]))
        && cost(a.rows, a.cols, b.cols) < TASK
    {
        return small(a, b, bias);
    }
    planned(&a.transpose_if(transposed[0]), &b.transpose_if(transposed[1]), bias)
}

/// An `f32` array as a matrix, unless it is a stack of them.
#[inline]
fn single(x: &Array, transposed: bool) -> Option<Matrix<'_, f32>> {
    let matrix = Matrix::new(x.data(), x.shape().try_into().ok()?, last_two(&x.layout.strides));
    Some(if transposed { matrix.t() } else { matrix })
}

/// A product that is too small for threads. Planning it would take as long as computing it.
#[inline]
fn small(a: Matrix<'_, f32>, b: Matrix<'_, f32>, bias: Option<&Array>) -> Result<Array> {
    let mut out = Array::empty(DType::F32, &[a.rows, b.cols])?;
    let base = bias.map_or(Base::Zero, |bias| Base::Row(bias.data()[..b.cols].as_ptr()));
    // SAFETY: `out` has the rows of `a` and the columns of `b`.
    unsafe { product_into(Output { data: out.data_mut().as_mut_ptr(), step: b.cols, scale: 1.0, base }, a, b) };
    Ok(out)
}

fn planned(a: &Array, b: &Array, bias: Option<&Array>) -> Result<Array> {
    if a.dtype == DType::Complex64 && complex::repays(a, b) {
        return complex::matmul(a, b, bias);
    }
    // An outer product has no sums to keep wide, so it needs no wide copy of its result either.
    if matches!(a.dtype, DType::F16 | DType::BF16) && last_two(a.shape())[1] == 1 && bias.is_none() {
        // Like every sum it starts from zero, and so is never -0.
        let operands = [Array::zeros(DType::F32, &[])?, widened::<f32>(a)?, widened::<f32>(b)?];
        return elementwise::map(Op::AddMul, a.dtype, &operands.each_ref())?.contiguous();
    }
    with_wide!(a.dtype, T => {
        let bias = bias.map(|bias| bias.arranged(T::DTYPE, &[0])).transpose()?;
        if a.dtype == T::DTYPE {
            batched::<T>(a, b, bias.as_ref(), false)
        } else if pairs::applies(a.dtype) && last_two(a.shape())[1] > 1 {
            let (left, right) = (pairs::paired(a, a.layout.rank() - 1)?, pairs::paired(b, b.layout.rank() - 2)?);
            batched::<f32>(&left, &right, bias.as_ref(), true)?.cast(a.dtype)
        } else {
            batched::<T>(&widened::<T>(a)?, &widened::<T>(b)?, bias.as_ref(), false)?.cast(a.dtype)
        }
    })
}

/// `x` as `T`, without spelling out the dimensions that it repeats.
pub(crate) fn widened<T: Wide>(x: &Array) -> Result<Array> {
    let mut distinct = x.layout.clone();
    for (size, _) in distinct.shape.iter_mut().zip(&x.layout.strides).filter(|&(_, &stride)| stride == 0) {
        *size = (*size).min(1);
    }
    let wide = x.view(distinct).cast(T::DTYPE)?;
    Ok(wide.view(wide.layout.broadcast(x.shape())))
}

/// The broadcast leading dimensions of two stacks of matrices, and how to find each pair in them.
#[inline]
pub(crate) fn pair_up(a: &Layout, b: &Layout) -> Result<(Sizes, Walk<2>)> {
    let rank = a.rank().max(b.rank()) - 2;
    let (mut shape, mut strides) = (Sizes::from_elem(1, rank), [Sizes::from_elem(0, rank), Sizes::from_elem(0, rank)]);
    for (layout, strides) in [a, b].into_iter().zip(&mut strides) {
        for dim in (0..layout.rank() - 2).filter(|&dim| layout.shape[dim] != 1) {
            let to = dim + rank + 2 - layout.rank();
            (shape[to], strides[to]) = (layout.shape[dim], layout.strides[dim]);
        }
    }
    Layout::count(&shape)?;
    let walk = Walk::new(&shape, [&strides[0], &strides[1]]);
    Ok((shape, walk))
}

/// The last two of some sizes or strides.
#[inline]
pub(crate) fn last_two(values: &[usize]) -> [usize; 2] {
    *values.last_chunk().expect("a matrix has two dimensions")
}

fn batched<T: Wide>(a: &Array, b: &Array, bias: Option<&Array>, paired: bool) -> Result<Array> {
    let ([mut m, k], [_, n]) = (last_two(a.shape()), last_two(b.shape()));
    let (mut a_steps, b_steps) = (last_two(&a.layout.strides), last_two(&b.layout.strides));
    let (mut shape, pairs) = pair_up(&a.layout, &b.layout)?;
    shape.extend([m, n]);
    if Layout::count(&shape)? == 0 {
        return Array::empty(T::DTYPE, &shape);
    }
    let mut count = pairs.numel();
    // Evenly spaced rows that all meet the same `b` are one tall matrix. For a few rows each, that repays a copy.
    if count > 1 && pairs.is_flat() && pairs.strides[1] == 0 && (m == 1 || pairs.strides[0] == m * a_steps[0]) {
        (a_steps[0], m, count) = (pairs.strides[0] / m, m * count, 1);
    } else if count > 1 && b.layout.rank() == 2 && m < 64 && n >= 64 && !a.layout.is_contiguous() {
        return batched::<T>(&a.contiguous()?, b, bias, paired);
    }
    let mut out = Array::empty(T::DTYPE, &shape)?;
    let (a, b, bias) = (a.data::<T>(), b.data::<T>(), bias.map(Array::data::<T>));
    let factors = |index| {
        let [i, j] = if index == 0 || k == 0 { [0, 0] } else { pairs.offsets(index) };
        let (a, b) = (Matrix::new(&a[i..], [m, k], a_steps), Matrix::new(&b[j..], [k, n], b_steps));
        (Matrix { paired, ..a }, Matrix { paired, ..b })
    };
    multiply_all(&mut out.data_mut()[..count * m * n], count, &factors, bias)?;
    Ok(out)
}

type Factors<'a, T> = dyn Fn(usize) -> (Matrix<'a, T>, Matrix<'a, T>) + Sync + 'a;

/// Fills `out` with `count` products of one shape, on all threads.
fn multiply_all<T: Wide>(out: &mut [T], count: usize, factors: &Factors<'_, T>, bias: Option<&[T]>) -> Result<()> {
    let (a, b) = factors(0);
    let (m, k, n) = (a.rows, a.cols, b.cols);
    let cut = Cut::new(count, m, k, n);
    let (blocks, terms) = (cut.rows.count * cut.cols.count, cut.terms.count);
    let mut spare = (terms > 1).then(|| Buffer::scratch::<T>((terms - 1) * out.len())).transpose()?;
    let (len, spare) = (out.len(), spare.as_mut().map_or(&mut [][..], Buffer::as_mut_slice));
    let targets = [Disjoint::new(out), Disjoint::new(spare)];
    let run = |batch: usize, term, rows: std::ops::Range<usize>, cols: std::ops::Range<usize>| {
        let (data, base) = match term {
            0 => (targets[0].as_ptr(), bias.map_or(Base::Zero, |bias| Base::Row(bias[cols.clone()].as_ptr()))),
            _ => (targets[1].as_ptr().wrapping_add((term - 1) * len), Base::Zero),
        };
        let data = data.wrapping_add((batch * m + rows.start) * n + cols.start);
        let ((a, b), terms) = (factors(batch), cut.terms.get(term));
        let out = Output { data, step: n, scale: T::one(), base };
        // SAFETY: each task has its own block of the result or of a partial sum.
        unsafe { product_into(out, a.block(rows, terms.clone()), b.block(terms, cols)) };
    };
    threads::for_each(cut.batches.count * terms * blocks, |task| {
        let (rows, cols) = (cut.rows.get(task % blocks / cut.cols.count), cut.cols.get(task % cut.cols.count));
        for batch in cut.batches.get(task / blocks / terms) {
            run(batch, task / blocks % terms, rows.clone(), cols.clone());
        }
    });
    add_parts(out, spare);
    Ok(())
}

/// Adds to `total` each of the partial sums, as long as it, that `parts` holds.
pub(crate) fn add_parts<T: Wide>(total: &mut [T], parts: &[T]) {
    if parts.is_empty() {
        return;
    }
    let len = total.len();
    threads::for_chunks(total, GRAIN / 4, |piece, sums| {
        for part in parts.chunks_exact(len) {
            sums.iter_mut().zip(&part[piece * (GRAIN / 4)..]).for_each(|(sum, &value)| match T::DTYPE {
                DType::I64 => *sum = T::narrow(sum.to_int().wrapping_add(value.to_int())),
                _ => *sum += value,
            });
        }
    });
}

/// The time of a product, in multiply-adds. A thin one costs as much as a whole tile, and none less than its set-up.
#[inline]
fn cost(m: usize, k: usize, n: usize) -> usize {
    m.max(4).saturating_mul(n.max(4)).saturating_mul(k.max(8)).max(4096)
}

/// How a batch of products is cut into tasks.
struct Cut {
    batches: Pieces,
    rows: Pieces,
    cols: Pieces,
    terms: Pieces,
}

impl Cut {
    /// Halves the problem again and again, where that repeats the least packing. The smaller the pieces are,
    /// the more that costs, so only large problems are cut finely.
    fn new(count: usize, m: usize, k: usize, n: usize) -> Self {
        let work = count.saturating_mul(cost(m, k, n)) / TASK;
        let tasks = (work.isqrt() / 4).max(work.min(2)).min(1024);
        let [mut batches, mut rows, mut cols, mut terms] = [1; 4];
        while batches * rows * cols * terms < tasks {
            let (high, wide, deep) = (m / rows, n / cols, k / terms);
            if count >= 2 * batches && (count >= 8 * batches || count.is_multiple_of(2 * batches)) {
                batches *= 2;
            } else if deep >= 2 * DEPTH && deep >= 4 * high.max(wide) {
                terms *= 2;
            } else if wide >= 128 && high < 256 {
                cols *= 2;
            } else if high >= 2 * TILE_ROWS {
                rows *= 2;
            } else if count >= 2 * batches {
                batches *= 2;
            } else {
                break;
            }
        }
        Self {
            batches: Pieces::counted(count, batches, 1),
            rows: Pieces::counted(m, rows, 8),
            cols: Pieces::counted(n, cols, 64),
            terms: Pieces::counted(k, terms, 16),
        }
    }
}
