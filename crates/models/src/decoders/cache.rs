//! What a decoder remembers of the tokens that it has seen.

use crate::prelude::*;

/// The keys and values of each attention layer of a model, for the positions so far.
#[derive(Clone, Debug, Default)]
pub struct Cache(Vec<nn::KvCache>);

impl Cache {
    /// An empty cache, for any model.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many positions it holds.
    pub fn len(&self) -> usize {
        // A pass that has failed may have reached only the first layers.
        self.0.iter().map(nn::KvCache::len).min().unwrap_or(0)
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Forgets all but the first `len` positions.
    pub fn truncate(&mut self, len: usize) {
        self.0.iter_mut().for_each(|layer| layer.truncate(len));
    }

    /// Keeps these rows of the batch, in this order. A row may be named several times, as in a beam search.
    #[track_caller]
    pub fn select_rows(&mut self, rows: &Tensor) -> Result<()> {
        self.0.iter_mut().try_for_each(|layer| layer.select_rows(rows))
    }

    /// The cache of each of `count` layers, or `None` for each if there is no `cache`.
    pub(crate) fn layers(cache: Option<&mut Self>, count: usize) -> impl Iterator<Item = Option<&mut nn::KvCache>> {
        let layers = cache.into_iter().flat_map(move |cache| {
            cache.0.resize_with(count, nn::KvCache::new);
            cache.truncate(cache.len());
            &mut cache.0
        });
        layers.map(Some).chain(std::iter::repeat_with(|| None))
    }
}
