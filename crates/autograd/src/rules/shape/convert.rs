//! The rules of conversions.

use tapegrad_tensor::DType;

use crate::tape::Rule;

pub(crate) fn cast(rule: Rule<'_>, to: DType) -> Rule<'_> {
    let from = rule.inputs[0].dtype();
    if to.is_inexact() { rule.input(0, [], move |g, []| g.to(from)) } else { rule.constant() }
}

pub(crate) fn bitcast(rule: Rule<'_>, to: DType) -> Rule<'_> {
    let from = rule.inputs[0].dtype();
    if to.to_real() == from.to_real() { rule.input(0, [], move |g, []| g.view_dtype(from)) } else { rule.constant() }
}

pub(crate) fn transfer(rule: Rule<'_>) -> Rule<'_> {
    let from = rule.inputs[0].device();
    rule.input(0, [], move |g, []| g.to(&from))
}
