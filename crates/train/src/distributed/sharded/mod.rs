//! Parameters, gradients and optimizer state that are divided among the ranks: stage 3 of ZeRO.
//!
//! Each parameter is cut by rows, and a rank stores only its `slice`. To the model the parameter is still whole, but
//! its tensor has no memory: the `gatherer` supplies the values whenever a kernel reads them. So the tape keeps no
//! weights, and the backward pass gathers them again. Each whole gradient is handed to `scatter` as soon as it is
//! complete.

mod gatherer;
mod scatter;
mod slice;

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use tapegrad_autograd::{Buffer, Gradients, Param, ReportingPass, on_new_params};
use tapegrad_nn::Module;
use tapegrad_tensor::{Generator, Result, Tensor, ensure, options};

use self::gatherer::Gatherer;
use self::scatter::Scatter;
use super::collectives::Map;
use super::parallel::{agree_on_module, broadcast_buffers, listing, share_of_samples, values};
use super::{Generators, ReduceOp, World};
use crate::State;

const NEW: &str = "FullySharded::new";
const BACKWARD: &str = "FullySharded::backward";

options! {
    /// The options of [`FullySharded::new_with`] and [`FullySharded::build_with`].
    FullyShardedOptions {
        /// How many bytes of parameters are gathered at once, and how many of gradients are sent at once. A rank holds
        /// about four such blocks. Smaller ones save memory, and larger ones make fewer messages.
        block_bytes: usize = 8usize << 20,
    }
}

/// Trains a module as [`DataParallel`](super::DataParallel) does, while each rank holds only a slice of each parameter,
/// of its gradient and of its optimizer state.
///
/// The module is used as before, but all ranks must use the same parameters in the same order. Its `parameters` are now
/// this rank's slices, so make the optimizer afterwards.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_optim::*, tapegrad_tensor::*, tapegrad_train::distributed::*};
/// let world = World::init()?;
/// let net = nn::Linear::new(4, 1)?;
/// let parallel = FullySharded::new(&world, &net)?;
/// let mut optimizer = AdamW::new(net.parameters(), 0.1)?;
/// let x = Tensor::randn([8, 4])?;
/// let loss = net.forward(&x)?.mse_loss(1.0)?;
/// optimizer.step(&parallel.backward(&loss, x.size(0)?)?)?;
/// # Ok::<(), Error>(())
/// ```
#[doc(alias("FullyShardedDataParallel", "FSDP", "fully_shard"))]
#[derive(Clone)]
pub struct FullySharded {
    gatherer: Arc<Gatherer>,
    /// As the module has them. One without dimensions has no rows to cut, and stays whole on every rank.
    params: Vec<(String, Param)>,
    buffers: Vec<(String, Buffer)>,
}

impl FullySharded {
    /// Gives each rank its slice of the parameters of rank 0, and that one's buffers. The generators are treated as by
    /// `DataParallel::new`.
    #[track_caller]
    pub fn new(world: &World, module: &dyn Module) -> Result<Self> {
        Self::new_with(world, module, |o| o)
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        world: &World,
        module: &dyn Module,
        options: impl FnOnce(FullyShardedOptions) -> FullyShardedOptions,
    ) -> Result<Self> {
        Self::of(Gatherer::new(world, options(Default::default()).block_bytes), module, Vec::new())
    }

    /// Builds a module that is too large for one rank. Each parameter is cut as soon as `build` has made it.
    ///
    /// All ranks draw from the generator of rank 0, so the weights are those that one process would get.
    ///
    /// ```
    /// # use {tapegrad_nn as nn, tapegrad_tensor::*, tapegrad_train::distributed::*};
    /// let world = World::init()?;
    /// let (net, parallel) = FullySharded::build(&world, || nn::Linear::new(4, 1))?;
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn build<M: Module>(world: &World, build: impl FnOnce() -> Result<M>) -> Result<(M, Self)> {
        Self::build_with(world, build, |o| o)
    }

    /// [`build`](Self::build) with options.
    #[track_caller]
    pub fn build_with<M: Module>(
        world: &World,
        build: impl FnOnce() -> Result<M>,
        options: impl FnOnce(FullyShardedOptions) -> FullyShardedOptions,
    ) -> Result<(M, Self)> {
        let mut generator = Generator::current();
        generator.load_state_dict(&generator.state_dict()?.map(|leaf| world.broadcast(leaf, 0))?)?;

        let gatherer = Gatherer::new(world, options(Default::default()).block_bytes);
        let made = Rc::new(RefCell::new(Vec::new()));
        let cut = {
            let gatherer = Arc::clone(&gatherer);
            let made = Rc::clone(&made);
            move |param: &Param| {
                made.borrow_mut().push(param.clone());
                slice::cut(&gatherer, param, &param.tensor()?.detach())
            }
        };
        let module = on_new_params(Rc::new(cut), build)?;
        let parallel = Self::of(gatherer, &module, made.take())?;
        Ok((module, parallel))
    }

