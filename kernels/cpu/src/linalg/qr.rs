//! The QR factorization by Householder reflectors: `q = h₀ h₁ ..` with `hⱼ = 1 - tauⱼ vⱼ vⱼᴴ`. The vector `vⱼ` is 0
//! above row `j` and 1 in it, and the rest lies below the diagonal of `r`, which is real.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::columns::{LEAF, Sweep, blocks, conj, copy_rows, divide, for_groups, inner, subtract, transposed};
use super::{Stack, with_field};
use crate::matmul::{Matrix, add_product, product};
use crate::{Array, Buffer, DType, Result, Wide};

/// The reflectors that are applied at once. Their Gram matrix and its use cost in proportion to the square of this, so
/// it is smaller than in the other factorizations.
const BLOCK: usize = 32;
/// Fewer elements than this do not repay copying the reflectors and computing their Gram matrix.
const FEWEST_BLOCKED: usize = 8 * LEAF * LEAF;

/// `r` with the reflectors below its diagonal, and `tau`.
pub fn geqrf(a: &Array) -> Result<[Array; 2]> {
    let [packed, tau] = with_field!(a.dtype, T => reflectors::<T>(a))?;
    Ok([packed.cast(a.dtype)?, tau.cast(a.dtype)?])
}

/// `q` and `r`. The first is square if `complete`, and otherwise has no more columns than `a`.
pub fn qr(a: &Array, complete: bool) -> Result<[Array; 2]> {
    let [q, r] = with_field!(a.dtype, T => explicit::<T>(a, complete))?;
    Ok([q.cast(a.dtype)?, r.cast(a.dtype)?])
}

fn reflectors<T: Wide>(a: &Array) -> Result<[Array; 2]> {
    let stack = Stack::of(a);
    let mut packed = stack.copy(a, T::DTYPE)?;
    let mut tau = stack.vectors(T::DTYPE, stack.side())?;
    stack.for_each([&mut packed, &mut tau], &|[a, tau]| {
        let mut qr = Qr { rows: stack.rows, tau: cast_slice_mut::<u8, T>(tau) };
        qr.run(cast_slice_mut(a), stack.rows, 0..stack.side())
    })?;
    Ok([packed, tau])
}

fn explicit<T: Wide>(a: &Array, complete: bool) -> Result<[Array; 2]> {
    let stack = Stack::of(a);
    let rows = stack.rows;
    let inner = if complete { stack.rows } else { stack.side() };
    let [mut packed, mut tau] = reflectors::<T>(a)?;
    let mut q = stack.matrices(T::DTYPE, rows, inner)?;
    let mut r = stack.matrices(T::DTYPE, inner, stack.cols)?;
    stack.for_each([&mut packed, &mut tau, &mut q, &mut r], &|bytes| {
        let [packed, tau, q, r] = bytes.map(cast_slice_mut::<u8, T>);
        for (j, (to, from)) in r.chunks_mut(inner).zip(packed.chunks(rows)).enumerate() {
            let len = inner.min(j + 1);
            to[..len].copy_from_slice(&from[..len]);
        }
        (0..inner).for_each(|j| q[j * rows + j] = T::one());
        // Going backwards, a reflector meets only columns from its own on.
        blocks(0..tau.len(), BLOCK).rev().try_for_each(|columns| {
            let panel = &packed[columns.start * rows..columns.end * rows];
            Reflectors { panel, rows, first: columns.start, tau: &tau[columns.clone()], adjoint: false }
                .apply(&mut q[columns.start * rows..])
        })
    })?;
    Ok([q, r])
}

struct Qr<'a, T> {
    rows: usize,
    tau: &'a mut [T],
}

impl<T: Wide> Sweep<T> for Qr<'_, T> {
    const BLOCK: usize = BLOCK;

    fn leaf(&mut self, a: &mut [T], columns: Range<usize>) -> Result<()> {
        for j in columns {
            let (column, later) = a[j * self.rows..].split_at_mut(self.rows);
            self.tau[j] = make_reflector(&mut column[j..]);
            self.apply(column, j..j + 1, later)?;
        }
        Ok(())
    }

    fn apply(&self, panel: &[T], columns: Range<usize>, rest: &mut [T]) -> Result<()> {
        Reflectors { panel, rows: self.rows, first: columns.start, tau: &self.tau[columns], adjoint: true }.apply(rest)
    }
}

