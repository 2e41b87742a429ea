//! The modules that hold state, and how they are copied or shared.

use std::any::Any;
use std::collections::HashMap;

use tapegrad_autograd::{Buffer, Param};
use tapegrad_tensor::{QTensor, Result};

use super::{Member, Mode, Module, Walk};
use crate::utils::ParametrizationList;

/// What becomes of the parameters and other state when a module is duplicated.
pub enum Copies {
    /// Each is copied once, so that what was tied stays tied. These are the copies, by the id of their originals.
    Independent(HashMap<usize, Box<dyn Any>>),
    /// The duplicate gets the originals.
    Shared,
}

impl Copies {
    /// A handle on `original` or on its one copy. `share` makes another handle on either.
    fn of<T: 'static>(
        &mut self,
        original: &T,
        id: usize,
        share: fn(&T) -> T,
        copy: impl FnOnce(&T) -> Result<T>,
    ) -> Result<T> {
        let Self::Independent(made) = self else { return Ok(share(original)) };
        if let Some(earlier) = made.get(&id).and_then(|earlier| earlier.downcast_ref()) {
            return Ok(share(earlier));
        }
        let duplicate = copy(original)?;
        made.insert(id, Box::new(share(&duplicate)));
        Ok(duplicate)
    }
}

/// The `Clone` of a derived module.
pub fn clone<M: Module>(module: &M) -> M {
    module.copy().expect("a module cannot be cloned inside the `update` of one of its own tensors")
}

impl Module for Param {
    fn walk_members(&self, walk: &mut Walk<'_>) {
        match ParametrizationList::of(self).filter(|_| !walk.shows_parametrized) {
            Some(chain) => walk.field_in_group("parametrizations", &*chain),
            None => {
                walk.report(Member::Param(self.slice().filter(|_| !walk.shows_parametrized).as_ref().unwrap_or(self)))
            }
        }
    }

    fn copy_members(&self, copies: &mut Copies) -> Result<Self> {
        let Some(chain) = ParametrizationList::of(self).filter(|_| !matches!(copies, Copies::Shared)) else {
            return copies.of(self, self.id(), Param::clone, Param::copy);
        };
        let chain = chain.copy_members(copies)?;
        copies.of(self, self.id(), Param::clone, |_| chain.into_param())
    }
}

impl Module for Buffer {
    fn walk_members(&self, walk: &mut Walk<'_>) {
        walk.report(Member::Buffer(self));
    }

    fn copy_members(&self, copies: &mut Copies) -> Result<Self> {
        copies.of(self, self.id(), Buffer::clone, Buffer::copy)
    }
}

/// Its state is its [blocks](QTensor::blocks), under its path and the name of its format: `weight.q4k`.
impl Module for QTensor {
    fn walk_members(&self, walk: &mut Walk<'_>) {
        walk.report(Member::Quantized(self));
    }

    fn copy_members(&self, copies: &mut Copies) -> Result<Self> {
        copies.of(self, self.id(), QTensor::share_blocks, |original| Ok(original.clone()))
    }
}

impl Module for Mode {
    fn walk_members(&self, walk: &mut Walk<'_>) {
        walk.report(Member::Mode(self));
    }

    fn copy_members(&self, copies: &mut Copies) -> Result<Self> {
        if let Copies::Shared = copies {
            return Ok(self.clone());
        }
        let mode = Mode::new();
        mode.set(self.is_training());
        Ok(mode)
    }
}
