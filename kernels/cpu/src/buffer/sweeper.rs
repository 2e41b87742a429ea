//! A thread that gives unused memory back to the system, since a program that has freed its tensors may never call
//! again.
//!
//! It runs only while some memory is waiting to be given back.

use std::sync::atomic::AtomicBool;
use std::thread;
use std::time::Duration;

use tapegrad_core::clock::Instant;

use super::ARENA;
use super::duty::Duty;
use super::heap::Heap;

/// The time between two sweeps.
const PERIOD: Duration = Duration::from_millis(250);
/// A sweep calls little, and under a cap on address space every thread's stack counts.
const STACK_BYTES: usize = 256 << 10;

static SWEEPING: Duty = Duty(AtomicBool::new(false));

/// Starts the thread, unless it is running. WebAssembly can neither start one nor give memory back.
#[inline]
pub(crate) fn start() {
    if !cfg!(target_family = "wasm") && SWEEPING.take() {
        spawn();
    }
}

#[cold]
fn spawn() {
    #[cfg(unix)]
    prepare_for_fork();
    let builder = thread::Builder::new().name("tapegrad-sweep".into()).stack_size(STACK_BYTES);
    if builder.spawn(run).is_err() {
        SWEEPING.end(&ARENA.lock());
    }
}

fn run() {
    let mut heap = Heap::new();
    loop {
        thread::sleep(PERIOD);
        // The thread never queues for the lock: in the child of a `fork` it would be handed to a thread that is gone.
        let Some(mut arena) = ARENA.try_lock() else { continue };
        let now = Instant::now();
        let age = arena.expiry_age(now);
        let mut is_waiting = arena.sweep(age, now);
        #[cfg(feature = "spectral")]
        {
            is_waiting |= tapegrad_numerics::fft::PLANS.drop_unused_for(age);
        }
        is_waiting |= crate::resample::LONG_TABLES.drop_unused_for(age);
        is_waiting |= heap.sweep(now);
        if !is_waiting {
            return SWEEPING.end(&arena);
        }
    }
}

/// Has `fork`, which Python's `multiprocessing` calls, wait for a sweep to end. The child starts a thread of its own.
#[cfg(unix)]
fn prepare_for_fork() {
    use std::cell::Cell;

    thread_local! {
        static HELD: Cell<Option<parking_lot::MutexGuard<'static, super::Arena>>> = const { Cell::new(None) };
    }
    extern "C" fn before() {
        let _ = HELD.try_with(|held| held.set(Some(ARENA.lock())));
    }
    extern "C" fn after() {
        let _ = HELD.try_with(|held| held.set(None));
    }
    extern "C" fn in_child() {
        let _ = HELD.try_with(|held| SWEEPING.end(&held.take()));
    }
    static REGISTER: std::sync::Once = std::sync::Once::new();
    // SAFETY: the handlers live as long as the program, and are registered once.
    REGISTER.call_once(|| _ = unsafe { libc::pthread_atfork(Some(before), Some(after), Some(in_child)) });
}
