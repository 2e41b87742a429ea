//! Runs the target that `TARGET` names under libFuzzer, after writing its seeds into the folder `CORPUS`.

#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use tapegrad_fuzz::Target;

static TARGET: LazyLock<&Target> = LazyLock::new(|| Target::named(&env::var("TARGET").expect("TARGET is set")));
static CORPUS: LazyLock<PathBuf> = LazyLock::new(|| env::var_os("CORPUS").expect("CORPUS is set").into());
static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| env::var_os("SCRATCH").expect("SCRATCH is set").into());

fn write_seeds() -> tapegrad::Result<()> {
    let seeds = TARGET.prepare(&FOLDER)?;
    seeds.iter().enumerate().try_for_each(|(index, seed)| Ok(fs::write(CORPUS.join(format!("seed-{index}")), seed)?))
}

libfuzzer_sys::fuzz_target!(init: write_seeds().unwrap(), |bytes: &[u8]| drop(TARGET.check(&FOLDER, bytes)));
