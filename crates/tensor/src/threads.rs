//! How many threads the CPU's kernels use.

use tapegrad_cpu::threads::{self, MOST_THREADS};

use crate::{Result, ensure};

/// Sets how many threads share each op on the CPU, the calling thread included. It holds for the whole process from
/// the next op on, and takes the place of `TAPEGRAD_THREADS`. It never changes a result.
///
/// ```standalone_crate
/// # use tapegrad_tensor::*;
/// set_num_threads(1)?;
/// assert_eq!(get_num_threads(), 1);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn set_num_threads(count: usize) -> Result<()> {
    let is_sane = (1..=MOST_THREADS).contains(&count);
    ensure!(is_sane, Argument, "set_num_threads", "the count must be from 1 to {MOST_THREADS}, but is {count}");
    threads::set_count(count);
    Ok(())
}

/// How many threads share each op on the CPU. It is one per core, unless [`set_num_threads`] or the variable
/// `TAPEGRAD_THREADS` says otherwise.
pub fn get_num_threads() -> usize {
    threads::count()
}