/// Overwrites `x` with its signed length and the reflector whose adjoint takes it there, and returns `tau`.
fn make_reflector<T: Wide>(x: &mut [T]) -> T {
    /// It makes the smallest subnormal number of either precision a normal one, with digits to spare.
    const MAGNIFICATION: f64 = (1u128 << 100) as f64;

    let head = x[0].to_complex();
    let tail = length(&x[1..]);
    if tail == 0.0 && head.im == 0.0 {
        return T::zero();
    }
    // Reflecting away from the head avoids cancellation.
    let image = -head.norm().hypot(tail).copysign(head.re);
    // A subnormal length has too few digits for an orthogonal reflector. The columns of a matrix of low rank get there,
    // as each is the rounding error of the one before.
    let least_normal = if T::DTYPE == DType::F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
    if image.abs() < least_normal {
        x.iter_mut().for_each(|x| *x *= T::narrow(MAGNIFICATION));
        let tau = make_reflector(x);
        x[0] = T::narrow(image);
        return tau;
    }
    x[0] = T::narrow(image);
    divide(&mut x[1..], T::narrow(head - image));
    T::narrow((image - head) / image)
}

/// The Euclidean norm, even where the squares overflow or underflow.
fn length<T: Wide>(x: &[T]) -> f64 {
    let square = inner(x, x).to_double();
    if (1e-30..1e30).contains(&square) {
        return square.sqrt();
    }
    x.iter().fold(0.0, |length, x| x.to_complex().norm().hypot(length))
}

/// The product of the reflectors from `first` on whose columns are `panel`, or its adjoint.
struct Reflectors<'a, T> {
    panel: &'a [T],
    rows: usize,
    first: usize,
    tau: &'a [T],
    adjoint: bool,
}

impl<T: Wide> Reflectors<'_, T> {
    /// Each reflector's position and factor, in the order in which they act.
    fn steps(&self) -> impl Iterator<Item = (usize, T)> {
        let last = self.tau.len() - 1;
        (0..=last).map(move |i| if self.adjoint { (i, conj(self.tau[i])) } else { (last - i, self.tau[last - i]) })
    }

    /// Multiplies `a` from the left.
    fn apply(&self, a: &mut [T]) -> Result<()> {
        if self.tau.len() >= LEAF && a.len() >= FEWEST_BLOCKED {
            return self.apply_blocked(a);
        }
        for column in a.chunks_mut(self.rows) {
            for (i, tau) in self.steps() {
                let j = self.first + i;
                let v = &self.panel[i * self.rows..][j + 1..self.rows];
                let weight = tau * (column[j] + inner(v, &column[j + 1..]));
                column[j] -= weight;
                subtract(&mut column[j + 1..], weight, v);
            }
        }
        Ok(())
    }

    /// One product projects the columns on all vectors. The Gram matrix of the vectors says how each reflector changes
    /// the projections on the others, and a second product then subtracts them all.
    fn apply_blocked(&self, a: &mut [T]) -> Result<()> {
        let rows = self.rows;
        let count = self.tau.len();
        let len = self.rows - self.first;
        let mut vectors = copy_rows(self.panel, rows, self.first..rows, |x| x)?;
        for (i, v) in vectors.as_mut_slice().chunks_mut(len).enumerate() {
            v[..i].fill(T::zero());
            v[i] = T::one();
        }
        let conjugates = copy_rows::<T>(vectors.as_slice(), len, 0..len, conj)?;
        let vectors = Matrix::dense(vectors.as_slice(), count, len);
        let conjugates = Matrix::dense(conjugates.as_slice(), count, len).t();
        let gram = &mut [T::zero(); BLOCK * BLOCK][..count * count];
        product(gram, count, vectors, conjugates);
        for_groups(a, rows, 2 * count * len, &|_, group| {
            let width = group.len() / rows;
            let mut weights = Buffer::scratch::<T>(width * count)?;
            product(weights.as_mut_slice(), count, transposed(group, rows, self.first..rows), conjugates);
            for weights in weights.as_mut_slice::<T>().chunks_mut(count) {
                for (i, tau) in self.steps() {
                    let weight = tau * weights[i];
                    let later = if self.adjoint { i + 1..count } else { 0..i };
                    subtract(&mut weights[later.clone()], weight, &gram[i * count..][later]);
                    weights[i] = T::zero() - weight;
                }
            }
            let weights = Matrix::dense(weights.as_slice(), width, count);
            add_product(&mut group[self.first..], rows, T::one(), weights, vectors);
            Ok(())
        })
    }
}
