//! Everything that a training run needs to go on exactly where it stopped.

mod format;
mod read;
mod write;

use std::collections::BTreeMap;
use std::path::Path;

use tapegrad_io::about_file;
use tapegrad_nn::{Module, OwnState};
use tapegrad_optim::Optimizer;
use tapegrad_tensor::{Error, Generator, Result, Tree, ensure};

use self::format::{PART_SEPARATOR, PARTS_KEY};
use self::read::Saved;
use crate::State;
use crate::data::{Dataset, Loader, StreamLoader};
use crate::distributed::{Generators, World};
use crate::state::{Division, Share};

const GENERATOR: &str = "generator";
const SAVE: &str = "Checkpoint::save";
const LOAD: &str = "Checkpoint::load";

/// A list of the named parts of a training run, to save or to load as one.
///
/// It borrows the parts, so make it where it is used, in one function for both directions. This thread's default
/// generator is always a part. A `Schedule` has no state: save the step that it is followed with.
///
/// The file is safetensors, with each part's state dict under its name, a format version and a checksum. If parameters
/// or optimizer state are divided among ranks, each rank writes such a file, and the path holds their index.
///
/// ```
/// # use {tapegrad_nn::{self as nn, Module}, tapegrad_optim as optim, tapegrad_train::Checkpoint};
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("run.safetensors");
/// let net = nn::Linear::new(4, 2)?;
/// let mut step = 100usize;
/// let mut optimizer = optim::AdamW::new(net.parameters(), 1e-3)?;
/// let mut checkpoint =
///     Checkpoint::new().module("model", &net).optimizer("optimizer", &mut optimizer).state("step", &mut step);
/// checkpoint.save(&path)?;
/// checkpoint.load(&path)?;
/// # Ok::<(), tapegrad_tensor::Error>(())
/// ```
#[must_use]
pub struct Checkpoint<'a> {
    parts: Vec<(String, Box<dyn State + 'a>)>,
    /// How many of the last parts are loaders. Loading one ends its pass for good, so all else that can fail comes
    /// first.
    loaders: usize,
    metadata: BTreeMap<String, String>,
    world: World,
}

impl Default for Checkpoint<'_> {
    fn default() -> Self {
        Self {
            parts: vec![(GENERATOR.into(), Box::new(Generator::current()))],
            loaders: 0,
            metadata: BTreeMap::new(),
            world: World::alone(),
        }
    }
}

impl<'a> Checkpoint<'a> {
    /// A checkpoint of the default generator alone.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a module's parameters and buffers.
    pub fn module(self, name: &str, module: &'a dyn Module) -> Self {
        self.add(name, OwnState(module))
    }

    /// Adds an optimizer's state, learning rates and options.
    pub fn optimizer(self, name: &str, optimizer: &'a mut dyn Optimizer) -> Self {
        self.add(name, optimizer)
    }

    /// Adds a stream's seed and position.
    pub fn stream<B>(self, name: &str, loader: &'a StreamLoader<B>) -> Self {
        self.add_loader(name, loader)
    }

    /// Adds a loader's seed and position.
    pub fn loader(self, name: &str, loader: &'a Loader<impl Dataset>) -> Self {
        self.add_loader(name, loader)
    }

    /// Adds anything else: a step count, a tree, another generator, a plateau schedule, or a [`State`] of your own.
    pub fn state(self, name: &str, state: &'a mut dyn State) -> Self {
        self.add(name, state)
    }

    /// Makes it the checkpoint of a whole job, which every rank must save or load together. Each rank's default
    /// generator is saved, and so is what is divided among them. All else is taken from rank 0. If one fails, all get
    /// an error. It loads on any number of ranks.
    pub fn world(mut self, world: &World) -> Self {
        if let Some((_, part)) = self.parts.first_mut().filter(|(name, _)| name == GENERATOR) {
            *part = Box::new(Generators(world.clone()));
        }
        Self { world: world.clone(), ..self }
    }

    /// Leaves out the default generator.
    pub fn without_generator(mut self) -> Self {
        self.parts.retain(|(name, _)| name != GENERATOR);
        self
    }

