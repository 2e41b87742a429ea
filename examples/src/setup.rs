//! The flags that the examples share.

use std::path::PathBuf;

use tapegrad::distributed::World;
use tapegrad::{Device, Result, manual_seed};

use crate::RunFolder;

// Flatten this into a program's arguments. A doc comment here would replace the program's own in `--help`.
#[allow(missing_docs)]
#[derive(clap::Args)]
pub struct Setup {
    /// Decides every random number
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// The folder for plots and weights, which must not hold a run [default: runs/PROGRAM, then runs/PROGRAM-2 and so on]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// cpu, cuda or cuda:N
    #[arg(long, default_value = "cpu")]
    pub device: Device,
}

impl Setup {
    /// Seeds this thread's generator, and opens the output folder of a program that runs alone.
    pub fn start(&self, program: &str) -> Result<RunFolder> {
        manual_seed(self.seed);
        RunFolder::open(program, self.out.as_deref(), false, &World::alone())
    }
}
