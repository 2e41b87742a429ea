//! The flags that the examples share.

use std::fs;
use std::path::{Path, PathBuf};

use tapegrad::{Device, Error, Result, manual_seed};

// Flatten this into a program's arguments. A doc comment here would replace the program's own in `--help`.
#[allow(missing_docs)]
#[derive(clap::Args)]
pub struct Setup {
    /// Decides every random number
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// The folder for plots and weights [default: runs/PROGRAM]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// cpu, cuda or cuda:N
    #[arg(long, default_value = "cpu")]
    pub device: Device,
}

impl Setup {
    /// Seeds this thread's generator, and makes and returns the output folder.
    pub fn start(&self, program: &str) -> Result<PathBuf> {
        manual_seed(self.seed);
        let out = self.out.clone().unwrap_or_else(|| Path::new("runs").join(program));
        fs::create_dir_all(&out).map_err(|error| Error::from(error).within(out.display()))?;
        Ok(out)
    }
}
