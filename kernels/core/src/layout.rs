//! Where an array's elements lie in its buffer.

use smallvec::SmallVec;

use crate::{Error, Result, Sizes};

/// The positions `start`, `start + step`, ... along one dimension, `len` of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The first position.
    pub start: usize,
    /// How many positions.
    pub len: usize,
    /// The distance between neighbours, at least 1.
    pub step: usize,
}

impl Span {
    /// `len` neighbouring positions.
    pub fn new(start: usize, len: usize) -> Self {
        Self { start, len, step: 1 }
    }
}

/// Element `[i, j, ..]` lies at `offset + i * strides[0] + j * strides[1] + ..`, counted in elements.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The size of each dimension.
    pub shape: Sizes,
    /// The step of each dimension. Zero repeats an element.
    pub strides: Sizes,
    /// Where the first element lies.
    pub offset: usize,
}

impl Layout {
    /// The number of elements of a shape. It is an error if the product of the non-zero sizes exceeds `isize`.
    #[inline]
    pub fn count(shape: &[usize]) -> Result<usize> {
        let mut bound = 1usize;
        let mut count = 1usize;
        for &size in shape {
            bound = bound.saturating_mul(size.max(1));
            count = count.wrapping_mul(size);
        }
        if bound <= isize::MAX as usize { Ok(count) } else { Err(Error::SizeOverflow) }
    }

    /// Row-major order.
    #[inline]
    pub fn contiguous(shape: &[usize]) -> Self {
        let shape = Sizes::from_slice(shape);
        let mut strides = shape.clone();
        let mut stride = 1usize;
        for size in strides.iter_mut().rev() {
            stride = next_stride(stride, std::mem::replace(size, stride));
        }
        Self { shape, strides, offset: 0 }
    }

    /// No gaps, with the dimensions nested in `order`, outermost first.
    pub fn ordered(shape: &[usize], order: &[usize]) -> Self {
        Self::packed(shape, order.iter().copied())
    }

    /// No gaps, with dimension 1 innermost. The rank must be at least 2.
    pub fn channels_last(shape: &[usize]) -> Self {
        Self::ordered(shape, &Self::channels_last_order(shape.len()))
    }

    /// The dimensions of a channels-last layout of this `rank`, outermost first, whatever their sizes.
    pub fn channels_last_order(rank: usize) -> Sizes {
        [0].into_iter().chain(2..rank).chain([1]).collect()
    }

