//! The eigenvalues and eigenvectors of a symmetric tridiagonal matrix, in time proportional to its side squared.
//!
//! The values come from the QL iteration without square roots, and each vector from a twisted factorization. Both are
//! in Parlett's "The Symmetric Eigenvalue Problem" and his and Dhillon's "Fernando's solution to Wilkinson's problem"
//! (1997).

/// In a matrix whose norm is about 1, an element this small counts as zero.
const NEGLIGIBLE: f64 = f64::EPSILON * f64::EPSILON;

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

    /// Fills `vector` with the unit eigenvector of `value`. Its error is that of the value, divided by the distance to
    /// the nearest other one. `room` has twice the vector's length.
    pub(super) fn eigenvector(&self, value: f64, vector: &mut [f64], room: &mut [f64]) {
        let Self { diagonal, off_diagonal } = self;
        let last = diagonal.len() - 1;
        let (downward, upward) = room.split_at_mut(last + 1);
        self.eliminate(value, downward, upward);

        // Both eliminations meet in the row whose equation they satisfy best, where the vector is large.
        let residual = |row: usize| (downward[row] + upward[row] - (diagonal[row] - value)).abs();
        let residuals = (0..=last).map(|row| (residual(row), row));
        let (_, twist) = residuals.min_by(|a, b| a.0.total_cmp(&b.0)).expect("the matrix has a row");
        vector[twist] = 1.0;
        for row in (0..twist).rev() {
            vector[row] = -off_diagonal[row] / downward[row] * vector[row + 1];
        }
        for row in twist + 1..=last {
            vector[row] = -off_diagonal[row - 1] / upward[row] * vector[row - 1];
        }
        let scale = vector.iter().map(|x| x * x).sum::<f64>().sqrt().recip();
        // Products with far smaller elements would be subnormal, and so slow.
        vector.iter_mut().for_each(|x| *x = if x.abs() < NEGLIGIBLE { 0.0 } else { *x * scale });
    }

    /// The pivots of the matrix minus `shift`, when it is eliminated from the top and from the bottom. Each is a chain
    /// of divisions, so the two are computed side by side.
    fn eliminate(&self, shift: f64, downward: &mut [f64], upward: &mut [f64]) {
        let Self { diagonal, off_diagonal } = self;
        let pivot = |row: usize, coupling: f64, previous: f64| {
            let pivot = diagonal[row] - shift - coupling * coupling / previous;
            if pivot.abs() < NEGLIGIBLE { NEGLIGIBLE } else { pivot }
        };
        let last = diagonal.len() - 1;
        downward[0] = pivot(0, 0.0, 1.0);
        upward[last] = pivot(last, 0.0, 1.0);
        for (top, bottom) in (1..=last).zip((0..last).rev()) {
            downward[top] = pivot(top, off_diagonal[top - 1], downward[top - 1]);
            upward[bottom] = pivot(bottom, off_diagonal[bottom], upward[bottom + 1]);
        }
    }
}

/// How many rows there are up to the first negligible one of the `squares` of the off-diagonal.
fn coupled_rows(diagonal: &[f64], squares: &[f64]) -> usize {
    let couples = |(pair, &square): (&[f64], &f64)| square > NEGLIGIBLE * ((pair[0] * pair[1]).abs() + NEGLIGIBLE);
    1 + diagonal.windows(2).zip(squares).take_while(|&row| couples(row)).count()
}

/// One QL step with Wilkinson's shift, which shrinks the first of the `squares`. The cosines and sines are squared too.
fn sweep(diagonal: &mut [f64], squares: &mut [f64]) {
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
        cosine = pivot / radius;
        sine = squares[row] / radius;
        gamma = cosine * (diagonal[row] - shift) - sine * previous_gamma;
        diagonal[row + 1] = previous_gamma + (diagonal[row] - gamma);
        pivot = if cosine == 0.0 { previous_cosine * squares[row] } else { gamma * gamma / cosine };
    }
    squares[0] = sine * pivot;
    diagonal[0] = shift + gamma;
}
