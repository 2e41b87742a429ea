//! The code that talks to a real GPU, against a stand-in for its driver. It is a program of its own, since a
//! process can load only one driver.

#[path = "../emulated/nccl.rs"]
mod nccl;

use std::process::Command;
use std::{env, thread};

use tapegrad_cpu::{DType, Error, creation::count};
use tapegrad_cuda::{Context, OnDevice};

#[test]
fn a_gpu_opens_transfers_and_launches() {
    let folder = tempfile::tempdir().unwrap();
    let nccl = ("libnccl.so.2", "nccl", &["libcuda.so"][..]);
    for (name, source, libraries) in [("libcuda.so", "driver", &[][..]), ("libcublas.so", "driver", &[]), nccl] {
        let source = format!("{}/tests/driver/{source}.cpp", env!("CARGO_MANIFEST_DIR"));
        let arguments = ["-shared", "-fPIC", &source, "-o", name, &format!("-Wl,-soname,{name}")];
        assert!(Command::new("g++").current_dir(&folder).args(arguments).args(libraries).status().unwrap().success());
    }
    let others = env::var("TAPEGRAD_CUDA_PATH").unwrap_or_default();
    #[allow(unsafe_code)]
    // SAFETY: this is the program's only test, and it has started no thread.
    unsafe {
        env::set_var("TAPEGRAD_CUDA_PATH", format!("{}:{others}", folder.path().display()));
    }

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

    drop(tapegrad_cuda::creation::count(gpu, DType::I64, &[1000]).unwrap());
    nccl::check_collectives();
    assert_eq!((gpu.synchronize(), gpu.live_bytes()), (Ok(()), 0));
}