    /// Adds text to save, which `io::load_metadata` reads before any model is built.
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    fn add(mut self, name: &str, part: impl State + 'a) -> Self {
        self.parts.insert(self.parts.len() - self.loaders, (name.into(), Box::new(part)));
        self
    }

    fn add_loader(self, name: &str, loader: impl State + 'a) -> Self {
        Self { loaders: self.loaders + 1, ..self.add(name, loader) }
    }

    /// Writes the parts. A kill or a full disk leaves the previous file whole. Equal runs give equal bytes.
    #[track_caller]
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let division = self.division(SAVE)?;
        let mut tree = Tree::new();
        for ((name, _), state) in self.parts.iter().zip(self.states()?) {
            tree.insert(name, state);
        }
        let mut metadata = self.metadata.clone();
        metadata.insert(PARTS_KEY.into(), self.names().join(PART_SEPARATOR));
        if self.world.size() > 1 && !division.is_empty() {
            return write::in_pieces(&self.world, path, &tree, &division, &metadata);
        }
        let outcome = if self.world.rank() == 0 { write::whole(path, &tree, &metadata) } else { Ok(()) };
        self.world.agree(SAVE, outcome)
    }

    /// Restores every part or, after an error, none. The file must hold them all, and may hold others.
    #[track_caller]
    pub fn load(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let division = self.division(LOAD)?;
        let before = self.states()?;
        let names = self.names();
        let read = Saved::open(path).and_then(|mut saved| Ok((saved.read_own(&names, &division)?, saved.digest())));
        let (mut tree, digest) = self.world.agree(LOAD, read)?;
        self.world.meet(LOAD, &format!("a file with the checksum {digest}"), 0)?;

        let mut restored = 0;
        let outcome = about_file(LOAD, path, || {
            for (name, part) in &mut self.parts {
                let misfit = |error: Error| {
                    Error::new(error.kind(), "", format!("its {name:?} does not fit: {}", error.message()))
                };
                part.load_state_dict(&tree.remove_subtree(name)).map_err(misfit)?;
                restored += 1;
            }
            Ok(())
        });
        let outcome = self.world.agree(LOAD, outcome);
        if outcome.is_err() {
            self.parts[..restored]
                .iter_mut()
                .zip(&before)
                .try_for_each(|((_, part), state)| part.load_state_dict(state))?;
        }
        outcome
    }

    /// Writes the part `name` of the checkpoint at `path` to `to`, as an ordinary safetensors file. A module's `load`
    /// then reads it, however many ranks have saved the checkpoint. It needs no job, and holds one tensor at a time.
    #[doc(alias("consolidate", "dcp_to_torch_save"))]
    #[track_caller]
    pub fn export(path: impl AsRef<Path>, name: &str, to: impl AsRef<Path>) -> Result<()> {
        tapegrad_io::save(to, &Saved::open(path.as_ref())?.into_part(name)?)
    }

    fn names(&self) -> Vec<&str> {
        self.parts.iter().map(|(name, _)| &**name).collect()
    }

    /// What of all the parts is divided among the ranks.
    #[track_caller]
    fn division(&self, op: &'static str) -> Result<Division> {
        let mut division = Division::new();
        for (name, part) in &self.parts {
            for (path, share) in part.division() {
                if self.world.size() > 1 {
                    division.insert(Tree::join(name, &path), share);
                } else if let Share::Rows(placement) = share {
                    let is_whole = placement.rows().len() == placement.whole_shape()[0];
                    ensure!(is_whole, Argument, op, "{name:?} is sharded, so the checkpoint needs its `world`");
                }
            }
        }
        Ok(division)
    }

    #[track_caller]
    fn states(&self) -> Result<Vec<Tree>> {
        for (index, (name, _)) in self.parts.iter().enumerate() {
            let is_new = self.parts[..index].iter().all(|(other, _)| other != name);
            ensure!(is_new, Argument, "Checkpoint", "two parts are named {name:?}");
            ensure!(
                !name.is_empty() && !name.contains('.'),
                Argument,
                "Checkpoint",
                "the name {name:?} is empty or has a dot"
            );
        }
        let is_job = self.world.size() > 1;
        self.parts.iter().map(|(_, part)| if is_job { part.own_state() } else { part.state_dict() }).collect()
    }
}
