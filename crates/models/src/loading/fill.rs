//! Giving a model on the meta device its weights.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use tapegrad_autograd::Buffer;
use tapegrad_tensor::{QFormat, QTensor, s};

use super::{LoadOptions, Names, Weights};
use crate::prelude::*;

/// How many values of a tensor are converted at a time. In f32 they take 1 MiB, which is little beside any model.
const PIECE: usize = 1 << 18;
/// The standard deviation of a new head's weights, as in `transformers`.
const NEW_WEIGHTS: f64 = 0.02;

/// Returns the paths of the parameters that are made anew.
pub(super) fn fill<M: Module + 'static>(
    model: &mut M,
    names: &Names,
    mut weights: Weights,
    options: &LoadOptions,
) -> Result<HashSet<String>> {
    let dtype = options.dtype.unwrap_or(DType::F32);
    ensure!(dtype.is_floating_point(), DType, "", "a model cannot be loaded in {dtype}");
    ensure!(options.labels.is_none() || !names.head.is_empty(), Argument, "", "this task has no labels");
    untie_unequal(model, names, &mut weights)?;
    let mut filler = Filler { names, weights, options, dtype, paths: HashMap::new(), new_paths: HashSet::new() };
    let mut buffers = Vec::new();
    model.visit(&mut |path, member| match member {
        nn::Member::Param(param) => filler.paths.entry(param.id()).or_default().push(path.to_owned()),
        nn::Member::Buffer(buffer) => buffers.push((path.to_owned(), buffer.clone())),
        _ => {}
    });

    // The parameters stay alive, so that no later one gets the id of one that is quantized here.
    let params = model.parameters();
    let mut quantized = HashMap::<usize, Option<QTensor>>::new();
    model.for_each_submodule(|_, layer: &mut Projection| {
        let Projection::Dense(dense) = &*layer else { return Ok(()) };
        let weight = match quantized.entry(dense.weight.id()) {
            Entry::Occupied(earlier) => earlier.into_mut(),
            Entry::Vacant(place) => place.insert(filler.quantized(&dense.weight)?),
        };
        if let Some(weight) = weight {
            *layer = nn::QuantizedLinear::from_params(weight.share(), dense.bias.clone()).into();
        }
        Ok(())
    })?;
    for param in params.iter().filter(|param| quantized.get(&param.id()).is_none_or(Option::is_none)) {
        filler.fill_param(param)?;
    }
    buffers.iter().try_for_each(|(path, buffer)| filler.fill_buffer(path, buffer))?;

    let unused: Vec<_> = filler.weights.keys().filter(|key| !names.is_ignored(key)).collect();
    ensure!(
        unused.is_empty(),
        Format,
        "",
        "the model has no place for {} of its weights, such as {:?}",
        unused.len(),
        unused[0]
    );
    Ok(filler.new_paths)
}

/// Gives a tied layer weights of its own if the file has others for it, whatever the configuration says. That is so
/// when an adapter on the output layer has been merged.
fn untie_unequal<M: Module + 'static>(model: &mut M, names: &Names, weights: &mut Weights) -> Result<()> {
    let mut first_keys = HashMap::new();
    model.for_each_submodule(|path, layer: &mut Projection| {
        let key = names.candidates(&format!("{path}.weight")).into_iter().find(|key| weights.has(key));
        if let (Projection::Dense(dense), Some(key)) = (&*layer, key) {
            let first = first_keys.entry(dense.weight.id()).or_insert(key.clone());
            if *first != key && !are_equal(weights, [first, &key])? {
                *layer = layer.copy()?;
            }
        }
        Ok(())
    })
}

fn are_equal(weights: &mut Weights, keys: [&str; 2]) -> Result<bool> {
    let shape = weights.shape(keys[0])?;
    let (&[height, width], true) = (&shape[..], weights.shape(keys[1])? == shape) else { return Ok(false) };
    let rows = (PIECE / width.max(1)).max(1);
    for start in (0..height).step_by(rows) {
        let [a, b] = keys.map(|key| weights.read(key, Some(start..height.min(start + rows))));
        if a?.ne(b?)?.any(..)?.item()? {
            return Ok(false);
        }
    }
    Ok(true)
}

struct Filler<'a> {
    names: &'a Names,
    weights: Weights,
    options: &'a LoadOptions,
    dtype: DType,
    /// All paths of each parameter, by its id.
    paths: HashMap<usize, Vec<String>>,
    new_paths: HashSet<String>,
}

/// Where a tensor of the model comes from.
struct Found {
    key: String,
    is_transposed: bool,
    /// The keys of the copies that a file may have of a tied tensor, and `key` itself.
    all_keys: Vec<String>,
}

