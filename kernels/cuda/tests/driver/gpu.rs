//! Opening a GPU, its memory, transfers, and a peer that dies.

use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use tapegrad_core::ops::collective::Collective;
use tapegrad_core::ops::reduce::Op;
use tapegrad_core::{DType, Error};
use tapegrad_cpu::creation::count;
use tapegrad_cuda::nccl::Communicator;
use tapegrad_cuda::{Context, MemoryUse, OnDevice, hold};

use crate::setting::in_own_process;

fn on_fresh_gpu(test: impl FnOnce(&'static Context)) {
    in_own_process(|_, _| {}, |_| test(Context::get(0).unwrap()));
}

#[test]
fn a_gpu_opens_and_transfers() {
    on_fresh_gpu(|gpu| {
        assert_eq!(Context::get(2).err().unwrap().to_string(), "there is no GPU 2: the NVIDIA driver sees 2");
        assert!(gpu.cudnn_description().unwrap().unwrap().starts_with(r#"{"deviceVer":900"#));

        // Together these go round the ring of pinned memory more than once before anything is waited for.
        let arrays = [0, 1, 5_000_000, 3, 300_000, 400_001].map(|len| count(DType::I64, &[len]).unwrap());
        let uploaded = arrays.each_ref().map(|array| gpu.upload(array).unwrap());
        // Each thread must make the context its own.
        let downloaded = thread::spawn(move || uploaded.map(|array| array.download().unwrap())).join().unwrap();
        assert!(arrays.iter().zip(&downloaded).all(|(before, after)| before.bytes() == after.bytes()));
        assert_eq!(gpu.memory_use().unwrap().allocated, 0);
    });
}

#[test]
fn a_large_upload_waits_for_no_kernel() {
    on_fresh_gpu(|gpu| {
        let before = gpu.memory_use().unwrap().reserved;
        // The stand-in frees this only once something has waited for the kernel that fills it.
        drop(gpu.zeros(DType::U8, &[1000]).unwrap());
        let _batch = gpu.upload(&count(DType::F32, &[20_000_000]).unwrap()).unwrap();
        assert_eq!(gpu.memory_use().unwrap().reserved, before + 80_001_000);
    });
}

#[test]
fn a_flag_is_read_without_waiting_for_later_work() {
    on_fresh_gpu(|gpu| {
        let flag = tapegrad_cuda::Flag::new(&gpu.zeros(DType::Bool, &[]).unwrap()).unwrap();
        drop(gpu.zeros(DType::U8, &[1000]).unwrap());
        let reserved = gpu.memory_use().unwrap().reserved;
        assert_eq!(flag.read(), Ok(false));
        assert_eq!(gpu.memory_use().unwrap().reserved, reserved);
        gpu.synchronize().unwrap();
        assert_eq!(gpu.memory_use().unwrap().reserved, reserved - 1000);
    });
}

#[test]
fn memory_is_counted_and_given_back() {
    on_fresh_gpu(|gpu| {
        let idle = gpu.memory_use().unwrap();
        let new = |len: usize| gpu.zeros(DType::U8, &[len]).unwrap();
        let (kept, issued) = hold(|| {
            let first = new(4000).address();
            // A block that a held command still uses serves the next request of about its size.
            assert_eq!(new(4090).address(), first);
            new(10)
        });
        assert_eq!(issued, Ok(()));
        gpu.synchronize().unwrap();
        let in_use = MemoryUse { allocated: 10, peak: 4090, reserved: idle.reserved + 4096 + 512 };
        assert_eq!(gpu.memory_use().unwrap(), in_use);
        drop(kept);
        gpu.empty_cache().unwrap();
        gpu.reset_peak();
        assert_eq!(gpu.memory_use().unwrap(), idle);
    });
}

#[test]
fn a_peer_that_never_comes_cannot_hang_a_rank() {
    on_fresh_gpu(|gpu| {
        let id = OnceLock::new();
        let open = |rank: usize, timeout| {
            let share = |own| Ok::<_, Error>(*id.get_or_init(|| own));
            Communicator::open(Context::get(rank).unwrap(), [rank, 2], timeout, share).unwrap()
        };
        let sum_alone = |communicator: &mut Communicator, gpu: &'static Context| {
            let sum = communicator.start(Collective::AllGather, &gpu.zeros(DType::F32, &[3])?)?;
            communicator.start(Collective::AllReduce(Op::Sum), &gpu.zeros(DType::F32, &[3])?)?;
            communicator.finish()?;
            sum.download().map(drop)
        };
        let mut impatient = open(0, Duration::from_millis(50));
        let mut patient = open(1, Duration::MAX);
        let error = sum_alone(&mut impatient, gpu).unwrap_err();
        assert!(error.to_string().contains("a collective was not done after 50ms"), "{error}");
        assert_eq!((gpu.synchronize(), sum_alone(&mut impatient, gpu)), (Err(error.clone()), Err(error)));

        // The other rank hears of that from NCCL, whatever its own timeout.
        let other = Context::get(1).unwrap();
        let error = std::iter::repeat_with(|| sum_alone(&mut patient, other)).find_map(Result::err).unwrap();
        assert!(error.to_string().contains("remote process exited"), "{error}");
    });
}
