//! Lookup tables.

use tapegrad_autograd::Param;
use tapegrad_tensor::ops::{self, Combine};
use tapegrad_tensor::{Result, Tensor, options, s};

use super::plain_constructor;
use crate::module::finished;
use crate::{Forward, Module, new_param};

options! {
    /// The options of [`Embedding`].
    EmbeddingOptions {
        /// A row that starts as zeros and gets no gradient.
        padding_idx: Option<i64>,
        /// Rows with a larger norm are scaled down, in the table itself, when they are looked up.
        max_norm: Option<f64>,
        /// The order of that norm.
        norm_type: f64 = 2.0,
        /// Whether a row's gradient is divided by how often the batch uses it.
        scale_grad_by_freq: bool = false,
        /// Whether the gradient holds only the rows that were used, so that `SGD`, `Adagrad` and `SparseAdam` touch no
        /// others.
        sparse: bool = false,
    }

    /// The options of [`EmbeddingBag`].
    EmbeddingBagOptions {
        /// How a bag's rows are combined: `Sum`, `Mean` or `Amax`.
        mode: Combine = Combine::Mean,
        /// A row that starts as zeros and is left out of every bag.
        padding_idx: Option<i64>,
        /// Rows with a larger norm are scaled down, in the table itself, when they are looked up.
        max_norm: Option<f64>,
        /// The order of that norm.
        norm_type: f64 = 2.0,
        /// Whether a row's gradient is divided by how often the batch uses it.
        scale_grad_by_freq: bool = false,
        /// Whether the gradient holds only the rows that were used, so that `SGD`, `Adagrad` and `SparseAdam` touch no
        /// others.
        sparse: bool = false,
        /// Whether the offsets end with the end of the last bag.
        include_last_offset: bool = false,
    }
}

#[track_caller]
fn table(shape: [usize; 2], padding_idx: Option<i64>) -> Result<Param> {
    new_param(shape, |table| {
        table.normal_(0.0, 1.0)?;
        padding_idx.map_or(Ok(()), |row| table.set(s![row], 0))
    })
}

#[track_caller]
fn limit_norms(table: &Param, ids: &Tensor, max_norm: Option<f64>, norm_type: f64) -> Result<()> {
    max_norm.map_or(Ok(()), |max_norm| table.update(|table| table.embedding_renorm_(ids, max_norm, norm_type)))
}

/// Maps each integer to a learned vector.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
/// let table = nn::Embedding::new_with(10, 3, |o| o.padding_idx(0))?;
/// let vectors = table.forward(&Tensor::new([[4i64, 7, 0]])?)?;
/// assert_eq!(vectors.shape(), [1, 3, 3]);
/// assert_eq!(vectors.at(s![0, 2])?.to_vec::<f32>()?, [0.0; 3]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Module)]
pub struct Embedding {
    /// `[num_embeddings, embedding_dim]`.
    pub weight: Param,
    #[module(skip)]
    options: EmbeddingOptions,
}

impl Embedding {
    plain_constructor! {
        /// A table of standard normal vectors.
        (num_embeddings: usize, embedding_dim: usize)
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        num_embeddings: usize,
        embedding_dim: usize,
        options: impl FnOnce(EmbeddingOptions) -> EmbeddingOptions,
    ) -> Result<Self> {
        let options = options(Default::default());
        Ok(Self { weight: table([num_embeddings, embedding_dim], options.padding_idx)?, options })
    }
}

impl Forward for Embedding {
    #[track_caller]
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let EmbeddingOptions { padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse } = self.options;
        limit_norms(&self.weight, ids, max_norm, norm_type)?;
        let vectors = ids.embedding_with(&self.weight, |o| {
            o.padding_idx(padding_idx).scale_grad_by_freq(scale_grad_by_freq).sparse(sparse)
        });
        finished(self, vectors)
    }
}

/// Looks up a learned vector for each integer in a bag, and returns their mean, sum or maximum.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
/// let table = nn::EmbeddingBag::new(10, 3)?;
/// let ids = Tensor::new([1i64, 2, 4, 5, 9])?;
/// let offsets = Tensor::new([0i64, 2])?; // The bags are [1, 2] and [4, 5, 9].
/// assert_eq!(table.forward_with(&ids, |o| o.offsets(&offsets))?.shape(), [2, 3]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Module)]
pub struct EmbeddingBag {
    /// `[num_embeddings, embedding_dim]`.
    pub weight: Param,
    #[module(skip)]
    options: EmbeddingBagOptions,
}

impl EmbeddingBag {
    plain_constructor! {
        /// A table of standard normal vectors, which are averaged.
        (num_embeddings: usize, embedding_dim: usize)
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        num_embeddings: usize,
        embedding_dim: usize,
        options: impl FnOnce(EmbeddingBagOptions) -> EmbeddingBagOptions,
    ) -> Result<Self> {
        let options = options(Default::default());
        Ok(Self { weight: table([num_embeddings, embedding_dim], options.padding_idx)?, options })
    }

    /// Takes bags of different sizes, as a vector of ids with `offsets`, or `per_sample_weights`.
    #[track_caller]
    pub fn forward_with(
        &self,
        ids: &Tensor,
        options: impl FnOnce(ops::EmbeddingBagOptions) -> ops::EmbeddingBagOptions,
    ) -> Result<Tensor> {
        let own = &self.options;
        limit_norms(&self.weight, ids, own.max_norm, own.norm_type)?;
        let bags = ids.embedding_bag_with(&self.weight, |o| {
            let o = o.mode(own.mode).padding_idx(own.padding_idx).scale_grad_by_freq(own.scale_grad_by_freq);
            options(o.include_last_offset(own.include_last_offset).sparse(own.sparse))
        });
        finished(self, bags)
    }
}

/// Each row of a matrix of ids is a bag.
impl Forward for EmbeddingBag {
    #[track_caller]
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        self.forward_with(ids, |o| o)
    }
}
