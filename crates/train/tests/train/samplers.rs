use tapegrad_tensor::{Generator, Result, Tensor};
use tapegrad_train::data::*;

use crate::loader::{counting, listed};

#[test]
fn weights_decide_how_often_a_sample_comes_and_each_visit_is_augmented_anew() -> Result<()> {
    let weights = Tensor::new([1, 0, 3])?;
    let loader =
        Loader::from_sampler_with(counting(3), 1000, WeightedRandomSampler::new(&weights, 4000)?, |o| o.seed(0))?;
    let drawn = Tensor::new(listed(loader.epoch(0)).concat())?.bincount()?.to_vec::<i64>()?;
    assert!(loader.len() == 4 && drawn[1] == 0 && (drawn[0] - 1000).abs() < 120, "{drawn:?}");
    assert_ne!(listed(loader.epoch(0)), listed(loader.epoch(1)));

    let once_each = |count| WeightedRandomSampler::new_with(&weights, count, |o| o.replacement(false));
    assert_eq!(once_each(2)?.indices(&Generator::new(0))?.iter().sum::<usize>(), 2);
    assert!(once_each(3).unwrap_err().message().contains("from 2 that have any weight"));
    let mismatched = Loader::from_sampler(counting(4), 1, once_each(2)?).map(drop).unwrap_err();
    assert!(mismatched.message().contains("for 3 samples, but the dataset has 4"), "{mismatched}");

    let noisy = counting(1).transform(|_, _| Tensor::randint(0, i64::MAX, ()));
    let twice = listed(Loader::from_sampler(noisy, 2, |_: &Generator| Ok(vec![0, 0]))?.epoch(0));
    assert_ne!(twice[0][0], twice[0][1]);
    Ok(())
}

fn length_of(sample: i64) -> usize {
    1 + (sample * 37 % 50) as usize
}

fn buckets(samples: i64) -> Result<BucketBatchSampler> {
    BucketBatchSampler::new_with((0..samples).map(length_of), 8, |o| o.max_tokens(200usize))
}

#[test]
fn buckets_need_little_padding_and_keep_to_their_budget() -> Result<()> {
    let batches = listed(Loader::from_batch_sampler_with(counting(500), buckets(500)?, |o| o.seed(0))?.epoch(0));
    let padded = |batch: &Vec<i64>| batch.len() * batch.iter().copied().map(length_of).max().unwrap();
    assert!(batches.iter().all(|batch| batch.len() <= 8 && padded(batch) <= 200));
    assert!(batches.iter().map(padded).sum::<usize>() < (0..500).map(length_of).sum::<usize>() * 21 / 20);
    assert!(!batches.iter().map(|batch| length_of(batch[0])).is_sorted());
    assert!(BucketBatchSampler::new_with([1, 9], 2, |o| o.max_tokens(8usize)).is_err());
    Ok(())
}

#[test]
fn ranks_split_a_samplers_batches_without_loss_and_resume_in_another_number() -> Result<()> {
    for samples in 40..60 {
        let loaders = |ranks: usize| {
            let of_rank = |rank: usize| {
                Loader::from_batch_sampler_with(counting(samples), buckets(samples)?, |o| {
                    o.seed(1).rank(rank).world_size(ranks)
                })
            };
            (0..ranks).map(of_rank).collect::<Result<Vec<_>>>()
        };
        let before = loaders(2)?;
        let mut seen: Vec<i64> = before.iter().flat_map(|loader| listed(loader.epoch(0).take(1)).concat()).collect();
        let mut steps = Vec::new();
        for loader in loaders(3)? {
            loader.load_state_dict(&before[0].state_dict()?)?;
            let rest = listed(loader.epoch(0));
            steps.push(rest.len());
            seen.extend(rest.concat());
        }
        seen.sort_unstable();
        assert_eq!(seen, Vec::from_iter(0..samples));
        assert_eq!(steps, [steps[0]; 3]);
    }
    Ok(())
}

#[test]
fn a_sampler_that_fails_ends_the_pass_but_not_the_epoch() -> Result<()> {
    let first_seed = Generator::new(0).derive(0).initial_seed();
    let fickle = move |generator: &Generator| Ok(vec![vec![0; usize::from(generator.initial_seed() == first_seed)]]);
    let loader = Loader::from_batch_sampler_with(counting(1), fickle, |o| o.seed(0))?;
    assert_eq!(listed(loader.epoch(0)), [[0]]);
    let outcomes: Vec<_> = loader.epoch(1).collect();
    assert!(matches!(&outcomes[..], [Err(error)] if error.message().contains("empty batch")));
    assert_eq!(loader.current_epoch(), 1);
    Ok(())
}

#[test]
fn a_split_and_joined_dataset_has_every_sample_once() -> Result<()> {
    let split = |seed| random_split_with(counting(11), [0.5, 0.3, 0.2], |o| o.generator(Generator::new(seed)));
    assert_eq!(split(0)?.map(|part| part.len()), [6, 3, 2]);
    assert_eq!(split(0)?[0].indices(), split(0)?[0].indices());
    assert_ne!(split(0)?[0].indices(), split(1)?[0].indices());

    let joined = ConcatDataset::new(split(0)?).then(counting(0)).then(counting(2).transform(|x, _| x.add(11)));
    assert!(joined.get(13, &Generator::new(0)).is_err());
    let mut all = listed(Loader::new(joined, 4)?.epoch(0)).concat();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..13));

    assert_eq!(random_split(counting(5), [5, 0])?.map(|part| part.len()), [5, 0]);
    assert!(random_split(counting(5), [2, 2]).is_err() && random_split(counting(5), [0.5, 0.6]).is_err());
    Ok(())
}
