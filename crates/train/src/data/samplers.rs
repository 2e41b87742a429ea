//! Which samples an epoch has, in which order and in which batches.

use tapegrad_tensor::seam::require;
use tapegrad_tensor::{AsTensor, DType, Device, Generator, Result, Tensor, bail, ensure, options};

/// Chooses the samples of each epoch for [`Loader::from_sampler`](super::Loader::from_sampler). A closure is one too.
///
/// It must depend on nothing but `generator`, which follows from the loader's seed and the epoch. Then all ranks agree,
/// and a run can resume in the middle of an epoch.
pub trait Sampler: Send + Sync + 'static {
    /// The positions in the dataset, in order. One may come several times.
    fn indices(&self, generator: &Generator) -> Result<Vec<usize>>;

    /// The length of the dataset that it was made for, if it knows one. A loader refuses any other.
    fn dataset_len(&self) -> Option<usize> {
        None
    }
}

impl<F: Fn(&Generator) -> Result<Vec<usize>> + Send + Sync + 'static> Sampler for F {
    fn indices(&self, generator: &Generator) -> Result<Vec<usize>> {
        self(generator)
    }
}

/// Chooses the batches of each epoch for [`Loader::from_batch_sampler`](super::Loader::from_batch_sampler). A closure
/// is one too. Like a [`Sampler`], it must depend on nothing but `generator`.
pub trait BatchSampler: Send + Sync + 'static {
    /// The positions in the dataset of each batch's samples.
    fn batches(&self, generator: &Generator) -> Result<Vec<Vec<usize>>>;

    /// The length of the dataset that it was made for, if it knows one. A loader refuses any other.
    fn dataset_len(&self) -> Option<usize> {
        None
    }
}

impl<F: Fn(&Generator) -> Result<Vec<Vec<usize>>> + Send + Sync + 'static> BatchSampler for F {
    fn batches(&self, generator: &Generator) -> Result<Vec<Vec<usize>>> {
        self(generator)
    }
}

/// The numbers below `len` in random order.
pub(super) fn permutation(len: usize, generator: &Generator) -> Result<Vec<usize>> {
    to_indices(&Tensor::randperm_with(len, |o| o.generator(generator))?)
}

fn to_indices(positions: &Tensor) -> Result<Vec<usize>> {
    Ok(positions.to_vec::<i64>()?.into_iter().map(|position| position as usize).collect())
}

options! {
    /// The options of [`WeightedRandomSampler::new_with`].
    WeightedSamplerOptions {
        /// Whether a sample can be drawn again in the same epoch.
        replacement: bool = true,
    }

    /// The options of [`BucketBatchSampler::new_with`].
    BucketOptions {
        /// The most elements that a batch may have once it is padded: its samples times its longest length.
        max_tokens: Option<usize>,
        /// How many batches' worth of random samples are sorted by length together. More give less padding, and batches
        /// that differ less from epoch to epoch.
        pool_batches: usize = 100usize,
    }
}

/// Draws samples in proportion to their weights, for example to balance classes.
///
/// ```
/// # use {tapegrad_tensor::*, tapegrad_train::data::*};
/// let labels = Tensor::new([0i64, 0, 0, 0, 0, 1])?;
/// let weights = labels.bincount()?.reciprocal()?.take(&labels)?;
/// let loader = Loader::from_sampler(labels, 20, WeightedRandomSampler::new(weights, 100)?)?;
/// assert_eq!(loader.len(), 5);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct WeightedRandomSampler {
    weights: Tensor,
    num_samples: usize,
    replacement: bool,
}

