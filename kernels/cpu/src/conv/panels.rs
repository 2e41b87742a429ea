//! A filter as panels for the micro-kernel: `[groups, panels, taps, inputs, width]`.

use std::sync::Arc;

use super::views::Filter;
use crate::matmul::tile;
use crate::{Buffer, Layout, Real, Result, threads};

pub(super) struct Panels<'a, T> {
    filter: Filter<'a, T>,
    /// All panels, unless each is packed when it is asked for.
    packed: Option<Arc<Buffer>>,
    /// The panels of one group.
    pub count: usize,
    pub width: usize,
    /// The elements of one panel.
    pub len: usize,
}

impl<'a, T: Real> Panels<'a, T> {
    /// If each panel `is_read_once`, packing it just before that spares it a trip through memory.
    pub(super) fn new(filter: Filter<'a, T>, widest: usize, is_read_once: bool) -> Result<Self> {
        let width = filter.outputs.next_multiple_of(tile::lanes::<T>()).min(widest);
        let count = filter.outputs.div_ceil(width);
        let panels = Self { filter, packed: None, count, width, len: filter.taps * filter.inputs * width };
        let packed = match filter.buffer.kept_form(filter.key(width), || panels.pack_all())? {
            None if !is_read_once => Some(Arc::new(panels.pack_all()?)),
            kept => kept,
        };
        Ok(Self { packed, ..panels })
    }

    /// One panel, `[taps, inputs, width]`. It may be packed into `room`.
    pub(super) fn get<'p>(&'p self, index: usize, room: &'p mut Option<Buffer>) -> Result<&'p [T]> {
        if let Some(packed) = &self.packed {
            return Ok(&packed.as_slice()[index * self.len..][..self.len]);
        }
        let room = room.take().map_or_else(|| Buffer::scratch::<T>(self.len), Ok).map(|buffer| room.insert(buffer))?;
        self.pack(index, room.as_mut_slice());
        Ok(room.as_slice())
    }

    fn pack_all(&self) -> Result<Buffer> {
        let mut buffer = Buffer::scratch::<T>(Layout::count(&[self.filter.groups, self.count, self.len])?)?;
        let per_task = threads::GRAIN.div_ceil(self.len);
        threads::for_chunks(buffer.as_mut_slice(), per_task * self.len, |task, panels| {
            (task * per_task..).zip(panels.chunks_mut(self.len)).for_each(|(index, panel)| self.pack(index, panel));
        });
        Ok(buffer)
    }

    fn pack(&self, index: usize, to: &mut [T]) {
        let Self { filter, count, width, .. } = *self;
        let col = index % count * width;
        filter.pack(to, width, index / count, 0..filter.inputs, col..filter.outputs.min(col + width));
    }
}
