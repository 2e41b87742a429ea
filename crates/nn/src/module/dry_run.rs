//! A forward pass on the meta device, in which layers report the shapes of their outputs.
//!
//! A layer is known by its address and its type, so it needs no name and no field for this. Whatever calls a layer on
//! the user's behalf reports for it: `apply` and the containers. The library's layers also report for themselves, since
//! nothing stands between a direct call and their `forward`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use tapegrad_autograd::no_grad;
use tapegrad_tensor::seam::{Finally, Modes};
use tapegrad_tensor::{Generator, Result, Tensor};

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

/// The shape of each tensor that one call of a layer has returned.
pub(super) type OutputShapes = Vec<Vec<usize>>;

/// What each layer's calls have returned, in order and without repeats.
pub(super) type Reports = HashMap<LayerId, Vec<OutputShapes>>;

struct DryRun {
    number: u64,
    reports: Reports,
}

thread_local! {
    static CURRENT: RefCell<Option<DryRun>> = const { RefCell::new(None) };
}

/// Runs `body` as a dry run, and returns what the layers reported. The thread's generator stays where it was.
pub(super) fn dry_run(body: impl FnOnce() -> Result<()>) -> Result<Reports> {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let number = COUNT.fetch_add(1, Ordering::Relaxed);
    let outer = CURRENT.replace(Some(DryRun { number, reports: Reports::new() }));
    let generator_state = Generator::current().state();
    let _restore = Finally::new(|| {
        CURRENT.set(outer);
        Generator::current().set_state(generator_state);
    });
    Modes::changed(|modes| modes.is_dry_run = true, || no_grad(body))?;
    Ok(CURRENT.take().map(|run| run.reports).unwrap_or_default())
}

/// The number of the dry run that this thread is in, if any. No two runs have the same.
pub(crate) fn current_dry_run() -> Option<u64> {
    CURRENT.with_borrow(|run| run.as_ref().map(|run| run.number))
}

/// Tells [`Module::summary_for`](crate::Module::summary_for) what a layer of your own returns. At other times it does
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
    if Modes::read(|modes| modes.is_dry_run) {
        record(LayerId::of(layer), &mut outputs.into_iter());
    }
}

/// [`report_outputs`] for a layer that returns one tensor.
#[inline(always)]
pub(crate) fn reported<L: ?Sized>(layer: &L, output: Result<Tensor>) -> Result<Tensor> {
    if let Ok(output) = &output {
        report_outputs(layer, [output]);
    }
    output
}

#[cold]
fn record(layer: LayerId, outputs: &mut dyn Iterator<Item = &Tensor>) {
    let shapes: OutputShapes = outputs.map(|output| output.shape().to_vec()).collect();
    CURRENT.with_borrow_mut(|run| {
        let Some(run) = run else { return };
        let calls = run.reports.entry(layer).or_default();
        if !calls.contains(&shapes) {
            calls.push(shapes);
        }
    });
}
