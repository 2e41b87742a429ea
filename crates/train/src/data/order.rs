//! Which samples make up each batch of an epoch.

use std::ops::Range;
use std::sync::Arc;

use tapegrad_tensor::seam::Finally;
use tapegrad_tensor::{Generator, Result, ensure};

use super::samplers::permutation;
use super::{BatchSampler, Collate, LoaderOptions, Sampler};

/// Where a loader's order comes from.
pub(super) enum Sampling {
    /// Every sample once, in batches of this size.
    Whole(usize),
    /// A sampler's samples, in batches of this size.
    Samples(Arc<dyn Sampler>, usize),
    Batches(Arc<dyn BatchSampler>),
}

/// The rest of one epoch. All ranks walk one order of the samples in steps, and each takes its slice of a step.
pub(super) struct Order {
    /// The seed of the epoch, from which each sample's is derived.
    generator: Generator,
    /// The sample at each position, unless that is the position itself.
    indices: Option<Vec<usize>>,
    /// Whether a sample can come twice. Its seed then follows from its position, so that it is augmented anew.
    may_repeat: bool,
    pub(super) steps: Steps,
    /// The number of positions in the whole epoch.
    pub(super) len: usize,
}

impl Order {
    /// The order of an epoch with this `generator` over `len` samples, from the position `start` on.
    pub(super) fn new(
        sampling: &Sampling,
        len: usize,
        generator: Generator,
        start: usize,
        options: &LoaderOptions,
    ) -> Result<Self> {
        let (indices, steps) = match sampling {
            Sampling::Whole(batch_size) => {
                let shuffled = options.shuffle.then(|| permutation(len, &generator)).transpose()?;
                (shuffled, Steps::even(start..len, *batch_size, options))
            }
            Sampling::Samples(sampler, batch_size) => {
                let indices = with_default(&generator, |generator| sampler.indices(generator))?;
                let steps = Steps::even(start.min(indices.len())..indices.len(), *batch_size, options);
                (Some(indices), steps)
            }
            Sampling::Batches(sampler) => {
                let batches = with_default(&generator, |generator| sampler.batches(generator))?;
                ensure!(batches.iter().all(|batch| !batch.is_empty()), Argument, "", "the sampler gave an empty batch");
                (Some(batches.concat()), Steps::of_batches(&batches, start, options))
            }
        };
        let len = indices.as_ref().map_or(len, Vec::len);
        let ranks = options.world_size;
        ensure!(len == 0 || len >= ranks, Argument, "", "{len} samples cannot be split over {ranks} ranks");
        Ok(Self { generator, indices, may_repeat: !matches!(sampling, Sampling::Whole(_)), steps, len })
    }

    /// This rank's batch of a step. It calls `get` on each sample under that one's own default generator.
    pub(super) fn batch<T: Collate>(
        &self,
        step: usize,
        get: impl Fn(usize, &Generator) -> Result<T>,
    ) -> Result<T::Batch> {
        let get_one = |position: usize| {
            let index = self.indices.as_ref().map_or(position, |indices| indices[position]);
            let own = self.generator.derive(if self.may_repeat { position } else { index } as u64);
            with_default(&own, |own| get(index, own)).map_err(|error| error.within(format_args!("sample {index}")))
        };
        let share = self.steps.get(step).share;
        collate(share.clone().map(get_one).collect::<Result<_>>()?, &self.generator, share.start)
    }
}

/// Joins the samples from position `start` of an `epoch` on. Whatever that draws, as masking or mixing does, follows
/// from those two alone, and so is the same on any worker and in a resumed run.
pub(super) fn collate<T: Collate>(samples: Vec<T>, epoch: &Generator, start: usize) -> Result<T::Batch> {
    /// No position is this high, so the batches share their seeds with no sample.
    const BATCHES: u64 = u64::MAX / 4;

    with_default(&epoch.derive(BATCHES).derive(start as u64), |_| T::collate(samples))
}

