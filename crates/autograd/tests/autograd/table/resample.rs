use tapegrad_tensor::InterpolateMode::*;

use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("upsample_nearest1d", |[x]| {
            Ok([x.upsample_nearest1d(7)?, x.upsample_nearest1d_with(3, |o| o.scales(1.25))?])
        })
        .on([1, 2, 3])
        .on([0, 1, 2])
        .complex(),
        op("upsample_nearest2d", |[x]| x.upsample_nearest2d([5, 2])).on([1, 2, 2, 3]),
        op("upsample_nearest3d", |[x]| x.upsample_nearest3d([3, 1, 4])).on([1, 1, 2, 2, 2]),
        op("upsample_linear1d", |[x]| Ok([x.upsample_linear1d(7, false)?, x.upsample_linear1d(2, true)?]))
            .on([1, 2, 3])
            .on([1, 1, 1]),
        op("upsample_bilinear2d", |[x]| x.upsample_bilinear2d_with([3, 2], false, |o| o.scales([1.75, 0.7])))
            .on([1, 2, 2, 3]),
        op("upsample_bicubic2d", |[x]| Ok([x.upsample_bicubic2d([4, 2], false)?, x.upsample_bicubic2d([1, 5], true)?]))
            .on([1, 1, 3, 3]),
        op("upsample_trilinear3d", |[x]| x.upsample_trilinear3d([3, 2, 3], true)).on([1, 1, 2, 3, 2]),
        op("upsample_nearest1d_backward", |[g]| g.upsample_nearest1d_backward(5, [1, 2, 3])).on([1, 2, 5]),
        op("upsample_nearest2d_backward", |[g]| g.upsample_nearest2d_backward([3, 2], [1, 1, 2, 3])).on([1, 1, 3, 2]),
        op("upsample_nearest3d_backward", |[g]| g.upsample_nearest3d_backward(2, [1, 1, 1, 2, 3])).on([1, 1, 2, 2, 2]),
        op("upsample_linear1d_backward", |[g]| g.upsample_linear1d_backward(5, [1, 2, 3], true)).on([1, 2, 5]),
        op("upsample_bilinear2d_backward", |[g]| g.upsample_bilinear2d_backward(3, [1, 1, 2, 4], false))
            .on([1, 1, 3, 3]),
        op("upsample_bicubic2d_backward", |[g]| g.upsample_bicubic2d_backward(3, [1, 1, 2, 4], false)).on([1, 1, 3, 3]),
        op("upsample_trilinear3d_backward", |[g]| g.upsample_trilinear3d_backward(2, [1, 1, 1, 3, 2], false))
            .on([1, 1, 2, 2, 2]),
        op("interpolate", |[x]| {
            let plain = [NearestExact, Area, InterArea].map(|mode| x.interpolate(|o| o.scale_factor(0.7).mode(mode)));
            let smooth =
                [Bilinear, Bicubic, Lanczos].map(|mode| x.interpolate(|o| o.size(2).mode(mode).antialias(true)));
            plain.into_iter().chain(smooth).collect::<Result<Vec<_>, _>>()
        })
        .on([1, 1, 3, 4]),
    ]
}
