//! The product of two matrices on one thread: cache blocking, and the choice of method.

use std::cell::RefCell;

use bytemuck::Pod;
use num_complex::Complex64;

use super::matrix::{Matrix, Pieces, extent};
use super::pack::pack;
use super::tile::{self, Base, Left, Panel, Starts, TILE_ROWS, Target};
use crate::simd::{Vector, dispatch};
use crate::vectors::sums;
use crate::{DType, Real, Wide};

/// The terms that are summed in registers at once. Summing in such blocks also bounds the rounding error.
pub(crate) const DEPTH: usize = 384;
/// The bytes of the left factor that stay in the second-level cache while panels of the right one pass by.
const LEFT_BYTES: usize = 400 << 10;
/// The bytes of the widest panel.
const PANEL_BYTES: usize = (DEPTH + 16) * 256;

/// Sets `out` to `a * b`, on this thread. The rows of `out` start `step` apart.
#[inline]
pub fn product<T: Wide>(out: &mut [T], step: usize, a: Matrix<'_, T>, b: Matrix<'_, T>) {
    checked(out, step, T::one(), Base::Zero, a, b);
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
    fn at(self, row: usize) -> Target<'static, T> {
        let Self { data, step, scale, base } = self;
        Target { data: data.wrapping_add(row * step), starts: Starts::Every(step), scale, base }
    }

    /// Names the element type, which must be `T` under another name.
    fn cast<U: Pod>(self) -> Output<U> {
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
            DType::F32 => real::<f32>(out.cast(), a.cast(), b.cast()),
            DType::F64 => real::<f64>(out.cast(), a.cast(), b.cast()),
            DType::I64 => integer(out.cast(), a.cast(), b.cast()),
            _ => complex(out.cast(), a.cast(), b.cast()),
        }
    }
}

unsafe fn integer(out: Output<i64>, a: Matrix<'_, i64>, b: Matrix<'_, i64>) {
    // SAFETY: see `product_into`.
    unsafe { out.start(a.rows, b.cols) };
    dispatch!(_S => for row in 0..a.rows {
        // SAFETY: see `product_into`.
        let sums = unsafe { std::slice::from_raw_parts_mut(out.data.add(row * out.step), b.cols) };
        for term in 0..a.cols {
            let value = a.at(row, term).wrapping_mul(out.scale);
            let add = |(sum, right): (&mut i64, i64)| *sum = sum.wrapping_add(value.wrapping_mul(right));
            match b.col_step {
                1 => sums.iter_mut().zip(b.data[term * b.row_step..].iter().copied()).for_each(add),
                _ => sums.iter_mut().zip((0..b.cols).map(|col| b.at(term, col))).for_each(add),
            }
        }
    });
}

unsafe fn complex(out: Output<Complex64>, a: Matrix<'_, Complex64>, b: Matrix<'_, Complex64>) {
    let steps = |matrix: Matrix<'_, Complex64>| (matrix.col_step as isize, matrix.row_step as isize);
    let ((a_col, a_row), (b_col, b_row)) = (steps(a), steps(b));
    // SAFETY: see `product_into`.
    unsafe {
        out.start(a.rows, b.cols);
        #[rustfmt::skip]
        gemm::gemm(
            a.rows, b.cols, a.cols,
            out.data, 1, out.step as isize, true,
            a.data.as_ptr(), a_col, a_row,
            b.data.as_ptr(), b_col, b_row,
            1.0.into(), out.scale, false, false, false, gemm::Parallelism::None,
        );
    }
}

unsafe fn real<T: Real>(out: Output<T>, a: Matrix<'_, T>, b: Matrix<'_, T>) {
    let one_column = b.cols == 1 && out.step == 1 && !matches!(out.base, Base::Row(_));
    // SAFETY: see `product_into`. A column without gaps is a row too.
    unsafe {
        if a.rows.max(a.cols).max(b.cols) <= 4 && !a.paired {
            plain(out, a, b);
        } else if [a.rows, a.col_step, b.cols, b.row_step] == [1; 4] && !a.paired {
            let [sum] = dispatch!(S => sums!(T::Vector<S>, a.cols, 1, |at| [at.load(a.data) * at.load(b.data)]));
            out.update(0, 0, |base| base + out.scale * T::of(sum));
        } else if a.col_step == 1 && b.row_step == 1 && a.rows.min(b.cols) <= 2 && a.cols >= tile::lanes::<T>() {
            dispatch!(S, T, paired: a.paired => dots::<T, T::Vector<S>>(out, a, b));
        } else if one_column && a.row_step == 1 {
            blocked(out, b.t(), a.t());
        } else {
            blocked(out, a, b);
        }
    }
}

/// For matrices smaller than a vector.
unsafe fn plain<T: Real>(out: Output<T>, a: Matrix<'_, T>, b: Matrix<'_, T>) {
    let mut right = [[T::zero(); 4]; 4];
    (0..b.rows).for_each(|term| (0..b.cols).for_each(|col| right[term][col] = b.at(term, col)));
    for row in 0..a.rows {
        let add = |sums: [T; 4], term: usize| std::array::from_fn(|col| sums[col] + a.at(row, term) * right[term][col]);
        for (col, sum) in (0..b.cols).zip((0..a.cols).fold([T::zero(); 4], add)) {
            // SAFETY: see `product_into`.
            unsafe { out.update(row, col, |base| base + out.scale * sum) };
        }
    }
}

