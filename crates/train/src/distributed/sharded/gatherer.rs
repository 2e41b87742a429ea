//! Gathers parameters shortly before they are read, and lets them go soon after.
//!
//! It learns the order of the reads: for each two parameters that were read in a row, it notes which came next. Two are
//! needed to tell the forward pass from the backward pass. A *block* is the parameters that it expects next, up to a
//! number of bytes. While the arithmetic reads one block, the following one is on its way. A read that it did not
//! expect, as all are in the first step, waits for a gather of its own.
//!
//! Its choices follow from the reads alone, so ranks that read alike start the same collectives.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::sync::Arc;

use parking_lot::Mutex;
use tapegrad_autograd::{Param, WeakParam};
use tapegrad_tensor::seam::core::ops::collective::Collective;
use tapegrad_tensor::{Result, Tensor, ensure};

use crate::distributed::World;
use crate::distributed::collectives::padded;
use crate::distributed::world::Pending;

const OP: &str = "FullySharded";

pub(super) struct Gatherer {
    pub(super) world: World,
    pub(super) block_bytes: usize,
    state: Mutex<State>,
}

/// The numbers of the last two parameters that were read, the later one last.
type Context = [Option<usize>; 2];
/// A parameter's number, and how often it had been written to.
type Version = (usize, u64);

#[derive(Default)]
struct State {
    /// By the parameters' numbers.
    slices: Vec<Option<WeakParam>>,
    successors: HashMap<Context, usize>,
    context: Context,
    current: HashMap<Version, Tensor>,
    next: Option<Block>,
}

/// Whole parameters that have been asked for.
struct Block {
    /// Those that the block before had too.
    present: HashMap<Version, Tensor>,
    /// The others, with their shapes.
    coming: Vec<(Version, Vec<usize>)>,
    gather: Option<Pending>,
    /// The context after the last of them has been read.
    end: Context,
}

/// This rank's slice of a parameter at some moment. The whole keeps those values, as any tensor does after an update.
#[derive(Clone)]
pub(super) struct Snapshot {
    version: Version,
    slice: Param,
    pub(super) values: Tensor,
}

impl Snapshot {
    pub(super) fn of(number: usize, slice: &Param) -> Result<Self> {
        Ok(Self { version: (number, slice.writes()), slice: slice.clone(), values: slice.tensor()?.detach() })
    }
}

impl Gatherer {
    pub(super) fn new(world: &World, block_bytes: usize) -> Arc<Self> {
        Arc::new(Self { world: world.clone(), block_bytes, state: Mutex::default() })
    }

    /// The rows of the first ranks' slices, to which the others are padded for a collective.
    pub(super) fn rows_per_rank(&self, rows: usize) -> usize {
        rows.div_ceil(self.world.size())
    }

    pub(super) fn reserve_number(&self) -> usize {
        let slices = &mut self.state.lock().slices;
        slices.push(None);
        slices.len() - 1
    }

    pub(super) fn register(&self, number: usize, slice: &Param) {
        self.state.lock().slices[number] = Some(slice.downgrade());
    }

    /// Lets go of all that has been gathered, at the end of a step.
    pub(super) fn release(&self) {
        let mut state = self.state.lock();
        state.context = Context::default();
        state.current.clear();
        state.next = None;
    }

    /// The whole parameter, for a kernel that is about to read it.
    pub(super) fn fetch(&self, wanted: &Snapshot) -> Result<Tensor> {
        let state = &mut *self.state.lock();
        let number = wanted.version.0;
        if state.context[1] != Some(number) {
            state.successors.insert(state.context, number);
            state.context = [state.context[1], Some(number)];
        }
        if !state.current.contains_key(&wanted.version) {
            let expected = state.next.take().filter(|next| next.coming.iter().any(|each| each.0 == wanted.version));
            let block = expected.map_or_else(|| self.start(state, Some(wanted), state.context), Ok)?;
            state.current = block.present;
            let vectors = block.gather.map_or(Ok(Vec::new()), Pending::wait)?;
            for ((version, shape), vector) in block.coming.into_iter().zip(vectors) {
                state.current.insert(version, vector.narrow(0, 0, shape.iter().product::<usize>())?.reshape(shape)?);
            }
            state.next = Some(self.start(state, None, block.end)?);
        }
        Ok(state.current[&wanted.version].clone())
    }

    /// Starts to gather the block that begins with `first`, if that is given, and goes on as expected after `context`.
    fn start(&self, state: &State, mut first: Option<&Snapshot>, context: Context) -> Result<Block> {
        let mut block = Block { present: HashMap::new(), coming: Vec::new(), gather: None, end: context };
        let mut vectors = Vec::new();
        let mut subject = String::from("the parameters");
        let mut bytes = 0;
        let mut visited = HashSet::new();
        while vectors.is_empty() || bytes < self.block_bytes {
            let snapshot = match first.take() {
                Some(first) => first.clone(),
                // A recurrent layer reads its weights in a circle.
                None if !visited.insert(block.end) => break,
                None => {
                    let Some(&number) = state.successors.get(&block.end) else { break };
                    let Some(slice) = state.slices[number].as_ref().and_then(WeakParam::upgrade) else { break };
                    block.end = [block.end[1], Some(number)];
                    Snapshot::of(number, &slice)?
                }
            };
            let Snapshot { version, slice, values } = snapshot;
            if let Some(whole) = state.current.get(&version) {
                block.present.insert(version, whole.clone());
            } else if block.coming.iter().all(|each| each.0 != version) {
                let placement = slice.placement().expect("a slice has a placement");
                let shape = placement.whole_shape();
                let name = slice.paths().into_iter().next().unwrap_or_default();
                let fits = values.shape() == [&[placement.rows().len()], &shape[1..]].concat();
                ensure!(fits, Shape, OP, "a slice of `{name}`, which is {shape:?}, has become {:?}", values.shape());
                _ = write!(subject, "\nparameter {} `{name}` as {} {shape:?}", version.0, values.dtype());
                bytes += shape.iter().product::<usize>() * values.element_size();
                vectors.push(padded(&values, self.rows_per_rank(shape[0]))?.ravel()?);
                block.coming.push((version, shape.into()));
            }
        }
        if !vectors.is_empty() {
            block.gather = Some(self.world.start(OP, &subject, Collective::AllGather, vectors)?);
        }
        Ok(block)
    }
}
