//! Products of `bf16` on processors that multiply two pairs of them, and add both to an `f32`, in one instruction.
//!
//! Two neighbouring terms of a sum fill the bits of one `f32`. With both factors in that form, the product has half the
//! terms, and is packed, blocked and threaded as any other of `f32`. Only the micro-kernel's instruction differs.

use crate::iterate::Walk;
use crate::simd::dispatch;
use crate::threads::{self, GRAIN};
use crate::{Array, DType, Layout, Result, Span, copy};

/// Whether products of this dtype are taken in pairs.
pub(crate) fn applies(dtype: DType) -> bool {
    dtype == DType::BF16 && crate::simd::has_pair_products()
}

/// `x` with neighbours along `dim` joined into one element each. A last one that has no partner gets a zero.
pub(crate) fn paired(x: &Array, dim: usize) -> Result<Array> {
    let mut shape = x.layout.shape.clone();
    let len = x.shape()[dim];
    if len % 2 == 1 {
        shape[dim] = 1;
        return paired(&copy::concat(&[x, &Array::zeros(x.dtype, &shape)?], dim)?, dim);
    }
    let firsts = x.layout.clone().narrow(dim, Span { start: 0, len: len / 2, step: 2 });
    let steps = firsts.strides.iter().zip(&firsts.shape).filter(|&(_, &size)| size > 1).map(|(&step, _)| step);
    let aligned = x.buffer.as_slice::<u16>().as_ptr().cast::<u32>().is_aligned();
    // Neighbours that already fill an aligned 32-bit word need only a new view.
    if x.layout.strides[dim] == 1 && aligned && steps.chain([firsts.offset]).all(|step| step % 2 == 0) {
        let strides = firsts.strides.iter().map(|step| step / 2).collect();
        return Ok(Array { dtype: DType::F32, ..x.view(Layout { strides, offset: firsts.offset / 2, ..firsts }) });
    }
    let order = x.layout.order();
    let mut out = Array::allocate(DType::F32, Layout::ordered(&firsts.shape, &order), false)?;
    let firsts = firsts.permute(&order);
    let partner_step = x.layout.strides[dim];
    let halves = x.data::<u16>();
    let walk = Walk::new(&firsts.shape, [&firsts.strides]);
    let join = |a: u16, b: u16| u32::from(a) | u32::from(b) << 16;
    threads::for_chunks(out.data_mut::<u32>(), GRAIN, |piece, mut out| {
        dispatch!(_S => walk.for_runs(piece * GRAIN..piece * GRAIN + out.len(), #[inline(always)] |[at], len| {
            let run = out.split_off_mut(..len).unwrap_or_default();
            let first = &halves[at..];
            let second = &halves[at + partner_step..];
            match walk.strides {
                [1] => run.iter_mut().zip(first).zip(second).for_each(|((to, &a), &b)| *to = join(a, b)),
                [step] => run.iter_mut().enumerate().for_each(|(i, to)| *to = join(first[i * step], second[i * step])),
            }
        }));
    });
    Ok(out)
}
