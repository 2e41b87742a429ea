//! Opening a GPU, transfers, and the way from a kernel's source to its launch.

use std::path::Path;
use std::process::Command;
use std::{fs, thread};

use tapegrad_core::ops::random::{Distribution, Stream};
use tapegrad_core::{DType, Error, Result};
use tapegrad_cpu::creation::count;
use tapegrad_cuda::{Array, Context, OnDevice};

use crate::stand_ins::{Installation, in_own_process};

/// The cache starts empty, so that NVRTC has to compile.
fn install_gpu(folder: &Path, child: &mut Command) {
    child.env("TAPEGRAD_CUDA_PATH", Installation::new(folder.join("lib"), 1).with_gpu().ahead_of_nvrtc());
    child.env("TAPEGRAD_CACHE", folder.join("cache"));
}

fn draw() -> Result<Array> {
    let normal = Distribution::Normal { mean: 0.0, std: 1.0 };
    tapegrad_cuda::random::fill(Context::get(0)?, normal, Stream { key: 0, counter: 0 }, DType::F32, &[1000])
}

#[test]
fn a_gpu_opens_transfers_and_launches() {
    in_own_process(install_gpu, |_| {
        let absent = Context::get(1).err().unwrap().to_string();
        assert_eq!(absent, "there is no GPU 1: the NVIDIA driver sees 1");
        let gpu = Context::get(0).unwrap();
        assert_eq!(gpu.empty(DType::U8, &[1 << 40]).err(), Some(Error::OutOfMemory(1 << 40)));

        // Together these go round the ring of pinned memory more than once before anything is waited for.
        let arrays = [0, 1, 5_000_000, 3, 300_000, 400_001].map(|len| count(DType::I64, &[len]).unwrap());
        let uploaded = arrays.each_ref().map(|array| gpu.upload(array).unwrap());
        // Each thread must make the context its own.
        let downloaded = thread::spawn(move || uploaded.map(|array| array.download().unwrap())).join().unwrap();
        assert!(arrays.iter().zip(&downloaded).all(|(before, after)| before.bytes() == after.bytes()));

        drop(draw().unwrap());
        crate::nccl::check_collectives();
        assert_eq!((gpu.synchronize(), gpu.live_bytes()), (Ok(()), 0));
    });
}

/// Checks that, with `file` in the folder of sources, a random draw fails with an error that holds `expected`.
fn check_replacement(file: &str, text: &str, expected: &str) {
    let prepare = |folder: &Path, child: &mut Command| {
        install_gpu(folder, child);
        fs::write(folder.join(file), text).unwrap();
        child.env("TAPEGRAD_CUDA_SOURCES", folder);
    };
    in_own_process(prepare, |_| {
        let error = draw().err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    });
}

#[test]
fn a_source_is_read_from_the_folder() {
    check_replacement("random.cu", "#error the new source", "the new source");
}

#[test]
fn a_header_is_read_from_the_folder() {
    check_replacement("types.cuh", "#error the new header", "the new header");
}

#[test]
fn a_source_that_replaces_nothing_is_refused() {
    check_replacement("radnom.cu", "", "radnom.cu: no built-in file has this name");
}
