//! The strided-iteration engine under the element-wise, copying and reducing kernels.
//!
//! [`Walk`] merges dimensions and visits any range of elements as straight runs. [`Reader`] builds on it to
//! hand a kernel contiguous tiles of a wide type, whatever the array's dtype and strides, so that arithmetic
//! is written once, as a loop over slices.

use std::ops::Range;

use smallvec::SmallVec;

use crate::element::with_element;
use crate::simd::dispatch;
use crate::{Array, Element, Layout, Sizes, Wide};

/// Elements per tile: a few tiles fit in the first-level cache together.
pub const TILE: usize = 512;

/// Row-major iteration over `N` layouts of one shape, in as few dimensions as they allow.
#[derive(Clone, Debug)]
pub struct Walk<const N: usize> {
    /// The size and strides of all dimensions but the innermost, outermost first.
    outer: SmallVec<[(usize, [usize; N]); 5]>,
    /// The length of a whole run.
    pub run: usize,
    /// Each layout's stride within a run.
    pub strides: [usize; N],
}

impl<const N: usize> Walk<N> {
    /// Iterates over `shape`, with one set of strides per operand.
    pub fn new(shape: &[usize], strides: [&[usize]; N]) -> Self {
        let mut outer = SmallVec::<[(usize, [usize; N]); 5]>::new();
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
        let mut found = [0; N];
        self.for_runs(position..position + 1, |offsets, _| found = offsets);
        found
    }

    /// Calls `visit(offsets, len)` for each run of the elements at the row-major positions `range`, in order.
    /// Offsets count from each operand's first element.
    #[inline(always)]
    pub fn for_runs(&self, range: Range<usize>, mut visit: impl FnMut([usize; N], usize)) {
        if range.is_empty() {
            return;
        }
        let mut index = Sizes::from_elem(0, self.outer.len());
        let mut offsets = [0; N];
        let (mut row, mut skipped) = (range.start / self.run, range.start % self.run);
        for (index, &(size, steps)) in index.iter_mut().zip(&self.outer).rev() {
            (row, *index) = (row / size, row % size);
            (0..N).for_each(|k| offsets[k] += *index * steps[k]);
        }
        let mut left = range.len();
        loop {
            let len = left.min(self.run - skipped);
            visit(std::array::from_fn(|k| offsets[k] + skipped * self.strides[k]), len);
            (left, skipped) = (left - len, 0);
            if left == 0 {
                return;
            }
            for (index, &(size, steps)) in index.iter_mut().zip(&self.outer).rev() {
                *index += 1;
                (0..N).for_each(|k| offsets[k] += steps[k]);
                if *index < size {
                    break;
                }
                *index = 0;
                (0..N).for_each(|k| offsets[k] -= size * steps[k]);
            }
        }
    }
}

/// Reads an array of any dtype and strides as contiguous values of `W`.
pub struct Reader<'a, W> {
    array: &'a Array,
    walk: Walk<1>,
    gather: fn(&Array, &Walk<1>, usize, &mut [W]),
}

impl<'a, W: Wide> Reader<'a, W> {
    /// Reads `array` in the row-major order of `layout`, which is the array's own or one derived from it by
    /// permuting and broadcasting.
    pub fn new(array: &'a Array, layout: &Layout) -> Self {
        let gather = with_element!(array.dtype, T => gather::<T, W> as fn(&Array, &Walk<1>, usize, &mut [W]));
        Self { array, walk: Walk::new(&layout.shape, [&layout.strides]), gather }
    }

    /// Whether every position holds the same element.
    pub fn is_constant(&self) -> bool {
        self.walk.is_flat() && self.walk.strides == [0]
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
    #[inline]
    pub fn fill(&self, start: usize, tile: &mut [W]) {
        (self.gather)(self.array, &self.walk, start, tile);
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

fn gather<T: Element, W: Wide>(array: &Array, walk: &Walk<1>, start: usize, mut tile: &mut [W]) {
    let data = array.data::<T>();
    walk.for_runs(start..start + tile.len(), |[offset], len| {
        let run;
        (run, tile) = std::mem::take(&mut tile).split_at_mut(len);
        match walk.strides {
            [0] => run.fill(data[offset].cast()),
            [1] => convert(&data[offset..][..len], run),
            [stride] => run.iter_mut().enumerate().for_each(|(i, to)| *to = data[offset + i * stride].cast()),
        }
    });
}

#[inline(always)]
fn convert<A: Element, B: Element>(from: &[A], to: &mut [B]) {
    #[inline(always)]
    fn each<A: Element, B: Element>(from: &[A], to: &mut [B]) {
        to.iter_mut().zip(from).for_each(|(to, from)| *to = from.cast());
    }
    // Only the conversions that most ops on masks and on 16-bit floats pay for are compiled per instruction set.
    if const {
        use crate::DType::*;
        matches!((A::DTYPE, B::DTYPE), (Bool | F16 | BF16, F32) | (F32, Bool | F16 | BF16) | (Bool, I64) | (I64, Bool))
    } {
        dispatch!(_S => each(from, to));
    } else {
        each(from, to);
    }
}

/// The function that narrows a tile of `W` into the bytes of as many elements of `dtype`.
pub fn narrower<W: Wide>(dtype: crate::DType) -> fn(&[W], &mut [u8]) {
    fn narrow<W: Wide, T: Element>(tile: &[W], bytes: &mut [u8]) {
        convert::<W, T>(tile, bytemuck::cast_slice_mut(bytes));
    }
    with_element!(dtype, T => narrow::<W, T> as fn(&[W], &mut [u8]))
}

/// The function that widens the bytes of elements of `dtype` into a tile of `W`.
pub fn widener<W: Wide>(dtype: crate::DType) -> fn(&[u8], &mut [W]) {
    fn widen<W: Wide, T: Element>(bytes: &[u8], tile: &mut [W]) {
        convert::<T, W>(bytemuck::cast_slice(bytes), tile);
    }
    with_element!(dtype, T => widen::<W, T> as fn(&[u8], &mut [W]))
}
