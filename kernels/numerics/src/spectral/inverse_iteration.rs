//! Eigenvectors for known eigenvalues, by one step of inverse iteration on a matrix's Hessenberg form.

use faer::dyn_stack::MemStack;
use faer::linalg::evd::hessenberg;
use faer::linalg::householder::{
    apply_block_householder_sequence_on_the_left_in_place_scratch as reflect_scratch,
    apply_block_householder_sequence_on_the_left_in_place_with_conj as reflect,
};
use faer::linalg::qr::no_pivoting::factor::recommended_block_size;
use faer::{Conj, MatMut, MatRef, Par};
use num_complex::Complex64;

use super::{Result, copied, scattered, workspace};

/// A matrix whose norm is about 1, as `q h qᴴ`, where `h` is zero below its first subdiagonal.
pub(super) struct Hessenberg {
    n: usize,
    /// `h`, with the reflections that make up `q` in place of its zeros.
    packed: Vec<Complex64>,
    /// The factors of those reflections.
    factors: Vec<Complex64>,
    /// Room for the row-major factor `u` of an LU decomposition.
    upper: Vec<Complex64>,
}

impl Hessenberg {
    /// `n` is at least 2.
    pub(super) fn new(a: &[Complex64], n: usize) -> Result<Self> {
        let block = recommended_block_size::<Complex64>(n - 1, n - 1);
        let mut packed = copied(a)?;
        let mut factors = vec![Complex64::ZERO; block * (n - 1)];
        let need = hessenberg::hessenberg_in_place_scratch::<Complex64>(n, block, Par::Seq, Default::default());
        hessenberg::hessenberg_in_place(
            MatMut::from_column_major_slice_mut(&mut packed, n, n),
            MatMut::from_column_major_slice_mut(&mut factors, block, n - 1),
            Par::Seq,
            MemStack::new(&mut workspace(need)?),
            Default::default(),
        );
        Ok(Self { n, packed, factors, upper: copied(a)? })
    }

    /// An eigenvector of `value`, of any length. For a repeated value, another `seed` gives another vector.
    pub(super) fn eigenvector(&mut self, value: Complex64, seed: usize) -> Result<Vec<Complex64>> {
        let n = self.n;
        let mut vector: Vec<Complex64> = (seed * n..(seed + 1) * n).map(|index| scattered(index).into()).collect();
        // The start is arbitrary, so there is no need to solve with the lower factor.
        self.eliminate(value);
        self.solve(&mut vector);

        let block = self.factors.len() / (n - 1);
        reflect(
            MatRef::from_column_major_slice(&self.packed, n, n).submatrix(1, 0, n - 1, n - 1),
            MatRef::from_column_major_slice(&self.factors, block, n - 1),
            Conj::No,
            MatMut::from_column_major_slice_mut(&mut vector[1..], n - 1, 1),
            Par::Seq,
            MemStack::new(&mut workspace(reflect_scratch::<Complex64>(n - 1, block, 1))?),
        );
        Ok(vector)
    }

    /// Factors `h - shift` with partial pivoting. The pivots are kept from zero by changes as small as rounding.
    fn eliminate(&mut self, shift: Complex64) {
        let n = self.n;
        for (index, row) in self.upper.chunks_mut(n).enumerate() {
            (index.saturating_sub(1)..n).for_each(|column| row[column] = self.packed[column * n + index]);
            row[index] -= shift;
        }
        for index in 0..n {
            let (row, below) = self.upper[index * n + index..].split_at_mut(n - index);
            let mut next = below.get_mut(index..n);
            if let Some(next) = next.as_mut().filter(|next| next[0].l1_norm() > row[0].l1_norm()) {
                row.swap_with_slice(next);
            }
            if row[0].l1_norm() < f64::EPSILON {
                row[0] = f64::EPSILON.into();
            }
            if let Some(next) = next {
                let factor = next[0] / row[0];
                next.iter_mut().zip(row).for_each(|(next, above)| *next -= factor * *above);
            }
        }
    }

    /// Replaces `x` by a multiple of `u⁻¹ x`.
    fn solve(&self, x: &mut [Complex64]) {
        /// Each row can multiply the solution by 1e16, so it is scaled down long before it could overflow.
        const LARGEST: f64 = 1e100;

        for (index, row) in self.upper.chunks(self.n).enumerate().rev() {
            let known: Complex64 = row.iter().zip(&*x).skip(index + 1).map(|(u, x)| u * x).sum();
            x[index] = (x[index] - known) / row[index];
            if x[index].l1_norm() > LARGEST {
                x.iter_mut().for_each(|x| *x /= LARGEST);
            }
        }
    }
}