/// Runs `body` with the stream of `generator` as that of the thread's default generator, which `body` is given.
pub(super) fn with_default<R>(generator: &Generator, body: impl FnOnce(&Generator) -> R) -> R {
    let current = Generator::current();
    let saved = current.state();
    let _restore = Finally::new(|| current.set_state(saved));
    current.set_state(generator.state());
    body(&current)
}

/// Positions in an epoch's order.
#[derive(Clone)]
pub(super) struct Step {
    /// Those that all ranks together take.
    pub(super) span: Range<usize>,
    /// Those of this rank.
    pub(super) share: Range<usize>,
}

impl Step {
    /// The step in which `ranks` ranks take equal shares of `span`, as `rank` sees it.
    fn shared(span: Range<usize>, rank: usize, ranks: usize) -> Self {
        let bound = |rank: usize| span.start + span.len() / ranks * rank + rank.min(span.len() % ranks);
        Self { share: bound(rank)..bound(rank + 1), span }
    }
}

/// The `rest` of an epoch, from early enough for each rank to get a sample. A run that resumes on more ranks may have
/// too few left, and then repeats some sooner than lose any.
fn enough_for(ranks: usize, rest: Range<usize>) -> Range<usize> {
    if rest.is_empty() { rest } else { rest.start.min(rest.end.saturating_sub(ranks))..rest.end }
}

/// Positions in an epoch's order, cut into steps.
pub(super) enum Steps {
    /// All but the last have one size. They are not listed, since there can be billions.
    Even {
        positions: Range<usize>,
        count: usize,
        size: usize,
        rank: usize,
        ranks: usize,
    },
    Listed(Vec<Step>),
}

impl Steps {
    pub(super) fn even(positions: Range<usize>, batch_size: usize, options: &LoaderOptions) -> Self {
        let ranks = options.world_size;
        let positions = if options.drop_last { positions } else { enough_for(ranks, positions) };
        let size = batch_size.saturating_mul(ranks);
        let remainder = positions.len() % size;
        // A remainder too small to give each rank a sample joins the step before it.
        let count = positions.len() / size + usize::from(!options.drop_last && remainder >= ranks);
        let dropped = if options.drop_last { remainder } else { 0 };
        Self::Even { positions: positions.start..positions.end - dropped, count, size, rank: options.rank, ranks }
    }

    /// Each rank takes a whole batch per step. If too few are left for that, their samples are shared out evenly.
    fn of_batches(batches: &[Vec<usize>], start: usize, options: &LoaderOptions) -> Self {
        let LoaderOptions { rank, world_size: ranks, drop_last, .. } = *options;
        let mut remaining = Vec::new();
        let mut end = 0;
        for batch in batches {
            let first = end.max(start);
            end += batch.len();
            remaining.extend((first < end).then_some(first..end));
        }
        let full = remaining.chunks_exact(ranks);
        let rest = full.remainder().first().map(|first| first.start..end).filter(|_| !drop_last);
        let mut steps: Vec<_> =
            full.map(|own| Step { span: own[0].start..own[ranks - 1].end, share: own[rank].clone() }).collect();
        match rest {
            Some(rest) if rest.len() >= ranks => steps.push(Step::shared(rest, rank, ranks)),
            Some(rest) => {
                let start = steps.pop().map_or(enough_for(ranks, rest).start, |last| last.span.start);
                steps.push(Step::shared(start..end, rank, ranks));
            }
            None => {}
        }
        Self::Listed(steps)
    }

    pub(super) fn count(&self) -> usize {
        match self {
            Self::Even { count, .. } => *count,
            Self::Listed(steps) => steps.len(),
        }
    }

    pub(super) fn get(&self, step: usize) -> Step {
        match self {
            Self::Even { positions, count, size, rank, ranks } => {
                let start = positions.start + step * size;
                Step::shared(start..if step + 1 == *count { positions.end } else { start + size }, *rank, *ranks)
            }
            Self::Listed(steps) => steps[step].clone(),
        }
    }
}
