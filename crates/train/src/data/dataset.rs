//! Collections of samples that are read by position.

use std::sync::Arc;

use tapegrad_tensor::{Generator, Result, Tensor, Tree, bail, ensure, lost_write};

/// A collection of samples that are read by position, from any thread.
///
/// A tensor is a dataset of its rows, and so is a tree of tensors. A tuple pairs up equally long datasets:
/// `(images, labels)`. A `Vec` is not one, because this `get` would hide the slice's.
pub trait Dataset: Send + Sync + 'static {
    /// One sample. To be batched it must be [`Collate`](super::Collate).
    type Item;

    /// How many samples there are.
    fn len(&self) -> usize;

    /// Reads or makes one sample.
    ///
    /// Under a [`Loader`](super::Loader), `generator` depends only on the seed, the epoch and `index`, so
    /// augmentation repeats whatever the number of workers. It is also the thread's default during the call.
    fn get(&self, index: usize, generator: &Generator) -> Result<Self::Item>;

    /// Whether there are no samples.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Applies a function to each sample as it is read, to augment or to convert it.
    fn transform<T, F>(self, function: F) -> Transformed<Self, F>
    where
        Self: Sized,
        F: Fn(Self::Item, &Generator) -> Result<T> + Send + Sync + 'static,
    {
        Transformed { dataset: self, function }
    }

    /// The samples at some positions, in that order.
    fn subset(self, indices: impl IntoIterator<Item = usize>) -> Subset<Self>
    where
        Self: Sized,
    {
        Subset { dataset: Arc::new(self), indices: indices.into_iter().collect() }
    }
}

/// The result of [`Dataset::transform`].
#[derive(Clone)]
pub struct Transformed<D, F> {
    dataset: D,
    function: F,
}

impl<D: Dataset, T, F: Fn(D::Item, &Generator) -> Result<T> + Send + Sync + 'static> Dataset for Transformed<D, F> {
    type Item = T;

    fn len(&self) -> usize {
        self.dataset.len()
    }

    fn get(&self, index: usize, generator: &Generator) -> Result<T> {
        (self.function)(self.dataset.get(index, generator)?, generator)
    }
}

/// The result of [`Dataset::subset`] and of [`random_split`](super::random_split).
#[derive(Clone, Debug)]
pub struct Subset<D> {
    pub(super) dataset: Arc<D>,
    pub(super) indices: Vec<usize>,
}

impl<D> Subset<D> {
    /// The position of each of its samples in the whole dataset.
    pub fn indices(&self) -> &[usize] {
        &self.indices
    }
}

impl<D: Dataset> Dataset for Subset<D> {
    type Item = D::Item;

    fn len(&self) -> usize {
        self.indices.len()
    }

    fn get(&self, index: usize, generator: &Generator) -> Result<D::Item> {
        self.dataset.get(*item(&self.indices, index)?, generator)
    }
}

/// One row of `all`, as a tensor in its own right: a transform that changes it does not mean to change the dataset.
fn sample(all: &Tensor, index: usize) -> Result<Tensor> {
    let mut row = all.select(0, index)?;
    lost_write::adopt(&mut row);
    Ok(row)
}

impl Dataset for Tensor {
    type Item = Tensor;

    fn len(&self) -> usize {
        self.shape().first().copied().unwrap_or(0)
    }

    fn get(&self, index: usize, _: &Generator) -> Result<Tensor> {
        sample(self, index)
    }
}

impl Dataset for Tree {
    type Item = Tree;

    fn len(&self) -> usize {
        self.leaves().map(Dataset::len).max().unwrap_or(0)
    }

    fn get(&self, index: usize, _: &Generator) -> Result<Tree> {
        check_lengths(&self.leaves().map(Dataset::len).collect::<Vec<_>>())?;
        self.map(|leaf| sample(leaf, index))
    }
}

macro_rules! tuples {
    ($(($($part:ident $field:tt),*))*) => {$(
        impl<$($part: Dataset),*> Dataset for ($($part,)*) {
            type Item = ($($part::Item,)*);

            fn len(&self) -> usize {
                0$(.max(self.$field.len()))*
            }

            fn get(&self, index: usize, generator: &Generator) -> Result<Self::Item> {
                check_lengths(&[$(self.$field.len()),*])?;
                Ok(($(self.$field.get(index, generator)?,)*))
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

fn check_lengths(lengths: &[usize]) -> Result<()> {
    ensure!(
        lengths.windows(2).all(|pair| pair[0] == pair[1]),
        Shape,
        "get",
        "the parts of a dataset differ in length: {lengths:?}"
    );
    Ok(())
}

pub(super) fn item<T>(items: &[T], index: usize) -> Result<&T> {
    let Some(item) = items.get(index) else { bail!(Index, "get", "there is no sample {index} among {}", items.len()) };
    Ok(item)
}
