//! What all optimizers share.

use tapegrad_autograd::{Autograd, Param};
use tapegrad_optim::*;
use tapegrad_tensor::{DType, Result, Tensor, Tree};

use crate::{checksum, loss, parameters};

fn contents(state: &Tree) -> Vec<(String, Vec<f64>)> {
    state.iter().map(|(path, tensor)| (path.to_owned(), tensor.to_vec().unwrap())).collect()
}

#[test]
fn loaded_state_is_not_shared_with_its_source() -> Result<()> {
    let params = parameters()?;
    let (mut source, mut copy) = (Adam::new(&params, 0.1)?, Adam::new(&params, 0.1)?);
    source.step(&loss(&params, 0)?.backward()?)?;
    let before = contents(&source.state_dict()?);
    copy.load_state_dict(&source.state_dict()?)?;
    copy.step(&loss(&params, 1)?.backward()?)?;
    assert_eq!(contents(&source.state_dict()?), before);
    assert_ne!(contents(&copy.state_dict()?), before);
    Ok(())
}

#[test]
fn a_failed_load_changes_nothing() -> Result<()> {
    let params = parameters()?;
    let (mut source, mut target) = (Adam::new(&params, 0.1)?, Adam::new(&params, 0.2)?);
    source.step(&loss(&params, 0)?.backward()?)?;
    let before = contents(&target.state_dict()?);
    let [mut lacking, mut misshapen, mut surplus] = [(); 3].map(|()| source.state_dict().unwrap());
    drop(lacking.remove("state.1.exp_avg_sq"));
    misshapen.insert("state.1.exp_avg", Tensor::zeros(3)?);
    surplus.insert("state.2.step", Tensor::ones(())?);
    for (state, path) in [(lacking, "state.1.exp_avg_sq"), (misshapen, "state.1.exp_avg"), (surplus, "state.2.step")] {
        assert!(target.load_state_dict(&state).unwrap_err().message().contains(path));
        assert_eq!(contents(&target.state_dict()?), before);
    }
    Ok(())
}

#[test]
fn a_parameter_without_a_gradient_is_skipped_unless_all_are() -> Result<()> {
    let params = parameters()?;
    let (mut optimizer, before) = (AdamW::new(&params, 0.1)?, checksum(&params[1..]));
    optimizer.step(&loss(&params[..1], 0)?.backward()?)?;
    assert_eq!(checksum(&params[1..]), before);
    assert!(optimizer.step(&loss(&parameters()?, 0)?.backward()?).unwrap_err().message().contains("none of its 2"));
    Ok(())
}

#[test]
fn a_tied_parameter_is_stepped_once() -> Result<()> {
    let w = Param::new(Tensor::ones(())?)?;
    let mut optimizer = SGD::new([&w, &w], 0.25)?;
    optimizer.step(&w.tensor()?.mul(2)?.backward()?)?;
    assert_eq!(w.tensor()?.item::<f32>()?, 0.5);
    assert!(optimizer.add_group([&w], 0.1, |o| o).is_err());
    Ok(())
}

#[test]
fn complex_and_half_parameters_train_as_real_ones() -> Result<()> {
    let start = parameters()?[0].tensor()?.detach();
    let after = |start: Tensor| {
        let w = Param::new(start)?;
        let (mut optimizer, real) =
            (Adam::new([&w], 0.1)?, |w: Tensor| if w.is_complex() { w.view_as_real() } else { Ok(w) });
        for _ in 0..3 {
            optimizer.step(&real(w.tensor()?)?.square()?.sum(..)?.backward()?)?;
        }
        real(w.tensor()?)?.to_vec::<f64>()
    };
    let expected = after(start.clone())?;
    assert_eq!(after(start.view_as_complex()?)?, expected);
    assert!(after(start.to(DType::BF16)?)?.iter().zip(&expected).all(|(half, full)| (half - full).abs() < 0.02));
    Ok(())
}

#[test]
fn options_without_meaning_are_errors() -> Result<()> {
    let params = parameters()?;
    assert!(SGD::new(&params[..0], 0.1).is_err());
    assert!(SGD::new(&params, -0.1).is_err());
    assert!(SGD::new_with(&params, 0.1, |o| o.nesterov(true)).is_err());
    assert!(Adam::new_with(&params, 0.1, |o| o.betas((0.9, 1.0))).is_err());
    assert!(Adam::new(&params, 0.1)?.set_lr(f64::NAN).is_err());
    assert!(Muon::new(&params, 0.1).unwrap_err().message().contains("[2]"));
    let mut grads = params[1].tensor()?.mul(f64::INFINITY)?.sum(..)?.backward()?;
    assert!(clip_grad_norm_with(&mut grads, &params, 1.0, |o| o.error_if_nonfinite(true)).is_err());
    Ok(())
}

#[test]
fn saved_options_replace_the_programs_and_bad_ones_change_nothing() -> Result<()> {
    let params = [Param::new(Tensor::ones([2, 2])?)?, Param::new(Tensor::ones([2, 2])?)?];
    let mut saved = AdamW::new_with(&params[..1], 0.1, |o| o.betas((0.5, 0.6)).eps(1e-3).amsgrad(true))?;
    saved.add_group(&params[1..], 0.3, |o| o.weight_decay(0.7).maximize(true))?;
    saved.step(&params[0].tensor()?.mul(&params[1])?.sum(..)?.backward()?)?;
    let mut resumed = AdamW::new(&params[..1], 1.0)?;
    resumed.add_group(&params[1..], 1.0, |o| o)?;
    resumed.load_state_dict(&saved.state_dict()?)?;
    for (option, value) in [("betas", vec![0.5]), ("betas", vec![0.5, 2.0]), ("maximize", vec![0.5])] {
        let mut damaged = saved.state_dict()?;
        damaged.insert(format!("param_groups.1.{option}"), Tensor::new(value)?);
        assert!(resumed.load_state_dict(&damaged).is_err(), "{option}");
    }
    assert_eq!(format!("{resumed:?}"), format!("{saved:?}"));

    let (saved, mut resumed) = (
        Muon::new_with(&params, 0.1, |o| o.adjust_lr_fn(AdjustLr::MatchRmsAdamW).ns_steps(2))?,
        Muon::new(&params, 0.1)?,
    );
    resumed.load_state_dict(&saved.state_dict()?)?;
    assert_eq!(format!("{resumed:?}"), format!("{saved:?}"));
    let (saved, mut resumed) = (
        LBFGS::new(&params, 0.1)?,
        LBFGS::new_with(&params, 0.1, |o| o.max_eval(3).line_search_fn(LineSearch::StrongWolfe))?,
    );
    resumed.load_state_dict(&saved.state_dict()?)?;
    assert_eq!(format!("{resumed:?}"), format!("{saved:?}"));
    Ok(())
}
