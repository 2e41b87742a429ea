//! Looking up the rows of a table by id.

use std::sync::Arc;

use tapegrad_core::Sizes;

use super::gather::{as_indices, index_range, require_in_range};
use crate::args::OptionalTensor;
use crate::call::apply;
use crate::index::resolve_position;
use crate::lost_write::writing;
use crate::ops::in_place::view_note;
use crate::primitive::{Custom, IndexOp, Outputs, Primitive, SparseOp};
use crate::{AsTensor, Combine, DType, Int, Result, Tensor, bail, ensure, options};

options! {
    /// The options of [`Tensor::embedding_with`]. They change only the gradient.
    EmbeddingOptions {
        /// A row that gets no gradient.
        padding_idx: Option<i64>,
        /// Whether each row's gradient is divided by how often its id occurs in the input.
        scale_grad_by_freq: bool = false,
        /// Whether the gradient of a weight that is a leaf is kept as a [`SparseTensor`](crate::SparseTensor) of the
        /// rows that were used, so that `SGD`, `Adagrad` and `SparseAdam` touch no others.
        sparse: bool = false,
    }

    /// The options of [`Tensor::embedding_bag_with`].
    EmbeddingBagOptions {
        /// Where each bag starts, if the ids are a vector. The first offset is 0.
        offsets: OptionalTensor,
        /// Whether `offsets` ends with the end of the last bag.
        include_last_offset: bool = false,
        /// How a bag's rows are combined: `Sum`, `Mean` or `Amax`.
        mode: Combine = Combine::Mean,
        /// A factor for each id, in the mode `Sum`.
        per_sample_weights: OptionalTensor,
        /// An id that is left out of every bag.
        padding_idx: Option<i64>,
        /// Whether each row's gradient is divided by how often its id occurs in the input.
        scale_grad_by_freq: bool = false,
        /// Whether the gradient of a weight that is a leaf is kept as a [`SparseTensor`](crate::SparseTensor) of the
        /// rows that were used, so that `SGD`, `Adagrad` and `SparseAdam` touch no others.
        sparse: bool = false,
    }
}

/// # Embeddings
impl Tensor {
    /// The row of `weight` for each of these ids, along a new last dimension. The backward pass touches only the
    /// rows that were used. For PyTorch's `max_norm`, call [`embedding_renorm_`](Self::embedding_renorm_) first.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let ids = Tensor::new([[2, 0, 2]])?;
    /// assert_eq!(ids.embedding(Tensor::ones([10, 4])?)?.shape(), [1, 3, 4]);
    /// assert_eq!(ids.one_hot(3)?.sum(1)?.to_vec::<i64>()?, [1, 0, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn embedding(&self, weight: impl AsTensor) -> Result<Tensor> {
        self.embedding_with(weight, |o| o)
    }

    /// [`embedding`](Self::embedding) with a padding row or scaled gradients.
    #[track_caller]
    pub fn embedding_with(
        &self,
        weight: impl AsTensor,
        options: impl FnOnce(EmbeddingOptions) -> EmbeddingOptions,
    ) -> Result<Tensor> {
        let rows = look_up("embedding", self, &weight.to_tensor()?, options(Default::default()))?;
        rows.reshape(self.shape().iter().chain(&rows.shape()[1..]).copied().collect::<Sizes>())
    }

    /// Shrinks the rows of this table that `ids` name, so that their norm of order `norm_type` is at most `max_norm`.
    ///
    #[doc = view_note!()]
    #[track_caller]
    pub fn embedding_renorm_(&mut self, ids: impl AsTensor, max_norm: f64, norm_type: f64) -> Result<()> {
        let ids = as_indices("embedding_renorm_", &ids.to_tensor()?, self)?;
        if ids.is_only_a_shape() {
            // It changes only values.
            return Ok(());
        }
        let ids = ids.unique()?.values;
        writing!("embedding_renorm_", self, {
            self.index_copy_(0, &ids, self.index_select(0, &ids)?.renorm(norm_type, 0, max_norm)?)
        })
    }

    /// The mean of the rows of `weight` for each row of this matrix of ids.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let weight = Tensor::new([[1.0f32], [3.0], [7.0]])?;
    /// assert_eq!(Tensor::new([[0, 1], [1, 2]])?.embedding_bag(weight)?.to_vec::<f32>()?, [2.0, 5.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn embedding_bag(&self, weight: impl AsTensor) -> Result<Tensor> {
        self.embedding_bag_with(weight, |o| o)
    }

    /// [`embedding_bag`](Self::embedding_bag) for bags of any length, or in another mode. An empty bag gives zeros.
    #[track_caller]
    pub fn embedding_bag_with(
        &self,
        weight: impl AsTensor,
        options: impl FnOnce(EmbeddingBagOptions) -> EmbeddingBagOptions,
    ) -> Result<Tensor> {
        combine_bags(self, &weight.to_tensor()?, options(Default::default()))
    }

    /// For each of these classes, an i64 vector of `num_classes` zeros with a 1 at that position. With -1, the
    /// largest class decides the length.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([2, 0])?.one_hot(3)?.to_vec::<i64>()?, [0, 0, 1, 1, 0, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn one_hot(&self, num_classes: impl Int) -> Result<Tensor> {
        let classes = as_indices("one_hot", self, self)?;
        let count = match num_classes.to_i64() {
            -1 => {
                ensure!(!self.is_empty(), Argument, "one_hot", "an empty tensor does not tell the number of classes");
                classes.amax(..)?.item::<i64>()?.max(0).saturating_add(1)
            }
            count => count,
        };
        ensure!(count > 0, Argument, "one_hot", "the number of classes must be positive, but is {count}");
        let shape: Sizes = self.shape().iter().copied().chain([count as usize]).collect();
        require_in_range("one_hot", &classes, count as usize)?;
        let mut hot = classes.new_zeros(shape)?;
        hot.scatter_(-1, classes.unsqueeze(-1)?, 1)?;
        Ok(hot)
    }
}

