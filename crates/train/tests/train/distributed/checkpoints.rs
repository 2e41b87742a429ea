//! Checkpoints of which each rank writes a part.

use std::fs;
use std::path::Path;

use tapegrad_nn::Module;
use tapegrad_optim::{NAdam, Optimizer, WeightAverage};
use tapegrad_tensor::{Result, Tensor, manual_seed};
use tapegrad_train::Checkpoint;
use tapegrad_train::distributed::{DataParallel, FullySharded, World, ZeroRedundancyOptimizer};

use super::sharded::{Net, batch};
use super::{assert_close, threads};

/// The last checkpoint of `train(2, Sharding::Parameters, 3, ..)`, as it was first written.
const VERSION_2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/version2/run");

#[derive(Clone, Copy)]
enum Sharding {
    None,
    Optimizer,
    Parameters,
}

/// Goes on from the checkpoint at `path`, if there is one, and saves it again. It gives the averaged weights.
fn train(ranks: usize, sharding: Sharding, end: usize, path: &Path) -> Result<Tensor> {
    let resumes = path.exists();
    let rank = |world: World, _: &_| {
        manual_seed(resumes.into());
        let net = Net::new()?;
        let plain = DataParallel::new(&world, &net)?;
        let sharded = matches!(sharding, Sharding::Parameters).then(|| FullySharded::new(&world, &net)).transpose()?;
        let mut optimizer: Box<dyn Optimizer> = match (sharding, NAdam::new(net.parameters(), 0.01)?) {
            (Sharding::Optimizer, inner) => Box::new(ZeroRedundancyOptimizer::new(&world, inner)?),
            (_, optimizer) => Box::new(optimizer),
        };
        let mut average = WeightAverage::new(net.parameters())?;
        let mut step = 0;
        macro_rules! checkpoint {
            () => {
                (Checkpoint::new().world(&world).module("model", &net).optimizer("optimizer", &mut *optimizer))
                    .state("average", &mut average)
                    .state("step", &mut step)
                    .metadata("note", "kept")
            };
        }
        if resumes {
            checkpoint!().load(path)?;
        }
        while step < end {
            let tokens = batch(&world, step)?;
            let (loss, samples) = (net.loss(&tokens)?, tokens.size(0)?);
            optimizer.step(
                &sharded.as_ref().map_or_else(|| plain.backward(&loss, samples), |own| own.backward(&loss, samples))?,
            )?;
            average.update()?;
            step += 1;
        }
        checkpoint!().save(path)?;
        average.copy_to(net.parameters())?;
        net.state_dict()?.ravel()
    };
    threads::job(ranks, rank).into_iter().collect::<Result<Vec<_>>>().map(|mut all| all.swap_remove(0))
}

fn files(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::from_iter(fs::read_dir(folder)?.map(|entry| entry.unwrap().file_name().display().to_string()));
    names.sort();
    Ok(names)
}

#[test]
fn a_checkpoint_resumes_with_any_ranks_and_any_sharding() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [path, alone, weights] = ["run", "alone", "weights"].map(|name| folder.path().join(name));
    let stages = [(2, Sharding::None), (3, Sharding::Parameters), (4, Sharding::Parameters), (2, Sharding::Optimizer)];
    let stages = stages.into_iter().chain([(2, Sharding::Parameters), (1, Sharding::None), (3, Sharding::Parameters)]);
    for (end, (ranks, sharding)) in (2..).step_by(2).zip(stages) {
        assert_close(&train(ranks, sharding, end, &path)?, &train(1, Sharding::None, end, &alone)?);
        assert_eq!(tapegrad_io::load_metadata(&path)?["note"], "kept");

        let [found, expected] = [&path, &alone].map(|checkpoint| {
            let net = Net::new()?;
            Checkpoint::export(checkpoint, "model", &weights)?;
            net.load(&weights)?;
            net.state_dict()?.ravel()
        });
        assert_close(&found?, &expected?);
    }
    // No earlier save has left a shard behind.
    let shards = (1..=3).map(|shard| format!("run-0000{shard}-of-00003.safetensors"));
    assert_eq!(files(folder.path())?[2..5], Vec::from_iter(shards));
    assert_eq!(files(folder.path())?.len(), 6);
    assert!(Checkpoint::export(&path, "net", &weights).unwrap_err().message().contains("no part named \"net\""));
    Ok(())
}

#[test]
fn a_checkpoint_of_version_2_resumes() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let stored = Path::new(VERSION_2);
    for name in files(stored.parent().unwrap())? {
        fs::copy(stored.with_file_name(&name), folder.path().join(name))?;
    }
    let expected = train(1, Sharding::None, 6, &folder.path().join("alone"))?;
    assert_close(&train(3, Sharding::Parameters, 6, &folder.path().join("run"))?, &expected);
    Ok(())
}

#[test]
fn a_save_that_fails_on_one_rank_leaves_the_last_checkpoint_whole() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("run");
    let saved = train(2, Sharding::Parameters, 2, &path)?;
    let obstacle = folder.path().join("run-00002-of-00002-b.safetensors");
    fs::create_dir(&obstacle)?;
    assert!(train(2, Sharding::Parameters, 4, &path).unwrap_err().message().contains("rank 1 has failed"));
    fs::remove_dir(obstacle)?;
    assert!(train(2, Sharding::Parameters, 2, &path)?.equal(saved)?);
    Ok(())
}

#[test]
fn a_damaged_or_missing_shard_is_refused() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("run");
    _ = train(2, Sharding::Parameters, 1, &path)?;
    let shard = folder.path().join("run-00002-of-00002.safetensors");
    let mut bytes = fs::read(&shard)?;
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&shard, bytes)?;
    let refusal = |ranks| train(ranks, Sharding::Parameters, 1, &path).unwrap_err().message().to_owned();
    (1..=3).for_each(|ranks| assert!(refusal(ranks).contains("checksum is wrong")));
    fs::remove_file(shard)?;
    assert!(refusal(2).contains("run-00002-of-00002"));
    Ok(())
}

#[test]
fn slices_are_not_saved_without_their_world_or_a_shared_folder() {
    threads::job(2, |world, _| {
        let (net, _parallel) = FullySharded::build(&world, Net::new).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let refusal = |world: &World| {
            Checkpoint::new().world(world).module("model", &net).save(folder.path().join("run")).unwrap_err()
        };
        assert!(refusal(&World::alone()).message().contains("needs its `world`"));
        assert!(refusal(&world).message().contains("must share this folder"));
    });
}
