//! Compiles the kernels with NVRTC for the given architectures, and lists their symbols. It needs no GPU.
//!
//! `cargo run --example compile -- [--cache] 80 90 [random.cu ...]`
//!
//! It compiles the files that are named, or else all, and takes a warning for an error. With `--cache` it instead
//! compiles each kernel on its own, as a GPU's first launch does, and keeps it in `TAPEGRAD_CACHE`.

use std::error::Error;
use std::num::NonZero;
use std::process::ExitCode;
use std::{env, thread};

use parking_lot::Mutex;
use tapegrad_cuda::cache::Cache;
use tapegrad_cuda::catalog::{SOURCES, Source};
use tapegrad_cuda::{nvrtc, replacements};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

#[derive(Default)]
struct Arguments {
    fills_cache: bool,
    architectures: Vec<u32>,
    sources: Vec<Source>,
}

fn main() -> ExitCode {
    match Arguments::parse().and_then(|arguments| run(&arguments)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

impl Arguments {
    fn parse() -> Result<Self> {
        let mut arguments = Self::default();
        for word in env::args().skip(1) {
            if word == "--cache" {
                arguments.fills_cache = true;
            } else if let Ok(architecture) = word.parse() {
                arguments.architectures.push(architecture);
            } else {
                let source = SOURCES.iter().find(|source| source.name == word);
                arguments.sources.push(*source.ok_or(format!("{word} is no architecture and no file of kernels"))?);
            }
        }
        if arguments.architectures.is_empty() {
            return Err("name an architecture, such as 90 for compute capability 9.0".into());
        }
        if arguments.sources.is_empty() {
            arguments.sources = SOURCES.to_vec();
        }
        Ok(arguments)
    }
}

fn run(Arguments { fills_cache, architectures, sources }: &Arguments) -> Result<()> {
    let (major, minor) = nvrtc::version()?;
    let kernels: Vec<_> = sources.iter().flat_map(|source| source.kernels()).collect();
    if *fills_cache {
        let cache = Cache::of_user();
        on_all_cores(&kernels, architectures, |kernel, architecture| {
            nvrtc::cached(&cache, kernel, None, architecture)?;
            Ok(())
        })?;
    } else {
        on_all_cores(sources, architectures, compile_without_warnings)?;
    }
    for architecture in architectures {
        eprintln!("NVRTC {major}.{minor} compiled {} kernels for sm_{architecture}", kernels.len());
    }
    Ok(())
}

fn compile_without_warnings(source: Source, architecture: u32) -> Result<()> {
    let kernels: Vec<_> = source.kernels().collect();
    let compiled = nvrtc::compile(replacements::current(source)?, &kernels, architecture)?;
    compiled.symbols.iter().for_each(|symbol| println!("{}", symbol.to_string_lossy()));
    if compiled.log.is_empty() { Ok(()) } else { Err(compiled.log.into()) }
}

/// Compiles each item for each architecture.
fn on_all_cores<T: Copy + Sync>(
    items: &[T],
    architectures: &[u32],
    compile: impl Fn(T, u32) -> Result<()> + Sync,
) -> Result<()> {
    let jobs = items.iter().flat_map(|item| architectures.iter().map(move |architecture| (item, architecture)));
    let jobs = Mutex::new(jobs);
    let next_job = || jobs.lock().next();
    let work = || std::iter::from_fn(next_job).try_for_each(|(item, architecture)| compile(*item, *architecture));
    thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("the compiler does not panic"))
    })
}
