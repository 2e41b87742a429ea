//! A group of ranks, and how a collective among them is started and waited for.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tapegrad_tensor::seam::core::ops::collective::Collective;
use tapegrad_tensor::seam::{Nccl, host_array};
use tapegrad_tensor::{Device, Result, Setting, Tensor, bail};

use super::Transport;
use super::collectives::widened;
use super::link::{Progress, Ticket, Transfer};

/// The processes of a job, or [some of them](Self::split), as one of them sees it. A clone is another handle on it.
///
/// All ranks must call its collectives in the same order, with tensors of the same shape and dtype; if they do not,
/// each gets an error. Host tensors travel by MPI, and those on a GPU by NCCL.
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
pub struct World {
    job: Arc<Job>,
    /// The number that each of its ranks has in the whole job.
    members: Arc<[usize]>,
    rank: usize,
    local_rank: usize,
}

/// What all groups of one process share.
struct Job {
    size: usize,
    /// NCCL among each group that has exchanged a tensor on a GPU.
    nccl: Mutex<HashMap<Arc<[usize]>, Nccl>>,
    /// A process that is alone needs none.
    progress: Option<Progress>,
}

/// A collective that has been started.
#[must_use]
pub(super) struct Pending {
    op: &'static str,
    caller: &'static Location<'static>,
    stage: Stage,
}

/// What has become of a collective's vectors.
pub(super) struct Outcome {
    /// The results if it `has_run`, and otherwise the vectors as they were.
    pub(super) vectors: Vec<Tensor>,
    pub(super) has_run: bool,
}

enum Stage {
    Done(Outcome),
    /// With the device that each result goes to.
    OnHost(Ticket<Outcome>, Vec<Device>),
    /// No op may use these results until the group's NCCL has finished.
    OnGpu(Vec<Tensor>, World),
}

impl World {
    /// A world of this process only, whatever has started it.
    pub fn alone() -> Self {
        let job = Job { size: 1, nccl: Mutex::default(), progress: None };
        Self { job: job.into(), members: [0].into(), rank: 0, local_rank: 0 }
    }

    /// The world of the ranks of a transport, which `connect` makes. It also gives the name of this machine.
    #[doc(hidden)]
    pub fn over(
        connect: impl FnOnce() -> Result<Box<dyn Transport>> + Send + 'static,
        timeout: Duration,
    ) -> Result<(Self, String)> {
        let (progress, [rank, size], machine) = Progress::start(connect, timeout)?;
        let job = Job { size, nccl: Mutex::default(), progress: Some(progress) };
        let world = Self { job: job.into(), members: (0..size).collect(), rank, local_rank: 0 };
        let local_rank =
            world.texts("World::init", &machine)?[..rank].iter().filter(|other| **other == machine).count();
        Ok((Self { local_rank, ..world }, machine))
    }

    /// This process's number, from 0.
    #[doc(alias("get_rank"))]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks there are.
    #[doc(alias("get_world_size", "world_size"))]
    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// This process's number among all of the job's on its machine: `Device::cuda(world.local_rank())` is its GPU.
    pub fn local_rank(&self) -> usize {
        self.local_rank
    }

    /// The subgroup of the ranks that give the same `color` as this one, numbered in their order. All ranks must call
    /// it.
    ///
    /// `world.split(world.rank() / 2)` makes pairs of neighbours, and `world.split(world.rank() % 2)` two groups across
    /// them.
    #[doc(alias("new_group", "new_subgroups"))]
    #[track_caller]
    pub fn split(&self, color: usize) -> Result<Self> {
        let colors = self.meet("split", "the ranks", color as u64)?;
        Ok(self.among((0..self.size()).filter(|&rank| colors[rank] == color as u64)))
    }

    /// The group of some `ranks`, which include this one.
    pub(super) fn among(&self, ranks: impl IntoIterator<Item = usize>) -> Self {
        let members: Arc<[usize]> = ranks.into_iter().map(|rank| self.members[rank]).collect();
        let rank = members.iter().position(|&member| member == self.members[self.rank]).expect("this rank is listed");
        Self { members, rank, ..self.clone() }
    }

    /// The progress thread, unless there is nobody to talk to.
    fn progress(&self) -> Option<&Progress> {
        self.job.progress.as_ref().filter(|_| self.size() > 1)
    }

    /// What the ranks of a meeting must agree on.
    fn purpose(&self, op: &str, subject: &str) -> String {
        match self.size() == self.job.size {
            true => format!("{op} of {subject}"),
            false => format!("{op} among the ranks {:?} of {subject}", self.members),
        }
    }

    /// Waits for all ranks, and checks that they come for the same `op` on the same `subject`, a text of any length. It
    /// gives the `number` that each has brought.
    #[track_caller]
    pub(crate) fn meet(&self, op: &'static str, subject: &str, number: u64) -> Result<Vec<u64>> {
        let Some(progress) = self.progress() else { return Ok(vec![number]) };
        let members = Arc::clone(&self.members);
        let purpose = self.purpose(op, subject);
        let caller = Location::caller();
        progress
            .submit(move |link| link.meet(&members, &purpose, number))
            .wait()
            .map_err(|error| error.blame(op, caller))
    }

