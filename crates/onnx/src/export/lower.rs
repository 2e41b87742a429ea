//! The primitives that ONNX has no operator for, written in ops that it has.

use std::f64::consts::{LN_2, LN_10, PI};

use tapegrad_tensor::seam::core::Span;
use tapegrad_tensor::seam::core::ops::elementwise::Op;
use tapegrad_tensor::seam::core::ops::quantized::Product;
use tapegrad_tensor::seam::elementwise as map;
use tapegrad_tensor::seam::{
    CrossEntropyOp, Outputs, PoolOp, Primitive, QuantizedOp, SortOp, SparseOp, TriangularOp, UnfoldBackward, View,
    apply, apply_many, sparse_product_by_lookup,
};
use tapegrad_tensor::{DType, Result, Tensor};

/// The results of a primitive, if it is one of these.
pub(super) fn lower(primitive: &Primitive, inputs: &[Tensor]) -> Result<Option<Outputs>> {
    let result = match (primitive, inputs) {
        (&Primitive::Elementwise { op, dtype }, _) => match elementwise(op, dtype) {
            Some(formula) => formula(&inputs.iter().map(|x| x.to(dtype)).collect::<Result<Vec<_>>>()?)?,
            None => return Ok(None),
        },
        (Primitive::View(View::Diagonal), [x]) => {
            x.flatten(-2, -1)?.slice_with(-1, .., |o| o.step(x.shape()[x.dim() - 1] + 1))?
        }
        (&Primitive::View(View::Unfold { dim, size, step }), [x]) => {
            let positions = window_positions(x, (x.shape()[dim] - size) / step + 1, size, step)?;
            x.index_select(dim, positions.ravel()?)?.unflatten(dim, positions.shape())?.movedim(dim + 1, -1)?
        }
        (&Primitive::UnfoldBackward(UnfoldBackward { dim, len, step }), [windows]) => {
            let positions = window_positions(windows, windows.shape()[dim], windows.size(-1)?, step)?;
            let values = windows.movedim(-1, dim + 1)?.flatten(dim, dim + 1)?;
            let mut shape = values.shape().to_vec();
            shape[dim] = len;
            values.new_zeros(shape)?.index_add(dim, positions.ravel()?, values)?
        }
        (Primitive::Assign(spans), [target, source]) => assigned(target, spans, source)?,
        (&Primitive::Sort(SortOp::SearchSorted { right }), [sorted, values]) => {
            let sorted = sorted.unsqueeze(-2)?;
            let values = values.unsqueeze(-1)?;
            if right { sorted.gt(values)? } else { sorted.ge(values)? }.logical_not()?.sum(-1)?
        }
        (&Primitive::Triangular(TriangularOp::Keep { upper, diagonal }), [x]) => {
            let diagonals = positions(x, x.size(-1)?)?.sub(positions(x, x.size(-2)?)?.unsqueeze(1)?)?;
            if upper { diagonals.ge(diagonal)? } else { diagonals.le(diagonal)? }.where_cond(x, false)?
        }
        // ONNX Runtime refuses to scatter rows that have no elements.
        (&Primitive::Sparse(SparseOp::Product { height }), [_, _, values, dense])
            if values.is_empty() || dense.size(1)? == 0 =>
        {
            dense.new_zeros([height, dense.size(1)?])?
        }
        (&Primitive::Sparse(SparseOp::Product { height }), _) => sparse_product_by_lookup(height, inputs)?,
        (&Primitive::Quantized(QuantizedOp::Matmul(Product { format, transposed, .. })), [x, blocks]) => {
            let weight = apply("dequantize", Primitive::Quantized(QuantizedOp::Dequantize(format)), [blocks.clone()])?
                .to(x.dtype())?;
            if transposed { x.linear(weight)? } else { x.matmul(weight)? }
        }
        (Primitive::CrossEntropy(CrossEntropyOp::Forward) | Primitive::Distance(_), _) => {
            return primitive.composite(inputs).transpose();
        }
        // ONNX pools only `[batch, channels, ..]`.
        (Primitive::Pool(PoolOp::Max { windows, .. }), [x]) if x.dim() < windows.len() + 2 => {
            let results: [Tensor; 2] = apply_many("max_pool", primitive.clone(), [x.unsqueeze(0)?])?;
            return results.iter().map(|result| result.squeeze(0)).collect::<Result<_>>().map(Some);
        }
        _ => return Ok(None),
    };
    Ok(Some(Outputs::from_elem(result, 1)))
}

