//! The gradient of a convolution's weight: the micro-kernel with taps and input channels as rows, and pixels as terms.

use std::ops::Range;

use super::depthwise;
use super::direct::task_count;
use super::patch::{Block, Blocks, Patch, lines};
use super::views::{Axis, Correlation, Image};
use crate::matmul::tile::{self, Base, Left, Panel, Starts, Target};
use crate::matmul::{DEPTH, Pieces, add_parts};
use crate::threads::{self, Disjoint};
use crate::{Buffer, Layout, Real, Result, try_with_capacity};

/// Fills `out`, which is `[taps, inputs, groups * outputs]`, with the sum over all pixels of windows of `x` times `y`.
pub(super) fn gradient<T: Real>(
    x: Image<'_, T>,
    y: Image<'_, T>,
    whole: &Correlation,
    groups: usize,
    out: &mut [T],
) -> Result<()> {
    let (lanes, width) = (tile::lanes::<T>(), tile::panel_width::<T>());
    let (inputs, outputs) = (x.channels / groups, y.channels / groups);
    let (taps, separate) = (out.len() / (inputs * y.channels), inputs == 1 && outputs == 1 && groups > 1);
    // A task has either several small groups, which share its patches, or part of a large one.
    let bundles = Pieces::new(groups, (width / inputs.max(outputs)).max(1), if separate { lanes } else { 1 });
    let (bands, panels) = (Pieces::new(inputs, if taps == 1 { 96 } else { 64 }, 16), outputs.div_ceil(width));
    let (blocks, per_part) = (Blocks::new(whole, DEPTH), bundles.count * bands.count * panels);
    let per_pixel = taps * groups * if separate { 8 } else { inputs * outputs.max(lanes) };
    let parts =
        Pieces::counted(blocks.count(), task_count(whole.pixels().saturating_mul(per_pixel)).div_ceil(per_part), 1);
    let own = Correlation(whole.0.map(|axis| Axis::pointwise(axis.count)));
    sum_of_parts(out, [parts.count, per_part], &|part, task, to| {
        let (bundle, rows) = (bundles.get(task / panels / bands.count), bands.get(task / panels % bands.count));
        let cols = task % panels * width..outputs.min((task % panels + 1) * width);
        let span = |part: &Range<usize>, size| bundle.start * size + part.start..(bundle.end - 1) * size + part.end;
        let (sources, results) = (span(&rows, inputs), span(&cols, outputs));
        let (count, cols) = if separate { (1, results.len()) } else { (bundle.len(), cols.len()) };
        let row_of = |tap| rows.clone().map(move |row| (tap * inputs + row) * y.channels);
        let mut places = try_with_capacity(taps * rows.len())?;
        places.extend((0..taps).flat_map(row_of));
        let target = Target { data: to, starts: Starts::At(&places), scale: T::one(), base: Base::Zero };
        for (index, block) in parts.get(part).map(|index| blocks.get(index)).enumerate() {
            let readable = results.len() - cols + cols.next_multiple_of(lanes);
            let right = Patch::new(&y, &own, &block, results.clone(), [readable, 2 * width])?;
            let patch = Patch::new(&x, whole, &block, sources.clone(), [sources.len(), 2 * width])?;
            let mut terms = try_with_capacity(places.len())?;
            whole.terms(patch.tap_steps).for_each(|(at, _)| terms.extend(at..at + rows.len()));
            let ((runs, run), step) = (runs(&block, patch.steps, right.steps), patch.steps[3]);
            for group in 0..count {
                let (data, starts) = (patch.data()[group * inputs..].as_ptr(), Starts::At(&terms));
                let left = Left { data, rows: terms.len(), starts, runs: &runs, run, step, paired: x.paired };
                let panel = Panel { data: right.data()[group * outputs..].as_ptr(), cols, step: right.steps[3] };
                let multiply = if separate { depthwise::multiply } else { tile::multiply };
                // SAFETY: the patches hold every pixel of the block, and each task has its own channels of its part.
                unsafe { multiply(&left, panel, &target.right(results.start + group * outputs).term(index == 0)) };
            }
        }
        Ok(())
    })
}

/// Where the runs of a block's pixels start in two patches, and their length.
fn runs(block: &Block, left: [usize; 4], right: [usize; 4]) -> (Vec<[usize; 2]>, usize) {
    let (starts, len): (Vec<[usize; 2]>, _) =
        (lines(block, left).zip(lines(block, right)).map(Into::into).collect(), block[3].len());
    let follows = |(line, &start): (usize, &[usize; 2])| start == [left[3], right[3]].map(|step| step * line * len);
    if starts.iter().enumerate().all(follows) { (vec![[0, 0]], len * starts.len()) } else { (starts, len) }
}

/// Sets `out` to a sum of `parts` arrays like it. Between them, the calls `task(part, index, to)` for each index below
/// `per_part` must fill the part at `to`.
pub(super) fn sum_of_parts<T: Real>(
    out: &mut [T],
    [parts, per_part]: [usize; 2],
    task: &(dyn Fn(usize, usize, *mut T) -> Result<()> + Sync),
) -> Result<()> {
    let (len, mut spare) = (out.len(), Buffer::scratch::<T>(Layout::count(&[parts - 1, out.len()])?)?);
    let (first, others) = (Disjoint::new(out), Disjoint::new(spare.as_mut_slice::<T>()));
    threads::try_for_each(parts * per_part, |index| {
        let part = index / per_part;
        let to = if part == 0 { first.as_ptr() } else { others.as_ptr().wrapping_add((part - 1) * len) };
        task(part, index % per_part, to)
    })?;
    add_parts(out, spare.as_slice());
    Ok(())
}
