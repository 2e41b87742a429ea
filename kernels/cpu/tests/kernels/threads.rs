use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::{panic, thread};

use tapegrad_cpu::threads::{for_each, set_count};

use crate::process::in_own_process;

#[test]
fn every_task_runs_once_on_any_number_of_threads() {
    in_own_process(&[], || {
        for threads in [2, 9, 10, 75, 3] {
            set_count(threads);
            for count in [0, 1, 2, 8, 74, 1000] {
                let runs: Vec<AtomicUsize> = (0..count).map(|_| AtomicUsize::new(0)).collect();
                for_each(count, |task| _ = runs[task].fetch_add(1, SeqCst));
                assert!(runs.iter().all(|runs| runs.load(SeqCst) == 1), "{count} tasks on {threads} threads");
            }
            assert!(panic::catch_unwind(|| for_each(200, |task| assert_ne!(task, 150))).is_err());
        }
    });
}

#[test]
fn a_slow_thread_holds_up_only_the_task_that_it_has_begun() {
    const TASKS: usize = 64;
    in_own_process(&[("TAPEGRAD_THREADS", "4")], || {
        for slow in [0, TASKS / 4, TASKS / 2] {
            let done = AtomicUsize::new(0);
            // The slow task is the first of a share, and ends only once others have done the rest of that.
            for_each(TASKS, |task| {
                while task == slow && done.load(SeqCst) < TASKS - 1 {
                    thread::yield_now();
                }
                done.fetch_add(1, SeqCst);
            });
            assert_eq!(done.into_inner(), TASKS);
        }
    });
}
