//! A factor that is packed once, for many products or for all tasks of one. A right one becomes
//! `[panels, terms, panel width]`, and a left one row-major.

use std::ops::Range;
use std::sync::Arc;

use super::blocked::{FEW_ROWS, has_narrow_panels, passes_left_by};
use super::pack::{ROWS_AT_ONCE, pack};
use super::tasks::DEEP_RATIO;
use super::tile::{Panel, panel_width};
use super::{Matrix, Pieces, last_two};
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, Buffer, DType, Result, Wide};

/// A product with this many rows is cut into several blocks of them, each of which would pack the right factor again.
const MANY_ROWS: usize = 256;
/// A larger factor is left to the tasks, which pack it in their caches and so take no memory for it.
const MOST_SHARED_BYTES: usize = 8 << 20;

/// Whether a column-major left factor is made row-major for all tasks. One factor of such a product has to be packed
/// ahead, or each task would repeat that. Every core then fetches what the others wrote, so this one is chosen if it is
/// much the smaller.
pub(super) fn transposes_left<T: Wide>([m, k, n]: [usize; 3], [row_step, col_step]: [usize; 2]) -> bool {
    /// With fewer rows or columns, a task has all of the factor, and packs it only once in any case.
    const SHORTEST_SIDE: usize = 128;

    let is_column_major = row_step == 1 && col_step > 1 && k > 1;
    // A sum that is cut into pieces gives each task its own part of both factors.
    let is_cut_by_columns = (SHORTEST_SIDE..=n / 2).contains(&m) && k < DEEP_RATIO * n;
    let fits = m * k * size_of::<T>() <= MOST_SHARED_BYTES;
    T::DTYPE == DType::F32 && is_column_major && is_cut_by_columns && fits && has_narrow_panels::<f32>()
}

/// The panels of the matrix `b`, if its buffer keeps them or its product with `a` repays packing them ahead.
pub(super) fn panels<T: Wide>(a: Matrix<'_, T>, b: &Array) -> Result<Option<Arc<Buffer>>> {
    let [terms, cols] = last_two(b.shape());
    if b.dtype != DType::F32 || a.rows <= FEW_ROWS || cols < panel_width::<f32>() || terms == 0 {
        return Ok(None);
    }
    let steps = last_two(&b.layout.strides);
    let pack = || pack_all(Matrix::new(b.data(), [terms, cols], steps));
    let key = [b.data::<f32>().as_ptr().addr(), terms, cols, steps[0], steps[1], 0, 0, 0, 0, 0];
    match b.buffer.kept_form(key, pack)? {
        None if a.rows >= MANY_ROWS && !passes_left_by(a) && terms * cols * size_of::<f32>() <= MOST_SHARED_BYTES => {
            Ok(Some(pack()?.into()))
        }
        kept => Ok(kept),
    }
}

/// The tasks follow the order of the source's memory.
fn pack_all(b: Matrix<'_, f32>) -> Result<Buffer> {
    let width = panel_width::<f32>();
    let count = b.cols.div_ceil(width);
    let mut buffer = Buffer::scratch::<f32>(count * b.rows * width)?;
    let packed = Disjoint::new(buffer.as_mut_slice());
    let pack_part = |panel: usize, terms: Range<usize>| {
        // SAFETY: each part of each panel is packed by one task.
        let to = unsafe { packed.slice((panel * b.rows + terms.start) * width, terms.len() * width) };
        pack(to, width, b.block(terms, panel * width..b.cols.min((panel + 1) * width)));
    };
    let tasks = (b.rows * b.cols).div_ceil(GRAIN);
    if b.col_step == 1 {
        let shares = Pieces::counted(b.rows, tasks, ROWS_AT_ONCE);
        threads::for_each(shares.count, |task| {
            let share = shares.get(task);
            for first in share.clone().step_by(ROWS_AT_ONCE) {
                (0..count).for_each(|panel| pack_part(panel, first..share.end.min(first + ROWS_AT_ONCE)));
            }
        });
    } else {
        let shares = Pieces::counted(count, tasks, 1);
        let bands = Pieces::counted(b.rows, tasks.min(threads::count()).div_ceil(shares.count), ROWS_AT_ONCE);
        threads::for_each(shares.count * bands.count, |task| {
            shares.get(task / bands.count).for_each(|panel| pack_part(panel, bands.get(task % bands.count)));
        });
    }
    Ok(buffer)
}

/// A block of packed panels, which starts at the first column of one.
#[derive(Clone, Copy)]
pub(super) struct Packed<T> {
    first: *const T,
    /// The terms of a whole panel.
    depth: usize,
}

impl Packed<f32> {
    /// The block from some term and column on, of a factor with `depth` terms.
    pub(super) fn new(panels: &Buffer, depth: usize, term: usize, col: usize) -> Self {
        Self { first: panels.as_slice::<f32>()[col * depth + term * panel_width::<f32>()..].as_ptr(), depth }
    }
}

impl<T: crate::Real> Packed<T> {
    /// The part from `term` on.
    pub(super) fn below(self, term: usize) -> Self {
        Self { first: self.first.wrapping_add(term * panel_width::<T>()), ..self }
    }

    /// The panel that starts at `col`.
    pub(super) fn panel(self, col: usize, cols: usize) -> Panel<T> {
        Panel { data: self.first.wrapping_add(col * self.depth), cols, step: panel_width::<T>() }
    }
}
