//! Reading and writing between brackets, and by index tensors.
//!
//! The in-place forms have lines of their own, so that they cost only the part that they write.

use super::prelude::*;

choices!(Combine {
    "sum" => Sum, "add" => Sum, "prod" => Prod, "multiply" => Prod, "mean" => Mean,
    "amax" => Amax, "max" => Amax, "amin" => Amin,
});

bindings! {
    [Method] {
        __getitem__(input: Mut, index: Subscript) => input.0.get().view(|x| x.at(index));
        __setitem__(input: Mut, index: Subscript, value: Operand) => input.update(|x| x.set(index, value));
        fill_(input: Mut, value: Operand) => input.update(|x| x.fill_(value));
        zero_(input: Mut) => input.update(Tensor::zero_);

        index_put_(input: Mut, indices: Picks, values: Tensor, accumulate: Option<bool>) =>
            input.update(|x| x.index_put_with_(indices, values, given!(accumulate)));
        scatter_(input: Mut, dim: i64, index: Tensor, src: Operand) => input.update(|x| x.scatter_(dim, index, src));
        scatter_(input: Mut, dim: i64, index: Tensor, value: Scalar) => input.update(|x| x.scatter_(dim, index, value));
        scatter_(input: Mut, dim: i64, index: Tensor, src: Operand, reduce: Combine) =>
            input.update(|x| x.scatter_reduce_(dim, index, src, reduce));
        scatter_add_(input: Mut, dim: i64, index: Tensor, src: Tensor) => input.update(|x| x.scatter_add_(dim, index, src));
        scatter_reduce_(input: Mut, dim: i64, index: Tensor, src: Tensor, reduce: Combine, include_self: Option<bool>) =>
            input.update(|x| x.scatter_reduce_with_(dim, index, src, reduce, given!(include_self)));
        index_add_(input: Mut, dim: i64, index: Tensor, source: Tensor, alpha: Option<Scalar>) =>
            input.update(|x| x.index_add_with_(dim, index, source, given!(alpha)));
        index_copy_(input: Mut, dim: i64, index: Tensor, source: Tensor) => input.update(|x| x.index_copy_(dim, index, source));
        index_fill_(input: Mut, dim: i64, index: Tensor, value: Operand) => input.update(|x| x.index_fill_(dim, index, value));
        index_reduce_(input: Mut, dim: i64, index: Tensor, source: Tensor, reduce: Combine, include_self: Option<bool>) =>
            input.update(|x| x.index_reduce_with_(dim, index, source, reduce, given!(include_self)));
    }
    [Top, Method] {
        index_put(input: Tensor, indices: Picks, values: Tensor, accumulate: Option<bool>) =>
            input.index_put_with(indices, values, given!(accumulate));
        scatter(input: Tensor, dim: i64, index: Tensor, src: Operand) => input.scatter(dim, index, src);
        scatter(input: Tensor, dim: i64, index: Tensor, value: Scalar) => input.scatter(dim, index, value);
        scatter(input: Tensor, dim: i64, index: Tensor, src: Operand, reduce: Combine) =>
            input.scatter_reduce(dim, index, src, reduce);
        scatter_add(input: Tensor, dim: i64, index: Tensor, src: Tensor) => input.scatter_add(dim, index, src);
        scatter_reduce(input: Tensor, dim: i64, index: Tensor, src: Tensor, reduce: Combine, include_self: Option<bool>) =>
            input.scatter_reduce_with(dim, index, src, reduce, given!(include_self));
        index_add(input: Tensor, dim: i64, index: Tensor, source: Tensor, alpha: Option<Scalar>) =>
            input.index_add_with(dim, index, source, given!(alpha));
        index_copy(input: Tensor, dim: i64, index: Tensor, source: Tensor) => input.index_copy(dim, index, source);
        index_fill(input: Tensor, dim: i64, index: Tensor, value: Operand) => input.index_fill(dim, index, value);
        index_reduce(input: Tensor, dim: i64, index: Tensor, source: Tensor, reduce: Combine, include_self: Option<bool>) =>
            input.index_reduce_with(dim, index, source, reduce, given!(include_self));

        gather(input: Tensor, dim: i64, index: Tensor) => input.gather(dim, index);
        index_select(input: Tensor, dim: i64, index: Tensor) => input.index_select(dim, index);
        take(input: Tensor, index: Tensor) => input.take(index);
        take_along_dim(input: Tensor, indices: Tensor, dim: i64) => input.take_along_dim(indices, dim);
        take_along_dim(input: Tensor, indices: Tensor, dim: Option<i64>) =>
            input.ravel()?.take_along_dim(indices.ravel()?, dim.unwrap_or(0));
        masked_select(input: Tensor, mask: Tensor) => input.masked_select(mask);
        gather_nd(input: Tensor, index: Tensor) => input.gather_nd(index);
        scatter_nd_add(input: Tensor, index: Tensor, updates: Tensor) => input.scatter_nd_add(index, updates);
        repeat_interleave(input: Tensor, repeats: Operand, dim: Option<i64>, output_size: Option<usize>) => {
            let result = if dim.is_some() { input } else { input.ravel()? }.repeat_interleave(repeats, dim.unwrap_or(0))?;
            let size = result.size(dim.unwrap_or(0))?;
            ensure!(output_size.is_none_or(|given| given == size), Shape, "repeat_interleave", "output_size is not {size}");
            Ok(result)
        };
    }
    [Top, Method, InPlace] {
        masked_scatter(input: Tensor, mask: Tensor, source: Tensor) => input.masked_scatter(mask, source);
    }
    [Top] {
        repeat_interleave(repeats: Tensor) =>
            Tensor::arange_with(repeats.numel(), |o| o.like(&repeats))?.repeat_interleave(repeats, 0);
        multiplex(inputs: Vec<Tensor>, index: Tensor) => Tensor::multiplex(inputs, index);
    }
    [Functional] {
        one_hot(tensor: Tensor, num_classes: i64 = -1) => tensor.one_hot(num_classes);
        embedding(
            input: Tensor, weight: Mut, padding_idx: Option<i64>, max_norm: Option<f64>, norm_type: f64 = 2.0,
            scale_grad_by_freq: Option<bool>, _sparse: Option<Dense>,
        ) => input.embedding_with(renormed(weight, &input, max_norm, norm_type)?, given!(padding_idx, scale_grad_by_freq));
        embedding_bag(
            input: Mut, weight: Mut, offsets: Option<Tensor>, max_norm: Option<f64>, norm_type: f64 = 2.0,
            scale_grad_by_freq: Option<bool>, mode: Option<Combine>, _sparse: Option<Dense>,
            per_sample_weights: Option<Tensor>, include_last_offset: Option<bool>, padding_idx: Option<i64>,
        ) => {
            // PyTorch still takes the two in the order that they once had.
            let (input, weight) = if input.0.get().tensor()?.is_floating_point() { (weight, input) } else { (input, weight) };
            let ids = input.0.get().tensor()?;
            ids.embedding_bag_with(
                renormed(weight, &ids, max_norm, norm_type)?,
                given!(offsets, scale_grad_by_freq, mode, per_sample_weights, include_last_offset, padding_idx),
            )
        };
    }
}