/// `[count, size]`: the positions in each window.
fn window_positions(like: &Tensor, count: usize, size: usize, step: usize) -> Result<Tensor> {
    positions(like, count)?.mul(step)?.unsqueeze(1)?.add(positions(like, size)?)
}

fn positions(like: &Tensor, count: usize) -> Result<Tensor> {
    Tensor::arange_with(count, |o| o.device(like.device()))
}

/// `target` with the part that `spans` select in its last dimensions replaced.
fn assigned(target: &Tensor, spans: &[Span], source: &Tensor) -> Result<Tensor> {
    let Some((&Span { start, len, step }, rest)) = spans.split_first() else { return Ok(source.clone()) };
    let dim = target.dim() - spans.len();
    let size = target.shape()[dim];
    if len == size {
        return assigned(target, rest, source);
    }
    if step > 1 {
        let index = positions(target, len)?.mul(step)?.add(start)?;
        return target.index_copy(dim, &index, assigned(&target.index_select(dim, &index)?, rest, source)?);
    }
    let middle = assigned(&target.narrow(dim, start, len)?, rest, source)?;
    Tensor::cat([target.narrow(dim, 0, start)?, middle, target.narrow(dim, start + len, size - start - len)?], dim)
}

/// An element-wise op as a function of its operands.
type Formula = fn(&[Tensor]) -> Result<Tensor>;

