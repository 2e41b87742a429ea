//! An optimizer whose state is divided among the ranks: stage 1 of ZeRO.

use std::cmp::Reverse;

use tapegrad_autograd::{Gradients, Param};
use tapegrad_optim::{Optimizer, Schedule};
use tapegrad_tensor::{DType, Device, Error, ErrorKind, Result, Tensor, Tree, ensure};

use super::World;
use super::world::describe;

const OP: &str = "ZeroRedundancyOptimizer";

/// Gives each parameter to one rank, which alone keeps its state and updates it, and then sends it to the others.
/// The results are those of the optimizer inside. A parameter is never split, so every formula works.
///
/// All ranks must call `step`, with the gradients of [`DataParallel`](super::DataParallel), and `state_dict`. That
/// gives each the whole state, on the CPU and as the plain optimizer has it, so it loads on any number of ranks. A
/// [`Checkpoint`](crate::Checkpoint) saves each rank's part without gathering it.
#[doc(alias("ZeRO", "sharded"))]
#[derive(Debug)]
pub struct ZeroRedundancyOptimizer<O> {
    inner: O,
    shards: Shards,
}

#[derive(Debug)]
struct Shards {
    world: World,
    params: Vec<Param>,
    /// The rank of each parameter.
    owners: Vec<usize>,
}

impl<O: Optimizer> ZeroRedundancyOptimizer<O> {
    /// Shards an optimizer that has all its groups. Ranks whose parameters differ get an error.
    #[track_caller]
    pub fn new(world: &World, optimizer: O) -> Result<Self> {
        let mut sharded = Self { shards: Shards::new(world, optimizer.parameters())?, inner: optimizer };
        sharded.load_state_dict(&sharded.inner.state_dict()?)?;
        Ok(sharded)
    }

    /// The optimizer inside, which has the state of this rank's parameters.
    pub fn inner(&self) -> &O {
        &self.inner
    }

    /// The optimizer inside, to change a group's rate or options on every rank.
    pub fn inner_mut(&mut self) -> &mut O {
        &mut self.inner
    }
}

impl<O: Optimizer> Optimizer for ZeroRedundancyOptimizer<O> {
    fn step(&mut self, gradients: &Gradients) -> Result<()> {
        self.shards.step(&mut self.inner, gradients)
    }

    fn parameters(&self) -> Vec<Param> {
        self.inner.parameters()
    }

    fn lr(&self) -> f64 {
        self.inner.lr()
    }

    fn set_lr(&mut self, lr: f64) -> Result<()> {
        self.inner.set_lr(lr)
    }

    fn map_lrs(&mut self, change: &dyn Fn(f64) -> f64) -> Result<()> {
        self.inner.map_lrs(change)
    }

    fn follow(&mut self, schedule: &Schedule, step: usize) -> Result<()> {
        self.inner.follow(schedule, step)
    }

    fn set_momentum(&mut self, momentum: f64) -> Result<()> {
        self.inner.set_momentum(momentum)
    }

    fn state_dict(&self) -> Result<Tree> {
        self.shards.gather(&self.inner.state_dict()?)
    }

    fn own_part(&self) -> Option<(&dyn Optimizer, Vec<bool>)> {
        Some((&self.inner, self.shards.owners.iter().map(|&owner| owner == self.shards.world.rank()).collect()))
    }

    fn load_state_dict(&mut self, state: &Tree) -> Result<()> {
        let Shards { world, .. } = &self.shards;
        self.inner
            .load_state_dict(&state.filter(|path, _| self.shards.owner(path).is_none_or(|rank| rank == world.rank())))
    }
}

impl Shards {
    /// Deals the parameters out, largest first, each to the rank that has least. Frozen ones have no state, and come
    /// last.
    #[track_caller]
    fn new(world: &World, params: Vec<Param>) -> Result<Self> {
        let is_whole = params.iter().all(|param| param.placement().is_none());
        ensure!(is_whole, Argument, OP, "the parameters are sharded, and so a plain optimizer's state is too");
        let values = params.iter().map(Param::tensor).collect::<Result<Vec<_>>>()?;
        let line = |index: usize| {
            let role = if params[index].is_frozen() { "frozen" } else { "trained" };
            format!("\nparameter {index} as {role} {}", describe(&values[index]))
        };
        world.meet(OP, &String::from_iter((0..params.len()).map(line)), 0)?;

        let mut order: Vec<usize> = (0..params.len()).collect();
        order.sort_by_key(|&index| (params[index].is_frozen(), Reverse(values[index].numel())));
        let mut owners = vec![0; params.len()];
        let mut loads = vec![0; world.size()];
        for index in order {
            owners[index] = (0..loads.len()).min_by_key(|&rank| loads[rank]).unwrap_or(0);
            loads[owners[index]] += values[index].numel();
        }
        Ok(Self { world: world.clone(), params, owners })
    }

