//! A filter as panels for the micro-kernel: `[groups, panels, taps, inputs, width]`.

use std::ops::Range;
use std::sync::Arc;

use super::views::Filter;
use crate::matmul::pack::pack;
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

    /// Calls `visit` with the index of each of some panels, and with that panel: `[taps, inputs, width]`.
    pub(super) fn for_each(
        &self,
        indices: Range<usize>,
        mut visit: impl FnMut(usize, &[T]) -> Result<()>,
    ) -> Result<()> {
        let at_once = self.packed_at_once().min(indices.len()).max(1);
        let mut room = self.packed.is_none().then(|| Buffer::scratch::<T>(at_once * self.len)).transpose()?;
        for first in indices.clone().step_by(at_once) {
            let len = at_once.min(indices.end - first) * self.len;
            let panels = match (&self.packed, &mut room) {
                (Some(packed), _) => &packed.as_slice()[first * self.len..][..len],
                (None, room) => {
                    let room = &mut room.as_mut().expect("there is room").as_mut_slice()[..len];
                    self.pack(first, room);
                    room
                }
            };
            (first..).zip(panels.chunks(self.len)).try_for_each(|(index, panel)| visit(index, panel))?;
        }
        Ok(())
    }

    /// How many panels are best packed side by side.
    fn packed_at_once(&self) -> usize {
        /// Memory is slow to deliver shorter pieces of rows that lie far apart, while longer ones fill the cache.
        const ROW_BYTES: usize = 256;

        let outputs_are_adjacent = self.filter.steps[1] == 1 && self.filter.groups == 1;
        if outputs_are_adjacent { ROW_BYTES.div_ceil(self.width * size_of::<T>()) } else { 1 }
    }

    fn pack_all(&self) -> Result<Buffer> {
        /// A tap with fewer weights does not repay a task of its own.
        const FEWEST_PER_TAP: usize = threads::GRAIN / 4;

        let mut buffer = Buffer::scratch::<T>(Layout::count(&[self.filter.groups, self.count, self.len])?)?;
        let per_task = threads::GRAIN.div_ceil(self.len).max(self.packed_at_once());
        let leaves_threads_idle = (self.filter.groups * self.count).div_ceil(per_task) < threads::count();
        let tap_len = self.len / self.filter.taps;
        if leaves_threads_idle && self.filter.tap_step > 1 && tap_len >= FEWEST_PER_TAP {
            threads::for_chunks(buffer.as_mut_slice(), tap_len, |task, to| self.pack_tap(task, to));
        } else {
            threads::for_chunks(buffer.as_mut_slice(), per_task * self.len, |task, to| self.pack(task * per_task, to));
        }
        Ok(buffer)
    }

    /// Fills `to` with one tap of one panel. `index` counts the taps of all panels.
    fn pack_tap(&self, index: usize, to: &mut [T]) {
        let Self { filter, count, width, .. } = *self;
        let panel = index / filter.taps;
        let start = panel % count * width;
        let outputs = start..filter.outputs.min(start + width);
        pack(to, width, filter.matrix(panel / count, index % filter.taps, 0..filter.inputs, outputs));
    }

    /// Fills `to` with panels from the `first` on.
    fn pack(&self, first: usize, to: &mut [T]) {
        let Self { filter, count, width, .. } = *self;
        let at_once = self.packed_at_once();
        for (index, panels) in (first..).step_by(at_once).zip(to.chunks_mut(at_once * self.len)) {
            let start = index % count * width;
            let end = filter.outputs.min(start + panels.len() / self.len * width);
            filter.pack(panels, width, index / count, 0..filter.inputs, start..end);
        }
    }
}
