use std::path::Path;

use tapegrad_nn::{self as nn, Forward, Linear, Module, Sequential};
use tapegrad_optim::{AdamW, GradScaler, Optimizer, Schedule};
use tapegrad_tensor::{DType, Result, Tensor, manual_seed};
use tapegrad_train::Checkpoint;
use tapegrad_train::data::Loader;
use tapegrad_train::distributed::{DataParallel, World, ZeroRedundancyOptimizer};

use super::threads;

/// Each epoch has two batches of 12 samples and one of 7, which neither two nor three ranks divide.
struct Run {
    world: World,
    net: Sequential,
    parallel: DataParallel,
    optimizer: Box<dyn Optimizer>,
    loader: Loader<(Tensor, Tensor)>,
    losses: Vec<f64>,
}

impl Run {
    fn new(world: &World, is_sharded: bool, dropout: f64) -> Result<Self> {
        manual_seed(0);
        let x = Tensor::randn([31, 4])?;
        let net = nn::sequential![Linear::new(4, 8)?, nn::Tanh::new(), nn::Dropout::new(dropout)?, Linear::new(8, 1)?];
        let parallel = DataParallel::new_with(world, &net, |o| o.bucket_bytes(32))?;
        let mut optimizer = AdamW::new(&net.parameters()[..2], 0.02)?;
        optimizer.add_group(&net.parameters()[2..], 0.01, |o| o.amsgrad(true))?;
        let dataset = (x.clone(), x.sin()?.prod(1)?.unsqueeze(1)?);
        Ok(Self {
            world: world.clone(),
            optimizer: if is_sharded {
                Box::new(ZeroRedundancyOptimizer::new(world, optimizer)?)
            } else {
                Box::new(optimizer)
            },
            loader: Loader::new_with(dataset, 12 / world.size(), |o| o.shuffle(true).world(world))?,
            losses: Vec::new(),
            net,
            parallel,
        })
    }

    fn checkpoint(&mut self) -> Checkpoint<'_> {
        let parts = Checkpoint::new().world(&self.world).module("model", &self.net).loader("loader", &self.loader);
        parts.optimizer("optimizer", &mut *self.optimizer).state("losses", &mut self.losses)
    }

    fn train_until(&mut self, end: usize) -> Result<&mut Self> {
        for epoch in self.loader.current_epoch().. {
            for batch in self.loader.epoch(epoch) {
                let (x, y) = batch?;
                let (loss, samples) = (self.net.forward(&x)?.mse_loss(y)?, x.size(0)?);
                self.optimizer.step(&self.parallel.backward(&loss, samples)?)?;
                let sums = Tensor::new([loss.item::<f64>()?, 1.0])?.mul(samples)?;
                let sums = self.world.all_reduce(sums)?.to_vec::<f64>()?;
                self.losses.push(sums[0] / sums[1]);
                if self.losses.len() == end {
                    return Ok(self);
                }
            }
        }
        unreachable!("the epochs do not end")
    }

    /// Goes on from a checkpoint, if there is one, and saves it again.
    fn resume_until(&mut self, end: usize, path: &Path) -> Result<Vec<f64>> {
        if path.exists() {
            self.checkpoint().load(path)?;
        }
        self.train_until(end)?.checkpoint().save(path)?;
        Ok(self.losses.clone())
    }
}

#[track_caller]
fn assert_follows_one_process(losses: &[f64]) -> Result<()> {
    let mut alone = Run::new(&World::alone(), false, 0.0)?;
    let expected = &alone.train_until(losses.len())?.losses;
    assert!(losses.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5), "{losses:?} are not {expected:?}");
    Ok(())
}

pub(super) fn losses_follow_those_of_one_process(world: &World) -> Result<()> {
    let (mut plain, mut sharded) = (Run::new(world, false, 0.0)?, Run::new(world, true, 0.0)?);
    assert_follows_one_process(&plain.train_until(50)?.losses)?;
    assert_eq!(sharded.train_until(50)?.losses, plain.losses);
    let [plain, sharded] = [plain.optimizer.state_dict()?, sharded.optimizer.state_dict()?];
    assert!(
        plain.paths().eq(sharded.paths()) && plain.leaves().zip(sharded.leaves()).all(|(a, b)| a.equal(b).unwrap())
    );
    Ok(())
}

pub(super) fn a_failed_save_or_load_fails_on_every_rank(world: &World) -> Result<()> {
    let (folder, mut run) = (tempfile::tempdir()?, Run::new(world, false, 0.0)?);
    let error = run.checkpoint().save(folder.path().join("absent/run")).unwrap_err();
    assert!(error.message().contains("absent/run"), "{error}");
    // Each rank has a folder of its own, so only rank 0 finds the file.
    run.checkpoint().save(folder.path().join("run"))?;
    run.train_until(1)?;
    assert_eq!(run.checkpoint().load(folder.path().join("run")).is_ok(), world.size() == 1);
    assert_eq!(run.losses.is_empty(), world.size() == 1);
    Ok(())
}

