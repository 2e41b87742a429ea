use tapegrad_autograd::{Autograd, Gradients, Param};
use tapegrad_optim::*;
use tapegrad_tensor::{Result, Tensor};

use crate::{STEPS, assert_recorded, checksum, loss, parameters};

/// Trains straight through, and again with a new optimizer at each step that loads the last one's state.
fn check<O: Optimizer>(name: &str, make: impl Fn(&[Param]) -> Result<O>) -> Result<()> {
    let [straight, resumed] = [false, true].map(|resume| {
        let params = parameters()?;
        let mut optimizer = make(&params)?;
        let steps = (0..STEPS).map(|step| {
            if resume {
                let state = optimizer.state_dict()?;
                optimizer = make(&params)?;
                optimizer.load_state_dict(&state)?;
            }
            optimizer.step(&loss(&params, step)?.backward()?)?;
            Ok(checksum(&params))
        });
        steps.collect::<Result<Vec<f64>>>()
    });
    assert_recorded(name, straight.as_ref().map_err(Clone::clone)?);
    assert_eq!(straight?, resumed?, "{name} resumed differently");
    Ok(())
}

#[test]
fn sgd_remembers_that_it_has_stepped() -> Result<()> {
    check("sgd_damped", |p| SGD::new_with(p, 0.05, |o| o.momentum(0.9).dampening(0.5)))
}

#[test]
fn sgd_and_its_relatives() -> Result<()> {
    check("sgd", |p| SGD::new_with(p, 0.05, |o| o.weight_decay(0.1)))?;
    check("sgd_nesterov", |p| SGD::new_with(p, 0.001, |o| o.momentum(0.8).nesterov(true).maximize(true)))?;
    check("asgd", |p| ASGD::new_with(p, 0.05, |o| o.lambd(0.1).alpha(0.5).t0(5).weight_decay(0.1)))?;
    check("rprop", |p| Rprop::new_with(p, 0.05, |o| o.etas((0.4, 1.3)).step_sizes((0.01, 0.1))))
}

#[test]
fn adam_couples_its_weight_decay_and_adamw_does_not() -> Result<()> {
    let options = |o: AdamOptions| o.betas((0.8, 0.9)).eps(1e-3).weight_decay(0.1);
    check("adam", |p| Adam::new_with(p, 0.05, options))?;
    check("adamw", |p| Adam::new_with(p, 0.05, |o| options(o).decoupled_weight_decay(true)))?;
    check("adamw", |p| AdamW::new_with(p, 0.05, |o| o.betas((0.8, 0.9)).eps(1e-3).weight_decay(0.1)))
}

#[test]
fn adam_and_its_relatives() -> Result<()> {
    check("adam_amsgrad", |p| Adam::new_with(p, 0.05, |o| o.betas((0.8, 0.5)).amsgrad(true).maximize(true)))?;
    check("adamw_defaults", |p| AdamW::new(p, 0.05))?;
    check("nadam", |p| {
        NAdam::new_with(p, 0.05, |o| o.betas((0.8, 0.9)).eps(1e-3).weight_decay(0.1).momentum_decay(0.1))
    })?;
    check("nadam_decoupled", |p| {
        NAdam::new_with(p, 0.05, |o| o.weight_decay(0.1).decoupled_weight_decay(true).maximize(true))
    })?;
    check("radam", |p| RAdam::new_with(p, 0.05, |o| o.betas((0.8, 0.9)).eps(1e-3).weight_decay(0.1)))?;
    check("radam_decoupled", |p| RAdam::new_with(p, 0.05, |o| o.weight_decay(0.1).decoupled_weight_decay(true)))?;
    check("adamax", |p| Adamax::new_with(p, 0.05, |o| o.betas((0.8, 0.9)).eps(1e-3).weight_decay(0.1)))
}

#[test]
fn optimizers_that_accumulate_squares() -> Result<()> {
    check("rmsprop", |p| RMSprop::new_with(p, 0.01, |o| o.weight_decay(0.1)))?;
    check("rmsprop_centered", |p| RMSprop::new_with(p, 0.01, |o| o.alpha(0.9).eps(1e-3).momentum(0.5).centered(true)))?;
    check("adagrad", |p| {
        Adagrad::new_with(p, 0.1, |o| o.lr_decay(0.1).weight_decay(0.1).initial_accumulator_value(0.5))
    })?;
    check("adadelta", |p| Adadelta::new_with(p, 0.9, |o| o.rho(0.8).eps(1e-3).weight_decay(0.1)))?;
    check("adafactor", |p| {
        Adafactor::new_with(p, 0.3, |o| o.beta2_decay(-0.6).eps1(0.1).eps2(0.9).d(1.1).weight_decay(0.1))
    })
}

