use tapegrad_autograd::CustomOp;
use tapegrad_tensor::{AsTensor, Complex, RoundingMode, Tensor};

use crate::harness::{Row, ints, mask, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("neg", |[x]| x.neg()).on([2, 3]).on([]).on([0, 2]).complex(),
        op("sign", |[x]| x.sign()).on([2, 3]),
        op("floor", |[x]| x.floor()).on([2, 3]),
        op("ceil", |[x]| x.ceil()).on([2, 3]),
        op("trunc", |[x]| x.trunc()).on([2, 3]),
        op("round", |[x]| x.round()).on([2, 3]),
        op("frac", |[x]| x.frac()).on([2, 3]),
        op("deg2rad", |[x]| x.deg2rad()).on([2, 3]),
        op("rad2deg", |[x]| x.rad2deg()).on([2, 3]),
        op("conj", |[x]| x.conj()).on([2, 3]).complex(),
        op("real", |[x]| x.real()).on([2, 3]).complex(),
        op("abs", |[x]| x.abs()).on([2, 3]).complex(),
        op("sgn", |[x]| x.sgn()).on([2, 3]).complex(),
        op("angle", |[x]| x.angle()).on([2, 3]).complex(),
        op("positive", |[x]| x.positive()).on([2, 3]).complex(),
        op("square", |[x]| x.square()).on([2, 3]).complex(),
        op("nan_to_num", |[x]| x.nan_to_num()).on([2, 3]).complex(),
        op("exp", |[x]| x.exp()).on([2, 3]).complex(),
        op("exp2", |[x]| x.exp2()).on([2, 3]).complex(),
        op("expm1", |[x]| x.expm1()).on([2, 3]).complex(),
        op("sin", |[x]| x.sin()).on([2, 3]).complex(),
        op("cos", |[x]| x.cos()).on([2, 3]).complex(),
        op("sinh", |[x]| x.sinh()).on([2, 3]).complex(),
        op("cosh", |[x]| x.cosh()).on([2, 3]).complex(),
        op("tanh", |[x]| x.tanh()).on([2, 3]).complex(),
        op("sinc", |[x]| x.sinc()).on([2, 3]).complex(),
        op("reciprocal", |[x]| x.reciprocal()).on([2, 3]).within(0.2, 3.0).complex(),
        op("sqrt", |[x]| x.sqrt()).on([2, 3]).within(0.2, 3.0).complex(),
        op("rsqrt", |[x]| x.rsqrt()).on([2, 3]).within(0.2, 3.0).complex(),
        op("log", |[x]| x.log()).on([2, 3]).within(0.2, 3.0).complex(),
        op("log2", |[x]| x.log2()).on([2, 3]).within(0.2, 3.0).complex(),
        op("log10", |[x]| x.log10()).on([2, 3]).within(0.2, 3.0).complex(),
        op("log1p", |[x]| x.log1p()).on([2, 3]).within(0.2, 3.0).complex(),
        op("tan", |[x]| x.tan()).on([2, 3]).within(-0.8, 0.8).complex(),
        op("asin", |[x]| x.asin()).on([2, 3]).within(-0.8, 0.8).complex(),
        op("acos", |[x]| x.acos()).on([2, 3]).within(-0.8, 0.8).complex(),
        op("atan", |[x]| x.atan()).on([2, 3]).within(-0.8, 0.8).complex(),
        op("asinh", |[x]| x.asinh()).on([2, 3]).within(-0.8, 0.8).complex(),
        op("atanh", |[x]| x.atanh()).on([2, 3]).within(-0.8, 0.8).complex(),
        op("acosh", |[x]| x.acosh()).on([2, 3]).within(1.2, 3.0).complex(),
        op("acosh left of the cut", |[x]| x.mul(Complex::new(0.0, 1.0))?.sub(2)?.acosh()).on([3]).no_halves(),
        op("imag", |[x]| x.mul(Complex::new(1.0, 2.0))?.imag()).on([3]).no_halves().complex(),
        op("complex", |[a, b]| Tensor::complex(a, b)).on(([2, 1], [3])).no_halves(),
        op("polar", |[a, b]| Tensor::polar(a, b)).on(([2, 1], [3])).no_halves(),
        op("round_with", |[x]| x.round_with(|o| o.decimals(-1))).on([3]),
        op("frexp", |[x]| Ok(x.frexp()?.mantissa)).on([2, 3]),
        op("add", |[a, b]| a.add(b)).on(([2, 3], [3])).on(([2, 1], [1, 3])).on(([], [0])).complex(),
        op("sub", |[a, b]| a.sub(b)).on(([2, 1], [3])).complex(),
        op("rsub", |[a, b]| a.rsub(b)).on(([2, 1], [3])).complex(),
        op("mul", |[a, b]| a.mul(b)).on(([2, 1], [3])).complex(),
        op("ldexp", |[a, b]| a.ldexp(b)).on(([2, 1], [3])).complex(),
        op("logaddexp", |[a, b]| a.logaddexp(b)).on(([2, 1], [3])).complex(),
        op("logaddexp2", |[a, b]| a.logaddexp2(b)).on(([2, 1], [3])).complex(),
        op("div", |[a, b]| a.div(b)).on(([2, 1], [3])).within(0.5, 2.0).complex(),
        op("pow", |[a, b]| a.pow(b)).on(([2, 1], [3])).within(0.5, 2.0).complex(),
        op("float_power", |[a, b]| a.float_power(b)?.to(a)).on(([2, 1], [3])).within(0.5, 2.0).complex(),
        op("copysign", |[a, b]| a.copysign(b)).on(([2, 1], [3])),
        op("hypot", |[a, b]| a.hypot(b)).on(([2, 1], [3])),
        op("atan2", |[a, b]| a.atan2(b)).on(([2, 1], [3])),
        op("maximum", |[a, b]| a.maximum(b)).on(([2, 1], [3])),
        op("minimum", |[a, b]| a.minimum(b)).on(([2, 1], [3])),
        op("fmax", |[a, b]| a.fmax(b)).on(([2, 1], [3])),
        op("fmin", |[a, b]| a.fmin(b)).on(([2, 1], [3])),
        
        op("clamp_min", |[a, b]| a.clamp_min(b)).on(([2, 1], [3])),
        op("clamp_max", |[a, b]| a.clamp_max(b)).on(([2, 1], [3])),
        op("heaviside", |[a, b]| a.heaviside(b)).on(([2, 1], [3])),
        op("nextafter", |[a, b]| a.nextafter(b)).on(([2, 1], [3])),
        op("floor_divide", |[a, b]| a.floor_divide(b)).on(([2, 1], [3])).within(0.2, 3.0),
        op("remainder", |[a, b]| a.remainder(b)).on(([2, 1], [3])).within(0.2, 3.0),
        op("fmod", |[a, b]| a.fmod(b)).on(([2, 1], [3])).within(0.2, 3.0),
        op("xlogy", |[a, b]| a.xlogy(b)).on(([2, 1], [3])).within(0.2, 3.0),
        op("xlog1py", |[a, b]| a.xlog1py(b)).on(([2, 1], [3])).within(0.2, 3.0),
        op("div_with", |[a, b]| a.div_with(b, |o| o.rounding_mode(RoundingMode::Trunc))).on(([2, 1], [3])),
        op("add_with", |[a, b]| a.add_with(b, |o| o.alpha(2.5))).on(([2, 1], [3])).complex(),
        op("sub_with", |[a, b]| a.sub_with(b, |o| o.alpha(2.5))).on(([2, 1], [3])).complex(),
        op("addcmul", |[x, a, b]| x.addcmul_with(a, b, |o| o.value(0.3))).on(([3], [2, 1], [])).complex(),
        op("addcdiv", |[x, a, b]| x.addcdiv_with(a, b, |o| o.value(0.3))).on(([3], [2, 1], [])).complex(),
        op("lerp", |[a, b, weight]| a.lerp(b, weight)).on(([3], [2, 1], [3])).complex(),
        op("add_n", |[a, b]| Tensor::add_n([a, b, a])).on(([2], [2])).complex(),
        op("scale", |[x]| x.scale_with(3, |o| o.bias(0.5).bias_after_scale(false))).on([3]),
        op("linspace", |[a, b]| Tensor::linspace_with(a, b, 5, |o| o.like(a))).on(([], [])).complex(),
        op("logspace", |[a, b]| Tensor::logspace_with(a, b, 4, |o| o.base(2).like(a))).on(([], [])),
        op("powers of numbers", |[x]| Ok([x.pow(3)?, x.pow(-0.5)?, x.pow(1.7)?, x.pow(0)?, 2.to_tensor()?.pow(x)?]))
            .on([3])
            .within(0.5, 2.0)
            .complex(),
        op("ldexp by integers", |[x]| x.ldexp(ints(x, [-2, 0, 3])?)).on([2, 3]),
        op("clamp_max by a number", |[x]| x.clamp_max(0.7)).on([2, 3]),
op("clamp by numbers", |[x]| x.clamp(-1, 0.7)).on([2, 3]),
        op("clamp by tensors", |[x, min, max]| x.clamp(min, max)).on(([2, 3], [3], [2, 1])),
        op("bits", |[x]| {
            let (a, b) = (ints(x, [12, -7, 0])?, ints(x, [2, 3, 4])?);
            Ok([&a & &b, &a | &b, &a ^ &b, &a << &b, &a >> &b, a.gcd(&b)?, a.lcm(&b)?, x.signbit()?])
        })
        .on([3]),
        op("comparisons", |[a, b]| Ok([a.eq(b)?, a.ne(b)?, a.lt(b)?, a.le(b)?, a.gt(b)?, a.ge(b)?])).on(([3], [3])),
        op("where_cond", |[a, b]| mask(a, [1, 0, 1])?.where_cond(a, b)).on(([2, 3], [])).complex(),
        op("masked_fill", |[x, value]| x.masked_fill(mask(x, [1, 0, 1])?, value)).on(([2, 3], [])),
        op("operators", |[a, b]| Ok(1.0 - (a * 2.0 + b) / -(b * b + 1))).on(([2, 3], [3])),
        op("in-place forms", |[a, b]| {
            let mut y = a.exp()?;
            y.mul_(b)?;
            y.tanh_()?;
            y.square_()?;
            Ok(y)
        })
        .on(([2, 3], [3])),
        op("custom", |[a, b]| {
            let forward = |[a, b]: &[_; 2]| Ok([Tensor::mul(a, b)?, a.exp()?]);
            CustomOp::new("pair", forward, |[g, h], [a, b], [_, e]| Ok([g * b + h * e, g * a]))
.with_jvp(|[da, db], [a, b], [_, e]| Ok([da * b + a * db, da * e])).call([a, b])
        })
        .on(([3], [3])),
    ]
}