    /// The layout of an element-wise result of `shape`. It follows the first operand that has all of its elements, and
    /// has the very strides of one that is dense. So it is the same whether or not that operand's memory is reused.
    pub fn of_map<'a>(shape: &[usize], operands: impl IntoIterator<Item = &'a Layout>) -> Self {
        let repeats =
            |layout: &Layout| layout.shape.iter().zip(&layout.strides).any(|(&size, &step)| size > 1 && step == 0);
        match operands.into_iter().find(|layout| *layout.shape == *shape && !repeats(layout)) {
            Some(model) if model.is_dense() => Self { offset: 0, ..model.clone() },
            Some(model) => Self::ordered(shape, &model.order()),
            None => Self::contiguous(shape),
        }
    }

    /// Whether `other` has this shape, and its elements in the same places but for the offset.
    #[inline]
    pub fn lies_like(&self, other: &Self) -> bool {
        let same =
            |(((size, other_size), stride), other_stride)| size == other_size && (stride == other_stride || size == &1);
        self.rank() == other.rank()
            && self.shape.iter().zip(&other.shape).zip(&self.strides).zip(&other.strides).all(same)
    }

    #[inline]
    fn packed(shape: &[usize], order: impl DoubleEndedIterator<Item = usize>) -> Self {
        let mut strides = Sizes::from_slice(shape);
        let mut stride = 1usize;
        for dim in order.rev() {
            strides[dim] = stride;
            stride = next_stride(stride, shape[dim]);
        }
        Self { shape: Sizes::from_slice(shape), strides, offset: 0 }
    }

    /// The number of dimensions.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    #[inline]
    pub fn numel(&self) -> usize {
        self.shape.iter().product()
    }

    /// The dimensions from outermost to innermost in memory. Those that say nothing about the order, having
    /// one element or a zero stride, keep their place.
    pub fn order(&self) -> Sizes {
        if self.strides.is_sorted_by(|a, b| a >= b) {
            return (0..self.rank()).collect();
        }
        let telling = |&dim: &usize| self.shape[dim] > 1 && self.strides[dim] != 0;
        // There are only a few, and the library's sort would add 12 kB to every program.
        let mut sorted = Sizes::new();
        for dim in (0..self.rank()).filter(telling) {
            let place = sorted.partition_point(|&outer| self.strides[outer] >= self.strides[dim]);
            sorted.push(dim);
            sorted[place..].rotate_right(1);
        }
        let mut sorted = sorted.into_iter();
        (0..self.rank()).map(|dim| if telling(&dim) { sorted.next().unwrap_or(dim) } else { dim }).collect()
    }

    /// Whether the elements lie in row-major order without gaps.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.is_packed(self.shape.iter().copied().zip(self.strides.iter().copied()))
    }

    /// Whether the elements lie without gaps or repeats, with the dimensions nested in `order`.
    pub fn is_ordered(&self, order: &[usize]) -> bool {
        self.is_packed(order.iter().map(|&dim| (self.shape[dim], self.strides[dim])))
    }

    /// Whether the elements lie without gaps or repeats, in some order.
    #[inline]
    pub fn is_dense(&self) -> bool {
        self.is_contiguous() || self.is_ordered(&self.order())
    }

    /// `dims` has the size and the stride of each dimension, outermost first.
    #[inline]
    fn is_packed(&self, dims: impl DoubleEndedIterator<Item = (usize, usize)>) -> bool {
        let mut expected = 1;
        for (size, stride) in dims.rev() {
            if stride != expected && size != 1 {
                return self.shape.contains(&0);
            }
            expected *= size;
        }
        true
    }

    /// Dimension `i` of the result is `dims[i]` of this one.
    #[inline]
    pub fn permute(&self, dims: &[usize]) -> Self {
        let pick = |values: &Sizes| dims.iter().map(|&dim| values[dim]).collect();
        Self { shape: pick(&self.shape), strides: pick(&self.strides), offset: self.offset }
    }

    /// Swaps two dimensions.
    pub fn transpose(&self, a: usize, b: usize) -> Self {
        let mut layout = self.clone();
        layout.shape.swap(a, b);
        layout.strides.swap(a, b);
        layout
    }

    /// Repeats dimensions of size 1, and adds leading ones, to reach `shape`.
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        let mut strides = Sizes::from_elem(0, shape.len());
        let added = shape.len() - self.rank();
        for dim in (0..self.rank()).filter(|&dim| self.shape[dim] == shape[added + dim]) {
            strides[added + dim] = self.strides[dim];
        }
        Self { shape: Sizes::from_slice(shape), strides, offset: self.offset }
    }

    /// Keeps one span of each dimension.
    pub fn slice(&self, spans: &[Span]) -> Self {
        spans.iter().enumerate().fold(self.clone(), |layout, (dim, &span)| layout.narrow(dim, span))
    }

    /// Keeps a span of one dimension.
    pub fn narrow(mut self, dim: usize, span: Span) -> Self {
        self.shape[dim] = span.len;
        // An empty layout keeps its offset, which could otherwise pass the end of the buffer.
        if !self.shape.contains(&0) {
            self.offset += span.start * self.strides[dim];
        }
        if span.len > 1 {
            self.strides[dim] *= span.step;
        }
        self
    }

    /// The same elements in the same row-major order under another shape, if strides can express that.
    pub fn reshape(&self, shape: &[usize]) -> Option<Self> {
        let mut result = Self { offset: self.offset, ..Self::contiguous(shape) };
        if self.is_contiguous() {
            return Some(result);
        }
        // Each run of evenly spaced elements must split into whole dimensions of the new shape.
        let mut dims = (0..shape.len()).rev();
        for (run, stride) in self.runs().into_iter().rev() {
            let mut covered = 1;
            while covered < run {
                let dim = dims.next()?;
                result.strides[dim] = covered * stride;
                covered *= shape[dim];
            }
            if covered != run {
                return None;
            }
        }
        Some(result)
    }

    /// The `(size, stride)` of the fewest dimensions that visit the same elements in the same order.
    pub fn runs(&self) -> SmallVec<[(usize, usize); 6]> {
        let mut runs = SmallVec::<[(usize, usize); 6]>::new();
        for (&size, &stride) in self.shape.iter().zip(&self.strides).filter(|&(&size, _)| size != 1) {
            match runs.last_mut() {
                Some(outer) if outer.1 == size * stride => *outer = (outer.0 * size, stride),
                _ => runs.push((size, stride)),
            }
        }
        runs
    }
}

/// The shape that `shapes` broadcast to, if they do.
#[inline]
pub fn broadcast<'a>(shapes: impl IntoIterator<Item = &'a [usize]>) -> Option<Sizes> {
    let mut shapes = shapes.into_iter();
    let mut result = Sizes::from_slice(shapes.next().unwrap_or_default());
    for shape in shapes {
        if shape.len() > result.len() {
            result.insert_from_slice(0, &shape[..shape.len() - result.len()]);
        }
        for (common, &size) in result.iter_mut().rev().zip(shape.iter().rev()) {
            if *common == 1 {
                *common = size;
            } else if size != 1 && size != *common {
                return None;
            }
        }
    }
    Some(result)
}

/// Whether broadcasting takes `shape` to `target`.
#[inline]
pub fn broadcasts_to(shape: &[usize], target: &[usize]) -> bool {
    shape.len() <= target.len()
        && shape.iter().rev().zip(target.iter().rev()).all(|(&size, &to)| size == 1 || size == to)
}

/// The stride of the dimension around one of this `stride` and `size`. A shape that overflows here is refused by
/// [`Layout::count`] before it is allocated.
#[inline]
fn next_stride(stride: usize, size: usize) -> usize {
    stride.saturating_mul(size.max(1))
}

/// The permutation of dimensions that undoes `order`.
#[inline]
pub fn inverse_order(order: &[usize]) -> Sizes {
    let mut inverse = Sizes::from_slice(order);
    order.iter().enumerate().for_each(|(position, &dim)| inverse[dim] = position);
    inverse
}
