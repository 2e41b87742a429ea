use tapegrad_tensor::{Device, Error, ErrorKind, Generator, Result, Tensor, manual_seed, tree};
use tapegrad_train::Checkpoint;
use tapegrad_train::data::{Batch, Collate, Dataset, Loader, StreamLoader};

pub(crate) fn counting(len: i64) -> Tensor {
    Tensor::new(Vec::from_iter(0..len)).unwrap()
}

pub(crate) fn listed(batches: impl Iterator<Item = Result<Tensor>>) -> Vec<Vec<i64>> {
    batches.map(|batch| batch.unwrap().to_vec().unwrap()).collect()
}

#[test]
fn each_epoch_has_every_sample_once_in_an_order_of_its_own() -> Result<()> {
    assert_eq!(listed(Loader::new(counting(5), 2)?.epoch(0)), [vec![0, 1], vec![2, 3], vec![4]]);
    assert_eq!(listed(Loader::new_with(counting(5), 2, |o| o.drop_last(true))?.epoch(0)), [[0, 1], [2, 3]]);
    assert!(Loader::new_with(counting(0), 2, |o| o.shuffle(true))?.epoch(0).next().is_none());

    let loader = Loader::new_with(counting(20), 6, |o| o.shuffle(true).seed(1))?;
    let mut first = listed(loader.epoch(0)).concat();
    assert_ne!(first, listed(loader.epoch(1)).concat());
    assert_eq!(first, listed(loader.epoch(0)).concat());
    first.sort_unstable();
    assert_eq!(first, Vec::from_iter(0..20));
    Ok(())
}

#[test]
fn augmentation_repeats_on_any_number_of_workers_and_leaves_the_default_generator_alone() -> Result<()> {
    let run = |workers: usize, epoch| -> Result<_> {
        manual_seed(3);
        let noisy = counting(9).transform(|_, _| Tensor::randint(0, 1i64 << 40, ()));
        let loader = Loader::new_with(noisy, 2, |o| o.shuffle(true).num_workers(workers))?;
        Ok((listed(loader.epoch(epoch)).concat(), Generator::current().state()))
    };
    let expected = run(0, 0)?;
    assert_eq!((run(1, 0)?, run(3, 0)?), (expected.clone(), expected.clone()));
    assert!(run(1, 1)?.0.iter().all(|draw| !expected.0.contains(draw)));
    Ok(())
}

#[test]
fn ranks_split_an_epoch_without_loss_or_overlap() -> Result<()> {
    for len in 3..20 {
        let share = |rank: usize, ranks: usize| {
            let loader = Loader::new_with(counting(len), 2, |o| o.shuffle(true).seed(0).rank(rank).world_size(ranks));
            listed(loader.unwrap().epoch(0))
        };
        let shares = [share(0, 3), share(1, 3), share(2, 3)];
        assert!(shares.iter().all(|share| share.len() == shares[0].len()));
        let steps = (0..shares[0].len()).flat_map(|step| shares.iter().flat_map(move |share| share[step].clone()));
        assert_eq!(Vec::from_iter(steps), share(0, 1).concat());
    }
    Ok(())
}

#[test]
fn a_restored_loader_goes_on_after_the_last_batch_that_was_yielded() -> Result<()> {
    let loader = Loader::new_with(counting(10), 3, |o| o.shuffle(true))?;
    let mut batches = loader.epoch(4);
    assert_eq!(listed(batches.by_ref().take(2)).len(), 2);
    let resumed = Loader::new_with(counting(10), 3, |o| o.shuffle(true))?;
    resumed.load_state_dict(&loader.state_dict()?)?;
    assert_eq!(listed(resumed.epoch(resumed.current_epoch())), listed(batches));
    assert_eq!(resumed.current_epoch(), 5);
    assert_eq!(listed(resumed.epoch(5)), listed(loader.epoch(5)));
    assert!(Loader::new(counting(11), 3)?.load_state_dict(&loader.state_dict()?).is_err());
    Ok(())
}

