//! Adam and AdamW: one pass over each parameter, and one parallel loop over all of them.

use tapegrad_core::ops::adam::{AdamKernels, Coefficients};

use crate::simd::{Simd, dispatch};
use crate::threads::{self, GRAIN};
use crate::{Array, Buffer, Cpu, DType, Real, Result, copy};

type Update<'a> = tapegrad_core::ops::adam::Update<'a, Array>;

impl AdamKernels<Buffer> for Cpu {
    fn adam(self, updates: &mut [Update<'_>], condition: Option<&Array>) -> Result<()> {
        if condition.is_some_and(|condition| condition.bytes()[0] == 0) {
            return Ok(());
        }
        run::<f32>(updates)?;
        if updates.iter().any(|update| update.grad.dtype == DType::F64) {
            run::<f64>(updates)?;
        }
        updates
            .iter_mut()
            .filter(|update| matches!(update.grad.dtype, DType::F16 | DType::BF16))
            .try_for_each(update_half)
    }
}

/// Applies those of the updates whose dtype is `T`.
fn run<T: Real>(updates: &mut [Update<'_>]) -> Result<()> {
    let mut rearranged = Vec::new();
    for (index, update) in updates.iter_mut().enumerate().filter(|(_, update)| update.grad.dtype == T::DTYPE) {
        if !is_aligned(update) {
            rearranged.push((index, align(update)?));
        }
    }
    let mut rearranged = rearranged.iter().peekable();
    let mut pieces = Vec::with_capacity(updates.len());
    let mut total = 0;
    for (index, update) in updates.iter_mut().enumerate().filter(|(_, update)| update.grad.dtype == T::DTYPE) {
        let grad = rearranged.next_if(|(owner, _)| *owner == index).map_or(update.grad, |(_, grad)| grad);
        let mut piece = Piece {
            state: Default::default(),
            grad: &grad.data::<T>()[..grad.numel()],
            coefficients: &update.coefficients,
            place: [0, grad.numel()],
        };
        total += piece.grad.len();
        for (values, array) in piece.state.iter_mut().zip(&mut update.state) {
            *values = array.data_mut();
        }
        while piece.grad.len() > GRAIN {
            pieces.push(piece.split_off_first());
        }
        pieces.push(piece);
    }
    if total <= GRAIN {
        pieces.iter_mut().for_each(Piece::update);
    } else {
        threads::for_chunks(&mut by_thread(pieces), 1, |_, piece| piece[0].update());
    }
    Ok(())
}

/// Orders the pieces so that each thread gets the same part of every parameter. A product gives it that part too, so the
/// weights need not travel between the cores' caches at each step.
fn by_thread<T>(pieces: Vec<Piece<'_, T>>) -> Vec<Piece<'_, T>> {
    let count = threads::count();
    let mut shares: Vec<_> = (0..count).map(|_| Vec::new()).collect();
    for piece in pieces {
        let [start, whole] = piece.place;
        shares[(start + piece.grad.len() / 2) / whole.div_ceil(count).max(1)].push(piece);
    }
    shares.into_iter().flatten().collect()
}

/// Whether the state is writable, and lies densely just as the gradient does.
#[inline]
fn is_aligned(Update { state, grad, .. }: &mut Update<'_>) -> bool {
    let strides = &grad.layout.strides;
    grad.layout.is_dense() && state.iter_mut().all(|array| array.is_unshared() && array.layout.strides == *strides)
}

/// Makes the state writable, and dense in the parameter's order. Returns the gradient in that order.
fn align(Update { state, grad, .. }: &mut Update<'_>) -> Result<Array> {
    let order = state[0].layout.order();
    for array in state {
        if !(array.is_unshared() && array.layout.is_ordered(&order)) {
            **array = copy::copy(array, grad.dtype, &order)?;
        }
    }
    grad.arranged(grad.dtype, &order)
}

/// Updates half-precision arrays through `f32` copies, so that each value is rounded once. Those that are `f32` already
/// are updated where they lie.
fn update_half(update: &mut Update<'_>) -> Result<()> {
    let widen = |array: &Array| (array.dtype != DType::F32).then(|| array.cast(DType::F32)).transpose();
    let mut copies = update.state.iter().map(|array| widen(array)).collect::<Result<Vec<_>>>()?;
    let state = update.state.iter_mut().zip(&mut copies).map(|(array, copy)| copy.as_mut().unwrap_or(array)).collect();
    run::<f32>(&mut [Update { state, grad: &update.grad.cast(DType::F32)?, coefficients: update.coefficients }])?;
    for (array, copy) in update.state.iter_mut().zip(copies) {
        if let Some(copy) = copy {
            **array = copy.cast(array.dtype)?;
        }
    }
    Ok(())
}

/// Neighbouring elements of one parameter, as many as `grad` has.
struct Piece<'a, T> {
    state: [&'a mut [T]; 4],
    grad: &'a [T],
    coefficients: &'a Coefficients,
    /// Where they start, and how many the parameter has.
    place: [usize; 2],
}

impl<T: Real> Piece<'_, T> {
    /// Takes off the first [`GRAIN`] elements.
    fn split_off_first(&mut self) -> Self {
        let state = self.state.each_mut().map(|rest| rest.split_off_mut(..GRAIN).unwrap_or_default());
        let first = Self { state, grad: self.grad.split_off(..GRAIN).unwrap_or_default(), ..*self };
        self.place[0] += GRAIN;
        first
    }

    fn update(&mut self) {
        let [param, m, v, largest] = &mut self.state;
        if largest.is_empty() {
            dispatch!(S => step::<S, T, false>(self.coefficients, self.grad, param, m, v, largest));
        } else {
            dispatch!(S => step::<S, T, true>(self.coefficients, self.grad, param, m, v, largest));
        }
    }
}

/// The magnitude below which moments, and squares of gradients, are taken as zero.
///
/// The moments of a parameter that gets no gradient decay into the subnormals and stay there, where arithmetic is many
/// times slower. So they are flushed, unless `eps` is so small that they still count beside it.
fn flush_threshold<T: Real>(c: &Coefficients) -> T {
    let least_normal = T::min_positive_value();
    // Each step adds 1 - β₂ of a square to `v`, so the flush can keep a steady gradient of this size out of it.
    let largest_lost = (least_normal / T::of(1.0 - c.betas[1])).sqrt();
    if largest_lost <= T::of(c.eps) * T::epsilon() { least_normal } else { T::zero() }
}

#[inline(always)]
fn step<S: Simd, T: Real, const AMSGRAD: bool>(
    c: &Coefficients,
    grad: &[T],
    param: &mut [T],
    m: &mut [T],
    v: &mut [T],
    largest: &mut [T],
) {
    let [grad_scale, decay, shrink, step_size, root_scale, eps] =
        [c.grad_scale, c.coupled_decay, c.shrink, c.step_size, c.root_scale, c.eps].map(T::of);
    let [beta1, beta2] = c.betas.map(T::of);
    let [one_minus_beta1, one_minus_beta2] = c.betas.map(|beta| T::of(1.0 - beta));
    let tiny = flush_threshold::<T>(c);
    let tiny_root = tiny.sqrt();
    let flush = |value: T, below: T| if value.abs() < below { T::zero() } else { value };
    let len = grad.len();
    let param = &mut param[..len];
    let m = &mut m[..len];
    let v = &mut v[..len];
    let largest = if AMSGRAD { &mut largest[..len] } else { largest };
    for i in 0..len {
        let g = S::mul_add(grad[i], grad_scale, if c.coupled_decay == 0.0 { T::zero() } else { decay * param[i] });
        let squared = flush(g, tiny_root) * flush(g, tiny_root);
        m[i] = flush(S::mul_add(m[i], beta1, g * one_minus_beta1), tiny);
        let mean_square = S::mul_add(squared, one_minus_beta2, v[i] * beta2);
        v[i] = if mean_square < tiny { T::zero() } else { mean_square };
        let mut second = v[i];
        if AMSGRAD {
            second = if largest[i] > second { largest[i] } else { second };
            largest[i] = second;
        }
        param[i] = S::mul_add(m[i] / S::mul_add(second.sqrt(), root_scale, eps), -step_size, param[i] * shrink);
    }
}