    #[track_caller]
    fn step(&self, inner: &mut dyn Optimizer, gradients: &Gradients) -> Result<()> {
        ensure!(inner.parameters().len() == self.params.len(), Argument, OP, "a group was added after the sharding");
        let mut own = Gradients::new();
        let mut stepped = vec![Vec::new(); self.world.size()];
        for (param, &owner) in self.params.iter().zip(&self.owners) {
            let is_own = owner == self.world.rank();
            if let Some(rows) = gradients.get_sparse(param) {
                is_own.then(|| own.insert_sparse(param, &rows)).transpose()?;
            } else if let Some(grad) = gradients.get(param) {
                is_own.then(|| own.insert(param, grad)).transpose()?;
            } else {
                continue;
            }
            stepped[owner].push(param);
        }
        // A rank may have nothing to do, but that none has is the inner optimizer's error.
        if !own.is_empty() || stepped.iter().all(Vec::is_empty) {
            inner.step(&own)?;
        }
        if self.world.size() > 1 {
            for (owner, params) in stepped.iter().enumerate() {
                let values = params.iter().map(|param| param.tensor()).collect::<Result<_>>()?;
                self.world
                    .broadcast_all(OP, values, owner, |index, value| params[index].update(|own| own.copy_(value)))?;
            }
        }
        Ok(())
    }

    /// The rank that keeps a path of the state. All keep those that belong to no parameter.
    fn owner(&self, path: &str) -> Option<usize> {
        self.owners.get(number_of(path)?).copied()
    }

    /// The whole state, in the plain optimizer's order.
    #[track_caller]
    fn gather(&self, own: &Tree) -> Result<Tree> {
        let own = own.to(Device::cpu())?;
        let shard = own.filter(|path, _| self.owner(path).is_some());
        let mut leaves = Vec::new();
        for (rank, outline) in self.world.texts(OP, &outline(&shard))?.into_iter().enumerate() {
            let mut theirs = if rank == self.world.rank() { shard.clone() } else { zeros(&outline)? };
            let paths = Vec::from_iter(theirs.paths().map(String::from));
            let models = theirs.flatten();
            self.world.broadcast_all(OP, models, rank, |index, value| {
                theirs.insert(&paths[index], value);
                Ok(())
            })?;
            leaves.extend(theirs);
        }
        leaves.sort_by_key(|(path, _)| number_of(path));
        Ok(leaves.into_iter().chain(own.filter(|path, _| self.owner(path).is_none())).collect())
    }
}

/// The `N` of `state.N.name`.
fn number_of(path: &str) -> Option<usize> {
    path.strip_prefix("state.")?.split_once('.')?.0.parse().ok()
}

/// A line for each leaf, with its path, its dtype and its sizes between tabs.
fn outline(tree: &Tree) -> String {
    let sizes = |leaf: &Tensor| String::from_iter(leaf.shape().iter().map(|size| format!("\t{size}")));
    tree.iter().map(|(path, leaf)| format!("{path}\t{}{}\n", leaf.dtype(), sizes(leaf))).collect()
}

/// Zeros that have an [`outline`].
fn zeros(outline: &str) -> Result<Tree> {
    let parse = |line: &'_ str| {
        let mut fields = line.split('\t');
        let path = fields.next()?.to_owned();
        let name = fields.next()?;
        let dtype = *DType::ALL.iter().find(|dtype| dtype.to_string() == name)?;
        Some((path, dtype, fields.map(|size| size.parse().ok()).collect::<Option<Vec<usize>>>()?))
    };
    let leaf = |line: &str| {
        let unreadable = || Error::new(ErrorKind::Distributed, OP, format!("another rank has the state {line:?}"));
        let (path, dtype, shape) = parse(line).ok_or_else(unreadable)?;
        Ok((path, Tensor::zeros_with((), |o| o.dtype(dtype))?.broadcast_to(shape)?))
    };
    outline.lines().map(leaf).collect()
}
