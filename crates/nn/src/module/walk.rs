//! Walking a module's members.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tapegrad_autograd::{Buffer, Param};
use tapegrad_tensor::QTensor;

use super::Module;
use super::watch::LayerId;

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

/// Where a walk has found a module, which may be a container or a plain value.
pub(super) struct Place {
    pub(super) path: String,
    pub(super) id: LayerId,
    /// Whether it was shown as a [`Member::Module`].
    pub(super) is_announced: bool,
}

/// Adds a `name`, unless it is empty, to a `path`, and returns the length that the path had.
pub(super) fn push_name(path: &mut String, name: &str) -> usize {
    let parent = path.len();
    if parent > 0 && !name.is_empty() {
        path.push('.');
    }
    path.push_str(name);
    parent
}

/// A walk over a module tree.
pub struct Walk<'a> {
    path: String,
    /// Those of all the fields along the path.
    treatments: Vec<Treatment>,
    /// The modules so far, if they are wanted.
    places: Option<Vec<Place>>,
    /// Whether a parametrized `Param` is shown itself, and not what it is computed from.
    pub(super) shows_parametrized: bool,
    visitor: &'a mut Visitor<'a>,
}

impl<'a> Walk<'a> {
    pub(super) fn new(visitor: &'a mut Visitor<'a>) -> Self {
        Self { path: String::new(), treatments: Vec::new(), places: None, shows_parametrized: false, visitor }
    }

    /// Walks all of `module`, and returns where each module in it is, parents first.
    pub(super) fn places(module: &(impl Module + ?Sized), visitor: &'a mut Visitor<'a>) -> Vec<Place> {
        let mut walk = Self { places: Some(Vec::new()), ..Self::new(visitor) };
        walk.field("", module);
        walk.places.unwrap_or_default()
    }

    /// Walks all of `module`, and shows a parametrized `Param` like any other.
    pub(crate) fn with_parametrized(module: &dyn Module, visitor: &'a mut Visitor<'a>) {
        Self { shows_parametrized: true, ..Self::new(visitor) }.field("", module);
    }

    fn note<M: ?Sized>(&mut self, module: &M, is_announced: bool) {
        if let Some(places) = &mut self.places {
            places.push(Place { path: self.path.clone(), id: LayerId::of(module), is_announced });
        }
    }

    /// Reports the module at the current path.
    pub fn announce<M: ?Sized>(&mut self, type_name: &'static str, module: &M) {
        self.note(module, true);
        self.report(Member::Module(type_name));
    }

    /// Walks a field. An empty name adds nothing to the path.
    pub fn field<M: Module + ?Sized>(&mut self, name: &str, module: &M) {
        self.field_with(name, module, &[]);
    }

    /// Walks a field that has attributes.
    pub fn field_with<M: Module + ?Sized>(&mut self, name: &str, module: &M, treatments: &[Treatment]) {
        let parent = push_name(&mut self.path, name);
        self.note(module, false);
        self.treatments.extend(treatments);
        module.walk_members(self);
        self.treatments.truncate(self.treatments.len() - treatments.len());
        self.path.truncate(parent);
    }

    /// Walks `module` in place of the current field, with `group` in the path before the field's name.
    pub(super) fn field_in_group(&mut self, group: &str, module: &impl Module) {
        let own = self.path.clone();
        let (parent, name) = own.rsplit_once('.').unwrap_or(("", &own));
        self.path.truncate(parent.len());
        push_name(&mut self.path, group);
        self.field(name, module);
        self.path = own;
    }

    pub(super) fn report(&mut self, member: Member<'_>) {
        (self.visitor)(&self.path, member, &self.treatments);
    }
}
