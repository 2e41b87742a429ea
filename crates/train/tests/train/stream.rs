use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tapegrad_tensor::{Error, Generator, Result, Tensor};
use tapegrad_train::Checkpoint;
use tapegrad_train::data::{StreamLoader, StreamOptions};

use crate::loader::listed;

fn counting(
    len: i64,
    batch_size: usize,
    options: impl FnOnce(StreamOptions) -> StreamOptions,
) -> Result<StreamLoader<Tensor>> {
    StreamLoader::new_with(move |_| Ok((0..len).map(Ok::<_, Error>)), |record, _| Ok(record), batch_size, options)
}

#[test]
fn a_stream_is_cut_as_a_dataset_is() -> Result<()> {
    let loader = counting(5, 2, |o| o)?;
    assert_eq!(listed(loader.epoch(0)), [vec![0, 1], vec![2, 3], vec![4]]);
    assert_eq!(loader.current_epoch(), 1);
    assert_eq!(listed(counting(5, 2, |o| o.drop_last(true))?.epoch(0)), [[0, 1], [2, 3]]);
    assert!(counting(0, 2, |o| o)?.epoch(0).next().is_none());
    assert_eq!(listed(counting(i64::MAX, 2, |o| o)?.epoch(0).take(2)), [[0, 1], [2, 3]]);

    let shuffled = counting(30, 4, |o| o.shuffle_buffer(8usize).seed(0))?;
    assert_eq!(listed(shuffled.untracked_epoch(0)), listed(shuffled.epoch(0)));
    assert_ne!(listed(shuffled.epoch(0)), listed(shuffled.epoch(1)));
    Ok(())
}

#[test]
fn ranks_split_a_stream_without_loss_and_resume_in_another_number() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("run.safetensors");
    for len in 30..45 {
        let of_rank = |rank: usize, ranks: usize, seed: u64| {
            counting(len, 3, |o| o.shuffle_buffer(7usize).seed(seed).rank(rank).world_size(ranks))
        };
        let before = [of_rank(0, 2, 5)?, of_rank(1, 2, 5)?];
        let mut seen: Vec<i64> = before.iter().flat_map(|loader| listed(loader.epoch(1).take(2)).concat()).collect();
        Checkpoint::new().stream("data", &before[0]).save(&path)?;
        let mut steps = Vec::new();
        for rank in 0..4 {
            let loader = of_rank(rank, 4, 0)?;
            Checkpoint::new().stream("data", &loader).load(&path)?;
            let rest = listed(loader.epoch(loader.current_epoch()));
            steps.push(rest.len());
            seen.extend(rest.concat());
        }
        seen.sort_unstable();
        assert_eq!(seen, Vec::from_iter(0..len));
        assert_eq!(steps, [steps[0]; 4]);
    }

    assert!(Checkpoint::new().stream("data", &counting(40, 3, |o| o)?).load(&path).is_err());
    let shortened = counting(5, 3, |o| o.shuffle_buffer(7usize))?;
    Checkpoint::new().stream("data", &shortened).load(&path)?;
    assert!(
        shortened.epoch(1).next().unwrap().unwrap_err().message().contains("has 5 records, but was saved after 12")
    );
    Ok(())
}

#[test]
fn a_rank_decodes_only_its_own_records_and_alike_on_any_number_of_workers() -> Result<()> {
    let run = |workers: usize| {
        let decoded = Arc::new(AtomicUsize::new(0));
        let count = Arc::clone(&decoded);
        let decode = move |_: i32, _: &Generator| {
            count.fetch_add(1, Ordering::Relaxed);
            Tensor::randint(0, 1000, ())
        };
        let open = |_: &Generator| Ok((0..40).map(Ok::<_, Error>));
        let loader = StreamLoader::new_with(open, decode, 7, |o| o.seed(0).world_size(2usize).num_workers(workers))?;
        Ok::<_, Error>((listed(loader.epoch(0)), decoded.load(Ordering::Relaxed)))
    };
    assert_eq!(run(1)?.1, 20);
    assert_eq!(run(1)?, run(3)?);
    Ok(())
}

#[test]
fn a_failure_is_never_taken_for_the_end_of_the_stream() -> Result<()> {
    let open =
        |_: &Generator| Ok((0..9).map(|record: i64| if record == 7 { Err(Error::other("torn")) } else { Ok(record) }));
    let decode = |record, _: &Generator| if record == 1 { Err(Error::other("garbled")) } else { Ok(record) };
    let loader = StreamLoader::new(open, decode, 2)?;
    let outcomes: Vec<_> =
        loader.epoch(0).map(|batch| batch.map_or_else(|error| error.to_string(), |_| "fine".into())).collect();
    assert!(
        matches!(&outcomes[..], [a, b, c] if a.starts_with("garbled, in record 1") && b == "fine" && c.starts_with("torn"))
    );
    assert_eq!(loader.current_epoch(), 0);

    let panicking = StreamLoader::new(|_| Ok([Ok::<i64, Error>(0)]), |_, _| -> Result<i64> { panic!("in decode") }, 1)?;
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| panicking.epoch(0).count())).is_err());
    Ok(())
}
