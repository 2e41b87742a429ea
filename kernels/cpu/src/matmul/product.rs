//! The product of two matrices on one thread: the choice of a method, and the methods for tiny and thin ones.

use bytemuck::Pod;
use num_complex::Complex64;

use super::blocked::{DEPTH, blocked};
use super::matrix::{Matrix, extent};
use super::tile::{self, Base, Starts, Target};
use crate::combine::Number;
use crate::simd::{Vector, dispatch};
use crate::vectors::sums;
use crate::{DType, Real, Wide};

/// Matrices with no more rows and columns than this would not fill a vector, and are multiplied by plain loops.
const TINY: usize = 4;
/// A result with no more rows or columns than this uses each element of the larger factor too seldom to repay packing.
const THIN: usize = 2;

/// Sets `out` to `a * b`, on this thread. The rows of `out` start `step` apart.
#[inline]
pub fn product<T: Wide>(out: &mut [T], step: usize, a: Matrix<'_, T>, b: Matrix<'_, T>) {
    checked(out, step, T::one(), Base::Zero, a, b);
}

/// Sets the dense `out` to `a * b + bias`, on this thread.
#[inline]
pub(crate) fn product_with_bias<T: Wide>(out: &mut [T], a: Matrix<'_, T>, b: Matrix<'_, T>, bias: Option<&[T]>) {
    checked(out, b.cols, T::one(), bias.map_or(Base::Zero, |bias| Base::Row(bias[..b.cols].as_ptr())), a, b);
}

/// Sets `out` to `scale * a * b`, on this thread. The rows of `out` start `step` apart.
#[inline]
pub fn scaled_product<T: Wide>(out: &mut [T], step: usize, scale: T, a: Matrix<'_, T>, b: Matrix<'_, T>) {
    checked(out, step, scale, Base::Zero, a, b);
}

/// Adds `scale * a * b` to `out`, on this thread. The rows of `out` start `step` apart.
#[inline]
pub fn add_product<T: Wide>(out: &mut [T], step: usize, scale: T, a: Matrix<'_, T>, b: Matrix<'_, T>) {
    checked(out, step, scale, Base::Target, a, b);
}

#[inline]
fn checked<T: Wide>(out: &mut [T], step: usize, scale: T, base: Base<T>, a: Matrix<'_, T>, b: Matrix<'_, T>) {
    assert!(a.cols == b.rows && extent([a.rows, b.cols], [step, 1]) <= out.len());
    // SAFETY: checked above.
    unsafe { product_into(Output { data: out.as_mut_ptr(), step, scale, base }, a, b) }
}

/// A [`Target`] with evenly spaced rows.
#[derive(Clone, Copy)]
pub(super) struct Output<T> {
    pub data: *mut T,
    pub step: usize,
    pub scale: T,
    pub base: Base<T>,
}

impl<T: Pod> Output<T> {
    /// The part from `row` on.
    #[inline]
    pub(super) fn at(self, row: usize) -> Target<'static, T> {
        let Self { data, step, scale, base } = self;
        Target { data: data.wrapping_add(row * step), starts: Starts::Every(step), scale, base }
    }

    /// Names the element type, which must be `T` under another name.
    pub(super) fn cast<U: Pod>(self) -> Output<U> {
        let base = match self.base {
            Base::Zero => Base::Zero,
            Base::Row(row) => Base::Row(row.cast()),
            Base::Target => Base::Target,
        };
        Output { data: self.data.cast(), step: self.step, scale: bytemuck::cast(self.scale), base }
    }

    /// Replaces an element with `finish` of its base.
    #[inline(always)]
    unsafe fn update(self, row: usize, col: usize, finish: impl FnOnce(T) -> T) {
        // SAFETY: the caller vouches for the element.
        unsafe {
            let to = self.data.add(row * self.step + col);
            *to = finish(match self.base {
                Base::Zero => T::zeroed(),
                Base::Row(row) => *row.add(col),
                Base::Target => *to,
            });
        }
    }

    /// Sets every element to its base.
    unsafe fn start(self, rows: usize, cols: usize) {
        // SAFETY: the caller vouches for the elements.
        (0..rows).for_each(|row| (0..cols).for_each(|col| unsafe { self.update(row, col, |base| base) }));
    }
}

/// # Safety
///
/// The inner sizes must agree, `out` must describe `a.rows` by `b.cols` valid elements, and nothing else may use them.
pub(super) unsafe fn product_into<T: Wide>(out: Output<T>, a: Matrix<'_, T>, b: Matrix<'_, T>) {
    // SAFETY: the caller's promise.
    unsafe {
        match T::DTYPE {
            _ if a.rows == 0 || a.cols == 0 || b.cols == 0 => out.start(a.rows, b.cols),
            #[cfg(target_arch = "x86_64")]
            DType::F32 if a.paired && a.rows.min(b.cols) > THIN && crate::simd::amx::is_available() => {
                super::amx::product(out.cast(), a.cast(), b.cast());
            }
            DType::F32 => real::<f32>(out.cast(), a.cast(), b.cast()),
            DType::F64 => real::<f64>(out.cast(), a.cast(), b.cast()),
            DType::I64 => dispatch!(_S => by_rows::<i64>(out.cast(), a.cast(), b.cast())),
            #[cfg(feature = "spectral")]
            _ => complex(out.cast(), a.cast(), b.cast()),
            #[cfg(not(feature = "spectral"))]
            _ => by_rows::<Complex64>(out.cast(), a.cast(), b.cast()),
        }
    }
}

