//! A right factor that is packed once for many products: `[panels, terms, panel width]`.

use std::sync::Arc;

use super::blocked::FEW_ROWS;
use super::pack::pack;
use super::tile::{Panel, panel_width};
use super::{Matrix, last_two};
use crate::{Array, Buffer, DType, Result, threads};

/// The panels of the matrix `b`, if its buffer keeps them and a product with so many `rows` would pack them.
pub(super) fn panels(b: &Array, rows: usize) -> Result<Option<Arc<Buffer>>> {
    let [terms, cols] = last_two(b.shape());
    let steps = last_two(&b.layout.strides);
    let width = panel_width::<f32>();
    if b.dtype != DType::F32 || rows <= FEW_ROWS || cols < width || terms == 0 {
        return Ok(None);
    }
    let key = [b.data::<f32>().as_ptr().addr(), terms, cols, steps[0], steps[1], 0, 0, 0, 0, 0];
    b.buffer.kept_form(key, || {
        let b = Matrix::new(b.data::<f32>(), [terms, cols], steps);
        let mut buffer = Buffer::scratch::<f32>(cols.next_multiple_of(width) * terms)?;
        threads::for_chunks(buffer.as_mut_slice(), terms * width, |index, panel| {
            pack(panel, width, b.block(0..terms, index * width..cols.min((index + 1) * width)));
        });
        Ok(buffer)
    })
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
