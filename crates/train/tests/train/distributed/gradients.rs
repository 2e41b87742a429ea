use std::sync::atomic::Ordering;
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use tapegrad_autograd::{Autograd, Gradients, Param};
use tapegrad_nn::{BatchNorm1d, Embedding, Forward, Linear, Module};
use tapegrad_tensor::{DType, Error, ErrorKind, Generator, Result, Tensor, manual_seed};
use tapegrad_train::distributed::{DataParallel, World};

use super::{assert_fails, threads};

fn param(shape: usize, dtype: DType) -> Result<Param> {
    Param::new(Tensor::randn(shape)?.to(dtype)?)
}

fn is_same_on_all(world: &World, tensor: &Tensor) -> Result<bool> {
    let all = world.all_gather(tensor.detach().unsqueeze(0)?)?;
    all.eq(tensor.detach())?.all(..)?.item()
}

pub(super) fn modules_start_equal_and_generators_apart(world: &World) -> Result<()> {
    manual_seed(world.rank() as u64);
    let module = BatchNorm1d::new(3)?;
    module.load_state_dict(&module.state_dict()?.map(|leaf| Tensor::randint(0, 1000, leaf.shape()))?)?;
    let (before, position) = (module.state_dict()?, Generator::current().state());
    DataParallel::new(world, &module)?;
    for (after, before) in module.state_dict()?.leaves().zip(before.leaves()) {
        assert!(is_same_on_all(world, after)? && after.equal(before)? == (world.rank() == 0));
    }
    assert_eq!(Generator::current().state() == position, world.rank() == 0);

    manual_seed(0);
    DataParallel::new(world, &module)?;
    assert_eq!(world.all_gather(Tensor::rand(())?)?.unique()?.values.numel(), world.size());
    Ok(())
}

pub(super) fn different_modules_are_refused(world: &World) -> Result<()> {
    let (last, is_last) = (world.size() - 1, world.rank() + 1 == world.size());
    if last > 0 {
        let cause =
            format!("`weight` as trained f32 [2, 3] on cpu, but rank {last} has `weight` as trained f32 [2, 4]");
        assert_fails(DataParallel::new(world, &Linear::new(3 + usize::from(is_last), 2)?), &cause);
        assert_fails(DataParallel::new(world, &Linear::new_with(3, 2, |o| o.bias(!is_last))?), "has nothing more");

        let net = Linear::new(3, 2)?;
        let parallel = DataParallel::new(world, &net)?;
        net.weight.set_frozen(is_last);
        assert_fails(parallel.backward(&net.forward(&Tensor::ones(3)?)?.sum(..)?, 1), "rank 0 has `weight`");
    }
    Ok(())
}

#[track_caller]
fn assert_close(found: &Gradients, expected: &Gradients, params: &[Param]) -> Result<()> {
    for (index, param) in params.iter().enumerate() {
        let forms =
            [found, expected].map(|all| (all.get(param).is_some(), all.get_sparse(param).map(|rows| rows.nnz())));
        assert_eq!(forms[0], forms[1], "parameter {index}");
        if let Some((found, expected)) = found.get(param).zip(expected.get(param)) {
            let tolerance = if found.dtype() == DType::BF16 { 2e-2 } else { 1e-5 };
            assert!(found.allclose_with(&expected, |o| o.rtol(tolerance).atol(1e-6))?, "{found} is not {expected}");
        }
    }
    Ok(())
}

pub(super) fn unused_and_sparse_parameters_get_the_whole_batchs_gradients(world: &World) -> Result<()> {
    let tables = [(); 3].map(|()| Embedding::new_with(9, 2, |o| o.sparse(true)).unwrap());
    let dtypes = [DType::F32, DType::F32, DType::F32, DType::BF16, DType::Complex64, DType::F64];
    let [always, sometimes, never, half, complex, frozen] = &dtypes.map(|dtype| param(3, dtype).unwrap());
    frozen.set_frozen(true);
    // It travels apart from the others of its bucket.
    let large = &param(70_001, DType::F32)?;
    let mut params = tables.parameters();
    params.extend([large, always, sometimes, never, half, complex, frozen].map(Param::clone));
    let loss_of = |rank: usize| {
        let ids = Tensor::new([rank as i64, 5, 5])?;
        let mut terms =
            vec![tables[0].forward(&ids)?, always.tensor()?.mul(rank + 1)?, half.tensor()?, frozen.tensor()?];
        terms.extend([complex.tensor()?.abs()?, large.tensor()?.add(rank)?]);
        match rank {
            0 => terms.extend([tables[1].forward(&ids)?, tables[2].forward(&ids)?]),
            1 => terms.extend([sometimes.tensor()?, tables[2].weight.tensor()?]),
            _ => {}
        }
        Tensor::stack(terms.iter().map(|term| term.square()?.sum(..)).collect::<Result<Vec<_>>>()?, 0)?.sum(..)
    };
    for bucket_bytes in [0usize, 30, 1 << 20] {
        let parallel = DataParallel::new_with(world, &params, |o| o.bucket_bytes(bucket_bytes))?;
        let whole = Tensor::stack((0..world.size()).map(loss_of).collect::<Result<Vec<_>>>()?, 0)?.mean(..)?;
        assert_close(&parallel.backward(&loss_of(world.rank())?, 1)?, &whole.backward()?, &params)?;
    }
    Ok(())
}

