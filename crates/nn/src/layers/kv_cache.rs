//! What an attention layer remembers while a sequence is decoded.

use tapegrad_tensor::{Result, Tensor, bail, ensure, s};

use crate::module::current_dry_run;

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
    entries: Entries,
    /// The number of a summary's dry run, and the copy of the entries that it works on. Copying the module does not
    /// protect a cache, which is often held outside it.
    stand_in: Option<(u64, Entries)>,
}

#[derive(Clone, Debug, Default)]
struct Entries {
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
        self.current().len
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Forgets all but the first `len` positions.
    pub fn truncate(&mut self, len: usize) {
        let entries = self.entries_mut();
        entries.len = entries.len.min(len);
        entries.stores.take_if(|_| len == 0);
    }

    /// Adds positions, and returns the keys and the values of all so far.
    #[track_caller]
    pub fn append(&mut self, keys: &Tensor, values: &Tensor) -> Result<(Tensor, Tensor)> {
        self.entries_mut().append(keys, values)
    }

    /// The keys and the values of all positions so far, unless there are none.
    #[track_caller]
    pub fn entries(&self) -> Result<Option<(Tensor, Tensor)>> {
        let Entries { stores: Some([keys, values]), len } = self.current() else { return Ok(None) };
        Ok(Some((keys.narrow(-2, 0, *len)?, values.narrow(-2, 0, *len)?)))
    }

    /// Keeps these `rows` of the batch, in this order. A row may be named several times, as in a beam search.
    #[track_caller]
    pub fn select_rows(&mut self, rows: &Tensor) -> Result<()> {
        let Some([keys, values]) = &mut self.entries_mut().stores else { return Ok(()) };
        let rows = rows.to(keys.device())?;
        (*keys, *values) = (keys.index_select(0, &rows)?, values.index_select(0, &rows)?);
        Ok(())
    }

    fn current(&self) -> &Entries {
        match &self.stand_in {
            Some((run, entries)) if current_dry_run() == Some(*run) => entries,
            _ => &self.entries,
        }
    }

    fn entries_mut(&mut self) -> &mut Entries {
        let dry_run = current_dry_run();
        self.stand_in.take_if(|(run, _)| dry_run != Some(*run));
        match dry_run {
            Some(run) => &mut self.stand_in.get_or_insert_with(|| (run, self.entries.clone())).1,
            None => &mut self.entries,
        }
    }
}

impl Entries {
    #[track_caller]
    fn append(&mut self, keys: &Tensor, values: &Tensor) -> Result<(Tensor, Tensor)> {
        let added = keys.size(-2)?;
        let start = self.len;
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
            let fits = store.dtype() == new.dtype()
                && store.shape()[..store.dim() - 2] == new.shape()[..new.dim() - 2]
                && store.shape().last() == new.shape().last();
            if !fits {
                let held = store.narrow(-2, 0, start)?;
                let [new, held] = [new, &held].map(|x| format!("{} {:?}", x.dtype(), x.shape()));
                bail!(Shape, "KvCache", "cannot append {new} to {held}");
            }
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
