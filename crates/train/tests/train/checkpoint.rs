use std::fs;

use tapegrad_autograd::*;
use tapegrad_nn::{Forward, Linear, Module};
use tapegrad_optim::{AdamW, Optimizer, Schedule};
use tapegrad_tensor::{DType, Result, Tensor, Tree, manual_seed, tree};
use tapegrad_train::Checkpoint;
use tapegrad_train::data::Loader;

/// What `Run::new(0)` saved after five steps, in format version 1. Every later release must resume it.
const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/version1.safetensors");

struct Run {
    net: Linear,
    optimizer: AdamW,
    loader: Loader<(Tensor, Tensor)>,
    step: usize,
}

impl Run {
    fn new(seed: u64) -> Result<Self> {
        manual_seed(seed);
        let (net, x) = (Linear::new(3, 1)?, Tensor::arange(30)?.to(DType::F32)?.sin()?.reshape([10, 3])?);
        let (optimizer, y) = (AdamW::new(net.parameters(), 0.1)?, x.narrow(1, 0, 1)?);
        Ok(Self { net, optimizer, loader: Loader::new_with((x, y), 4, |o| o.shuffle(true))?, step: 0 })
    }

    fn checkpoint(&mut self) -> Checkpoint<'_> {
        let parts = Checkpoint::new().module("model", &self.net).optimizer("optimizer", &mut self.optimizer);
        parts.loader("loader", &self.loader).state("step", &mut self.step)
    }

    fn train_until(&mut self, end: usize) -> Result<()> {
        let schedule = Schedule::one_cycle(0.1, 12)?;
        for epoch in self.loader.current_epoch().. {
            for batch in self.loader.epoch(epoch) {
                let (x, y) = batch?;
                self.optimizer.follow(&schedule, self.step)?;
                self.optimizer.step(&self.net.forward(&x.dropout(0.2)?)?.mse_loss(y)?.backward()?)?;
                self.step += 1;
                if self.step == end {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn bytes(&mut self) -> Result<Vec<u8>> {
        let folder = tempfile::tempdir()?;
        self.checkpoint().save(folder.path().join("run"))?;
        Ok(fs::read(folder.path().join("run"))?)
    }
}

#[test]
fn a_run_resumed_after_any_step_ends_with_the_same_bytes() -> Result<()> {
    let (file, mut whole) = (tempfile::NamedTempFile::new()?.into_temp_path(), Run::new(0)?);
    whole.train_until(12)?;
    let expected = whole.bytes()?;
    for stop in 1..12 {
        let mut first = Run::new(0)?;
        first.train_until(stop)?;
        first.checkpoint().save(&file)?;
        let mut second = Run::new(99)?;
        second.checkpoint().load(&file)?;
        second.train_until(12)?;
        assert!(second.bytes()? == expected, "stopped after {stop}");
    }
    Ok(())
}

#[test]
fn a_checkpoint_of_version_1_resumes() -> Result<()> {
    let (mut resumed, mut whole) = (Run::new(99)?, Run::new(0)?);
    whole.train_until(12)?;
    resumed.checkpoint().load(VERSION_1)?;
    assert_eq!((resumed.step, resumed.loader.current_epoch()), (5, 1));
    resumed.train_until(12)?;
    // The processor that wrote it may have rounded differently.
    assert!(resumed.net.weight.tensor()?.sub(&whole.net.weight)?.abs()?.amax(..)?.item::<f32>()? < 1e-5);
    Ok(())
}

#[test]
fn a_failed_load_changes_nothing() -> Result<()> {
    let (file, mut run) = (tempfile::NamedTempFile::new()?.into_temp_path(), Run::new(1)?);
    run.train_until(7)?;
    let before = run.bytes()?;
    let error = run.checkpoint().state("best", &mut 0.0).load(VERSION_1).unwrap_err();
    assert!(error.message().contains("version1.safetensors: its \"best\" does not fit"), "{error}");
    assert!(run.bytes()? == before);

    let good = fs::read(VERSION_1)?;
    let version = good.windows(13).position(|window| window == b"checkpoint\":\"").unwrap() + 13;
    for (at, cause) in [(good.len() - 1, "checksum"), (version, "format version 3")] {
        let mut bad = good.clone();
        bad[at] ^= 2;
        fs::write(&file, bad)?;
        assert!(run.checkpoint().load(&file).unwrap_err().message().contains(cause));
        assert!(run.bytes()? == before);
    }
    Ok(())
}

#[test]
fn a_missing_part_is_an_error_and_an_empty_one_is_not() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?.into_temp_path();
    Checkpoint::new().state("history", &mut Tree::new()).save(&file)?;
    let mut history = tree! { loss: Tensor::new(1.0)? };
    let error = Checkpoint::new().state("History", &mut history).load(&file).unwrap_err();
    assert!(error.message().contains("no part named \"History\""), "{error}");
    assert_eq!(history.len(), 1);
    Checkpoint::new().state("history", &mut history).load(&file)?;
    assert!(history.is_empty());
    Ok(())
}

#[test]
fn it_loads_while_it_is_saved_again() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = &folder.path().join("checkpoint.safetensors");
    let save = |step: u32| Checkpoint::new().state("losses", &mut vec![f64::from(step); 2]).save(path);
    save(0)?;
    std::thread::scope(|scope| {
        let saver = scope.spawn(|| (1..100).try_for_each(save));
        let mut losses: Vec<f64> = Vec::new();
        while !saver.is_finished() {
            Checkpoint::new().without_generator().state("losses", &mut losses).load(path)?;
            assert_eq!(losses[0], losses[1]);
        }
        saver.join().unwrap()
    })
}
