//! The ranks of a job, and how they stay in step.
//!
//! Before each collective the ranks *meet*, and show a digest of what they are about to do. A rank that ends shows
//! that too. So ranks that disagree, or wait for one that has failed, get an error where MPI would hang.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::{Mutex, ReentrantMutex, ReentrantMutexGuard};
use tapegrad_tensor::seam::core::ops::collective::Collective;
use tapegrad_tensor::seam::kernels::Array;
use tapegrad_tensor::seam::{Nccl, host_array};
use tapegrad_tensor::{DType, Result, Setting, Tensor, bail, ensure};

use super::Transport;
use super::transport::Alone;

/// The digest of a rank that is ending. All others fit in 32 bits.
const LEAVING: u64 = u64::MAX;
const NOBODY: usize = usize::MAX;

/// The processes of a job, as one of them sees it. A clone is another handle on it.
///
/// All ranks must call its collectives in the same order, with tensors of the same shape and dtype; if they do not, each
/// gets an error. Host tensors travel by MPI, and those on a GPU by NCCL. No gradient flows through a collective.
///
/// Dropping the last handle leaves the job. That waits for the other ranks, and fails any collective that they still
/// call, so an error that ends one rank ends all.
///
/// ```
/// # use {tapegrad_tensor::*, tapegrad_train::distributed::*};
/// let world = World::init()?;
/// let ranks = world.all_gather(Tensor::new(world.rank() as i64)?)?;
/// assert!(ranks.equal(Tensor::arange(world.size())?)?);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias("ProcessGroup", "Communicator"))]
#[derive(Clone)]
pub struct World(Arc<Member>);

struct Member {
    rank: usize,
    size: usize,
    local_rank: usize,
    /// A rank that has left, after which none meets again.
    departed: AtomicUsize,
    /// It is opened for the first tensor on a GPU.
    nccl: Mutex<Option<Nccl>>,
    /// Held from a meeting to the end of its collective.
    transport: ReentrantMutex<Box<dyn Transport>>,
}

/// All ranks have met, and no other thread of this one uses the world until this is dropped.
pub(crate) struct Meeting<'a> {
    world: &'a World,
    op: &'static str,
    transport: ReentrantMutexGuard<'a, Box<dyn Transport>>,
    /// The number that each rank has brought.
    pub(crate) numbers: Vec<u64>,
}

impl World {
    /// A world of this process only, whatever has started it.
    pub fn alone() -> Self {
        Self::over(Box::new(Alone), "")
    }

    /// The world of a transport's ranks, of which this one is on `machine`.
    #[doc(hidden)]
    pub fn over(transport: Box<dyn Transport>, machine: &str) -> Self {
        let [rank, size] = transport.place();
        let local_rank = ranks_alike(&*transport, machine).partition_point(|&other| other < rank);
        let departed = NOBODY.into();
        let nccl = Mutex::default();
        let transport = ReentrantMutex::new(transport);
        Self(Arc::new(Member { rank, size, local_rank, departed, nccl, transport }))
    }

    /// This process's number, from 0.
    #[doc(alias("get_rank"))]
    pub fn rank(&self) -> usize {
        self.0.rank
    }

    /// How many ranks there are.
    #[doc(alias("get_world_size", "world_size"))]
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// This process's number among those on its machine: `Device::cuda(world.local_rank())` is its GPU.
    pub fn local_rank(&self) -> usize {
        self.0.local_rank
    }

    /// The ranks that give the same `key` as this one. It serves the start, when none can have left.
    pub(super) fn ranks_alike(&self, key: &str) -> Vec<usize> {
        ranks_alike(&**self.0.transport.lock(), key)
    }

