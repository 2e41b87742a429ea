use tapegrad_autograd::CustomOp;
use tapegrad_tensor::{AsTensor, Complex, RoundingMode, Tensor};

use crate::harness::{Row, ints, mask, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("neg", |[x]| x.neg()).on([2, 3]).on([]).on([0, 2]).complex().integers().edges(),
        op("sign", |[x]| x.sign()).on([2, 3]).integers().edges(),
        op("floor", |[x]| x.floor()).on([2, 3]).integers().edges(),
        op("ceil", |[x]| x.ceil()).on([2, 3]).integers().edges(),
        op("trunc", |[x]| x.trunc()).on([2, 3]).integers().edges(),
        op("round", |[x]| x.round()).torch("torch.round").on([2, 3]).integers().edges(),
        op("frac", |[x]| x.frac()).on([2, 3]).edges(),
        op("deg2rad", |[x]| x.deg2rad()).on([2, 3]).integers().edges(),
        op("rad2deg", |[x]| x.rad2deg()).on([2, 3]).integers().edges(),
        op("conj", |[x]| x.conj()).on([2, 3]).complex(),
        op("real", |[x]| x.real()).on([2, 3]).complex(),
        op("abs", |[x]| x.abs()).on([2, 3]).complex().integers().edges(),
        op("sgn", |[x]| x.sgn()).on([2, 3]).complex().integers().edges(),
        op("angle", |[x]| x.angle()).on([2, 3]).complex().integers().edges(),
        op("positive", |[x]| x.positive()).on([2, 3]).complex(),
        op("square", |[x]| x.square()).on([2, 3]).complex().integers().edges(),
        op("nan_to_num", |[x]| x.nan_to_num()).on([2, 3]).complex().integers().edges(),
        op("exp", |[x]| x.exp()).on([2, 3]).complex().integers().edges(),
        op("exp2", |[x]| x.exp2()).on([2, 3]).complex().integers().edges(),
        op("expm1", |[x]| x.expm1()).on([2, 3]).complex().integers().edges(),
        op("sin", |[x]| x.sin()).on([2, 3]).complex().integers().edges(),
        op("cos", |[x]| x.cos()).on([2, 3]).complex().integers().edges(),
        op("sinh", |[x]| x.sinh()).on([2, 3]).complex().integers().edges(),
        op("cosh", |[x]| x.cosh()).on([2, 3]).complex().integers().edges(),
        op("tanh", |[x]| x.tanh()).on([2, 3]).complex().integers().edges(),
        op("sinc", |[x]| x.sinc()).on([2, 3]).complex().integers().edges(),
        op("reciprocal", |[x]| x.reciprocal()).on([2, 3]).within(0.2, 3.0).complex().integers().edges(),
        op("sqrt", |[x]| x.sqrt()).on([2, 3]).within(0.2, 3.0).complex().integers().edges(),
        op("rsqrt", |[x]| x.rsqrt()).on([2, 3]).within(0.2, 3.0).complex().integers().edges(),
        op("log", |[x]| x.log()).on([2, 3]).within(0.2, 3.0).complex().integers().edges(),
        op("log2", |[x]| x.log2()).on([2, 3]).within(0.2, 3.0).complex().integers().edges(),
        op("log10", |[x]| x.log10()).on([2, 3]).within(0.2, 3.0).complex().integers().edges(),
        op("log1p", |[x]| x.log1p()).on([2, 3]).within(0.2, 3.0).complex().integers().edges(),
        op("tan", |[x]| x.tan()).on([2, 3]).within(-0.8, 0.8).complex().integers().edges(),
        op("asin", |[x]| x.asin()).on([2, 3]).within(-0.8, 0.8).complex().integers().edges(),
        op("acos", |[x]| x.acos()).on([2, 3]).within(-0.8, 0.8).complex().integers().edges(),
        op("atan", |[x]| x.atan()).on([2, 3]).within(-0.8, 0.8).complex().integers().edges(),
        op("asinh", |[x]| x.asinh()).on([2, 3]).within(-0.8, 0.8).complex().integers().edges(),
        op("atanh", |[x]| x.atanh()).on([2, 3]).within(-0.8, 0.8).complex().integers().edges(),
        op("acosh", |[x]| x.acosh()).on([2, 3]).within(1.2, 3.0).complex().integers().edges(),
        op("acosh left of the cut", |[x]| x.mul(Complex::new(0.0, 1.0))?.sub(2)?.acosh())
            .torch("lambda x: acosh(x * 1j - 2)")
            .on([3])
            .no_halves(),
        op("imag", |[x]| x.mul(Complex::new(1.0, 2.0))?.imag())
            .torch("lambda x: (x * (1 + 2j)).imag")
            .on([3])
            .no_halves()
            .complex(),
        op("complex", |[a, b]| Tensor::complex(a, b)).on(([2, 1], [3])).no_halves(),
        op("polar", |[a, b]| Tensor::polar(a, b)).torch("torch.polar").on(([2, 1], [3])).within(0.5, 2.0).no_halves(),
        // PyTorch leaves a negative radius undefined, and its gradient there has the wrong sign.
        op("polar, of any sign", |[a, b]| Tensor::polar(a, b))
            .torch("lambda a, b: a * exp(1j * b)")
            .on(([2, 1], [3]))
            .no_halves(),
        op("round_with", |[x]| x.round_with(|o| o.decimals(-1))).torch("lambda x: x.round(decimals=-1)").on([3]),
        op("frexp", |[x]| Ok(x.frexp()?.mantissa)).torch("lambda x: x.frexp().mantissa").on([2, 3]),
        op("add", |[a, b]| a.add(b)).on(([2, 3], [3])).on(([2, 1], [1, 3])).on(([], [0])).complex(),
        op("sub", |[a, b]| a.sub(b)).on(([2, 1], [3])).complex().integers().edges(),
        op("rsub", |[a, b]| a.rsub(b)).on(([2, 1], [3])).complex().integers().edges(),
        op("mul", |[a, b]| a.mul(b)).on(([2, 1], [3])).complex().integers().edges(),
        op("ldexp", |[a, b]| a.ldexp(b)).on(([2, 1], [3])).complex().integers().edges(),
        op("logaddexp", |[a, b]| a.logaddexp(b)).on(([2, 1], [3])).complex().edges(),
        op("logaddexp2", |[a, b]| a.logaddexp2(b))
            .torch("lambda a, b: logaddexp(a * np.log(2), b * np.log(2)) / np.log(2)")
            .on(([2, 1], [3]))
            .complex()
            .edges(),
        op("div", |[a, b]| a.div(b)).on(([2, 1], [3])).within(0.5, 2.0).complex().integers().edges(),
        op("pow", |[a, b]| a.pow(b)).on(([2, 1], [3])).within(0.5, 2.0).complex().integers().edges(),
        op("float_power", |[a, b]| a.float_power(b)?.to(a))
            .torch("lambda a, b: a.float_power(b).to(a)")
            .on(([2, 1], [3]))
            .within(0.5, 2.0)
            .complex(),
        op("copysign", |[a, b]| a.copysign(b)).on(([2, 1], [3])).integers().edges(),
        op("hypot", |[a, b]| a.hypot(b)).on(([2, 1], [3])).edges(),
        op("atan2", |[a, b]| a.atan2(b)).on(([2, 1], [3])).integers().edges(),
        op("maximum", |[a, b]| a.maximum(b)).on(([2, 1], [3])).integers().edges(),
        op("minimum", |[a, b]| a.minimum(b)).on(([2, 1], [3])).integers().edges(),
        op("fmax", |[a, b]| a.fmax(b)).on(([2, 1], [3])).integers().edges(),
        op("fmin", |[a, b]| a.fmin(b)).on(([2, 1], [3])).integers().edges(),
        op("clamp_min", |[a, b]| a.clamp_min(b)).on(([2, 1], [3])).integers().edges(),
        op("clamp_max", |[a, b]| a.clamp_max(b)).on(([2, 1], [3])).integers().edges(),
        op("heaviside", |[a, b]| a.heaviside(b)).on(([2, 1], [3])).integers().edges(),
        op("nextafter", |[a, b]| a.nextafter(b)).on(([2, 1], [3])).edges(),
        // The step itself is far below any tolerance.
        op("nextafter, relative step", |[a, b]| a.nextafter(b)?.sub(a)?.mul(2f64.powi(52)))
            .torch("lambda a, b: (a.nextafter(b) - a) * 2.0**52")
            .on(([3, 1], [3]))
            .values_only(),
        op("floor_divide", |[a, b]| a.floor_divide(b)).on(([2, 1], [3])).within(0.2, 3.0).integers().edges(),
        op("remainder", |[a, b]| a.remainder(b)).on(([2, 1], [3])).within(0.2, 3.0).integers().edges(),
        op("fmod", |[a, b]| a.fmod(b)).on(([2, 1], [3])).within(0.2, 3.0).integers().edges(),
        op("xlogy", |[a, b]| a.xlogy(b)).on(([2, 1], [3])).within(0.2, 3.0).integers().edges(),
        op("xlog1py", |[a, b]| a.xlog1py(b)).on(([2, 1], [3])).within(0.2, 3.0).integers().edges(),
        op("div_with", |[a, b]| a.div_with(b, |o| o.rounding_mode(RoundingMode::Trunc)))
            .torch("lambda a, b: a.div(b, rounding_mode='trunc')")
            .on(([2, 1], [3])),
        op("add_with", |[a, b]| a.add_with(b, |o| o.alpha(2.5)))
            .torch("lambda a, b: a.add(b, alpha=2.5)")
            .on(([2, 1], [3]))
            .complex(),
        op("sub_with", |[a, b]| a.sub_with(b, |o| o.alpha(2.5)))
            .torch("lambda a, b: a.sub(b, alpha=2.5)")
            .on(([2, 1], [3]))
            .complex(),
        op("addcmul", |[x, a, b]| x.addcmul_with(a, b, |o| o.value(0.3)))
            .torch("lambda x, a, b: x.addcmul(a, b, value=0.3)")
            .on(([3], [2, 1], []))
            .complex(),
        op("addcdiv", |[x, a, b]| x.addcdiv_with(a, b, |o| o.value(0.3)))
            .torch("lambda x, a, b: x.addcdiv(a, b, value=0.3)")
            .on(([3], [2, 1], []))
            .complex(),
        op("lerp", |[a, b, weight]| a.lerp(b, weight)).on(([3], [2, 1], [3])).complex(),
        op("add_n", |[a, b]| Tensor::add_n([a, b, a])).torch("lambda a, b: a + b + a").on(([2], [2])).complex(),
        op("scale", |[x]| x.scale_with(3, |o| o.bias(0.5).bias_after_scale(false)))
            .torch("lambda x: (x + 0.5) * 3")
            .on([3]),
        op("powers of numbers", |[x]| Ok([x.pow(3)?, x.pow(-0.5)?, x.pow(1.7)?, x.pow(0)?, 2.to_tensor()?.pow(x)?]))
            .torch("lambda x: [x**3, x**-0.5, x**1.7, x**0, 2**x]")
            .on([3])
            .within(0.5, 2.0)
            .complex(),
        op("ldexp by integers", |[x]| x.ldexp(ints(x, [-2, 0, 3])?))
            .torch("lambda x: x.ldexp(tensor([-2, 0, 3]))")
            .on([2, 3]),
        op("clamp_max by a number", |[x]| x.clamp_max(0.7)).torch("lambda x: x.clamp_max(0.7)").on([2, 3]),
        op("clamp by numbers", |[x]| x.clamp(-1, 0.7)).torch("lambda x: x.clamp(-1, 0.7)").on([2, 3]),
        op("clamp by tensors", |[x, min, max]| x.clamp(min, max))
            .torch("lambda x, low, high: x.clamp(low, high)")
            .on(([2, 3], [3], [2, 1])),
        op("where_cond", |[a, b]| mask(a, [1, 0, 1])?.where_cond(a, b))
            .torch("lambda a, b: where(tensor([1, 0, 1]).bool(), a, b)")
            .on(([2, 3], []))
            .complex(),
        op("masked_fill", |[x, value]| x.masked_fill(mask(x, [1, 0, 1])?, value))
            .torch("lambda x, value: x.masked_fill(tensor([1, 0, 1]).bool(), value)")
            .on(([2, 3], [])),
        op("operators", |[a, b]| Ok(1.0 - (a * 2.0 + b) / -(b * b + 1)))
            .torch("lambda a, b: 1 - (a * 2 + b) / -(b * b + 1)")
            .on(([2, 3], [3])),
        op("in-place forms", |[a, b]| {
            let mut y = a.exp()?;
            y.mul_(b)?;
            y.tanh_()?;
            y.square_()?;
            Ok(y)
        })
        .torch("lambda a, b: (a.exp() * b).tanh().square()")
        .on(([2, 3], [3])),
        op("custom", |[a, b]| {
            let forward = |[a, b]: &[_; 2]| Ok([Tensor::mul(a, b)?, a.exp()?]);
            CustomOp::new("pair", forward, |[g, h], [a, b], [_, e]| Ok([g * b + h * e, g * a]))
                .with_jvp(|[da, db], [a, b], [_, e]| Ok([da * b + a * db, da * e]))
                .call([a, b])
        })
        .torch("lambda a, b: [a * b, a.exp()]")
        .on(([3], [3])),
        op("add at the edges", |[a, b]| a.add(b)).torch("add").on(([2, 1], [3])).integers().edges().values_only(),
        op("division with signs", |[a, b]| {
            let truncated = a.div_with(b, |o| o.rounding_mode(RoundingMode::Trunc))?;
            Ok([a.floor_divide(b)?, a.remainder(b)?, a.fmod(b)?, truncated])
        })
        .torch("lambda a, b: [a // b, a % b, a.fmod(b), a.div(b, rounding_mode='trunc')]")
        .on(([4, 1], [4]))
        .within(-9.0, 11.0)
        .integers()
        .values_only(),
        op("frexp, both parts", |[x]| x.frexp().map(|parts| [parts.mantissa, parts.exponent]))
            .torch("frexp")
            .on([5])
            .within(-40.0, 40.0)
            .edges()
            .values_only(),
        op("round to decimals", |[x]| Ok([x.round_with(|o| o.decimals(1))?, x.round_with(|o| o.decimals(-1))?]))
            .torch("lambda x: [x.round(decimals=1), x.round(decimals=-1)]")
            .on([4])
            .within(-90.0, 90.0)
            .values_only(),
        op("map", |[a, b]| Ok([a.map(i64::count_ones)?, a.zip_map([b], |a: i64, [b]| a * 10 + b)?]))
            .torch("lambda a, b: [np.bitwise_count(a.numpy()).astype('uint32'), a * 10 + b]")
            .on(([2, 1], [3]))
            .within(0.0, 9.0)
            .integers_only(),
    ]
}
