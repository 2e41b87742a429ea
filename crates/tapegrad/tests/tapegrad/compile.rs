//! `compile` never changes a result. The op table checks that for each op, and these tests for whole programs.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tapegrad::autograd::{checkpoint, func};
use tapegrad::nn::sequential;
use tapegrad::prelude::*;
use tapegrad::{ErrorKind, compile_with, explain, profile};

/// Large enough for several tiles and tasks, and a multiple of no vector.
const SHAPE: [usize; 2] = [150, 141];

fn bits(x: &Tensor) -> Result<Vec<u8>> {
    // Which of two NaNs an instruction passes on is the compiler's choice.
    let x = x.detach();
    let x = if x.is_floating_point() { x.masked_fill(x.isnan()?, f64::NAN)? } else { x };
    x.copy()?.ravel()?.view_dtype(DType::U8)?.to_vec()
}

/// Runs `program` eagerly and compiled from the same seed, and compares all that it returns.
#[track_caller]
fn assert_unchanged(seed: u64, program: impl Fn() -> Result<Vec<Tensor>>) -> Result<()> {
    manual_seed(seed);
    let eager = program()?;
    for fewest in [0, 8192] {
        manual_seed(seed);
        let compiled = compile_with(|o| o.fewest_elements(fewest), &program)?;
        assert_eq!(compiled.len(), eager.len());
        for (index, (compiled, eager)) in compiled.iter().zip(&eager).enumerate() {
            assert_eq!(
                (compiled.shape(), compiled.stride()),
                (eager.shape(), eager.stride()),
                "seed {seed}, result {index}"
            );
            assert!(bits(compiled)? == bits(eager)?, "seed {seed}, result {index}");
        }
    }
    Ok(())
}

/// Applies random ops to a pool of square tensors, with views, in-place ops, reads and dropped handles among them.
fn random_program(seed: u64) -> Result<Vec<Tensor>> {
    const SIDE: usize = 130;

    let mut state = seed;
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % limit
    };
    let mut pool = vec![Tensor::randn([SIDE, SIDE])?, Tensor::randn([SIDE, SIDE])?.t()?.clone()];
    for _ in 0..60 {
        let other = pool[below(pool.len())].clone();
        // Taking the last result out of the pool makes long chains, with nothing else holding their steps.
        let mut x = if pool.len() > 2 && below(3) > 0 { pool.pop().unwrap() } else { pool[below(pool.len())].clone() };
        let result = match below(20) {
            0 | 1 => x.add(&other)?,
            2 => x.mul(&other)?.tanh()?,
            3 => x.sub(0.25)?.relu()?,
            4 => x.gt(&other)?.where_cond(&x, other.sigmoid()?)?,
            5 => x.t()?,
            6 => x.to([DType::F16, DType::BF16, DType::F32, DType::F64][below(4)])?,
            7 => x.add(other.select(below(2), below(SIDE))?)?,
            8 => x.sub(other.mean(Keep(below(2)))?)?,
            9 => x.matmul(other.to(&x)?)?.mul(0.05)?.gelu()?,
            10 => x.layer_norm([SIDE])?.silu()?,
            11 => x.reshape([SIDE / 2, 2, SIDE])?.sin()?.reshape([SIDE, SIDE])?,
            12 => x.mul(other.square()?.sum(..)?.add(1)?.rsqrt()?)?,
            13 => x.dropout(0.3)?,
            14 if other.at(s![0, 0])?.item::<f64>()? > 0.0 => x.neg()?,
            15 => Tensor::cat([x.slice(1, 7..)?.cos()?, x.slice(1, ..7)?], 1)?,
            16 => x.set(s![3..9], other.slice(0, ..6)?.to(&x)?).map(|()| x)?,
            17 => x.add_(other.to(&x)?).and_then(|()| x.clamp_(-2, 2)).map(|()| x)?,
            18 => x.exp().map(drop).map(|()| x)?,
            _ => x.hardswish_().map(|()| x)?,
        };
        pool.push(result.clone());
        if pool.len() > 5 {
            drop(pool.remove(below(5)));
        }
    }
    Ok(pool)
}

#[test]
fn random_programs_keep_their_bits() -> Result<()> {
    (0..40).try_for_each(|seed| assert_unchanged(seed, || random_program(seed)))
}

fn network() -> Result<nn::Sequential> {
    Ok(sequential![
        nn::Conv2d::new_with(3, 24, 3, |o| o.padding(1))?,
        nn::BatchNorm2d::new(24)?,
        nn::Hardswish::new(),
        nn::Conv2d::new(24, 16, 1)?,
        nn::GroupNorm::new(2, 16)?,
        nn::SiLU::new(),
        nn::Dropout::new(0.1)?,
        nn::Flatten::new(),
        nn::Linear::new(16 * 12 * 12, 70)?,
        nn::Tanh::new(),
    ])
}

#[test]
fn training_keeps_its_bits() -> Result<()> {
    for dtype in [DType::F32, DType::BF16] {
        assert_unchanged(1, || {
            let net = network()?;
            let mut optimizer = optim::SGD::new_with(net.parameters(), 0.1, |o| o.momentum(0.9))?;
            for _ in 0..3 {
                let logits = autocast(dtype, || checkpoint(|x| net.forward(x), &Tensor::randn([16, 3, 12, 12])?))?;
                let mut gradients = logits.cross_entropy(Tensor::randint(0, 70, [16])?)?.backward()?;
                _ = optim::clip_grad_norm(&mut gradients, net.parameters(), 0.5)?;
                optimizer.step(&gradients)?;
            }
            Ok(net.state_dict()?.into_iter().map(|(_, tensor)| tensor).collect())
        })?;
    }
    Ok(())
}