/// The epoch that a checkpoint would hold, and how many of its samples are done.
fn saved(loader: &Loader<Tensor>) -> [i64; 2] {
    let state = loader.state_dict().unwrap();
    ["epoch", "done"].map(|key| state[key].item().unwrap())
}

#[test]
fn a_second_pass_within_an_epoch_leaves_the_position_alone() -> Result<()> {
    for other in [0, 2, 3, 5, 9] {
        let loader = Loader::new(counting(6), 2)?;
        loader.epoch(2).for_each(drop);
        let mut training = loader.epoch(3);
        for done in [2, 4, 6] {
            training.next();
            for _ in loader.epoch(other) {
                assert_eq!(saved(&loader), [3, done]);
            }
            assert_eq!(saved(&loader), [3, done]);
        }
        assert!(training.next().is_none());
        assert_eq!(saved(&loader), [4, 0]);
    }
    Ok(())
}

#[test]
fn of_two_iterators_at_once_the_first_gives_the_position() -> Result<()> {
    let loader = Loader::new(counting(6), 2)?;
    for (_, done) in loader.epoch(3).zip(loader.epoch(4)).zip([2, 4, 6]) {
        assert_eq!(saved(&loader), [3, done]);
    }
    assert_eq!(saved(&loader), [4, 0]);
    Ok(())
}

#[test]
fn an_evaluation_between_epochs_gives_the_position_back() -> Result<()> {
    let loader = Loader::new(counting(6), 2)?;
    for epoch in 0..3 {
        let mut training = loader.epoch(epoch);
        training.by_ref().for_each(drop);
        loader.epoch(0).for_each(drop);
        loader.epoch(epoch).next();
        loader.untracked_epoch(epoch + 1).for_each(drop);
        training.next();
        assert_eq!(saved(&loader), [epoch as i64 + 1, 0]);
    }
    loader.epoch(3).next();
    loader.epoch(0).for_each(drop);
    assert_eq!(saved(&loader), [3, 2]);
    Ok(())
}

#[test]
fn the_position_follows_a_loop_that_starts_over_or_passes_an_old_iterator() -> Result<()> {
    let loader = Loader::new(counting(6), 2)?;
    loader.epoch(7).for_each(drop);
    let mut again = loader.epoch(0);
    again.next();
    assert_eq!(saved(&loader), [0, 2]);
    (0..2).for_each(|epoch| loader.epoch(epoch).for_each(drop));
    again.next();
    drop(again);
    assert_eq!(saved(&loader), [2, 0]);
    Ok(())
}

#[test]
fn a_loaded_position_outlasts_other_passes() -> Result<()> {
    let loader = Loader::new(counting(6), 2)?;
    let mut earlier = loader.epoch(8);
    let number = |value: i64| Tensor::new(value);
    loader.load_state_dict(&tree! { seed: number(0)?, epoch: number(3)?, done: number(4)?, len: number(6)? })?;
    earlier.by_ref().for_each(drop);
    assert_eq!((listed(loader.epoch(2)).len(), listed(loader.untracked_epoch(3)).len()), (3, 3));
    assert_eq!(saved(&loader), [3, 4]);
    assert_eq!(listed(loader.epoch(3)), [[4, 5]]);
    assert_eq!(saved(&loader), [4, 0]);
    Ok(())
}

#[test]
fn tuples_and_trees_are_collated() -> Result<()> {
    let dataset = (tree! { a: { b: Tensor::zeros([4, 3])? } }, counting(4))
        .transform(|(tree, i), _| Ok((tree, i.item::<i64>()?, "x".to_string())));
    let (tree, numbers, names) = Loader::new(dataset.subset([3, 1]), 2)?.epoch(0).next().unwrap()?.to(&Device::cpu())?;
    assert_eq!((tree["a.b"].shape(), numbers.to_vec::<i64>()?, names.len()), (&[2, 3][..], vec![3, 1], 2));
    let error = Loader::new((counting(4), counting(5)), 2)?.epoch(0).next().unwrap().unwrap_err();
    assert!(error.message().contains("[4, 5]"), "{error}");
    Ok(())
}

