//! What an attention layer remembers while a sequence is decoded.

use tapegrad_tensor::{Result, Tensor, ensure, s};

/// The keys and values of one attention layer, `[.., T, D]`, for the positions decoded so far.
///
/// An append writes only the new positions, provided that the results of the previous append have been dropped.
/// Otherwise it copies the whole cache first.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
/// let mut cache = nn::KvCache::new();
/// let prompt = Tensor::randn([1, 2, 5, 8])?; // [batch, heads, positions, features]
/// cache.append(&prompt, &prompt)?;
/// let token = Tensor::randn([1, 2, 1, 8])?;
/// let (keys, values) = cache.append(&token, &token)?;
/// assert_eq!(keys.shape(), [1, 2, 6, 8]);
/// assert_eq!(token.scaled_dot_product_attention(keys, values)?.shape(), [1, 2, 1, 8]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct KvCache {
    /// The keys and the values, with room to spare.
    stores: Option<[Tensor; 2]>,
    len: usize,
}

impl KvCache {
    /// An empty cache. It takes its shape, dtype and device from what is first appended.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many positions it holds.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Forgets all but the first `len` positions.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
        self.stores.take_if(|_| len == 0);
    }

    /// Adds positions, and returns the keys and the values of all so far.
    #[track_caller]
    pub fn append(&mut self, keys: &Tensor, values: &Tensor) -> Result<(Tensor, Tensor)> {
        let (added, start) = (keys.size(-2)?, self.len);
        ensure!(
            values.size(-2)? == added,
            Shape,
            "KvCache",
            "the keys are {:?}, but the values {:?}",
            keys.shape(),
            values.shape()
        );
        let stores = match &mut self.stores {
            Some(stores) => stores,
            empty => empty.insert([keys.narrow(-2, 0, 0)?.zeros_like()?, values.narrow(-2, 0, 0)?.zeros_like()?]),
        };
        for (store, new) in stores.iter().zip([keys, values]) {
            let fits = store.dtype() == new.dtype() && store.narrow(-2, 0, 0)?.is_same_size(&new.narrow(-2, 0, 0)?);
            let held = store.narrow(-2, 0, start)?;
            ensure!(
                fits,
                Shape,
                "KvCache",
                "cannot append {} {:?} to {} {:?}",
                new.dtype(),
                new.shape(),
                held.dtype(),
                held.shape()
            );
        }
        let end = start + added;
        for (store, new) in stores.iter_mut().zip([keys, values]) {
            // Doubling keeps the copies to a constant share of the writes.
            if store.size(-2)? < end {
                *store = store.narrow(-2, 0, start)?.pad([0, 0, 0, 2 * end - start])?;
            }
            store.set(s![Ellipsis, start..end, ..], new)?;
        }
        self.len = end;
        Ok((stores[0].narrow(-2, 0, end)?, stores[1].narrow(-2, 0, end)?))
    }
}
