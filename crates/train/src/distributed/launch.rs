//! Joining the job that a launcher has started, and sharing a machine with its other ranks.

use std::time::Duration;
use std::{env, fs};

use tapegrad_tensor::seam::kernels::threads;
use tapegrad_tensor::{Result, bail, ensure, options};

use super::World;

const OP: &str = "World::init";
/// Where the launchers of MPICH and its kin, Open MPI and Slurm say how many ranks they have started.
const SIZE_VARIABLES: [&str; 3] = ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"];

options! {
    /// The options of [`World::init_with`].
    WorldOptions {
        /// How long a rank waits for others, with nothing arriving, before it gives up with an error.
        timeout: Duration = Duration::from_mins(30),
    }
}

impl World {
    /// Joins the job that `mpirun` or `srun` has started, which needs the feature `mpi`. A program that was started
    /// by itself gets a world of one rank. Call it once, before any op: the ranks of a machine then divide its cores,
    /// unless `TAPEGRAD_THREADS` is set.
    #[doc(alias("init_process_group"))]
    #[track_caller]
    pub fn init() -> Result<Self> {
        Self::init_with(|o| o)
    }

    /// [`init`](Self::init) with another timeout.
    #[track_caller]
    pub fn init_with(options: impl FnOnce(WorldOptions) -> WorldOptions) -> Result<Self> {
        let timeout = options(Default::default()).timeout;
        ensure!(!timeout.is_zero(), Argument, OP, "the timeout must not be zero");
        let caller = std::panic::Location::caller();
        let connected: Result<_> = std::cfg_select! {
            feature = "mpi" => Self::over(super::link::mpi::Mpi::connect, timeout),
            _ => Ok((Self::alone(), String::new())),
        };
        let (world, machine) = connected.map_err(|error| error.blame(OP, caller))?;

        // Ranks that cannot find each other would each train alone, and write over each other's files.
        let launched = SIZE_VARIABLES.iter().find_map(|name| Some((name, env::var(name).ok()?.parse::<usize>().ok()?)));
        if let Some((name, launched @ 2..)) = launched.filter(|_| world.size() == 1) {
            let cause = match cfg!(feature = "mpi") {
                true => "its MPI library does not see the others: use that library's own launcher, or `srun --mpi`",
                false => "it was built without the feature `mpi`",
            };
            bail!(Distributed, OP, "{name} says that the program runs as one of {launched} ranks, but {cause}");
        }
        // A rank that the launcher has bound to cores of its own keeps them all.
        let cores = format!("{machine} {}", allowed_cores());
        threads::share_cores(world.texts(OP, &cores)?.iter().filter(|other| **other == cores).count());
        Ok(world)
    }
}

/// The cores that this process may run on, where the system says.
fn allowed_cores() -> String {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().find(|line| line.starts_with("Cpus_allowed_list")).unwrap_or_default().into()
}
