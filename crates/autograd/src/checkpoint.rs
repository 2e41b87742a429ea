//! Activation checkpointing: trading a second forward pass for the memory of the first.
//!
//! The function is called once, and its ops go on the tapes as they always do. Only what their entries keep differs: in
//! place of a tensor that the function made, they hold its [`Recipe`]. So nothing about a gradient can change.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use tapegrad_tensor::seam::{self, Call, Finally, Identity, Outputs, Trace};
use tapegrad_tensor::{Result, Tensor};

use crate::Tensors;
use crate::mode::new_level;
use crate::tape::{Link, Recipe, Saved};

/// Calls `function` without keeping its activations for the backward pass, which computes them again.
///
/// The results and their gradients are those of the plain call. The function is called only once, so it may borrow,
/// dropout repeats its draws, and running statistics move once.
///
/// ```
/// # use {tapegrad_autograd::*, tapegrad_tensor::*};
/// let weight = Param::new(Tensor::ones([3, 3])?)?;
/// let y = checkpoint(|x| x.matmul(&weight)?.tanh()?.dropout(0.1), &Tensor::ones([2, 3])?)?;
/// assert_eq!(y.sum(..)?.backward()?.wrt(&weight)?.shape(), [3, 3]);
/// # Ok::<(), Error>(())
/// ```
pub fn checkpoint<X: Tensors, Y: Tensors>(function: impl FnOnce(&X) -> Result<Y>, x: &X) -> Result<Y> {
    let level = new_level();
    SCOPE.with_borrow_mut(|scope| scope.levels.push(level));
    let _leave = Finally::new(|| drop(SCOPE.with_borrow_mut(Scope::leave)));
    seam::trace_draws(Arc::new(DrawWatcher { level }), || function(x))
}

thread_local! {
    static SCOPE: RefCell<Scope> = RefCell::default();
}

/// The checkpoints that a thread is in, and the recipes of what it has made since it entered the outermost.
#[derive(Default)]
struct Scope {
    /// The level of each checkpoint, innermost last.
    levels: Vec<usize>,
    /// By the number of their entry on a tape.
    recorded: HashMap<u64, Arc<Recipe>>,
    /// Random draws are on no tape, but a dropout mask is as large as an activation.
    drawn: HashMap<Identity, Arc<Recipe>>,
}

impl Scope {
    /// Leaves the innermost checkpoint. If that was the last, it gives up the recipes.
    fn leave(&mut self) -> Option<Self> {
        self.levels.pop();
        self.levels.is_empty().then(|| std::mem::take(self))
    }

    fn save(&self, tensor: &Tensor, source: Option<&Link>) -> Saved {
        let (recipe, output) = match source {
            Some(link) => (self.recorded.get(&link.entry.number), link.output),
            // A recipe would not bring back the traces that the tensor has gained since it was drawn.
            None if seam::trace(tensor).is_some() => (None, 0),
            None => (self.drawn.get(&Identity::of(tensor)), 0),
        };
        match recipe {
            Some(recipe) => Saved::Output(Arc::clone(recipe), output),
            None => Saved::Value(tensor.clone()),
        }
    }
}

/// The recipe of a call that the tape of `level` is about to record, if that tape is being checkpointed. One that
/// began inside the checkpoint is not, since its backward pass usually runs there too.
#[inline]
pub(crate) fn recipe_for(
    call: &Call<'_>,
    inputs: &[Tensor],
    sources: &[Option<Link>],
    level: usize,
) -> Option<Arc<Recipe>> {
    SCOPE.with_borrow(|scope| {
        let checkpoint = *scope.levels.last().filter(|&&checkpoint| level < checkpoint)?;
        let operands = inputs.iter().zip(sources).map(|(input, source)| scope.save(input, source.as_ref()));
        Some(Recipe::new(call, operands.collect(), checkpoint))
    })
}

/// Notes that `recipe` makes the outputs of the entry with this number.
pub(crate) fn remember(entry: u64, recipe: Arc<Recipe>) {
    SCOPE.with_borrow_mut(|scope| scope.recorded.insert(entry, recipe));
}

/// Notes the recipes of random draws. No tensor carries this trace.
struct DrawWatcher {
    level: usize,
}

impl Trace for DrawWatcher {
    fn level(&self) -> usize {
        self.level
    }

    fn handle(&self, call: &Call<'_>, inputs: &mut [Tensor]) -> Result<Outputs> {
        let outputs = call.run(inputs)?;
        let recipe = Recipe::new(call, Vec::new(), self.level);
        SCOPE.with_borrow_mut(|scope| scope.drawn.insert(Identity::of(&outputs[0]), recipe));
        Ok(outputs)
    }

    fn detach(&self, tensor: &Tensor) -> Tensor {
        tensor.clone()
    }

    fn is_tracked(&self) -> bool {
        false
    }
}
