//! Parameters that are divided among the ranks.

use std::sync::atomic::Ordering;

use tapegrad_autograd::{Autograd, Gradients, Param, checkpoint, no_grad};
use tapegrad_nn::{self as nn, Apply, Forward, Linear, Module, Projection, Sequential};
use tapegrad_optim::{self as optim, AdamW, GradScaler, Optimizer, SGD};
use tapegrad_tensor::{DType, Device, ErrorKind, Result, Tensor, autocast, compile_with, manual_seed};
use tapegrad_train::distributed::{DataParallel, FullySharded, World, ZeroRedundancyOptimizer};

use super::{assert_close, assert_fails, threads};

/// It has weights that are tied, frozen, adapted, recurrent, parametrized and unused, one of a single row, and a
/// number. Few of its sizes divide among the ranks.
#[derive(Module)]
pub(super) struct Net {
    table: nn::Embedding,
    recurrent: nn::GRU,
    adapted: Projection,
    normed: Linear,
    gate: Linear,
    unused: Linear,
    head: Linear,
    temperature: Param,
}

impl Net {
    pub(super) fn new() -> Result<Self> {
        let table = nn::Embedding::new(7, 5)?;
        table.weight.update(|weight| weight.mul_(0.5))?;
        let mut adapted = vec![Projection::Dense(Linear::new(6, 5)?)];
        nn::utils::add_lora(&mut adapted, 2, ["0"])?;
        let normed = nn::utils::weight_norm(Linear::new(5, 5)?)?;
        Ok(Self {
            head: Linear::from_params(table.weight.clone(), None),
            table,
            recurrent: nn::GRU::new_with(5, 6, |o| o.batch_first(true))?,
            adapted: adapted.swap_remove(0),
            normed,
            gate: Linear::new(5, 1)?.clone(),
            unused: Linear::new(2, 2)?,
            temperature: Param::new(Tensor::new(1.5f32)?)?,
        })
    }

    /// Of predicting each token of `[N, T]` from those before it.
    pub(super) fn loss(&self, tokens: &Tensor) -> Result<Tensor> {
        let x = self.recurrent.forward(&tokens.slice(1, ..-1)?.apply(&self.table)?)?.output;
        let x = checkpoint(|x| x.apply(&self.adapted)?.tanh()?.apply(&self.normed), &x)?;
        let logits = x.mul(x.apply(&self.gate)?.sigmoid()?)?.apply(&self.head)?.mul(&self.temperature)?;
        logits.flatten(0, 1)?.cross_entropy(tokens.slice(1, 1..)?.ravel()?)
    }
}

/// This rank's share of the 11 rows of a step.
pub(super) fn batch(world: &World, step: usize) -> Result<Tensor> {
    let tokens = Tensor::arange(44)?.add(step)?.square()?.div(3)?.to(DType::I64)?.remainder(7)?.reshape([11, 4])?;
    tokens.slice(0, 11 * world.rank() / world.size()..11 * (world.rank() + 1) / world.size())
}

type Backward<'a> = &'a dyn Fn(&Tensor, usize, &mut Gradients) -> Result<()>;

/// The loss and the gradients' norm of each step. The steps take turns at accumulating in either way, and at `compile`.
fn train(world: &World, net: &Net, backward: Backward<'_>, steps: usize) -> Result<Tensor> {
    let mut optimizer = AdamW::new(net.parameters(), 0.01)?;
    let mut figures = Vec::new();
    for step in 0..steps {
        let tokens = batch(world, step)?;
        let samples = tokens.size(0)?;
        let mut learn = || {
            let mut gradients = Gradients::new();
            let half = || net.loss(&tokens)?.div(2);
            match step % 3 {
                0 => half()?.backward_into(&mut gradients)?,
                _ => backward(&half()?, samples, &mut gradients)?,
            }
            let loss = half()?;
            backward(&loss, samples, &mut gradients)?;
            let norm = optim::clip_grad_norm(&mut gradients, net.parameters(), 0.3)?.total_norm;
            optimizer.step(&gradients)?;
            Tensor::stack([world.all_reduce(loss.detach().mul(2.0 * samples as f64 / 11.0)?)?, norm], 0)
        };
        figures.push(if step % 2 == 0 { learn()? } else { compile_with(|o| o.fewest_elements(0), learn)? });
    }
    Tensor::stack(figures, 0)
}

