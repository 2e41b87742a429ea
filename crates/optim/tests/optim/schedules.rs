use tapegrad_optim::*;
use tapegrad_tensor::Result;

use crate::{STEPS, assert_recorded};

#[track_caller]
fn check(name: &str, schedule: &Schedule) {
    assert_recorded(name, &(0..STEPS).map(|step| schedule.lr(step)).collect::<Vec<_>>());
}

#[test]
fn decays() -> Result<()> {
    check("step", &Schedule::step(0.1, 5, 0.5)?);
    check("multi_step", &Schedule::multi_step(0.1, [3, 9, 9], 0.5)?);
    check("exponential", &Schedule::exponential(0.1, 0.9)?);
    check("linear", &Schedule::linear(0.02, 0.08, 7)?);
    check("polynomial", &Schedule::polynomial(0.1, 15, 1.5)?);
    check("warm_restarts", &Schedule::warm_restarts(0.1, 3, 2, 0.01)?);
    check("lambda", &Schedule::from_fn(|step| 0.1 / (step + 1) as f64));
    check("swa", &Schedule::anneal(0.1, 0.02, 9, Anneal::Cos)?);
    Ok(())
}

#[test]
fn the_cosine_follows_its_curve_past_its_last_step() -> Result<()> {
    check("cosine", &Schedule::cosine(0.1, 7, 0.01)?);
    Ok(())
}

#[test]
fn cycles_move_the_momentum_too() -> Result<()> {
    let three_phase = |o: OneCycleOptions| o.pct_start(0.2).anneal_strategy(Anneal::Linear).three_phase(true);
    for (name, schedule) in [
        ("one_cycle", Schedule::one_cycle(0.5, STEPS)?),
        ("three_phase", Schedule::one_cycle_with(0.5, STEPS, three_phase)?),
        ("cyclic", Schedule::cyclic_with(0.1, 0.5, 3, |o| o.step_size_down(5).mode(CyclicMode::Triangular2))?),
    ] {
        check(name, &schedule);
        assert_recorded(
            &format!("{name}_momentum"),
            &(0..STEPS).filter_map(|step| schedule.momentum(step)).collect::<Vec<_>>(),
        );
    }
    check("exp_range", &Schedule::cyclic_with(0.1, 0.5, 4, |o| o.mode(CyclicMode::ExpRange(0.9)))?);
    Ok(())
}

#[test]
fn combinations() -> Result<()> {
    check("sequential", &Schedule::constant(0.05).then(4, Schedule::cosine(0.1, 12, 0.0)?));
    check("chained", &Schedule::exponential(0.1, 0.9)?.times(Schedule::linear(0.2, 1.0, 5)?));
    Ok(())
}

#[test]
fn plateaus() -> Result<()> {
    let halving = PlateauOptions::default().factor(0.5);
    for (name, options) in [
        ("plateau", halving.clone().patience(1).threshold(0.03).cooldown(2).min_lr(0.01)),
        ("plateau_max", halving.maximize(true).patience(2).threshold(0.1).relative(false).eps(0.01)),
    ] {
        let make = || ReduceLROnPlateau::new_with(0.1, |_| options.clone());
        let (mut state, mut rates) = (make()?.state_dict()?, Vec::new());
        for step in 0..STEPS {
            let mut plateau = make()?;
            plateau.load_state_dict(&state)?;
            rates.push(plateau.step(2.0 + (step * 7 % 5) as f64 * 0.1 - step as f64 * 0.01));
            state = plateau.state_dict()?;
        }
        assert_recorded(name, &rates);
    }
    Ok(())
}

#[test]
fn a_schedule_without_meaning_is_an_error() {
    assert!(Schedule::step(0.1, 0, 0.5).is_err());
    assert!(Schedule::cosine(f64::NAN, 5, 0.0).is_err());
    assert!(Schedule::warm_restarts(0.1, 3, 0, 0.0).is_err());
    assert!(Schedule::one_cycle_with(0.1, 10, |o| o.div_factor(0)).is_err());
    assert!(ReduceLROnPlateau::new_with(0.1, |o| o.factor(1)).is_err());
}

#[test]
fn a_cycle_may_start_at_its_top() -> Result<()> {
    let schedule = Schedule::cyclic(0.5, 0.1, 2)?;
    assert!([0.5, 0.3, 0.1, 0.3].iter().enumerate().all(|(step, lr)| (schedule.lr(step) - lr).abs() < 1e-12));
    Ok(())
}
