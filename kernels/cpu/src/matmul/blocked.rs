//! Cache blocking: the loops around the micro-kernel, for a product on one thread.
//!
//! A block of the left factor stays in the second-level cache while the panels of the right factor pass by. Either is
//! packed into a buffer first, unless it is as quick to read where it lies.
//!
//! With AVX2 and NEON a panel takes only one cache line from each row, which is too little to read memory quickly. So
//! there a group of panels is packed at once and stays in the cache, while the left factor passes by in strips.

use std::cell::RefCell;

use bytemuck::Pod;

use super::kept::Packed;
use super::lookahead::{Lookahead, Region};
use super::pack::{pack, pack_panels};
use super::product::Output;
use super::tile::{self, Left, Panel, Starts, TILE_ROWS, Target};
use super::{Matrix, Pieces, row};
use crate::{DType, Real, Wide};

/// The terms that are summed in registers at once, `kc` in BLIS. More would store the result less often, but make a
/// panel outgrow the cache. Summing in such blocks also bounds the rounding error.
pub(crate) const DEPTH: usize = 384;
/// Terms are cut at multiples of the widest vector, so a block may be up to this much deeper than [`DEPTH`].
const TERM_UNIT: usize = 16;
/// The bytes of a block of the left factor. With a panel, they fill a second-level cache of 512 KiB. A smaller block
/// would have the right factor packed more often.
pub(super) const LEFT_BYTES: usize = 400 << 10;
/// The bytes of the largest panel, whose rows are four vectors of 64 bytes.
const PANEL_BYTES: usize = (DEPTH + TERM_UNIT) * 4 * 64;

/// Panels that are packed already need no tall block to repay that. A block with this many rows for each of a panel's
/// columns hides their reading, and stays in the cache even if its rows are a page apart.
const ROWS_PER_PACKED_COLUMN: usize = 6;

/// The narrow panels of a group, which fill under half of the second-level cache.
const GROUP: usize = 8;
const GROUP_BYTES: usize = GROUP * (DEPTH + TERM_UNIT) * size_of::<CacheLine>();
/// The rows of a strip, which fit beside them. Each panel is read from that cache once for each strip.
const STRIP: usize = 2 * TILE_ROWS;

/// The rows that pass by one group. More would hardly repay its packing better, and be read from main memory again for
/// the next group.
const MOST_PASSING_ROWS: usize = 2048;

/// So many rows are at most two tiles, which read a panel too seldom to repay packing either factor.
pub(super) const FEW_ROWS: usize = 12;

/// Whether the left factor `a` is read where it lies, once for each group of panels. Its tasks then do best to share
/// all of it, so that none packs the same panels as another.
#[inline]
pub(super) fn passes_left_by<T: Wide>(a: Matrix<'_, T>) -> bool {
    T::DTYPE == DType::F32 && !a.paired && has_narrow_panels::<f32>() && a.col_step == 1 && a.rows < MOST_PASSING_ROWS
}

#[inline]
pub(super) fn has_narrow_panels<T: Real>() -> bool {
    tile::panel_width::<T>() * size_of::<T>() <= size_of::<CacheLine>()
}

/// Which factors of a product are packed, and how deep its blocks are.
struct Blocking {
    packs_left: bool,
    /// A ragged last panel is packed in any case, because the micro-kernel reads whole vectors.
    packs_right: bool,
    /// Whether several panels are packed at once.
    packs_groups: bool,
    depth: usize,
}

impl Blocking {
    /// So many rows are one tile, whose time goes to reading the right factor from memory.
    const STREAMING_ROWS: usize = 4;
    /// Such a tile sweeps along only this many rows of the right factor at once, which the prefetcher can follow.
    const STREAMING_DEPTH: usize = 32;
    /// The prefetcher follows rows that lie no more bytes apart than this as one stream, at any depth.
    const NEAR_ROWS: usize = 512;
    /// Each shallow block adds one rounding to the result, so longer sums than this keep the full depth.
    const MOST_STREAMED_TERMS: usize = Self::STREAMING_DEPTH * DEPTH;

