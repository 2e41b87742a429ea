//! MPI as a transport. A failure inside it ends the job, which is MPI's default.
//!
//! MPI's own waits spin, on a core that the backward pass or another rank may need. So every call is one that does not
//! block, and we do the waiting.

use std::thread;
use std::time::{Duration, Instant};

use mpi::collective::SystemOperation;
use mpi::environment::Universe;
use mpi::request::{LocalScope, Request, scope};
use mpi::traits::{Communicator, CommunicatorCollectives, Equivalence, Root};
use mpi::{Count, Threading};
use tapegrad_tensor::seam::core::Element;
use tapegrad_tensor::seam::core::ops::collective::Collective;
use tapegrad_tensor::seam::core::ops::reduce::Op;
use tapegrad_tensor::seam::kernels::Array;
use tapegrad_tensor::{DType, Result, bail, ensure};

use super::launch::OP;
use super::{Card, Transport};

/// Ranks in step arrive within this time of each other, and must not pay for waking up.
const SPIN: Duration = Duration::from_millis(2);
/// How long a rank sleeps between looks after that.
const NAP: Duration = Duration::from_micros(100);
/// MPI counts in 32 bits.
const MOST_ELEMENTS: usize = Count::MAX as usize;

/// Dropping it finalises MPI.
pub(super) struct Mpi(Universe);

impl Mpi {
    /// Starts MPI, and also returns the name of this machine.
    #[track_caller]
    pub(super) fn init() -> Result<(Self, String)> {
        let Some((universe, threading)) = mpi::initialize_with_threading(Threading::Serialized) else {
            bail!(Distributed, OP, "MPI starts only once in a process; clone the first `World`");
        };
        ensure!(threading >= Threading::Serialized, Distributed, OP, "this MPI library lacks MPI_THREAD_SERIALIZED");
        Ok((Self(universe), mpi::environment::processor_name().unwrap_or_default()))
    }

    fn reduce<T: Element + Equivalence>(&self, op: Op, input: &Array, output: &mut Array) {
        let op = match op {
            Op::Sum => SystemOperation::sum(),
            Op::Prod => SystemOperation::product(),
            Op::Max => SystemOperation::max(),
            Op::Min => SystemOperation::min(),
        };
        let world = self.0.world();
        let len = output.numel();
        let input = &input.data::<T>()[..input.numel()];
        let output = &mut output.data_mut::<T>()[..len];
        if output.len() < input.len() {
            return scope(|scope| drive(world.immediate_reduce_scatter_block_into(scope, input, output, op)));
        }
        for (input, output) in input.chunks(MOST_ELEMENTS).zip(output.chunks_mut(MOST_ELEMENTS)) {
            scope(|scope| drive(world.immediate_all_reduce_into(scope, input, output, op)));
        }
    }
}

impl Transport for Mpi {
    fn place(&self) -> [usize; 2] {
        [self.0.world().rank() as usize, self.0.world().size() as usize]
    }

    fn meet(&self, card: Card) -> Vec<Card> {
        let world = self.0.world();
        let start = Instant::now();
        let mut cards = vec![Card::default(); world.size() as usize];
        let rest = || if start.elapsed() < SPIN { thread::yield_now() } else { thread::sleep(NAP) };
        scope(|scope| wait(world.immediate_all_gather_into(scope, &card[..], cards.as_flattened_mut()), rest));
        cards
    }

    fn run(&self, collective: Collective, input: &Array, output: &mut Array) -> Result<()> {
        let world = self.0.world();
        let bytes = input.bytes().len().max(output.bytes().len());
        let can_be_cut = matches!(collective, Collective::Broadcast(_) | Collective::AllReduce(_));
        ensure!(can_be_cut || bytes <= MOST_ELEMENTS, Shape, "", "MPI takes less than 2 GiB here, not {bytes} bytes");
        match collective {
            Collective::Broadcast(root) => {
                if root == world.rank() as usize {
                    output.bytes_mut().copy_from_slice(input.bytes());
                }
                let root = world.process_at_rank(root as Count);
                for chunk in output.bytes_mut().chunks_mut(MOST_ELEMENTS) {
                    scope(|scope| drive(root.immediate_broadcast_into(scope, chunk)));
                }
            }
            Collective::AllGather => {
                scope(|scope| drive(world.immediate_all_gather_into(scope, input.bytes(), output.bytes_mut())))
            }
            Collective::AllReduce(op) | Collective::ReduceScatter(op) => match input.dtype {
                DType::F32 => self.reduce::<f32>(op, input, output),
                DType::F64 => self.reduce::<f64>(op, input, output),
                DType::I64 => self.reduce::<i64>(op, input, output),
                other => unreachable!("{other} is widened before it is reduced"),
            },
        }
        Ok(())
    }
}

/// Sees a transfer through. Data moves only while MPI is being asked, so this never sleeps.
fn drive<'a, D: ?Sized>(request: Request<'a, D, &LocalScope<'a>>) {
    wait(request, thread::yield_now);
}

fn wait<'a, D: ?Sized>(mut request: Request<'a, D, &LocalScope<'a>>, rest: impl Fn()) {
    while let Err(unfinished) = request.test() {
        request = unfinished;
        rest();
    }
}
