//! Jobs of several ranks. Threads play the ranks, and with the feature `mpi` so do processes under `mpirun`.

mod collectives;
mod gradients;
mod threads;
mod training;

use tapegrad_tensor::{ErrorKind, Result};
use tapegrad_train::distributed::World;

/// Declares the tests that any world must pass.
macro_rules! on_every_rank {
    ($($file:ident::$name:ident,)*) => {
        $(
            #[test]
            fn $name() -> Result<()> {
                (1..=3).flat_map(|ranks| threads::job(ranks, |world, _| $file::$name(&world))).collect()
            }
        )*

        #[cfg(feature = "mpi")]
        #[test]
        #[ignore = "`processes_pass_the_same_tests` runs it under mpirun"]
        fn as_a_process() -> Result<()> {
            let world = World::init()?;
            $($file::$name(&world)?;)*
            let cores = std::thread::available_parallelism()?.get();
            assert_eq!(tapegrad_tensor::seam::kernels::threads::count(), (cores / world.size()).max(1));
            assert_eq!(world.local_rank(), world.rank());
            assert_fails(World::init(), "only once");
            println!("passed as one of {}", world.size());
            Ok(())
        }
    };
}

on_every_rank! {
    collectives::collectives_give_every_dtype_its_values,
    collectives::ranks_that_disagree_get_errors_and_go_on,
    gradients::modules_start_equal_and_generators_apart,
    gradients::different_modules_are_refused,
    gradients::unused_and_sparse_parameters_get_the_whole_batchs_gradients,
    gradients::accumulation_weighs_each_rank_by_its_samples,
    training::losses_follow_those_of_one_process,
    training::a_failed_save_or_load_fails_on_every_rank,
}

#[cfg(feature = "mpi")]
#[test]
fn processes_pass_the_same_tests() -> Result<()> {
    for ranks in [2, 3] {
        let mut mpirun = std::process::Command::new("mpirun");
        mpirun.args(["-n", &ranks.to_string()]).arg(std::env::current_exe()?).env_remove("TAPEGRAD_THREADS");
        let output = mpirun.args(["as_a_process", "--ignored", "--nocapture"]).output()?;
        let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success() && text.matches(&format!("passed as one of {ranks}")).count() == ranks,
            "{text}"
        );
    }
    Ok(())
}

#[test]
fn a_rank_that_fails_ends_the_waiting_of_the_others() {
    threads::job(3, |world: World, _| {
        assert_eq!(world.local_rank(), world.rank() % 2);
        if world.rank() != 1 {
            (0..2).for_each(|_| assert_fails(world.barrier(), "rank 1 has failed or ended"));
        }
    });
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, cause: &str) {
    let error = outcome.err().expect("an error");
    assert!(error.kind() == ErrorKind::Distributed && error.message().contains(cause), "{error}");
}
