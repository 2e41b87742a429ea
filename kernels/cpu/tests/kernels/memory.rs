//! What the process holds of the system's memory, and what happens when it can get no more.

use std::time::Duration;
use std::{fs, thread};

use tapegrad_core::{DType, Error};
use tapegrad_cpu::{Array, Buffer};

use crate::process::in_own_process;

const MIB: usize = 1 << 20;

/// A size in `/proc/self/status`, in bytes.
fn status(field: &str) -> usize {
    let text = fs::read_to_string("/proc/self/status").unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().next().unwrap().parse::<usize>().unwrap() << 10
}

fn resident() -> usize {
    status("RssAnon:")
}

fn filled(len: usize) -> Buffer {
    let mut buffer = Buffer::new(len, false).unwrap();
    buffer.as_mut_slice().fill(7u8);
    buffer
}

/// Calls `meanwhile` until little more than `bytes` is resident. The limit on rounds only ends a test that has failed.
fn wait_for_resident(bytes: usize, meanwhile: impl Fn()) {
    for _ in 0..1200 {
        if resident() < bytes + 8 * MIB {
            return;
        }
        meanwhile();
        thread::sleep(Duration::from_millis(50));
    }
    panic!("{} MiB stay resident, beside {} at first", resident() / MIB, bytes / MIB);
}

#[test]
fn an_idle_program_gives_back_what_it_has_freed() {
    in_own_process(&[], || {
        let before = resident();
        let mut freed = Vec::new();
        let mut survivors = Vec::new();
        for _ in 0..8 {
            freed.push(filled(8 * MIB + 1000));
            survivors.push(filled(50_000));
        }
        assert!(resident() > before + 60 * MIB);
        drop(freed);
        wait_for_resident(before, || {});
        assert!(survivors.iter().all(|buffer| buffer.as_slice::<u8>().iter().all(|&byte| byte == 7)));
        assert!(Buffer::new(8 * MIB, true).unwrap().as_slice::<u64>().iter().all(|&word| word == 0));
    });
}

#[test]
#[cfg(target_env = "gnu")]
fn small_buffers_are_given_back_too() {
    in_own_process(&[], || {
        let before = resident();
        let mut buffers: Vec<Buffer> = (0..4096).map(|_| filled(16 << 10)).collect();
        let _topmost = buffers.pop();
        drop(buffers);
        wait_for_resident(before, || {});
    });
}

#[test]
fn a_busy_program_gives_back_what_it_has_stopped_using() {
    in_own_process(&[], || {
        let step = || drop(filled(16 * MIB));
        step();
        let before = resident();
        drop(filled(80 * MIB));
        wait_for_resident(before, step);
        assert!(resident() + MIB > before, "the pages of a step were given back");
    });
}

/// Runs `attempt` with ever more address space to spare, until it succeeds. Until then it must report the lack.
fn assert_survives_every_cap<T>(attempt: impl Fn() -> Result<T, Error>) {
    let set_cap = |bytes: libc::rlim_t| {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: both calls take a pointer to one `rlimit`.
        #[allow(unsafe_code)]
        unsafe {
            libc::getrlimit(libc::RLIMIT_AS, &mut limit);
            limit.rlim_cur = bytes.min(limit.rlim_max);
            assert_eq!(libc::setrlimit(libc::RLIMIT_AS, &limit), 0);
        }
    };
    for spare in (2 * MIB..).step_by(MIB) {
        set_cap((status("VmSize:") + spare) as libc::rlim_t);
        let outcome = attempt().map(drop);
        set_cap(libc::RLIM_INFINITY);
        match outcome {
            Ok(()) => return assert!(spare > 2 * MIB, "the first cap was too generous"),
            Err(error) => assert!(matches!(error, Error::OutOfMemory(_)), "{error}"),
        }
    }
}

/// Each allocation takes address space of its own, and none is reserved ahead for other threads.
const EXACT_ALLOCATION: &[(&str, &str)] = &[("MALLOC_ARENA_MAX", "1"), ("MALLOC_MMAP_THRESHOLD_", "65536")];

#[test]
fn reading_values_under_a_cap_is_an_error() {
    in_own_process(EXACT_ALLOCATION, || {
        let x = Array::zeros(DType::F32, &[4 * MIB]).unwrap();
        assert_survives_every_cap(|| x.to_vec::<f32>());
    });
}

#[test]
#[cfg(feature = "spectral")]
fn planning_a_transform_under_a_cap_is_an_error() {
    use tapegrad_core::ops::fft::FftKernels;
    use tapegrad_core::ops::fft::Transform::{Forward, RealForward};
    use tapegrad_cpu::Cpu;

    in_own_process(EXACT_ALLOCATION, || {
        // A power of two, small odd factors, a prime for Rader's algorithm, one for Bluestein's, and twice that.
        for len in [1 << 18, 177_147, 65_537, 65_543, 131_086] {
            for (transform, dtype) in [(Forward, DType::Complex64), (RealForward, DType::F32)] {
                let x = Array::zeros(dtype, &[len]).unwrap();
                assert_survives_every_cap(|| Cpu.fft(&x, transform, len, 1.0));
            }
        }
    });
}
