//! Joining samples into batches.

use std::collections::BTreeMap;

use tapegrad_tensor::{Device, Result, Tensor, Tree, ensure};

/// A sample that can be joined with others into a batch.
///
/// Tensors and trees are stacked along a new first dimension, numbers become a vector, strings a `Vec`, and tuples
/// are joined part by part. Implement it for a type of your own to pad sequences, say.
pub trait Collate: Sized {
    /// What samples are joined into.
    type Batch: Send + 'static;

    /// Joins one or more samples.
    fn collate(samples: Vec<Self>) -> Result<Self::Batch>;
}

/// A batch that moves to a device as one: `let (images, labels) = batch?.to(&device)?`.
pub trait Batch: Sized {
    /// The same batch with its tensors on `device`.
    fn to(&self, device: &Device) -> Result<Self>;
}

impl Collate for Tensor {
    type Batch = Tensor;

    fn collate(samples: Vec<Self>) -> Result<Tensor> {
        Tensor::stack(samples, 0)
    }
}

impl Collate for Tree {
    type Batch = Tree;

    fn collate(samples: Vec<Self>) -> Result<Tree> {
        let mut samples = samples.into_iter();
        let mut columns = BTreeMap::new();
        columns.extend(samples.next().into_iter().flatten().map(|(path, leaf)| (path, vec![leaf])));
        for sample in samples {
            let own = Vec::from_iter(sample.paths());
            let first = Vec::from_iter(columns.keys());
            ensure!(own == first, Index, "collate", "one sample has the leaves {first:?}, and another {own:?}");
            columns.values_mut().zip(sample).for_each(|(column, (_, leaf))| column.push(leaf));
        }
        columns.into_iter().map(|(path, column)| Ok((path, Tensor::stack(column, 0)?))).collect()
    }
}

impl Collate for String {
    type Batch = Vec<String>;

    fn collate(samples: Vec<Self>) -> Result<Vec<String>> {
        Ok(samples)
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Collate for $type {
            type Batch = Tensor;

            fn collate(samples: Vec<Self>) -> Result<Tensor> {
                Tensor::new(samples)
            }
        }
    )*};
}

numbers!(bool, u8, i32, i64, f32, f64);

impl Batch for Tensor {
    fn to(&self, device: &Device) -> Result<Self> {
        Tensor::to(self, device)
    }
}

impl Batch for Tree {
    fn to(&self, device: &Device) -> Result<Self> {
        Tree::to(self, device)
    }
}

impl Batch for Vec<String> {
    fn to(&self, _: &Device) -> Result<Self> {
        Ok(self.clone())
    }
}

macro_rules! tuples {
    ($(($($part:ident $field:tt),*))*) => {$(
        impl<$($part: Collate),*> Collate for ($($part,)*) {
            type Batch = ($($part::Batch,)*);

            fn collate(samples: Vec<Self>) -> Result<Self::Batch> {
                let parts: ($(Vec<$part>,)*) = samples.into_iter().collect();
                Ok(($($part::collate(parts.$field)?,)*))
            }
        }

        impl<$($part: Batch),*> Batch for ($($part,)*) {
            fn to(&self, device: &Device) -> Result<Self> {
                Ok(($(self.$field.to(device)?,)*))
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
