//! Other tensors standing in for parameters and buffers, on one thread.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use tapegrad_tensor::seam::Finally;
use tapegrad_tensor::{Result, Tensor};

use super::{Param, Slot};

/// Given a parameter, or `None` for a buffer, and its own untracked value, says what stands in for it, if anything.
pub(crate) type StandIn = dyn Fn(Option<&Param>, Tensor) -> Result<Option<Tensor>>;

#[derive(Clone)]
struct Substitutes {
    by_id: BTreeMap<usize, Arc<Slot>>,
    /// What is asked about the others when they are first used.
    stand_in: Option<Rc<StandIn>>,
}

thread_local! {
    static SUBSTITUTES: RefCell<Substitutes> =
        const { RefCell::new(Substitutes { by_id: BTreeMap::new(), stand_in: None }) };
    /// Whether there may be any. Every read of a parameter asks, and this is quicker to look at.
    static IS_SUBSTITUTING: Cell<bool> = const { Cell::new(false) };
}

/// What stands in for the parameter or buffer that has this `id` and its `own` slot.
#[inline]
#[track_caller]
pub(super) fn substitute_for(id: usize, param: Option<&Param>, own: &Slot) -> Result<Option<Arc<Slot>>> {
    if IS_SUBSTITUTING.get() { look_up(id, param, own) } else { Ok(None) }
}

#[track_caller]
fn look_up(id: usize, param: Option<&Param>, own: &Slot) -> Result<Option<Arc<Slot>>> {
    match SUBSTITUTES.with_borrow(|substitutes| (substitutes.by_id.get(&id).cloned(), substitutes.stand_in.clone())) {
        (None, Some(stand_in)) => {
            let slot = stand_in(param, own.read()?)?.map(|tensor| Arc::new(Slot::traced(tensor)));
            SUBSTITUTES.with_borrow_mut(|substitutes| substitutes.by_id.extend(slot.clone().map(|slot| (id, slot))));
            Ok(slot)
        }
        (slot, _) => Ok(slot),
    }
}

/// Runs `body` with other tensors standing in, on this thread, for the parameters and buffers with these ids.
#[doc(hidden)]
pub fn substitute<R>(values: Vec<(usize, Tensor)>, body: impl FnOnce() -> R) -> R {
    let slots = values.into_iter().map(|(id, value)| (id, Arc::new(Slot::traced(value))));
    changed(|substitutes| substitutes.by_id.extend(slots), body)
}

/// Runs `body` with `stand_in` being asked about each parameter and buffer that it uses on this thread.
pub(crate) fn intercept<R>(stand_in: Rc<StandIn>, body: impl FnOnce() -> R) -> R {
    changed(|substitutes| substitutes.stand_in = Some(stand_in), body)
}

fn changed<R>(change: impl FnOnce(&mut Substitutes), body: impl FnOnce() -> R) -> R {
    let mut substitutes = SUBSTITUTES.with_borrow(Clone::clone);
    change(&mut substitutes);
    let outer = SUBSTITUTES.replace(substitutes);
    let was_substituting = IS_SUBSTITUTING.replace(true);
    let _restore = Finally::new(|| {
        SUBSTITUTES.set(outer);
        IS_SUBSTITUTING.set(was_substituting);
    });
    body()
}
