//! Checkpoints whose optimizers were saved in another form than they are today.

use tapegrad_autograd::{Autograd, Param};
use tapegrad_optim::{AdamW, Optimizer, RMSprop, Schedule};
use tapegrad_tensor::{DType, Result, Tensor};
use tapegrad_train::Checkpoint;

/// What commit 55027c8 saved of a `Run` after `train(0..5)` and `half.set_momentum(0.5)`. It holds the groups' rates
/// as ratios, and the state of `half` in f16 and without a velocity. Its parts `rates` and `weights` are what that
/// commit went on to give for `train(5..12)`.
const RATIOS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/ratios.safetensors");

struct Run {
    params: Vec<Param>,
    grouped: AdamW,
    half: RMSprop,
}

impl Run {
    fn new(first_lr: f64) -> Result<Self> {
        let dtypes = [DType::F64, DType::F64, DType::F64, DType::F16];
        let params = dtypes.map(|dtype| Param::new(Tensor::new([1.0, -2.0])?.to(dtype)?));
        let params = params.into_iter().collect::<Result<Vec<_>>>()?;
        let mut grouped = AdamW::new([&params[0]], first_lr)?;
        grouped.add_group([&params[1]], 0.01, |o| o.weight_decay(0))?;
        grouped.add_group([&params[2]], 0.3, |o| o.amsgrad(true))?;
        Ok(Self { half: RMSprop::new([&params[3]], 0.01)?, grouped, params })
    }

    fn checkpoint(&mut self) -> Checkpoint<'_> {
        let parts = Checkpoint::new().without_generator().module("model", &self.params);
        parts.optimizer("grouped", &mut self.grouped).optimizer("half", &mut self.half)
    }

    /// Gives the groups' rates at each step.
    fn train(&mut self, steps: std::ops::Range<usize>) -> Result<Vec<f64>> {
        let schedule = Schedule::linear(0.0, 0.2, 7)?.then(7, Schedule::one_cycle(0.05, 5)?);
        let mut rates = Vec::new();
        for step in steps {
            self.grouped.follow(&schedule, step)?;
            rates.extend(self.grouped.group_lrs());
            let gradients = Tensor::cat(&self.params, 0)?.square()?.sum(..)?.backward()?;
            self.grouped.step(&gradients)?;
            self.half.step(&gradients)?;
        }
        Ok(rates)
    }

    fn weights(&self) -> Result<Vec<f64>> {
        Tensor::cat(&self.params[..3], 0)?.to_vec()
    }
}

#[test]
fn ratios_of_rates_and_state_in_f16_resume_as_they_did() -> Result<()> {
    let is_close =
        |own: Vec<f64>, saved: &[f64]| Tensor::new(own)?.allclose_with(Tensor::new(saved)?, |o| o.rtol(1e-12).atol(0));
    // The saved run began at 0.1. The rates that a program makes its optimizer with do not matter.
    for first_lr in [0.1, 0.0, 7.0] {
        let mut run = Run::new(first_lr)?;
        let [mut rates, mut weights] = [Vec::new(), Vec::new()];
        run.checkpoint().state("rates", &mut rates).state("weights", &mut weights).load(RATIOS)?;
        assert_eq!(run.half.state_dict()?["state.0.square_avg"].dtype(), DType::F32);
        assert!(is_close(run.train(5..12)?, &rates)?);
        assert!(is_close(run.weights()?, &weights)?);
    }
    Ok(())
}
