//! The four arithmetic ops in `f32`, on operands that are read where they lie.
//!
//! Scaling channels or rows, adding a mask and updating in place are most of what models broadcast. These ops cost so
//! little that gathering an operand into a tile would double their time. So they go by runs, in each of which an
//! operand either is contiguous or repeats one value.

use std::ops::Range;
use std::slice;

use super::operand::{is_single, single_value};
use super::{Op, piece_len};
use crate::iterate::Walk;
use crate::simd::{MOST_LANES, Simd, Vector, dispatch, opaque};
use crate::threads::{self, Disjoint};
use crate::{Array, DType, Layout};

/// A shorter run would be mostly a partial vector, so the general loop's long tiles are quicker.
const SHORTEST_RUN: usize = 24;

/// Fills the dense `out`, unless the op or the layouts do not suit. With only one of the `operands`, `out` is the
/// first. The results are those of the table.
pub(super) fn run(op: Op, operands: &[&Array], out: &mut Array) -> Option<()> {
    let is_arithmetic = out.dtype == DType::F32 && matches!(op, Op::Add | Op::Sub | Op::Mul | Op::Div);
    if !is_arithmetic || out.numel() == 0 || operands.iter().any(|x| x.dtype != DType::F32 && !is_single(x)) {
        return None;
    }
    let (first, last) = match *operands {
        [first, last] => (Some(first), last),
        [last] => (None, last),
        _ => return None,
    };
    let order = out.layout.order();
    let in_order = |layout: &Layout| layout.broadcast(out.shape()).permute(&order);
    let layouts = [first.unwrap_or(out), last].map(|x| in_order(&x.layout));
    let walk = Walk::new(&layouts[0].shape, [&layouts[0].strides, &layouts[1].strides]);
    if walk.run < SHORTEST_RUN || walk.strides.iter().any(|&stride| stride > 1) {
        return None;
    }

    let count = walk.numel();
    let [first_number, last_number] = &mut [[0.0]; 2];
    let first = first.map(|first| values(first, first_number));
    let last = values(last, last_number);
    let ends = walk.offsets(count - 1);
    assert!(first.is_none_or(|first| ends[0] < first.len()) && ends[1] < last.len());
    let out = Disjoint::new(&mut out.data_mut::<f32>()[..count]);
    let per_task = piece_len(op, count);
    threads::for_each(count.div_ceil(per_task), |task| {
        let from = [first.map_or(out.as_ptr().cast_const(), <[f32]>::as_ptr), last.as_ptr()];
        let positions = task * per_task..count.min((task + 1) * per_task);
        // SAFETY: the last element of each operand was checked above, and each task has its own positions.
        dispatch!(S => unsafe { apply::<<S as Simd>::F32>(op, &walk, from, out.as_ptr(), positions) });
    });
    Some(())
}

/// The elements of an `f32` array, or the single value of any other, converted into `number`.
fn values<'a>(x: &'a Array, number: &'a mut [f32; 1]) -> &'a [f32] {
    if x.dtype == DType::F32 {
        return x.data();
    }
    *number = [single_value(x)];
    number
}

/// Computes the results at some `positions` of a `walk` whose strides are 0 or 1.
///
/// # Safety
///
/// The walk's offsets must be readable `from` the operands, and the positions writable in `out`.
#[inline(always)]
unsafe fn apply<V: Vector<Element = f32>>(
    op: Op,
    walk: &Walk<2>,
    from: [*const f32; 2],
    out: *mut f32,
    positions: Range<usize>,
) {
    let mut to = out.wrapping_add(positions.start);
    let strides = walk.strides;
    let steps = walk.steps();
    // A repeated value is read as one vector, again and again.
    let mut repeated = [[0.0; MOST_LANES]; 2];
    macro_rules! each_run {
        ($operator:tt, $offsets:ident, $runs:ident, $len:ident) => {
            // SAFETY: the caller's promise.
            unsafe {
                let mut starts = from;
                for run in 0..$runs {
                    // A needless store would take the place of a result among those that wait for memory.
                    for k in [0, 1] {
                        if run == 0 || steps[k] != 0 {
                            let first = from[k].add($offsets[k] + run * steps[k]);
                            starts[k] = start_of::<V>(first, strides[k], &mut repeated[k]);
                        }
                    }
                    let [mut a, mut b] = starts;
                    let mut rest = $len;
                    while rest >= V::LANES {
                        (V::read(a) $operator V::read(b)).write(to);
                        a = a.add(strides[0] * V::LANES);
                        b = b.add(strides[1] * V::LANES);
                        to = to.add(V::LANES);
                        // Unrolling would cost short runs more than it saves long ones.
                        rest = opaque(rest - V::LANES);
                    }
                    if rest > 0 {
                        let a = V::load_partial(slice::from_raw_parts(a, rest));
                        let b = V::load_partial(slice::from_raw_parts(b, rest));
                        (a $operator b).store_partial(slice::from_raw_parts_mut(to, rest));
                        to = to.add(rest);
                    }
                }
            }
        };
    }
    walk.for_blocks(
        positions,
        #[inline(always)]
        |offsets, [runs, len]| match op {
            Op::Add => each_run!(+, offsets, runs, len),
            Op::Sub => each_run!(-, offsets, runs, len),
            Op::Mul => each_run!(*, offsets, runs, len),
            _ => each_run!(/, offsets, runs, len),
        },
    );
}

/// Where to read a run that begins with the readable element `first`: there, or in `room` if it only repeats that.
#[inline(always)]
unsafe fn start_of<V: Vector<Element = f32>>(first: *const f32, stride: usize, room: &mut [f32]) -> *const f32 {
    if stride == 1 {
        return first;
    }
    // SAFETY: the caller's promise.
    V::splat(unsafe { *first }).store(room);
    room.as_ptr()
}
