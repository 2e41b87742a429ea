//! The strided-iteration engine under the element-wise, copying and reducing kernels.
//!
//! [`Walk`] merges dimensions and visits any range of elements as straight runs. [`Reader`] builds on it to
//! hand a kernel contiguous tiles of a wide type, whatever the array's dtype and strides, so that arithmetic
//! is written once, as a loop over slices.

use std::ops::Range;

use bytemuck::Pod;
use smallvec::SmallVec;

use crate::element::{with_bits, with_element};
use crate::simd::{dispatch, halves, opaque};
use crate::{Array, DType, Element, Layout, Wide};

/// Elements per tile: a few tiles fit in the first-level cache together. Smaller ones would cost more calls.
pub const TILE: usize = 512;

/// Row-major iteration over `N` layouts of one shape, in as few dimensions as they allow.
#[derive(Clone, Debug)]
pub struct Walk<const N: usize> {
    /// The size and strides of all dimensions but the innermost, outermost first.
    outer: SmallVec<[(usize, [usize; N]); 4]>,
    /// The length of a whole run.
    pub run: usize,
    /// Each layout's stride within a run.
    pub strides: [usize; N],
}

impl<const N: usize> Walk<N> {
    /// Iterates over `shape`, with one set of strides per operand.
    #[inline]
    pub fn new(shape: &[usize], strides: [&[usize]; N]) -> Self {
        let mut outer = SmallVec::<[(usize, [usize; N]); 4]>::new();
        for (dim, &size) in shape.iter().enumerate().filter(|&(_, &size)| size != 1) {
            let steps = strides.map(|strides| strides[dim]);
            match outer.last_mut() {
                Some(last) if last.1 == steps.map(|step| step * size) => *last = (last.0 * size, steps),
                _ => outer.push((size, steps)),
            }
        }
        let (run, strides) = outer.pop().unwrap_or((1, [1; N]));
        Self { outer, run, strides }
    }

    /// The number of elements.
    pub fn numel(&self) -> usize {
        self.outer.iter().map(|&(size, _)| size).product::<usize>() * self.run
    }

    /// Whether all elements form one run.
    pub fn is_flat(&self) -> bool {
        self.outer.is_empty()
    }

    /// Each operand's offset of the element at a row-major position.
    #[inline]
    pub fn offsets(&self, position: usize) -> [usize; N] {
        let mut offsets = [0; N];
        let mut rest = position;
        let mut size = self.run;
        let mut steps = self.strides;
        for &outer in self.outer.iter().rev() {
            (0..N).for_each(|k| offsets[k] += rest % size * steps[k]);
            rest /= size;
            (size, steps) = outer;
        }
        std::array::from_fn(|k| offsets[k] + rest * steps[k])
    }

    /// Calls `visit(offsets, len)` for each run of the elements at the row-major positions `range`, in order.
    /// Offsets count from each operand's first element.
    #[inline(always)]
    pub fn for_runs(&self, range: Range<usize>, mut visit: impl FnMut([usize; N], usize)) {
        // Neighbouring runs are a step apart. Only where the next dimension wraps are the offsets worked out anew.
        let (rows, steps) = self.outer.last().copied().unwrap_or((1, [0; N]));
        let mut position = range.start;
        while position < range.end {
            let row = position / self.run;
            let mut skipped = position % self.run;
            let mut offsets = self.offsets(position - skipped);
            let end = range.end.min(position - skipped + (rows - row % rows) * self.run);
            while position < end {
                let len = (end - position).min(self.run - skipped);
                visit(std::array::from_fn(|k| offsets[k] + skipped * self.strides[k]), len);
                (0..N).for_each(|k| offsets[k] += steps[k]);
                position += len;
                skipped = 0;
            }
        }
    }

    /// Each layout's step from one run to the next, within a block.
    pub fn steps(&self) -> [usize; N] {
        self.outer.last().map_or([0; N], |&(_, steps)| steps)
    }

