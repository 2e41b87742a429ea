//! Matrix products: [`matmul`] on arrays, and [`product`] on slices for other kernels to call within their tasks.
//!
//! The method is Goto's, as in BLIS. `[m, k]` by `[k, n]` is cut three times over:
//!
//! 1. `tasks` cuts a batch of products into blocks for the threads.
//! 2. `blocked` cuts one block to fit the caches. It packs the right factor into panels a few vectors wide.
//! 3. The micro-kernel multiplies a few rows by one panel, with its accumulators in registers. Meanwhile it
//!    fetches the block that will be packed next: see `lookahead`.
//!
//! Two cases would leave most of a tile idle, and have kernels of their own: one `row`, and a stack of short `dots`.
//! A few rows times a matrix of `halves` widen it a tile at a time.
//!
//! The factors may have any strides, and the result is row-major. The cuts of the sums follow from the shapes
//! and never from the number of threads, so a result has the same bits on any number of them.

#[cfg(target_arch = "x86_64")]
mod amx;
mod blocked;
mod complex;
mod dots;
mod halves;
mod kept;
pub(crate) mod lookahead;
mod matrix;
pub(crate) mod pack;
pub(crate) mod pairs;
mod pieces;
mod product;
mod regular;
mod row;
mod tasks;
pub(crate) mod tile;

pub(crate) use blocked::DEPTH;
pub use matrix::Matrix;
pub use pack::copy_matrix;
pub(crate) use pieces::Pieces;
pub(crate) use product::product_with_bias;
pub use product::{add_product, product, scaled_product};
use tapegrad_core::ops::elementwise::Op;
pub(crate) use tasks::{TASK, add_parts, cost};

use crate::element::with_wide;
use crate::epilogue::Epilogue;
use crate::iterate::Walk;
use crate::vectors::with_real;
use crate::{Array, DType, Element, Layout, Result, Sizes, Wide, elementwise, small};
use tasks::multiply_all;

/// Matrices with fewer rows than this do not repay packing the right factor once for each of them.
const FEW_ROWS: usize = 64;
/// With this many columns in the result, copying the left factor costs little beside the product.
const MANY_COLS: usize = 64;

/// `a @ b + bias`, row-major. The factors are `[.., m, k]` and `[.., k, n]`, their leading dimensions broadcast,
/// and the bias is `[n]`. All have one dtype.
pub fn matmul(a: &Array, b: &Array, bias: Option<&Array>) -> Result<Array> {
    matmul_transposed([a, b], [false; 2], bias)
}

/// [`matmul`] where each factor that is `transposed` is given with its last two dimensions swapped.
pub fn matmul_transposed(factors: [&Array; 2], transposed: [bool; 2], bias: Option<&Array>) -> Result<Array> {
    matmul_then(factors, transposed, bias, &mut None)
}

/// [`matmul_transposed`] with an epilogue.
#[inline]
pub(crate) fn matmul_then(
    [a, b]: [&Array; 2],
    transposed: [bool; 2],
    bias: Option<&Array>,
    epilogue: &mut Epilogue<'_>,
) -> Result<Array> {
    small::matmul([a, b], transposed, bias)
        .unwrap_or_else(|| planned(&a.transpose_if(transposed[0]), &b.transpose_if(transposed[1]), bias, epilogue))
}