pub(super) fn sharded_losses_follow_those_of_one_process(world: &World) -> Result<()> {
    manual_seed(0);
    let start = Net::new()?;
    let expected = train(&World::alone(), &start.clone(), &|loss, _, into| loss.backward_into(into), 50)?;
    for (block_bytes, steps) in [(200usize, 50), (0, 3), (1 << 20, 3)] {
        let net = start.clone();
        let parallel = FullySharded::new_with(world, &net, |o| o.block_bytes(block_bytes))?;
        let found = train(world, &net, &|loss, samples, into| parallel.backward_into(loss, samples, into), steps)?;
        let error = found.sub(expected.slice(0, ..steps)?)?.abs()?.amax(..)?.item::<f64>()?;
        assert!(error <= 1e-5, "{error}");
    }
    Ok(())
}

pub(super) fn building_in_slices_gives_the_weights_of_one_process(world: &World) -> Result<()> {
    manual_seed(0);
    let whole = Net::new()?;
    manual_seed(world.rank() as u64);
    let (net, _parallel) = FullySharded::build(world, Net::new)?;
    let [found, expected] = [net.state_dict()?, whole.state_dict()?];
    assert!(found.paths().eq(expected.paths()));
    found.leaves().zip(expected.leaves()).for_each(|(a, b)| assert!(a.equal(b).unwrap()));

    let count = |net: &Net| net.parameters().iter().map(|param| param.tensor().unwrap().numel()).sum::<usize>();
    // Every rank has the one number.
    assert_eq!(world.all_reduce(count(&net) - 1)?.item::<i64>()? as usize, count(&whole) - 1);
    Ok(())
}

pub(super) fn a_module_is_read_written_and_copied_whole(world: &World) -> Result<()> {
    manual_seed(0);
    let (net, other, x) = (Linear::new(2, 3)?, Linear::new(2, 3)?, Tensor::randn([4, 2])?);
    let first = net.forward(&x)?;
    let parallel = FullySharded::new(world, &net)?;
    let (snapshot, old_weight) = (net.clone(), net.weight.tensor()?);

    let folder = tempfile::tempdir()?;
    let path = folder.path().join("weights");
    other.save(&path)?;
    net.load(&path)?;
    assert_close(&net.forward(&x)?, &other.forward(&x)?);
    assert_close(&snapshot.forward(&x)?, &first);
    assert_close(&old_weight, &snapshot.weight.tensor()?);

    net.load_state_dict(&snapshot.state_dict()?)?;
    net.save(&path)?;
    other.load(&path)?;
    assert_close(&other.forward(&x)?, &first);
    Linear::new(2, 4)?.save(&path)?;
    assert!(net.load(&path).unwrap_err().message().contains("has shape [4]"));

    let net = net.to(DType::F64)?;
    parallel.unshard()?;
    if world.rank() == 0 {
        assert_close(&net.forward(&x.to(DType::F64)?)?.to(DType::F32)?, &first);
        assert_eq!(net.parameters()[0].tensor()?.shape(), [3, 2]);
    }
    Ok(())
}

pub(super) fn an_overflow_in_one_slice_skips_the_step_on_all_ranks(world: &World) -> Result<()> {
    let weight = Param::new(Tensor::ones(4)?)?;
    let parallel = FullySharded::new(world, &weight)?;
    let mut optimizer = SGD::new(weight.parameters(), 1.0)?;
    let mut scaler = GradScaler::new();
    for (last, is_taken) in [(f32::INFINITY, false), (2.0, true)] {
        let loss = scaler.scale(&Tensor::new([1.0, 1.0, 1.0, last])?.mul(&weight)?.sum(..)?)?;
        assert_eq!(scaler.step(&mut optimizer, parallel.backward(&loss, 1)?)?, is_taken);
    }
    assert_close(&weight.tensor()?, &Tensor::new([0.0f32, 0.0, 0.0, -1.0])?);
    Ok(())
}