    /// Calls `visit(offsets, [runs, len])` for blocks of equally long runs that lie [`steps`](Self::steps) apart.
    /// Together they are the elements at the positions `range`, in order.
    #[inline(always)]
    pub fn for_blocks(&self, range: Range<usize>, mut visit: impl FnMut([usize; N], [usize; 2])) {
        let rows = self.outer.last().map_or(1, |&(rows, _)| rows);
        let mut position = range.start;
        while position < range.end {
            let len = (range.end - position).min(self.run - position % self.run);
            let runs =
                if len < self.run { 1 } else { ((range.end - position) / len).min(rows - position / len % rows) };
            visit(self.offsets(position), [runs, len]);
            position += runs * len;
        }
    }

    /// [`for_runs`](Self::for_runs) for a caller that is compiled for many types. It costs a call for each run.
    #[inline(never)]
    pub fn visit_runs(&self, range: Range<usize>, visit: &mut dyn FnMut([usize; N], usize)) {
        self.for_runs(range, visit);
    }

    /// The same for [`for_blocks`](Self::for_blocks).
    #[inline(never)]
    pub fn visit_blocks(&self, range: Range<usize>, visit: &mut dyn FnMut([usize; N], [usize; 2])) {
        self.for_blocks(range, visit);
    }
}

/// Reads an array of any dtype and strides as contiguous values of `W`.
pub struct Reader<'a, W> {
    array: &'a Array,
    walk: Walk<1>,
    widen: fn(&[u8], &mut [W]),
}

impl<'a, W: Wide> Reader<'a, W> {
    /// Reads `array` in the row-major order of `layout`, which is the array's own or one derived from it by
    /// permuting and broadcasting.
    pub fn new(array: &'a Array, layout: &Layout) -> Self {
        Self { array, walk: Walk::new(&layout.shape, [&layout.strides]), widen: widener(array.dtype) }
    }

    /// How many of `len` elements from position `start` to read at once: no more than can be borrowed, if that is many.
    #[inline]
    pub fn reach(&self, start: usize, len: usize) -> usize {
        let long_runs = self.array.dtype == W::DTYPE && self.walk.strides == [1] && self.walk.run >= TILE / 2;
        if long_runs { len.min(self.walk.run - start % self.walk.run) } else { len }
    }

    /// The `len` elements from position `start`, if they lie side by side as `W` already.
    #[inline]
    pub fn borrow(&self, start: usize, len: usize) -> Option<&'a [W]> {
        if self.array.dtype != W::DTYPE || self.walk.strides != [1] {
            None
        } else if self.walk.is_flat() {
            Some(&self.array.data()[start..][..len])
        } else {
            let within_run = len > 0 && start % self.walk.run + len <= self.walk.run;
            within_run.then(|| &self.array.data()[self.walk.offsets(start)[0]..][..len])
        }
    }

    /// Fills `tile` with the elements from position `start`.
    #[inline(never)]
    pub fn fill(&self, start: usize, mut tile: &mut [W]) {
        let Self { array, ref walk, .. } = *self;
        if walk.is_flat() {
            return self.convert_run(start * walk.strides[0], tile);
        }
        let positions = start..start + tile.len();
        let mut next_run = |len| tile.split_off_mut(..len).expect("the runs fill the tile");
        if W::DTYPE.is_floating_point() && array.dtype == W::DTYPE {
            let data = array.data::<W>();
            if walk.strides == [1] {
                return walk.visit_blocks(positions, &mut |[offset], [runs, len]| {
                    copy_runs(next_run(runs * len), &data[offset..], [len, walk.steps()[0]], [runs, len]);
                });
            }
            dispatch!(_S => walk.for_runs(
                positions,
                #[inline(always)]
                |[offset], len| gather_run(&data[offset..], walk.strides[0], next_run(len)),
            ));
        } else {
            walk.visit_runs(positions, &mut |[offset], len| self.convert_run(offset, next_run(len)));
        }
    }

    /// Fills `run` with the elements of one run, from an `offset` on.
    fn convert_run(&self, offset: usize, run: &mut [W]) {
        /// Scattered elements are gathered into this many bytes on the stack, and converted from there.
        const GATHERED: usize = 512;

        let Some(last) = run.len().checked_sub(1) else { return };
        let dtype = self.array.dtype;
        let stride = self.walk.strides[0];
        let size = dtype.size();
        let bytes = &self.array.buffer.as_slice::<u8>()[(self.array.layout.offset + offset) * size..];
        let bytes = &bytes[..(last * stride + 1) * size];
        match stride {
            1 => (self.widen)(bytes, run),
            _ if dtype == W::DTYPE => gather_run(bytemuck::cast_slice(bytes), stride, run),
            0 => {
                (self.widen)(bytes, &mut run[..1]);
                run.fill(run[0]);
            }
            _ => {
                let mut room = [0u64; GATHERED / size_of::<u64>()];
                for (index, run) in run.chunks_mut(GATHERED / size).enumerate() {
                    let gathered = &mut bytemuck::cast_slice_mut(&mut room)[..run.len() * size];
                    gather_bytes(dtype, &bytes[index * GATHERED * stride..], stride, gathered);
                    (self.widen)(gathered, run);
                }
            }
        }
    }

    /// `tile.len()` elements from position `start`: borrowed if possible, and otherwise gathered into `tile`.
    #[inline]
    pub fn read<'t>(&'t self, start: usize, tile: &'t mut [W]) -> &'t [W] {
        self.borrow(start, tile.len()).unwrap_or_else(|| {
            self.fill(start, tile);
            tile
        })
    }
}