/// Chooses the dtype to compute in, and converts the factors to it.
fn planned(a: &Array, b: &Array, bias: Option<&Array>, epilogue: &mut Epilogue<'_>) -> Result<Array> {
    if a.dtype == DType::Complex64 && complex::repays(a, b) {
        return complex::matmul(a, b, bias);
    }
    // An outer product has no sums to keep wide, so it needs no wide copy of its result either. Nor does a vector
    // times a number fill a tile.
    let [rows, terms] = last_two(a.shape());
    let is_half = matches!(a.dtype, DType::F16 | DType::BF16);
    let scales_vectors = a.dtype.is_floating_point() && rows.min(last_two(b.shape())[1]) == 1;
    if terms == 1 && bias.is_none() && (is_half || scales_vectors) {
        // Like every sum it starts from zero, and so is never -0.
        let operands = with_real!(a.dtype, T => [Array::zeros(T::DTYPE, &[])?, widened::<T>(a)?, widened::<T>(b)?]);
        let products = elementwise::map(Op::AddMul, a.dtype, &operands.each_ref())?.contiguous()?;
        return Ok(products.view(Layout::contiguous(products.shape())));
    }
    with_wide!(a.dtype, T => {
        let bias = bias.map(|bias| bias.arranged(T::DTYPE, &[0])).transpose()?;
        if a.dtype == T::DTYPE {
            batched::<T>(a, b, bias.as_ref(), false, epilogue)
        } else if halves::suit(a, b) {
            halves::matmul(a, b, bias.as_ref())?.cast(a.dtype)
        } else if pairs::applies(a.dtype) && terms > 1 {
            let left = pairs::paired(a, a.layout.rank() - 1)?;
            let right = pairs::paired(b, b.layout.rank() - 2)?;
            batched::<f32>(&left, &right, bias.as_ref(), true, &mut None)?.cast(a.dtype)
        } else {
            batched::<T>(&widened::<T>(a)?, &widened::<T>(b)?, bias.as_ref(), false, &mut None)?.cast(a.dtype)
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
    let mut shape = Sizes::from_elem(1, rank);
    let mut strides = [Sizes::from_elem(0, rank), Sizes::from_elem(0, rank)];
    for (layout, strides) in [a, b].into_iter().zip(&mut strides) {
        for dim in (0..layout.rank() - 2).filter(|&dim| layout.shape[dim] != 1) {
            let to = dim + rank + 2 - layout.rank();
            shape[to] = layout.shape[dim];
            strides[to] = layout.strides[dim];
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

/// The products of two stacks of matrices that hold `T`, or [pairs] in the bits of a `T` if `paired`.
fn batched<T: Wide>(
    a: &Array,
    b: &Array,
    bias: Option<&Array>,
    paired: bool,
    epilogue: &mut Epilogue<'_>,
) -> Result<Array> {
    let [mut m, k] = last_two(a.shape());
    let [_, n] = last_two(b.shape());
    let mut a_steps = last_two(&a.layout.strides);
    let b_steps = last_two(&b.layout.strides);
    let (mut shape, batch) = pair_up(&a.layout, &b.layout)?;
    shape.extend([m, n]);
    if Layout::count(&shape)? == 0 {
        return Array::empty(T::DTYPE, &shape);
    }
    let mut count = batch.numel();
    // Evenly spaced rows that all meet the same `b` are one tall matrix. For a few rows each, that repays a copy.
    let [a_batch_step, b_batch_step] = batch.strides;
    if count > 1 && batch.is_flat() && b_batch_step == 0 && (m == 1 || a_batch_step == m * a_steps[0]) {
        a_steps[0] = a_batch_step / m;
        m *= count;
        count = 1;
    } else if count > 1 && b.layout.rank() == 2 && m < FEW_ROWS && n >= MANY_COLS && !a.layout.is_contiguous() {
        return batched::<T>(&a.contiguous()?, b, bias, paired, epilogue);
    }
    let mut row_major = None;
    if count == 1 && !paired && kept::transposes_left::<T>([m, k, n], a_steps) {
        row_major = Some(a.contiguous()?);
        a_steps = [k, 1];
    }
    let mut out = Array::empty(T::DTYPE, &shape)?;
    let left = row_major.as_ref().unwrap_or(a).data::<T>();
    let right = b.data::<T>();
    let bias = bias.map(Array::data::<T>);
    let are_dot_products = [m, n] == [1, 1] && bias.is_none();
    let terms_are_adjacent = [a_steps[1], b_steps[0]] == [1, 1];
    if are_dot_products && terms_are_adjacent && T::DTYPE.is_floating_point() && !paired && dots::suit(k) {
        with_real!(T::DTYPE, R => {
            dots::multiply_all::<R>(&mut out.data_mut()[..count], [a.data(), b.data()], &batch, k);
        });
        return Ok(out);
    }
    let factors = |index| {
        let [a_start, b_start] = if index == 0 || k == 0 { [0, 0] } else { batch.offsets(index) };
        let a = Matrix::new(&left[a_start..], [m, k], a_steps);
        let b = Matrix::new(&right[b_start..], [k, n], b_steps);
        (Matrix { paired, ..a }, Matrix { paired, ..b })
    };
    let kept = if count == 1 && !paired { kept::panels(factors(0).0, b)? } else { None };
    multiply_all(&mut out.data_mut()[..count * m * n], count, &factors, bias, kept.as_deref(), epilogue)?;
    Ok(out)
}
