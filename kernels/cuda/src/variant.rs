//! Chooses what a kernel is compiled for: the Rust side of `variant.cuh`.
//!
//! A small launch takes as long as its overhead, so it gets the general variant, which is compiled only once. A large
//! one is bound by memory only if it spends fewer than about eight instructions on each byte. So it gets a variant for
//! its own dtypes, ranks and flags. Sizes are never fixed, and so a new shape seldom compiles anything.

use smallvec::SmallVec;
use tapegrad_core::DType;

use crate::Array;
use crate::launch::{Walk, Work};

/// From this many elements, the general variant would take longer than the launch itself.
const LARGE: usize = 1 << 16;
/// The most bytes that one instruction moves.
pub(crate) const WIDEST: usize = 16;
/// Indices have 32 bits if all sizes are below this, which leaves room to step past the end of a loop.
pub(crate) const NARROW: usize = 1 << 30;

/// What a specialised kernel is compiled for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    pub(crate) pack: usize,
    pub(crate) is_narrow: bool,
    /// The known words: each one's parameter, its place in that, and its value.
    pub(crate) fixed: SmallVec<[(u8, u16, u64); 24]>,
}

impl Variant {
    /// The macros that `variant.cuh` reads.
    pub(crate) fn definitions(&self) -> String {
        let index = if self.is_narrow { "int" } else { "long long" };
        let fix = |(parameter, word, value): &(u8, u16, u64)| format!(" FIX({parameter}, {word}, {value})");
        let fixed: String = self.fixed.iter().map(fix).collect();
        format!("#define PACK {}\n#define INDEX_TYPE {index}\n#define FIXED_WORDS(FIX){fixed}\n#line 1\n", self.pack)
    }
}

/// How a launch goes through its elements. Only a kernel that calls `specialise` may have any but the general one.
#[derive(Clone, Copy)]
pub(crate) struct Access {
    /// How many there are.
    pub(crate) elements: usize,
    /// How many neighbours a thread takes together: a power of two.
    pub(crate) pack: usize,
}

impl Access {
    pub(crate) const GENERAL: Self = Self::singly(0);

    pub(crate) const fn singly(elements: usize) -> Self {
        Self { elements, pack: 1 }
    }

    /// With the longest packs that the dtypes and the offsets of `arrays` allow. Their strides may shorten those.
    pub(crate) fn in_packs<'a>(elements: usize, arrays: impl IntoIterator<Item = &'a Array>) -> Self {
        if elements < LARGE {
            return Self::singly(elements);
        }
        let mut narrowest = size_of::<f64>();
        let mut offsets = 0;
        // An array that only repeats one element is read singly.
        for array in arrays.into_iter().filter(|array| extent(array) > 1) {
            match array.dtype {
                DType::F16 | DType::BF16 | DType::F32 => narrowest = narrowest.min(array.dtype.size()),
                DType::Bool | DType::I64 | DType::F64 => {}
                _ => return Self::singly(elements),
            }
            offsets |= array.layout.offset;
        }
        Self { elements, pack: WIDEST / narrowest }.dividing(offsets)
    }

    /// With packs whose length divides `number`.
    pub(crate) fn dividing(self, number: usize) -> Self {
        Self { pack: 1 << (self.pack | number).trailing_zeros(), ..self }
    }

    /// With packs along the innermost dimension of a walk.
    pub(crate) fn along<const N: usize>(self, walk: &Walk<N>) -> Self {
        self.along_run(walk.dims[0], &walk.dims[1..])
    }

    /// With packs along a run of `len` elements, which the dimensions `others` repeat. In each layout a pack must be
    /// either one repeated element, or neighbours that start at a multiple of its length.
    pub(crate) fn along_run<const N: usize>(
        self,
        (len, steps): (usize, [usize; N]),
        others: &[(usize, [usize; N])],
    ) -> Self {
        if steps.iter().any(|&step| step > 1) {
            return Self::singly(self.elements);
        }
        let dims = others.iter().filter(|(size, _)| *size > 1);
        let strides = dims.flat_map(|(_, strides)| (0..N).map(|k| strides[k] * steps[k]));
        strides.fold(self.dividing(len), Self::dividing)
    }

    pub(crate) fn is_specialised(self) -> bool {
        self.elements >= LARGE
    }

    /// A thread for each pack.
    pub(crate) fn threads(self) -> Work {
        Work::threads(self.elements / self.pack).with(self)
    }
}

/// How many elements lie from an array's first to its last.
pub(crate) fn extent(array: &Array) -> usize {
    let dims = array.shape().iter().zip(&array.layout.strides);
    dims.map(|(size, stride)| size.saturating_sub(1) * stride).sum::<usize>() + 1
}