    /// Cuts the parameters of `module`, but for those that were cut as they were `made`.
    #[track_caller]
    fn of(gatherer: Arc<Gatherer>, module: &dyn Module, made: Vec<Param>) -> Result<Self> {
        let world = &gatherer.world;
        let by_slice: HashMap<_, _> = made.into_iter().filter_map(|param| Some((param.slice()?.id(), param))).collect();
        let mut params = module.named_parameters();
        for (name, param) in &mut params {
            *param = by_slice.get(&param.id()).unwrap_or(param).clone();
            ensure!(param.placement().is_none(), Argument, NEW, "`{name}` is already sharded");
        }
        let buffers = module.named_buffers();
        agree_on_module(world, NEW, &params, &buffers)?;

        for (_, param) in params.iter().filter(|(_, param)| param.slice().is_none()) {
            slice::refuse_meta(&param.tensor()?)?;
            let whole = world.apply(NEW, Map::Broadcast(0), &param.tensor()?.detach(), false)?;
            slice::cut(&gatherer, param, &whole)?;
            if param.slice().is_none() {
                param.update(|own| own.copy_(&whole))?;
            }
        }
        gatherer.release();
        let parallel = Self { gatherer, params, buffers };
        if parallel.gatherer.world.size() > 1 {
            parallel.broadcast_buffers()?;
            Generators(parallel.gatherer.world.clone()).separate()?;
        }
        Ok(parallel)
    }

    /// Gives every rank the buffers of rank 0, which are not sharded.
    #[track_caller]
    pub fn broadcast_buffers(&self) -> Result<()> {
        broadcast_buffers(&self.gatherer.world, &self.buffers)
    }

    /// This rank's slices of the gradients of the mean loss over all ranks' samples, given this rank's `loss`, which is
    /// the mean over its own `samples`. A rank that has none gives 0, but must still compute a loss with the module.
    #[track_caller]
    pub fn backward(&self, loss: &Tensor, samples: usize) -> Result<Gradients> {
        let mut gradients = Gradients::new();
        self.backward_into(loss, samples, &mut gradients)?;
        Ok(gradients)
    }

    /// [`backward`](Self::backward) that adds to `gradients`. To accumulate several batches, call it for each.
    ///
    /// The earlier batches may instead use `loss.backward_into`, and `samples` then counts them too. That sends less,
    /// but holds the whole gradients meanwhile.
    #[track_caller]
    pub fn backward_into(&self, loss: &Tensor, samples: usize, gradients: &mut Gradients) -> Result<()> {
        let world = &self.gatherer.world;
        let trained: Vec<_> = self.params.iter().filter(|(_, param)| !param.is_frozen()).cloned().collect();
        let wholes = values(&trained)?;
        let share = share_of_samples(world, BACKWARD, &listing(&trained, &wholes), samples)?;
        let pass = ReportingPass::new(BACKWARD, loss, share, &wholes)?;

        // The slices of earlier calls are means over all ranks already.
        let slices: Vec<Option<Param>> = trained.iter().map(|(_, param)| param.slice()).collect();
        let earlier: Vec<_> = slices.iter().map(|slice| gradients.remove(slice.as_ref()?)).collect();
        gradients.values_mut().try_for_each(|grad| grad.mul_(share))?;

        let mut scatter = Scatter::new(&self.gatherer, &trained, earlier);
        let mut send = |index: usize, gradients: &mut Gradients| {
            let grad = slices[index].as_ref().and_then(|_| gradients.remove(&wholes[index]));
            grad.map_or(Ok(()), |grad| scatter.push(index, &grad))
        };
        let outcome = pass.run(gradients, &mut send);
        self.gatherer.release();
        outcome?;
        (0..wholes.len()).try_for_each(|index| send(index, gradients))?;

        for ((slice, whole), grad) in slices.iter().zip(&wholes).zip(scatter.finish()?) {
            match (slice, grad) {
                (Some(slice), Some(grad)) => gradients.insert(slice, grad)?,
                (None, _) if let Some(own) = gradients.remove(whole) => {
                    gradients.insert(whole, world.apply(BACKWARD, Map::AllReduce(ReduceOp::Sum), &own, false)?)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Makes the parameters whole again on every rank, so that one rank can use the module alone. All must call it.
    #[track_caller]
    pub fn unshard(self) -> Result<()> {
        self.params.iter().try_for_each(|(_, param)| param.unshard())?;
        self.gatherer.release();
        Ok(())
    }
}

impl fmt::Debug for FullySharded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FullySharded").field("world", &self.gatherer.world).finish_non_exhaustive()
    }
}
