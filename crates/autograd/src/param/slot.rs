//! The tensor inside a parameter or a buffer.

use std::cell::{Cell, RefCell};

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};
use smallvec::SmallVec;
use tapegrad_tensor::lost_write::{adopt, handed_out};
use tapegrad_tensor::seam::{self, Modes, list};
use tapegrad_tensor::{Error, ErrorKind, Result, Tensor, bail};

use crate::no_grad;

type Few<T> = SmallVec<[T; 8]>;

/// A tensor behind a lock. The lock lets its holder in again, so that misuse is an error and not a deadlock.
pub(super) struct Slot(ReentrantMutex<Contents>);

struct Contents {
    tensor: RefCell<Tensor>,
    writes: Cell<u64>,
}

impl Slot {
    pub(super) fn new(tensor: &Tensor) -> Self {
        let mut tensor = tensor.detach();
        adopt(&mut tensor);
        Self::traced(tensor)
    }

    /// A slot whose tensor keeps its traces, so that it can stand in for a parameter under a transform.
    pub(super) fn traced(tensor: Tensor) -> Self {
        Self(ReentrantMutex::new(Contents { tensor: RefCell::new(tensor), writes: Cell::new(0) }))
    }

    /// How often it has been updated.
    pub(super) fn writes(&self) -> u64 {
        self.0.lock().writes.get()
    }

    #[track_caller]
    pub(super) fn read(&self) -> Result<Tensor> {
        match self.0.lock().tensor.try_borrow() {
            Ok(tensor) => Ok(handed_out(tensor.clone())),
            Err(_) => Err(Self::busy()),
        }
    }

    /// Locks all the slots. It holds none of them while it waits for another, so it cannot deadlock with a thread that
    /// takes the same ones in another order, or that reads one of them inside its `update` of another.
    fn lock_all<'a>(slots: impl Iterator<Item = &'a Slot> + Clone) -> Few<ReentrantMutexGuard<'a, Contents>> {
        loop {
            match slots.clone().map(|slot| slot.0.try_lock().ok_or(slot)).collect() {
                Ok(locks) => return locks,
                Err(contended) => drop(contended.0.lock()),
            }
        }
    }

    #[track_caller]
    pub(super) fn update_all<'a, R>(
        slots: impl IntoIterator<Item = &'a Slot, IntoIter: Clone>,
        change: impl FnOnce(&mut [&mut Tensor]) -> Result<R>,
    ) -> Result<R> {
        let locks = Self::lock_all(slots.into_iter());
        let mut borrows: Few<_> = list(locks.iter().map_while(|lock| lock.tensor.try_borrow_mut().ok()));
        if borrows.len() < locks.len() {
            return Err(Self::busy());
        }
        locks.iter().for_each(|lock| lock.writes.update(|writes| writes + 1));
        let mut tensors: Few<&mut Tensor> = list(borrows.iter_mut().map(|borrow| &mut **borrow));
        let may_be_undone = Modes::read(|modes| modes.is_mapping || modes.is_dry_run);
        let before = may_be_undone.then(|| tensors.iter().map(|tensor| Tensor::clone(tensor)).collect());
        let result = seam::eagerly(|| no_grad(|| change(&mut tensors)));
        for tensor in &mut tensors {
            tensor.detach_();
            adopt(tensor);
        }
        if let Some(before) = before {
            Self::undo_where_due(&mut tensors, before)?;
        }
        result
    }

    /// Takes back an update that a dry run has made to real values, or that has left a batch of `vmap` in a slot.
    #[cold]
    #[track_caller]
    fn undo_where_due(tensors: &mut [&mut Tensor], before: Vec<Tensor>) -> Result<()> {
        let is_dry_run = Modes::read(|modes| modes.is_dry_run);
        let is_mapping = Modes::read(|modes| modes.is_mapping);
        let holds_batch = is_mapping && tensors.iter().any(|tensor| seam::trace(tensor).is_some());
        for (tensor, old) in tensors.iter_mut().zip(before) {
            if holds_batch || (is_dry_run && !old.device().is_meta()) {
                **tensor = old;
            }
        }
        if holds_batch {
            bail!(Autograd, "update", "one Param or Buffer cannot take a value for each item under vmap; try `eval`");
        }
        Ok(())
    }

    #[track_caller]
    fn busy() -> Error {
        let cause = "a Param or Buffer was used inside its own `update`; use the tensor that the closure is given";
        Error::new(ErrorKind::Autograd, "update", cause)
    }
}
