//! What a kernel is launched with: its share of threads, and its parameters.
//!
//! Every parameter is a whole number of 8-byte words, so the two languages cannot disagree on padding. The
//! C++ side is in `types.cuh` and `work.cuh`.

use smallvec::SmallVec;
use tapegrad_core::{Error, Layout, Result, Sizes};

use crate::{Array, OnDevice};

/// Threads in a warp.
pub(crate) const WARP: usize = 32;
/// Threads in every block.
pub(crate) const BLOCK: usize = 256;
/// About as many threads as a large GPU runs at once. Work is split until there are this many; it does not
/// depend on the GPU, so neither does the order of a sum.
pub(crate) const BUSY: usize = 1 << 17;

/// `count` independent items, each done by a team of one thread, one warp or one block.
#[derive(Clone, Copy)]
pub(crate) struct Work {
    pub(crate) count: usize,
    pub(crate) team: usize,
}

impl Work {
    pub(crate) fn threads(count: usize) -> Self {
        Self { count, team: 1 }
    }

    pub(crate) fn warps(count: usize) -> Self {
        Self { count, team: WARP }
    }

    pub(crate) fn whole_blocks(count: usize) -> Self {
        Self { count, team: BLOCK }
    }

    /// The team that suits lines of `len` elements that are `stride` apart. Where they are not neighbours, the
    /// lines presumably are, and a thread for each keeps loads coalesced.
    pub(crate) fn lines(count: usize, len: usize, stride: usize) -> Self {
        match len {
            _ if len <= 8 || (stride > 1 && count * WARP >= BUSY) => Self::threads(count),
            ..=1024 => Self::warps(count),
            _ => Self::whole_blocks(count),
        }
    }

    pub(crate) fn blocks(self) -> usize {
        self.count.div_ceil(BLOCK / self.team)
    }
}

pub(crate) type Words = SmallVec<[u64; 128]>;

/// The parameters of one launch.
#[derive(Default)]
pub(crate) struct Params {
    words: Words,
    ends: SmallVec<[usize; 24]>,
}

impl Params {
    pub(crate) fn push(&mut self, param: &dyn Param) {
        param.write(&mut self.words);
        self.ends.push(self.words.len());
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &[u64]> {
        [0].iter().chain(&self.ends).zip(&self.ends).map(|(&start, &end)| &self.words[start..end])
    }
}

/// A value that a kernel can take.
pub(crate) trait Param {
    fn write(&self, words: &mut Words);
}

macro_rules! scalars {
    ($($type:ty: |$x:ident| $bits:expr;)*) => {$(
        impl Param for $type {
            fn write(&self, words: &mut Words) {
                let $x = *self;
                words.push($bits);
            }
        }
    )*};
}

// All but the last arrive as `i64`.
scalars! {
    bool: |x| x.into();
    usize: |x| x as u64;
    i64: |x| x as u64;
    u64: |x| x;
    f64: |x| x.to_bits();
}

/// Arrives as a `View`: the address of the first element, and the dtype.
impl Param for Array {
    fn write(&self, words: &mut Words) {
        words.extend([self.address(), self.dtype as u64]);
    }
}

/// `None` arrives as a `View` that tests false.
impl Param for Option<&Array> {
    fn write(&self, words: &mut Words) {
        match self {
            Some(array) => array.write(words),
            None => words.extend([0, 0]),
        }
    }
}

impl<T: Param + ?Sized> Param for &T {
    fn write(&self, words: &mut Words) {
        (**self).write(words);
    }
}

impl<T: Param, const N: usize> Param for [T; N] {
    fn write(&self, words: &mut Words) {
        self.iter().for_each(|item| item.write(words));
    }
}

/// The most dimensions that may remain once neighbours are merged.
const MOST_DIMS: usize = 16;

/// Maps a row-major position in one shape to an offset in each of `N` layouts.
pub(crate) struct Walk<const N: usize> {
    /// Sizes and strides, innermost first. There is at least one.
    pub(crate) dims: SmallVec<[(usize, [usize; N]); 6]>,
}

impl<const N: usize> Walk<N> {
    pub(crate) fn new(shape: &[usize], strides: [&[usize]; N]) -> Result<Self> {
        let mut dims = SmallVec::<[(usize, [usize; N]); 6]>::new();
        for (dim, &size) in shape.iter().enumerate().rev().filter(|&(_, &size)| size != 1) {
            let steps = strides.map(|strides| strides[dim]);
            match dims.last_mut() {
                Some(inner) if steps == inner.1.map(|step| step * inner.0) => inner.0 *= size,
                _ => dims.push((size, steps)),
            }
        }
        if dims.is_empty() {
            dims.push((1, [1; N]));
        }
        if dims.len() > MOST_DIMS {
            let cause = format!("CUDA kernels follow at most {MOST_DIMS} separate strides, which {shape:?} exceeds");
            return Err(Error::Device(cause));
        }
        Ok(Self { dims })
    }

