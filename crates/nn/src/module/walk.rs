//! Walking and copying a module's members: the two things that the derive macro writes.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tapegrad_autograd::{Buffer, Param};
use tapegrad_tensor::Result;

use super::Module;

/// What [`Module::visit`] finds at a path.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Member<'a> {
    /// A module, by the name of its type. Its members follow.
    Module(&'static str),
    /// A parameter.
    Param(&'a Param),
    /// A buffer.
    Buffer(&'a Buffer),
    /// A switch between training and evaluation.
    Mode(&'a Mode),
}

/// Whether a module is training. Give yours a field of this type, and [`Module::train`] and [`Module::eval`] set it.
#[derive(Clone, Debug, Default)]
pub struct Mode {
    evaluating: Arc<AtomicBool>,
}

impl Mode {
    /// The mode of a new module: training.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether it is training.
    pub fn is_training(&self) -> bool {
        !self.evaluating.load(Ordering::Relaxed)
    }

    pub(super) fn set(&self, training: bool) {
        self.evaluating.store(!training, Ordering::Relaxed);
    }
}

/// A walk over a module tree.
pub struct Walk<'a> {
    path: String,
    saved: bool,
    /// Is given the path, the member, and whether that belongs in the state dict.
    visitor: &'a mut dyn FnMut(&str, Member<'_>, bool),
}

impl<'a> Walk<'a> {
    pub(super) fn new(visitor: &'a mut dyn FnMut(&str, Member<'_>, bool)) -> Self {
        Self { path: String::new(), saved: true, visitor }
    }

    /// Reports the module at the current path.
    pub fn announce(&mut self, type_name: &'static str) {
        self.report(Member::Module(type_name));
    }

    /// Walks a field. An empty name adds nothing to the path.
    pub fn field<M: Module + ?Sized>(&mut self, name: &str, module: &M) {
        let parent = self.path.len();
        if parent > 0 && !name.is_empty() {
            self.path.push('.');
        }
        self.path.push_str(name);
        module.walk_members(self);
        self.path.truncate(parent);
    }

    /// Walks a field that is left out of the state dict.
    pub fn unsaved_field<M: Module + ?Sized>(&mut self, name: &str, module: &M) {
        let outer = std::mem::replace(&mut self.saved, false);
        self.field(name, module);
        self.saved = outer;
    }

    fn report(&mut self, member: Member<'_>) {
        (self.visitor)(&self.path, member, self.saved);
    }
}

/// The copies made so far, by the id of their originals, so that what was tied stays tied.
#[derive(Default)]
pub struct Copies(HashMap<usize, Box<dyn Any>>);

impl Copies {
    fn once<T: Clone + 'static>(&mut self, id: usize, copy: impl FnOnce() -> Result<T>) -> Result<T> {
        if let Some(made) = self.0.get(&id).and_then(|made| made.downcast_ref::<T>()) {
            return Ok(made.clone());
        }
        let made = copy()?;
        self.0.insert(id, Box::new(made.clone()));
        Ok(made)
    }
}

impl Module for Param {
    fn walk_members(&self, walk: &mut Walk<'_>) {
        walk.report(Member::Param(self));
    }

    fn copy_members(&self, copies: &mut Copies) -> Result<Self> {
        copies.once(self.id(), || Param::copy(self))
    }
}

impl Module for Buffer {
    fn walk_members(&self, walk: &mut Walk<'_>) {
        walk.report(Member::Buffer(self));
    }

    fn copy_members(&self, copies: &mut Copies) -> Result<Self> {
        copies.once(self.id(), || Buffer::copy(self))
    }
}

impl Module for Mode {
    fn walk_members(&self, walk: &mut Walk<'_>) {
        walk.report(Member::Mode(self));
    }

    fn copy_members(&self, _: &mut Copies) -> Result<Self> {
        Ok(Self { evaluating: Arc::new((!self.is_training()).into()) })
    }
}
