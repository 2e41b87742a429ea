//! Keeping the outputs of layers that are named by their paths.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::ops::Index;
use std::rc::Rc;

use tapegrad_autograd::{Autograd, is_grad_enabled};
use tapegrad_tensor::seam::{self, Identity};
use tapegrad_tensor::{Result, Tensor, bail};

use super::submodules::no_such_path;
use super::watch::{LayerId, watch};
use super::{Module, Walk};

/// The outputs that [`Module::capture`] has kept. Indexing by a path gives that layer's first, and panics if the path
/// was not asked for.
#[derive(Clone, Debug)]
pub struct Captured(BTreeMap<String, Vec<Tensor>>);

impl Captured {
    /// All tensors that the layer at `path` returned, in order. There are several if it was called several times, or
    /// returns several.
    pub fn all(&self, path: &str) -> &[Tensor] {
        self.0.get(path).map_or(&[], Vec::as_slice)
    }
}

impl Index<&str> for Captured {
    type Output = Tensor;

    #[track_caller]
    fn index(&self, path: &str) -> &Tensor {
        match self.all(path) {
            [first, ..] => first,
            [] => panic!("{path:?} is not among the captured paths {:?}", self.0.keys()),
        }
    }
}

#[track_caller]
pub(super) fn capture<R>(
    module: &(impl Module + ?Sized),
    paths: Vec<String>,
    body: impl FnOnce() -> Result<R>,
) -> Result<(R, Captured)> {
    // A wrapper and the layer inside it can have one path. The outermost comes first.
    let places = Walk::places(module, &mut |_, _, _| {});
    let layers_at =
        |path: &str| places.iter().filter(|place| place.path == path).map(|place| place.id).collect::<Vec<_>>();
    if let Some(path) = paths.iter().find(|path| layers_at(path).is_empty()) {
        return Err(no_such_path("capture", path, places.iter().map(|place| &*place.path)));
    }

    let wanted = paths.iter().flat_map(|path| layers_at(path)).map(|layer| (layer, Vec::new()));
    let outputs = Rc::new(RefCell::new(wanted.collect::<HashMap<LayerId, Vec<Tensor>>>()));
    let all = Rc::clone(&outputs);
    let watcher = move |layer, returned: &mut [Tensor]| {
        all.borrow_mut().get_mut(&layer).map_or(Ok(()), |kept| keep(kept, returned))
    };
    let result = watch(Rc::new(watcher), body)?;

    let outputs = outputs.take();
    let mut captured = BTreeMap::new();
    for path in paths {
        let Some(kept) = layers_at(&path).iter().map(|layer| &outputs[layer]).find(|kept| !kept.is_empty()) else {
            bail!(
                Argument,
                "capture",
                "the layer {path:?} reported no output: it did not run, or it is one of your own whose `forward` was \
                 called directly, and not through `apply`"
            );
        };
        captured.insert(path, kept.clone());
    }
    Ok((result, Captured(captured)))
}

/// Adds what a layer has `returned` to what is `kept` of it, unless this call has been reported before.
fn keep(kept: &mut Vec<Tensor>, returned: &mut [Tensor]) -> Result<()> {
    // Then even a frozen model has a gradient for this output.
    if let [output] = returned
        && is_grad_enabled()
        && output.dtype().is_inexact()
        && seam::trace(output).is_none()
    {
        *output = output.requires_grad()?;
    }
    let mut latest = kept.iter().rev().zip(returned.iter().rev());
    let is_repeat = kept.len() >= returned.len() && latest.all(|(old, new)| Identity::of(old) == Identity::of(new));
    if !is_repeat {
        kept.extend_from_slice(returned);
    }
    Ok(())
}
