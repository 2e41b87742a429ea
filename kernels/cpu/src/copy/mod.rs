//! Copies between layouts and dtypes.
//!
//! The target is written in its memory order, a run at a time. If the source's innermost dimension is another one,
//! the copy is a `transpose`, or where that dimension is very short, a `weave`. A change of dtype goes through tiles of
//! a wide type.

mod transpose;
mod weave;

use bytemuck::{Pod, cast_slice_mut};

use self::transpose::{BLOCK, transpose};
use crate::element::{with_bits, with_wide};
use crate::iterate::{Reader, TILE, Walk, copy_runs, narrower};
use crate::simd::dispatch;
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, Buffer, DType, Element, Layout, Result, Span, Wide};

/// Copying is the cheapest work, so it takes more elements than usual to repay a task.
const PER_TASK: usize = 2 * GRAIN;

/// A dense copy of `x` as `dtype`, with its dimensions nested in `order`, outermost first.
pub fn copy(x: &Array, dtype: DType, order: &[usize]) -> Result<Array> {
    let mut out = Array::allocate(dtype, Layout::ordered(x.shape(), order), false)?;
    if dtype == x.dtype {
        let whole = out.layout.clone();
        write(out.bytes_mut(), &whole, x);
    } else {
        // Values go straight to a dtype that is its own wide type, and to any other by way of their own.
        let through = if with_wide!(dtype, W => W::DTYPE == dtype) { dtype } else { x.dtype };
        with_wide!(through, W => convert::<W>(x, &x.layout.permute(order), &mut out))?;
    }
    Ok(out)
}

/// Joins arrays of one dtype along `dim`. The result has the memory order of the largest.
pub fn concat(parts: &[&Array], dim: usize) -> Result<Array> {
    /// Parts interleave if each has fewer neighbouring elements than this, on average.
    const SHORT_RUN: usize = 256;
    /// The fewest elements of a band for each part, to repay setting up the part's copy.
    const BAND_PER_PART: usize = 512;

    let model = parts.iter().rev().max_by_key(|part| part.numel()).expect("at least one part");
    let mut shape = model.layout.shape.clone();
    shape[dim] = parts.iter().map(|part| part.shape()[dim]).sum();
    let order = model.layout.order();
    let mut out = Array::allocate(model.dtype, Layout::ordered(&shape, &order), false)?;
    let layout = out.layout.clone();
    if weave::stack(&mut out, parts, dim).is_some() {
        return Ok(out);
    }
    // Parts that interleave in memory are written a band of the result at a time, while that is in the cache.
    let outer = order.iter().copied().find(|&other| other == dim || shape[other] > 1).unwrap_or(dim);
    let step = layout.strides[outer];
    let size = model.dtype.size();
    let banded = outer != dim && step < SHORT_RUN * parts.len();
    let band = if banded { (GRAIN.max(BAND_PER_PART * parts.len()) / step).max(1) * step * size } else { usize::MAX };
    threads::for_chunks(out.bytes_mut(), band, |index, bytes| {
        let mut start = 0;
        for part in parts {
            let mut region = layout.clone().narrow(dim, Span::new(start, part.shape()[dim]));
            let mut source = (*part).clone();
            if banded {
                let rows = Span::new(index * band / size / step, bytes.len() / size / step);
                region.shape[outer] = rows.len;
                source.layout = source.layout.narrow(outer, rows);
            }
            write(bytes, &region, &source);
            start += part.shape()[dim];
        }
    });
    Ok(out)
}

/// Overwrites a slice of `target` with `source`, which has the slice's shape and the target's dtype.
pub fn assign(target: &mut Array, spans: &[Span], source: &Array) -> Result<()> {
    target.make_writable()?;
    let region = Layout { offset: 0, ..target.layout.clone() }.slice(spans);
    write(target.bytes_mut(), &region, source);
    Ok(())
}

/// Writes `source` to `region`, which is a slice of a dense layout of `target`.
fn write(target: &mut [u8], region: &Layout, source: &Array) {
    if region.numel() > 0 {
        let order = region.order();
        let to = region.permute(&order);
        let from = source.layout.permute(&order);
        let target = &mut target[region.offset * source.dtype.size()..];
        if weave::rearrange(target, &to, source, &from).is_none() {
            with_bits!(source.dtype, T => move_elements::<T>(cast_slice_mut(target), &to, source.data(), &from));
        }
    }
}

/// `to` must not visit an element twice.
fn move_elements<T: Pod + Send + Sync>(target: &mut [T], to: &Layout, source: &[T], from: &Layout) {
    /// Shorter runs would leave most of a transposed square empty.
    const SHORTEST_TRANSPOSED: usize = BLOCK / 4;

    let walk = Walk::new(&to.shape, [&to.strides, &from.strides]);
    let [to_step, from_step] = walk.strides;
    let across = (0..from.rank()).find(|&dim| from.strides[dim] == 1 && from.shape[dim] > 1);
    // Elements of four bytes are moved as the matrices of `f32` are, whose narrow ones have a loop of their own.
    let is_long_enough = walk.run >= SHORTEST_TRANSPOSED || size_of::<T>() == size_of::<f32>();
    if let Some(across) = across.filter(|_| to_step == 1 && from_step > 1 && is_long_enough) {
        return transpose(target, to, source, from, across);
    }
    let target = Disjoint::new(target);
    let count = walk.numel();
    threads::for_each(count.div_ceil(PER_TASK), |piece| {
        let positions = piece * PER_TASK..count.min((piece + 1) * PER_TASK);
        if walk.strides == [1, 1] {
            let steps = walk.steps();
            return walk.visit_blocks(positions, &mut |[to, from], [runs, len]| {
                // SAFETY: the target is walked in memory order, so no other task has an element between these.
                let target = unsafe { target.slice(to, (runs - 1) * steps[0] + len) };
                copy_runs(target, &source[from..], steps, [runs, len]);
            });
        }
        walk.for_runs(
            positions,
            #[inline(always)]
            |[to, from], len| {
                // SAFETY: the target is walked in memory order, so its runs do not interleave.
                let run = unsafe { target.slice(to, (len - 1) * to_step + 1) };
                match walk.strides {
                    [1, 0] => dispatch!(_S => run.fill(source[from])),
                    _ => {
                        let to = run.as_mut_ptr();
                        let from = source[from..=from + (len - 1) * from_step].as_ptr();
                        // SAFETY: both slices end with the last element.
                        (0..len).for_each(|i| unsafe { *to.add(i * to_step) = *from.add(i * from_step) });
                    }
                }
            },
        );
    });
}

/// Fills the fresh array `out`, in memory order, with `x` read through `layout`.
fn convert<W: Wide>(x: &Array, layout: &Layout, out: &mut Array) -> Result<()> {
    let reader = Reader::<W>::new(x, layout);
    let narrow = narrower::<W>(out.dtype);
    let size = out.dtype.size();
    if out.dtype == W::DTYPE {
        threads::for_chunks(out.data_mut(), GRAIN, |piece, values| reader.fill(piece * GRAIN, values));
        return Ok(());
    }
    threads::try_for_chunks(out.bytes_mut(), GRAIN * size, |piece, bytes| {
        if let Some(values) = reader.borrow(piece * GRAIN, bytes.len() / size) {
            narrow(values, bytes);
            return Ok(());
        }
        let mut tile = Buffer::scratch::<W>(TILE)?;
        for (index, bytes) in bytes.chunks_mut(TILE * size).enumerate() {
            narrow(reader.read(piece * GRAIN + index * TILE, &mut tile.as_mut_slice()[..bytes.len() / size]), bytes);
        }
        Ok(())
    })
}
