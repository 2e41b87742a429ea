//! Models that several threads use at once.

use std::sync::Barrier;

use tapegrad::prelude::*;

fn model(seed: u64) -> Result<nn::Sequential> {
    manual_seed(seed);
    Ok(nn::sequential![
        nn::Conv2d::new_with(3, 16, 3, |o| o.padding(1))?,
        nn::BatchNorm2d::new(16)?,
        nn::Dropout::new(0.5)?,
        nn::Flatten::new(),
        nn::Linear::new(16 * 16 * 16, 10)?,
    ])
}

/// Large enough that the kernels share their work out over the pool.
fn images(seed: u64) -> Result<Tensor> {
    Tensor::randn_with([16, 3, 16, 16], |o| o.generator(Generator::new(seed)))
}

#[test]
fn the_number_of_threads_can_change_at_any_time_and_changes_no_result() -> Result<()> {
    let before = tapegrad::get_num_threads();
    let expected = train()?;
    for count in [1, 5, 2, before] {
        tapegrad::set_num_threads(count)?;
        assert!(train()?.equal(&expected)? && tapegrad::get_num_threads() == count);
    }
    assert!(tapegrad::set_num_threads(0).is_err());
    Ok(())
}

fn train() -> Result<Tensor> {
    let net = model(1)?;
    let mut optimizer = optim::AdamW::new(net.parameters(), 0.01)?;
    for step in 0..10 {
        let loss = net.forward(&images(step)?)?.cross_entropy(Tensor::randint(0, 10, 16)?)?;
        optimizer.step(&loss.backward()?)?;
    }
    net.state_dict()?.ravel()
}

#[test]
fn eight_threads_share_a_model_for_inference_while_another_trains_its_own() -> Result<()> {
    let shared = model(0)?;
    shared.eval();
    let infer = |seed| no_grad(|| shared.forward(&images(seed)?));
    let (answers, trained) = ((0..8).map(infer).collect::<Result<Vec<_>>>()?, train()?);

    let start = &Barrier::new(9);
    std::thread::scope(|scope| {
        for (seed, answer) in (0..).zip(answers) {
            scope.spawn(move || {
                start.wait();
                for _ in 0..10 {
                    let y = infer(seed).unwrap();
                    assert!(!y.is_tracked() && y.equal(&answer).unwrap());
                }
            });
        }
        start.wait();
        assert!(train()?.equal(trained)?);
        Ok(())
    })
}

#[test]
fn threads_that_take_the_same_parameters_in_any_order_do_not_deadlock() -> Result<()> {
    const STEPS: usize = 2000;
    let params = (0..16).map(|_| Param::new(Tensor::zeros(())?)).collect::<Result<Vec<_>>>()?;
    let gradients = Tensor::stack(&params, 0)?.sum(..)?.backward()?;
    let start = Barrier::new(3);
    let train = |order: Vec<&Param>| {
        let mut optimizer = optim::SGD::new(order, 1.0)?;
        start.wait();
        (0..STEPS).try_for_each(|_| optimizer.step(&gradients))
    };
    std::thread::scope(|scope| {
        let forward = scope.spawn(|| train(params.iter().collect()));
        let backward = scope.spawn(|| train(params.iter().rev().collect()));
        start.wait();
        // As an average of weights does, this reads one parameter while it holds another.
        for _ in 0..STEPS {
            params[15].update(|last| last.lerp_(&params[0], 0.0))?;
        }
        forward.join().unwrap().and(backward.join().unwrap())
    })?;
    assert!(Tensor::stack(&params, 0)?.allclose(-2.0 * STEPS as f64)?);
    Ok(())
}
