//! Packed forms of a weight, kept from call to call.
//!
//! They belong to the weight's buffer, and are dropped when that is borrowed for writing. So none can be stale.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Buffer;
use crate::Result;

/// The bytes of all forms together. They double the memory of their weights, so a larger model packs the rest anew.
const BUDGET: usize = 512 << 20;
/// The forms of one buffer. More would come only from slices of it that keep changing.
const MOST_FORMS: usize = 4;

static KEPT_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Tells a form from the others of its buffer: the address of its first element, and then its sizes and strides.
pub(crate) type Key = [usize; 10];

type Form = (Key, Arc<Buffer>);

pub(super) struct Forms {
    /// The round in which the buffer was first used as a weight.
    first_round: u64,
    /// `None` until it is used in another round.
    kept: Mutex<Option<Vec<Form>>>,
}

impl Drop for Forms {
    fn drop(&mut self) {
        KEPT_BYTES.fetch_sub(self.kept.get_mut().iter().flatten().map(|(_, form)| form.len).sum(), Relaxed);
    }
}

impl Buffer {
    /// Notes that this is used as a weight in some `round`, such as one call of a model. Once it has been used
    /// unchanged in two rounds, its packed forms are kept. Foreign memory may change unseen, and has none.
    pub fn note_use_as_weight(&self, round: u64) {
        if !self.is_foreign() {
            let forms = self.forms.get_or_init(|| Box::new(Forms { first_round: round, kept: Mutex::new(None) }));
            if forms.first_round != round {
                forms.kept.lock().get_or_insert_default();
            }
        }
    }

    /// The form that has this `key`, made now if need be. It is `None` if this buffer keeps no such form.
    pub(crate) fn kept_form(&self, key: Key, make: impl FnOnce() -> Result<Buffer>) -> Result<Option<Arc<Buffer>>> {
        let Some(forms) = self.forms.get() else { return Ok(None) };
        let mut kept = forms.kept.lock();
        let Some(kept) = kept.as_mut() else { return Ok(None) };
        if let Some((_, form)) = kept.iter().find(|(known, _)| *known == key) {
            return Ok(Some(Arc::clone(form)));
        }
        if kept.len() == MOST_FORMS || KEPT_BYTES.load(Relaxed).saturating_add(self.len) > BUDGET {
            return Ok(None);
        }
        let form = Arc::new(make()?);
        KEPT_BYTES.fetch_add(form.len, Relaxed);
        kept.push((key, Arc::clone(&form)));
        Ok(Some(form))
    }
}
