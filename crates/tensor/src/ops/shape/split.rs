//! Cutting a tensor into views along one dimension.

use tapegrad_core::Span;

use super::join::tensor_list;
use crate::index::resolve_range;
use crate::{AsTensor, Dim, Int, Ints, Result, Shape, Tensor, ensure};

/// # Splitting
impl Tensor {
    /// `count` views of `dim`, the `i`-th of which takes `span(i)`.
    #[track_caller]
    fn pieces(
        &self,
        op: &'static str,
        dim: usize,
        count: usize,
        span: &mut dyn FnMut(usize) -> Span,
    ) -> Result<Vec<Tensor>> {
        let mut pieces = Vec::new();
        ensure!(pieces.try_reserve_exact(count).is_ok(), OutOfMemory, op, "cannot hold {count} pieces");
        for index in 0..count {
            pieces.push(self.spanned(op, dim, span(index))?);
        }
        Ok(pieces)
    }

    #[track_caller]
    fn split_dim(&self, op: &'static str, rank: usize, dim: usize) -> Result<usize> {
        ensure!(
            self.dim() >= rank,
            Shape,
            op,
            "expected {rank} or more dimensions, but the shape is {:?}",
            self.shape()
        );
        Ok(dim.min(self.dim() - 1))
    }

    /// Pieces of `size` elements along `dim`. The last one may be shorter.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let lengths = |pieces: Vec<Tensor>| pieces.iter().map(Tensor::numel).collect::<Vec<_>>();
    /// let x = Tensor::zeros([7])?;
    /// assert_eq!(lengths(x.split(3, 0)?), [3, 3, 1]);
    /// assert_eq!(lengths(x.tensor_split(3, 0)?), [3, 2, 2]);
    /// assert_eq!(lengths(x.tensor_split_at([1, 5], 0)?), [1, 4, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("unsafe_split"))]
    #[track_caller]
    pub fn split(&self, size: impl Int, dim: impl Dim) -> Result<Vec<Tensor>> {
        let op = "split";
        let size = size.to_i64();
        let dim = dim.resolve_strictly(op, self.dim())?;
        let len = self.shape()[dim];
        ensure!(size > 0 || (size, len) == (0, 0), Argument, op, "cannot cut {len} elements into pieces of {size}");
        let size = size.max(1) as usize;
        self.pieces(op, dim, len.div_ceil(size).max(1), &mut |i| Span::new(i * size, size.min(len - i * size)))
    }

    /// Pieces of the given sizes along `dim`, which they must fill.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let pieces = Tensor::arange(5)?.split_with_sizes([2, 3], 0)?;
    /// assert_eq!(pieces[0].to_vec::<i64>()?, [0, 1]);
    /// assert_eq!(pieces[1].to_vec::<i64>()?, [2, 3, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("unsafe_split_with_sizes"))]
    #[track_caller]
    pub fn split_with_sizes(&self, sizes: impl Ints, dim: impl Dim) -> Result<Vec<Tensor>> {
        let op = "split_with_sizes";
        let sizes = sizes.to_list();
        let dim = dim.resolve_strictly(op, self.dim())?;
        let len = self.shape()[dim];
        let total = sizes.iter().try_fold(0usize, |total, &size| total.checked_add(size.try_into().ok()?));
        ensure!(total == Some(len), Shape, op, "the sizes {sizes:?} do not make up the {len} of dim {dim}");
        let mut end = 0;
        self.pieces(op, dim, sizes.len(), &mut |i| {
            end += sizes[i] as usize;
            Span::new(end - sizes[i] as usize, sizes[i] as usize)
        })
    }

    /// At most `chunks` pieces along `dim`, all of one size but the last. For exactly that many, see
    /// [`tensor_split`](Self::tensor_split).
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let halves = Tensor::arange(5)?.chunk(2, 0)?;
    /// assert_eq!(halves[0].to_vec::<i64>()?, [0, 1, 2]);
    /// assert_eq!(halves[1].to_vec::<i64>()?, [3, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("unsafe_chunk"))]
    #[track_caller]
    pub fn chunk(&self, chunks: impl Int, dim: impl Dim) -> Result<Vec<Tensor>> {
        let dim = dim.resolve_strictly("chunk", self.dim())?;
        let chunks = chunks.to_i64();
        ensure!(chunks > 0, Argument, "chunk", "the number of chunks must be positive, but is {chunks}");
        match self.shape()[dim] {
            0 => self.tensor_split(chunks, dim),
            len => self.split(len.div_ceil(chunks as usize), dim),
        }
    }

    /// Exactly `sections` pieces along `dim`. Their sizes differ by one at most, and the longer come first.
    #[track_caller]
    pub fn tensor_split(&self, sections: impl Int, dim: impl Dim) -> Result<Vec<Tensor>> {
        let op = "tensor_split";
        let sections = sections.to_i64();
        let dim = dim.resolve_strictly(op, self.dim())?;
        ensure!(sections > 0, Argument, op, "the number of sections must be positive, but is {sections}");
        let size = self.shape()[dim] / sections as usize;
        let longer = self.shape()[dim] % sections as usize;
        self.pieces(op, dim, sections as usize, &mut |i| {
            Span::new(i * size + i.min(longer), size + usize::from(i < longer))
        })
    }