    #[inline(always)]
    fn choose<T: Real>(a: Matrix<'_, T>, b: Matrix<'_, T>, lanes: usize, is_kept: bool) -> Self {
        let panel_width = tile::panel_width::<T>();
        let has_few_rows = a.rows <= FEW_ROWS;

        let right_is_compact = b.row_step <= 2 * panel_width;
        let packs_right = b.col_step != 1 || !(has_few_rows || right_is_compact);
        let is_one_transposed_strip = b.col_step != 1 && a.rows <= STRIP;
        let packs_groups =
            packs_right && !is_kept && has_narrow_panels::<T>() && b.cols > panel_width && !is_one_transposed_strip;

        // Elements that lie far apart share a few cache sets, and evict each other before the next panel comes.
        let columns_lie_apart = a.col_step > 2 * lanes;
        let left_is_scattered = columns_lie_apart || (a.row_step > 4 * DEPTH && !packs_groups);
        // A wide panel's tiles wait so long for such columns that packing them pays even if they are used once.
        let is_one_wide_panel = b.cols == panel_width && !has_narrow_panels::<T>();
        let packing_pays = b.cols > panel_width || (is_one_wide_panel && columns_lie_apart);
        let packs_left = left_is_scattered && packing_pays && !has_few_rows;

        // The depth decides the order of the sums, so it must not follow from the width of this task's block.
        let rows_lie_apart = !right_is_compact && b.row_step * size_of::<T>() > Self::NEAR_ROWS;
        let streams =
            !packs_right && rows_lie_apart && a.rows <= Self::STREAMING_ROWS && b.rows <= Self::MOST_STREAMED_TERMS;
        Self { packs_left, packs_right, packs_groups, depth: if streams { Self::STREAMING_DEPTH } else { DEPTH } }
    }
}

/// `kept` holds `b` already packed.
///
/// # Safety
///
/// As for [`product_into`](super::product::product_into).
pub(super) unsafe fn blocked<T: Real>(out: Output<T>, a: Matrix<'_, T>, b: Matrix<'_, T>, kept: Option<Packed<T>>) {
    let lanes = tile::lanes::<T>();
    let Blocking { packs_left, packs_right, packs_groups, depth } = Blocking::choose(a, b, lanes, kept.is_some());
    if row::suits(a, b) {
        for terms in Pieces::new(a.cols, depth, TERM_UNIT).iter() {
            let target = out.at(0).term(terms.start == 0);
            // SAFETY: the caller's promise.
            unsafe { row::multiply(target, a.block(0..1, terms.clone()), b.block(terms, 0..b.cols)) };
        }
        return;
    }
    let is_one_block = a.cols <= depth && a.rows * a.cols * size_of::<T>() <= LEFT_BYTES;
    let is_plain = is_one_block && !packs_left && !packs_groups && kept.is_none();
    if is_plain && !packs_right && b.cols & (lanes - 1) == 0 {
        // SAFETY: the caller's promise.
        return unsafe { in_place(out.at(0), a, b) };
    }
    with_packing_room(|[panel_buffer, left_buffer]| {
        let panel_buffer = reserve(panel_buffer, if packs_groups { GROUP_BYTES } else { PANEL_BYTES });
        if is_plain {
            // SAFETY: the caller's promise.
            return unsafe { by_panels(out.at(0), a, b, None, packs_right, panel_buffer) };
        }
        let mut rows_per_block = LEFT_BYTES / size_of::<T>() / a.cols.min(DEPTH);
        if kept.is_some() {
            rows_per_block = rows_per_block.min(ROWS_PER_PACKED_COLUMN * tile::panel_width::<T>());
        } else if packs_groups && !packs_left {
            rows_per_block = MOST_PASSING_ROWS;
        }
        for rows in Pieces::new(a.rows, rows_per_block, TILE_ROWS).iter() {
            for terms in Pieces::new(a.cols, depth, TERM_UNIT).iter() {
                let target = out.at(rows.start).term(terms.start == 0);
                let mut block = a.block(rows.clone(), terms.clone());
                if packs_left {
                    // An odd number of vectors per row spreads the rows over all cache sets.
                    let step = (block.cols.div_ceil(lanes) | 1) * lanes;
                    let packed = reserve(left_buffer, block.rows * step * size_of::<T>());
                    pack(packed, step, block);
                    block = Matrix::new(packed, [block.rows, block.cols], [step, 1]);
                }
                // The next block has the next terms of these rows, or else the first terms of the next rows.
                let (next_row, next_term) = if terms.end < a.cols { (rows.start, terms.end) } else { (rows.end, 0) };
                let next_rows = next_row..a.rows.min(next_row + rows.len());
                let next_terms = next_term..a.cols.min(next_term + terms.len());
                let next = [a.block(next_rows.clone(), next_terms.clone()), b.block(next_terms, 0..b.cols)];
                let _ahead = (!next_rows.is_empty() && kept.is_none()).then(|| look_ahead_to(next));
                let kept = kept.map(|kept| kept.below(terms.start));
                let right = b.block(terms, 0..b.cols);
                // SAFETY: the target is a block of `out`.
                unsafe {
                    match packs_groups {
                        true => by_groups(target, block, right, panel_buffer),
                        false => by_panels(target, block, right, kept, packs_right, panel_buffer),
                    }
                }
            }
        }
    });
}