#[test]
fn a_failing_sample_fails_its_batch() -> Result<()> {
    let flawed = counting(6)
        .transform(|x, _| if x.item::<i64>()? == 3 { Err(Error::new(ErrorKind::Io, "read", "gone")) } else { Ok(x) });
    let batches: Vec<_> = Loader::new(flawed, 2)?.epoch(0).collect();
    assert_eq!(batches.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, true]);
    assert!(batches[1].as_ref().unwrap_err().to_string().starts_with("read: gone, in sample 3"));
    Ok(())
}

#[test]
#[should_panic(expected = "in a worker")]
fn a_panic_reaches_the_caller() {
    let flawed = counting(6).transform(|_, _| -> Result<Tensor> { panic!("in a worker") });
    Loader::new(flawed, 2).unwrap().epoch(0).for_each(drop);
}

#[test]
fn a_run_that_resumes_on_more_ranks_than_it_has_samples_left_loses_none() -> Result<()> {
    let loader = Loader::new(counting(10), 4)?;
    let stream = |rank: usize, ranks: usize| {
        StreamLoader::new_with(
            |_| Ok((0..10i64).map(Tensor::new)),
            |record, _| Ok(record),
            4,
            |o| o.rank(rank).world_size(ranks).seed(0),
        )
    };
    let first_stream = stream(0, 1)?;
    let mut passes = (loader.epoch(0), first_stream.epoch(0));
    assert_eq!(passes.0.by_ref().take(2).count() + passes.1.by_ref().take(2).count(), 4);
    for rank in 0..3 {
        let resumed = Loader::new_with(counting(10), 4, |o| o.rank(rank).world_size(3).seed(0))?;
        resumed.load_state_dict(&loader.state_dict()?)?;
        assert_eq!(listed(resumed.epoch(0)), [[7 + rank as i64]]);
        let resumed = stream(rank, 3)?;
        resumed.load_state_dict(&first_stream.state_dict()?)?;
        assert_eq!(listed(resumed.epoch(0)), [[7 + rank as i64]]);
    }
    Ok(())
}

/// A sample whose batch is one random number.
struct Noise;

impl Collate for Noise {
    type Batch = Tensor;

    fn collate(_: Vec<Self>) -> Result<Tensor> {
        Tensor::randint(0, 1 << 30, 1)
    }
}

#[test]
fn what_a_collate_draws_follows_from_the_seed_and_the_position() -> Result<()> {
    struct Noises;
    impl Dataset for Noises {
        type Item = Noise;

        fn len(&self) -> usize {
            8
        }

        fn get(&self, _: usize, _: &Generator) -> Result<Noise> {
            Ok(Noise)
        }
    }
    let with_workers = |count: usize| Loader::new_with(Noises, 2, |o| o.seed(1).num_workers(count));
    let whole = listed(with_workers(0)?.epoch(0));
    assert_ne!(whole[0], whole[1]);
    assert_eq!(listed(with_workers(3)?.epoch(0)), whole);

    let stream = || StreamLoader::new_with(|_| Ok((0..8).map(Ok::<_, Error>)), |_, _| Ok(Noise), 2, |o| o.seed(1));
    let [stopped, resumed] = [stream()?, stream()?];
    let first = listed(stopped.epoch(0).take(2));
    resumed.load_state_dict(&stopped.state_dict()?)?;
    assert_eq!([first, listed(resumed.epoch(0))].concat(), listed(stream()?.epoch(0)));
    Ok(())
}

#[test]
fn a_checkpoint_that_fails_to_load_leaves_the_pass_under_way_in_the_lead() -> Result<()> {
    let loader = Loader::new(counting(6), 2)?;
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("run.safetensors");
    Checkpoint::new().loader("data", &loader).save(&path)?;
    let pass = loader.epoch(0);
    assert!(Checkpoint::new().loader("data", &loader).state("absent", &mut 0usize).load(&path).is_err());
    assert_eq!(listed(pass).len(), 3);
    assert_eq!(loader.current_epoch(), 1);
    Ok(())
}
