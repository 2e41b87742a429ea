//! Layers report their outputs to whatever is watching on their thread: a summary or a capture.
//!
//! A layer is known by its address and its type, so it needs no name and no field for this. Whatever calls a layer on
//! the user's behalf reports for it: `apply` and the containers. The library's layers also report for themselves, since
//! nothing stands between a direct call and their `forward`. So one call may be reported more than once.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tapegrad_tensor::seam::Finally;
use tapegrad_tensor::{Result, Tensor};

use super::Module;
use super::paths::located;

/// Tells a layer from all others while it stays in place. A struct and its first field differ only in type.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct LayerId {
    address: usize,
    type_name: &'static str,
}

impl LayerId {
    pub(super) fn of<L: ?Sized>(layer: &L) -> Self {
        Self { address: std::ptr::from_ref(layer).addr(), type_name: std::any::type_name::<L>() }
    }
}

/// A field that gives a layer an address of its own. Values of size zero may all have the same one.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct OwnAddress {
    _byte: u8,
}

/// It is shown the outputs of one call of a layer, and may replace them.
pub(super) type Watcher = dyn Fn(LayerId, &mut [Tensor]) -> Result<()>;

thread_local! {
    /// Whether there are `WATCHERS`. Every layer asks, and a value without a destructor is quicker to reach.
    static IS_WATCHED: Cell<bool> = const { Cell::new(false) };
    static WATCHERS: RefCell<Vec<Rc<Watcher>>> = const { RefCell::new(Vec::new()) };
}

/// Runs `body`, and shows `watcher` what the layers return on this thread.
pub(super) fn watch<R>(watcher: Rc<Watcher>, body: impl FnOnce() -> R) -> R {
    WATCHERS.with_borrow_mut(|watchers| watchers.push(watcher));
    let was_watched = IS_WATCHED.replace(true);
    let _restore = Finally::new(|| {
        IS_WATCHED.set(was_watched);
        WATCHERS.with_borrow_mut(Vec::pop);
    });
    body()
}

/// Tells [`Module::summary_for`] and [`Module::capture`] what a layer of your own returns. At other times it does
/// nothing.
///
/// A layer that is called through `apply` or by a container does not need it.
///
/// ```standalone_crate
/// # extern crate tapegrad_nn as tapegrad;
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
/// #[derive(Module)]
/// struct Gaussian {
///     head: nn::Linear,
/// }
///
/// impl Gaussian {
///     fn forward(&self, x: &Tensor) -> Result<[Tensor; 2]> {
///         let [mean, log_std] = x.apply(&self.head)?.unbind_array(-1)?;
///         nn::report_outputs(self, [&mean, &log_std]);
///         Ok([mean, log_std])
///     }
/// }
///
/// let net = Gaussian { head: nn::Linear::new(4, 2)? };
/// assert!(net.summary_running(|net| net.forward(&Tensor::ones([5, 4])?))?.contains("Gaussian -> [5], [5]"));
/// # Ok::<(), Error>(())
/// ```
#[inline]
pub fn report_outputs<'a, L: ?Sized>(layer: &L, outputs: impl IntoIterator<Item = &'a Tensor>) {
    if IS_WATCHED.get() {
        // A watcher fails only when it replaces an output, which has no effect on these clones.
        let _unused = show(LayerId::of(layer), &mut outputs.into_iter().cloned().collect::<Vec<_>>());
    }
}

/// [`report_outputs`] for a layer that returns one tensor.
#[inline(always)]
pub(crate) fn reported<L: ?Sized>(layer: &L, mut output: Result<Tensor>) -> Result<Tensor> {
    if IS_WATCHED.get()
        && let Ok(output) = &mut output
    {
        show(LayerId::of(layer), std::slice::from_mut(output))?;
    }
    output
}

/// The end of the `forward` of a layer that has parameters: its output is reported, and an error is given its path.
#[inline(always)]
pub(crate) fn finished(layer: &impl Module, output: Result<Tensor>) -> Result<Tensor> {
    reported(layer, located(layer, output))
}

#[cold]
fn show(layer: LayerId, outputs: &mut [Tensor]) -> Result<()> {
    WATCHERS.with_borrow(Clone::clone).iter().try_for_each(|watcher| watcher(layer, outputs))
}