/// What stands between the brackets.
struct Subscript;

/// The `indices` of `index_put`, where `None` takes a whole dimension.
struct Picks;

/// `sparse=False`: a gradient is always returned as a dense tensor.
struct Dense;

arguments! {
    Subscript => Vec<Index>, "Any", |value| match value {
        Value::Tuple(entries) => entries.iter().map(entry).collect(),
        _ => Some(vec![entry(value)?]),
    };
    Picks => Vec<Index>, "Sequence[Tensor | None]", |value| {
        Some(Vec::<Option<Tensor>>::extract(value)?.into_iter().map(|pick| pick.map_or((..).into(), Index::from)).collect())
    };
    Dense => (), "Literal[False]", |value| (!bool::extract(value)?).then_some(());
}

fn entry(value: &Value) -> Option<Index> {
    Some(match value {
        Value::None => NewAxis.into(),
        Value::Ellipsis => Ellipsis.into(),
        Value::Slice([start, end, step]) => Index::range(*start, *end).step(step.unwrap_or(1)),
        Value::Number(Scalar::Int(position)) => (*position).into(),
        _ => Vec::<i64>::extract(value).map(Index::from).or_else(|| nested(value).map(Index::from))?,
    })
}

/// A tensor, a number, or nested lists of them, as one tensor.
fn nested(value: &Value) -> Option<Tensor> {
    match value.items() {
        Some([]) => Tensor::zeros(0).ok(),
        Some(items) => Tensor::stack(items.iter().map(nested).collect::<Option<Vec<_>>>()?, 0).ok(),
        None => Operand::extract(value),
    }
}

/// The table, after `max_norm` has changed its rows in place.
fn renormed(mut weight: Mut, ids: &Tensor, max_norm: Option<f64>, norm_type: f64) -> Result<Tensor> {
    if let Some(max_norm) = max_norm {
        weight = tapegrad_autograd::no_grad(|| weight.update(|rows| rows.embedding_renorm_(ids, max_norm, norm_type)))?;
    }
    weight.0.get().tensor()
}
