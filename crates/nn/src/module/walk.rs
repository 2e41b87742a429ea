//! Walking a module's members.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tapegrad_autograd::{Buffer, Param};
use tapegrad_tensor::QTensor;

use super::Module;
use super::dry_run::LayerId;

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
    /// Quantized weights.
    Quantized(&'a QTensor),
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

/// What the attributes of a field ask for it and for all its members.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Treatment {
    /// It is left out of the state dict.
    Unsaved,
    /// It is converted to nothing narrower than f32.
    FullPrecision,
    /// It is a count that a state may lack, or hold in any real dtype.
    Counter,
}

type Visitor<'a> = dyn FnMut(&str, Member<'_>, &[Treatment]) + 'a;

/// A walk over a module tree.
pub struct Walk<'a> {
    path: String,
    /// Those of all the fields along the path.
    treatments: Vec<Treatment>,
    /// The modules that have been announced so far.
    layers: Vec<LayerId>,
    visitor: &'a mut Visitor<'a>,
}

impl<'a> Walk<'a> {
    pub(super) fn new(visitor: &'a mut Visitor<'a>) -> Self {
        Self { path: String::new(), treatments: Vec::new(), layers: Vec::new(), visitor }
    }

    /// Walks all of `module`, and returns the identity of each [`Member::Module`] that `visitor` was shown.
    pub(super) fn layers(module: &(impl Module + ?Sized), visitor: &'a mut Visitor<'a>) -> Vec<LayerId> {
        let mut walk = Self::new(visitor);
        module.walk_members(&mut walk);
        walk.layers
    }

    /// Reports the module at the current path.
    pub fn announce<M: ?Sized>(&mut self, type_name: &'static str, module: &M) {
        self.layers.push(LayerId::of(module));
        self.report(Member::Module(type_name));
    }

    /// Walks a field. An empty name adds nothing to the path.
    pub fn field<M: Module + ?Sized>(&mut self, name: &str, module: &M) {
        self.field_with(name, module, &[]);
    }

    /// Walks a field that has attributes.
    pub fn field_with<M: Module + ?Sized>(&mut self, name: &str, module: &M, treatments: &[Treatment]) {
        let parent = self.path.len();
        if parent > 0 && !name.is_empty() {
            self.path.push('.');
        }
        self.path.push_str(name);
        self.treatments.extend(treatments);
        module.walk_members(self);
        self.treatments.truncate(self.treatments.len() - treatments.len());
        self.path.truncate(parent);
    }

    pub(super) fn report(&mut self, member: Member<'_>) {
        (self.visitor)(&self.path, member, &self.treatments);
    }
}
