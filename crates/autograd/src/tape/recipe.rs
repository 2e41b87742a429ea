//! Tensors that a checkpoint has let go of, and how a backward pass gets them back.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::panic::Location;
use std::sync::Arc;

use tapegrad_tensor::seam::{self, Call, Inputs, Outputs, Primitive};
use tapegrad_tensor::{Result, Tensor};

use super::entry::next_number;
use crate::mode::GradMode;

/// A tensor, or the way to compute it again.
#[derive(Clone)]
pub(crate) enum Saved {
    Value(Tensor),
    /// The output of a recipe that has this index.
    Output(Arc<Recipe>, usize),
}

/// One call of a primitive, which can be made again.
pub(crate) struct Recipe {
    /// Larger than those of its operands' recipes, and smaller than that of every entry that needs it.
    number: u64,
    /// The level of the innermost checkpoint that the call was made in.
    checkpoint: usize,
    name: &'static str,
    primitive: Primitive,
    caller: &'static Location<'static>,
    /// The operands may be on tapes below the one that holds this recipe. They must record what they did at first.
    mode: GradMode,
    pub(super) operands: Vec<Saved>,
}

impl Recipe {
    pub(crate) fn new(call: &Call<'_>, operands: Vec<Saved>, checkpoint: usize) -> Arc<Self> {
        Arc::new(Self {
            number: next_number(),
            checkpoint,
            name: call.name,
            primitive: call.primitive.clone(),
            caller: call.caller,
            mode: GradMode::current(),
            operands,
        })
    }

    /// Whether a second call is sure to give the same and to change nothing. A custom op may do as it likes.
    pub(super) fn is_repeatable(&self) -> bool {
        !matches!(self.primitive, Primitive::Custom(_))
    }

    fn dependencies(&self) -> impl Iterator<Item = &Recipe> {
        self.operands.iter().filter_map(|operand| match operand {
            Saved::Value(_) => None,
            Saved::Output(recipe, _) => Some(&**recipe),
        })
    }

    fn run(&self, mut inputs: Inputs) -> Result<Outputs> {
        let call = Call { name: self.name, primitive: &self.primitive, caller: self.caller };
        // A draw that is repeated is no new draw to a `vmap` around the backward pass.
        seam::hide_draws(|| self.mode.scope(|| call.run(&mut inputs)))
    }
}

impl Drop for Recipe {
    /// Frees a chain of any length in a loop, by emptying each recipe that this one owns before dropping it.
    fn drop(&mut self) {
        while let Some(operand) = self.operands.pop() {
            if let Saved::Output(recipe, _) = operand
                && let Some(mut orphan) = Arc::into_inner(recipe)
            {
                self.operands.append(&mut orphan.operands);
            }
        }
    }
}

/// The outputs that one backward pass has computed again and may still need, by the number of their recipe.
#[derive(Default)]
pub(super) struct Recomputed(BTreeMap<u64, Outputs>);

impl Recomputed {
    pub(super) fn restore(&mut self, saved: &Saved) -> Result<Tensor> {
        if let Saved::Output(recipe, _) = saved {
            self.compute(recipe)?;
        }
        Ok(self.known(saved))
    }

    /// Frees what only the entries after the one with this number could need.
    #[inline]
    pub(super) fn forget_after(&mut self, entry: u64) {
        while let Some(newest) = self.0.last_entry().filter(|newest| *newest.key() > entry) {
            newest.remove();
        }
    }

    fn known(&self, saved: &Saved) -> Tensor {
        match saved {
            Saved::Value(tensor) => tensor.clone(),
            Saved::Output(recipe, output) => self.0[&recipe.number][*output].clone(),
        }
    }

    /// Runs `target` and all that it needs. Where checkpoints are nested that can be several of them. Of the others,
    /// only the inputs stay: each is computed once more when the pass reaches it.
    fn compute(&mut self, target: &Recipe) -> Result<()> {
        let missing = self.missing(target);
        let mut last_users = HashMap::new();
        let mut staying = HashSet::new();
        for user in missing.values() {
            for dependency in user.dependencies().filter(|dependency| missing.contains_key(&dependency.number)) {
                last_users.insert(dependency.number, user.number);
                if dependency.checkpoint == target.checkpoint || dependency.checkpoint != user.checkpoint {
                    staying.insert(dependency.number);
                }
            }
        }
        for recipe in missing.values() {
            let outputs = recipe.run(recipe.operands.iter().map(|operand| self.known(operand)).collect())?;
            self.0.insert(recipe.number, outputs);
            for Recipe { number, .. } in recipe.dependencies() {
                if last_users.get(number) == Some(&recipe.number) && !staying.contains(number) {
                    self.0.remove(number);
                }
            }
        }
        Ok(())
    }

    /// The recipes that must run before the outputs of `target` are known, by their numbers.
    fn missing<'a>(&self, target: &'a Recipe) -> BTreeMap<u64, &'a Recipe> {
        let mut missing = BTreeMap::new();
        let mut pending = vec![target];
        while let Some(recipe) = pending.pop() {
            if !self.0.contains_key(&recipe.number) && missing.insert(recipe.number, recipe).is_none() {
                pending.extend(recipe.dependencies());
            }
        }
        missing
    }
}
