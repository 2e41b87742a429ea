//! One model on every rank, trained on the ranks' shares of each batch.

use std::fmt::Write;

use tapegrad_autograd::{Autograd, Buffer, Gradients, Param, ReportingPass};
use tapegrad_nn::Module;
use tapegrad_tensor::{AsTensor, ErrorKind, Result, Tensor, ensure, options};

use super::buckets::{self, BUCKET_BYTES};
use super::exchange::{Exchange, OP};
use super::world::describe;
use super::{Generators, World};

options! {
    /// The options of [`DataParallel::new_with`].
    DataParallelOptions {
        /// How many bytes of gradients are collected before they are sent. Smaller buckets start sooner, and larger
        /// ones make fewer messages.
        bucket_bytes: usize = BUCKET_BYTES,
    }
}

/// Keeps the ranks' copies of a module equal, by giving all the same gradients. The module itself is used as before.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_optim::*, tapegrad_tensor::*, tapegrad_train::distributed::*};
/// let world = World::init()?;
/// let net = nn::Linear::new(4, 1)?;
/// let parallel = DataParallel::new(&world, &net)?;
/// let mut optimizer = SGD::new(net.parameters(), 0.1)?;
/// let x = Tensor::randn([8, 4])?;
/// let loss = net.forward(&x)?.mse_loss(1.0)?;
/// optimizer.step(&parallel.backward(&loss, x.size(0)?)?)?;
/// # Ok::<(), Error>(())
/// ```
#[doc(alias("DistributedDataParallel", "DDP"))]
#[derive(Clone, Debug)]
pub struct DataParallel {
    world: World,
    params: Vec<(String, Param)>,
    buffers: Vec<(String, Buffer)>,
    options: DataParallelOptions,
}

impl DataParallel {
    /// Gives every rank the parameters and buffers of rank 0. Ranks whose modules differ in a name, a shape, a dtype
    /// or what is frozen get an error.
    ///
    /// Rank 0 keeps its default generator, and each other rank's becomes a stream of its own that follows from it.
    #[track_caller]
    pub fn new(world: &World, module: &dyn Module) -> Result<Self> {
        Self::new_with(world, module, |o| o)
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        world: &World,
        module: &dyn Module,
        options: impl FnOnce(DataParallelOptions) -> DataParallelOptions,
    ) -> Result<Self> {
        let params = module.named_parameters();
        let buffers = module.named_buffers();
        let options = options(Default::default());
        let is_whole = params.iter().all(|(_, param)| param.placement().is_none());
        ensure!(is_whole, Argument, "DataParallel::new", "the module is sharded, and has its `FullySharded` instead");
        let parallel = Self { world: world.clone(), params, buffers, options };
        if world.size() > 1 {
            parallel.make_equal()?;
        }
        Ok(parallel)
    }

    #[track_caller]
    fn make_equal(&self) -> Result<()> {
        let op = "DataParallel::new";
        let params = agree_on_module(&self.world, op, &self.params, &self.buffers)?;
        self.world.broadcast_all(op, params, 0, |index, value| self.params[index].1.update(|own| own.copy_(value)))?;
        self.broadcast_buffers()?;
        Generators(self.world.clone()).separate()
    }

    /// Gives every rank the buffers of rank 0. Running statistics follow each rank's own samples, so call it before
    /// several ranks evaluate the model.
    #[track_caller]
    pub fn broadcast_buffers(&self) -> Result<()> {
        broadcast_buffers(&self.world, &self.buffers)
    }

    /// The gradients of the mean loss over all ranks' samples, given this rank's `loss`, which is the mean over its own
    /// `samples`. A rank that has none gives 0, and its loss is not looked at.
    ///
    /// A rank need not use every parameter. One that no rank has used gets no gradient, and a sparse gradient stays
    /// sparse. The gradients of tensors outside the module are not exchanged.
    #[track_caller]
    pub fn backward(&self, loss: &Tensor, samples: usize) -> Result<Gradients> {
        let mut gradients = Gradients::new();
        self.backward_into(loss, samples, &mut gradients)?;
        Ok(gradients)
    }

    /// Ends an accumulation: adds the gradients of `loss` to `gradients`, and averages the totals over the ranks as
    /// [`backward`](Self::backward) does. The earlier batches use `loss.backward_into`, which exchanges nothing.
    /// `samples` counts all of this rank's batches.
    #[doc(alias("no_sync"))]
    #[track_caller]
    pub fn backward_into(&self, loss: &Tensor, samples: usize, gradients: &mut Gradients) -> Result<()> {
        if self.world.size() == 1 && samples > 0 {
            return loss.backward_into(gradients);
        }
        // Modules tend to be declared in the order of their use, so the last parameters' gradients come first.
        let trained: Vec<_> = self.params.iter().rev().filter(|(_, param)| !param.is_frozen()).cloned().collect();
        let params = values(&trained)?;
        let share = share_of_samples(&self.world, OP, &listing(&trained, &params), samples)?;
        let caller = std::panic::Location::caller();
        let pass = if samples > 0 { Some(ReportingPass::new(OP, loss, share, &params)?) } else { None };
        if pass.is_none() {
            *gradients = Gradients::new();
        }
        gradients.values_mut().try_for_each(|earlier| earlier.mul_(share))?;
        let buckets = buckets::plan(&params, self.options.bucket_bytes);
        Exchange { world: &self.world, params: &params, buckets }
            .run(gradients, |gradients, report| pass.map_or(Ok(()), |pass| pass.run(gradients, report)))
            .map_err(|error| if error.kind() == ErrorKind::Distributed { error.blame(OP, caller) } else { error })
    }
}

/// Checks that all ranks have the same module, and gives the values of its parameters.
#[track_caller]
pub(super) fn agree_on_module(
    world: &World,
    op: &'static str,
    params: &[(String, Param)],
    buffers: &[(String, Buffer)],
) -> Result<Vec<Tensor>> {
    let param_values = values(params)?;
    let module = listing(params, &param_values) + &listing(buffers, &values(buffers)?);
    world.meet(op, &format!("a module{module}"), 0)?;
    Ok(param_values)
}

/// Gives every rank the buffers of rank 0.
#[track_caller]
pub(super) fn broadcast_buffers(world: &World, buffers: &[(String, Buffer)]) -> Result<()> {
    let take = |index: usize, value| buffers[index].1.update(|own| own.copy_(value));
    world.broadcast_all("broadcast_buffers", values(buffers)?, 0, take)
}

/// This rank's share of all ranks' `samples`, once they agree on the `listing` of their parameters. Weighing the loss
/// by it, and not the gradients, saves a pass over them.
#[track_caller]
pub(super) fn share_of_samples(world: &World, op: &'static str, listing: &str, samples: usize) -> Result<f64> {
    let total: u64 = world.meet(op, &format!("the parameters{listing}"), samples as u64)?.iter().sum();
    ensure!(total > 0, Argument, op, "no rank has a sample");
    Ok(samples as f64 / total as f64)
}

pub(super) fn values(named: &[(String, impl AsTensor)]) -> Result<Vec<Tensor>> {
    named.iter().map(|(_, member)| member.to_tensor()).collect()
}

/// A line for each tensor.
pub(super) fn listing<T>(named: &[(String, T)], values: &[Tensor]) -> String {
    let mut text = String::new();
    for ((name, _), value) in named.iter().zip(values) {
        _ = write!(text, "\n`{name}` as {} {}", if value.is_tracked() { "trained" } else { "fixed" }, describe(value));
    }
    text
}
