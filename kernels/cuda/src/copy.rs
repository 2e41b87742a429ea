//! Copies between layouts and dtypes.

use tapegrad_core::{Constant, DType, Layout, Result, Span};

use crate::launch::{Fixed, Walk, Work};
use crate::map::{Operand, map};
use crate::variant::{Access, WIDEST};
use crate::{Array, OnDevice};

/// The side of a square that is transposed at once.
const SIDE: usize = 32;

/// A dense copy of `x` as `dtype`, with its dimensions nested in `order`, outermost first.
pub fn copy(x: &Array, dtype: DType, order: &[usize]) -> Result<Array> {
    let out = x.context().allocate(dtype, Layout::ordered(x.shape(), order))?;
    write(&out, x)?;
    Ok(out)
}

/// `x` dense in `order`, and aligned as the vectorised kernels of NVIDIA's libraries assume: itself if it is, or a
/// copy.
pub(crate) fn aligned(x: &Array, order: &[usize]) -> Result<Array> {
    if is_aligned(x) { x.arranged(x.dtype, order) } else { copy(x, x.dtype, order) }
}

pub(crate) fn is_aligned(x: &Array) -> bool {
    x.address().is_multiple_of(WIDEST as u64)
}

/// Joins arrays of one dtype along `dim`. The result has the memory order of the largest.
pub fn concat(parts: &[&Array], dim: usize) -> Result<Array> {
    let model = parts.iter().rev().max_by_key(|part| part.numel()).expect("at least one part");
    let mut shape = model.layout.shape.clone();
    shape[dim] = parts.iter().map(|part| part.shape()[dim]).sum();
    let out = model.context().allocate(model.dtype, Layout::ordered(&shape, &model.layout.order()))?;
    let mut start = 0;
    for part in parts {
        write(&out.view(out.layout.clone().narrow(dim, Span::new(start, part.shape()[dim]))), part)?;
        start += part.shape()[dim];
    }
    Ok(out)
}

/// Overwrites a slice of `target` with `source`, which has the slice's shape and the target's dtype.
pub fn assign(target: &mut Array, spans: &[Span], source: &Array) -> Result<()> {
    target.make_writable()?;
    write(&target.view(target.layout.slice(spans)), source)
}

/// Sets every element of `target`, which must be the caller's own, to `value`.
pub(crate) fn fill(target: &Array, value: i64) -> Result<()> {
    let constant = Constant { number: (value as f64).into(), integer: value };
    map::<2>("convert", target.dtype, &[Operand::Constant(constant)], target)
}

/// Overwrites `target`, which must be the caller's own, with `source` broadcast and cast.
pub(crate) fn write(target: &Array, source: &Array) -> Result<()> {
    if target.dtype != source.dtype {
        return map::<2>("convert", source.dtype, &[Operand::Array(source)], target);
    }
    let context = target.context();
    let order = target.layout.order();
    let from = source.layout.broadcast(target.shape()).permute(&order);
    let to = target.layout.permute(&order);
    let mut walk = Walk::new(&to.shape, [&from.strides, &to.strides])?;
    let access = Access::singly(target.numel());
    let (run, steps) = walk.dims[0];
    let across = walk.dims.iter().position(|&(size, [step, _])| step == 1 && size >= SIDE / 2);
    if let Some(across @ 1..) = across.filter(|_| steps[0] > 1 && steps[1] == 1 && run >= SIDE / 2)
        && target.dtype.is_floating_point()
    {
        let (rows, [_, row_step]) = walk.dims.remove(across);
        walk.dims[0].0 = 1;
        let work = Work::whole_blocks(walk.numel() * rows.div_ceil(SIDE) * run.div_ceil(SIDE));
        return context.launch(
            "transpose",
            target.dtype,
            work.with(access),
            &[source, target, &walk, &rows, &row_step, &run, &steps[0]],
        );
    }
    // Neighbours in both arrays move as one larger piece, as far as alignment allows.
    let outer = walk.dims[1..].iter().flat_map(|dim| dim.1);
    let bits = outer.fold(run | from.offset | to.offset | (WIDEST / target.dtype.size()), |bits, stride| bits | stride);
    let together = if steps == [1, 1] { 1 << bits.trailing_zeros() } else { 1 };
    walk.dims[0].0 /= together;
    walk.dims[1..].iter_mut().flat_map(|dim| &mut dim.1).for_each(|stride| *stride /= together);
    let size = together * target.dtype.size();
    // Finding a small piece takes longer than moving it, so a thread moves a few.
    let fits = |count: &usize| count * size <= WIDEST / 2 && walk.dims[0].0.is_multiple_of(*count);
    let count = (2..=4).rfind(fits).unwrap_or(1);
    let work = Work::threads(walk.numel() / count).with(access);
    context.launch("move", DType::I64, work, &[source, target, &walk, &Fixed(size), &Fixed(count)])
}
