use tapegrad_tensor::{DType, Tensor, s};

use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("reshape", |[x]| x.reshape((3, -1))).torch("lambda x: x.reshape(3, -1)").on([2, 3]).on([3, 1, 2]),
        op("flatten", |[x]| x.flatten(0, -1)).on([2, 3]).on([]).on([0, 2]),
        op("unflatten", |[x]| x.unflatten(1, [2, -1])).torch("lambda x: x.unflatten(1, [2, -1])").on([2, 4]),
        op("squeeze", |[x]| Ok([x.squeeze(..)?, x.squeeze(0)?, x.unsqueeze(-1)?]))
            .torch("lambda x: [x.squeeze(), x.squeeze(0), x.unsqueeze(-1)]")
            .on([1, 2, 1]),
        op("permute", |[x]| x.permute([2, 0, 1])).torch("lambda x: x.permute(2, 0, 1)").on([2, 3, 2]),
        op("transpose", |[x]| Ok([x.t()?, x.matrix_transpose()?, x.adjoint()?]))
            .torch("lambda x: [x.t(), x.mT, x.adjoint()]")
            .on([2, 3])
            .complex(),
        op("expand", |[x]| x.expand([2, -1, 3])).torch("lambda x: x.expand(2, -1, 3)").on([2, 1]).on([0, 1]),
        op("slices", |[x]| Ok([x.narrow(1, 1, 2)?, x.select(0, -1)?, x.slice_with(1, 1.., |o| o.step(2))?]))
            .torch("lambda x: [x.narrow(1, 1, 2), x.select(0, -1), x[:, 1::2]]")
            .on([2, 4]),
        op("at", |[x]| x.at(s![.., -1, NewAxis, 1..;2])).torch("lambda x: x[:, -1, None, 1::2]").on([2, 2, 4]),
        op("set", |[x, value]| {
            let mut y = x.clone();
            y.set(s![.., 1..], value)?;
            y.update_at(s![0], |row| row.mul_(x.select(0, 1)?))?;
            Ok(y)
        })
        .torch("lambda x, value: stack([cat([x[0, :1], value]) * x[1], cat([x[1, :1], value])])")
        .on(([2, 3], [2])),
        op("cat", |[a, b]| Tensor::cat([a, b, a], 1))
            .torch("lambda a, b: cat([a, b, a], 1)")
            .on(([2, 1], [2, 2]))
            .on(([2, 0], [2, 1])),
        op("stack", |[a, b]| Tensor::stack([a, b], -1))
            .torch("lambda a, b: stack([a, b], -1)")
            .on(([2], [2]))
            .on(([], [])),
        op("unbind", |[x]| x.unbind(1)).torch("lambda x: x.unbind(1)").on([2, 3]),
        op("copy", |[x]| Ok([x.copy()?, x.contiguous()?, x.zeros_like()?]))
            .torch("lambda x: [x.clone(), x.contiguous(), zeros_like(x)]")
            .on([2, 3]),
        op("to", |[x]| x.to(DType::Complex128)?.mul(2)?.to(x.dtype()))
            .torch("lambda x: (x.to(complex128) * 2).to(x.dtype)")
            .on([3])
            .complex(),
        op("view_as_complex", |[x]| x.view_as_complex()?.square()?.view_as_real())
            .torch("lambda x: view_as_real(view_as_complex(x).square())")
            .on([3, 2])
            .no_halves(),
        op("transpose of any dims", |[x]| x.transpose(0, -1)).torch("lambda x: x.transpose(0, -1)").on([2, 1, 3]),
        op("detach", |[x]| x.detach().mul(x)).torch("lambda x: x.detach() * x").on([3]).values_only(),
        op("to every dtype", |[x]| DType::ALL.iter().map(|&dtype| x.to(dtype)).collect::<Result<Vec<_>, _>>())
            .torch(
                "lambda x: [x.to(dtype) for dtype in [torch.bool, uint8, uint16, uint32, int8, int16, int32, int64, \
             float16, bfloat16, float32, float64, complex64, complex128]]",
            )
            .on([4])
            .within(0.0, 100.0)
            .integers()
            .values_only(),
        op("view_dtype", |[x]| x.view_dtype(DType::I16))
            .torch("lambda x: x.view(int16)")
            .on([2, 2])
            .integers()
            .values_only(),
    ]
}
