//! What the examples share: flags, output folders, a progress bar, plots, and stopping cleanly on Ctrl-C.

mod csv_flags;
mod fingerprint;
mod plot;
mod run_folder;
mod scaling;
mod setup;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use tapegrad::distributed::World;

pub use csv_flags::{CsvFlags, naming_flags};
pub use fingerprint::Fingerprint;
pub use plot::{Plot, save_plots};
pub use run_folder::{CHECKPOINT, RunFolder};
pub use scaling::{Scaling, device_of_rank};
pub use setup::Setup;

/// A bar for `steps` steps, shown only on a terminal. Print through its `suspend` while it is in use.
pub fn progress(label: impl Into<String>, steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} [{bar:30}] {pos}/{len}, {eta} left  {msg}");
    ProgressBar::new(steps as u64)
        .with_style(style.expect("the template is valid").progress_chars("=> "))
        .with_prefix(label.into())
        .with_finish(ProgressFinish::AndClear)
}

/// A model's text without the control characters that a terminal would obey.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', " ")
}

/// Turns the first Ctrl-C, or a request to terminate, into a flag for the training loop. A second Ctrl-C ends the
/// program at once, as does either signal once this is dropped.
pub struct Interrupt {
    raised: Arc<AtomicBool>,
    dropped: Arc<AtomicBool>,
}

impl Interrupt {
    /// The exit status of a program that Ctrl-C stopped.
    pub const STATUS: u8 = 130;

    /// Starts listening.
    pub fn listen() -> io::Result<Self> {
        let raised = Arc::<AtomicBool>::default();
        let dropped = Arc::<AtomicBool>::default();
        flag::register_conditional_shutdown(SIGINT, Self::STATUS.into(), Arc::clone(&raised))?;
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_shutdown(signal, Self::STATUS.into(), Arc::clone(&dropped))?;
            flag::register(signal, Arc::clone(&raised))?;
        }
        Ok(Self { raised, dropped })
    }

    /// Whether it is time to save and stop. The signal reaches each rank at another moment, so all must ask.
    pub fn is_raised_in(&self, world: &World) -> tapegrad::Result<bool> {
        world.all_reduce(self.raised.load(Ordering::Relaxed))?.item()
    }
}

impl Drop for Interrupt {
    fn drop(&mut self) {
        self.dropped.store(true, Ordering::Relaxed);
    }
}