    /// The slices of `dim` before, between and after `indices`, each clipped as in Python.
    #[track_caller]
    pub fn tensor_split_at(&self, indices: impl Ints, dim: impl Dim) -> Result<Vec<Tensor>> {
        let op = "tensor_split";
        let indices = indices.to_list();
        let dim = dim.resolve_strictly(op, self.dim())?;
        let mut pieces = Vec::new();
        let mut start = None;
        for end in indices.iter().copied().map(Some).chain([None]) {
            pieces.push(self.spanned(op, dim, resolve_range(op, [start, end], 1, self.shape()[dim])?)?);
            start = end;
        }
        Ok(pieces)
    }

    /// The slices at every position of `dim`, each without that dimension.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let columns = Tensor::new([[1, 2], [3, 4]])?.unbind(1)?;
    /// assert_eq!(columns[0].to_vec::<i32>()?, [1, 3]);
    /// assert_eq!(columns[1].to_vec::<i32>()?, [2, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("unstack"))]
    #[track_caller]
    pub fn unbind(&self, dim: impl Dim) -> Result<Vec<Tensor>> {
        let dim = dim.resolve_strictly("unbind", self.dim())?;
        let mut slices = Vec::new();
        let count = self.shape()[dim];
        ensure!(slices.try_reserve_exact(count).is_ok(), OutOfMemory, "unbind", "cannot hold {count} slices");
        for index in 0..count {
            slices.push(self.select(dim, index)?);
        }
        Ok(slices)
    }

    /// [`unbind`](Self::unbind) into an array, for destructuring. The dimension must have size `N`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let [query, key, value] = Tensor::new([[1, 2, 3]])?.unbind_array(1)?;
    /// assert_eq!([query.item::<i32>()?, key.item()?, value.item()?], [1, 2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn unbind_array<const N: usize>(&self, dim: impl Dim) -> Result<[Tensor; N]> {
        let size = self.shape()[dim.resolve_strictly("unbind_array", self.dim())?];
        ensure!(size == N, Shape, "unbind_array", "expected {N} slices, but {:?} gives {size}", self.shape());
        Ok(self.unbind(dim)?.try_into().expect("the count was checked"))
    }

    /// Cuts this vector into views with the shapes of `tensors`: the inverse of
    /// [`flatten_dense_tensors`](Self::flatten_dense_tensors).
    #[track_caller]
    pub fn unflatten_dense_tensors(&self, tensors: impl IntoIterator<Item = impl AsTensor>) -> Result<Vec<Tensor>> {
        let op = "unflatten_dense_tensors";
        let mut start = 0;
        let mut parts = tensor_list(op, tensors)?;
        let needed = parts.iter().map(Tensor::numel).fold(0, usize::saturating_add);
        let shape = self.shape();
        let fits = matches!(*shape, [len] if len >= needed);
        ensure!(fits, Shape, op, "expected a vector of {needed} elements, but the shape is {shape:?}");
        for part in &mut parts {
            *part = self.narrow(0, start, part.numel())?.reshaped(op, part.shape().to_sizes(op)?)?;
            start += part.numel();
        }
        Ok(parts)
    }
}

/// Declares a split along a fixed dimension, into equal parts or at indices.
macro_rules! splits {
    (
        #![$heading:meta]
        $($name:ident, $at:ident $(($alias:literal))?: $along:literal, rank >= $rank:literal, $dim:literal;)*
    ) => {
        #[$heading]
        impl Tensor {$(
            #[doc = concat!("`sections` equal pieces along ", $along, ".")]
            #[track_caller]
            pub fn $name(&self, sections: impl Int) -> Result<Vec<Tensor>> {
                let op = stringify!($name);
                let sections = sections.to_i64();
                let dim = self.split_dim(op, $rank, $dim)?;
                let len = self.shape()[dim];
                let divides = sections > 0 && len.is_multiple_of(sections as usize);
                ensure!(divides, Shape, op, "cannot cut the {len} of dim {dim} into {sections} equal pieces");
                self.tensor_split(sections, dim)
            }

            #[doc = concat!("The pieces before, between and after `indices` along ", $along, ".")]
            $(#[doc(alias($alias))])?
            #[track_caller]
            pub fn $at(&self, indices: impl Ints) -> Result<Vec<Tensor>> {
                self.tensor_split_at(indices, self.split_dim(stringify!($name), $rank, $dim)?)
            }
        )*}
    };
}

splits! {
    //! # Splitting a fixed dimension

    hsplit, hsplit_at: "dimension 1, or along 0 of a vector", rank >= 1, 1;
    vsplit, vsplit_at("vsplit_array"): "dimension 0 of two or more", rank >= 2, 0;
    dsplit, dsplit_at: "dimension 2", rank >= 3, 2;
}
