//! The backward pass: the entries that the outputs reach, newest first.

use std::cmp::Ordering;
use std::collections::{BTreeSet, BinaryHeap};
use std::sync::Arc;

use smallvec::SmallVec;
use tapegrad_tensor::seam::AutocastPause;
use tapegrad_tensor::{Error, Result, SparseTensor, Tensor, bail};

use super::entry::Entry;
use super::recipe::Recomputed;
use super::rule::{Part, Step};
use super::{Gradient, Kept, Key, Link, Recorded};
use crate::debug::check_for_nan;
use crate::mode;

/// The tensors whose gradients are asked for. Only what leads to them is computed.
pub(crate) struct Targets {
    /// Whether every leaf is one.
    pub(crate) leaves: bool,
    pub(crate) named: BTreeSet<Key>,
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
    waiting: usize,
    /// The total so far for each output.
    grads: SmallVec<[Option<Tensor>; 1]>,
    /// The sparse part of a leaf's total.
    rows: Option<Box<SparseTensor>>,
}

/// What the steps of a pass work in. Each fills the lists anew.
#[derive(Default)]
struct Room {
    /// For each input whose gradient is needed, the position of its visit.
    positions: Vec<Option<usize>>,
    /// What the closures gave, and for which input.
    given: Vec<(usize, Gradient)>,
    recomputed: Recomputed,
}

/// The entries that there is room for from the start.
const USUAL_LENGTH: usize = 32;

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

/// The visits, oldest first.
struct Visits(Vec<Visit>);

impl Visits {
    #[inline]
    fn position(&self, link: &Link) -> Option<usize> {
        self.0.binary_search_by_key(&link.entry.number, |visit| visit.number).ok()
    }

    #[inline]
    fn needed(&self, source: &Option<Link>) -> Option<usize> {
        self.position(source.as_ref()?).filter(|&position| self.0[position].needed)
    }
}