#[inline(always)]
fn gather_run<T: Copy>(data: &[T], stride: usize, run: &mut [T]) {
    match stride {
        0 => run.fill(data[0]),
        1 => copy_run(run, &data[..run.len()]),
        _ => {
            let from = data[..=(run.len() - 1) * stride].as_ptr();
            // SAFETY: the slicing checked the last element.
            run.iter_mut().enumerate().for_each(|(i, to)| *to = unsafe { *from.add(i * stride) });
        }
    }
}

/// [`gather_run`] on the bytes of elements of any `dtype`.
#[inline(never)]
fn gather_bytes(dtype: DType, data: &[u8], stride: usize, run: &mut [u8]) {
    with_bits!(dtype, T => gather_run::<T>(bytemuck::cast_slice(data), stride, bytemuck::cast_slice_mut(run)));
}

/// `copy_from_slice`, without its call for the short runs that windows and narrow slices have.
#[inline(always)]
pub(crate) fn copy_run<T: Copy>(to: &mut [T], from: &[T]) {
    /// Copies from `N` to `2N` elements as two chunks, which may overlap.
    #[inline(always)]
    fn ends<T: Copy, const N: usize>(to: &mut [T], from: &[T]) {
        to[..N].copy_from_slice(&from[..N]);
        to[from.len() - N..][..N].copy_from_slice(&from[from.len() - N..]);
    }
    match from.len() {
        2..4 => ends::<T, 2>(to, from),
        4..8 => ends::<T, 4>(to, from),
        8..16 => ends::<T, 8>(to, from),
        16..=32 if size_of::<T>() <= 4 => ends::<T, 16>(to, from),
        _ => to.copy_from_slice(from),
    }
}

/// Copies some `runs` of `len` elements, which lie `steps` apart in `to` and in `from`.
#[inline]
pub(crate) fn copy_runs<T: Pod>(to: &mut [T], from: &[T], steps: [usize; 2], [runs, len]: [usize; 2]) {
    let steps = steps.map(|step| step * size_of::<T>());
    copy_byte_runs(bytemuck::cast_slice_mut(to), bytemuck::cast_slice(from), steps, [runs, len * size_of::<T>()]);
}

