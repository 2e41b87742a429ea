//! A stand-in for the routines of cuSOLVER and cuBLAS, on the CPU's decompositions.
//!
//! It follows the addresses and sizes of a call as the libraries' manuals say that they do, and fills with NaNs
//! whatever they leave undefined.

use num_complex::Complex64;
use tapegrad_core::{DType, Error, Layout, Result};
use tapegrad_cpu::{Array, linalg};

use super::{Emulator, POISON};
use crate::context::Address;
use crate::lapack::{Call, Lapack, Routine};

impl Lapack for Emulator {
    fn call(&self, call: &Call) -> Result<()> {
        let [m, n] = [call.m, call.n];
        let exists = match call.routine {
            Routine::Orgqr { reflectors, .. } => call.count.is_none() && m >= n && n >= reflectors,
            Routine::Getrf { .. } => call.count.is_none() || m == n,
            Routine::Gesvd { thin, .. } => call.count.is_none() || (!thin && m.max(n) <= 32),
            Routine::Syev { .. } => m == n && (call.count.is_none() || n <= 32),
            Routine::Potrf => m == n,
            Routine::Geqrf { .. } => true,
        };
        assert!(exists, "no routine takes {:?} matrices of {m} by {n} in this way", call.count);
        for index in 0..call.count.unwrap_or(1) as usize {
            let info = match solve(call, index) {
                Err(Error::Numerical(_)) => 1,
                outcome => outcome.map(|()| 0)?,
            };
            Operand::nth(call.info, index, DType::I32, [1, 1]).set(&Array::from_slice(&[info], &[])?)?;
        }
        self.check_guards("a decomposition")
    }
}

fn solve(call: &Call, index: usize) -> Result<()> {
    let dtype = call.dtype;
    let m = call.m as usize;
    let n = call.n as usize;
    let real = dtype.to_real();
    let k = m.min(n);
    let next = |first, dtype, shape| Operand::nth(first, index, dtype, shape);
    let listed = |table, shape| match call.count {
        Some(_) => Ok(Operand::nth(next(table, DType::I64, [1, 1]).get()?.to_vec::<i64>()?[0] as _, 0, dtype, shape)),
        None => Ok::<_, Error>(next(table, dtype, shape)),
    };
    let a = match call.routine {
        Routine::Potrf | Routine::Getrf { .. } | Routine::Geqrf { .. } => listed(call.a, [m, n])?,
        _ => next(call.a, dtype, [m, n]),
    };
    let matrix = a.get()?;
    assert!(matrix.to_vec::<Complex64>()?.iter().all(|x| x.is_finite()), "the libraries need finite matrices");
    a.bytes().fill(POISON);
    match call.routine {
        Routine::Potrf => {
            a.set(&linalg::cholesky(&matrix)?)?;
            let columns = a.bytes().chunks_mut(n * dtype.size()).enumerate();
            columns.for_each(|(j, column)| column[..j * dtype.size()].fill(POISON));
            Ok(())
        }
        Routine::Getrf { pivots } => {
            let [factors, exchanges] = linalg::lu(&matrix, pivots.is_some(), true)?;
            pivots.map_or(Ok(()), |pivots| next(pivots, DType::I32, [k, 1]).set(&exchanges))?;
            a.set(&factors)
        }
        Routine::Geqrf { tau } => {
            let [packed, factors] = linalg::geqrf(&matrix)?;
            listed(tau, [k, 1])?.set(&factors)?;
            a.set(&packed)
        }
        Routine::Orgqr { tau, reflectors } => {
            a.set(&householder_product(&matrix, &next(tau, dtype, [reflectors as usize, 1]).get()?)?)
        }
        Routine::Syev { values, vectors } => {
            let [found, basis] = linalg::eigh(&matrix, true)?;
            next(values, real, [n, 1]).set(&found)?;
            if vectors { a.set(&basis) } else { Ok(()) }
        }
        Routine::Gesvd { s, u, v, vectors, thin } => {
            let columns = if thin { [k, k] } else { [m, n] };
            let [left, values, right] = linalg::svd(&matrix, columns)?;
            for (to, factor) in [(next(u, dtype, [m, columns[0]]), left), (next(v, dtype, [n, columns[1]]), right)] {
                if vectors { to.set(&factor)? } else { to.bytes().fill(POISON) }
            }
            next(s, real, [k, 1]).set(&values)
        }
    }
}

/// The first columns of `h₀ h₁ ..`, where `hⱼ = 1 - tauⱼ vⱼ vⱼᴴ` and `vⱼ` goes on from a one on the diagonal.
fn householder_product(packed: &Array, tau: &Array) -> Result<Array> {
    let m = packed.shape()[0];
    let n = packed.shape()[1];
    let values = packed.to_vec::<Complex64>()?;
    let mut q: Vec<Complex64> = (0..m * n).map(|at| f64::from(at / n == at % n).into()).collect();
    for (j, tau) in tau.to_vec::<Complex64>()?.into_iter().enumerate().rev() {
        let v = |i: usize| if i == j { 1.0.into() } else { values[i * n + j] };
        for column in 0..n {
            let weight = tau * (j..m).map(|i| v(i).conj() * q[i * n + column]).sum::<Complex64>();
            (j..m).for_each(|i| q[i * n + column] -= weight * v(i));
        }
    }
    Array::from_slice(&q, &[m, n])
}

/// A dense column-major matrix in the device's memory.
struct Operand {
    address: Address,
    dtype: DType,
    shape: [usize; 2],
}

impl Operand {
    /// One of several that follow one another from `first`.
    fn nth(first: Address, index: usize, dtype: DType, shape: [usize; 2]) -> Self {
        Self { address: first + (index * shape[0] * shape[1] * dtype.size()) as Address, dtype, shape }
    }

    fn bytes<'a>(&self) -> &'a mut [u8] {
        Emulator::bytes(self.address, self.shape[0] * self.shape[1] * self.dtype.size())
    }

    fn get(&self) -> Result<Array> {
        let mut array = Array::allocate(self.dtype, Layout::ordered(&self.shape, &[1, 0]), false)?;
        array.bytes_mut().copy_from_slice(self.bytes());
        Ok(array)
    }

    fn set(&self, values: &Array) -> Result<()> {
        self.bytes().copy_from_slice(values.reshape(&self.shape)?.arranged(self.dtype, &[1, 0])?.bytes());
        Ok(())
    }
}