#[test]
fn transforms_keep_their_bits() -> Result<()> {
    assert_unchanged(2, || {
        let x = Tensor::randn(SHAPE)?;
        let function = |x: &Tensor| x.sin()?.mul(x)?.sum(-1);
        let (value, tangent) = func::jvp(function, &x, &x.cos()?)?;
        let second = func::grad(|x| func::grad(|x| function(x)?.sum(..), x)?.square()?.sum(..), &x)?;
        Ok(vec![value, tangent, second, func::vmap(function, &x)?])
    })
}

#[test]
fn a_weight_that_was_packed_for_inference_is_packed_again_once_it_changes() -> Result<()> {
    let net = network()?;
    net.eval();
    let x = Tensor::randn([16, 3, 12, 12])?;
    for _ in 0..3 {
        let eager = no_grad(|| net.copy()?.forward(&x))?;
        for _ in 0..3 {
            assert!(bits(&no_grad(|| compile(|| net.forward(&x)))?)? == bits(&eager)?);
        }
        net.parameters().iter().try_for_each(|param| param.update(|weight| weight.mul_(1.5)))?;
    }
    Ok(())
}

#[test]
fn a_chain_with_its_product_or_its_reduction_is_one_pass() -> Result<()> {
    let x = Tensor::randn(SHAPE)?;
    let passes = |function: &dyn Fn() -> Result<Tensor>| {
        explain(function).map(|(_, plans)| plans.iter().map(|plan| plan.pass_count()).sum::<usize>())
    };
    assert_eq!(passes(&|| x.exp()?.add(x.select(0, 0)?)?.to(DType::BF16)?.relu())?, 1);
    assert_eq!(passes(&|| x.matmul(x.t()?)?.mul(0.5)?.gelu())?, 1);
    assert_eq!(passes(&|| x.sub(1)?.square()?.mean(0))?, 1);
    assert_eq!(passes(&|| x.exp().and_then(|_unused| x.sin()))?, 1);

    let (_, plans) = explain(|| x.exp()?.add(&x))?;
    assert_eq!(
        plans[0].program().to_string(),
        "t0: f32[150, 141]\nt1: f32[150, 141] = exp t0\nt2: f32[150, 141] = add t1 t0\n"
    );
    assert!(plans[0].to_string().contains("not stored"));
    let line = line!() + 1;
    let (result, profile) = profile(|| compile(|| x.exp()?.add(&x)));
    assert!(result.is_ok() && profile.to_string().contains(&format!("exp+add (compile.rs:{line})")), "{profile}");
    Ok(())
}

#[test]
fn a_long_scope_runs_in_pieces() -> Result<()> {
    let (total, plans) = explain(|| (0..1000).try_fold(Tensor::zeros(SHAPE)?, |total, _| total.add(1)))?;
    assert!(total.allclose(1000)? && plans.len() > 4);
    Ok(())
}

#[test]
fn a_bad_label_leaves_what_eager_execution_leaves() -> Result<()> {
    assert_unchanged(3, || {
        let net = network()?;
        let mut optimizer = optim::AdamW::new(net.parameters(), 0.01)?;
        for label in [3, 70, 5] {
            let mut step = || {
                let loss = net.forward(&Tensor::randn([16, 3, 12, 12])?)?.cross_entropy(Tensor::full([16], label)?)?;
                optimizer.step(&loss.backward()?)
            };
            assert_eq!(step().err().map(|error| error.kind()), (label == 70).then_some(ErrorKind::Index));
        }
        Ok(net.state_dict()?.into_iter().chain(optimizer.state_dict()?).map(|(_, tensor)| tensor).collect())
    })
}

#[test]
fn a_result_that_cannot_be_stored_fails_with_its_op_and_harms_no_buffer() -> Result<()> {
    let buffer = Buffer::new(Tensor::ones(())?);
    let huge = Tensor::ones(())?.expand([1 << 20, 1 << 20, 1 << 20])?;
    let error = compile(|| {
        let result = huge.exp()?;
        buffer.update(|value| value.assign(result.at(s![0, 0, 0])?))
    });
    assert_eq!(error.unwrap_err().op(), "exp");
    assert_eq!(buffer.tensor()?.item::<f32>()?, 1.0);
    Ok(())
}

#[test]
fn a_deferred_tensor_gives_its_value_to_another_thread_and_after_a_panic() -> Result<()> {
    let x = Tensor::randn(SHAPE)?;
    let expected = x.exp()?.add(1)?;
    let mut escaped = None;
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        compile(|| -> Result<()> {
            let y = compile(|| x.exp())?.add(1)?;
            let doubled = std::thread::scope(|scope| scope.spawn(|| compile(|| y.mul(2))).join().unwrap())?;
            escaped = Some(doubled.sub(&y)?);
            std::panic::resume_unwind(Box::new(()))
        })
    }));
    assert!(outcome.is_err() && escaped.unwrap().equal(expected)?);
    Ok(())
}
