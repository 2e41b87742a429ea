//! Reading and writing between brackets.

use super::prelude::*;

bindings! {
    [Method] {
        __getitem__(input: Tensor, index: Subscript) => input.at(index);
        __setitem__(input: Mut, index: Subscript, value: Operand) => input.update(|x| x.set(index, value));
        fill_(input: Mut, value: Operand) => input.update(|x| x.fill_(value));
        zero_(input: Mut) => input.update(Tensor::zero_);
    }
}

/// What stands between the brackets.
struct Subscript;

arguments! {
    Subscript => Vec<Index>, "Any", |value| match value {
        Value::Tuple(entries) => entries.iter().map(entry).collect(),
        _ => Some(vec![entry(value)?]),
    };
}

fn entry(value: &Value) -> Option<Index> {
    Some(match value {
        Value::None => NewAxis.into(),
        Value::Ellipsis => Ellipsis.into(),
        Value::Slice([start, end, step]) => Index::range(*start, *end).step(step.unwrap_or(1)),
        _ => i64::extract(value)?.into(),
    })
}
