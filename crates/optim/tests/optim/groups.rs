//! Groups of parameters, each with a base rate of its own.

use tapegrad_autograd::Param;
use tapegrad_optim::*;
use tapegrad_tensor::{Result, Tensor};

use crate::{STEPS, assert_recorded};

fn add_group(optimizer: &mut SGD, lr: f64) -> Result<()> {
    optimizer.add_group([Param::new(Tensor::zeros(1)?)?], lr, |o| o)
}

/// An optimizer with a group for each rate.
fn with_rates(rates: &[f64]) -> Result<SGD> {
    let mut optimizer = SGD::new([Param::new(Tensor::zeros(1)?)?], rates[0])?;
    rates[1..].iter().try_for_each(|&lr| add_group(&mut optimizer, lr))?;
    Ok(optimizer)
}

#[track_caller]
fn assert_rates(optimizer: &SGD, expected: &[f64]) {
    let rates = optimizer.group_lrs();
    let is_close = |(rate, expected): (&f64, &f64)| (rate - expected).abs() <= 1e-12 * expected;
    assert!(
        rates.len() == expected.len() && rates.iter().zip(expected).all(is_close),
        "{rates:?} are not {expected:?}"
    );
}

#[test]
fn a_second_group_follows_each_schedule_as_in_pytorch() -> Result<()> {
    for (name, schedule) in [
        ("step", Schedule::step(0.1, 5, 0.5)?),
        ("multi_step", Schedule::multi_step(0.1, [3, 9, 9], 0.5)?),
        ("linear", Schedule::linear(0.02, 0.08, 7)?),
        ("polynomial", Schedule::polynomial(0.1, 15, 1.5)?),
        ("cosine", Schedule::cosine(0.1, 7, 0.01)?),
        ("warm_restarts", Schedule::warm_restarts(0.1, 3, 2, 0.01)?),
        ("lambda", Schedule::from_fn(|step| 0.1 / (step + 1) as f64)),
        ("swa", Schedule::anneal(0.1, 0.02, 9, Anneal::Cos)?),
        ("one_cycle", Schedule::one_cycle(0.5, STEPS)?),
        ("cyclic", Schedule::cyclic(0.1, 0.5, 3)?),
        ("sequential", Schedule::constant(0.05).then(4, Schedule::cosine(0.1, 12, 0.0)?)),
        ("chained", Schedule::exponential(0.1, 0.9)?.times(Schedule::linear(0.2, 1.0, 5)?)),
    ] {
        let mut state = with_rates(&[0.1, 0.03])?.state_dict()?;
        let mut rates = Vec::new();
        for step in 0..STEPS {
            let mut optimizer = with_rates(&[1.0, 1.0])?;
            optimizer.load_state_dict(&state)?;
            optimizer.follow(&schedule, step)?;
            assert_eq!(optimizer.lr(), schedule.lr(step), "{name}");
            rates.push(optimizer.group_lrs()[1]);
            state = optimizer.state_dict()?;
        }
        assert_recorded(&format!("group_{name}"), &rates);
    }
    Ok(())
}

#[test]
fn a_plateau_lowers_each_group_to_the_same_floor() -> Result<()> {
    let mut optimizer = with_rates(&[0.1, 0.03])?;
    let mut plateau = ReduceLROnPlateau::new_with(0.1, |o| o.factor(0.5).patience(2).min_lr(0.01))?;
    let mut rates = Vec::new();
    for step in 0..STEPS {
        // The end of a warm-up does not undo a reduction.
        optimizer.follow(&Schedule::linear(0.0, 0.1, 1)?, step + 1)?;
        rates.push(optimizer.group_lrs()[1]);
        plateau.adjust(&mut optimizer, step as f64)?;
    }
    assert_recorded("group_plateau", &rates);
    assert_rates(&optimizer, &[plateau.lr(), 0.01]);
    Ok(())
}

