//! Whole programs on a CUDA device: a GPU, or its stand-in.

#[path = "../../../train/tests/train/distributed/threads.rs"]
mod threads;

use tapegrad::data::Loader;
use tapegrad::distributed::{DataParallel, World, ZeroRedundancyOptimizer};
use tapegrad::nn::{Lambda, Linear, Sequential, sequential};
use tapegrad::prelude::*;
use tapegrad::{ErrorKind, s};
use tapegrad_cuda::{Context, Path};

fn contexts() -> [&'static Context; 2] {
    tapegrad_cuda::testing::contexts().unwrap()
}

/// A small network with a layer of each fused kind. It maps `[4, 6]` tokens to 3 classes.
fn network() -> Result<Sequential> {
    let attend = |x: &Tensor| x.scaled_dot_product_attention_with(x, x, |o| o.is_causal(true))?.add(x);
    Ok(sequential![
        nn::Embedding::new(10, 8)?,
        nn::LayerNorm::new(8)?,
        Lambda::new(attend),
        nn::Dropout::new(0.25)?,
        Lambda::new(|x: &Tensor| x.unsqueeze(1)),
        nn::Conv2d::new_with(1, 4, 3, |o| o.padding(1).bias(false))?,
        nn::BatchNorm2d::new(4)?,
        nn::GELU::new(),
        nn::MaxPool2d::new(2),
        nn::Flatten::new(),
        Linear::new(48, 3)?,
    ])
}

/// The losses of a few steps, still on the device.
fn train(device: &Device) -> Result<Tensor> {
    manual_seed(0);
    let net = network()?.to(device)?;
    let mut optimizer = optim::AdamW::new(net.parameters(), 0.01)?;
    let tokens = Tensor::arange(24)?.mul(7)?.remainder(10)?.reshape([4, 6])?;
    let mut losses = Vec::new();
    for _ in 0..4 {
        let loss = net.forward(&tokens.to(device)?)?.cross_entropy(Tensor::new([0i64, 2, 1, 2])?.to(device)?)?;
        let mut grads = loss.backward()?;
        optim::clip_grad_norm(&mut grads, net.parameters(), 1.0)?;
        optimizer.step(&grads)?;
        losses.push(loss.detach());
    }
    Tensor::stack(losses, 0)
}

#[test]
fn half_parameters_with_f32_moments_match_the_cpu() -> Result<()> {
    let train = |device: Device, dtype: DType| {
        let weight = Param::new(Tensor::new([1f32, 0.5, -0.25])?.to((device, dtype))?)?;
        let mut optimizer = optim::AdamW::new([&weight], 0.01)?;
        for _ in 0..4 {
            optimizer.step(&weight.tensor()?.to(DType::F32)?.mul(1e-4)?.sum(..)?.backward()?)?;
        }
        let squares = optimizer.state_dict()?["state.0.exp_avg_sq"].mul(1e10)?;
        Tensor::cat([weight.tensor()?.detach().to(DType::F32)?, squares], 0)?.to(Device::cpu())
    };
    for context in contexts() {
        for dtype in [DType::F16, DType::BF16] {
            assert!(train(context.into(), dtype)?.allclose(train(Device::cpu(), dtype)?)?);
        }
    }
    Ok(())
}

#[test]
fn training_matches_the_cpu_without_waiting_or_leaking() -> Result<()> {
    let expected = train(&Device::cpu())?;
    for context in contexts() {
        let device = Device::from(context);
        let (waits, bytes) = (context.count_of(Path::Wait), device.memory_stats()?.allocated);
        let losses = train(&device)?;
        assert_eq!(context.count_of(Path::Wait), waits);
        assert!(losses.to(Device::cpu())?.allclose_with(&expected, |o| o.rtol(1e-4))?, "{losses} is not {expected}");
        drop(losses);
        assert_eq!(device.memory_stats()?.allocated, bytes);
    }
    Ok(())
}

#[test]
fn a_compiled_step_is_one_graph_from_its_third_time_on() -> Result<()> {
    let train = |device: &Device| {
        manual_seed(0);
        let net = network()?.to(device)?;
        let mut optimizer = optim::AdamW::new(net.parameters(), 0.01)?;
        let samples = (Tensor::randint(0, 10, [24, 6])?, Tensor::randint(0, 3, [24])?);
        let mut losses = Vec::new();
        for (step, batch) in Loader::new(samples, 4)?.epoch_on(0, device).enumerate() {
            let (tokens, labels) = batch?;
            optimizer.set_lr(0.01 / (1.0 + step as f64))?;
            losses.push(compile(|| {
                let loss = net.forward(&tokens)?.cross_entropy(&labels)?;
                optimizer.step(&loss.backward()?)?;
                Ok(loss.detach())
            })?);
        }
        Tensor::stack(losses, 0)
    };
    let expected = train(&Device::cpu())?;
    for context in contexts() {
        let before = [Path::Graph, Path::Wait].map(|path| context.count_of(path));
        let losses = train(&context.into())?;
        // The first step also makes the optimizer's state, so it is the second that repeats.
        assert_eq!([Path::Graph, Path::Wait].map(|path| context.count_of(path)), [before[0] + 4, before[1]]);
        assert!(losses.to(Device::cpu())?.allclose_with(&expected, |o| o.rtol(1e-4))?, "{losses} is not {expected}");
    }
    Ok(())
}