fn elementwise(op: Op, dtype: DType) -> Option<Formula> {
    let is_float = dtype.is_floating_point();
    Some(match op {
        Op::Floor | Op::Ceil | Op::Trunc | Op::Round if !is_float => |x| Ok(x[0].clone()),
        Op::Sign if dtype == DType::Bool => |x| Ok(x[0].clone()),
        Op::Trunc => |x| x[0].lt(0)?.where_cond(x[0].ceil()?, x[0].floor()?),
        Op::SignBit if is_float => |x| x[0].lt(0)?.logical_or(x[0].reciprocal()?.lt(0)?),
        Op::SignBit => |x| x[0].lt(0),
        Op::CopySign => |x| x[0].abs()?.mul(x[1].signbit()?.where_cond(-1, 1)?),
        Op::Ne => |x| x[0].eq(&x[1])?.logical_not(),
        Op::TruncDivide if is_float => |x| x[0].div(&x[1])?.trunc(),
        Op::FloorDivide if is_float => |x| x[0].sub(x[0].remainder(&x[1])?)?.div(&x[1])?.round(),
        Op::FloorDivide => |x| x[0].sub(x[0].remainder(&x[1])?)?.div_with(&x[1], |o| o.rounding_mode(TRUNC)),
        Op::Remainder if is_float => |x| {
            let rest = x[0].fmod(&x[1])?;
            rest.sign()?.mul(x[1].sign()?)?.lt(0)?.where_cond(rest.add(&x[1])?, &rest)
        },
        Op::AddMul => |x| x[1].mul(&x[2])?.add(&x[0]),
        Op::Lerp => |x| x[1].sub(&x[0])?.mul(&x[2])?.add(&x[0]),
        Op::SquaredError => |x| x[0].sub(&x[1])?.square(),
        Op::HuberSlope => |x| x[0].sub(&x[1])?.maximum(x[2].neg()?)?.minimum(&x[2]),
        Op::Huber => |x| {
            let error = x[0].sub(&x[1])?;
            let limited = error.maximum(x[2].neg()?)?.minimum(&x[2])?;
            error.sub(limited.mul(0.5)?)?.mul(limited)
        },
        Op::NanToNum => |x| {
            let bounded = x[0].isposinf()?.where_cond(&x[2], x[0].isneginf()?.where_cond(x[2].neg()?, &x[0])?)?;
            x[0].isnan()?.where_cond(&x[1], bounded)
        },
        Op::Rsqrt => |x| x[0].sqrt()?.reciprocal(),
        Op::Hypot => |x| {
            let larger = x[0].abs()?.maximum(x[1].abs()?)?;
            let ratio = x[0].abs()?.minimum(x[1].abs()?)?.div(&larger)?;
            ratio.isnan()?.where_cond(&larger, ratio.square()?.add(1)?.sqrt()?.mul(&larger)?)
        },
        Op::Exp2 => |x| x[0].new_full((), 2)?.pow(&x[0]),
        Op::Ldexp => |x| x[1].exp2()?.mul(&x[0]),
        // The first form keeps the digits of a small argument.
        Op::Expm1 => |x| {
            let exp = x[0].exp()?;
            x[0].abs()?.lt(1)?.where_cond(x[0].mul(0.5)?.tanh()?.mul(exp.add(1)?)?, exp.sub(1)?)
        },
        // The quotient makes up for the rounding of `1 + x`.
        Op::Log1p => |x| {
            let sum = x[0].add(1)?;
            let rounded = sum.sub(1)?;
            let corrected = rounded.eq(&x[0])?.where_cond(1.0, x[0].div(&rounded)?)?.mul(sum.log()?)?;
            sum.eq(1)?.where_cond(&x[0], corrected)
        },
        Op::Log2 => |x| x[0].log()?.div(LN_2),
        Op::Log10 => |x| x[0].log()?.div(LN_10),
        Op::LogAddExp => |x| {
            let gap = x[0].sub(&x[1])?.masked_fill(x[0].eq(&x[1])?, 0)?;
            x[0].maximum(&x[1])?.add(gap.abs()?.neg()?.exp()?.log1p()?)
        },
        Op::Xlogy => |x| times_unless_zero(&x[0], &x[1], x[1].log()?),
        Op::Xlog1py => |x| times_unless_zero(&x[0], &x[1], x[1].log1p()?),
        Op::Logit => |x| x[0].div(x[0].rsub(1)?)?.log(),
        Op::Entr => |x| x[0].xlogy(&x[0])?.neg()?.masked_fill(x[0].lt(0)?, f64::NEG_INFINITY),
        Op::Erfc => |x| x[0].erf()?.rsub(1),
        Op::Atan2 => |x| {
            let [y, x] = [&x[0], &x[1]];
            let angle = y.eq(0)?.logical_and(x.eq(0)?)?.where_cond(y, y.div(x)?.atan()?)?;
            x.signbit()?.where_cond(angle.add(y.new_full((), PI)?.copysign(y)?)?, &angle)
        },
        Op::LogSigmoid => |x| map(Op::Softplus, [x[0].neg()?])?.neg(),
        Op::Silu => |x| x[0].mul(x[0].sigmoid()?),
        Op::Relu6 => |x| x[0].clamp(0.0, 6.0),
        _ => return None,
    })
}

const TRUNC: tapegrad_tensor::ops::RoundingMode = tapegrad_tensor::ops::RoundingMode::Trunc;

/// `x` times the `logarithm` of `y`, but zero where `x` is zero and `y` is a number.
fn times_unless_zero(x: &Tensor, y: &Tensor, logarithm: Tensor) -> Result<Tensor> {
    x.mul(logarithm)?.masked_fill(x.eq(0)?.logical_and(y.eq(y)?)?, 0)
}
