//! Mapping a function over a batch without a loop.

use std::any::Any;
use std::sync::Arc;

use tapegrad_tensor::seam::{self, Call, IntList, Modes, Outputs, Trace};
use tapegrad_tensor::{Dim, Result, Tensor, bail, ensure, options};

use super::batching::Batch;
use crate::mode::new_level;
use crate::tensors::{Flat, flattened};
use crate::{Autograd, Tensors};

/// What a random op does under [`vmap`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Randomness {
    /// It is an error.
    Error,
    /// Every item of the batch gets the same draws.
    Same,
    /// Every item gets its own.
    Different,
}

options! {
    /// The options of [`vmap_with`].
    VmapOptions {
        /// The dimension that is mapped over: one for all the argument's tensors, or one for each.
        in_dims: IntList = 0,
        /// Where the batch goes in the results: one dimension for all, or one for each.
        out_dims: IntList = 0,
        /// What random ops do.
        randomness: Randomness = Randomness::Error,
    }
}

/// Calls `function` as if on each slice of `x` along its first dimension, and stacks the results. Each op runs once,
/// on the whole batch. The function cannot read values, nor use an op whose result's shape depends on them.
#[track_caller]
pub fn vmap<X: Tensors, Y: Tensors>(function: impl FnOnce(&X) -> Result<Y>, x: &X) -> Result<Y> {
    vmap_with(function, x, |o| o)
}

/// [`vmap`] over other dimensions, or with random ops.
#[track_caller]
pub fn vmap_with<X: Tensors, Y: Tensors>(
    function: impl FnOnce(&X) -> Result<Y>,
    x: &X,
    options: impl FnOnce(VmapOptions) -> VmapOptions,
) -> Result<Y> {
    let VmapOptions { in_dims, out_dims, randomness } = options(Default::default());
    let x = x.refill(move_batch(x.to_list(), &in_dims, true)?)?;
    let sizes: Vec<usize> = x.to_list().iter().map(|input| input.shape()[0]).collect();
    let agree = !sizes.is_empty() && sizes.iter().all(|&size| size == sizes[0]);
    ensure!(agree, Shape, "vmap", "the mapped dimensions must have one size, but have {sizes:?}");
    let (y, outputs) = flattened(function, &x, |function, inputs| map(function, inputs, randomness))?;
    y.refill(move_batch(outputs, &out_dims, false)?)
}

/// Moves each tensor's batch dimension from its entry in `dims` to the front, or the reverse.
#[track_caller]
fn move_batch(mut tensors: Vec<Tensor>, dims: &IntList, to_front: bool) -> Result<Vec<Tensor>> {
    let count = tensors.len();
    ensure!(dims.len() == 1 || dims.len() == count, Argument, "vmap", "the dims {dims:?} do not fit {count} tensors");
    for (tensor, dim) in tensors.iter_mut().zip(dims.iter().cycle()) {
        let dim = dim.resolve_strictly("vmap", tensor.dim())?;
        if dim != 0 {
            *tensor = if to_front { tensor.movedim(dim, 0)? } else { tensor.movedim(0, dim)? };
        }
    }
    Ok(tensors)
}

/// Whether this thread is inside a `vmap`.
pub(crate) fn is_mapping() -> bool {
    Modes::read(|modes| modes.is_mapping)
}

/// Maps over the first dimension of one or more inputs.
pub(crate) fn map(function: Flat<'_>, inputs: Vec<Tensor>, randomness: Randomness) -> Result<Vec<Tensor>> {
    let mapping = Mapping { level: new_level(), size: inputs[0].shape()[0], randomness };
    let items = inputs.into_iter().map(|input| mapping.wrap(input)).collect();
    let run = || {
        let outputs = seam::trace_draws(Arc::new(Batched { mapping, whole: None }), || function(items))?;
        mapping.batch(&outputs).expanded()
    };
    Modes::changed(|modes| modes.is_mapping = true, run)
}

/// One use of `vmap`.
#[derive(Clone, Copy)]
pub(super) struct Mapping {
    level: usize,
    pub(super) size: usize,
    pub(super) randomness: Randomness,
}

impl Mapping {
    /// One item of `whole`, whose first dimension is the batch.
    fn wrap(self, whole: Tensor) -> Tensor {
        let mut item = seam::absent(&whole.shape()[1..], whole.dtype(), whole.device());
        seam::replace_trace(&mut item, Some(Arc::new(Batched { mapping: self, whole: Some(whole) })));
        item
    }

    pub(super) fn batch(self, items: &[Tensor]) -> Batch<'_> {
        let whole = |item| {
            let batched = (&**seam::trace(item)? as &dyn Any).downcast_ref::<Batched>()?;
            batched.whole.clone().filter(|_| batched.mapping.level == self.level)
        };
        Batch { mapping: self, items, batched: items.iter().map(whole).collect() }
    }
}

/// The trace of a tensor that stands for each item of a batch.
struct Batched {
    mapping: Mapping,
    /// The items, stacked. The trace that only watches for random draws has none.
    whole: Option<Tensor>,
}

impl Trace for Batched {
    fn level(&self) -> usize {
        self.mapping.level
    }

    fn handle(&self, call: &Call<'_>, inputs: &mut [Tensor]) -> Result<Outputs> {
        match self.mapping.randomness {
            Randomness::Error if inputs.is_empty() => {
                bail!(Autograd, call.name, "a random op under vmap needs the option `randomness`")
            }
            Randomness::Same if inputs.is_empty() => call.run(inputs),
            // Fused kernels take no empty arrays.
            _ if self.mapping.size == 0
                && let Some(outputs) = call.primitive.composite(inputs) =>
            {
                outputs
            }
            _ => match self.mapping.batch(inputs).run(call)? {
                Some(batched) => Ok(batched.into_iter().map(|whole| self.mapping.wrap(whole)).collect()),
                None => match call.primitive.composite(inputs) {
                    Some(outputs) => outputs,
                    None => bail!(Autograd, call.name, "vmap cannot batch it"),
                },
            },
        }
    }

    fn detach(&self, tensor: &Tensor) -> Tensor {
        self.whole.as_ref().map_or_else(|| tensor.clone(), |whole| self.mapping.wrap(whole.detach()))
    }

    fn is_tracked(&self) -> bool {
        self.whole.as_ref().is_some_and(Tensor::is_tracked)
    }
}
