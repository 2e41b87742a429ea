//! Models that read text.

pub(crate) mod bert;
mod classifiers;
mod embedder;
mod packing;

pub use classifiers::{TextClassifier, TokenClassifier, TokenLabel};
pub use embedder::SentenceEmbedder;

use tokenizers::Encoding;

use crate::prelude::*;
use crate::{TextBatch, Tokenizer};

/// What `compute` gives for each of the `encodings`, in their order and without gradients. They go through it in batches
/// of similar lengths, which need little padding.
fn in_batches(
    tokenizer: &Tokenizer,
    encodings: Vec<Encoding>,
    compute: impl Fn(&TextBatch) -> Result<Tensor>,
) -> Result<Tensor> {
    /// Enough rows for the products to be efficient, and few enough that the activations stay in the caches.
    const ROWS: usize = 32;

    ensure!(!encodings.is_empty(), Argument, "tokenizer", "there is no text");
    let mut numbered: Vec<_> = (0i64..).zip(encodings).collect();
    numbered.sort_by_key(|(_, encoding)| encoding.len());
    let (order, sorted): (Vec<_>, Vec<_>) = numbered.into_iter().unzip();
    let results = sorted.chunks(ROWS).map(|batch| no_grad(|| compute(&tokenizer.batch(batch)?)));
    Tensor::cat(results.collect::<Result<Vec<_>>>()?, 0)?.index_select(0, Tensor::new(order)?.argsort(0)?)
}
