//! The backward pass: the entries that the outputs reach, newest first.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::sync::Arc;

use smallvec::SmallVec;
use tapegrad_tensor::seam::{AutocastPause, add_rows};
use tapegrad_tensor::{Error, Result, SparseTensor, Tensor, bail};

use super::entry::Entry;
use super::recipe::Recomputed;
use super::rule::{BackwardFn, Step};
use super::{Gradient, Kept, Key, Link, Recorded};
use crate::debug::check_for_nan;
use crate::mode;

/// The tensors whose gradients are asked for. Only what leads to them is computed.
pub(crate) struct Targets {
    /// Whether every leaf is one.
    leaves: bool,
    /// In ascending order.
    named: Vec<Key>,
}

impl Targets {
    /// These tensors alone.
    pub(crate) fn named(mut named: Vec<Key>) -> Self {
        named.sort_unstable();
        Self { leaves: false, named }
    }

    /// Every leaf.
    pub(crate) fn leaves() -> Self {
        Self { leaves: true, named: Vec::new() }
    }

    pub(crate) fn and_leaves(self) -> Self {
        Self { leaves: true, ..self }
    }
}

/// One backward pass.
pub(crate) struct Replay {
    /// Which tape it is.
    pub(crate) level: usize,
    pub(crate) targets: Targets,
    /// Whether closures stay for another pass.
    pub(crate) retain: bool,
    /// Whether the pass is itself recorded.
    pub(crate) record: bool,
}

/// An entry that the pass reaches.
struct Visit {
    entry: Arc<Entry>,
    /// The entry's number, at hand for searching.
    number: u64,
    /// Whether a target is this entry or lies behind it.
    needed: bool,
    /// How many links to it have yet to be replayed.
    pending_links: usize,
    /// The total so far for each output.
    grads: SmallVec<[Option<Tensor>; 1]>,
    /// The sparse share of a leaf's total.
    rows: Option<Box<SparseTensor>>,
}

/// The lists that each step of a pass fills anew, which are kept to save allocating them.
#[derive(Default)]
struct Scratch {
    /// For each input whose gradient is needed, the position of its visit.
    positions: SmallVec<[Option<usize>; 4]>,
    /// What the closures gave, and for which input.
    input_grads: Vec<(usize, Gradient)>,
    recomputed: Recomputed,
}

/// The entries that a pass allocates for at once. It saves a small model's step from growing its lists several times,
/// while a longer tape hardly notices that growth.
const INITIAL_CAPACITY: usize = 32;

/// One arrival at an entry. The newest entry is the greatest.
struct Reached<'a> {
    entry: &'a Arc<Entry>,
    /// 1 if it came by a link, and 0 for a seed.
    links: usize,
}

impl Ord for Reached<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.entry.number.cmp(&other.entry.number)
    }
}

impl PartialOrd for Reached<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Reached<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Reached<'_> {}

/// The visits that are still to come, newest first.
struct Visits(std::vec::IntoIter<Visit>);

impl Visits {
    #[inline]
    fn position(&self, link: &Link) -> Option<usize> {
        let number = link.entry.number;
        match self.0.as_slice() {
            // Most ops take the result of the op before them.
            [newest, ..] if newest.number == number => Some(0),
            visits => visits.binary_search_by(|visit| number.cmp(&visit.number)).ok(),
        }
    }

    #[inline]
    fn needed(&self, source: &Option<Link>) -> Option<usize> {
        self.position(source.as_ref()?).filter(|&position| self.0.as_slice()[position].needed)
    }

    #[inline]
    fn at(&mut self, position: usize) -> &mut Visit {
        &mut self.0.as_mut_slice()[position]
    }
}

impl Visit {
    #[inline]
    fn has_gradient(&self) -> bool {
        !self.grads.is_empty() || self.rows.is_some()
    }

    #[inline]
    fn add(&mut self, output: usize, gradient: Gradient) -> Result<()> {
        if let Gradient::Sparse(rows) = &gradient
            && self.entry.is_leaf()
        {
            self.rows = Some(Box::new(add_rows(self.rows.as_deref(), rows)?));
            return Ok(());
        }
        while self.grads.len() <= output {
            self.grads.push(None);
        }
        let total = &mut self.grads[output];
        *total = Some(gradient.add_to(total.take())?);
        Ok(())
    }
}

