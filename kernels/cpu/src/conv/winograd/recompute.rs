//! Single tiles of the output as plain sums over their windows, in place of results that were not accurate enough.

use super::forward::Operands;
use super::tiles::{Pixel, SIDE};
use crate::conv::panels::Panels;
use crate::matmul::tile::{self, Base, Left, Panel, Starts, TILE_ROWS, Target};
use crate::matmul::{DEPTH, Pieces};
use crate::{Buffer, Result, threads, try_collect};

/// Enough to repay fetching the filter, and few enough for their windows to stay in the cache.
const PIXELS_PER_TASK: usize = 2 * TILE_ROWS;

/// Overwrites `tiles` of the output. No tile's bits depend on which others are among them.
pub(super) fn recompute(operands: &Operands<'_>, tiles: impl Iterator<Item = usize>) -> Result<()> {
    let pixels = tiles.flat_map(|tile| {
        let corner = operands.source.grid.corner(tile);
        (0..SIDE * SIDE).map(move |i| Pixel { row: corner.row + i / SIDE, col: corner.col + i % SIDE, ..corner })
    });
    let mut pixels = try_collect(pixels.filter(|&pixel| operands.output.frame.offset(pixel).is_some()))?;
    if pixels.is_empty() {
        return Ok(());
    }
    let panels = Panels::new(operands.filter, tile::panel_width::<f32>(), pixels.len() <= PIXELS_PER_TASK)?;
    threads::try_for_chunks(&mut pixels, PIXELS_PER_TASK, |_, pixels| multiply(operands, &panels, pixels))
}

/// Sets `pixels` to the products of their windows and the filter.
fn multiply(operands: &Operands<'_>, panels: &Panels<'_, f32>, pixels: &[Pixel]) -> Result<()> {
    let Operands { filter, bias, output, .. } = operands;
    let windows = gather_windows(operands, pixels)?;
    let window_len = 9 * filter.inputs;
    let places: Vec<usize> = pixels.iter().filter_map(|&pixel| output.frame.offset(pixel)).collect();
    let base = bias.map_or(Base::Zero, |bias| Base::Row(bias.as_ptr()));
    let target = Target { data: output.data.as_ptr(), starts: Starts::At(&places), scale: 1.0, base };
    panels.for_each(0..panels.count, |index, packed| {
        let first = index * panels.width;
        for terms in Pieces::new(window_len, DEPTH, 16).iter() {
            let left = Left {
                data: windows.as_slice::<f32>()[terms.start..].as_ptr(),
                rows: places.len(),
                starts: Starts::Every(window_len),
                runs: &[[0, 0]],
                run: terms.len(),
                step: 1,
                paired: false,
            };
            let panel = Panel {
                data: packed[terms.start * panels.width..].as_ptr(),
                cols: panels.width.min(filter.outputs - first),
                step: panels.width,
            };
            // SAFETY: each window and the panel have these terms, and each task has its own pixels of the output.
            unsafe { tile::multiply(&left, panel, &target.right(first).term(terms.start == 0)) };
        }
        Ok(())
    })
}

/// The window of each pixel, as `[pixels, taps, channels]`.
fn gather_windows(Operands { source, taps, .. }: &Operands<'_>, pixels: &[Pixel]) -> Result<Buffer> {
    let channels = source.channels;
    let mut windows = Buffer::scratch::<f32>(pixels.len() * 9 * channels)?;
    for (window, &pixel) in windows.as_mut_slice::<f32>().chunks_exact_mut(9 * channels).zip(pixels) {
        for (position, tap) in taps.iter().enumerate() {
            let to = &mut window[tap * channels..][..channels];
            match source.frame.offset(Pixel { row: pixel.row + position / 3, col: pixel.col + position % 3, ..pixel }) {
                Some(offset) => to.copy_from_slice(&source.data[offset..][..channels]),
                None => to.fill(0.0),
            }
        }
    }
    Ok(windows)
}
