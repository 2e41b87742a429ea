//! Which samples make up each batch of an epoch.

use std::ops::Range;

use tapegrad_tensor::seam::Finally;
use tapegrad_tensor::{Generator, Result, Tensor};

use super::LoaderOptions;

/// The rest of one epoch. All ranks walk one order of the samples in steps, and each takes its slice of a step.
pub(super) struct Order {
    /// The seed of the epoch's shuffle, from which each sample's is derived.
    generator: Generator,
    shuffled: Option<Vec<i64>>,
    pub(super) steps: Steps,
}

impl Order {
    pub(super) fn new(steps: Steps, seed: u64, epoch: usize, shuffled_len: Option<usize>) -> Result<Self> {
        let generator = Generator::new(seed).derive(epoch as u64);
        let shuffle = |len| Tensor::randperm_with(len, |o| o.generator(&generator))?.to_vec();
        Ok(Self { shuffled: shuffled_len.map(shuffle).transpose()?, generator, steps })
    }

    /// Calls `get` on this rank's samples of a step, each under its own stream as the thread's default generator.
    pub(super) fn gather<T>(&self, step: usize, get: impl Fn(usize, &Generator) -> Result<T>) -> Result<Vec<T>> {
        let current = Generator::current();
        let saved = current.state();
        let _restore = Finally::new(|| current.set_state(saved));
        let get_one = |position: usize| {
            let index = self.shuffled.as_ref().map_or(position, |order| order[position] as usize);
            current.set_state(self.generator.derive(index as u64).state());
            get(index, &current).map_err(|error| error.within(format_args!("sample {index}")))
        };
        self.steps.share(step).map(get_one).collect()
    }
}

/// Positions in an epoch's order, cut into steps.
#[derive(Clone, Copy)]
pub(super) struct Steps {
    pub(super) count: usize,
    start: usize,
    end: usize,
    size: usize,
    rank: usize,
    ranks: usize,
}

impl Steps {
    pub(super) fn new(positions: Range<usize>, batch_size: usize, options: &LoaderOptions) -> Self {
        let ranks = options.world_size;
        let size = batch_size.saturating_mul(options.world_size);
        let full_steps = positions.len() / size;
        let remainder = positions.len() % size;
        // A remainder too small to give each rank a sample joins the step before it.
        let count = full_steps + usize::from(!options.drop_last && remainder >= ranks);
        let dropped = if options.drop_last { remainder } else { 0 };
        Self { count, start: positions.start, end: positions.end - dropped, size, rank: options.rank, ranks }
    }

    /// The positions that all ranks together take in a step.
    pub(super) fn span(&self, step: usize) -> Range<usize> {
        let start = self.start + step * self.size;
        start..if step + 1 == self.count { self.end } else { start + self.size }
    }

    fn share(&self, step: usize) -> Range<usize> {
        let span = self.span(step);
        let bound = |rank: usize| span.start + span.len() / self.ranks * rank + rank.min(span.len() % self.ranks);
        bound(self.rank)..bound(self.rank + 1)
    }
}
