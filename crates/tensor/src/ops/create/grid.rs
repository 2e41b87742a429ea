//! Tensors that list every combination of some values.

use tapegrad_core::Sizes;
use tapegrad_cpu::Array;

use crate::ops::shape::join::tensor_list;
use crate::{AsTensor, DType, Result, Shape, Tensor, ensure, options};

/// Which dimension of a grid each vector runs along.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Indexing {
    /// Vector `i` runs along dimension `i`.
    Ij,
    /// The first two are swapped, so that the first runs along a row, as x does in a plot.
    Xy,
}

options! {
    /// The options of [`Tensor::meshgrid_with`].
    MeshgridOptions {
        /// The order of the grid's dimensions.
        indexing: Indexing = Indexing::Ij,
    }

    /// The options of [`Tensor::combinations_with`].
    CombinationsOptions {
        /// How many elements each combination has.
        r: i64 = 2,
        /// Whether an element may be taken more than once.
        with_replacement: bool = false,
    }

    /// The options of [`Tensor::vander_with`].
    VanderOptions {
        /// How many powers. The default is as many as there are values.
        n: Option<i64>,
        /// Whether the powers rise from left to right, as in `torch.linalg.vander`.
        increasing: bool = false,
    }
}

/// # Grids and combinations
impl Tensor {
    /// Views of each vector over the grid that they span together. A scalar counts as a vector of one element.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let grids = Tensor::meshgrid([Tensor::new([1, 2])?, Tensor::new([7, 8, 9])?])?;
    /// assert_eq!(grids[0].to_vec::<i32>()?, [1, 1, 1, 2, 2, 2]);
    /// assert_eq!(grids[1].to_vec::<i32>()?, [7, 8, 9, 7, 8, 9]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn meshgrid(vectors: impl IntoIterator<Item = impl AsTensor>) -> Result<Vec<Tensor>> {
        Self::meshgrid_with(vectors, |o| o)
    }

    /// [`meshgrid`](Self::meshgrid) with Cartesian indexing.
    #[track_caller]
    pub fn meshgrid_with(
        vectors: impl IntoIterator<Item = impl AsTensor>,
        options: impl FnOnce(MeshgridOptions) -> MeshgridOptions,
    ) -> Result<Vec<Tensor>> {
        mesh("meshgrid", tensor_list("meshgrid", vectors)?, options(Default::default()).indexing)
    }

    /// A row for each way to take one element from each vector. A lone vector is returned as it is.
    #[track_caller]
    pub fn cartesian_prod(vectors: impl IntoIterator<Item = impl AsTensor>) -> Result<Tensor> {
        let op = "cartesian_prod";
        let vectors = tensor_list(op, vectors)?;
        ensure!(vectors.iter().all(|x| x.dim() > 0), Shape, op, "expected vectors, but one has no dimensions");
        match &mesh(op, vectors, Indexing::Ij)?[..] {
            [alone] => Ok(alone.clone()),
            grids => Tensor::stack(grids, -1)?.flatten(0, -2),
        }
    }

    /// A row for each pair of this vector's elements, in the order of Python's `itertools.combinations`.
    #[track_caller]
    pub fn combinations(&self) -> Result<Tensor> {
        self.combinations_with(|o| o)
    }

    /// [`combinations`](Self::combinations) of any length, or with repeats.
    #[track_caller]
    pub fn combinations_with(
        &self,
        options: impl FnOnce(CombinationsOptions) -> CombinationsOptions,
    ) -> Result<Tensor> {
        options(Default::default()).choose(self)
    }

    /// The Vandermonde matrix: a new last dimension holds the powers of each element, falling to the zeroth.
    #[track_caller]
    pub fn vander(&self) -> Result<Tensor> {
        self.vander_with(|o| o)
    }

    /// [`vander`](Self::vander) with any number of powers, in either order.
    #[track_caller]
    pub fn vander_with(&self, options: impl FnOnce(VanderOptions) -> VanderOptions) -> Result<Tensor> {
        let VanderOptions { n, increasing } = options(Default::default());
        let x = self.atleast_1d()?;
        let count = n.unwrap_or(x.size(-1)? as i64);
        ensure!(count >= 0, Argument, "vander", "the number of powers is {count}");
        let bases = x.unsqueeze(-1)?.expand([x.shape(), &[count.max(1) as usize - 1]].concat())?;
        let powers = bases.cumprod(-1)?.pad_with([count.min(1), 0], |o| o.value(1))?;
        if increasing { Ok(powers) } else { powers.flip(-1) }
    }
}

#[track_caller]
fn mesh(op: &'static str, mut vectors: Vec<Tensor>, indexing: Indexing) -> Result<Vec<Tensor>> {
    let mut dims: Sizes = (0..vectors.len()).collect();
    if indexing == Indexing::Xy && dims.len() > 1 {
        dims.swap(0, 1);
    }
    let shape = dims.iter().map(|&dim| vectors[dim].numel()).collect::<Sizes>().to_sizes(op)?;
    let first = vectors[0].dtype();
    for (vector, dim) in vectors.iter_mut().zip(dims) {
        ensure!(vector.dim() <= 1, Shape, op, "expected vectors, but a shape is {:?}", vector.shape());
        ensure!(vector.dtype() == first, DType, op, "the dtypes {first} and {} differ", vector.dtype());
        let line = (0..shape.len()).map(|other| if other == dim { shape[dim] } else { 1 }).collect();
        *vector = vector.reshaped(op, line)?.expand(&shape)?;
    }
    Ok(vectors)
}

impl CombinationsOptions {
    #[track_caller]
    fn choose(self, x: &Tensor) -> Result<Tensor> {
        let op = "combinations";
        let Self { r, with_replacement } = self;
        ensure!(x.dim() == 1, Shape, op, "expected a vector, but the shape is {:?}", x.shape());
        ensure!(r >= 0, Argument, op, "r is {r}");
        if r == 0 {
            return x.narrow(0, 0, 0);
        }
        // Within a row, each index is at least `gap` above the one before it.
        let len = x.numel();
        let r = r as usize;
        let gap = usize::from(!with_replacement);
        let shape = [binomial(len + (r - 1) * (1 - gap), r), r].to_sizes(op)?;
        let mut indices = Array::empty(DType::I64, &shape)?;
        let table = indices.data_mut::<i64>();
        let highest = |place: usize| (len - 1 - (r - 1 - place) * gap) as i64;
        for start in (0..shape[0] * r).step_by(r) {
            let mut place = 0;
            let mut next = 0;
            if start > 0 {
                table.copy_within(start - r..start, start);
                place = (0..r).rfind(|&place| table[start + place] < highest(place)).unwrap_or(0);
                next = table[start + place] + 1;
            }
            table[start + place..start + r].iter_mut().zip(0..).for_each(|(index, i)| *index = next + i * gap as i64);
        }
        x.index_select(0, Tensor::from(indices).to(x.device())?.ravel()?)?.reshaped(op, shape)
    }
}

/// The number of ways to choose `r` of `n`, or `usize::MAX` if it is too large.
fn binomial(n: usize, r: usize) -> usize {
    let Some(rest) = n.checked_sub(r) else { return 0 };
    let next = |count: usize, i: usize| usize::try_from(count as u128 * (n - i) as u128 / (i as u128 + 1)).ok();
    (0..r.min(rest)).try_fold(1, next).unwrap_or(usize::MAX)
}
