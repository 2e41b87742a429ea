//! Similarity transforms that leave a matrix's eigenvalues as they are, and make them easier to compute accurately.

use std::ops::Range;

use super::{Scalar, real};

/// How the rows and columns of a matrix were moved and scaled.
pub(super) struct Balancing {
    /// For each row, the row that it was.
    pub origins: Vec<usize>,
    /// For each row, the number that it was divided by. Its column was multiplied by that.
    pub weights: Vec<f64>,
}

/// Balances `a` in the two steps that LAPACK takes.
pub(super) fn balance<T: Scalar>(a: &mut [T], n: usize) -> Balancing {
    let mut origins: Vec<usize> = (0..n).collect();
    let coupled = isolate(a, &mut origins);
    Balancing { origins, weights: equalize(a, n, coupled) }
}

/// Permutes `a` until it is upper triangular outside one block on its diagonal, and returns that block's rows. The
/// other eigenvalues are then exact. Rounding would move one that is repeated k times by up to the k-th root of
/// epsilon.
fn isolate<T: Scalar>(a: &mut [T], origins: &mut [usize]) -> Range<usize> {
    let n = origins.len();
    let mut block = 0..n;
    loop {
        // Whether only the diagonal element is not zero in the block's part of a row or of a column.
        let is_bare = |line: usize, [line_step, step]: [usize; 2]| {
            block.clone().all(|other| other == line || a[line * line_step + other * step] == real(0.0))
        };
        let [from, to] = if let Some(row) = block.clone().rfind(|&row| is_bare(row, [1, n])) {
            block.end -= 1;
            [row, block.end]
        } else if let Some(column) = block.clone().find(|&column| is_bare(column, [n, 1])) {
            block.start += 1;
            [column, block.start - 1]
        } else {
            return block;
        };
        origins.swap(from, to);
        (0..n).for_each(|row| a.swap(from * n + row, to * n + row));
        a.chunks_mut(n).for_each(|column| column.swap(from, to));
    }
}

/// Replaces `a` by `D⁻¹ a D` such that each row of the `block` is about as large as its column, and returns the
/// diagonal of `D`. The eigenvalues' rounding errors follow the norm, which can shrink a great deal.
fn equalize<T: Scalar>(a: &mut [T], n: usize, block: Range<usize>) -> Vec<f64> {
    /// A polynomial's companion matrix needs a few sweeps for each row. Balancing only improves accuracy, so it may
    /// stop early where it converges more slowly still.
    const MOST_SWEEPS_PER_ROW: usize = 8;
    /// A scaling must shrink its row and column to this share, as in LAPACK. That makes the sweeps end.
    const LEAST_GAIN: f64 = 0.95;

    let mut weights = vec![1.0; n];
    for _ in 0..MOST_SWEEPS_PER_ROW * block.len() {
        let mut settled = true;
        for i in block.clone() {
            let column: f64 = (0..n).map(|k| a[i * n + k].l1_norm()).sum();
            let row: f64 = (0..n).map(|k| a[k * n + i].l1_norm()).sum();
            let factor = (0.5 * (row / column).log2()).round().exp2();
            if (weights[i] * factor).is_normal() && column * factor + row / factor < LEAST_GAIN * (column + row) {
                for k in (0..n).filter(|&k| k != i) {
                    a[i * n + k] *= real::<T>(factor);
                    a[k * n + i] *= real::<T>(1.0 / factor);
                }
                weights[i] *= factor;
                settled = false;
            }
        }
        if settled {
            break;
        }
    }
    weights
}
