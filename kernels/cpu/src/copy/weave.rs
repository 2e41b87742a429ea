//! Copies between a few long lines and their elements in turn, such as planes of colours and pixels.
//!
//! A transposed square would be mostly empty here. With a constant number of lines, the compiler shuffles whole vectors
//! instead. That is compiled only for elements of four bytes, and each function is `None` for what it does not suit.

// The loops index several lines at once, and must unroll.
#![allow(clippy::needless_range_loop)]

use std::array;
use std::ops::RangeInclusive;

use bytemuck::cast_slice_mut;

use super::PER_TASK;
use crate::iterate::Walk;
use crate::simd::{MOST_LANES, dispatch};
use crate::threads::{self, Disjoint};
use crate::{Array, Layout, Sizes};

const MOST_LINES: usize = 4;
const LINES: RangeInclusive<usize> = 2..=MOST_LINES;

/// Joins `parts` along `dim`, if the dense `out` has their elements in turn.
pub(super) fn stack(out: &mut Array, parts: &[&Array], dim: usize) -> Option<()> {
    let count = parts.len();
    let len = parts[0].numel();
    let is_line = |part: &&Array| {
        let mut dims = part.shape().iter().zip(&part.layout.strides).zip(&out.layout.strides);
        part.shape()[dim] == 1 && dims.all(|((&size, &step), &out_step)| size == 1 || step * count == out_step)
    };
    if !(LINES.contains(&count) && len >= MOST_LANES && out.layout.strides[dim] == 1 && parts.iter().all(is_line)) {
        return None;
    }
    let mut lines = [&[][..]; MOST_LINES];
    for (line, part) in lines.iter_mut().zip(parts) {
        *line = words(part)?;
    }
    let per_task = PER_TASK / count;
    threads::for_chunks(cast_slice_mut(out.bytes_mut()), per_task * count, |task, woven| {
        weave(woven, &lines.map(|line| line.get(task * per_task..).unwrap_or_default())[..count]);
    });
    Some(())
}

/// Copies `source`, seen as `from`, to the layout `to` of `target`, if one has the other's lines in turn. Both layouts
/// are in the target's memory order.
pub(super) fn rearrange(target: &mut [u8], to: &Layout, source: &Array, from: &Layout) -> Option<()> {
    let source = words(source).filter(|_| to.numel() >= MOST_LINES * MOST_LANES)?;
    let target = Disjoint::new(cast_slice_mut::<u8, u32>(target));
    if let Some(lines) = Lines::find(to, from) {
        lines.for_runs(&|woven, line, len| {
            let starts = &lines.starts;
            let from: [_; MOST_LINES] = array::from_fn(|k| starts.get(k).map_or(&[][..], |at| &source[line + at..]));
            // SAFETY: the target has no element twice.
            weave(unsafe { target.slice(woven, len * starts.len()) }, &from[..starts.len()]);
        });
    } else {
        let lines = Lines::find(from, to)?;
        lines.for_runs(&|woven, line, len| {
            let starts = &lines.starts;
            // SAFETY: as above.
            let own = |at: &usize| unsafe { target.slice(line + at, len) };
            let mut to: [_; MOST_LINES] = array::from_fn(|k| starts.get(k).map(own).unwrap_or_default());
            unweave(&mut to[..starts.len()], &source[woven..][..len * starts.len()]);
        });
    }
    Some(())
}

/// The elements of `x` from its first on, if they have four bytes.
fn words(x: &Array) -> Option<&[u32]> {
    (x.dtype.size() == size_of::<u32>()).then(|| x.data())
}

/// Lines that lie apart in one layout, and are woven together in another.
struct Lines {
    /// Where each line starts in the former, in the order in which the latter has their elements.
    starts: Sizes,
    /// The first line, in the woven layout and in the other.
    walk: Walk<2>,
}

impl Lines {
    fn find(woven: &Layout, apart: &Layout) -> Option<Self> {
        let mut shape = woven.shape.clone();
        let mut starts = Sizes::from_elem(0, 1);
        // The innermost dimensions of the woven layout count the lines, up to the one along which those run.
        loop {
            let dim = (0..shape.len()).find(|&dim| shape[dim] > 1 && woven.strides[dim] == starts.len())?;
            if apart.strides[dim] == 1 {
                break;
            }
            let count = std::mem::replace(&mut shape[dim], 1).checked_mul(starts.len()).filter(|&n| n <= MOST_LINES)?;
            starts = (0..count).map(|k| starts[k % starts.len()] + k / starts.len() * apart.strides[dim]).collect();
        }
        let walk = Walk::new(&shape, [&woven.strides, &apart.strides]);
        let suits = LINES.contains(&starts.len()) && walk.strides == [starts.len(), 1] && walk.run >= MOST_LANES;
        suits.then_some(Self { starts, walk })
    }

    /// Calls `visit(woven offset, first line's offset, len)` for each run, on all threads.
    fn for_runs(&self, visit: &(dyn Fn(usize, usize, usize) + Sync)) {
        let count = self.walk.numel();
        let per_task = PER_TASK / self.starts.len();
        threads::for_each(count.div_ceil(per_task), |task| {
            let positions = task * per_task..count.min((task + 1) * per_task);
            self.walk.visit_runs(positions, &mut |[woven, line], len| visit(woven, line, len));
        });
    }
}

/// Fills `woven` with the elements of the `lines` in turn.
#[inline(never)]
fn weave(woven: &mut [u32], lines: &[&[u32]]) {
    #[inline(always)]
    fn of<const N: usize>(woven: &mut [u32], lines: &[&[u32]]) {
        let groups = woven.as_chunks_mut::<N>().0;
        let lines: [_; N] = array::from_fn(|k| &lines[k][..groups.len()]);
        for i in 0..groups.len() {
            for k in 0..N {
                groups[i][k] = lines[k][i];
            }
        }
    }
    dispatch!(_S => match lines.len() {
        2 => of::<2>(woven, lines),
        3 => of::<3>(woven, lines),
        _ => of::<4>(woven, lines),
    });
}

/// Deals the elements of `woven` out to the `lines` in turn.
#[inline(never)]
fn unweave(lines: &mut [&mut [u32]], woven: &[u32]) {
    #[inline(always)]
    fn of<const N: usize>(lines: &mut [&mut [u32]], woven: &[u32]) {
        let groups = woven.as_chunks::<N>().0;
        let lines: [_; N] = array::from_fn(|k| &mut std::mem::take(&mut lines[k])[..groups.len()]);
        for i in 0..groups.len() {
            for k in 0..N {
                lines[k][i] = groups[i][k];
            }
        }
    }
    dispatch!(_S => match lines.len() {
        2 => of::<2>(lines, woven),
        3 => of::<3>(lines, woven),
        _ => of::<4>(lines, woven),
    });
}
