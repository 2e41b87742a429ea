//! The eigenvalues and eigenvectors of a symmetric tridiagonal matrix, in time proportional to its side squared.
//!
//! The values come from the QL iteration without square roots, and each vector from a twisted factorization. Both are
//! in Parlett's "The Symmetric Eigenvalue Problem" and his and Dhillon's "Fernando's solution to Wilkinson's problem"
//! (1997).

use std::array;
use std::hint::select_unpredictable;

/// In a matrix whose norm is about 1, an element this small counts as zero.
const NEGLIGIBLE: f64 = f64::EPSILON * f64::EPSILON;

/// An elimination is a chain of divisions, each of which waits for the last. So many side by side keep the divider busy.
const BATCH: usize = 4;
type Batch = [f64; BATCH];

/// A matrix whose norm is about 1.
pub(super) struct Tridiagonal {
    pub diagonal: Vec<f64>,
    /// Element `i` couples rows `i` and `i + 1`. The last one is zero.
    pub off_diagonal: Vec<f64>,
}

impl Tridiagonal {
    /// Fills `values` in ascending order, and returns whether the iteration converged.
    pub(super) fn eigenvalues(&self, values: &mut [f64]) -> bool {
        /// A value takes two or three sweeps. This is LAPACK's limit.
        const MOST_SWEEPS: usize = 30;

        values.copy_from_slice(&self.diagonal);
        let mut squares: Vec<f64> = self.off_diagonal.iter().map(|x| x * x).collect();
        for first in 0..values.len() {
            for count in 0.. {
                let end = first + coupled_rows(&values[first..], &squares[first..]);
                if end == first + 1 {
                    break;
                } else if count == MOST_SWEEPS {
                    return false;
                }
                sweep(&mut values[first..end], &mut squares[first..end]);
            }
        }
        values.sort_unstable_by(f64::total_cmp);
        true
    }

    /// Fills `vectors` with the unit eigenvectors of `values`, one after another. The error of each is that of its
    /// value, divided by the distance to the nearest other one.
    pub(super) fn eigenvectors(&self, values: &[f64], vectors: &mut [f64]) {
        let Self { diagonal, off_diagonal } = self;
        let n = diagonal.len();
        let mut downward = vec![[0.0; BATCH]; n];
        let mut upward = downward.clone();
        for (values, vectors) in values.chunks(BATCH).zip(vectors.chunks_mut(BATCH * n)) {
            let shifts = array::from_fn(|lane| values[lane.min(values.len() - 1)]);
            self.eliminate(shifts, &mut downward, &mut upward);
            let twists = self.twists(shifts, &downward, &upward);
            for (lane, vector) in vectors.chunks_mut(n).enumerate() {
                let twist = twists[lane];
                vector[twist] = 1.0;
                (0..twist).rev().fold(1.0, |next, row| {
                    vector[row] = -off_diagonal[row] / downward[row][lane] * next;
                    vector[row]
                });
                (twist + 1..n).fold(1.0, |previous, row| {
                    vector[row] = -off_diagonal[row - 1] / upward[row][lane] * previous;
                    vector[row]
                });
                let scale = vector.iter().map(|x| x * x).sum::<f64>().sqrt().recip();
                // Products with far smaller elements would be subnormal, and so slow.
                vector.iter_mut().for_each(|x| *x = if x.abs() < NEGLIGIBLE { 0.0 } else { *x * scale });
            }
        }
    }

    /// The pivots of the matrix minus each of the `shifts`, when it is eliminated from the top and from the bottom.
    fn eliminate(&self, shifts: Batch, downward: &mut [Batch], upward: &mut [Batch]) {
        let Self { diagonal, off_diagonal } = self;
        let pivots = |row: usize, coupling: f64, previous: Batch| {
            array::from_fn(|lane| {
                let pivot = diagonal[row] - shifts[lane] - coupling * coupling / previous[lane];
                if pivot.abs() < NEGLIGIBLE { NEGLIGIBLE } else { pivot }
            })
        };
        let last = diagonal.len() - 1;
        downward[0] = pivots(0, 0.0, [1.0; BATCH]);
        upward[last] = pivots(last, 0.0, [1.0; BATCH]);
        for (top, bottom) in (1..=last).zip((0..last).rev()) {
            downward[top] = pivots(top, off_diagonal[top - 1], downward[top - 1]);
            upward[bottom] = pivots(bottom, off_diagonal[bottom], upward[bottom + 1]);
        }
    }

    /// For each shift, the row in which both eliminations meet. It is the one whose equation they satisfy best, where
    /// the vector is large.
    fn twists(&self, shifts: Batch, downward: &[Batch], upward: &[Batch]) -> [usize; BATCH] {
        let mut best = [(f64::INFINITY, 0); BATCH];
        for (row, diagonal) in self.diagonal.iter().enumerate() {
            for (lane, best) in best.iter_mut().enumerate() {
                let residual = (downward[row][lane] + upward[row][lane] - (diagonal - shifts[lane])).abs();
                *best = select_unpredictable(residual < best.0, (residual, row), *best);
            }
        }
        best.map(|(_, row)| row)
    }
}

/// How many rows there are up to the first negligible one of the `squares` of the off-diagonal.
fn coupled_rows(diagonal: &[f64], squares: &[f64]) -> usize {
    let couples = |(pair, &square): (&[f64], &f64)| square > NEGLIGIBLE * ((pair[0] * pair[1]).abs() + NEGLIGIBLE);
    1 + diagonal.windows(2).zip(squares).take_while(|&row| couples(row)).count()
}

/// One QL step with Wilkinson's shift, which shrinks the first of the `squares`. The cosines and sines are squared too.
fn sweep(diagonal: &mut [f64], squares: &mut [f64]) {
    /// Below this the cosine is far too small to matter, and the dividend might underflow.
    const LEAST_DIVISOR: f64 = 1e-250;

    let half_gap = 0.5 * (diagonal[1] - diagonal[0]);
    let shift = diagonal[0] - squares[0] / (half_gap + (half_gap * half_gap + squares[0]).sqrt().copysign(half_gap));

    let last = diagonal.len() - 1;
    let mut cosine = 1.0;
    let mut sine = 0.0;
    let mut gamma = diagonal[last] - shift;
    let mut pivot = gamma * gamma;
    for row in (0..last).rev() {
        let radius = pivot + squares[row];
        squares[row + 1] = sine * radius;
        let previous_cosine = cosine;
        let previous_gamma = gamma;
        let inverse = radius.recip();
        let scaled_gamma = pivot * (diagonal[row] - shift) - squares[row] * previous_gamma;
        cosine = pivot * inverse;
        sine = squares[row] * inverse;
        gamma = scaled_gamma * inverse;
        diagonal[row + 1] = previous_gamma + (diagonal[row] - gamma);
        // This is `gamma` squared over the cosine, in a form that need not wait for the other division.
        let divisor = radius * pivot;
        pivot = if divisor < LEAST_DIVISOR { previous_cosine * squares[row] } else { scaled_gamma.powi(2) / divisor };
    }
    squares[0] = sine * pivot;
    diagonal[0] = shift + gamma;
}