#[test]
fn a_cumulative_batch_norm_and_the_gradient_of_det_do_not_wait() -> Result<()> {
    let run = |device: &Device, waits: &dyn Fn() -> usize| {
        manual_seed(0);
        let norm = nn::BatchNorm1d::new_with(5, |o| o.momentum(None))?.to(device)?;
        let a = Tensor::randn([5, 5])?.to(device)?.requires_grad()?;
        let det = a.det()?;
        let before = waits();
        _ = norm.forward(&a)?;
        _ = norm.forward(&a.square()?)?;
        let results = [det.backward()?.wrt(&a)?.ravel()?, norm.state_dict()?["running_var"].clone()];
        assert_eq!(waits(), before);
        Tensor::cat(results, 0)?.to(Device::cpu())
    };
    let context = contexts()[0];
    let found = run(&context.into(), &|| context.count_of(Path::Wait))?;
    assert!(found.allclose_with(run(&Device::cpu(), &|| 0)?, |o| o.atol(1e-4))?);
    Ok(())
}

#[test]
fn compiled_programs_match_the_cpu_and_their_kernels_compile() -> Result<()> {
    let chain = |device: &Device| {
        let x = Tensor::linspace(-2.0, 2.0, 600)?.reshape([20, 30])?.to(device)?.t()?;
        let y = x.mul(x.select(0, 3)?)?.erfc()?.to(DType::BF16)?.silu()?.to(DType::F32)?.add(0.5)?;
        y.gt(1.0)?.where_cond(y.log()?, &x)?.to(DType::F64)?.sin()?.mul(3)?.to(Device::cpu())
    };
    // This one is large enough for a specialised kernel.
    let long_chain = |device: &Device| {
        let x = Tensor::linspace(-2.0, 2.0, 80_000)?.reshape([250, 320])?.to(device)?;
        x.mul(x.select(0, 3)?)?.add(x.narrow(1, 5, 1)?)?.tanh()?.to(DType::F16)?.to((Device::cpu(), DType::F32))
    };
    let expected = train(&Device::cpu())?;
    for device in contexts().into_iter().map(Device::from) {
        assert!(compile(|| long_chain(&device))?.allclose_with(long_chain(&Device::cpu())?, |o| o.atol(1e-3))?);
        let losses = compile(|| train(&device))?;
        assert!(losses.to(Device::cpu())?.allclose_with(&expected, |o| o.rtol(1e-4))?, "{losses} is not {expected}");
        assert!(compile(|| chain(&device))?.allclose_with(chain(&Device::cpu())?, |o| o.atol(1e-4))?);
    }
    let sources = tapegrad_cuda::catalog::generated_sources();
    assert!(sources.len() >= 2);
    for source in sources {
        let compiled = tapegrad_cuda::nvrtc::compile(source, &source.kernels().collect::<Vec<_>>(), 90).unwrap();
        assert_eq!(compiled.log, "");
    }
    Ok(())
}

#[test]
fn a_module_takes_its_quantized_matrices_along() -> Result<()> {
    let device = Device::from(contexts()[0]);
    let weight = tapegrad::QTensor::quantize(Tensor::ones([2, 32])?, tapegrad::QFormat::Q8_0)?;
    let module = vec![weight].to(&device)?;
    assert_eq!(module[0].device(), device);
    Ok(())
}

#[test]
fn autocast_follows_pytorchs_lists_for_cuda() -> Result<()> {
    let device = Device::from(contexts()[0]);
    let x = Tensor::ones([2, 4])?.to(&device)?;
    let dtypes = autocast(DType::F16, || {
        let y = x.linear(&x)?;
        let weight = y.select(0, 0)?;
        let normed = y.layer_norm_with(2, |o| o.weight(weight))?;
        Ok([y.relu()?, y.exp()?, y.pow(3)?, y.sum(0)?, y.softmax(1)?, normed].map(|result| result.dtype()))
    })?;
    assert_eq!(dtypes, [DType::F16, DType::F32, DType::F32, DType::F32, DType::F32, DType::F32]);
    let (losses, expected) = (autocast(DType::F16, || train(&device))?.to(Device::cpu())?, train(&Device::cpu())?);
    assert!(losses.allclose_with(&expected, |o| o.atol(2e-2))?, "{losses} is not {expected}");
    Ok(())
}