/// One row for each of `ids`, in row-major order.
#[track_caller]
fn look_up(op: &'static str, ids: &Tensor, weight: &Tensor, options: EmbeddingOptions) -> Result<Tensor> {
    ensure!(weight.dim() == 2, Shape, op, "the weight must be a matrix, but its shape is {:?}", weight.shape());
    let ids = as_indices(op, ids, weight)?.reshape((ids.numel(), 1))?;
    let index = super::gather::expand_index(&ids, 0, weight.shape())?;
    super::sparse_rows::link();
    let mut rows = apply(op, IndexOp::Gather { dim: 0, sparse: options.sparse }, [weight.clone(), index])?;
    if options.scale_grad_by_freq && !ids.device().is_meta() {
        let groups = ids.unique()?;
        rows = apply(op, Primitive::Custom(Arc::new(DividedGradient)), [rows, groups.counts.take(groups.inverse)?])?;
    }
    if let Some(padding) = options.padding_idx {
        rows = ids.eq(resolve_position(op, padding, 0, weight.shape()[0])?)?.where_cond(rows.detach(), rows)?;
    }
    Ok(rows)
}

#[track_caller]
fn combine_bags(ids: &Tensor, weight: &Tensor, options: EmbeddingBagOptions) -> Result<Tensor> {
    let op = "embedding_bag";
    let EmbeddingBagOptions { mode, padding_idx, scale_grad_by_freq, sparse, .. } = options;
    ensure!(matches!(mode, Combine::Sum | Combine::Mean | Combine::Amax), Argument, op, "{mode:?} is not a mode");
    ensure!(weight.dim() == 2, Shape, op, "the weight must be a matrix, but its shape is {:?}", weight.shape());
    let factors = options.per_sample_weights.get()?;
    if let Some(given) = factors.as_ref().map(Tensor::shape) {
        ensure!(mode == Combine::Sum, Argument, op, "per_sample_weights need the mode Sum, not {mode:?}");
        ensure!(
            given == ids.shape(),
            Shape,
            op,
            "the ids have shape {:?}, but per_sample_weights {given:?}",
            ids.shape()
        );
    }
    let (mut bags, count) = assign_bags(ids, weight, options.offsets.get()?, options.include_last_offset)?;
    if let Some(padding) = padding_idx {
        let padding = resolve_position(op, padding, 0, weight.shape()[0])?;
        bags = bags.masked_fill(ids.to(&bags)?.reshape(bags.shape())?.eq(padding)?, count)?;
    }
    let length = ids.shape().get(1).copied().filter(|_| padding_idx.is_none());
    let ids = as_indices(op, ids, weight)?.ravel()?;
    // One more bag collects the ids that are in none.
    let bags = Bags { ids, of_ids: bags, count: count + 1, length, factors, mode };
    // A product would convert or copy all of a table that is not stored as it computes, however few rows it reads.
    let is_read_in_place = matches!(weight.dtype(), DType::F32 | DType::F64) && weight.is_contiguous();
    let combined = if mode != Combine::Amax && is_read_in_place && !scale_grad_by_freq && !sparse {
        bags.by_product(weight)?
    } else {
        bags.by_lookup(weight, EmbeddingOptions { padding_idx: None, scale_grad_by_freq, sparse })?
    };
    combined.slice(0, ..count)?.to(weight.dtype())
}

/// Ids, each with the bag that it is in.
struct Bags {
    ids: Tensor,
    of_ids: Tensor,
    count: usize,
    /// The number of ids in each bag, if all are known to have the same.
    length: Option<usize>,
    factors: Option<Tensor>,
    mode: Combine,
}