impl WeightedRandomSampler {
    /// Draws `num_samples` per epoch, with replacement. `weights` has one number for each sample of the dataset.
    #[track_caller]
    pub fn new(weights: impl AsTensor, num_samples: usize) -> Result<Self> {
        Self::new_with(weights, num_samples, |o| o)
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        weights: impl AsTensor,
        num_samples: usize,
        options: impl FnOnce(WeightedSamplerOptions) -> WeightedSamplerOptions,
    ) -> Result<Self> {
        let op = "WeightedRandomSampler";
        let WeightedSamplerOptions { replacement } = options(Default::default());
        let weights = weights.to_tensor()?.detach().to((Device::cpu(), DType::F64))?;
        ensure!(weights.dim() == 1, Shape, op, "expected a vector of weights, but the shape is {:?}", weights.shape());
        require(
            op,
            &weights,
            weights.ge(0)?.logical_and(weights.isfinite()?)?,
            "a weight must be finite and not negative",
        )?;
        let possible = weights.count_nonzero(..)?.item::<i64>()? as usize;
        let can_draw = num_samples > 0 && possible > 0 && (replacement || num_samples <= possible);
        ensure!(can_draw, Argument, op, "cannot draw {num_samples} samples from {possible} that have any weight");
        Ok(Self { weights, num_samples, replacement })
    }
}

impl Sampler for WeightedRandomSampler {
    fn indices(&self, generator: &Generator) -> Result<Vec<usize>> {
        to_indices(
            &self
                .weights
                .multinomial_with(self.num_samples, |o| o.replacement(self.replacement).generator(generator))?,
        )
    }

    fn dataset_len(&self) -> Option<usize> {
        Some(self.weights.numel())
    }
}

/// Puts sequences of similar lengths into one batch, so that little padding is needed. Each epoch has every sample
/// once, and its batches come in random order.
///
/// ```
/// # use {tapegrad_tensor::*, tapegrad_train::data::*};
/// let lengths = [3, 90, 4, 80];
/// let mut batches = BucketBatchSampler::new(lengths, 2)?.batches(&Generator::new(0))?;
/// batches.sort();
/// assert_eq!(batches, [[0, 2], [3, 1]]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct BucketBatchSampler {
    lengths: Vec<usize>,
    batch_size: usize,
    max_tokens: usize,
    pool_size: usize,
}

impl BucketBatchSampler {
    /// Makes batches of at most `batch_size` samples. `lengths` has one number for each sample of the dataset.
    #[track_caller]
    pub fn new(lengths: impl IntoIterator<Item = usize>, batch_size: usize) -> Result<Self> {
        Self::new_with(lengths, batch_size, |o| o)
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        lengths: impl IntoIterator<Item = usize>,
        batch_size: usize,
        options: impl FnOnce(BucketOptions) -> BucketOptions,
    ) -> Result<Self> {
        let op = "BucketBatchSampler";
        let BucketOptions { max_tokens, pool_batches } = options(Default::default());
        ensure!(batch_size > 0 && pool_batches > 0, Argument, op, "the batch size and pool_batches must be at least 1");
        let lengths: Vec<usize> = lengths.into_iter().collect();
        let max_tokens = max_tokens.unwrap_or(usize::MAX);
        if let Some(index) = lengths.iter().position(|&length| length > max_tokens) {
            bail!(Argument, op, "sample {index} has the length {}, but max_tokens is {max_tokens}", lengths[index]);
        }
        Ok(Self { lengths, batch_size, max_tokens, pool_size: batch_size.saturating_mul(pool_batches) })
    }
}

impl BatchSampler for BucketBatchSampler {
    fn batches(&self, generator: &Generator) -> Result<Vec<Vec<usize>>> {
        let mut batches = Vec::new();
        for pool in permutation(self.lengths.len(), generator)?.chunks_mut(self.pool_size) {
            pool.sort_by_key(|&index| self.lengths[index]);
            let mut batch = Vec::new();
            for &index in &*pool {
                // The pool is sorted, so this sample would be the batch's longest.
                let padded = self.lengths[index].saturating_mul(batch.len() + 1);
                if batch.len() == self.batch_size || padded > self.max_tokens {
                    batches.push(std::mem::take(&mut batch));
                }
                batch.push(index);
            }
            batches.push(batch);
        }
        let order = permutation(batches.len(), generator)?;
        Ok(order.into_iter().map(|position| std::mem::take(&mut batches[position])).collect())
    }

    fn dataset_len(&self) -> Option<usize> {
        Some(self.lengths.len())
    }
}
