//! The usual small op in `f32`, which it would take longer to plan than to compute.

use super::operand::{TILE, is_single};
use super::table::Scalar;
use super::{MOST_OPERANDS, Op};
use crate::element::with_element;
use crate::{Array, Buffer, DType, Element, Layout, Result};
use tapegrad_core::broadcasts_to;

/// An operand's layout that [`suits`] the result.
#[inline]
pub(super) fn model<'a>(operands: &[&'a Array]) -> Option<&'a Layout> {
    operands.iter().map(|x| &x.layout).find(|layout| suits(layout, operands))
}

/// Whether `result` is one row-major tile, and each operand either lies just so or holds a single value.
#[inline]
pub(super) fn suits(result: &Layout, operands: &[&Array]) -> bool {
    (1..=TILE).contains(&result.numel())
        && result.is_contiguous()
        && operands.iter().all(|x| is_alike(x, result) || is_single(x) && broadcasts_to(x.shape(), &result.shape))
}

#[inline]
fn is_alike(x: &Array, result: &Layout) -> bool {
    x.dtype == DType::F32 && x.layout.lies_like(result)
}

/// With `in_place`, `out` is also the first operand.
pub(super) fn run(op: Op, out: &mut Array, in_place: bool, operands: &[&Array]) -> Result<()> {
    let len = out.numel();
    let first = usize::from(in_place);
    let mut arguments = [&[][..]; MOST_OPERANDS];
    for (argument, x) in arguments[first..].iter_mut().zip(operands).filter(|(_, x)| is_alike(x, &out.layout)) {
        *argument = &x.data::<f32>()[..len];
    }
    let arguments = &mut arguments[..first + operands.len()];
    let out = &mut out.data_mut::<f32>()[..len];
    let mut room;
    if arguments.iter().any(|argument| argument.is_empty()) {
        room = Buffer::scratch::<f32>(MOST_OPERANDS * len)?;
        for (index, (argument, tile)) in arguments.iter_mut().zip(room.as_mut_slice().chunks_mut(len)).enumerate() {
            match index.checked_sub(first).map(|index| operands[index]) {
                _ if !argument.is_empty() => continue,
                Some(x) => tile.fill(with_element!(x.dtype, T => x.data::<T>()[0].cast())),
                None => tile.copy_from_slice(out),
            }
            *argument = tile;
        }
    }
    f32::apply(op, arguments, out);
    Ok(())
}
