//! Everything that a training run needs to go on exactly where it stopped, in one file.

use std::collections::BTreeMap;
use std::path::Path;

use tapegrad_io::{self as io, SaveOptions, about_file};
use tapegrad_nn::Module;
use tapegrad_optim::Optimizer;
use tapegrad_tensor::seam::host_array;
use tapegrad_tensor::{Error, Generator, Result, Tree, bail, ensure};

use crate::State;
use crate::data::{Dataset, Loader, StreamLoader};
use crate::distributed::{Generators, World};

const VERSION: &str = "1";
const VERSION_KEY: &str = "tapegrad.checkpoint";
const CHECKSUM_KEY: &str = "tapegrad.crc32";
const GENERATOR: &str = "generator";
const LOAD: &str = "Checkpoint::load";

/// A list of the named parts of a training run, to save or to load as one.
///
/// It borrows the parts, so make it where it is used, in one function for both directions. This thread's default
/// generator is always a part. A `Schedule` has no state: save the step that it is followed with.
///
/// The file is safetensors, with each part's state dict under its name, a format version and a checksum.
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
    metadata: BTreeMap<String, String>,
    world: World,
}

impl Default for Checkpoint<'_> {
    fn default() -> Self {
        Self {
            parts: vec![(GENERATOR.into(), Box::new(Generator::current()))],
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
        self.add(name, module)
    }

    /// Adds an optimizer's state, learning rates and options.
    pub fn optimizer(self, name: &str, optimizer: &'a mut dyn Optimizer) -> Self {
        self.add(name, optimizer)
    }

    /// Adds a stream's seed and position.
    pub fn stream<B>(self, name: &str, loader: &'a StreamLoader<B>) -> Self {
        self.add(name, loader)
    }

    /// Adds a loader's seed and position.
    pub fn loader(self, name: &str, loader: &'a Loader<impl Dataset>) -> Self {
        self.add(name, loader)
    }

    /// Adds anything else: a step count, a tree, another generator, a plateau schedule, or a [`State`] of your own.
    pub fn state(self, name: &str, state: &'a mut dyn State) -> Self {
        self.add(name, state)
    }

    /// Makes it the checkpoint of a whole job, which every rank must save or load together. Rank 0 writes its parts and
    /// each rank's default generator, and all ranks read the file. If one fails, all get an error. It loads on any
    /// number of ranks.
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
        self.parts.push((name.into(), Box::new(part)));
        self
    }

    /// Writes the parts. A kill or a full disk leaves the previous file whole. Equal runs give equal bytes.
    #[track_caller]
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut tree = Tree::new();
        for ((name, _), state) in self.parts.iter().zip(self.states()?) {
            tree.insert(name, state);
        }
        let outcome = if self.world.rank() == 0 { self.write(path.as_ref(), &tree) } else { Ok(()) };
        self.world.agree("Checkpoint::save", outcome)
    }

    #[track_caller]
    fn write(&self, path: &Path, tree: &Tree) -> Result<()> {
        let checksum = checksum(tree)?;
        io::save_with(path, tree, |options| {
            let add = |options: SaveOptions, (key, value)| options.metadata(key, value);
            self.metadata.iter().fold(options, add).metadata(VERSION_KEY, VERSION).metadata(CHECKSUM_KEY, checksum)
        })
    }

    /// Restores every part or, after an error, none. The file may hold parts that were not asked for.
    #[track_caller]
    pub fn load(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let before = self.states()?;
        let (tree, checksum) = self.world.agree(LOAD, read(path))?;
        self.world.meet(LOAD, &format!("a file with the checksum {checksum}"), 0)?;
        about_file(LOAD, path, || self.restore(tree, &before))
    }

    fn restore(&mut self, mut tree: Tree, before: &[Tree]) -> Result<()> {
        for index in 0..self.parts.len() {
            let (name, part) = &mut self.parts[index];
            if let Err(error) = part.load_state_dict(&tree.remove_subtree(name)) {
                let error = Error::new(error.kind(), "", format!("its {name:?} does not fit: {}", error.message()));
                for ((_, part), state) in self.parts[..index].iter_mut().zip(before) {
                    part.load_state_dict(state)?;
                }
                return Err(error);
            }
        }
        Ok(())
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
        self.parts.iter().map(|(_, part)| part.state_dict()).collect()
    }
}

/// The contents of a sound checkpoint, and their checksum.
#[track_caller]
fn read(path: &Path) -> Result<(Tree, String)> {
    let metadata = io::load_metadata(path)?;
    let tree = io::load(path)?;
    about_file(LOAD, path, || verified(tree, &metadata))
}

fn verified(tree: Tree, metadata: &BTreeMap<String, String>) -> Result<(Tree, String)> {
    match metadata.get(VERSION_KEY) {
        Some(version) if version == VERSION => {}
        Some(version) => bail!(Format, "", "it has format version {version}, but this tapegrad reads {VERSION}"),
        None => bail!(Format, "", "it holds tensors but is no checkpoint; for weights, call the module's `load`"),
    }
    let checksum = checksum(&tree)?;
    ensure!(metadata.get(CHECKSUM_KEY) == Some(&checksum), Format, "", "it is damaged: its checksum is wrong");
    Ok((tree, checksum))
}

/// The CRC-32 of each leaf's path and elements, in the order of the paths' bytes.
fn checksum(tree: &Tree) -> Result<String> {
    let mut crc = flate2::Crc::new();
    for (path, leaf) in BTreeMap::from_iter(tree.iter()) {
        crc.update(path.as_bytes());
        crc.update(host_array("Checkpoint", leaf)?.contiguous()?.bytes());
    }
    Ok(format!("{:08x}", crc.sum()))
}
