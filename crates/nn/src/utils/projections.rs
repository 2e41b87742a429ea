//! Quantizing and adapting the linear layers of a whole model.

use std::any::Any;
use std::collections::{BTreeSet, HashMap};

use tapegrad_tensor::{DType, Error, QFormat, QTensor, Result, bail, ensure};

use crate::module::walk_mut;
use crate::{AnyLayer, Linear, LoraOptions, Member, Module, Projection, QuantizedLinear};

/// Rounds the weights of every linear layer in `model` to a `format`. Tied layers stay tied, and adapters stay floats.
///
/// A layer can be changed if it is a [`Projection`], or a [`Linear`] in a [`Sequential`](crate::Sequential). A field of
/// the type `Linear` is an error. After an error the model is as it was.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
/// let mut net = nn::sequential![nn::Linear::new(64, 32)?, nn::ReLU::new(), nn::Linear::new(32, 4)?];
/// nn::utils::quantize(&mut net, QFormat::Q8_0)?;
/// nn::utils::add_lora(&mut net, 2, ["2"])?;
/// assert!(net.parameter_tree()?.paths().eq(["2.lora_A.weight", "2.lora_B.weight"]));
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn quantize<M: Module + 'static>(model: &mut M, format: QFormat) -> Result<()> {
    quantize_named("quantize", model, format, None)
}

/// [`quantize`] for the layers whose paths end in one of the `names`, such as `q_proj` or `mlp.down_proj`.
#[track_caller]
pub fn quantize_layers<'a, M: Module + 'static>(
    model: &mut M,
    format: QFormat,
    names: impl IntoIterator<Item = &'a str>,
) -> Result<()> {
    quantize_named("quantize_layers", model, format, Some(&Vec::from_iter(names)))
}

/// Freezes `model`, and gives a low-rank adapter to each linear layer whose path ends in one of the `names`, as PEFT's
/// `target_modules` does. Adapters that it already has stay as they are. The layers must be of the types that
/// [`quantize`] can change. Make the optimizer afterwards.
#[track_caller]
pub fn add_lora<'a, M: Module + 'static>(
    model: &mut M,
    rank: usize,
    names: impl IntoIterator<Item = &'a str>,
) -> Result<()> {
    add_lora_with(model, rank, names, |o| o)
}

/// [`add_lora`] with options.
#[track_caller]
pub fn add_lora_with<'a, M: Module + 'static>(
    model: &mut M,
    rank: usize,
    names: impl IntoIterator<Item = &'a str>,
    options: impl FnOnce(LoraOptions) -> LoraOptions,
) -> Result<()> {
    let names = Vec::from_iter(names);
    let options = options(Default::default());
    // Making an adapter freezes its layer, so all that can go wrong is first tried on a copy.
    let adapt = &mut |layer: &mut Projection| layer.add_lora(rank, |_| options.clone());
    changed("add_lora", model.copy()?, Some(&names), adapt)?;
    let is_training = super::is_training(model);
    *model = changed("add_lora", model.share(), Some(&names), &mut |layer| {
        adapt(layer).map(|()| layer.set_training(is_training))
    })?;
    for (_, param) in model.named_parameters().into_iter().filter(|(path, _)| !is_in_adapter(path)) {
        param.set_frozen(true);
    }
    Ok(())
}

/// Adds each adapter of a [`Projection`] in `model` to its layer's weights. If those were quantized, they take the dtype
/// of the model's other parameters. Afterwards no parameter is frozen. An adapter on tied weights is an error, since
/// merging it would untie them.
#[track_caller]
pub fn merge_lora<M: Module + 'static>(model: &mut M) -> Result<()> {
    let dtype = base_dtype(model)?;
    let mut merged = model.share();
    merged.for_each_submodule(|_, layer: &mut Projection| layer.merge_lora_as(dtype))?;
    check_ties("merge_lora", model, &merged)?;
    merged.unfreeze();
    *model = merged;
    Ok(())
}

/// The dtype that `model` computes in: the one that its parameters outside adapters share, or else f32.
#[track_caller]
pub(crate) fn base_dtype(model: &dyn Module) -> Result<DType> {
    let mut shared = None;
    for (_, param) in model.named_parameters().into_iter().filter(|(path, _)| !is_in_adapter(path)) {
        let dtype = param.tensor()?.dtype();
        if *shared.get_or_insert(dtype) != dtype {
            return Ok(DType::F32);
        }
    }
    Ok(shared.unwrap_or(DType::F32))
}