/// Has the micro-kernel fetch what the product of these factors reads before it can begin.
pub(super) fn look_ahead_to<T: Pod>([a, b]: [Matrix<'_, T>; 2]) -> [Lookahead; 2] {
    let terms = Pieces::new(a.cols, DEPTH, TERM_UNIT).get(0);
    // A left factor is read a strip at a time, unless it has to be transposed.
    let rows = if a.col_step == 1 { STRIP } else { LEFT_BYTES / size_of::<T>() / terms.len().max(1) };
    let cols = GROUP * size_of::<CacheLine>() / size_of::<T>();
    let blocks = [b.block(terms.clone(), 0..b.cols.min(cols)), a.block(0..a.rows.min(rows), terms)];
    blocks.map(|block| Lookahead::new(Region::of(block)))
}

/// Multiplies by every panel of `b` where it lies. Its rows must be whole vectors.
#[inline]
unsafe fn in_place<T: Real>(target: Target<'_, T>, a: Matrix<'_, T>, b: Matrix<'_, T>) {
    let panel_width = tile::panel_width::<T>();
    let left = left(a, b.paired);
    let mut col = 0;
    while col < b.cols {
        let panel = Panel { data: b.data[col..].as_ptr(), cols: panel_width.min(b.cols - col), step: b.row_step };
        // SAFETY: both factors come from matrices, and the caller vouches for the target.
        unsafe { tile::multiply(&left, panel, &target.right(col)) };
        col += panel_width;
    }
}

/// Multiplies a block of `a` that fits the cache by every panel of `b`, which is packed into `buffer` if it must be.
#[inline]
unsafe fn by_panels<T: Real>(
    target: Target<'_, T>,
    a: Matrix<'_, T>,
    b: Matrix<'_, T>,
    kept: Option<Packed<T>>,
    packs_right: bool,
    buffer: &mut [T],
) {
    // The lane count is a power of two, so a mask spares a division.
    let lane_mask = tile::lanes::<T>() - 1;
    let panel_width = tile::panel_width::<T>();
    let left = left(a, b.paired);
    let mut col = 0;
    while col < b.cols {
        let part = b.block(0..b.rows, col..b.cols.min(col + panel_width));
        let mut panel = Panel { data: part.data.as_ptr(), cols: part.cols, step: part.row_step };
        let is_ragged = part.cols & lane_mask != 0;
        if let Some(kept) = kept {
            panel = kept.panel(col, part.cols);
        } else if packs_right || is_ragged {
            let step = (part.cols + lane_mask) & !lane_mask;
            pack(buffer, step, part);
            panel = Panel { data: buffer.as_ptr(), step, ..panel };
        }
        // SAFETY: both factors come from matrices, and the caller vouches for the target.
        unsafe { tile::multiply(&left, panel, &target.right(col)) };
        col += panel_width;
    }
}

/// Multiplies `a` by all of `b`, which is packed into `buffer` a group of panels at a time.
unsafe fn by_groups<T: Real>(target: Target<'_, T>, a: Matrix<'_, T>, b: Matrix<'_, T>, buffer: &mut [T]) {
    let step = tile::panel_width::<T>();
    let panel_len = b.rows * step;
    for first in (0..b.cols).step_by(GROUP * step) {
        let end = b.cols.min(first + GROUP * step);
        pack_panels(buffer, [panel_len, step], b.block(0..b.rows, first..end));
        let _next_group = Lookahead::new(Region::of(b.block(0..b.rows, end..b.cols.min(end + GROUP * step))));
        for rows in Pieces::new(a.rows, STRIP, TILE_ROWS).iter() {
            let target = Target { data: target.data.wrapping_add(target.starts.of(rows.start)), ..target };
            let strip = left(a.block(rows, 0..a.cols), b.paired);
            for (index, col) in (first..end).step_by(step).enumerate() {
                let panel = Panel { data: buffer[index * panel_len..].as_ptr(), cols: step.min(end - col), step };
                // SAFETY: both factors come from matrices, and the caller vouches for the target's evenly spaced rows.
                unsafe { tile::multiply(&strip, panel, &target.right(col)) };
            }
        }
    }
}

#[inline]
fn left<T>(a: Matrix<'_, T>, paired: bool) -> Left<'static, T> {
    let starts = Starts::Every(a.row_step);
    Left { data: a.data.as_ptr(), rows: a.rows, starts, runs: &[[0, 0]], run: a.cols, step: a.col_step, paired }
}

#[derive(Clone, Copy, Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub(super) struct CacheLine([u8; 64]);

/// Lends this thread's room for some packed panels, and for one packed block of the left factor.
#[inline]
pub(super) fn with_packing_room(body: impl FnOnce(&mut [Vec<CacheLine>; 2])) {
    thread_local! {
        static ROOM: RefCell<[Vec<CacheLine>; 2]> = const { RefCell::new([Vec::new(), Vec::new()]) };
    }
    ROOM.with_borrow_mut(body);
}

/// Grows `lines` to at least `bytes`, and returns all of it.
pub(super) fn reserve<T: Pod>(lines: &mut Vec<CacheLine>, bytes: usize) -> &mut [T] {
    if lines.len() * 64 < bytes {
        lines.resize(bytes.div_ceil(64), CacheLine([0; 64]));
    }
    bytemuck::cast_slice_mut(lines)
}