impl Replay {
    /// Propagates `seeds` back, and calls `finish` with each target's gradient as soon as it is complete.
    pub(crate) fn run(
        &self,
        seeds: Vec<(Link, Tensor)>,
        finish: &mut dyn FnMut(Key, Gradient) -> Result<()>,
    ) -> Result<()> {
        // Rules compute in the dtypes of the forward pass.
        let _pause = AutocastPause::start();
        // What was kept is off this tape unless the pass is recorded, but a closure may reach for a `Param`.
        let ambient = if self.level == 0 { self.record } else { mode::is_grad_enabled() };
        mode::with_ambient_tape(ambient, || {
            let mut visits = self.plan(&seeds);
            let mut scratch = Scratch::default();
            for (link, seed) in seeds {
                if let Some(position) = visits.position(&link) {
                    visits.at(position).add(link.output, seed.into())?;
                }
            }
            while let Some(mut visit) = visits.0.next() {
                if visit.has_gradient() && self.is_target(&visit.entry, None) {
                    self.report(&mut visit, finish)?;
                }
                if visit.needed && !visit.entry.is_leaf() {
                    self.step(&mut visit, &mut visits, &mut scratch, finish)
                        .map_err(|error| blame(error, &visit.entry))?;
                }
            }
            Ok(())
        })
    }

    /// Whether this output of `entry` is a target, or with `None`, whether any is.
    #[inline]
    fn is_target(&self, entry: &Entry, output: Option<usize>) -> bool {
        let Targets { leaves, named } = &self.targets;
        let first = (entry.number, output.unwrap_or(0));
        let last = (entry.number, output.unwrap_or(usize::MAX));
        (*leaves && entry.is_leaf())
            || named.get(named.partition_point(|&key| key < first)).is_some_and(|&key| key <= last)
    }

    /// Finds the entries that the seeds reach, and counts the links to each.
    fn plan(&self, seeds: &[(Link, Tensor)]) -> Visits {
        // Nothing older than the oldest target can lead to one.
        let named = self.targets.named.iter().map(|key| key.0);
        let oldest = if self.targets.leaves { 0 } else { named.min().unwrap_or(u64::MAX) };
        let mut frontier = BinaryHeap::with_capacity(INITIAL_CAPACITY);
        frontier.extend(seeds.iter().map(|(link, _)| Reached { entry: &link.entry, links: 0 }));
        let mut visits = Vec::<Visit>::with_capacity(INITIAL_CAPACITY);
        while let Some(Reached { entry, links }) = frontier.pop().filter(|next| next.entry.number >= oldest) {
            if let Some(visit) = visits.last_mut().filter(|visit| visit.number == entry.number) {
                visit.pending_links += links;
                continue;
            }
            entry.sources.iter().flatten().for_each(|link| frontier.push(Reached { entry: &link.entry, links: 1 }));
            visits.push(Visit {
                entry: Arc::clone(entry),
                number: entry.number,
                needed: self.targets.leaves,
                pending_links: links,
                grads: SmallVec::new(),
                rows: None,
            });
        }
        let mut visits = Visits(visits.into_iter());
        // If every leaf is a target then every entry is needed, since each has some leaf behind it.
        if !self.targets.leaves {
            self.mark_needed(&mut visits);
        }
        visits
    }

    /// Marks the visits that lead to a target. Sources are older than their users, so one sweep is enough.
    fn mark_needed(&self, visits: &mut Visits) {
        for position in (0..visits.0.len()).rev() {
            let entry = &visits.0.as_slice()[position].entry;
            let needed = self.is_target(entry, None) || entry.sources.iter().any(|link| visits.needed(link).is_some());
            visits.at(position).needed = needed;
        }
    }

    /// Hands over those of a finished visit's gradients that are targets. A leaf must be a target.
    fn report(&self, visit: &mut Visit, finish: &mut dyn FnMut(Key, Gradient) -> Result<()>) -> Result<()> {
        let entry = &visit.entry;
        if entry.is_leaf() {
            let total = match (visit.rows.take(), visit.grads.pop().flatten()) {
                (None, None) => return Ok(()),
                (None, Some(dense)) => dense.into(),
                (Some(rows), None) => Gradient::Sparse(rows),
                (Some(rows), dense) => Gradient::Sparse(rows).add_to(dense)?.into(),
            };
            return finish((entry.number, 0), total);
        }
        for (output, grad) in visit.grads.iter().enumerate().filter(|&(i, _)| self.is_target(entry, Some(i))) {
            if let Some(grad) = grad {
                finish((entry.number, output), grad.clone().into())?;
            }
        }
        Ok(())
    }

