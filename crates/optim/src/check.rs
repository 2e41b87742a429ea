//! Checks of hyperparameters and of lists of parameters.

use std::borrow::Borrow;
use std::collections::HashSet;

use tapegrad_autograd::Param;
use tapegrad_tensor::{Result, ensure};

/// Each named value must be finite, and 0 or more.
#[track_caller]
pub(crate) fn not_negative(op: &'static str, values: &[(&str, f64)]) -> Result<()> {
    for (name, value) in values {
        ensure!(
            (0.0..f64::INFINITY).contains(value),
            Argument,
            op,
            "{name} must be finite and not negative, but is {value}"
        );
    }
    Ok(())
}

/// Each named value must be from 0 up to, but not including, 1.
#[track_caller]
pub(crate) fn fractions(op: &'static str, values: &[(&str, f64)]) -> Result<()> {
    for (name, value) in values {
        ensure!((0.0..1.0).contains(value), Argument, op, "{name} must be at least 0 and below 1, but is {value}");
    }
    Ok(())
}

/// The parameters, a tied one only once.
pub(crate) fn distinct(params: impl IntoIterator<Item = impl Borrow<Param>>) -> Vec<Param> {
    let mut seen = HashSet::new();
    params.into_iter().map(|param| param.borrow().clone()).filter(|param| seen.insert(param.id())).collect()
}

/// The [`distinct`] parameters, of which there must be some.
#[track_caller]
pub(crate) fn some_distinct(
    op: &'static str,
    params: impl IntoIterator<Item = impl Borrow<Param>>,
) -> Result<Vec<Param>> {
    let params = distinct(params);
    ensure!(!params.is_empty(), Argument, op, "the list of parameters is empty");
    Ok(params)
}
