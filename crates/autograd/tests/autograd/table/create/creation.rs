use tapegrad_tensor::{Complex, DType, Tensor};

use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("zeros, ones", |[]| {
            Ok([Tensor::zeros([2, 3])?, Tensor::ones(())?, Tensor::ones_with(2, |o| o.dtype(DType::U8))?])
        })
        .torch("lambda: [zeros(2, 3), ones(()), ones(2, dtype=uint8)]")
        .on(())
        .values_only(),
        // Unlike PyTorch's, it holds zeros.
        op("empty", |[x]| Ok([Tensor::empty([2, 3])?, x.empty_like()?, x.new_empty(3)?]))
            .torch("lambda x: [zeros(2, 3), zeros_like(x), x.new_zeros(3)]")
            .on([2])
            .values_only(),
        op("full", |[]| {
            Ok([
                Tensor::full(2, 1.5)?,
                Tensor::full(2, -3)?,
                Tensor::full(1, true)?,
                Tensor::full(1, Complex::new(1.0, 2.0))?,
            ])
        })
        .torch("lambda: [full([2], 1.5), full([2], -3), full([1], True), full([1], 1 + 2j)]")
        .on(())
        .values_only(),
        op("like", |[x]| Ok([x.zeros_like()?, x.ones_like()?, x.full_like(7)?]))
            .torch("lambda x: [zeros_like(x), ones_like(x), full_like(x, 7)]")
            .on([2, 1])
            .complex()
            .integers()
            .values_only(),
        op("new", |[x]| Ok([x.new_zeros(3)?, x.new_ones([1, 2])?, x.new_full(2, 7)?]))
            .torch("lambda x: [x.new_zeros(3), x.new_ones(1, 2), x.new_full([2], 7)]")
            .on([2])
            .integers()
            .values_only(),
        op("from data", |[]| Ok([Tensor::new([[1.5f32], [2.0]])?, Tensor::from_slice(&[1i64, 2, 3, 4], [2, 2])?]))
            .torch("lambda: [tensor([[1.5], [2]]), tensor([[1, 2], [3, 4]])]")
            .on(())
            .values_only(),
        op("to data", |[x]| {
            let scalars = x.to_scalars()?.into_iter().map(|scalar| Tensor::full_with((), scalar, |o| o.like(x)));
            let copied = Tensor::stack(scalars.collect::<Result<Vec<_>, _>>()?, 0)?;
            Ok([Tensor::new(x.to_vec::<f64>()?)?, Tensor::new(x.amax(..)?.item::<f64>()?)?, copied])
        })
        .torch("lambda x: [x.flatten().double(), x.amax().double(), x.flatten()]")
        .on([2, 3])
        .integers()
        .values_only(),
        op("arange", |[]| {
            Ok([Tensor::arange(4)?, Tensor::arange(2.5)?, Tensor::arange_with(-1, |o| o.start(1).step(-0.3))?])
        })
        .torch("lambda: [arange(4), arange(2.5), arange(1, -1, -0.3)]")
        .on(())
        .values_only(),
        op("linspace of numbers", |[]| {
            Ok([Tensor::linspace(-1, 2, 7)?, Tensor::linspace(3, 5, 1)?, Tensor::logspace(-1, 0.5, 4)?])
        })
        .torch("lambda: [linspace(-1, 2, 7), linspace(3, 5, 1), logspace(-1, 0.5, 4)]")
        .on(())
        .values_only(),
        op("eye", |[]| Ok([Tensor::eye(2)?, Tensor::eye_with(2, |o| o.m(3).dtype(DType::I32))?]))
            .torch("lambda: [eye(2), eye(2, 3, dtype=int32)]")
            .on(())
            .values_only(),
        op("linspace", |[a, b]| Tensor::linspace_with(a, b, 5, |o| o.like(a)))
            .torch("lambda a, b: linspace(a, b, 5, dtype=a.dtype)")
            .on(([], []))
            .complex(),
        op("logspace", |[a, b]| Tensor::logspace_with(a, b, 4, |o| o.base(2).like(a)))
            .torch("lambda a, b: logspace(a, b, 4, 2, dtype=a.dtype)")
            .on(([], [])),
        op("arange, inclusive", |[]| {
            let from_one = |end: f64, step: f64| Tensor::arange_with(end, |o| o.start(1).step(step).inclusive(true));
            let whole = |end: i64| Tensor::arange_with(end, |o| o.step(2).inclusive(true));
            Ok([from_one(3.0, 0.5)?, from_one(-0.9, -0.5)?, whole(0)?, whole(4)?, whole(5)?])
        })
        .torch("lambda: [torch.range(1, 3, 0.5), torch.range(1, -0.9, -0.5), *(torch.range(0, n, 2).long() for n in (0, 4, 5))]")
        .on(())
        .values_only(),
    ]
}
