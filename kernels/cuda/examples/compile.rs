//! Compiles every kernel with NVRTC for the given architectures, and lists the kernels. It needs no GPU.
//!
//! `cargo run -p tapegrad-cuda --example compile -- 80 90`

use std::error::Error;
use std::{env, thread};

use tapegrad_cuda::catalog::SOURCES;
use tapegrad_cuda::nvrtc;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

fn main() -> Result<()> {
    let architectures: Vec<u32> =
        env::args().skip(1).map(|text| text.parse()).collect::<std::result::Result<_, _>>()?;
    thread::scope(|scope| {
        let jobs: Vec<_> =
            architectures.iter().map(|&architecture| scope.spawn(move || compile(architecture))).collect();
        jobs.into_iter().try_for_each(|job| job.join().expect("the compiler does not panic"))
    })
    .unwrap_or_else(|error| {
        eprintln!("{error}");
        std::process::exit(1)
    });
    SOURCES.iter().flat_map(|source| source.kernels()).for_each(|kernel| println!("{kernel}"));
    Ok(())
}

fn compile(architecture: u32) -> Result<()> {
    let mut count = 0;
    for &source in SOURCES {
        let compiled = nvrtc::compile(source, &source.kernels().collect::<Vec<_>>(), architecture)?;
        if !compiled.log.is_empty() {
            return Err(compiled.log.into());
        }
        count += compiled.symbols.len();
    }
    let (major, minor) = nvrtc::version()?;
    eprintln!("NVRTC {major}.{minor} compiled {count} kernels for sm_{architecture}");
    Ok(())
}