pub(super) fn accumulation_weighs_each_rank_by_its_samples(world: &World) -> Result<()> {
    manual_seed(0);
    let (net, x) = (Linear::new(3, 2)?, Tensor::randn([12, 3])?);
    let parallel = DataParallel::new(world, &net)?;
    // The third rank has no samples, and so a loss that is NaN.
    let bounds = [0, 8, 12, 12, 12];
    let (all, own) = (x.slice(0, ..bounds[world.size()])?, x.slice(0, bounds[world.rank()]..bounds[world.rank() + 1])?);
    let (samples, mut gradients) = (own.size(0)?, Gradients::new());
    let half_loss = |start: usize| net.forward(&own.narrow(0, start, samples / 2)?)?.square()?.mean(..)?.div(2);
    half_loss(0)?.backward_into(&mut gradients)?;
    parallel.backward_into(&half_loss(samples / 2)?, samples, &mut gradients)?;
    assert_close(&gradients, &net.forward(&all)?.square()?.mean(..)?.backward()?, &net.parameters())?;
    assert_eq!(parallel.backward(&half_loss(0)?, 0).unwrap_err().kind(), ErrorKind::Argument);
    Ok(())
}

/// The loss of two layers, whose gradient passes through `hook` between them.
fn loss_with_hook(net: &[Linear; 2], hook: impl Fn() -> Result<()> + Send + Sync + 'static) -> Result<Tensor> {
    let hidden = net[0].forward(&Tensor::ones(2)?)?.hook(move |grad| hook().map(|()| grad.clone()))?;
    net[1].forward(&hidden)?.sum(..)
}

#[test]
fn the_last_layers_gradients_are_summed_before_the_first_layers_are_computed() -> Result<()> {
    let rank = |world: World, received: &std::sync::atomic::AtomicUsize| {
        let net = [Linear::new(2, 2)?, Linear::new(2, 2)?];
        let parallel = DataParallel::new_with(&world, &net, |o| o.bucket_bytes(0))?;
        // On two ranks, an all-reduce receives as many bytes as it sums.
        let before = received.load(Ordering::SeqCst);
        let summed = || (received.load(Ordering::SeqCst) - before) / size_of::<f32>();
        let (release, released) = mpsc::channel();
        let released = Mutex::new(released);
        let loss = loss_with_hook(&net, move || Ok(released.lock().unwrap().recv().map_err(std::io::Error::other)?))?;
        std::thread::scope(|scope| {
            let pass = scope.spawn(|| parallel.backward(&loss, 1));
            // The deadline only turns a deadlock into a failure.
            let deadline = Instant::now() + Duration::from_secs(60);
            while summed() < 6 && Instant::now() < deadline {
                std::thread::yield_now();
            }
            let early = summed();
            release.send(()).unwrap();
            assert_eq!((early, pass.join().unwrap()?.len(), summed()), (6, 4, 12));
            Ok(())
        })
    };
    threads::job(2, rank).into_iter().collect()
}

#[test]
fn a_rank_that_fails_between_buckets_fails_the_others() {
    let errors = threads::job(2, |world, _| {
        let (net, fails) = ([Linear::new(2, 2)?, Linear::new(2, 2)?], world.rank() == 1);
        let parallel = DataParallel::new_with(&world, &net, |o| o.bucket_bytes(0))?;
        let hook = move || if fails { Err(Error::new(ErrorKind::Numerical, "hook", "it broke")) } else { Ok(()) };
        parallel.backward(&loss_with_hook(&net, hook)?, 1)
    });
    let messages = Vec::from_iter(errors.iter().map(|outcome| outcome.as_ref().unwrap_err().message()));
    assert_eq!(messages, ["rank 1 has failed or ended", "it broke"]);
}
