use tapegrad_tensor::InterpolateMode::*;

use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        // Where a scale keeps the size, PyTorch's gradient is not that of its own result, so the two are checked apart.
        op("upsample_nearest1d by a scale", |[x]| x.upsample_nearest1d_with(3, |o| o.scales(1.25)))
            .torch("lambda x: aten.upsample_nearest1d(x, [3], 1.25)")
            .on([1, 2, 3])
            .values_only(),
        op("upsample_nearest1d", |[x]| {
            Ok([x.upsample_nearest1d(7)?, x.upsample_nearest1d_with(3, |o| o.scales(1.25))?])
        })
        .torch("lambda x: [by_parts(interpolate, x, 7), x[..., [0, 0, 1]]]")
        .on([1, 2, 3])
        .on([0, 1, 2])
        .complex(),
        op("upsample_nearest2d", |[x]| x.upsample_nearest2d([5, 2]))
            .torch("lambda x: interpolate(x, [5, 2])")
            .on([1, 2, 2, 3]),
        op("upsample_nearest3d", |[x]| x.upsample_nearest3d([3, 1, 4]))
            .torch("lambda x: interpolate(x, [3, 1, 4])")
            .on([1, 1, 2, 2, 2]),
        op("upsample_linear1d", |[x]| Ok([x.upsample_linear1d(7, false)?, x.upsample_linear1d(2, true)?]))
            .torch("lambda x: [aten.upsample_linear1d(x, [7], False), aten.upsample_linear1d(x, [2], True)]")
            .on([1, 2, 3])
            .on([1, 1, 1]),
        op("upsample_bilinear2d", |[x]| x.upsample_bilinear2d_with([3, 2], false, |o| o.scales([1.75, 0.7])))
            .torch("lambda x: aten.upsample_bilinear2d(x, [3, 2], False, 1.75, 0.7)")
            .on([1, 2, 2, 3]),
        op("upsample_bicubic2d", |[x]| Ok([x.upsample_bicubic2d([4, 2], false)?, x.upsample_bicubic2d([1, 5], true)?]))
            .torch("lambda x: [aten.upsample_bicubic2d(x, [4, 2], False), aten.upsample_bicubic2d(x, [1, 5], True)]")
            .on([1, 1, 3, 3]),
        op("upsample_trilinear3d", |[x]| x.upsample_trilinear3d([3, 2, 3], true))
            .torch("lambda x: aten.upsample_trilinear3d(x, [3, 2, 3], True)")
            .on([1, 1, 2, 3, 2]),
        op("upsample_nearest1d_backward", |[g]| g.upsample_nearest1d_backward(5, [1, 2, 3]))
            .torch("lambda g: aten.upsample_nearest1d_backward(g, [5], [1, 2, 3])")
            .on([1, 2, 5]),
        op("upsample_nearest2d_backward", |[g]| g.upsample_nearest2d_backward([3, 2], [1, 1, 2, 3]))
            .torch("lambda g: aten.upsample_nearest2d_backward(g, [3, 2], [1, 1, 2, 3])")
            .on([1, 1, 3, 2]),
        op("upsample_nearest3d_backward", |[g]| g.upsample_nearest3d_backward(2, [1, 1, 1, 2, 3]))
            .torch("lambda g: aten.upsample_nearest3d_backward(g, [2, 2, 2], [1, 1, 1, 2, 3])")
            .on([1, 1, 2, 2, 2]),
        op("upsample_linear1d_backward", |[g]| g.upsample_linear1d_backward(5, [1, 2, 3], true))
            .torch("lambda g: aten.upsample_linear1d_backward(g, [5], [1, 2, 3], True)")
            .on([1, 2, 5]),
        op("upsample_bilinear2d_backward", |[g]| g.upsample_bilinear2d_backward(3, [1, 1, 2, 4], false))
            .torch("lambda g: aten.upsample_bilinear2d_backward(g, [3, 3], [1, 1, 2, 4], False)")
            .on([1, 1, 3, 3]),
        op("upsample_bicubic2d_backward", |[g]| g.upsample_bicubic2d_backward(3, [1, 1, 2, 4], false))
            .torch("lambda g: aten.upsample_bicubic2d_backward(g, [3, 3], [1, 1, 2, 4], False)")
            .on([1, 1, 3, 3]),
        op("upsample_trilinear3d_backward", |[g]| g.upsample_trilinear3d_backward(2, [1, 1, 1, 3, 2], false))
            .torch("lambda g: aten.upsample_trilinear3d_backward(g, [2, 2, 2], [1, 1, 1, 3, 2], False)")
            .on([1, 1, 2, 2, 2]),
        op("interpolate", |[x]| {
            let plain = [NearestExact, Area, InterArea].map(|mode| x.interpolate(|o| o.scale_factor(0.7).mode(mode)));
            let smooth =
                [Bilinear, Bicubic, Lanczos].map(|mode| x.interpolate(|o| o.size(2).mode(mode).antialias(true)));
            plain.into_iter().chain(smooth).collect::<Result<Vec<_>, _>>()
        })
        .torch(
            "lambda x: [[interpolate(x, scale_factor=0.7, mode=mode) \
             for mode in ['nearest-exact', 'area']], inter_area(x, 0.7), \
             [interpolate(x, 2, mode=mode, antialias=True) for mode in ['bilinear', 'bicubic', 'lanczos']]]",
        )
        .on([1, 1, 3, 4]),
    ]
}