/// With several GPUs this goes through NCCL.
#[test]
fn ranks_on_devices_of_their_own_learn_as_one_cpu_does() -> Result<()> {
    let train = |world: &World, device: &Device| {
        manual_seed(0);
        let net = sequential![Linear::new(3, 4)?, Linear::new(4, 1)?].to(device)?;
        let x = Tensor::randn([24, 3])?.to(device)?.chunk(world.size(), 0)?.swap_remove(world.rank());
        let parallel = DataParallel::new_with(world, &net, |o| o.bucket_bytes(16))?;
        let mut optimizer = ZeroRedundancyOptimizer::new(world, optim::AdamW::new(net.parameters(), 0.01)?)?;
        for _ in 0..3 {
            optimizer.step(&parallel.backward(&net.forward(&x)?.mse_loss(1.0)?, x.size(0)?)?)?;
        }
        net.state_dict()?.to(Device::cpu())
    };
    let devices = (0..Device::cuda_count().min(4)).map(Device::cuda).collect::<Result<Vec<_>>>()?;
    let expected = train(&World::alone(), &Device::cpu())?;
    for found in threads::job(devices.len(), |world, _| train(&world, &devices[world.rank()])) {
        for (found, expected) in found?.leaves().zip(expected.leaves()) {
            assert!(found.allclose_with(expected, |o| o.atol(1e-5))?, "{found} is not {expected}");
        }
    }
    Ok(())
}

#[test]
fn only_single_values_cross_between_devices_unasked() -> Result<()> {
    let device = Device::from(contexts()[0]);
    let (host, scale) = (Tensor::new([1.0f32, 2.0])?.requires_grad()?, Tensor::new(3.0f32)?.requires_grad()?);
    let error = host.to(&device)?.add(&host).unwrap_err();
    assert!(error.kind() == ErrorKind::Device && error.message().contains("[2], is on cpu"), "{error}");

    let mut y = host.to(&device)?.mul(&scale)?;
    y.set(s![0], 5.0)?;
    assert_eq!((y.device(), y.to_vec::<f32>()?), (device, vec![5.0, 6.0]));
    let grads = y.sum(..)?.backward()?;
    assert!(grads.wrt(&host)?.equal(Tensor::new([0.0f32, 3.0])?)?);
    assert_eq!((grads.wrt(&scale)?.device(), grads.wrt(&scale)?.item::<f32>()?), (Device::cpu(), 2.0));
    Ok(())
}

#[test]
fn a_program_goes_on_after_a_bad_index_or_too_large_a_tensor() -> Result<()> {
    let device = Device::from(contexts()[0]);
    let x = Tensor::ones_with([3], |o| o.device(device.clone()))?;
    let picked = x.index_select(0, Tensor::new([1i64, 7])?.to(&device)?)?;
    let error = picked.to_vec::<f32>().unwrap_err();
    assert_eq!((error.kind(), error.message()), (ErrorKind::Index, "index 7 is out of range for size 3"));
    assert_eq!(Tensor::zeros_with([1usize << 48], |o| o.like(&x)).unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_eq!(x.sum(..)?.item::<f32>()?, 3.0);
    Ok(())
}

#[test]
fn a_singular_matrix_has_the_factors_and_the_error_of_the_cpu() -> Result<()> {
    let host = Tensor::new([[[2.0f64, 1.0], [1.0, 2.0]], [[1.0, 2.0], [2.0, 4.0]]])?;
    let a = host.to(Device::from(contexts()[0]))?;
    assert_eq!(a.inv().unwrap_err().message(), "batch element [1]: the matrix is singular");
    assert_eq!(a.cholesky().unwrap_err().message(), host.cholesky().unwrap_err().message());
    assert_eq!((a.det()?.device(), a.det()?.to_vec::<f64>()?), (a.device(), host.det()?.to_vec()?));
    Ok(())
}

#[test]
fn a_scaled_step_is_skipped_on_the_device_without_a_wait() -> Result<()> {
    let train = |device: &Device, waits: &dyn Fn() -> usize| {
        let weight = Param::new(Tensor::new([1.0f32, -2.0])?.to(device)?)?;
        let mut optimizer = optim::AdamW::new([&weight], 0.1)?;
        let mut scaler = optim::GradScaler::new_with(|o| o.growth_interval(2usize))?;
        let before = waits();
        for factor in [f64::INFINITY, 1.0, f64::NAN, 3.0, 1.0, 2.0, f64::INFINITY] {
            let gradients = scaler.scale(&weight.tensor()?.square()?.sum(..)?.mul(factor)?)?.backward()?;
            let clip = |gradients: &mut Gradients| optim::clip_grad_norm(gradients, [&weight], 5.0).map(drop);
            compile(|| scaler.queue_step(&mut optimizer, gradients, clip))?;
        }
        assert_eq!(waits(), before);
        assert_eq!((scaler.current_scale(), optimizer.state_dict()?["state.0.step"].item::<i64>()?), (16384.0, 4));
        weight.tensor()?.detach().to(Device::cpu())
    };
    let context = contexts()[0];
    let found = train(&context.into(), &|| context.count_of(Path::Wait))?;
    assert!(found.allclose(train(&Device::cpu(), &|| 0)?)?, "{found}");
    Ok(())
}