    /// Starts a collective on each of some vectors. If any rank gives none, nothing is sent.
    #[track_caller]
    pub(super) fn start(
        &self,
        op: &'static str,
        subject: &str,
        collective: Collective,
        vectors: Vec<Tensor>,
    ) -> Result<Pending> {
        let caller = Location::caller();
        let pending = |stage| Pending { op, caller, stage };
        let Some(progress) = self.progress() else {
            return Ok(pending(Stage::Done(Outcome { has_run: !vectors.is_empty(), vectors })));
        };
        let devices: Vec<Device> = vectors.iter().map(Tensor::device).collect();
        if devices.first().is_some_and(|first| first.is_cuda() && devices.iter().all(|device| device == first)) {
            if self.meet(op, subject, 1)?.contains(&0) {
                return Ok(pending(Stage::Done(Outcome { vectors, has_run: false })));
            }
            let outputs = self.start_on_gpu(op, collective, &vectors, progress.timeout())?;
            return Ok(pending(Stage::OnGpu(outputs, self.clone())));
        }

        let mut transfers = Vec::new();
        for mut vector in vectors {
            if matches!(collective, Collective::AllReduce(_) | Collective::ReduceScatter(_))
                && vector.device().is_cuda()
            {
                vector = widened(&vector)?;
            }
            // With the tensor gone, a buffer that nothing else shares need not be copied.
            let array = host_array(op, &vector)?;
            drop(vector);
            transfers.push(Transfer::new(collective, array, self.size())?);
        }
        let members = Arc::clone(&self.members);
        let purpose = self.purpose(op, subject);
        let ticket = progress.submit(move |link| {
            let has_run = !link.meet(&members, &purpose, (!transfers.is_empty()).into())?.contains(&0);
            if has_run {
                link.run(&members, collective, &mut transfers);
            }
            let vector = |transfer: Transfer| if has_run { transfer.into_result(collective) } else { transfer.input };
            Ok(Outcome { vectors: transfers.into_iter().map(vector).map(Tensor::from).collect(), has_run })
        });
        Ok(pending(Stage::OnHost(ticket, devices)))
    }

    fn start_on_gpu(
        &self,
        op: &'static str,
        collective: Collective,
        vectors: &[Tensor],
        timeout: Duration,
    ) -> Result<Vec<Tensor>> {
        let mut groups = self.job.nccl.lock();
        let nccl = match groups.entry(Arc::clone(&self.members)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(room) => {
                let share = |id: Tensor| self.run(op, "NCCL's start", Collective::Broadcast(0), id);
                room.insert(Nccl::open(&vectors[0].device(), [self.rank, self.size()], timeout, &share)?)
            }
        };
        let start =
            |vector: &Tensor| if vector.is_empty() { Ok(vector.clone()) } else { nccl.start(collective, vector) };
        vectors.iter().map(start).collect()
    }

    /// Runs a collective on one vector.
    #[track_caller]
    pub(super) fn run(
        &self,
        op: &'static str,
        subject: &str,
        collective: Collective,
        vector: Tensor,
    ) -> Result<Tensor> {
        Ok(self.start(op, subject, collective, vec![vector])?.wait()?.swap_remove(0))
    }

    /// The text that each rank gives.
    #[track_caller]
    pub(crate) fn texts(&self, op: &'static str, own: &str) -> Result<Vec<String>> {
        let lengths = self.meet(op, "the lengths of texts", own.len() as u64)?;
        let longest = lengths.iter().copied().max().unwrap_or(0) as usize;
        let mut bytes = own.as_bytes().to_vec();
        bytes.resize(longest, 0);
        let all = self.run(op, "texts", Collective::AllGather, Tensor::new(bytes)?)?.to_vec::<u8>()?;
        let text = |(rank, len): (usize, u64)| String::from_utf8_lossy(&all[rank * longest..][..len as usize]).into();
        Ok(lengths.into_iter().enumerate().map(text).collect())
    }

    /// `outcome` if no rank's is an error. Otherwise an error on every rank.
    #[track_caller]
    pub(crate) fn agree<T>(&self, op: &'static str, outcome: Result<T>) -> Result<T> {
        let failures = self.meet(op, "its outcome", outcome.is_err().into())?;
        let Some(failed) = failures.iter().position(|&has_failed| has_failed == 1) else { return outcome };
        let causes = self.texts(op, outcome.as_ref().err().map_or("", |error| error.message()))?;
        outcome?;
        bail!(Distributed, op, "rank {failed} has failed: {}", causes[failed])
    }
}

impl Pending {
    /// A result for each vector, where all ranks give some.
    pub(super) fn wait(self) -> Result<Vec<Tensor>> {
        Ok(self.outcome()?.vectors)
    }

    pub(super) fn outcome(self) -> Result<Outcome> {
        let outcome = match self.stage {
            Stage::Done(outcome) => Ok(outcome),
            Stage::OnHost(ticket, devices) => ticket.wait().and_then(|Outcome { vectors, has_run }| {
                let vectors = vectors.iter().zip(devices).map(|(vector, device)| vector.to(device));
                Ok(Outcome { vectors: vectors.collect::<Result<_>>()?, has_run })
            }),
            Stage::OnGpu(vectors, world) => {
                let finished = world.job.nccl.lock().get_mut(&world.members).map_or(Ok(()), Nccl::finish);
                finished.map(|()| Outcome { vectors, has_run: true })
            }
        };
        outcome.map_err(|error| error.blame(self.op, self.caller))
    }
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