#[test]
fn a_group_added_during_a_warm_up_ends_at_its_own_rate() -> Result<()> {
    let warm_up = Schedule::linear(0.0, 0.1, 10)?;
    for (first_rate, step) in [(0.1, 0), (0.1, 1), (0.0, 0), (1e-3, 4)] {
        let mut optimizer = with_rates(&[first_rate])?;
        optimizer.follow(&warm_up, step)?;
        add_group(&mut optimizer, 1e-4)?;
        optimizer.follow(&warm_up, 5)?;
        assert_rates(&optimizer, &[0.05, 5e-5]);
        optimizer.follow(&warm_up, 10)?;
        assert_rates(&optimizer, &[0.1, 1e-4]);
    }
    let mut by_hand = with_rates(&[0.1])?;
    by_hand.set_lr(1e-4)?;
    add_group(&mut by_hand, 1e-4)?;
    by_hand.set_lr(0.1)?;
    assert_rates(&by_hand, &[0.1, 1e-4]);
    Ok(())
}

#[test]
fn a_rate_of_0_does_not_spread() -> Result<()> {
    let mut optimizer = with_rates(&[0.0, 0.1])?;
    optimizer.set_lr(0.0)?;
    assert_rates(&optimizer, &[0.0, 0.1]);
    optimizer.follow(&Schedule::step(0.0, 5, 0.5)?, 5)?;
    assert_rates(&optimizer, &[0.0, 0.05]);
    assert!(optimizer.follow(&Schedule::from_fn(|_| 0.0), 0).unwrap_err().message().contains("from_fn"));
    optimizer.follow(&Schedule::constant(0.0).times(Schedule::from_fn(|_| 0.25)), 0)?;
    assert_rates(&optimizer, &[0.0, 0.025]);

    let mut paused = with_rates(&[0.2, 0.1, 0.0])?;
    paused.follow(&Schedule::constant(0.0), 0)?;
    assert_rates(&paused, &[0.0; 3]);
    paused.follow(&Schedule::constant(0.4), 1)?;
    assert_rates(&paused, &[0.4, 0.2, 0.0]);
    Ok(())
}

#[test]
fn a_rate_that_was_set_for_one_group_is_its_base_rate() -> Result<()> {
    let halving = Schedule::step(0.1, 5, 0.5)?;
    let mut optimizer = with_rates(&[0.1, 0.01])?;
    optimizer.set_group_lr(1, 0.04)?;
    optimizer.follow(&halving, 0)?;
    assert_rates(&optimizer, &[0.1, 0.04]);
    for first in [0.0, 0.3] {
        optimizer.set_group_lr(0, first)?;
        optimizer.follow(&halving, 5)?;
        assert_rates(&optimizer, &[first / 2.0, 0.02]);
    }
    optimizer.follow(&Schedule::step(0.3, 5, 0.5)?, 5)?;
    assert_rates(&optimizer, &[0.15, 0.02]);
    Ok(())
}

#[test]
fn momentum_reaches_every_group_or_none() -> Result<()> {
    let mut optimizer = with_rates(&[0.1])?;
    optimizer.add_group(Vec::<Param>::new(), 0.2, |o| o.momentum(0.5).nesterov(true))?;
    let momenta = |optimizer: &SGD| -> Result<Vec<f64>> {
        let state = optimizer.state_dict()?;
        (0..2).map(|group| state.leaf(&format!("param_groups.{group}.momentum"))?.item()).collect()
    };
    optimizer.follow(&Schedule::one_cycle(0.1, 10)?, 0)?;
    assert_eq!(momenta(&optimizer)?, [0.95; 2]);

    // Nesterov's method refuses a momentum of 0.
    assert!(optimizer.follow(&Schedule::cyclic_with(0.1, 0.5, 1, |o| o.base_momentum(0))?, 1).is_err());
    assert_eq!(momenta(&optimizer)?, [0.95; 2]);
    assert_rates(&optimizer, &[0.004, 0.008]);
    assert!(Adagrad::new(optimizer.parameters(), 0.1)?.follow(&Schedule::one_cycle(1.0, 10)?, 0).is_err());
    Ok(())
}