/// Adds multiples of the rows of `b` to each row of the result.
#[inline(always)]
unsafe fn by_rows<T: Number>(out: Output<T>, a: Matrix<'_, T>, b: Matrix<'_, T>) {
    // SAFETY: see `product_into`.
    unsafe { out.start(a.rows, b.cols) };
    for row in 0..a.rows {
        // SAFETY: see `product_into`.
        let sums = unsafe { std::slice::from_raw_parts_mut(out.data.add(row * out.step), b.cols) };
        for term in 0..a.cols {
            let value = a.at(row, term).times(out.scale);
            let add = |(sum, right): (&mut T, T)| *sum = sum.plus(value.times(right));
            match b.col_step {
                1 => sums.iter_mut().zip(b.data[term * b.row_step..].iter().copied()).for_each(add),
                _ => sums.iter_mut().zip((0..b.cols).map(|col| b.at(term, col))).for_each(add),
            }
        }
    }
}

/// `gemm` adds 250 kB to a program, so it comes only with the libraries that need it anyway.
#[cfg(feature = "spectral")]
unsafe fn complex(out: Output<Complex64>, a: Matrix<'_, Complex64>, b: Matrix<'_, Complex64>) {
    // SAFETY: see `product_into`.
    unsafe {
        out.start(a.rows, b.cols);
        #[rustfmt::skip]
        gemm::gemm(
            a.rows, b.cols, a.cols,
            out.data, 1, out.step as isize, true,
            a.data.as_ptr(), a.col_step as isize, a.row_step as isize,
            b.data.as_ptr(), b.col_step as isize, b.row_step as isize,
            1.0.into(), out.scale, false, false, false, gemm::Parallelism::None,
        );
    }
}

unsafe fn real<T: Real>(out: Output<T>, a: Matrix<'_, T>, b: Matrix<'_, T>) {
    let is_tiny = a.rows.max(a.cols).max(b.cols) <= TINY;
    let terms_are_adjacent = a.col_step == 1 && b.row_step == 1;
    // A column without gaps is a row too, and the transposed product fills its vectors.
    let is_dense_column = b.cols == 1 && out.step == 1 && !matches!(out.base, Base::Row(_));
    // SAFETY: see `product_into`.
    unsafe {
        if is_tiny && !a.paired {
            plain(out, a, b);
        } else if terms_are_adjacent && a.rows == 1 && b.cols == 1 && !a.paired {
            let [sum] = dispatch!(S => {
                let row = &a.data[..a.cols];
                let column = &b.data[..a.cols];
                sums!(T::Vector<S>, row.len(), 1, |at| [at.load(row) * at.load(column)])
            });
            out.update(0, 0, |base| base + out.scale * T::of(sum));
        } else if terms_are_adjacent && a.rows.min(b.cols) <= THIN && a.cols >= tile::lanes::<T>() {
            dispatch!(S, T, paired: a.paired => dots::<T, T::Vector<S>>(out, a, b));
        } else if is_dense_column && a.row_step == 1 {
            blocked(out, b.t(), a.t(), None);
        } else {
            blocked(out, a, b, None);
        }
    }
}

/// For matrices of at most [`TINY`] rows and columns.
unsafe fn plain<T: Real>(out: Output<T>, a: Matrix<'_, T>, b: Matrix<'_, T>) {
    let mut right = [[T::zero(); TINY]; TINY];
    (0..b.rows).for_each(|term| (0..b.cols).for_each(|col| right[term][col] = b.at(term, col)));
    for row in 0..a.rows {
        let add =
            |sums: [T; TINY], term: usize| std::array::from_fn(|col| sums[col] + a.at(row, term) * right[term][col]);
        for (col, sum) in (0..b.cols).zip((0..a.cols).fold([T::zero(); TINY], add)) {
            // SAFETY: see `product_into`.
            unsafe { out.update(row, col, |base| base + out.scale * sum) };
        }
    }
}

/// Each element as a dot product of adjacent values, for results too thin to repay transposing.
#[inline(always)]
unsafe fn dots<T: Real, V: Vector<Element = T>>(out: Output<T>, a: Matrix<'_, T>, b: Matrix<'_, T>) {
    /// The dot products in flight at once. They share one operand's loads, and hide the latency of a multiply-add.
    const GROUP: usize = 4;
    let flipped = b.cols < a.rows;
    let (few, many) = if flipped { (b.t(), a) } else { (a, b.t()) };
    for first in (0..many.rows).step_by(GROUP) {
        let lines: [_; GROUP] = std::array::from_fn(|i| &many.data[(first + i).min(many.rows - 1) * many.row_step..]);
        for index in 0..few.rows {
            let mut totals = [V::zero(); GROUP];
            for (block, values) in few.data[index * few.row_step..][..few.cols].chunks(DEPTH * V::LANES).enumerate() {
                let mut sums = [V::zero(); GROUP];
                let mut at = block * DEPTH * V::LANES;
                let vectors = values.chunks_exact(V::LANES);
                let rest = vectors.remainder();
                for vector in vectors {
                    for (sum, line) in sums.iter_mut().zip(lines) {
                        // SAFETY: a line is as long as a row of `few`.
                        *sum = V::load(vector).add_term(unsafe { V::read(line.as_ptr().add(at)) }, *sum);
                    }
                    at += V::LANES;
                }
                for ((total, sum), line) in totals.iter_mut().zip(sums).zip(lines) {
                    *total = *total + V::load_partial(rest).add_term(V::load_partial(&line[at..][..rest.len()]), sum);
                }
            }
            for (other, total) in (first..many.rows).zip(totals) {
                let (row, col) = if flipped { (other, index) } else { (index, other) };
                let sum = total.sum();
                // SAFETY: see `product_into`.
                unsafe { out.update(row, col, |base| base + out.scale * sum) };
            }
        }
    }
}
