//! The only shared mutable state: trained parameters, and buffers such as running statistics.

mod sharding;
mod slot;
mod substitute;

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tapegrad_tensor::seam::{self, Sealed, Trace};
use tapegrad_tensor::{AsTensor, Result, Tensor, ensure};

use crate::tape::{Link, Recorded};
pub use sharding::{Placement, WeakParam, on_new_params, placement_of};
use slot::Slot;
pub use substitute::substitute;
use substitute::substitute_for;
pub(crate) use substitute::{StandIn, intercept};

/// How a parameter is computed from others, which are trained in its place. `tapegrad-nn` implements it.
#[doc(hidden)]
pub trait Derivation: Any + Send + Sync {
    /// The parameter's value.
    #[track_caller]
    fn value(&self) -> Result<Tensor>;

    /// The parameters that it is computed from.
    fn sources(&self) -> Vec<Param>;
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
    /// Whether there is a `derivation`. Every read of the parameter asks, so it must not need a lock.
    is_derived: AtomicBool,
    derivation: Mutex<Option<Arc<dyn Derivation>>>,
    /// Where a model last found it, for messages. A tied parameter has several paths.
    paths: Mutex<Vec<String>>,
}

impl Param {
    /// A parameter that starts with the values of a float or complex tensor.
    #[track_caller]
    pub fn new(tensor: impl AsTensor) -> Result<Self> {
        let tensor = tensor.to_tensor()?;
        let dtype = tensor.dtype();
        ensure!(dtype.is_inexact(), DType, "Param::new", "{dtype} cannot be trained; a `Buffer` can hold it");
        let param = Self::with_leaf(&tensor.to(dtype)?, Link::leaf());
        sharding::announce(&param)?;
        Ok(param)
    }

    fn with_leaf(tensor: &Tensor, link: Link) -> Self {
        Self(Arc::new(Trained {
            slot: Slot::new(tensor),
            leaf: Arc::new(Recorded { link, level: 0, below: None }),
            frozen: false.into(),
            is_derived: false.into(),
            derivation: Mutex::default(),
            paths: Mutex::default(),
        }))
    }

    /// The current value, which is tracked unless the parameter is frozen. Later updates do not change it, and
    /// writing to it does not change the parameter: [`update`](Self::update) does.
    #[track_caller]
    pub fn tensor(&self) -> Result<Tensor> {
        if let Some(derivation) = self.derivation() {
            return derivation.value();
        }
        if let Some(substitute) = substitute_for(self.id(), Some(self), &self.0.slot)? {
            return substitute.read();
        }
        let mut tensor = self.0.slot.read()?;
        if !self.0.frozen.load(Ordering::Relaxed) {
            seam::replace_trace(&mut tensor, Some(Arc::clone(&self.0.leaf) as Arc<dyn Trace>));
        }
        Ok(tensor)
    }

    /// Changes the value in place, unrecorded: `w.update(|w| w.mul_(0.9))`.
    #[track_caller]
    pub fn update<R>(&self, change: impl FnOnce(&mut Tensor) -> Result<R>) -> Result<R> {
        if let Some(slice) = self.slice() {
            return Self::update_sharded(&slice, change);
        }
        self.require_stored("update")?;
        let substitute = substitute_for(self.id(), Some(self), &self.0.slot)?;
        Slot::update_all([substitute.as_deref().unwrap_or(&self.0.slot)], |tensors| change(tensors[0]))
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
        let copy = Self::new(if self.is_parametrized() { self.tensor()? } else { self.0.slot.read()? })?;
        copy.0.paths.lock().clone_from(&self.paths());
        copy.set_frozen(self.is_frozen());
        Ok(copy)
    }

    /// Stops or resumes its training: a frozen parameter gets no gradient.
    pub fn set_frozen(&self, frozen: bool) {
        self.0.frozen.store(frozen, Ordering::Relaxed);
        if let Some(derivation) = self.derivation() {
            derivation.sources().iter().for_each(|source| source.set_frozen(frozen));
        }
    }

    /// Whether it is frozen.
    pub fn is_frozen(&self) -> bool {
        match self.derivation() {
            Some(derivation) => derivation.sources().iter().all(Param::is_frozen),
            None => self.0.frozen.load(Ordering::Relaxed),
        }
    }

    /// Whether it is computed from other parameters, as it is after `nn::utils::weight_norm`. Those are then trained
    /// and saved in its place, and it cannot be updated.
    #[inline]
    pub fn is_parametrized(&self) -> bool {
        self.0.is_derived.load(Ordering::Relaxed)
    }

    /// A number that this parameter and its clones have, and no other living `Param` or [`Buffer`].
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

/// What modules and optimizers need of a parameter. It is no part of the public API.
#[doc(hidden)]
impl Param {
    /// How it is computed, if it is.
    #[inline]
    pub fn derivation(&self) -> Option<Arc<dyn Derivation>> {
        self.is_parametrized().then(|| self.0.derivation.lock().clone())?
    }

    /// From now on it is computed by `derivation`, or else has this `stored` value.
    #[track_caller]
    pub fn set_derivation(&self, derivation: Option<Arc<dyn Derivation>>, stored: Tensor) -> Result<()> {
        let replace = |tensors: &mut [&mut Tensor]| {
            *tensors[0] = stored;
            Ok(())
        };
        Slot::update_all([&self.0.slot], replace)?;
        let mut own = self.0.derivation.lock();
        self.0.is_derived.store(derivation.is_some(), Ordering::Relaxed);
        *own = derivation;
        Ok(())
    }

    /// Fails if it is computed, and so cannot be changed by `op`.
    #[inline]
    #[track_caller]
    pub fn require_stored(&self, op: &'static str) -> Result<()> {
        ensure!(
            !self.is_parametrized(),
            Autograd,
            op,
            "a parametrized or sharded weight is computed from other parameters, and cannot itself be changed; \
             initialise a layer before it is parametrized, and ask for its `parameters` afterwards"
        );
        Ok(())
    }

    /// The paths under which a model last found it.
    pub fn paths(&self) -> Vec<String> {
        self.0.paths.lock().clone()
    }

    /// Remembers its paths in a module, unless that is only a part of the one that it remembers.
    pub fn remember_paths(&self, paths: Vec<String>) {
        let mut known = self.0.paths.lock();
        let is_end_of = |whole: &str, end: &str| {
            whole.strip_suffix(end).is_some_and(|start| start.is_empty() || start.ends_with('.'))
        };
        if !paths.iter().all(|path| path.is_empty() || known.iter().any(|whole| is_end_of(whole, path))) {
            *known = paths;
        }
    }

    /// The number of its entry on the tape, which tells when it was made.
    pub(crate) fn leaf_number(&self) -> u64 {
        self.0.leaf.link.entry.number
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
        substitute_for(self.id(), None, &self.0)?.as_ref().unwrap_or(&self.0).read()
    }

    /// Changes the value in place, unrecorded.
    #[track_caller]
    pub fn update<R>(&self, change: impl FnOnce(&mut Tensor) -> Result<R>) -> Result<R> {
        let substitute = substitute_for(self.id(), None, &self.0)?;
        Slot::update_all([substitute.as_deref().unwrap_or(&self.0)], |tensors| change(tensors[0]))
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