    /// Waits for all ranks, and checks that they come for the same `op` on the same `subject`, a text of any length.
    #[track_caller]
    pub(crate) fn meet(&self, op: &'static str, subject: &str, number: u64) -> Result<Meeting<'_>> {
        let transport = self.0.transport.lock();
        let purpose = format!("{op} of {subject}");
        let mut cards = Vec::new();
        if self.0.departed.load(Relaxed) == NOBODY {
            cards = transport.meet([digest(&purpose), number]);
            self.0.departed.store(cards.iter().position(|card| card[0] == LEAVING).unwrap_or(NOBODY), Relaxed);
        }
        let departed = self.0.departed.load(Relaxed);
        ensure!(departed == NOBODY, Distributed, op, "rank {departed} has failed or ended");

        let meeting = Meeting { world: self, op, transport, numbers: cards.iter().map(|card| card[1]).collect() };
        let Some(other) = cards.iter().position(|card| card[0] != cards[0][0]) else { return Ok(meeting) };
        let purposes = [meeting.text_of(0, &purpose)?, meeting.text_of(other, &purpose)?];
        let [first, second] = purposes.each_ref().map(|text| text.lines().chain(["nothing more"]));
        let (first, second) = first.zip(second).find(|(first, second)| first != second).unwrap_or_default();
        bail!(Distributed, op, "the ranks differ: rank 0 has {first}, but rank {other} has {second}")
    }

    /// `outcome` if no rank's is an error. Otherwise an error on every rank.
    #[track_caller]
    pub(crate) fn agree<T>(&self, op: &'static str, outcome: Result<T>) -> Result<T> {
        let meeting = self.meet(op, "its outcome", outcome.is_err().into())?;
        let Some(failed) = meeting.numbers.iter().position(|&has_failed| has_failed == 1) else { return outcome };
        let cause = meeting.text_of(failed, outcome.as_ref().err().map_or("", |error| error.message()))?;
        outcome?;
        bail!(Distributed, op, "rank {failed} has failed: {cause}")
    }

    /// Makes later ops wait for the collectives that were [started](Meeting::start).
    pub(super) fn finish(&self) -> Result<()> {
        self.0.nccl.lock().as_mut().map_or(Ok(()), Nccl::finish)
    }
}

impl Meeting<'_> {
    /// Starts a collective on a vector. No op may use its result before [`World::finish`].
    #[track_caller]
    pub(super) fn start(&self, collective: Collective, input: &Tensor) -> Result<Tensor> {
        let world = self.world;
        let op = self.op;
        let device = input.device();
        if world.size() == 1 || input.is_empty() {
            return Ok(input.clone());
        }
        if !device.is_cpu() {
            let mut nccl = world.0.nccl.lock();
            if nccl.is_none() {
                let share = |id: Tensor| world.meet(op, "NCCL's start", 0)?.start(Collective::Broadcast(0), &id);
                *nccl = Nccl::open(&device, [world.rank(), world.size()], &share)?;
            }
            if let Some(nccl) = &mut *nccl {
                return nccl.start(collective, input);
            }
        }
        let input = host_array(op, input)?.contiguous()?;
        let mut output = Array::empty(input.dtype, &[collective.output_len(input.numel(), world.size())])?;
        let caller = std::panic::Location::caller();
        self.transport.run(collective, &input, &mut output).map_err(|error| error.blame(op, caller))?;
        Tensor::from(output).to(device)
    }

    /// Runs a collective on a vector.
    #[track_caller]
    pub(super) fn run(&self, collective: Collective, input: &Tensor) -> Result<Tensor> {
        let output = self.start(collective, input)?;
        if !output.device().is_cpu() {
            self.world.finish()?;
        }
        Ok(output)
    }

    /// The text that `root` gives.
    pub(super) fn text_of(&self, root: usize, own: &str) -> Result<String> {
        let len = self.transport.meet([0, own.len() as u64])[root][1] as usize;
        let bytes = match root == self.world.rank() {
            true => Tensor::from_slice(own.as_bytes(), len)?,
            false => Tensor::zeros_with(len, |o| o.dtype(DType::U8))?,
        };
        Ok(String::from_utf8_lossy(&self.run(Collective::Broadcast(root), &bytes)?.to_vec()?).into())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if *self.departed.get_mut() == NOBODY {
            self.transport.get_mut().meet([LEAVING, 0]);
        }
    }
}

fn ranks_alike(transport: &dyn Transport, key: &str) -> Vec<usize> {
    let card = [0, digest(key)];
    transport.meet(card).iter().enumerate().filter(|(_, other)| **other == card).map(|(rank, _)| rank).collect()
}

fn digest(text: &str) -> u64 {
    let mut crc = flate2::Crc::new();
    crc.update(text.as_bytes());
    crc.sum().into()
}

/// What ranks must agree on about a tensor. Each has a GPU of its own, so the device's number is left out.
pub(super) fn describe(tensor: &Tensor) -> String {
    format!("{} {:?} on {}", tensor.dtype(), tensor.shape(), kind_of_device(tensor))
}

pub(super) fn kind_of_device(tensor: &Tensor) -> &'static str {
    if tensor.device().is_cpu() { "cpu" } else { "cuda" }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("World").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}

impl Setting<Option<World>> for &World {
    fn into_setting(self) -> Option<World> {
        Some(self.clone())
    }
}
