//! Checkpoints, and the states of the parts in them.

use std::fs;
use std::path::Path;

use tapegrad::prelude::*;
use tapegrad::{Checkpoint, io};

struct Run {
    net: nn::Linear,
    optimizer: optim::AdamW,
    loader: Loader<Tensor>,
    step: usize,
}

impl Run {
    fn new() -> Result<Self> {
        let net = nn::Linear::new(2, 1)?;
        let optimizer = optim::AdamW::new(net.parameters(), 0.1)?;
        Ok(Self { net, optimizer, loader: Loader::new_with(Tensor::ones([5, 2])?, 2, |o| o.shuffle(true))?, step: 0 })
    }

    fn checkpoint(&mut self) -> Checkpoint<'_> {
        let parts = Checkpoint::new().module("model", &self.net).optimizer("optimizer", &mut self.optimizer);
        parts.loader("loader", &self.loader).state("step", &mut self.step)
    }

    fn step(&mut self) -> Result<()> {
        let Some(batch) = self.loader.epoch(self.loader.current_epoch()).next() else { return Ok(()) };
        self.optimizer.step(&self.net.forward(&batch?.dropout(0.5)?)?.sum(..)?.backward()?)
    }
}

pub(crate) fn seeds(path: &Path) -> Result<Vec<Vec<u8>>> {
    let mut run = Run::new()?;
    run.step()?;
    run.checkpoint().save(path)?;
    Ok(vec![fs::read(path)?])
}

/// The checksum would stop any change, so a file that is refused is saved anew and tried again.
pub(crate) fn resume(path: &Path) -> Result<()> {
    let mut run = Run::new()?;
    if run.checkpoint().load(path).is_err() {
        let mut all = io::load(path)?;
        let mut parts =
            ["generator", "model", "optimizer", "loader", "step"].map(|name| (name, all.remove_subtree(name)));
        let empty = Checkpoint::new().without_generator();
        parts.iter_mut().fold(empty, |checkpoint, (name, part)| checkpoint.state(name, part)).save(path)?;
        run.checkpoint().load(path)?;
    }
    run.step().expect("a run that has been loaded can go on");
    Ok(())
}
