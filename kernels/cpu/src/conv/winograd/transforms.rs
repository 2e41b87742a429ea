//! The linear maps of Winograd's F(4x4, 3x3), on vectors of channels.
//!
//! A 6 by 6 tile and a 3 by 3 filter are evaluated as polynomials at 0, ±A, ±B and infinity along each axis. Their
//! 36 products then determine 4 by 4 results, which take 144 products directly.

// The loops index register arrays, and must unroll.
#![allow(clippy::needless_range_loop)]

use crate::simd::Vector;

/// Points of nearly reciprocal size lose about a fifth of the accuracy that 1 and 2 do.
const A: f32 = 0.625;
const B: f32 = 1.5;
/// The reciprocals of the Lagrange denominators at 0, at ±A and at ±B.
const WEIGHTS: [f32; 3] = [1.0 / (A * A * B * B), 0.5 / (A * A * (A * A - B * B)), 0.5 / (B * B * (B * B - A * A))];

pub(super) trait Lanes: Vector<Element = f32> {
    /// `self + factor * other`.
    #[inline(always)]
    fn plus(self, factor: f32, other: Self) -> Self {
        Self::splat(factor).mul_add(other, self)
    }

    #[inline(always)]
    fn times(self, factor: f32) -> Self {
        self * Self::splat(factor)
    }
}

impl<V: Vector<Element = f32>> Lanes for V {}

/// A map from `N` values along an axis to `M`.
pub(super) trait Transform<const N: usize, const M: usize> {
    fn line<V: Lanes>(values: [V; N]) -> [V; M];

    /// Applies the map along both axes. `read` and `write` take a row and a column.
    #[inline(always)]
    fn square<V: Lanes>(read: impl Fn(usize, usize) -> V, mut write: impl FnMut(usize, usize, V)) {
        let mut half = [[V::zero(); N]; M];
        for col in 0..N {
            let mut values = [V::zero(); N];
            for row in 0..N {
                values[row] = read(row, col);
            }
            let values = Self::line(values);
            for row in 0..M {
                half[row][col] = values[row];
            }
        }
        for row in 0..M {
            let values = Self::line(half[row]);
            for col in 0..M {
                write(row, col, values[col]);
            }
        }
    }
}

/// From a tile of the source to the points.
pub(super) struct Source;

impl Transform<6, 6> for Source {
    #[inline(always)]
    fn line<V: Lanes>([d0, d1, d2, d3, d4, d5]: [V; 6]) -> [V; 6] {
        let (product, sum) = (A * A * B * B, A * A + B * B);
        let (even_a, odd_a) = (d4.plus(-B * B, d2), d3.plus(-B * B, d1));
        let (even_b, odd_b) = (d4.plus(-A * A, d2), d3.plus(-A * A, d1));
        [
            d4.plus(-sum, d2).plus(product, d0),
            even_a.plus(A, odd_a),
            even_a.plus(-A, odd_a),
            even_b.plus(B, odd_b),
            even_b.plus(-B, odd_b),
            d5.plus(-sum, d3).plus(product, d1),
        ]
    }
}

/// From the taps to the points, and by its adjoint back.
pub(super) struct Taps;

impl Transform<3, 6> for Taps {
    #[inline(always)]
    fn line<V: Lanes>([g0, g1, g2]: [V; 3]) -> [V; 6] {
        let [w0, wa, wb] = WEIGHTS;
        let (a, b) = (g0.times(wa).plus(wa * A * A, g2), g0.times(wb).plus(wb * B * B, g2));
        [g0.times(w0), a.plus(wa * A, g1), a.plus(-wa * A, g1), b.plus(wb * B, g1), b.plus(-wb * B, g1), g2]
    }
}

impl Transform<6, 3> for Taps {
    #[inline(always)]
    fn line<V: Lanes>([m0, m1, m2, m3, m4, m5]: [V; 6]) -> [V; 3] {
        let ([w0, wa, wb], a, b) = (WEIGHTS, m1 + m2, m3 + m4);
        [
            m0.times(w0).plus(wa, a).plus(wb, b),
            (m1 - m2).times(wa * A).plus(wb * B, m3 - m4),
            m5.plus(wa * A * A, a).plus(wb * B * B, b),
        ]
    }
}

/// From the points to a tile of results, and by its adjoint back.
pub(super) struct Results;

impl Transform<6, 4> for Results {
    #[inline(always)]
    fn line<V: Lanes>([m0, m1, m2, m3, m4, m5]: [V; 6]) -> [V; 4] {
        let (even_a, odd_a, even_b, odd_b) = (m1 + m2, m1 - m2, m3 + m4, m3 - m4);
        [
            m0 + even_a + even_b,
            odd_a.times(A).plus(B, odd_b),
            even_a.times(A * A).plus(B * B, even_b),
            m5.plus(A * A * A, odd_a).plus(B * B * B, odd_b),
        ]
    }
}

impl Transform<4, 6> for Results {
    #[inline(always)]
    fn line<V: Lanes>([y0, y1, y2, y3]: [V; 4]) -> [V; 6] {
        let (even_a, odd_a) = (y0.plus(A * A, y2), y1.plus(A * A, y3));
        let (even_b, odd_b) = (y0.plus(B * B, y2), y1.plus(B * B, y3));
        [y0, even_a.plus(A, odd_a), even_a.plus(-A, odd_a), even_b.plus(B, odd_b), even_b.plus(-B, odd_b), y3]
    }
}
