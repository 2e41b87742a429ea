//! Finding and replacing the modules inside a module, by their paths and types.

use std::any::{Any, type_name};

use tapegrad_tensor::{Error, ErrorKind, Result};

use super::Module;
use super::walk::push_name;
use crate::forward::without_paths;

/// It is shown a module with its path and the name of its type, and returns whether to go on into that module.
type Visitor<'a> = dyn FnMut(&str, &mut dyn Any, &'static str) -> bool + 'a;

/// A walk that can change the modules that it passes.
pub struct WalkMut<'a> {
    path: String,
    visitor: &'a mut Visitor<'a>,
}

impl WalkMut<'_> {
    /// Shows a field to the visitor, and walks it. An empty name adds nothing to the path.
    pub fn field<M: Module + 'static>(&mut self, name: &str, module: &mut M) {
        let parent = push_name(&mut self.path, name);
        if (self.visitor)(&self.path, module, type_name::<M>()) {
            module.walk_fields(self);
        }
        self.path.truncate(parent);
    }
}

/// Shows `visitor` the modules in `module`, parents first, and `module` itself.
pub(crate) fn walk_mut<M: Module + 'static>(module: &mut M, visitor: &mut dyn FnMut(&str, &mut dyn Any) -> bool) {
    WalkMut { path: String::new(), visitor: &mut |path, found, _| visitor(path, found) }.field("", module);
}

/// Gives `change` each outermost `L` in `module`, until it fails.
pub(super) fn for_each<M: Module + 'static, L: 'static>(
    module: &mut M,
    change: &mut dyn FnMut(&str, &mut L) -> Result<()>,
) -> Result<()> {
    let mut outcome = Ok(());
    walk_mut(module, &mut |path, found| {
        let Some(found) = found.downcast_mut().filter(|_| outcome.is_ok()) else { return outcome.is_ok() };
        outcome = change(path, found);
        false
    });
    outcome
}

/// What `action` makes of the `L` at `path`.
#[track_caller]
pub(super) fn with_one<M: Module + 'static, L: 'static, R>(
    op: &'static str,
    module: &mut M,
    path: &str,
    action: impl FnOnce(&mut L) -> R,
) -> Result<R> {
    let mut action = Some(action);
    let mut result = None;
    let mut passed = Vec::new();
    let mut visitor = |own: &str, found: &mut dyn Any, type_name| {
        if let Some(found) = found.downcast_mut().filter(|_| own == path)
            && let Some(action) = action.take()
        {
            result = Some(action(found));
        }
        passed.push((own.to_owned(), type_name));
        result.is_none() && path.starts_with(own)
    };
    WalkMut { path: String::new(), visitor: &mut visitor }.field("", module);
    if let Some(result) = result {
        return Ok(result);
    }

    let types: Vec<_> = passed.iter().filter(|(own, _)| own == path).map(|(_, name)| without_paths(name)).collect();
    if types.is_empty() {
        return Err(no_such_path(op, path, passed.iter().map(|(own, _)| &**own)));
    }
    let message =
        format!("{path:?} has the type {}, and not {}", types.join(" around "), without_paths(type_name::<L>()));
    Err(Error::new(ErrorKind::Argument, op, message))
}

/// The error for a `path` that is not among `known`. It lists those that part from it where it goes wrong.
#[track_caller]
pub(crate) fn no_such_path<'a>(op: &'static str, path: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let shared = |other: &str| other.split('.').zip(path.split('.')).take_while(|(a, b)| a == b).count();
    let known: Vec<&str> = known.filter(|other| !other.is_empty()).collect();
    let depth = known.iter().map(|other| shared(other)).max().unwrap_or(0);
    let is_near = |other: &&str| shared(other) == depth && other.split('.').count() == depth + 1;
    let mut nearest: Vec<String> = known.into_iter().filter(is_near).map(str::to_owned).collect();
    nearest.dedup();
    Error::new(ErrorKind::Index, op, format!("there is no {path:?}; near it are: {}", super::state::abridge(&nearest)))
}
