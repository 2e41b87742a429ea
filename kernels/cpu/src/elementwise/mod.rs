//! Element-wise kernels: the loop that runs any line of the [op table](Op) over broadcast, strided operands.
//!
//! The result is filled in its memory order, a tile at a time. Each operand is presented as a contiguous tile of the
//! wide type, borrowed where it already is one, so an op's own loop sees only slices. The cheapest ops would be
//! slowed most by that copy, so they have loops of their own in `arithmetic` and `narrow`.

mod arithmetic;
mod chain;
mod complex;
mod gamma;
mod integer;
mod narrow;
mod operand;
mod real;
mod table;

use tapegrad_core::broadcast;
use tapegrad_core::ops::elementwise::Op;

pub use chain::chain;
pub use real::{GELU_CUBIC, GELU_LINEAR};

use crate::element::with_wide;
use crate::iterate::{narrower, widener};
use crate::threads::{self, GRAIN};
use crate::{Array, Buffer, DType, Error, Layout, Result, small};
use operand::Operand;
pub(crate) use operand::{TILE, is_single, single_value};
pub(crate) use table::{Scalar, sign};

/// The largest arity in the op table.
pub(crate) const MOST_OPERANDS: usize = 3;

/// Applies `op` in `dtype`. Operands broadcast, and those of another dtype are converted as they are read.
pub fn map(op: Op, dtype: DType, operands: &[&Array]) -> Result<Array> {
    if let Some(result) = small::map(op, dtype, operands) {
        return result;
    }
    let shape = broadcast(operands.iter().map(|operand| operand.shape())).expect("the operands broadcast");
    let layout = Layout::of_map(&shape, operands.iter().map(|operand| &operand.layout));
    let mut out = Array::allocate(op.output(dtype), layout, false)?;
    let are_alike = operands.iter().all(|x| x.dtype == dtype && x.layout.lies_like(&out.layout));
    let is_done = narrow::run(op, dtype, operands, &mut out).is_some()
        || (!are_alike && arithmetic::run(op, operands, &mut out).is_some());
    if !is_done {
        with_wide!(dtype, W => run::<W>(op, dtype, &mut out, false, operands))?;
    }
    Ok(out)
}

/// Applies `op` to `target` and `others`, writing the result over `target`. The target must
/// [be writable](Array::is_writable) and have the result's shape and dtype. An error leaves it unchanged.
pub fn update(op: Op, target: &mut Array, others: &[&Array]) -> Result<()> {
    let dtype = target.dtype;
    small::update(op, target, others)
        .or_else(|| arithmetic::run(op, others, target).map(Ok))
        .unwrap_or_else(|| with_wide!(dtype, W => run::<W>(op, dtype, target, true, others)))
}

/// The elements in each task of an op that has `count` results.
fn piece_len(op: Op, count: usize) -> usize {
    /// Longer tasks spread their set-up no further, and would leave threads waiting for a slow one.
    const MOST_GRAINS: usize = 4;

    // Less than a grain of the cheapest ops would not repay a second thread.
    if count < 2 * GRAIN && matches!(op, Op::Add | Op::Sub | Op::Mul) {
        return count;
    }
    // Equal tasks give each thread the same share of the tensor in every op, which its cache then holds.
    let grains = count.div_ceil(GRAIN);
    let tasks = grains.min(threads::balanced_count()).max(grains / MOST_GRAINS);
    let in_full_rounds = if tasks > threads::count() { tasks.next_multiple_of(threads::count()) } else { tasks };
    count.div_ceil(in_full_rounds).next_multiple_of(TILE)
}

/// With `in_place`, `out` is also the first operand.
fn run<W: Scalar>(op: Op, dtype: DType, out: &mut Array, in_place: bool, arrays: &[&Array]) -> Result<()> {
    if out.numel() == 0 {
        return Ok(());
    }
    if op.divides() && !dtype.is_inexact() && arrays[arrays.len() - 1].cast(dtype)?.to_vec::<i64>()?.contains(&0) {
        return Err(Error::Numerical("integer division by zero".into()));
    }
    let mut operands = [const { Operand::<W>::Adjacent(&[]) }; MOST_OPERANDS];
    for (operand, array) in operands.iter_mut().zip(arrays) {
        *operand = Operand::new(array, &out.layout)?;
    }
    let operands = &operands[..arrays.len()];
    let first = usize::from(in_place);
    let stored = out.dtype;
    let size = out.dtype.size();
    let arity = first + arrays.len();
    let apply = narrow::function_for::<W>(op, dtype);
    // Without anything to convert or to gather, a whole piece is one tile.
    let direct = !in_place && stored == W::DTYPE && operands.iter().all(|x| matches!(x, Operand::Adjacent(_)));
    let step = if direct { GRAIN } else { TILE };
    let piece_len = piece_len(op, out.numel());
    threads::try_for_chunks(out.bytes_mut(), piece_len * size, |piece, mut rest| {
        let mut copies = [const { None }; MOST_OPERANDS];
        for (copy, operand) in copies.iter_mut().zip(operands).filter(|_| piece > 0) {
            *copy = operand.for_task()?;
        }
        let operands = || copies.iter().zip(operands).map(|(copy, shared)| copy.as_ref().unwrap_or(shared));
        let mut scratch = (!direct).then(|| Buffer::scratch::<W>((1 + MOST_OPERANDS) * TILE)).transpose()?;
        let scratch = scratch.as_mut().map_or(&mut [][..], Buffer::as_mut_slice).as_chunks_mut::<TILE>().0;
        let mut start = piece * piece_len;
        let end = start + (rest.len() >> size.trailing_zeros());
        while start < end {
            let len = operands().fold(step.min(end - start), |len, operand| operand.reach(start, len));
            let bytes = rest.split_off_mut(..len * size).unwrap_or_default();
            let mut tiles = scratch.iter_mut().map(|tile| &mut tile[..len]);
            let mut tile = || tiles.next().unwrap_or_default();
            let mut arguments = [&[][..]; MOST_OPERANDS];
            if in_place {
                let own = tile();
                widener::<W>(stored)(bytes, own);
                arguments[0] = own;
            }
            for (argument, operand) in arguments[first..].iter_mut().zip(operands()) {
                *argument = operand.read(start, len, tile());
            }
            if stored == W::DTYPE {
                apply(op, &arguments[..arity], bytemuck::cast_slice_mut(bytes));
            } else {
                let result = tile();
                apply(op, &arguments[..arity], result);
                narrower::<W>(stored)(result, bytes);
            }
            start += len;
        }
        Ok(())
    })
}