    /// Walks some of the dimensions of `layouts`, outermost first, with the sizes of the first layout.
    pub(crate) fn along(layouts: [&Layout; N], dims: &[usize]) -> Result<Self> {
        let layouts = layouts.map(|layout| layout.permute(dims));
        Self::new(&layouts[0].shape, layouts.each_ref().map(|layout| &layout.strides[..]))
    }

    pub(crate) fn numel(&self) -> usize {
        self.dims.iter().map(|dim| dim.0).product()
    }
}

impl<const N: usize> Param for Walk<N> {
    fn write(&self, words: &mut Words) {
        words.push(self.dims.len() as u64);
        let end = words.len() + MOST_DIMS * (N + 1);
        for (size, strides) in &self.dims {
            words.push(*size as u64);
            words.extend(strides.map(|stride| stride as u64));
        }
        words.resize(end, 0);
    }
}

/// `N` arrays seen as lines along one dimension, in whose length alone they may differ.
pub(crate) struct Lines<const N: usize> {
    /// Where each line starts.
    pub(crate) starts: Walk<N>,
    /// The length of the first array's lines.
    pub(crate) len: usize,
    pub(crate) strides: [usize; N],
}

impl<const N: usize> Lines<N> {
    pub(crate) fn new(arrays: [&Array; N], dim: usize) -> Result<Self> {
        // Lines are numbered in the first array's memory order, so that neighbouring threads read neighbours.
        let layouts = arrays.map(|array| &array.layout);
        let rest: Sizes = layouts[0].order().into_iter().filter(|&other| other != dim).collect();
        let starts = Walk::along(layouts, &rest)?;
        Ok(Self { starts, len: layouts[0].shape[dim], strides: layouts.map(|layout| layout.strides[dim]) })
    }

    pub(crate) fn work(&self) -> Work {
        Work::lines(self.starts.numel(), self.len, self.strides[0])
    }
}

impl<const N: usize> Param for Lines<N> {
    fn write(&self, words: &mut Words) {
        self.starts.write(words);
        self.len.write(words);
        self.strides.write(words);
    }
}

/// Visits the elements of an output in memory order, each with its index along one dimension, for kernels that
/// gather along that dimension of an input. It gives the offsets of the output's element and of the start of the
/// input's line, and then the index.
pub(crate) fn gathering(output: &Layout, input: &Layout, dim: usize) -> Result<Walk<3>> {
    Walk::along([output, &line_starts(input, dim), &counter(output, dim)], &output.order())
}

/// A layout whose offsets are those of the starts of the lines along `dim`.
pub(crate) fn line_starts(layout: &Layout, dim: usize) -> Layout {
    let mut starts = layout.clone();
    starts.strides[dim] = 0;
    starts
}

/// A layout of the shape of `model` whose offsets are the indices along `dim`.
pub(crate) fn counter(model: &Layout, dim: usize) -> Layout {
    Layout { strides: (0..model.rank()).map(|other| usize::from(other == dim)).collect(), ..model.clone() }
}
