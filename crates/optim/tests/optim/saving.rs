//! Whatever has been saved can be loaded.

use tapegrad_autograd::{Autograd, Param};
use tapegrad_optim::*;
use tapegrad_tensor::{Result, Tensor};

use crate::{STEPS, assert_recorded, checksum, loss, parameters};

/// Trains with a `change` of the options before each step: straight through, and again with a new optimizer after
/// each change that loads the last one's state. Both must agree.
fn train_with_changes<O: Optimizer>(
    make: impl Fn(&[Param]) -> Result<O>,
    change: impl Fn(&mut O, usize) -> Result<()>,
) -> Result<Vec<f64>> {
    let train = |resume: bool| {
        let params = parameters()?;
        let mut optimizer = make(&params)?;
        let steps = (0..STEPS).map(|step| {
            change(&mut optimizer, step)?;
            if resume {
                let state = optimizer.state_dict()?;
                optimizer = make(&params)?;
                optimizer.load_state_dict(&state)?;
            }
            optimizer.step(&loss(&params, step)?.backward()?)?;
            Ok(checksum(&params))
        });
        steps.collect::<Result<Vec<f64>>>()
    };
    let straight = train(false)?;
    assert_eq!(straight, train(true)?);
    Ok(straight)
}

#[test]
fn momentum_that_is_turned_on_and_off_keeps_the_state() -> Result<()> {
    let momentum = |step: usize| if step % 5 < 2 { 0.0 } else { 0.8 };
    let sgd = |params: &[Param]| SGD::new_with(params, 0.05, |o| o.dampening(0.5));
    assert_recorded("sgd_switched", &train_with_changes(sgd, |o, step| o.set_momentum(momentum(step)))?);
    let rmsprop = |params: &[Param]| RMSprop::new(params, 0.01);
    assert_recorded("rmsprop_switched", &train_with_changes(rmsprop, |o, step| o.set_momentum(momentum(step)))?);
    Ok(())
}

#[test]
fn a_state_loads_after_any_option_has_changed_what_it_holds() -> Result<()> {
    let adamw = |params: &[Param]| AdamW::new(params, 0.05);
    let toggled = train_with_changes(adamw, |o, step| o.set_group_options(0, |o| o.amsgrad(step % 4 == 1)))?;
    // The largest average square of one step is that step's, so only a loss of the moments would show here.
    assert_eq!(toggled, train_with_changes(adamw, |_, _| Ok(()))?);

    let rmsprop = |params: &[Param]| RMSprop::new(params, 0.01);
    let options = |o: RMSpropOptions, step: usize| o.centered(step % 3 == 1).momentum((step % 4 / 2) as f64 * 0.5);
    train_with_changes(rmsprop, |o, step| o.set_group_options(0, |o| options(o, step))).map(drop)
}

#[test]
fn late_and_empty_groups_load() -> Result<()> {
    let params = parameters()?;
    let add_groups = |optimizer: &mut Adam| {
        optimizer.add_group(&params[..0], 0.2, |o| o)?;
        optimizer.add_group(&params[1..], 0.3, |o| o)
    };
    let mut saved = Adam::new(&params[..1], 0.1)?;
    saved.step(&loss(&params, 0)?.backward()?)?;
    add_groups(&mut saved)?;
    let mut resumed = Adam::new(&params[..1], 1.0)?;
    assert!(resumed.load_state_dict(&saved.state_dict()?).unwrap_err().message().contains("add the same groups"));
    add_groups(&mut resumed)?;
    resumed.load_state_dict(&saved.state_dict()?)?;
    assert_eq!(format!("{resumed:?}"), format!("{saved:?}"));
    resumed.step(&loss(&params, 1)?.backward()?)
}

#[test]
fn the_kind_of_weight_decay_survives_between_adam_and_adamw() -> Result<()> {
    let weight = Param::new(Tensor::ones(())?)?;
    let mut adamw = AdamW::new_with([&weight], 0.1, |o| o.weight_decay(0.5))?;
    let mut adam = Adam::new([&weight], 0.1)?;
    adam.load_state_dict(&adamw.state_dict()?)?;
    adam.step(&weight.tensor()?.mul(1)?.backward()?)?;
    assert!(weight.tensor()?.allclose(0.85)?);
    adamw.load_state_dict(&adam.state_dict()?)?;

    let with_penalty = Adam::new_with([&weight], 0.1, |o| o.weight_decay(0.5))?.state_dict()?;
    assert!(adamw.load_state_dict(&with_penalty).unwrap_err().message().contains("L2 penalty"));
    adam.load_state_dict(&with_penalty)?;
    assert_eq!(adam.state_dict()?["param_groups.0.decoupled_weight_decay"].item::<f64>()?, 0.0);
    Ok(())
}

#[test]
fn counts_that_stand_for_never_load() -> Result<()> {
    let mut scaler = GradScaler::new_with(|o| o.growth_interval(usize::MAX))?;
    scaler.load_state_dict(&scaler.state_dict()?)?;
    let mut plateau = ReduceLROnPlateau::new_with(1.0, |o| o.patience(0).cooldown(usize::MAX))?;
    assert_eq!([1.0, 2.0].map(|metric| plateau.step(metric)), [1.0, 0.1]);
    plateau.load_state_dict(&plateau.state_dict()?)?;
    assert_eq!(plateau.step(3.0), 0.1);
    Ok(())
}
