//! A forward pass on the meta device, which gives the shapes of the layers' outputs.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use tapegrad_autograd::no_grad;
use tapegrad_tensor::seam::{Finally, Modes};
use tapegrad_tensor::{Generator, Result, Tensor};

use super::watch::{LayerId, watch};

/// The shape of each tensor that one call of a layer has returned.
pub(super) type OutputShapes = Vec<Vec<usize>>;

/// What each layer's calls have returned, in order and without repeats.
pub(super) type Reports = HashMap<LayerId, Vec<OutputShapes>>;

thread_local! {
    static CURRENT: Cell<Option<u64>> = const { Cell::new(None) };
}

/// Runs `body` as a dry run, and returns what the layers reported. The thread's generator stays where it was.
pub(super) fn dry_run(body: impl FnOnce() -> Result<()>) -> Result<Reports> {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let outer = CURRENT.replace(Some(COUNT.fetch_add(1, Ordering::Relaxed)));
    let generator_state = Generator::current().state();
    let _restore = Finally::new(|| {
        CURRENT.set(outer);
        Generator::current().set_state(generator_state);
    });

    let reports = Rc::new(RefCell::new(Reports::new()));
    let all = Rc::clone(&reports);
    let record = move |layer, outputs: &mut [Tensor]| {
        let shapes: OutputShapes = outputs.iter().map(|output| output.shape().to_vec()).collect();
        let mut all = all.borrow_mut();
        let calls = all.entry(layer).or_default();
        if !calls.contains(&shapes) {
            calls.push(shapes);
        }
        Ok(())
    };
    watch(Rc::new(record), || Modes::changed(|modes| modes.is_dry_run = true, || no_grad(body)))?;
    Ok(reports.take())
}

/// The number of the dry run that this thread is in, if any. No two runs have the same.
pub(crate) fn current_dry_run() -> Option<u64> {
    CURRENT.get()
}