impl Bags {
    /// Sums or means, as the product of a sparse matrix with the table. No row is stored on the way.
    #[track_caller]
    fn by_product(self, weight: &Tensor) -> Result<Tensor> {
        let Self { ids, of_ids, count, length, factors, mode } = self;
        let ones = weight.new_ones(ids.shape())?;
        let factors = factors.map_or(Ok(ones.clone()), |factors| factors.ravel()?.to(weight.dtype()))?;
        let inputs = [of_ids.clone(), ids, factors, weight.clone()];
        let sums = apply("embedding_bag", SparseOp::Product { height: count }, inputs)?;
        match length {
            _ if mode == Combine::Sum => Ok(sums),
            Some(length) => sums.div(length.max(1)),
            None => sums.div(weight.new_zeros(count)?.index_add(0, of_ids, ones)?.clamp_min(1)?.unsqueeze(1)?),
        }
    }

    /// Looks the rows up, and then combines them. Taking the table in strips of columns keeps memory from growing with
    /// both the ids and the width.
    #[track_caller]
    fn by_lookup(self, weight: &Tensor, options: EmbeddingOptions) -> Result<Tensor> {
        /// About the most elements that are looked up at once: 16 MiB of f32. Fewer would save memory, but take more
        /// strips.
        const MOST_ELEMENTS: usize = 1 << 22;
        /// The narrowest strip: a cache line of f32. A narrower one would fetch the same lines of the table again.
        const LEAST_WIDTH: usize = 16;

        let Self { ids, of_ids, count, factors, mode, .. } = self;
        let width = (MOST_ELEMENTS / ids.numel().max(1)).max(LEAST_WIDTH);
        let mut strips = Vec::new();
        for columns in if weight.shape()[1] > width { weight.split(width, 1)? } else { vec![weight.clone()] } {
            let mut rows = look_up("embedding_bag", &ids, &columns, options.clone())?.widened()?;
            if let Some(factors) = &factors {
                rows = rows.mul(factors.reshape((ids.numel(), 1))?)?;
            }
            let zeros = rows.new_zeros([count, rows.shape()[1]])?;
            strips.push(match mode {
                Combine::Amax => first_maxima(&zeros, &of_ids, &rows)?,
                _ => zeros.index_reduce_with(0, &of_ids, rows, mode, |o| o.include_self(mode == Combine::Sum))?,
            });
        }
        Tensor::cat(strips, 1)
    }
}

/// Each bag's largest elements, of which only the first gets the gradient. An empty bag keeps its zeros.
#[track_caller]
fn first_maxima(zeros: &Tensor, bags: &Tensor, rows: &Tensor) -> Result<Tensor> {
    let positions = index_range(bags.numel(), rows)?;
    let maxima = zeros.index_reduce_with(0, bags, rows.detach(), Combine::Amax, |o| o.include_self(false))?;
    let is_maximum = rows.eq(maxima.index_select(0, bags)?)?.logical_or(rows.isnan()?)?;
    let candidates = is_maximum.where_cond(positions.unsqueeze(1)?, positions.numel())?;
    let first =
        positions.new_full(zeros.shape(), positions.numel())?.index_reduce(0, bags, candidates, Combine::Amin)?;
    Tensor::cat([rows, &zeros.slice(0, ..1)?], 0)?.gather(0, first)
}

/// The bag of each id, on the device of `weight`, and the number of bags. Ids in no bag get that number.
#[track_caller]
fn assign_bags(ids: &Tensor, weight: &Tensor, offsets: Option<Tensor>, has_end: bool) -> Result<(Tensor, usize)> {
    let op = "embedding_bag";
    match (ids.shape(), offsets) {
        (&[count, length], None) => {
            Ok((index_range(count, weight)?.unsqueeze(1)?.expand([count, length])?.ravel()?, count))
        }
        (&[length], Some(offsets)) if offsets.dim() == 1 && offsets.numel() >= usize::from(has_end) => {
            let offsets = as_indices(op, &offsets, weight)?;
            if !offsets.device().is_meta() {
                let bounds = offsets.to_vec::<i64>()?;
                let fits = bounds.first().is_none_or(|&first| first == 0) && bounds.last() <= Some(&(length as i64));
                ensure!(
                    fits && bounds.is_sorted(),
                    Argument,
                    op,
                    "offsets must rise from 0 to at most {length}: {bounds:?}"
                );
            }
            let bags = offsets.slice(0, 1..)?.searchsorted_with(index_range(length, weight)?, |o| o.right(true))?;
            Ok((bags, offsets.numel() - usize::from(has_end)))
        }
        (shape, _) => {
            bail!(Shape, op, "expected a matrix of ids, or a vector with a vector of offsets: {shape:?}")
        }
    }
}

/// `[rows, counts] -> [rows]`, whose gradient is divided by the counts. Its tangent is not: that is the true
/// derivative.
struct DividedGradient;

impl Custom for DividedGradient {
    fn output_count(&self) -> usize {
        1
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Outputs> {
        Ok(inputs[..1].into())
    }

    fn backward(&self, grads: &[Tensor], inputs: &[Tensor], _: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![Some(grads[0].div(&inputs[1])?), None])
    }

    fn tangents(&self, tangents: &[Tensor], _: &[Tensor], _: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
        Ok(Some(tangents[..1].into()))
    }
}