#[test]
fn each_rank_keeps_only_its_share_of_the_state() -> Result<()> {
    let kept = threads::job(3, |world, _| {
        let net = (0..6).map(|_| Linear::new(4, 4)).collect::<Result<Vec<_>>>()?;
        let parallel = DataParallel::new(&world, &net)?;
        let mut optimizer = ZeroRedundancyOptimizer::new(&world, AdamW::new(net.parameters(), 0.1)?)?;
        let loss = net.iter().try_fold(Tensor::ones(4)?, |x, layer| layer.forward(&x))?.sum(..)?;
        optimizer.step(&parallel.backward(&loss, 1)?)?;
        let moments = optimizer.inner().state_dict()?.filter(|path, _| path.ends_with("exp_avg"));
        Ok(moments.leaves().map(Tensor::numel).sum())
    });
    assert_eq!(kept.into_iter().collect::<Result<Vec<usize>>>()?, [40; 3]);
    Ok(())
}

#[test]
fn a_sharded_optimizer_keeps_base_rates_and_the_f32_state_of_half_parameters() -> Result<()> {
    let outcomes = threads::job(2, |world, _| {
        let net = Linear::new(4, 4)?.to(DType::F16)?;
        let parallel = DataParallel::new(&world, &net)?;
        let mut optimizer = AdamW::new([&net.weight], 0.5)?;
        optimizer.add_group(&net.bias, 0.25, |o| o)?;
        let mut optimizer = ZeroRedundancyOptimizer::new(&world, optimizer)?;
        optimizer.map_lrs(&|lr| lr.min(0.375))?;
        optimizer.follow(&Schedule::cosine(0.5, 4, 0.125)?, 0)?;
        assert_eq!(optimizer.inner().group_lrs(), [0.375, 0.25]);
        optimizer.follow(&Schedule::cosine(0.5, 4, 0.125)?, 4)?;
        assert_eq!(optimizer.inner().group_lrs(), [0.125, 0.125]);

        let loss = net.forward(&Tensor::ones(4)?.to(DType::F16)?)?.sum(..)?.mul(1e-4)?;
        optimizer.step(&parallel.backward(&loss, 1)?)?;
        let squares = optimizer.state_dict()?.filter(|path, _| path.ends_with("exp_avg_sq")).ravel()?;
        assert_eq!((squares.dtype(), squares.numel()), (DType::F32, 20));
        squares.gt(0)?.all(..)?.item::<bool>()
    });
    assert_eq!(outcomes.into_iter().collect::<Result<Vec<_>>>()?, [true; 2]);
    Ok(())
}

#[test]
fn a_rank_without_samples_unscales_like_the_others() -> Result<()> {
    let outcomes = threads::job(2, |world, _| {
        let net = Linear::new(1, 1)?;
        let parallel = DataParallel::new(&world, &net)?;
        let mut scaler = GradScaler::new_with(|o| o.init_scale(8).growth_interval(1))?;
        let mut slopes = Vec::new();
        for _ in 0..3 {
            let loss = scaler.scale(&net.forward(&Tensor::full(1, 3f32)?)?.sum(..)?)?;
            let gradients = scaler.unscale(parallel.backward(&loss, world.rank())?, net.parameters())?;
            slopes.push(gradients.expect("nothing overflows").wrt(&net.weight)?.item::<f32>()?);
        }
        Ok((slopes, scaler.current_scale()))
    });
    assert_eq!(outcomes.into_iter().collect::<Result<Vec<_>>>()?, vec![(vec![3.0; 3], 64.0); 2]);
    Ok(())
}

#[test]
fn a_checkpoint_resumes_on_any_number_of_ranks() -> Result<()> {
    let (folder, mut losses) = (tempfile::tempdir()?, Vec::new());
    let path = folder.path().join("run");
    for (ranks, is_sharded, end) in [(2, true, 4), (3, true, 8), (1, false, 12), (4, true, 16), (2, false, 20)] {
        let resume = |world: World, _: &_| Run::new(&world, is_sharded, 0.0)?.resume_until(end, &path);
        losses = threads::job(ranks, resume).swap_remove(0)?;
    }
    assert_follows_one_process(&losses)
}

#[test]
fn a_job_with_dropout_that_resumes_on_as_many_ranks_ends_with_the_same_bytes() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for (name, end) in [("whole", 8), ("pieces", 4), ("pieces", 8)] {
        let resume = |world: World, _: &_| Run::new(&world, true, 0.3)?.resume_until(end, &folder.path().join(name));
        threads::job(2, resume).swap_remove(0)?;
    }
    let [whole, pieces] =
        ["whole", "pieces"].map(|name| tapegrad_io::save_bytes(&tapegrad_io::load(folder.path().join(name))?));
    assert!(whole? == pieces?);
    Ok(())
}
