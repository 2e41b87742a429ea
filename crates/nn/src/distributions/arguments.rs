//! Converting and checking the parameters of distributions and the values that they are asked about.

use tapegrad_tensor::seam::{require, result_type};
use tapegrad_tensor::{DType, Result, Shape, Tensor, ensure};

use super::Distribution;

/// A set of numbers. NaN is in none.
#[derive(Clone, Copy)]
pub(super) enum Domain {
    Real,
    Positive,
    NonNegative,
    UnitInterval,
    Count,
}

impl Domain {
    /// Fails with the first element of `x`, which `op` calls `name`, that is outside this set.
    #[track_caller]
    pub(super) fn check(self, op: &'static str, name: &str, x: &Tensor) -> Result<()> {
        let x = x.detach();
        let (is_inside, description) = match self {
            Self::Real => (x.eq(&x)?, "a number"),
            Self::Positive => (x.gt(0)?, "positive"),
            Self::NonNegative => (x.ge(0)?, "0 or more"),
            Self::UnitInterval => (x.ge(0)?.logical_and(x.le(1)?)?, "from 0 to 1"),
            Self::Count => (x.ge(0)?.logical_and(x.frac()?.eq(0)?)?, "a whole number that is not negative"),
        };
        require(op, &x, is_inside, &format!("{name} must be {description}"))
    }
}

/// The parameters of a `family`, each with its name and domain, as float tensors of one shape, dtype and device.
#[track_caller]
pub(super) fn parameters<const N: usize>(
    family: &'static str,
    given: [(&str, Tensor, Domain); N],
) -> Result<[Tensor; N]> {
    // A quotient has the shape, dtype and device that all should have. Adding a tensor makes plain numbers f32.
    let mut model = given[0].1.detach().div(1)?;
    for (_, parameter, _) in &given[1..] {
        model = model.div(parameter.detach()).map_err(|error| error.within(family))?;
    }
    let model = model.add(Tensor::new(false)?)?;
    ensure!(model.is_floating_point(), DType, family, "its parameters cannot be {}", model.dtype());

    let mut converted = Vec::new();
    for (name, parameter, domain) in given {
        let parameter = parameter.to(&model)?;
        domain.check(family, name, &parameter)?;
        converted.push(parameter.broadcast_to(model.shape())?);
    }
    Ok(converted.try_into().expect("one for each that was given"))
}

/// `value` as floats on the device of a distribution's `parameter`. It must lie in `domain`.
#[track_caller]
pub(super) fn observed(op: &'static str, value: &Tensor, parameter: &Tensor, domain: Domain) -> Result<Tensor> {
    let dtype = result_type(&[parameter.clone(), value.clone()]);
    let value = value.to((parameter.device(), dtype))?;
    domain.check(op, "the value", &value)?;
    Ok(value)
}

/// The argument of `icdf`.
#[track_caller]
pub(super) fn probability(value: &Tensor, parameter: &Tensor) -> Result<Tensor> {
    observed("icdf", value, parameter, Domain::UnitInterval)
}

/// Fails unless the shape of `value` ends in that of one event.
#[track_caller]
pub(super) fn check_events(distribution: &dyn Distribution, value: &Tensor) -> Result<()> {
    let event = distribution.event_shape();
    ensure!(
        value.shape().ends_with(&event),
        Shape,
        "log_prob",
        "an event of this {} has shape {event:?}, but the value has {:?}",
        distribution.name(),
        value.shape()
    );
    Ok(())
}

/// `parameter` once for each of `count` samples.
#[track_caller]
pub(super) fn per_sample(count: &[usize], parameter: &Tensor) -> Result<Tensor> {
    parameter.broadcast_to(&[count, parameter.shape()].concat().to_sizes("sample")?[..])
}

/// Draws from between 0 and 1, and never either, for `count` samples at each element of `parameter`. They are f64,
/// whose tails are fine enough to be transformed.
#[track_caller]
pub(super) fn open_uniform(count: &[usize], parameter: &Tensor) -> Result<Tensor> {
    let shape = [count, parameter.shape()].concat();
    Tensor::rand_with(shape, |o| o.device(parameter.device()).dtype(DType::F64))?.clamp_min(f64::EPSILON / 4.0)
}

/// Samples as the `icdf` of uniform draws, with the dtype of the distribution's `parameter`.
#[track_caller]
pub(super) fn by_inversion(distribution: &dyn Distribution, count: &[usize], parameter: &Tensor) -> Result<Tensor> {
    distribution.icdf(&open_uniform(count, parameter)?)?.to(parameter.dtype())
}

/// A moment that is `formula(tail)` where the parameter `tail` exceeds the moment's `order`, and infinite elsewhere.
/// There the formula gets a harmless value, whose gradient is not NaN.
#[track_caller]
pub(super) fn heavy_tailed_moment(
    tail: &Tensor,
    order: i64,
    formula: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let diverges = tail.le(order)?;
    formula(&tail.masked_fill(&diverges, order + 1)?)?.masked_fill(diverges, f64::INFINITY)
}

/// Adds up the last `count` dimensions, which may be none.
#[track_caller]
pub(super) fn sum_last(x: Tensor, count: usize) -> Result<Tensor> {
    if count == 0 { Ok(x) } else { x.sum((-(count as i64)..0).collect::<Vec<_>>()) }
}
