//! Parameters of half precision, and numbers at the edge of f32.

use tapegrad_autograd::{Autograd, Gradients, Param};
use tapegrad_optim::*;
use tapegrad_tensor::{DType, Result, Tensor, autocast};

type Builder = fn(&Param) -> Result<Box<dyn Optimizer>>;

macro_rules! builders {
    ($($optimizer:ident: $options:expr,)*) => {
        [$((stringify!($optimizer), (|param| Ok(Box::new($optimizer::new_with([param], 0.01, $options)?))) as Builder)),*]
    };
}

fn builders() -> impl IntoIterator<Item = (&'static str, Builder)> {
    builders! {
        SGD: |o| o.momentum(0.9),
        ASGD: |o| o,
        Rprop: |o| o,
        Adam: |o| o.amsgrad(true),
        AdamW: |o| o,
        SparseAdam: |o| o,
        NAdam: |o| o,
        RAdam: |o| o,
        Adamax: |o| o,
        RMSprop: |o| o.centered(true).momentum(0.5),
        Adagrad: |o| o,
        Adadelta: |o| o,
        Adafactor: |o| o,
        Muon: |o| o,
    }
}

/// Gradients of which one is 0 and one has a square below the range of f16. Every dtype holds them exactly.
fn gradients(table: &Param, sparse: bool) -> Result<Gradients> {
    let slopes = Tensor::new([[0.0, 0.5f32.powi(14)], [-0.25, 3.0]])?;
    let rows = Tensor::new([0, 2])?.embedding_with(table, |o| o.sparse(sparse))?;
    rows.to(DType::F32)?.mul(slopes)?.sum(..)?.backward()
}

#[test]
fn a_step_in_half_precision_is_the_step_in_f32_rounded_once() -> Result<()> {
    let start = Tensor::new([[1.0f32, 0.015625], [0.5, -2.0], [0.125, -0.03125]])?;
    for (name, build) in builders() {
        for (dtype, sparse) in [(DType::F16, false), (DType::F16, true), (DType::BF16, false), (DType::BF16, true)] {
            let half = Param::new(start.to(dtype)?)?;
            let full = Param::new(&start)?;
            let mut half_optimizer = build(&half)?;
            let mut full_optimizer = build(&full)?;
            for _ in 0..8 {
                half_optimizer.step(&gradients(&half, sparse)?)?;
                half_optimizer.load_state_dict(&half_optimizer.state_dict()?)?;
                full_optimizer.step(&gradients(&full, sparse)?)?;
                full.update(|value| value.copy_(value.to(dtype)?))?;
            }
            assert_eq!(half.tensor()?.dtype(), dtype);
            assert!(half.tensor()?.to(DType::F32)?.equal(&full)?, "{name} in {dtype}: {half:?} is not {full:?}");
            let states = [half_optimizer.state_dict()?, full_optimizer.state_dict()?];
            for ((path, own), expected) in states[0].iter().zip(states[1].leaves()) {
                assert!(own.dtype() == expected.dtype() && own.equal(expected)?, "{name} in {dtype}: {path}");
            }
        }
    }
    Ok(())
}

#[test]
fn a_state_saved_in_half_precision_loads_as_f32() -> Result<()> {
    let table = Param::new(Tensor::ones([3, 2])?.to(DType::F16)?)?;
    for (name, build) in builders() {
        let mut optimizer = build(&table)?;
        optimizer.step(&gradients(&table, false)?)?;
        let narrow = |leaf: &Tensor| if leaf.dim() == 2 { leaf.to(DType::F16) } else { Ok(leaf.clone()) };
        let saved = optimizer.state_dict()?.map(narrow)?;
        optimizer.load_state_dict(&saved)?;
        for (path, leaf) in optimizer.state_dict()?.iter().filter(|(_, leaf)| leaf.dim() == 2) {
            assert!(leaf.dtype() == DType::F32 && leaf.equal(saved[path].to(DType::F32)?)?, "{name}: {path}");
        }
    }
    Ok(())
}

#[test]
fn lbfgs_computes_in_f32_for_half_parameters_and_under_autocast() -> Result<()> {
    // The gradient's dot product with itself is far beyond the range of f16.
    let curvatures = Tensor::new([100f32, 300.0, 1000.0])?;
    let minimise = |dtype: DType| {
        let weight = Param::new(Tensor::zeros(3)?.to(dtype)?)?;
        let mut optimizer = LBFGS::new_with([&weight], 1.0, |o| o.line_search_fn(LineSearch::StrongWolfe))?;
        let _ = optimizer.step(|| weight.tensor()?.to(DType::F32)?.sub(1)?.square()?.mul(&curvatures)?.sum(..))?;
        assert_eq!(optimizer.state_dict()?["history.0.change"].dtype(), DType::F32);
        weight.tensor()?.to_vec::<f32>()
    };
    assert!(minimise(DType::F16)?.iter().all(|value| (value - 1.0).abs() < 2e-3));
    assert_eq!(autocast(DType::F16, || minimise(DType::F32))?, minimise(DType::F32)?);
    Ok(())
}

#[test]
fn an_average_of_half_parameters_takes_in_small_shares() -> Result<()> {
    let weight = Param::new(Tensor::ones(())?.to(DType::BF16)?)?;
    let mut average = WeightAverage::exponential([&weight], 0.999)?;
    average.update()?;
    weight.update(|value| value.fill_(2))?;
    average.update()?;
    assert!(average.state_dict()?["averages.0"].allclose(1.001)?);
    Ok(())
}

#[test]
fn the_first_step_of_adam_is_the_learning_rate_with_a_tiny_eps() -> Result<()> {
    for slope in [1e-10, 3e-18, 1e-19] {
        let weight = Param::new(Tensor::ones(1)?)?;
        Adam::new_with([&weight], 0.01, |o| o.eps(1e-30))?.step(&weight.tensor()?.mul(slope)?.sum(..)?.backward()?)?;
        assert!(weight.tensor()?.allclose(0.99)?, "{slope}: {weight:?}");
    }
    Ok(())
}

#[test]
fn a_gradient_whose_square_overflows_leaves_no_nan() -> Result<()> {
    let adaptive = ["NAdam", "RAdam", "RMSprop", "Adadelta"];
    for (name, build) in builders().into_iter().filter(|(name, _)| adaptive.contains(name)) {
        let param = Param::new(Tensor::new(1f32)?)?;
        let mut optimizer = build(&param)?;
        for gradient in [1.0; 8].into_iter().chain([3e19, 1.0, 1.0]) {
            optimizer.step(&param.tensor()?.mul(gradient)?.backward()?)?;
        }
        assert!(param.tensor()?.item::<f32>()?.abs() < 1.0, "{name}");
    }
    Ok(())
}
