//! The optimizers and schedules against values that `record.py` took from PyTorch.

mod behaviour;
mod groups;
mod optimizers;
mod precision;
mod saving;
mod scaler;
mod schedules;
mod sparse;

use tapegrad_autograd::Param;
use tapegrad_tensor::{Result, Tensor};

const STEPS: usize = 24;

fn parameters() -> Result<[Param; 2]> {
    let matrix = Tensor::from_slice(&[0.5, -1.0, 1.5, 0.25, -0.75, 2.0f64], [3, 2])?;
    Ok([Param::new(matrix)?, Param::new(Tensor::from_slice(&[1.0, -0.5f64], 2)?)?])
}

/// It changes with the step, so that no optimizer comes to rest.
fn loss(params: &[Param], step: usize) -> Result<Tensor> {
    let term = |param: &Param| {
        let p = param.tensor()?;
        p.mul(1.5)?.add(0.4 * step as f64)?.sin()?.add(p.pow(4)?.mul(0.1)?)?.sum(..)
    };
    Tensor::stack(params.iter().map(term).collect::<Result<Vec<_>>>()?, 0)?.sum(..)
}

fn checksum(params: &[Param]) -> f64 {
    let values = params.iter().flat_map(|param| param.tensor().unwrap().to_vec::<f64>().unwrap());
    values.zip(1..).map(|(value, place)| value * f64::from(place)).sum()
}

#[track_caller]
fn assert_recorded(name: &str, actual: &[f64]) {
    let mut lines = include_str!("pytorch.txt").lines().filter_map(|line| line.split_once(' '));
    let (_, expected) = lines.find(|(case, _)| *case == name).expect("the case is recorded");
    let expected: Vec<f64> = expected.split(' ').map(|value| value.parse().unwrap()).collect();
    assert_eq!(actual.len(), expected.len());
    for (step, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!(
            (actual - expected).abs() <= 1e-8 * (0.01 + expected.abs()),
            "{name}, step {step}: {actual} is not {expected}"
        );
    }
}
