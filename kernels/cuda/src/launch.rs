//! What a kernel is launched with: its share of threads, and its parameters.
//!
//! Every parameter is a whole number of 8-byte words, so the two languages cannot disagree on padding. The
//! C++ side is in `types.cuh` and `work.cuh`.

use smallvec::SmallVec;
use tapegrad_core::{DType, Error, Layout, Result, Sizes};

use crate::variant::{Access, NARROW, Variant, extent};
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
    pub(crate) access: Access,
}

impl Work {
    pub(crate) fn teams(count: usize, team: usize) -> Self {
        Self { count, team, access: Access::GENERAL }
    }

    pub(crate) fn threads(count: usize) -> Self {
        Self::teams(count, 1)
    }

    pub(crate) fn warps(count: usize) -> Self {
        Self::teams(count, WARP)
    }

    pub(crate) fn whole_blocks(count: usize) -> Self {
        Self::teams(count, BLOCK)
    }

    /// The team that suits lines of `len` elements that are `stride` apart. Where they are not neighbours, the
    /// lines presumably are, and a thread for each keeps loads coalesced.
    pub(crate) fn lines(count: usize, len: usize, stride: usize) -> Self {
        match len {
            _ if len <= 8 || (stride > 1 && count * WARP >= BUSY) => Self::threads(count),
            ..=1024 => Self::warps(count),
            // A block takes longer than a warp to fold its values, so it is only for lines that are very long or few.
            ..=8192 if 2 * count * WARP >= BUSY => Self::warps(count),
            _ => Self::whole_blocks(count),
        }
    }

    pub(crate) fn with(self, access: Access) -> Self {
        Self { access, ..self }
    }

    pub(crate) fn blocks(self) -> usize {
        self.count.div_ceil(BLOCK / self.team)
    }
}

/// The words of some parameters, and what a specialised kernel may know of them.
#[derive(Default)]
pub(crate) struct Words {
    pub(crate) values: SmallVec<[u64; 128]>,
    /// The places of those that select a branch.
    fixed: SmallVec<[u16; 32]>,
    /// The largest size or offset that the kernel may meet.
    largest: usize,
}

impl Words {
    pub(crate) fn push(&mut self, word: u64) {
        self.values.push(word);
    }

    pub(crate) fn extend(&mut self, words: impl IntoIterator<Item = u64>) {
        self.values.extend(words);
    }

    pub(crate) fn note_size(&mut self, size: usize) {
        self.largest = self.largest.max(size);
    }
}

/// The parameters of one launch, the first of which is the `Work`.
pub(crate) struct Params {
    pub(crate) words: Words,
    /// Where each parameter starts.
    starts: SmallVec<[u16; 24]>,
}

impl Params {
    pub(crate) fn new(work: Work, fault: u64, others: &[&dyn Param]) -> Self {
        let mut words = Words::default();
        words.note_size(work.count.max(work.access.elements));
        work.count.write(&mut words);
        Fixed(work.team).write(&mut words);
        words.push(fault);
        let mut starts = SmallVec::from_elem(0, 1);
        for param in others {
            starts.push(words.values.len() as u16);
            param.write(&mut words);
        }
        Self { words, starts }
    }

    /// The variant that takes these parameters in packs of this length.
    pub(crate) fn variant(&self, pack: usize) -> Variant {
        let locate = |&place: &u16| {
            let param = self.starts.partition_point(|&start| start <= place) - 1;
            (param as u8, place - self.starts[param], self.words.values[usize::from(place)])
        };
        Variant { pack, is_narrow: self.words.largest < NARROW, fixed: self.words.fixed.iter().map(locate).collect() }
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
    usize: |x| x as u64;
    i64: |x| x as u64;
    u64: |x| x;
    f64: |x| x.to_bits();
}

/// An integer that has only a few values, such as an enum's. In a specialised kernel it is a constant.
pub(crate) struct Fixed(pub(crate) usize);

impl Param for Fixed {
    fn write(&self, words: &mut Words) {
        words.fixed.push(words.values.len() as u16);
        self.0.write(words);
    }
}

impl Param for bool {
    fn write(&self, words: &mut Words) {
        Fixed((*self).into()).write(words);
    }
}

/// A stride or a size that is fixed if it is zero or one, as a kernel then has less to do.
pub(crate) struct Step(pub(crate) usize);

impl Param for Step {
    fn write(&self, words: &mut Words) {
        if self.0 <= 1 { Fixed(self.0).write(words) } else { self.0.write(words) }
    }
}

/// Arrives as a `View`: the address of the first element, and the dtype.
impl Param for Array {
    fn write(&self, words: &mut Words) {
        words.note_size(self.numel().max(extent(self)));
        words.push(self.address());
        Fixed(self.dtype as usize).write(words);
    }
}

/// `None` arrives as a `View` that tests false.
impl Param for Option<&Array> {
    fn write(&self, words: &mut Words) {
        match self {
            Some(array) => array.write(words),
            None => {
                words.push(0);
                Fixed(DType::ALL.len()).write(words);
            }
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
        Fixed(self.dims.len()).write(words);
        let end = words.values.len() + MOST_DIMS * (N + 1);
        let (run, steps) = self.dims[0];
        run.write(words);
        steps.map(Step).write(words);
        for (size, strides) in &self.dims[1..] {
            size.write(words);
            strides.write(words);
        }
        words.values.resize(end, 0);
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

    /// The work of a kernel that reads and writes whole packs of each of the `arrays`.
    pub(crate) fn work_in_packs(&self, arrays: [&Array; N]) -> Work {
        let elements = arrays[0].numel();
        let are_dense = self.strides == [1; N];
        let access = if are_dense { Access::in_packs(elements, arrays) } else { Access::singly(elements) };
        self.work().with(access.along_run((self.len, self.strides), &self.starts.dims))
    }
}

impl<const N: usize> Param for Lines<N> {
    fn write(&self, words: &mut Words) {
        self.starts.write(words);
        self.len.write(words);
        self.strides.map(Step).write(words);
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
