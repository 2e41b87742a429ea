//! The positions of extremes, and of the elements that are not zero.

use std::hint::select_unpredictable;

use tapegrad_core::ops::reduce::Op;
use tapegrad_core::ops::search::SearchKernels;

use crate::combine::{Combine, Number};
use crate::element::with_wide;
use crate::matmul::Pieces;
use crate::simd::dispatch;
use crate::threads::{self, Disjoint, GRAIN};
use crate::vectors::fetch;
use crate::{Array, Bool, Buffer, Cpu, DType, Layout, Result, lanes};

/// The neighbouring columns that are searched together. Their extremes and positions stay in registers.
const COLUMNS: usize = 32;

impl SearchKernels<Buffer> for Cpu {
    fn arg_extreme(self, x: &Array, dim: usize, largest: bool) -> Result<Array> {
        let order = x.layout.order();
        let inner = order.iter().rev().take_while(|&&other| other != dim).map(|&other| x.shape()[other]).product();
        let is_single_precision = x.dtype.is_floating_point() && x.dtype != DType::F64;
        if is_single_precision && inner >= COLUMNS && x.numel() > 0 && u32::try_from(x.shape()[dim]).is_ok() {
            return down_columns(&x.arranged(DType::F32, &order)?, dim, inner, largest);
        }
        with_wide!(x.dtype, W => arg_extreme_as::<W>(x, dim, if largest { Op::Max } else { Op::Min }))
    }

    fn nonzero(self, x: &Array) -> Result<Array> {
        let mask = x.cast(DType::Bool)?.contiguous()?;
        let flags = &mask.data::<Bool>()[..mask.numel()];
        let count = flags.iter().filter(|flag| flag.0 != 0).count();
        let mut out = Array::empty(DType::I64, &[count])?;
        let positions = &mut out.data_mut::<i64>()[..count];
        let mut found = 0;
        for (position, flag) in flags.iter().enumerate() {
            // Writing always, and moving on only after a hit, leaves no branch on the data to mispredict.
            let Some(slot) = positions.get_mut(found) else { break };
            *slot = position as i64;
            found += usize::from(flag.0 != 0);
        }
        Ok(out)
    }
}

/// Searches a dense `[outer, len, inner]` where it lies. Putting each lane's elements side by side would take longer.
fn down_columns(x: &Array, dim: usize, inner: usize, largest: bool) -> Result<Array> {
    let mut shape = x.layout.shape.clone();
    let len = std::mem::replace(&mut shape[dim], 1);
    let mut out = Array::allocate(DType::I64, Layout::ordered(&shape, &x.layout.order()), false)?;
    let sign = if largest { 1.0 } else { -1.0 };
    let blocks_per_row = inner.div_ceil(COLUMNS);
    let blocks = Pieces::new(out.numel() / inner * blocks_per_row, GRAIN.div_ceil(len * COLUMNS), 1);
    let results = Disjoint::new(out.data_mut::<i64>());
    threads::for_each(blocks.count, |task| {
        for block in blocks.get(task) {
            let outer = block / blocks_per_row;
            let own = block % blocks_per_row * COLUMNS;
            // The last block goes back over columns of the one before, and leaves their results to it.
            let first = own.min(inner - COLUMNS);
            let columns = &x.data()[outer * len * inner + first..];
            let positions = dispatch!(_S => first_maxima(columns, len as u32, inner, sign));
            // SAFETY: each block has its own results.
            let results = unsafe { results.slice(outer * inner + own, first + COLUMNS - own) };
            results.iter_mut().zip(&positions[own - first..]).for_each(|(result, &at)| *result = at.into());
        }
    });
    Ok(out)
}

/// For each column, the first row at which `sign` times its value is NaN, or else largest.
#[inline(always)]
fn first_maxima(columns: &[f32], rows: u32, step: usize, sign: f32) -> [u32; COLUMNS] {
    /// Rows lie far apart, so the processor does not foresee them.
    const ROWS_AHEAD: usize = 16;

    let mut best = [f32::NEG_INFINITY; COLUMNS];
    let mut positions = [0; COLUMNS];
    for row in 0..rows {
        let values = &columns[row as usize * step..][..COLUMNS];
        fetch(values.as_ptr().wrapping_add(ROWS_AHEAD * step), COLUMNS);
        for column in 0..COLUMNS {
            let value = sign * values[column];
            let wins = ((value > best[column]) | value.is_nan()) & !best[column].is_nan();
            best[column] = select_unpredictable(wins, value, best[column]);
            positions[column] = select_unpredictable(wins, row, positions[column]);
        }
    }
    positions
}

fn arg_extreme_as<W: Number>(x: &Array, dim: usize, op: Op) -> Result<Array> {
    // Extremes vectorise, and positions do not: so find the best block first, and search only that.
    // A longer block would make the first step quicker and the second slower.
    const BLOCK: usize = 256;
    let len = x.shape()[dim];
    lanes::map::<W, i64>(x, dim, 1, |lanes, results| {
        for (lane, result) in lanes.chunks(len).zip(results) {
            let mut best = lane[0];
            let mut start = 0;
            for (block, values) in lane.chunks(BLOCK).enumerate() {
                let mut extreme = [best];
                op.fold_rows(&mut extreme, values, BLOCK);
                if !best.is_unordered() && op.apply(best, extreme[0]) != best {
                    best = extreme[0];
                    start = block * BLOCK;
                }
            }
            let within = lane[start..].iter().take_while(|&&value| value != best && !value.is_unordered()).count();
            *result = (start + within) as i64;
        }
        Ok(())
    })
}
