//! The only shared mutable state: trained parameters, and buffers such as running statistics.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};
use smallvec::SmallVec;
use tapegrad_tensor::lost_write::{adopt, handed_out};
use tapegrad_tensor::seam::{self, Finally, Modes, Sealed, Trace, list};
use tapegrad_tensor::{AsTensor, Error, ErrorKind, Result, Tensor, bail, ensure};

use crate::no_grad;
use crate::tape::{Link, Recorded};

type Few<T> = SmallVec<[T; 8]>;

/// A tensor behind a lock. The lock lets its holder in again, so that misuse is an error and not a deadlock.
struct Slot(ReentrantMutex<RefCell<Tensor>>);

impl Slot {
    fn new(tensor: &Tensor) -> Self {
        let mut tensor = tensor.detach();
        adopt(&mut tensor);
        Self(ReentrantMutex::new(RefCell::new(tensor)))
    }

    #[track_caller]
    fn read(&self) -> Result<Tensor> {
        match self.0.lock().try_borrow() {
            Ok(tensor) => Ok(handed_out(tensor.clone())),
            Err(_) => Err(Self::busy()),
        }
    }

    /// Locks all the slots. It holds none of them while it waits for another, so it cannot deadlock with a thread that
    /// takes the same ones in another order, or that reads one of them inside its `update` of another.
    fn lock_all<'a>(slots: impl Iterator<Item = &'a Slot> + Clone) -> Few<ReentrantMutexGuard<'a, RefCell<Tensor>>> {
        loop {
            match slots.clone().map(|slot| slot.0.try_lock().ok_or(slot)).collect() {
                Ok(locks) => return locks,
                Err(contended) => drop(contended.0.lock()),
            }
        }
    }

    #[track_caller]
    fn update_all<'a, R>(
        slots: impl IntoIterator<Item = &'a Slot, IntoIter: Clone>,
        change: impl FnOnce(&mut [&mut Tensor]) -> Result<R>,
    ) -> Result<R> {
        let locks = Self::lock_all(slots.into_iter());
        let mut borrows: Few<_> = list(locks.iter().map_while(|lock| lock.try_borrow_mut().ok()));
        if borrows.len() < locks.len() {
            return Err(Self::busy());
        }
        let mut tensors: Few<&mut Tensor> = list(borrows.iter_mut().map(|borrow| &mut **borrow));
        let may_be_undone = Modes::read(|modes| modes.is_mapping || modes.is_dry_run);
        let before = may_be_undone.then(|| tensors.iter().map(|tensor| Tensor::clone(tensor)).collect());
        let result = no_grad(|| change(&mut tensors));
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

thread_local! {
    static SUBSTITUTES: RefCell<BTreeMap<usize, Arc<Slot>>> = const { RefCell::new(BTreeMap::new()) };
}

fn substitute_for(id: usize) -> Option<Arc<Slot>> {
    SUBSTITUTES.with_borrow(|substitutes| substitutes.get(&id).cloned())
}

/// Runs `body` with other tensors standing in, on this thread, for the parameters and buffers with these ids.
#[doc(hidden)]
pub fn substitute<R>(values: Vec<(usize, Tensor)>, body: impl FnOnce() -> R) -> R {
    let mut substitutes = SUBSTITUTES.with_borrow(Clone::clone);
    substitutes.extend(values.into_iter().map(|(id, value)| (id, Arc::new(Slot(ReentrantMutex::new(value.into()))))));
    let outer = SUBSTITUTES.replace(substitutes);
    let _restore = Finally::new(|| SUBSTITUTES.set(outer));
    body()
}

/// A tensor that is trained. It is accepted wherever a tensor is, and ops on it are recorded.
///
/// Cloning shares it, which is how weights are tied; [`copy`](Self::copy) makes an independent one.
///
/// ```
/// # use {tapegrad_autograd::*, tapegrad_tensor::*};
/// let w = Param::new(Tensor::new([1.0f32, 2.0])?)?;
/// let grads = Tensor::new([3.0f32, 4.0])?.mul(&w)?.sum(..)?.backward()?;
/// let step = grads.wrt(&w)?.mul(0.5)?;
/// w.update(|w| w.sub_(&step))?;
/// assert_eq!(w.tensor()?.to_vec::<f32>()?, [-0.5, 0.0]);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias("Parameter", "create_parameter"))]
#[derive(Clone)]
pub struct Param(Arc<Trained>);

struct Trained {
    slot: Slot,
    /// The key of its gradient, whatever becomes of its value.
    leaf: Arc<Recorded>,
    frozen: AtomicBool,
}

impl Param {
    /// A parameter that starts with the values of a float or complex tensor.
    #[track_caller]
    pub fn new(tensor: impl AsTensor) -> Result<Self> {
        let tensor = tensor.to_tensor()?;
        let dtype = tensor.dtype();
        ensure!(dtype.is_inexact(), DType, "Param::new", "{dtype} cannot be trained; a `Buffer` can hold it");
        let leaf = Arc::new(Recorded { link: Link::leaf(), level: 0, below: None });
        Ok(Self(Arc::new(Trained { slot: Slot::new(&tensor.to(dtype)?), leaf, frozen: false.into() })))
    }

    /// The current value, which is tracked unless the parameter is frozen. Later updates do not change it, and
    /// writing to it does not change the parameter: [`update`](Self::update) does.
    #[track_caller]
    pub fn tensor(&self) -> Result<Tensor> {
        if let Some(substitute) = substitute_for(self.id()) {
            return substitute.read();
        }
        let mut tensor = self.0.slot.read()?;
        if !self.is_frozen() {
            seam::replace_trace(&mut tensor, Some(Arc::clone(&self.0.leaf) as Arc<dyn Trace>));
        }
        Ok(tensor)
    }

    /// Changes the value in place, unrecorded: `w.update(|w| w.mul_(0.9))`.
    #[track_caller]
    pub fn update<R>(&self, change: impl FnOnce(&mut Tensor) -> Result<R>) -> Result<R> {
        Slot::update_all([substitute_for(self.id()).as_deref().unwrap_or(&self.0.slot)], |tensors| change(tensors[0]))
    }

    /// Changes several distinct parameters at once, for a fused optimizer.
    #[doc(hidden)]
    #[track_caller]
    pub fn update_all<R>(params: &[&Param], change: impl FnOnce(&mut [&mut Tensor]) -> Result<R>) -> Result<R> {
        Slot::update_all(params.iter().map(|param| &param.0.slot), change)
    }

    /// An independent parameter with the same value, frozen if this one is.
    #[track_caller]
    pub fn copy(&self) -> Result<Self> {
        let copy = Self::new(self.0.slot.read()?)?;
        copy.set_frozen(self.is_frozen());
        Ok(copy)
    }

    /// Stops or resumes its training: a frozen parameter gets no gradient.
    pub fn set_frozen(&self, frozen: bool) {
        self.0.frozen.store(frozen, Ordering::Relaxed);
    }

    /// Whether it is frozen.
    pub fn is_frozen(&self) -> bool {
        self.0.frozen.load(Ordering::Relaxed)
    }

    /// A number that this parameter and its clones have, and no other living `Param` or [`Buffer`].
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

/// A tensor that a model changes but does not train, such as a running mean. It is accepted wherever a tensor is.
///
/// Cloning shares it; [`copy`](Self::copy) makes an independent one.
#[derive(Clone)]
pub struct Buffer(Arc<Slot>);

impl Buffer {
    /// A buffer that starts with the values of a tensor.
    pub fn new(tensor: Tensor) -> Self {
        Self(Arc::new(Slot::new(&tensor)))
    }

    /// The current value. Later updates do not change it, and writing to it does not change the buffer:
    /// [`update`](Self::update) does.
    #[track_caller]
    pub fn tensor(&self) -> Result<Tensor> {
        substitute_for(self.id()).as_ref().unwrap_or(&self.0).read()
    }

    /// Changes the value in place, unrecorded.
    #[track_caller]
    pub fn update<R>(&self, change: impl FnOnce(&mut Tensor) -> Result<R>) -> Result<R> {
        Slot::update_all([substitute_for(self.id()).as_deref().unwrap_or(&self.0)], |tensors| change(tensors[0]))
    }

    /// An independent buffer with the same value.
    #[track_caller]
    pub fn copy(&self) -> Result<Self> {
        Ok(Self::new(self.tensor()?))
    }

    /// A number that this buffer and its clones have, and no other living [`Param`] or `Buffer`.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

macro_rules! as_tensor {
    ($($type:ident),*) => {$(
        impl Sealed for $type {}

        impl AsTensor for $type {
            fn to_tensor(&self) -> Result<Tensor> {
                self.tensor()
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.tensor() {
                    Ok(tensor) => f.debug_tuple(stringify!($type)).field(&tensor).finish(),
                    Err(_) => f.debug_tuple(stringify!($type)).finish_non_exhaustive(),
                }
            }
        }
    )*};
}

as_tensor!(Param, Buffer);
