//! The short paths for small tensors, on which planning an op would take longer than computing it.
//!
//! Each is `None` for operands that it does not suit. They serve the three kinds of op that fill a small model's step.
//! Without them the benchmark's step `tiny` takes more instructions: 9% for products, 5% for reductions and 2% for
//! element-wise ops.

use tapegrad_core::broadcasts_to;
use tapegrad_core::ops::{elementwise, reduce};

use crate::combine::{Combine, Number};
use crate::elementwise::{MOST_OPERANDS, Scalar, TILE, is_single, single_value};
use crate::matmul::{Matrix, TASK, cost, last_two, product_with_bias};
use crate::reduce::DEPTH;
use crate::{Array, Buffer, DType, Layout, Result};

/// Up to this many elements, sorting the dimensions and setting up passes takes longer than a reduction.
pub(crate) const MOST_REDUCED: usize = 1024;

/// An element-wise op in `f32`, on one row-major tile.
#[inline]
pub(crate) fn map(op: elementwise::Op, dtype: DType, operands: &[&Array]) -> Option<Result<Array>> {
    if [dtype, op.output(dtype)] != [DType::F32; 2] {
        return None;
    }
    let layout = operands.iter().map(|x| &x.layout).find(|layout| is_one_tile(layout, operands))?;
    Some(
        Array::allocate(dtype, layout.clone(), false)
            .and_then(|mut out| apply(op, &mut out, false, operands).map(|()| out)),
    )
}

/// The same over its first operand.
#[inline]
pub(crate) fn update(op: elementwise::Op, target: &mut Array, others: &[&Array]) -> Option<Result<()>> {
    (target.dtype == DType::F32 && is_one_tile(&target.layout, others)).then(|| apply(op, target, true, others))
}

/// Whether `result` is one row-major tile, and each operand either lies just so or holds a single value.
#[inline]
fn is_one_tile(result: &Layout, operands: &[&Array]) -> bool {
    (1..=TILE).contains(&result.numel())
        && result.is_contiguous()
        && operands.iter().all(|x| is_alike(x, result) || is_single(x) && broadcasts_to(x.shape(), &result.shape))
}

#[inline]
fn is_alike(x: &Array, result: &Layout) -> bool {
    x.dtype == DType::F32 && x.layout.lies_like(result)
}

/// With `in_place`, `out` is also the first operand.
fn apply(op: elementwise::Op, out: &mut Array, in_place: bool, operands: &[&Array]) -> Result<()> {
    let len = out.numel();
    let first = usize::from(in_place);
    let mut arguments = [&[][..]; MOST_OPERANDS];
    let mut all_are_there = !in_place;
    for (argument, x) in arguments[first..].iter_mut().zip(operands) {
        // An operand that is not a single value lies as the result does.
        if x.dtype == DType::F32 && (len == 1 || !is_single(x)) {
            *argument = &x.data::<f32>()[..len];
        } else {
            all_are_there = false;
        }
    }
    let arguments = &mut arguments[..first + operands.len()];
    let out = &mut out.data_mut::<f32>()[..len];
    let mut room;
    if !all_are_there {
        room = Buffer::scratch::<f32>(MOST_OPERANDS * len)?;
        let mut tiles = room.as_mut_slice::<f32>();
        for (index, argument) in arguments.iter_mut().enumerate().filter(|(_, argument)| argument.is_empty()) {
            let tile = tiles.split_off_mut(..len).expect("there is room for every operand");
            match index.checked_sub(first).map(|index| operands[index]) {
                Some(x) => tile.fill(single_value(x)),
                None => tile.copy_from_slice(out),
            }
            *argument = tile;
        }
    }
    f32::apply(op, arguments, out);
    Ok(())
}

/// A product of two `f32` matrices that is too small for threads.
#[inline]
pub(crate) fn matmul([a, b]: [&Array; 2], transposed: [bool; 2], bias: Option<&Array>) -> Option<Result<Array>> {
    if a.dtype != DType::F32 || bias.is_some_and(|bias| !bias.layout.is_contiguous()) {
        return None;
    }
    let a = matrix(a, transposed[0])?;
    let b = matrix(b, transposed[1])?;
    let [[rows, terms], [_, cols]] = [a.shape(), b.shape()];
    (cost(rows, terms, cols) < TASK).then(|| {
        let mut out = Array::empty(DType::F32, &[rows, cols])?;
        product_with_bias(out.data_mut(), a, b, bias.map(Array::data));
        Ok(out)
    })
}

/// An `f32` array as a matrix, unless it is a stack of them.
#[inline(always)]
fn matrix(x: &Array, transposed: bool) -> Option<Matrix<'_, f32>> {
    let matrix = Matrix::new(x.data(), x.shape().try_into().ok()?, last_two(&x.layout.strides));
    Some(if transposed { matrix.t() } else { matrix })
}

/// A reduction of neighbouring dimensions of a row-major array of `W`.
#[inline]
pub(crate) fn reduce<W: Number>(op: reduce::Op, x: &Array, dims: u64) -> Option<Result<Array>> {
    let reduced = dims.trailing_zeros() as usize..dims.checked_ilog2()? as usize + 1;
    let are_neighbours = reduced.len() == dims.count_ones() as usize && reduced.end <= x.layout.rank();
    let is_small = (1..=MOST_REDUCED).contains(&x.numel());
    if x.dtype != W::DTYPE || !are_neighbours || !is_small || !x.layout.is_contiguous() {
        return None;
    }
    let mut shape = x.layout.shape.clone();
    let inner: usize = shape[reduced.end..].iter().product();
    let is_innermost = reduced.end == shape.len();
    let len: usize = shape[reduced].iter_mut().map(|size| std::mem::replace(size, 1)).product();
    // A longer column would round worse than it does in the general kernel.
    (is_innermost || len <= DEPTH).then(|| {
        let values = &x.data::<W>()[..x.numel()];
        let mut out = Array::empty(W::DTYPE, &shape)?;
        let totals = out.data_mut::<W>();
        if inner == 1 {
            op.fold_rows(totals, values, len);
        } else {
            totals.fill(op.identity());
            totals
                .chunks_mut(inner)
                .zip(values.chunks(len * inner))
                .for_each(|(totals, rows)| op.accumulate(totals, rows));
        }
        Ok(out)
    })
}