/// Each element as a dot product of adjacent values, for results too thin to repay transposing.
#[inline(always)]
unsafe fn dots<T: Real, V: Vector<Element = T>>(out: Output<T>, a: Matrix<'_, T>, b: Matrix<'_, T>) {
    const GROUP: usize = 4;
    let flipped = b.cols < a.rows;
    let (few, many) = if flipped { (b.t(), a) } else { (a, b.t()) };
    for first in (0..many.rows).step_by(GROUP) {
        let lines: [_; GROUP] = std::array::from_fn(|i| &many.data[(first + i).min(many.rows - 1) * many.row_step..]);
        for index in 0..few.rows {
            let mut totals = [V::zero(); GROUP];
            for (block, values) in few.data[index * few.row_step..][..few.cols].chunks(DEPTH * V::LANES).enumerate() {
                let (mut sums, mut at) = ([V::zero(); GROUP], block * DEPTH * V::LANES);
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
                let (row, col, sum) = if flipped { (other, index, total.sum()) } else { (index, other, total.sum()) };
                // SAFETY: see `product_into`.
                unsafe { out.update(row, col, |base| base + out.scale * sum) };
            }
        }
    }
}

#[derive(Clone, Copy, Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

thread_local! {
    /// Room for one packed panel, and for one packed block of the left factor once that has been needed.
    static PACKED: RefCell<[Vec<CacheLine>; 2]> = const { RefCell::new([Vec::new(), Vec::new()]) };
}

fn room<T: Pod>(lines: &mut Vec<CacheLine>, bytes: usize) -> &mut [T] {
    if lines.len() * 64 < bytes {
        lines.resize(bytes.div_ceil(64), CacheLine([0; 64]));
    }
    bytemuck::cast_slice_mut(lines)
}

/// Multiplies a block of `a` that fits the cache by every panel of `b`, which is packed into `room` if it must be.
#[inline]
unsafe fn by_panels<T: Real>(
    target: Target<'_, T>,
    a: Matrix<'_, T>,
    b: Matrix<'_, T>,
    in_place: bool,
    room: &mut [T],
) {
    let (lanes, width) = (tile::lanes::<T>(), tile::panel_width::<T>());
    let (data, starts) = (a.data.as_ptr(), Starts::Every(a.row_step));
    let left = Left { data, rows: a.rows, starts, runs: &[[0, 0]], run: a.cols, step: a.col_step, paired: b.paired };
    let mut col = 0;
    while col < b.cols {
        let part = b.block(0..b.rows, col..b.cols.min(col + width));
        let mut panel = Panel { data: part.data.as_ptr(), cols: part.cols, step: part.row_step };
        // The lane counts are powers of two.
        if !in_place || part.cols & (lanes - 1) != 0 {
            let step = (part.cols + lanes - 1) & !(lanes - 1);
            pack(room, step, part);
            panel = Panel { data: room.as_ptr(), step, ..panel };
        }
        // SAFETY: both factors come from matrices, and the caller vouches for the target.
        unsafe { tile::multiply(&left, panel, &target.right(col)) };
        col += width;
    }
}

unsafe fn blocked<T: Real>(out: Output<T>, a: Matrix<'_, T>, b: Matrix<'_, T>) {
    let (lanes, width) = (tile::lanes::<T>(), tile::panel_width::<T>());
    // Rows of `b` are used where they lie if they are read only a few times, or are as compact as packed ones.
    let in_place = b.col_step == 1 && (a.rows <= 12 || b.row_step <= 2 * width);
    // Few rows are bound by reading `b`, which goes fastest along a few rows at a time.
    let depth = if in_place && a.rows <= 4 && b.cols > 2 * width && b.rows <= 32 * DEPTH { 32 } else { DEPTH };
    // Elements that lie far apart share a few cache sets, and evict each other before the next panel comes.
    let scattered = b.cols > width && a.rows > 12 && (a.col_step > 2 * lanes || a.row_step > 4 * DEPTH);
    PACKED.with_borrow_mut(|[panel_room, left_room]| {
        let panel_room = room(panel_room, PANEL_BYTES);
        if !scattered && a.cols <= depth && a.rows * a.cols * size_of::<T>() <= LEFT_BYTES {
            // SAFETY: the caller's promise.
            return unsafe { by_panels(out.at(0), a, b, in_place, panel_room) };
        }
        for rows in Pieces::new(a.rows, LEFT_BYTES / size_of::<T>() / a.cols.min(DEPTH), TILE_ROWS).iter() {
            for terms in Pieces::new(a.cols, depth, 16).iter() {
                let (mut block, target) =
                    (a.block(rows.clone(), terms.clone()), out.at(rows.start).term(terms.start == 0));
                if scattered {
                    // An odd number of vectors per row spreads the rows over all sets.
                    let step = (block.cols.div_ceil(lanes) | 1) * lanes;
                    let packed = room(left_room, block.rows * step * size_of::<T>());
                    pack(packed, step, block);
                    block = Matrix::new(packed, [block.rows, block.cols], [step, 1]);
                }
                // SAFETY: the target is a block of `out`.
                unsafe { by_panels(target, block, b.block(terms, 0..b.cols), in_place, panel_room) };
            }
        }
    });
}
