//! Jobs of several ranks. Threads play the ranks, and with the feature `mpi` so do processes under `mpirun`.

mod checkpoints;
mod collectives;
mod gradients;
mod layers;
mod sharded;
mod threads;
mod training;

use tapegrad_tensor::{ErrorKind, Result, Tensor};
use tapegrad_train::distributed::World;

/// Declares the tests that any world must pass.
macro_rules! on_every_rank {
    ($($file:ident::$name:ident,)*) => {
        $(
            #[test]
            fn $name() -> Result<()> {
                (1..=4).flat_map(|ranks| threads::job(ranks, |world, _| $file::$name(&world))).collect()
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
    collectives::messages_and_subgroups_reach_only_their_ranks,
    collectives::derivatives_are_those_of_the_sum_of_all_losses,
    layers::a_synchronised_batch_norm_is_that_of_the_whole_batch,
    layers::a_block_that_is_split_by_heads_has_the_whole_ones_gradients,
    sharded::sharded_losses_follow_those_of_one_process,
    sharded::building_in_slices_gives_the_weights_of_one_process,
    sharded::a_module_is_read_written_and_copied_whole,
    sharded::an_overflow_in_one_slice_skips_the_step_on_all_ranks,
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

#[cfg(feature = "mpi")]
#[test]
#[ignore = "it takes 9 GiB; `scripts/check-hosts` runs it on two ranks"]
fn collectives_pass_two_gibibytes() -> Result<()> {
    let world = World::init()?;
    let len = (1 << 28) + 3;
    let all = world.all_gather(Tensor::full(len, world.rank() as f32 + 1.0)?)?;
    assert_eq!([all.amin(..)?.item::<f32>()?, all.select(0, -1)?.item()?], [1.0, 2.0]);
    let own = world.reduce_scatter(all)?;
    assert!(own.numel() == len && own.eq(2 * (world.rank() + 1))?.all(..)?.item::<bool>()?);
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

#[test]
fn a_rank_that_hangs_is_named_after_the_timeout() {
    let given_up = std::sync::Barrier::new(3);
    threads::job_with_timeout(3, std::time::Duration::from_secs(2), |world: World, _| {
        if world.rank() != 1 {
            (0..2).for_each(|_| assert_fails(world.all_reduce(1), "waited 2s for rank 1 in all_reduce of i64 []"));
        }
        given_up.wait();
    });
}

#[track_caller]
fn assert_close(found: &Tensor, expected: &Tensor) {
    let is_close = found.allclose_with(expected, |o| o.atol(1e-5)).unwrap();
    assert!(found.shape() == expected.shape() && is_close, "{found} is not {expected}");
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, cause: &str) {
    let error = outcome.err().expect("an error");
    assert!(error.kind() == ErrorKind::Distributed && error.message().contains(cause), "{error}");
}