impl Filler<'_> {
    /// The tensor of this `shape` that has one of the `paths`, or `None` if it is to be made anew.
    fn find(&mut self, paths: &[String], shape: &[usize]) -> Result<Option<Found>> {
        let mut all_keys: Vec<_> = paths.iter().flat_map(|path| self.names.candidates(path)).collect();
        all_keys.retain(|key| self.weights.has(key));
        let in_head = self.names.head.iter().position(|start| paths[0].starts_with(start));
        if self.options.labels.is_some() && in_head.is_some_and(|position| position == 0 || all_keys.is_empty()) {
            all_keys.iter().for_each(|key| self.weights.remove(key));
            self.new_paths.extend(paths.iter().cloned());
            return Ok(None);
        }
        let hint = if in_head.is_some() { "; for a new head, set the option `labels`" } else { "" };
        let Some(key) = all_keys.first().cloned() else {
            bail!(Format, "", "its weights lack {:?}{hint}", self.names.key(&paths[0]));
        };
        let is_transposed = self.names.is_transposed(&key);
        let mut found = self.weights.shape(&key)?;
        if is_transposed {
            found.reverse();
        }
        ensure!(found == shape, Shape, "", "{key:?} has shape {found:?}, but its configuration gives {shape:?}{hint}");
        Ok(Some(Found { key, is_transposed, all_keys }))
    }

    /// Reads a tensor of `shape` in pieces of whole rows, and puts what `convert` makes of each into one tensor.
    fn read(&mut self, found: &Found, shape: &[usize], convert: &dyn Fn(Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let count: usize = shape.iter().product();
        let whole = if found.is_transposed {
            convert(self.weights.read(&found.key, None)?.t()?.contiguous()?)?
        } else if count <= PIECE || shape.len() > 2 {
            convert(self.weights.read(&found.key, None)?)?
        } else {
            let rows = (PIECE / (count / shape[0])).max(1);
            let mut whole: Option<Tensor> = None;
            for start in (0..shape[0]).step_by(rows) {
                let end = shape[0].min(start + rows);
                let piece = convert(self.weights.read(&found.key, Some(start..end))?)?;
                let whole = match &mut whole {
                    Some(whole) => whole,
                    none => none.insert(piece.new_empty([&shape[..1], &piece.shape()[1..]].concat())?),
                };
                whole.set(s![start..end], piece)?;
            }
            whole.expect("there was at least one piece")
        };
        found.all_keys.iter().for_each(|key| self.weights.remove(key));
        Ok(whole)
    }

    /// The weight of a linear layer, if that is to be quantized.
    fn quantized(&mut self, param: &Param) -> Result<Option<QTensor>> {
        let shape = param.tensor()?.shape().to_vec();
        let paths = self.paths[&param.id()].clone();
        // A head stays as it is, so that it can be trained.
        if self.names.head.iter().any(|start| paths[0].starts_with(start)) {
            return Ok(None);
        }
        let Some(found) = self.find(&paths, &shape)? else { return Ok(None) };
        let stored = self.weights.blocks(&found.key).cloned();
        let format = self.options.quantize.or(stored.as_ref().map(QTensor::format));
        let Some(format) = format.filter(|&format| format != QFormat::F32) else { return Ok(None) };
        let blocks = match stored.filter(|stored| stored.format() == format) {
            Some(stored) => stored.blocks(),
            None => {
                let quantize = |piece| Ok(QTensor::quantize(piece, format)?.blocks());
                self.read(&found, &shape, &quantize).map_err(|error| in_tensor(&found.key, error))?
            }
        };
        self.weights.remove(&found.key);
        QTensor::from_blocks(blocks, format)?.to(&self.options.device).map(Some)
    }

    fn fill_param(&mut self, param: &Param) -> Result<()> {
        let blank = param.tensor()?;
        let place = (self.options.device.clone(), self.dtype);
        let value = match self.find(&self.paths[&param.id()].clone(), blank.shape())? {
            Some(found) => self.read(&found, blank.shape(), &|piece| piece.to(place.clone()))?,
            None if blank.dim() > 1 => Tensor::randn(blank.shape())?.mul(NEW_WEIGHTS)?.to(place)?,
            None => Tensor::zeros(blank.shape())?.to(place)?,
        };
        param.update(|own| replace(own, value))
    }

    fn fill_buffer(&mut self, path: &str, buffer: &Buffer) -> Result<()> {
        let blank = buffer.tensor()?;
        let place = (self.options.device.clone(), if blank.is_floating_point() { self.dtype } else { blank.dtype() });
        let is_absent = !self.names.candidates(path).iter().any(|key| self.weights.has(key));
        let found =
            if is_absent && !blank.is_floating_point() { None } else { self.find(&[path.into()], blank.shape())? };
        let value = match found {
            Some(found) => self.read(&found, blank.shape(), &|piece| piece.to(place.clone()))?,
            // It is a batch norm's count, which many files lack.
            None => Tensor::zeros(blank.shape())?.to(place)?,
        };
        buffer.update(|own| replace(own, value))
    }
}

/// Puts `value` in place of a tensor on the meta device. A convolution's weight keeps the layout that its layer chose.
fn replace(own: &mut Tensor, value: Tensor) -> Result<()> {
    let mut order: Vec<usize> = (0..own.dim()).collect();
    order.sort_by_key(|&dim| std::cmp::Reverse(own.stride()[dim]));
    *own = value.permute(&order)?.contiguous()?.movedim((0..order.len()).collect::<Vec<_>>(), order)?;
    Ok(())
}

fn in_tensor(key: &str, error: tapegrad_tensor::Error) -> tapegrad_tensor::Error {
    tapegrad_tensor::Error::new(error.kind(), "", format!("{key:?}: {}", error.message()))
}