/// It chooses once how to copy a run, which would otherwise take longer than copying a short one.
#[inline(never)]
fn copy_byte_runs(to: &mut [u8], from: &[u8], steps: [usize; 2], [runs, len]: [usize; 2]) {
    /// From this length on, the call of a library function is cheap beside the copy.
    const LONG: usize = 1024;

    /// Copies each run in chunks of `N` bytes, the last of which may overlap the one before.
    #[inline(always)]
    unsafe fn by_chunks<const N: usize>(to: *mut u8, from: *const u8, steps: [usize; 2], [runs, len]: [usize; 2]) {
        for run in 0..runs {
            // SAFETY: the caller has checked the last run, and that it has at least `N` bytes.
            let copy =
                |at| unsafe { to.add(run * steps[0] + at).copy_from_nonoverlapping(from.add(run * steps[1] + at), N) };
            let mut at = 0;
            while at + N < len {
                copy(at);
                // The compiler would otherwise make this loop a call.
                at = opaque(at + N);
            }
            copy(len - N);
        }
    }
    let Some(last) = runs.checked_sub(1) else { return };
    let to = &mut to[..last * steps[0] + len];
    let from = &from[..last * steps[1] + len];
    if !(2..LONG).contains(&len) {
        return (0..runs).for_each(|run| to[run * steps[0]..][..len].copy_from_slice(&from[run * steps[1]..][..len]));
    }
    let (to, from, shape) = (to.as_mut_ptr(), from.as_ptr(), [runs, len]);
    // SAFETY: the slicing checked the last run.
    dispatch!(_S => unsafe {
        match len {
            64.. => by_chunks::<64>(to, from, steps, shape),
            32.. => by_chunks::<32>(to, from, steps, shape),
            16.. => by_chunks::<16>(to, from, steps, shape),
            8.. => by_chunks::<8>(to, from, steps, shape),
            _ => by_chunks::<2>(to, from, steps, shape),
        }
    });
}

#[inline(always)]
fn convert<A: Element, B: Element>(from: &[A], to: &mut [B]) {
    if const { A::DTYPE as u8 == B::DTYPE as u8 } { copy_run(to, bytemuck::cast_slice(from)) } else { recast(from, to) }
}

/// Its callers share one copy of the loop for each pair of types.
#[inline(never)]
fn recast<A: Element, B: Element>(from: &[A], to: &mut [B]) {
    use DType::*;
    use bytemuck::{cast_slice, cast_slice_mut};

    #[inline(always)]
    fn each<A: Element, B: Element>(from: &[A], to: &mut [B]) {
        to.iter_mut().zip(from).for_each(|(to, from)| *to = from.cast());
    }
    if const { matches!((A::DTYPE, B::DTYPE), (F16, F32)) } {
        halves::widen_f16(cast_slice(from), cast_slice_mut(to));
    } else if const { matches!((A::DTYPE, B::DTYPE), (F32, F16)) } {
        halves::narrow_f16(cast_slice(from), cast_slice_mut(to));
    } else if const { is_common(A::DTYPE, B::DTYPE) || is_common(B::DTYPE, A::DTYPE) } {
        dispatch!(_S => each(from, to));
    } else {
        each(from, to);
    }
}

/// Whether conversions between a stored and a wide type are frequent enough to be compiled per instruction set.
const fn is_common(stored: DType, wide: DType) -> bool {
    use DType::*;
    matches!((stored, wide), (Bool | U8 | BF16 | F64, F32) | (Bool | U8 | I32, I64) | (Complex64, Complex128))
}

/// The function that narrows a tile of `W` into the bytes of as many elements of `dtype`.
pub fn narrower<W: Wide>(dtype: DType) -> fn(&[W], &mut [u8]) {
    fn narrow<W: Wide, T: Element>(tile: &[W], bytes: &mut [u8]) {
        convert::<W, T>(tile, bytemuck::cast_slice_mut(bytes));
    }
    with_element!(dtype, T => narrow::<W, T> as fn(&[W], &mut [u8]))
}

/// The function that widens the bytes of elements of `dtype` into a tile of `W`.
pub fn widener<W: Wide>(dtype: DType) -> fn(&[u8], &mut [W]) {
    fn widen<W: Wide, T: Element>(bytes: &[u8], tile: &mut [W]) {
        convert::<T, W>(bytemuck::cast_slice(bytes), tile);
    }
    with_element!(dtype, T => widen::<W, T> as fn(&[u8], &mut [W]))
}