impl Visit {
    #[inline]
    fn add(&mut self, output: usize, gradient: Gradient) -> Result<()> {
        if let Gradient::Sparse(rows) = &gradient
            && self.entry.is_leaf()
        {
            self.rows = Some(Box::new(self.rows.take().map_or_else(|| rows.coalesce(), |total| total.add(rows))?));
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
            let (mut visits, mut room) = (self.plan(&seeds), Room::default());
            for (link, seed) in seeds {
                if let Some(position) = visits.position(&link) {
                    visits.0[position].add(link.output, seed.into())?;
                }
            }
            while let Some(mut visit) = visits.0.pop() {
                if self.is_target(&visit.entry, None) {
                    self.report(&mut visit, finish)?;
                }
                if visit.needed && !visit.entry.is_leaf() {
                    self.step(&mut visit, &mut visits, &mut room, finish)
                        .map_err(|error| blame(error, &visit.entry))?;
                }
            }
            Ok(())
        })
    }

    #[inline]
    fn is_target(&self, entry: &Entry, output: Option<usize>) -> bool {
        let Targets { leaves, named } = &self.targets;
        let keys = (entry.number, output.unwrap_or(0))..=(entry.number, output.unwrap_or(usize::MAX));
        (*leaves && entry.is_leaf()) || !named.is_empty() && named.range(keys).next().is_some()
    }

    fn plan(&self, seeds: &[(Link, Tensor)]) -> Visits {
        // Nothing older than the oldest target can lead to one.
        let named = self.targets.named.iter().map(|key| key.0);
        let oldest = if self.targets.leaves { 0 } else { named.min().unwrap_or(u64::MAX) };
        let mut frontier = BinaryHeap::with_capacity(USUAL_LENGTH);
        frontier.extend(seeds.iter().map(|(link, _)| Reached { entry: &link.entry, links: 0 }));
        let mut visits = Vec::<Visit>::with_capacity(USUAL_LENGTH);
        while let Some(Reached { entry, links }) = frontier.pop().filter(|next| next.entry.number >= oldest) {
            if let Some(visit) = visits.last_mut().filter(|visit| visit.number == entry.number) {
                visit.waiting += links;
                continue;
            }
            entry.sources.iter().flatten().for_each(|link| frontier.push(Reached { entry: &link.entry, links: 1 }));
            let (number, entry, grads) = (entry.number, Arc::clone(entry), SmallVec::new());
            visits.push(Visit { entry, number, needed: self.targets.leaves, waiting: links, grads, rows: None });
        }
        visits.reverse();
        let mut visits = Visits(visits);
        if self.targets.leaves {
            // Every entry has some leaf behind it.
            return visits;
        }
        for position in 0..visits.0.len() {
            let entry = &visits.0[position].entry;
            let needed = self.is_target(entry, None) || entry.sources.iter().any(|link| visits.needed(link).is_some());
            visits.0[position].needed = needed;
        }
        visits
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
        Room { positions, given, recomputed }: &mut Room,
        finish: &mut dyn FnMut(Key, Gradient) -> Result<()>,
    ) -> Result<()> {
        let Visit { entry, grads, .. } = visit;
        let (sources, grads) = (&entry.sources[..], &mut grads[..]);
        recomputed.forget_after(entry.number);
        positions.clear();
        positions.extend(sources.iter().map(|source| visits.needed(source)));
        if grads.iter().any(Option::is_some) && positions.iter().any(Option::is_some) {
            let step = Step { grads, is_last: false, wanted: positions, given };
            entry.with_parts(!self.retain, |parts| self.run_closures(entry, parts, step, recomputed))?;
            // Whatever the closures left would keep its buffer from being added to in place.
            grads.fill(None);
            for (index, gradient) in given.drain(..) {
                if let (Some(position), Some(link)) = (positions[index], &sources[index]) {
                    check_for_nan("a gradient", gradient.values())?;
                    visits.0[position].add(link.output, gradient)?;
                }
            }
        }
        for &source in positions.iter().flatten() {
            let source = &mut visits.0[source];
            source.waiting -= 1;
            if source.waiting == 0 && source.entry.is_leaf() {
                self.report(source, finish)?;
            }
        }
        Ok(())
    }

    fn run_closures(
        &self,
        entry: &Arc<Entry>,
        parts: Option<&[Part]>,
        mut step: Step<'_>,
        recomputed: &mut Recomputed,
    ) -> Result<()> {
        let Some(parts) = parts else {
            bail!(Autograd, "backward", "an earlier pass has released this tape; give that one `retain_graph(true)`");
        };
        let is_served = |index| parts.iter().any(|part| part.serves.is_none_or(|served| served == index));
        if let Some(index) = (0..step.wanted.len()).find(|&index| step.wants(index) && !is_served(index)) {
            bail!(Autograd, entry.name, "it has no derivative with respect to input {index}");
        }

        let wanted = step.wanted;
        let mut due = parts.iter().filter(|part| part.serves.is_none_or(|index| wanted[index].is_some())).peekable();
        while let Some(part) = due.next() {
            step.is_last = due.peek().is_none();
            if self.record || !part.saved.is_empty() {
                (part.closure)(&mut step, &self.restored(entry, part, recomputed)?)?;
            } else {
                (part.closure)(&mut step, &part.kept)?;
            }
        }
        Ok(())
    }

    /// The tensors that a closure kept or can compute again. If the pass is recorded, each is where it was on the tape.
    fn restored(&self, entry: &Arc<Entry>, part: &Part, recomputed: &mut Recomputed) -> Result<Vec<Tensor>> {
        let mut kept = part.kept.to_vec();
        for saved in &part.saved {
            kept.push(recomputed.restore(saved)?);
        }
        if !self.record {
            return Ok(kept);
        }
        for (tensor, &name) in kept.iter_mut().zip(&part.names) {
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