fn is_in_adapter(path: &str) -> bool {
    path.split('.').any(|name| name == "lora_A" || name == "lora_B")
}

#[track_caller]
fn quantize_named<M: Module + 'static>(
    op: &'static str,
    model: &mut M,
    format: QFormat,
    names: Option<&[&str]>,
) -> Result<()> {
    let mut made = HashMap::new();
    let quantized = changed(op, model.share(), names, &mut |layer| quantize_layer(layer, format, &mut made))?;
    check_ties(op, model, &quantized)?;
    *model = quantized;
    Ok(())
}

/// `made` holds what earlier weights have become, by their ids.
fn quantize_layer(layer: &mut Projection, format: QFormat, made: &mut HashMap<usize, QTensor>) -> Result<()> {
    let (id, dense) = match layer {
        Projection::Adapted(lora) => return quantize_layer(&mut lora.base, format, made),
        Projection::Quantized(old) if old.weight.format() == format => return Ok(()),
        Projection::Quantized(old) => (old.weight.id(), old.dequantize()?),
        Projection::Dense(old) => (old.weight.id(), old.share()),
    };
    let weight = made.get(&id).map_or_else(|| QTensor::quantize(&dense.weight, format), |made| Ok(made.share()))?;
    made.insert(id, weight.share());
    *layer = QuantizedLinear::from_params(weight, dense.bias).into();
    Ok(())
}

/// Fails if weights that were tied `before` are no longer.
#[track_caller]
fn check_ties(op: &'static str, before: &dyn Module, after: &dyn Module) -> Result<()> {
    let ids = |model: &dyn Module| {
        let mut ids = Vec::new();
        model.visit(&mut |path, member| match member {
            Member::Param(param) => ids.push((path.to_owned(), param.id())),
            Member::Quantized(weight) => ids.push((path.to_owned(), weight.id())),
            _ => {}
        });
        ids
    };
    let after: HashMap<_, _> = ids(after).into_iter().collect();
    let mut first_paths = HashMap::new();
    for (path, id) in ids(before) {
        let first = first_paths.entry(id).or_insert_with(|| path.clone());
        ensure!(after.get(first) == after.get(&path), Argument, op, "it would untie {first:?} and {path:?}");
    }
    Ok(())
}

/// `model` after a `change` to each linear layer that has one of the `names`, or to all.
#[track_caller]
fn changed<M: Module + 'static>(
    op: &'static str,
    mut model: M,
    names: Option<&[&str]>,
    change: &mut dyn FnMut(&mut Projection) -> Result<()>,
) -> Result<M> {
    let mut unmatched: BTreeSet<&str> = names.unwrap_or_default().iter().copied().collect();
    let mut known = BTreeSet::new();
    // It returns whether to go on into the module.
    let mut visit = |path: &str, found: &mut dyn Any| {
        let is_meant =
            |name: &&str| path.strip_suffix(name).is_some_and(|start| start.is_empty() || start.ends_with('.'));
        let hidden = found.downcast_ref::<AnyLayer>().and_then(AnyLayer::downcast_ref::<Linear>).map(Linear::share);
        if hidden.is_none() && !found.is::<Projection>() && !found.is::<Linear>() {
            return Ok(true);
        }
        known.extend(path.rsplit('.').next().map(str::to_owned));
        if names.is_some_and(|names| !names.iter().any(is_meant)) {
            return Ok(false);
        }
        unmatched.retain(|name| !is_meant(name));
        if let (Some(layer), Some(place)) = (hidden, found.downcast_mut()) {
            *place = AnyLayer::new(Projection::from(layer));
            return Ok(true);
        }
        match found.downcast_mut() {
            Some(layer) => change(layer).map(|()| false),
            None => bail!(Argument, op, "a field of the type `Linear` cannot be changed: declare it as a `Projection`"),
        }
    };
    let mut failure = None;
    walk_mut(&mut model, &mut |path, found| {
        failure.is_none() && visit(path, found).map_err(|error| failure = Some((path.to_owned(), error))) == Ok(true)
    });
    if let Some((path, error)) = failure {
        return Err(Error::new(error.kind(), op, format!("at {path:?}: {}", error.message())));
    }
    if let Some(name) = unmatched.first() {
        bail!(Index, op, "no linear layer is named {name:?}; the names are {known:?}");
    }
    Ok(model)
}
