//! Element-wise kernels: the loop that runs any line of the [op table](Op) over broadcast, strided operands.

mod complex;
mod integer;
mod real;
mod table;

use smallvec::SmallVec;

pub use real::{GELU_CUBIC, GELU_LINEAR};
pub use table::Op;

use crate::element::with_wide;
use crate::iterate::{Reader, TILE, narrower, widener};
use crate::threads::{self, GRAIN};
use crate::{Array, DType, Error, Layout, Result, Sizes};
use table::Scalar;

const MOST_OPERANDS: usize = 3;

/// How an op's dtypes follow from the promoted dtype of its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// It is computed in, and gives, the promoted dtype.
    Same,
    /// As `Same`, but booleans are refused.
    Numeric,
    /// As `Same`, but integers and booleans become floats first.
    Float,
    /// It is computed in the promoted dtype and gives booleans.
    Test,
    /// As `Same`, but the first operand is a boolean that takes no part in promotion.
    Select,
}

impl Op {
    /// The dtype of the result, when the op is computed in `dtype`.
    pub fn output(self, dtype: DType) -> DType {
        if self.rule() == Rule::Test { DType::Bool } else { dtype }
    }
}

/// The shape that `shapes` broadcast to, if they do.
pub fn broadcast<'a>(shapes: impl IntoIterator<Item = &'a [usize]>) -> Option<Sizes> {
    let mut shapes = shapes.into_iter();
    let mut result = Sizes::from_slice(shapes.next().unwrap_or_default());
    for shape in shapes {
        result.insert_from_slice(0, &shape[..shape.len().saturating_sub(result.len())]);
        for (common, &size) in result.iter_mut().rev().zip(shape.iter().rev()) {
            if *common == 1 {
                *common = size;
            } else if size != 1 && size != *common {
                return None;
            }
        }
    }
    Some(result)
}

/// Applies `op` in `dtype`. Operands broadcast, and those of another dtype are converted as they are read.
/// The result has the memory order of the first operand that has all of its elements.
pub fn map(op: Op, dtype: DType, operands: &[&Array]) -> Result<Array> {
    let shape = broadcast(operands.iter().map(|operand| operand.shape())).expect("the operands broadcast");
    let whole = |layout: &&Layout| layout.shape == shape && !layout.strides.contains(&0);
    let layout = match operands.iter().map(|operand| &operand.layout).find(whole) {
        Some(model) if !model.is_contiguous() => Layout::ordered(&shape, &model.order()),
        _ => Layout::contiguous(&shape),
    };
    let mut out = Array::allocate(op.output(dtype), layout, false)?;
    with_wide!(dtype, W => run::<W>(op, dtype, &mut out, false, operands))?;
    Ok(out)
}

/// Applies `op` to `target` and `others`, writing the result over `target`. The target must
/// [be writable](Array::is_writable) and have the result's shape and dtype. An error leaves it unchanged.
pub fn update(op: Op, target: &mut Array, others: &[&Array]) -> Result<()> {
    let dtype = target.dtype;
    with_wide!(dtype, W => run::<W>(op, dtype, target, true, others))
}

/// With `in_place`, `out` is also the first operand.
fn run<'a, W: Scalar>(op: Op, dtype: DType, out: &mut Array, in_place: bool, operands: &[&'a Array]) -> Result<()> {
    if out.numel() == 0 {
        return Ok(());
    }
    if op.divides() && !dtype.is_inexact() && operands[operands.len() - 1].cast(dtype)?.to_vec::<i64>()?.contains(&0) {
        return Err(Error::Numerical("integer division by zero".into()));
    }
    let order = (!out.layout.is_contiguous()).then(|| out.layout.order());
    let reader = |&operand: &&'a Array| {
        let layout = operand.layout.broadcast(out.shape());
        Reader::<W>::new(operand, &order.as_ref().map(|order| layout.permute(order)).unwrap_or(layout))
    };
    let readers: SmallVec<[_; MOST_OPERANDS]> = operands.iter().map(reader).collect();
    let (size, is_wide) = (out.dtype.size(), out.dtype == W::DTYPE);
    let (widen, narrow) = (widener::<W>(out.dtype), narrower::<W>(out.dtype));

    threads::for_chunks(out.bytes_mut(), GRAIN * size, |piece, bytes| {
        let room = TILE.min(bytes.len() / size);
        let mut storage = SmallVec::<[W; (MOST_OPERANDS + 1) * TILE]>::new();
        storage.resize((MOST_OPERANDS + 1) * room, W::zero());
        let (result, tiles) = storage.split_at_mut(room);
        for (index, bytes) in bytes.chunks_mut(TILE * size).enumerate() {
            let (start, len) = (piece * GRAIN + index * TILE, bytes.len() / size);
            let mut tiles = tiles.chunks_exact_mut(room).map(|tile| &mut tile[..len]);
            let mut arguments = SmallVec::<[&[W]; MOST_OPERANDS]>::new();
            if in_place && let Some(tile) = tiles.next() {
                widen(bytes, tile);
                arguments.push(tile);
            }
            for (reader, tile) in readers.iter().zip(tiles) {
                // A constant operand is still in its tile from the first round.
                arguments.push(if index > 0 && reader.is_constant() { tile } else { reader.read(start, tile) });
            }
            if is_wide {
                W::apply(op, &arguments, bytemuck::cast_slice_mut(bytes));
            } else {
                W::apply(op, &arguments, &mut result[..len]);
                narrow(&result[..len], bytes);
            }
        }
    });
    Ok(())
}
