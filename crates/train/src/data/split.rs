//! Splitting a dataset at random, and joining several.

use std::sync::Arc;

use tapegrad_tensor::{Generator, Result, Scalar, bail, ensure, options};

use super::samplers::permutation;
use super::{Dataset, Subset};

options! {
    /// The options of [`random_split_with`].
    SplitOptions {
        /// The source of the draws. The default is the thread's generator.
        generator: Option<Generator>,
    }
}

/// Deals the samples out at random into parts whose `lengths` are counts, or fractions that sum to 1.
///
/// To get the same parts on every rank and after a resume, seed the generator first.
///
/// ```
/// # use {tapegrad_tensor::*, tapegrad_train::data::*};
/// manual_seed(0);
/// let [training, held_out] = random_split(Tensor::zeros([10, 3])?, [0.8, 0.2])?;
/// assert_eq!((training.len(), held_out.len()), (8, 2));
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn random_split<D: Dataset, const N: usize>(dataset: D, lengths: [impl Into<Scalar>; N]) -> Result<[Subset<D>; N]> {
    random_split_with(dataset, lengths, |o| o)
}

/// [`random_split`] with a given generator.
#[track_caller]
pub fn random_split_with<D: Dataset, const N: usize>(
    dataset: D,
    lengths: [impl Into<Scalar>; N],
    options: impl FnOnce(SplitOptions) -> SplitOptions,
) -> Result<[Subset<D>; N]> {
    let counts = counts(&lengths.map(Into::into), dataset.len())?;
    let generator = options(Default::default()).generator.unwrap_or_else(Generator::current);
    let mut order = permutation(dataset.len(), &generator)?.into_iter();
    let dataset = Arc::new(dataset);
    Ok(std::array::from_fn(|part| Subset {
        dataset: Arc::clone(&dataset),
        indices: order.by_ref().take(counts[part]).collect(),
    }))
}

/// As in PyTorch, a fraction is rounded down, and the samples that are left go to the first parts.
#[track_caller]
fn counts(lengths: &[Scalar], total: usize) -> Result<Vec<usize>> {
    /// Enough for fractions that were written in f32.
    const SLACK: f64 = 1e-6;

    let op = "random_split";
    let mut counts = Vec::new();
    let mut fractions = Vec::new();
    for length in lengths {
        match *length {
            Scalar::Int(count @ 0..) => counts.push(count as usize),
            Scalar::Float(fraction @ 0.0..=1.0) => fractions.push(fraction),
            _ => bail!(Argument, op, "a length must be a count or a fraction from 0 to 1, but one is {length:?}"),
        }
    }
    if !fractions.is_empty() {
        let sum: f64 = fractions.iter().sum();
        ensure!((sum - 1.0).abs() <= SLACK, Argument, op, "the fractions {fractions:?} do not sum to 1");
        counts = fractions.iter().map(|fraction| (total as f64 * fraction / sum.max(1.0)) as usize).collect();
        for extra in 0..total.saturating_sub(counts.iter().sum()) {
            counts[extra % lengths.len()] += 1;
        }
    }
    let sum = counts.iter().copied().fold(0, usize::saturating_add);
    ensure!(sum == total, Argument, op, "the lengths {counts:?} do not sum to the dataset's {total}");
    Ok(counts)
}

/// Several datasets with one type of sample, one after another.
///
/// ```
/// # use {tapegrad_tensor::*, tapegrad_train::data::*};
/// let real = Tensor::zeros([10, 3])?;
/// let mirrored = real.clone().transform(|row, _| row.flip(0));
/// assert_eq!(ConcatDataset::new([real]).then(mirrored).len(), 20);
/// # Ok::<(), Error>(())
/// ```
pub struct ConcatDataset<T> {
    /// Each with the position after its last sample.
    parts: Vec<(usize, Box<dyn Dataset<Item = T>>)>,
}

impl<T: 'static> ConcatDataset<T> {
    /// Joins datasets of one type.
    pub fn new(datasets: impl IntoIterator<Item = impl Dataset<Item = T>>) -> Self {
        datasets.into_iter().fold(Self { parts: Vec::new() }, Self::then)
    }

    /// Adds a dataset, which may be of another type, at the end.
    #[must_use]
    pub fn then(mut self, dataset: impl Dataset<Item = T>) -> Self {
        self.parts.push((self.len().saturating_add(dataset.len()), Box::new(dataset)));
        self
    }
}

impl<T: 'static> Dataset for ConcatDataset<T> {
    type Item = T;

    fn len(&self) -> usize {
        self.parts.last().map_or(0, |(end, _)| *end)
    }

    fn get(&self, index: usize, generator: &Generator) -> Result<T> {
        let position = self.parts.partition_point(|(end, _)| *end <= index);
        let Some((_, part)) = self.parts.get(position) else {
            bail!(Index, "get", "there is no sample {index} among {}", self.len());
        };
        let start = position.checked_sub(1).map_or(0, |before| self.parts[before].0);
        part.get(index - start, generator)
    }
}