    /// Replays one entry, and adds what it gives to its sources.
    fn step(
        &self,
        visit: &mut Visit,
        visits: &mut Visits,
        Scratch { positions, input_grads, recomputed }: &mut Scratch,
        finish: &mut dyn FnMut(Key, Gradient) -> Result<()>,
    ) -> Result<()> {
        let Visit { entry, grads, .. } = visit;
        let sources = &entry.sources[..];
        let grads = &mut grads[..];
        recomputed.forget_after(entry.number);
        positions.clear();
        for source in sources {
            positions.push(visits.needed(source));
        }
        if grads.iter().any(Option::is_some) && positions.iter().any(Option::is_some) {
            let step = Step { grads, is_last: false, wanted: positions, input_grads };
            entry.with_backward_fns(!self.retain, |backward_fns| {
                self.run_closures(entry, backward_fns, step, recomputed)
            })?;
            // Whatever the closures left would keep its buffer from being added to in place.
            grads.fill(None);
            for (index, gradient) in input_grads.drain(..) {
                if let (Some(position), Some(link)) = (positions[index], &sources[index]) {
                    check_for_nan("a gradient", gradient.values())?;
                    visits.at(position).add(link.output, gradient)?;
                }
            }
        }
        for &source in positions.iter().flatten() {
            let source = visits.at(source);
            source.pending_links -= 1;
            if source.pending_links == 0 && source.entry.is_leaf() {
                self.report(source, finish)?;
            }
        }
        Ok(())
    }

    fn run_closures(
        &self,
        entry: &Arc<Entry>,
        backward_fns: Option<&[BackwardFn]>,
        mut step: Step<'_>,
        recomputed: &mut Recomputed,
    ) -> Result<()> {
        let Some(backward_fns) = backward_fns else {
            bail!(Autograd, "backward", "an earlier pass has released this tape; give that one `retain_graph(true)`");
        };
        let has_rule =
            |index| backward_fns.iter().any(|backward_fn| backward_fn.for_input.is_none_or(|input| input == index));
        if let Some(index) = (0..step.wanted.len()).find(|&index| step.wants(index) && !has_rule(index)) {
            bail!(Autograd, entry.name, "it has no derivative with respect to input {index}");
        }

        let wanted = step.wanted;
        let mut remaining = backward_fns
            .iter()
            .filter(|backward_fn| backward_fn.for_input.is_none_or(|index| wanted[index].is_some()))
            .peekable();
        while let Some(backward_fn) = remaining.next() {
            step.is_last = remaining.peek().is_none();
            if self.record || !backward_fn.saved.is_empty() {
                (backward_fn.closure)(&mut step, &self.restored(entry, backward_fn, recomputed)?)?;
            } else {
                (backward_fn.closure)(&mut step, &backward_fn.kept)?;
            }
        }
        Ok(())
    }

    /// The tensors that a closure kept or can compute again. If the pass is recorded, each is where it was on the tape.
    fn restored(
        &self,
        entry: &Arc<Entry>,
        backward_fn: &BackwardFn,
        recomputed: &mut Recomputed,
    ) -> Result<Vec<Tensor>> {
        let mut kept = backward_fn.kept.to_vec();
        for saved in &backward_fn.saved {
            kept.push(recomputed.restore(saved)?);
        }
        if !self.record {
            return Ok(kept);
        }
        for (tensor, &name) in kept.iter_mut().zip(&backward_fn.names) {
            let link = match name {
                Kept::In(index) => entry.sources[index].clone(),
                Kept::Out(output) => tensor.dtype().is_inexact().then(|| Link { entry: Arc::clone(entry), output }),
            };
            if let Some(link) = link {
                Recorded::attach(tensor, link, self.level);
            }
        }
        Ok(kept)
    }
}

/// Points an error of the backward pass at the forward call.
fn blame(error: Error, entry: &Entry) -> Error {
    error.within(format_args!("the backward pass of {}", entry.name)).blame(entry.name, entry.caller)
}
