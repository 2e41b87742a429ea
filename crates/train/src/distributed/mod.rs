//! Training across processes and machines, on MPI and NCCL.
//!
//! `mpirun` or Slurm starts one program several times, and each copy is a *rank* of one [`World`]. [`DataParallel`]
//! averages the ranks' gradients, [`ZeroRedundancyOptimizer`] divides the optimizer's state among them, and
//! [`FullySharded`] divides the parameters and their gradients too. The same program runs alone, without MPI, as a
//! world of one rank.

mod buckets;
mod collectives;
mod exchange;
mod generators;
mod launch;
mod link;
mod parallel;
mod sharded;
mod sync_norm;
mod world;
mod zero;

pub use collectives::{AllToAllOptions, ReduceOp, ReduceOptions};
pub(crate) use generators::Generators;
pub use launch::WorldOptions;
pub use link::{Messages, Transport, Watch};
pub use parallel::{DataParallel, DataParallelOptions};
pub use sharded::{FullySharded, FullyShardedOptions};
pub use sync_norm::SyncBatchNorm;
pub use world::World;
pub use zero::ZeroRedundancyOptimizer;
