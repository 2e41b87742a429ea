//! The training loop, which runs alone or as one of several ranks.

use std::path::Path;
use std::time::Instant;

use tapegrad::distributed::{DataParallel, FullySharded, World};
use tapegrad::prelude::*;
use tapegrad::{Checkpoint, Error, ErrorKind, SummaryWriter, io};
use tapegrad_examples::{CHECKPOINT, Fingerprint, Interrupt, Plot, progress, save_plots};

use crate::Arguments;
use crate::model::Gpt;

const PEAK_LR: f64 = 5e-3;

enum Parallel {
    Replicated(DataParallel),
    Sharded(FullySharded),
}

/// Everything that changes as training goes on.
pub(crate) struct Run<'a> {
    arguments: &'a Arguments,
    world: &'a World,
    model: &'a Gpt,
    /// That of the text's tokens.
    fingerprint: Fingerprint,
    parallel: Parallel,
    /// The parameters that are not frozen.
    trained: Vec<Param>,
    optimizer: Box<dyn Optimizer>,
    scaler: optim::GradScaler,
    /// Each step's mean loss over all ranks.
    losses: Vec<f64>,
}

impl<'a> Run<'a> {
    pub(crate) fn new(
        arguments: &'a Arguments,
        world: &'a World,
        model: &'a Gpt,
        fingerprint: Fingerprint,
    ) -> Result<Self> {
        let parallel = match arguments.shard_parameters {
            false => Parallel::Replicated(DataParallel::new(world, model)?),
            true => Parallel::Sharded(FullySharded::new(world, model)?),
        };
        let trained: Vec<Param> = model.parameters().into_iter().filter(|param| !param.is_frozen()).collect();
        let optimizer = arguments.scaling.optimizer(world, optim::AdamW::new(&trained, PEAK_LR)?)?;
        let scaler = arguments.scaling.scaler()?;
        Ok(Self { arguments, world, model, fingerprint, parallel, trained, optimizer, scaler, losses: Vec::new() })
    }

    /// Trains until there have been `steps` steps, and saves the result. It is false if Ctrl-C came first.
    pub(crate) fn train(&mut self, windows: &Tensor, steps: usize, out: &Path) -> Result<bool> {
        let path = out.join(CHECKPOINT);
        let interrupt = Interrupt::listen()?;
        let is_first = self.world.rank() == 0;
        if self.arguments.resume && path.exists() {
            self.fingerprint.check(&path, "--text")?;
            self.checkpoint().load(&path)?;
        }
        let warmup = steps.div_ceil(10);
        let schedule = optim::Schedule::linear(PEAK_LR / 10.0, PEAK_LR, warmup)?
            .then(warmup, optim::Schedule::cosine(PEAK_LR, steps, 0.0)?);

        let remaining = self.losses.len()..steps;
        let start = Instant::now();
        let log = is_first.then(|| SummaryWriter::new_with(out, |o| o.purge_step(remaining.start))).transpose()?;
        let bar = progress("training", steps).with_position(remaining.start as u64);
        for step in remaining.clone() {
            self.optimizer.follow(&schedule, step)?;
            let loss = self.step(&self.batch(windows, step)?)?;
            self.losses.push(loss);
            log.iter().try_for_each(|log| log.add_scalar("loss/training", loss, step))?;
            bar.set_message(format!("loss {loss:.3}"));
            bar.inc(1);
            let is_stopped = interrupt.is_raised_in(self.world)?;
            if is_stopped || (step + 1) % self.arguments.save_every == 0 || step + 1 == steps {
                self.checkpoint().save(&path)?;
            }
            if is_stopped {
                bar.finish_and_clear();
                if is_first {
                    eprintln!("stopped and saved {}; add --resume to go on", path.display());
                }
                return Ok(false);
            }
        }
        bar.finish_and_clear();
        // From here on, the first rank uses the model alone.
        if let Parallel::Sharded(parallel) = &self.parallel {
            parallel.clone().unshard()?;
        }
        if is_first {
            println!("trained {} steps in {:.2} s", remaining.len(), start.elapsed().as_secs_f64());
            io::save(out.join("weights.safetensors"), &self.model.parameter_tree()?)?;
            let points = (0..).map(f64::from).zip(self.losses.iter().copied());
            save_plots(out.join("loss.svg"), &[Plot::new("Loss", "step").line("training", points)])?;
            println!("wrote weights.safetensors and loss.svg in {}", out.display());
        }
        Ok(true)
    }

    /// This rank's share of a step's windows. They follow from the seed and the step, whatever the number of ranks.
    fn batch(&self, windows: &Tensor, step: usize) -> Result<Tensor> {
        let Arguments { batch_size, pretrained, setup, .. } = self.arguments;
        let (size, ranks) =
            (batch_size.map_or(if pretrained.is_some() { 2 } else { 16 }, usize::from), self.world.size());
        if size < ranks {
            let cause = format!("{ranks} ranks cannot share {size} windows; raise --batch-size");
            return Err(Error::new(ErrorKind::Argument, "", cause));
        }
        let generator = Generator::new(setup.seed).derive(step as u64);
        let picks = Tensor::randint_with(0, windows.size(0)?, size, |o| o.generator(generator))?;
        let [start, end] = [0, 1].map(|next| (self.world.rank() + next) * size / ranks);
        windows.index_select(0, picks.slice(0, start..end)?.to(windows.device())?)
    }

    /// Learns from all ranks' batches, and returns their mean loss.
    fn step(&mut self, batch: &Tensor) -> Result<f64> {
        let samples = batch.size(0)?;
        let loss = compile(|| {
            let loss = autocast(self.arguments.scaling.dtype, || self.model.loss(batch))?;
            let scaled = self.scaler.scale(&loss)?;
            let gradients = match &self.parallel {
                Parallel::Replicated(parallel) => parallel.backward(&scaled, samples)?,
                Parallel::Sharded(parallel) => parallel.backward(&scaled, samples)?,
            };
            let clip = |gradients: &mut Gradients| optim::clip_grad_norm(gradients, &self.trained, 1.0).map(drop);
            self.scaler.queue_step(&mut *self.optimizer, gradients, clip)?;
            Ok(loss)
        })?;
        let sums = self.world.all_reduce(Tensor::new([loss.item::<f64>()?, 1.0])?.mul(samples)?)?.to_vec::<f64>()?;
        Ok(sums[0] / sums[1])
    }

    fn checkpoint(&mut self) -> Checkpoint<'_> {
        self.fingerprint
            .add_to(Checkpoint::new())
            .world(self.world)
            .module("model", &self.trained)
            .optimizer("optimizer", &mut *self.optimizer)
            .state("scaler", &mut self.scaler)
            .state("losses", &mut self.losses)
    }
}
