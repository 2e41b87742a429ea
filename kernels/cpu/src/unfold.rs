//! The backward pass of `unfold`, whose forward pass is a view.

use std::ops::Range;

use tapegrad_core::ops::unfold::UnfoldKernels;

use crate::combine::Number;
use crate::element::with_wide;
use crate::iterate::Walk;
use crate::simd::dispatch;
use crate::threads::{self, GRAIN};
use crate::{Array, Buffer, Cpu, Element, Layout, Result, Sizes};

/// Below this many elements, a loop is too short to be the innermost.
const SHORT: usize = 8;

impl UnfoldKernels<Buffer> for Cpu {
    /// Each task owns some results and gathers the windows that cover them, always from first to last. `grad` is read
    /// where it lies, even if it is broadcast.
    fn unfold_backward(self, grad: &Array, dim: usize, len: usize, step: usize) -> Result<Array> {
        let last = grad.layout.rank() - 1;
        let mut shape = Sizes::from_slice(&grad.shape()[..last]);
        shape[dim] = len;
        let order: Sizes = grad.layout.order().into_iter().filter(|&dim| dim != last).collect();
        let wide = with_wide!(grad.dtype, T => T::DTYPE);
        let mut out = Array::allocate(wide, Layout::ordered(&shape, &order), grad.numel() == 0)?;
        if grad.numel() > 0 {
            let place = order.iter().position(|&other| other == dim).expect("an order names every dimension");
            let walk = |array: &Array, dims: &[usize]| {
                let layout = array.layout.permute(dims);
                Walk::new(&layout.shape, [&layout.strides])
            };
            let mut source = grad.cast(wide)?;
            if !walk(&source, &order[place + 1..]).is_flat() {
                source = source.arranged(wide, &[&order[..=place], &[last], &order[place + 1..]].concat())?;
            }
            let outer = walk(&source, &order[..place]);
            let inner = walk(&source, &order[place + 1..]);
            let along = |dim: usize| Run { len: source.shape()[dim], stride: source.layout.strides[dim] };
            let inner = Run { len: inner.run, stride: inner.strides[0] };
            let line = Line { len, step: step.min(len), windows: along(dim), window: along(last), inner };
            with_wide!(wide, T => line.sum_all::<T>(source.data(), &outer, out.data_mut()));
        }
        out.cast(grad.dtype)
    }
}

#[derive(Clone, Copy)]
struct Run {
    len: usize,
    stride: usize,
}

/// How one `[len, inner]` block of the result is made from a `[windows, window, inner]` block of the gradient.
struct Line {
    len: usize,
    step: usize,
    windows: Run,
    window: Run,
    inner: Run,
}

impl Line {
    fn sum_all<T: Number>(&self, grad: &[T], outer: &Walk<1>, out: &mut [T]) {
        let rows = GRAIN.div_ceil(self.inner.len);
        threads::for_chunks(out, rows * self.inner.len, |piece, mut out| {
            out.fill(T::zero());
            let first = piece * rows;
            let end = piece * rows + out.len() / self.inner.len;
            let mut start = first % self.len;
            outer.for_runs(first / self.len..end.div_ceil(self.len), |[offset], count| {
                for line in 0..count {
                    let positions = start..self.len.min(start + out.len() / self.inner.len);
                    let target = out.split_off_mut(..positions.len() * self.inner.len).unwrap_or_default();
                    dispatch!(S => self.sum(&grad[offset + line * outer.strides[0]..], positions.clone(), target));
                    start = 0;
                }
            });
        });
    }

    /// Adds to `out`, which holds `positions`, all that the windows have for them.
    #[inline(always)]
    fn sum<T: Number>(&self, grad: &[T], positions: Range<usize>, out: &mut [T]) {
        let &Self { step, windows, window, inner, .. } = self;
        let Range { start, end } = positions;
        // The windows whose element `k` is at or past a position.
        let reaching = |position: usize, k: usize| position.saturating_sub(k).div_ceil(step).min(windows.len);
        let covering = reaching(start, window.len - 1)..reaching(end, 0);
        let along_windows = window.len < SHORT || windows.stride < window.stride;
        if inner.len == 1 && along_windows && covering.len() >= SHORT {
            for k in (0..window.len).rev() {
                let first = reaching(start, k);
                let end = reaching(end, k);
                if first < end {
                    let from = &grad[first * windows.stride + k * window.stride..];
                    add(&mut out[first * step + k - start..], step, from, Run { len: end - first, ..windows });
                }
            }
            return;
        }
        for index in covering {
            let first = start.saturating_sub(index * step);
            let len = window.len.min(end - index * step);
            let from = &grad[index * windows.stride + first * window.stride..];
            let to = &mut out[(index * step + first - start) * inner.len..];
            if inner.len == 1 {
                add(to, 1, from, Run { len: len - first, ..window });
            } else {
                for k in 0..len - first {
                    add(&mut to[k * inner.len..], 1, &from[k * window.stride..], inner);
                }
            }
        }
    }
}

/// Adds the elements `run` of `from` to every `step`th of `to`.
#[inline(always)]
fn add<T: Number>(to: &mut [T], step: usize, from: &[T], run: Run) {
    if (step, run.stride) == (1, 1) {
        to[..run.len].iter_mut().zip(&from[..run.len]).for_each(|(to, &from)| *to = to.plus(from));
    } else {
        (0..run.len).for_each(|i| to[i * step] = to[i * step].plus(from[i * run.stride]));
    }
}
