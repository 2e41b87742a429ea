use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("conv1d", |[x, w, b]| x.conv1d_with(w, |o| o.bias(b).stride(2).padding(1)))
            .torch("lambda x, w, b: conv1d(x, w, b, stride=2, padding=1)")
            .on(([2, 2, 4], [1, 2, 3], [1]))
            .on(([1, 3], [2, 1, 2], [2]))
            .on(([0, 1, 3], [1, 1, 2], [1]))
            .complex(),
        op("conv2d", |[x, w]| x.conv2d_with(w, |o| o.padding("same").dilation([1, 2]).groups(2)))
            .torch("lambda x, w: conv2d(x, w, padding='same', dilation=[1, 2], groups=2)")
            .on(([1, 2, 2, 3], [2, 1, 2, 2])),
        op("conv3d", |[x, w]| x.conv3d(w)).on(([1, 1, 3, 2, 2], [2, 1, 2, 1, 2])),
        op("conv_transpose1d", |[x, w, b]| x.conv_transpose1d_with(w, |o| o.bias(b).dilation(2).output_padding(1)))
            .torch("lambda x, w, b: conv_transpose1d(x, w, b, dilation=2, output_padding=1)")
            .on(([2, 1, 2], [1, 2, 2], [2]))
            .complex(),
        op("conv_transpose2d", |[x, w]| x.conv_transpose2d_with(w, |o| o.stride([2, 3]).padding(1).groups(2)))
            .torch("lambda x, w: conv_transpose2d(x, w, stride=[2, 3], padding=1, groups=2)")
            .on(([2, 2, 2], [2, 2, 2, 2])),
        op("conv_transpose3d", |[x, w]| x.conv_transpose3d(w)).on(([1, 2, 2, 1, 1], [2, 1, 2, 1, 2])),
    ]
}
