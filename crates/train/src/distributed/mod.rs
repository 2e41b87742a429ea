//! Training across processes and machines, on MPI and NCCL.
//!
//! `mpirun` or Slurm starts one program several times, and each copy is a *rank* of one [`World`]. [`DataParallel`]
//! averages the ranks' gradients, and [`ZeroRedundancyOptimizer`] divides the optimizer's state among them. The same
//! program runs alone, without MPI, as a world of one rank.

mod buckets;
mod collectives;
mod exchange;
mod generators;
mod launch;
#[cfg(feature = "mpi")]
mod mpi;
mod parallel;
mod sharded;
mod transport;
mod world;

pub use collectives::{ReduceOp, ReduceOptions};
pub(crate) use generators::Generators;
pub use parallel::{DataParallel, DataParallelOptions};
pub use sharded::ZeroRedundancyOptimizer;
pub use transport::{Card, Transport};
pub use world::World;