fn layers() -> Result<Sequential> {
    manual_seed(0);
    let layer = |_| Linear::new_with(8, 8, |o| o.bias(false));
    Ok(nn::sequential![(0..8).map(layer).collect::<Result<Vec<_>>>()?])
}

#[test]
fn the_tape_keeps_no_weight_even_if_it_is_frozen_or_converted() -> Result<()> {
    const WEIGHT_BYTES: usize = 8 * 8 * 4;

    let rank = |world: World, received: &std::sync::atomic::AtomicUsize| {
        let (net, whole) = (layers()?, layers()?);
        [&net, &whole].into_iter().for_each(|net| net.parameters()[3].set_frozen(true));
        let parallel = FullySharded::new_with(&world, &net, |o| o.block_bytes(WEIGHT_BYTES))?;
        let loss = |net: &Sequential| autocast(DType::BF16, || net.forward(&Tensor::ones([2, 8])?)?.mse_loss(1.0));
        let expected = whole.named_gradients(&loss(&whole)?.backward()?);
        for _ in 0..3 {
            let before = received.load(Ordering::SeqCst);
            let found = net.named_gradients(&parallel.backward(&loss(&net)?, 1)?);
            // Eight gathers forward, six for the backward passes of all layers but the first and the last, and seven
            // sums.
            assert_eq!(received.load(Ordering::SeqCst) - before, (8 + 6 + 7) * WEIGHT_BYTES / 2);
            for (found, expected) in found.leaves().zip(expected.leaves()) {
                assert_close(found, &expected.narrow(0, 4 * world.rank(), 4)?);
            }
        }
        Ok(())
    };
    threads::job(2, rank).into_iter().collect()
}

#[test]
fn the_next_block_is_gathered_before_it_is_read() -> Result<()> {
    let rank = |world: World, received: &std::sync::atomic::AtomicUsize| {
        let net = layers()?;
        let weights = net.parameters();
        let parallel = FullySharded::new_with(&world, &net, |o| o.block_bytes(2 * 256))?;
        _ = parallel.backward(&net.forward(&Tensor::ones(8)?)?.sum(..)?, 1)?;
        let before = received.load(Ordering::SeqCst);
        _ = no_grad(|| Tensor::ones(8)?.linear(&weights[0]))?;
        world.barrier()?;
        assert_eq!(received.load(Ordering::SeqCst) - before, 4 * 256 / 2);
        Ok(())
    };
    threads::job(2, rank).into_iter().collect()
}

#[test]
fn what_cannot_work_on_slices_is_refused() -> Result<()> {
    let rank = |world: World, _: &_| {
        let net = vec![Linear::new(2, 2)?, Linear::new(2, 2)?];
        let mut early = SGD::new(net.parameters(), 0.1)?;
        let parallel = FullySharded::new(&world, &net)?;
        let x = Tensor::ones(2)?;
        let gradients = parallel.backward(&net.forward(&x)?.sum(..)?, 1)?;
        let errors = [
            early.step(&gradients).err(),
            optim::Adafactor::new(net.parameters(), 0.1).err(),
            optim::Muon::new(&net.parameters()[..1], 0.1).err(),
            optim::LBFGS::new(net.parameters(), 0.1).err(),
            ZeroRedundancyOptimizer::new(&world, SGD::new(net.parameters(), 0.1)?).err(),
            DataParallel::new(&world, &net).err(),
            FullySharded::new(&world, &net).err(),
            net.functional_call(&net.state_dict()?, |net| net.forward(&x)).err(),
        ];
        errors.iter().for_each(|error| assert!(error.as_ref().unwrap().message().contains("sharded"), "{error:?}"));
        let on_meta = Linear::new(2, 2)?.to(Device::meta())?;
        assert_eq!(FullySharded::new(&world, &on_meta).unwrap_err().kind(), ErrorKind::Device);

        let net = vec![Linear::new(2, 2)?, Linear::new(2, 2)?];
        FullySharded::new(&world, &net)?;
        assert_fails(net[world.rank()].forward(&x), "`0.weight` as f32 [2, 2], but rank 1 has parameter 2 `1.weight`");
        Ok(())
    };
    threads::job(2, rank).into_iter().collect()
}
