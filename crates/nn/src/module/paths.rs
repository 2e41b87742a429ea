//! How a layer knows its path when it fails.
//!
//! Nothing tells a layer which struct holds it. So whenever a model's parameters are listed, each remembers its path,
//! and a layer's path is that of one of its parameters without the end.

use std::collections::HashMap;

use tapegrad_autograd::Param;
use tapegrad_tensor::Result;

use super::{Member, Module, Walk};

/// Each parameter of a `module` that lies at `path`, with all its paths. The parameters remember those.
pub(crate) fn parameters_with_paths(module: &(impl Module + ?Sized), path: &str) -> Vec<(Param, Vec<String>)> {
    parameters_along(&|walk| walk.field(path, module))
}

/// A walk stands for the module here, since a `dyn Module` would link all of that trait's methods.
fn parameters_along(walk: &dyn Fn(&mut Walk<'_>)) -> Vec<(Param, Vec<String>)> {
    let mut found = Vec::<(Param, Vec<String>)>::new();
    let mut positions = HashMap::new();
    let mut collect = |path: &str, member: Member<'_>, _: &[_]| {
        if let Member::Param(param) = member {
            let position = *positions.entry(param.id()).or_insert(found.len());
            if position == found.len() {
                found.push((param.clone(), Vec::new()));
            }
            found[position].1.push(path.to_owned());
        }
    };
    walk(&mut Walk::new(&mut collect));
    found.iter().for_each(|(param, paths)| param.remember_paths(paths.clone()));
    found
}

/// The `outcome` of a call of `layer`. An error is given the layer's path, if that is known.
#[inline(always)]
pub(crate) fn located<T>(layer: &impl Module, outcome: Result<T>) -> Result<T> {
    outcome.map_err(|error| error.at_layer(path_of(&|walk| walk.field("", layer))))
}

/// A layer that is shared, or whose only parameter is tied, may be at any of several paths.
#[cold]
fn path_of(layer: &dyn Fn(&mut Walk<'_>)) -> Option<String> {
    let candidates = parameters_along(layer).into_iter().map(|(param, within)| {
        let end = format!(".{}", within[0]);
        param.paths().iter().filter_map(|whole| whole.strip_suffix(&end).map(str::to_owned)).collect::<Vec<_>>()
    });
    Some(candidates.filter(|paths| !paths.is_empty()).min_by_key(Vec::len)?.join(" or "))
}