#[test]
fn muon() -> Result<()> {
    check("muon", |p| Muon::new_with(&p[..1], 0.02, |o| o.momentum(0.8)))?;
    check("muon_plain", |p| Muon::new_with(&p[..1], 0.02, |o| o.nesterov(false).adjust_lr_fn(AdjustLr::MatchRmsAdamW)))
}

#[test]
fn a_group_inherits_the_first_one_s_options() -> Result<()> {
    check("groups", |p| {
        let mut optimizer = AdamW::new_with(&p[..1], 0.05, |o| o.betas((0.8, 0.9)))?;
        optimizer.add_group(&p[1..], 0.01, |o| o.weight_decay(0))?;
        Ok(optimizer)
    })
}

#[test]
fn lbfgs_with_and_without_a_line_search() -> Result<()> {
    let plain = LBFGSOptions::default().max_iter(3).max_eval(4).history_size(2);
    let searching = plain.clone().max_iter(2).max_eval(9).history_size(3).line_search_fn(LineSearch::StrongWolfe);
    for (name, lr, options) in [("lbfgs", 0.1, plain), ("lbfgs_wolfe", 5.0, searching)] {
        let (params, mut checksums) = (parameters()?, Vec::new());
        let mut state = LBFGS::new_with(&params, lr, |_| options)?.state_dict()?;
        for step in 0..STEPS {
            let mut optimizer = LBFGS::new(&params, 1.0)?;
            optimizer.load_state_dict(&state)?;
            assert_eq!(loss(&params, step)?.item::<f64>()?, optimizer.step(|| loss(&params, step))?.item::<f64>()?);
            state = optimizer.state_dict()?;
            checksums.push(checksum(&params));
        }
        assert_recorded(name, &checksums);
    }
    Ok(())
}

#[test]
fn clipping() -> Result<()> {
    type Clip = fn(&mut Gradients, &[Param]) -> Result<()>;
    let clips: [(_, Clip); 3] = [
        ("clip_norm", |grads, p| clip_grad_norm(grads, p, 3.0).map(drop)),
        ("clip_max_norm", |grads, p| {
            clip_grad_norm_with(grads, &p[..1], 1.5, |o| o.norm_type(f64::INFINITY)).map(drop)
        }),
        ("clip_value", |grads, p| clip_grad_value(grads, p, 0.7)),
    ];
    for (name, clip) in clips {
        let (params, mut checksums) = (parameters()?, Vec::new());
        let mut optimizer = SGD::new_with(&params, 0.05, |o| o.weight_decay(0.1))?;
        for step in 0..STEPS {
            let mut grads = loss(&params, step)?.backward()?;
            clip(&mut grads, &params)?;
            optimizer.step(&grads)?;
            checksums.push(checksum(&params));
        }
        assert_recorded(name, &checksums);
    }
    Ok(())
}

#[test]
fn clipping_neither_counts_nor_changes_other_gradients() -> Result<()> {
    let weight = Param::new(Tensor::new(100f32)?)?;
    let other_model = Param::new(Tensor::new(1f32)?)?;
    let input = Tensor::new(2f32)?.requires_grad()?;
    let mut gradients = input.mul(&weight)?.mul(&other_model)?.backward()?;
    assert!(clip_grad_norm(&mut gradients, [&weight], 1.0)?.total_norm.allclose(2)?);
    assert!(gradients.wrt(&weight)?.allclose(1)?);
    clip_grad_value(&mut gradients, [&weight], 0.5)?;
    assert!(gradients.wrt(&weight)?.allclose(0.5)?);
    assert!(gradients.wrt(&input)?.allclose(100)? && gradients.wrt(&other_model)?.allclose(200)?);

    clip_grad_norm(&mut gradients, [&input], 3.0)?;
    assert!(gradients.wrt(&input)?.allclose(3)?);
    Ok(())
}

#[test]
fn weight_averages() -> Result<()> {
    for (name, decay) in [("average", None), ("average_exponential", Some(0.8))] {
        let (params, copies, mut checksums) = (parameters()?, parameters()?, Vec::new());
        let make =
            || decay.map_or_else(|| WeightAverage::new(&params), |decay| WeightAverage::exponential(&params, decay));
        let (mut optimizer, mut state) =
            (SGD::new_with(&params, 0.05, |o| o.weight_decay(0.1))?, make()?.state_dict()?);
        for step in 0..STEPS {
            optimizer.step(&loss(&params, step)?.backward()?)?;
            let mut average = make()?;
            average.load_state_dict(&state)?;
            average.update()?;
            average.copy_to(&copies)?;
            state = average.state_dict()?;
            checksums.push(checksum(&copies));
        }
        assert_recorded(name, &checksums);
    }
    Ok(())
}
