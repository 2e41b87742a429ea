use tapegrad_tensor::{Complex, DType, Tensor};

use crate::harness::{Row, ints, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("bitwise_not", |[x]| x.bitwise_not()).on([5]).integers_only(),
        op("bitwise_and", |[a, b]| a.bitwise_and(b)).on(([3, 1], [4])).within(-20.0, 20.0).integers_only(),
        op("bitwise_or", |[a, b]| a.bitwise_or(b)).on(([3, 1], [4])).within(-20.0, 20.0).integers_only(),
        op("bitwise_xor", |[a, b]| a.bitwise_xor(b)).on(([3, 1], [4])).within(-20.0, 20.0).integers_only(),
        op("logical shift", |[a]| {
            let places = ints(a, [0, 1, 7, 8, 9])?.to(DType::I8)?;
            a.to(DType::I8)?.bitwise_right_shift_with(places, |o| o.is_arithmetic(false))
        })
        .torch("lambda a: ((a % 256) >> tensor([0, 1, 7, 8, 9])).char()")
        .on([4, 1])
        .within(-99.0, 99.0)
        .integers_only(),
        op("shifts", |[a, b]| Ok([a.bitwise_left_shift(b.abs()?)?, a.bitwise_right_shift(b.abs()?)?]))
            .torch("lambda a, b: [a << b.abs(), a >> b.abs()]")
            .on(([3, 1], [4]))
            .within(-9.0, 9.0)
            .integers_only(),
        op("gcd", |[a, b]| a.gcd(b)).on(([4, 1], [5])).within(-20.0, 20.0).integers_only(),
        op("lcm", |[a, b]| a.lcm(b)).on(([4, 1], [5])).within(-20.0, 20.0).integers_only(),
        op("logical_not", |[x]| x.logical_not()).on([5]).integers().edges().values_only(),
        op("logical_and", |[a, b]| a.logical_and(b)).on(([4, 1], [4])).integers().edges().values_only(),
        op("logical_or", |[a, b]| a.logical_or(b)).on(([4, 1], [4])).integers().edges().values_only(),
        op("logical_xor", |[a, b]| a.logical_xor(b)).on(([4, 1], [4])).integers().edges().values_only(),
        op("isnan", |[x]| x.isnan()).on([2]).integers().edges().values_only(),
        op("isinf", |[x]| x.isinf()).on([2]).integers().edges().values_only(),
        op("isposinf", |[x]| x.isposinf()).on([2]).integers().edges().values_only(),
        op("isneginf", |[x]| x.isneginf()).on([2]).integers().edges().values_only(),
        op("isfinite", |[x]| x.isfinite()).on([2]).integers().edges().values_only(),
        op("signbit", |[x]| x.signbit()).on([2]).integers().edges().values_only(),
        op("isreal", |[x]| Ok([x.isreal()?, x.mul(Complex::new(0.0, 1.0))?.isreal()?]))
            .torch("lambda x: [x.isreal(), (x * 1j).isreal()]")
            .on([5])
            .integers()
            .values_only(),
        op("isclose", |[a, b]| Ok([a.isclose(b)?, a.isclose_with(b, |o| o.rtol(0.6).atol(0.1).equal_nan(true))?]))
            .torch("lambda a, b: [a.isclose(b), a.isclose(b, 0.6, 0.1, equal_nan=True)]")
            .on(([4, 1], [4]))
            .integers()
            .edges()
            .values_only(),
        op("allclose, equal", |[a, b]| {
            let nearly = a.mul(1.000_001)?;
            Tensor::new([a.allclose(b)?, a.allclose(&nearly)?, a.equal(&nearly)?, a.equal(a)?])
        })
        .torch("lambda a, b: tensor([a.allclose(b), a.allclose(a * 1.000001), a.equal(a * 1.000001), a.equal(a)])")
        .on(([3], [3]))
        .values_only(),
        op("bits", |[x]| {
            let (a, b) = (ints(x, [12, -7, 0])?, ints(x, [2, 3, 4])?);
            Ok([&a & &b, &a | &b, &a ^ &b, &a << &b, &a >> &b, a.gcd(&b)?, a.lcm(&b)?, x.signbit()?])
        })
        .torch(
            "lambda x, a=tensor([12, -7, 0]), b=tensor([2, 3, 4]): \
             [a & b, a | b, a ^ b, a << b, a >> b, a.gcd(b), a.lcm(b), x.signbit()]",
        )
        .on([3]),
        op("comparisons", |[a, b]| Ok([a.eq(b)?, a.ne(b)?, a.lt(b)?, a.le(b)?, a.gt(b)?, a.ge(b)?]))
            .torch("lambda a, b: [a == b, a != b, a < b, a <= b, a > b, a >= b]")
            .on(([3], [3]))
            .integers()
            .edges(),
    ]
}
