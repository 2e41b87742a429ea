//! Parameters of which each rank of a job stores a slice. It serves `tapegrad-train`, and is no part of the public API.
//!
//! A sharded parameter is derived from its slice, which is a parameter too. A model reads the first, and lists the
//! second for optimizers.

use std::any::Any;
use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use tapegrad_tensor::seam::{self, Finally, Trace};
use tapegrad_tensor::{Result, Tensor, ensure};

use super::{Derivation, Param, Slot, Trained};
use crate::no_grad;
use crate::tape::{Link, Recorded, link_of};

/// Where a slice lies in its whole parameter, and how to reach the ranks that have the others.
#[doc(hidden)]
pub trait Placement: Send + Sync {
    /// The shape of the whole.
    fn whole_shape(&self) -> &[usize];

    /// The slice's part of the first dimension.
    fn rows(&self) -> Range<usize>;

    /// The whole as it is now, untracked. It is gathered whenever it is read.
    fn whole(&self, slice: &Param) -> Result<Tensor>;

    /// A number that slices have in common only if they are spread over the same ranks.
    fn group(&self) -> usize;

    /// The vectors of those ranks, joined.
    fn all_gather(&self, op: &'static str, own: &Tensor) -> Result<Tensor>;

    /// The slice of `whole`, in memory of its own.
    fn cut(&self, whole: &Tensor) -> Result<Tensor> {
        let shape = self.whole_shape();
        ensure!(whole.shape() == shape, Shape, "update", "a sharded {shape:?} cannot become {:?}", whole.shape());
        whole.detach().slice(0, self.rows())?.copy()?.contiguous()
    }
}

/// The placement of the slice that a tracked tensor is the value of, if it is that.
#[doc(hidden)]
pub fn placement_of(tensor: &Tensor) -> Option<Arc<dyn Placement>> {
    link_of(tensor, 0)?.entry.placement.clone()
}

struct Sharded {
    slice: Param,
    placement: Arc<dyn Placement>,
    /// The key of the whole gradient.
    leaf: Arc<Recorded>,
}

impl Derivation for Sharded {
    fn value(&self) -> Result<Tensor> {
        let mut whole = self.placement.whole(&self.slice)?;
        if !self.slice.is_frozen() {
            seam::replace_trace(&mut whole, Some(Arc::clone(&self.leaf) as Arc<dyn Trace>));
        }
        Ok(whole)
    }

    fn sources(&self) -> Vec<Param> {
        vec![self.slice.clone()]
    }
}

/// A handle that does not keep a parameter alive.
#[doc(hidden)]
pub struct WeakParam(Weak<Trained>);

impl WeakParam {
    /// The parameter, if it is alive.
    pub fn upgrade(&self) -> Option<Param> {
        self.0.upgrade().map(Param)
    }
}

#[doc(hidden)]
impl Param {
    /// From now on it stores only a slice of `whole`. That slice is returned.
    pub fn shard(&self, placement: Arc<dyn Placement>, whole: &Tensor) -> Result<Self> {
        let slice = Self::with_leaf(&placement.cut(whole)?, Link::leaf_of_slice(Some(Arc::clone(&placement))));
        slice.set_frozen(self.is_frozen());
        slice.remember_paths(self.paths());
        let sharded = Sharded { slice: slice.clone(), placement, leaf: Arc::clone(&self.0.leaf) };
        self.set_derivation(Some(Arc::new(sharded)), Tensor::zeros(0)?)?;
        Ok(slice)
    }

    /// From now on it stores its whole value again.
    pub fn unshard(&self) -> Result<()> {
        let Some(sharded) = self.sharded() else { return Ok(()) };
        self.set_derivation(None, sharded.value()?.detach().copy()?)?;
        self.set_frozen(sharded.slice.is_frozen());
        Ok(())
    }

    /// This rank's slice, if it is sharded.
    pub fn slice(&self) -> Option<Self> {
        Some(self.sharded()?.slice.clone())
    }

    /// Where it lies, if it is a slice.
    pub fn placement(&self) -> Option<Arc<dyn Placement>> {
        self.0.leaf.link.entry.placement.clone()
    }

    /// How often it has been updated.
    pub fn writes(&self) -> u64 {
        self.0.slot.writes()
    }

    pub fn downgrade(&self) -> WeakParam {
        WeakParam(Arc::downgrade(&self.0))
    }

    fn sharded(&self) -> Option<Arc<Sharded>> {
        (self.derivation()? as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    /// The [`update`](Self::update) of a parameter that has this `slice`. Every rank changes the whole, and keeps its
    /// part.
    pub(super) fn update_sharded<R>(slice: &Self, change: impl FnOnce(&mut Tensor) -> Result<R>) -> Result<R> {
        let placement = slice.placement().expect("a slice has a placement");
        let mut whole = placement.whole(slice)?;
        let result = no_grad(|| change(&mut whole))?;
        let own = placement.cut(&whole)?;
        Slot::update_all([&slice.0.slot], |values| {
            *values[0] = own;
            Ok(result)
        })
    }
}

type Visitor = dyn Fn(&Param) -> Result<()>;

thread_local! {
    static ON_NEW: RefCell<Option<Rc<Visitor>>> = const { RefCell::new(None) };
}

/// Runs `body`, and shows `visitor` each parameter that it makes on this thread.
#[doc(hidden)]
pub fn on_new_params<R>(visitor: Rc<Visitor>, body: impl FnOnce() -> R) -> R {
    let outer = ON_NEW.replace(Some(visitor));
    let _restore = Finally::new(|| ON_NEW.set(outer));
    body()
}

pub(super) fn announce(param: &Param) -> Result<()> {
    ON_NEW.with_borrow(Clone::clone).map_or(Ok(()), |visitor| visitor(param))
}
