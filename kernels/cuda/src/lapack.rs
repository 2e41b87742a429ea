//! Describes decompositions in the terms of LAPACK, which are those of cuSOLVER and of cuBLAS's batched routines.

use tapegrad_core::{DType, Result};

use crate::blas::FEW;
use crate::context::Address;
use crate::matmul::last_two;
use crate::{Array, OnDevice};

/// The longest side that the batched Jacobi methods take.
const JACOBI_SIDE: usize = 32;

/// A routine, and its operands beside the `m` by `n` matrix `a`, which it overwrites. `k` is the shorter side.
#[derive(Clone, Copy)]
pub(crate) enum Routine<T> {
    /// The Cholesky factor in the lower triangle, and anything in the upper.
    Potrf,
    /// The packed LU factors, and `k` pivots of i32. Without room for those, rows stay in place.
    Getrf { pivots: Option<T> },
    /// The packed QR factors, and the `k` factors of their reflectors.
    Geqrf { tau: T },
    /// The first `n` columns of the product of the `reflectors` that are in `a` and `tau`.
    Orgqr { tau: T, reflectors: i32 },
    /// The ascending real eigenvalues, from the lower triangle. With `vectors`, `a` becomes the eigenvectors.
    Syev { values: T, vectors: bool },
    /// The descending real `s`, and with `vectors` the factors: square, or of `k` columns if `thin`. They need their
    /// room even without `vectors`, and a batched call is never `thin`.
    Gesvd { s: T, u: T, v: T, vectors: bool, thin: bool },
}

/// The arguments of one routine. Matrices are dense and column-major, and no size is zero.
pub(crate) struct Call {
    pub(crate) routine: Routine<Address>,
    /// f32, f64 or complex128.
    pub(crate) dtype: DType,
    pub(crate) a: Address,
    pub(crate) m: i32,
    pub(crate) n: i32,
    /// An i32 for each matrix, which is set unless the routine succeeds on it.
    pub(crate) info: Address,
    /// The number of matrices in a batched call. Their operands follow one another, except that `Potrf`, `Getrf` and
    /// `Geqrf` then take `a` and `tau` as tables of addresses.
    pub(crate) count: Option<i32>,
}

impl Routine<Array> {
    /// Whether all matrices of `a` go into one call.
    fn is_batched(&self, a: &Array) -> bool {
        let [m, n] = last_two(a);
        match self {
            Self::Potrf | Self::Geqrf { .. } => count(a) > FEW,
            Self::Getrf { .. } => count(a) > FEW && m == n,
            Self::Orgqr { .. } => false,
            Self::Syev { .. } | Self::Gesvd { .. } => is_jacobi_batch(a),
        }
    }

    fn locate(&self, find: impl Fn(&Array) -> Address) -> Routine<Address> {
        match *self {
            Self::Potrf => Routine::Potrf,
            Self::Getrf { ref pivots } => Routine::Getrf { pivots: pivots.as_ref().map(find) },
            Self::Geqrf { ref tau } => Routine::Geqrf { tau: find(tau) },
            Self::Orgqr { ref tau, reflectors } => Routine::Orgqr { tau: find(tau), reflectors },
            Self::Syev { ref values, vectors } => Routine::Syev { values: find(values), vectors },
            Self::Gesvd { ref s, ref u, ref v, vectors, thin } => {
                Routine::Gesvd { s: find(s), u: find(u), v: find(v), vectors, thin }
            }
        }
    }

    /// Runs on each matrix of `a`, waits, and says whether it succeeded on all. Every array must be [`in_range`].
    pub(crate) fn run(self, a: &Array) -> Result<bool> {
        let context = a.context();
        let [m, n] = last_two(a).map(|side| side as i32);
        let count = count(a);
        let info = context.zeros(DType::I32, &[count])?;
        let nth = |x: &Array, index: usize| x.address() + (index * (x.numel() / count) * x.dtype.size()) as Address;
        let call = |routine: &Self, matrices: &Array, index: usize, count: Option<i32>| {
            let routine = routine.locate(|x| nth(x, index));
            let info = nth(&info, index);
            context.solve(&Call { routine, dtype: a.dtype, a: nth(matrices, index), m, n, info, count })
        };
        if self.is_batched(a) {
            // The tables are freed in the stream's order, so after their use.
            let table = |x: &Array| context.table((0..count).map(|index| nth(x, index) as i64));
            let (routine, matrices) = match &self {
                Self::Potrf | Self::Getrf { .. } => (self.clone(), table(a)?),
                Self::Geqrf { tau } => (Self::Geqrf { tau: table(tau)? }, table(a)?),
                _ => (self.clone(), a.clone()),
            };
            call(&routine, &matrices, 0, Some(count as i32))?;
        } else {
            (0..count).try_for_each(|index| call(&self, a, index, None))?;
        }
        all_zero(&info)
    }
}

/// Whether the matrices of `a` are many and small enough for a batched Jacobi method.
pub(crate) fn is_jacobi_batch(a: &Array) -> bool {
    count(a) > FEW && last_two(a).iter().all(|&side| side <= JACOBI_SIDE)
}

/// Whether the libraries' 32-bit sizes can describe an array.
pub(crate) fn in_range(x: &Array) -> bool {
    (1..=i32::MAX as usize).contains(&x.numel())
}

/// Waits for some flags.
pub(crate) fn all_zero(flags: &Array) -> Result<bool> {
    Ok(flags.download()?.bytes().iter().all(|&byte| byte == 0))
}

fn count(a: &Array) -> usize {
    a.shape()[..a.layout.rank() - 2].iter().product()
}
