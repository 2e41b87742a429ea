use tapegrad_tensor::Tensor;

use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("unfold", |[x]| Ok([x.unfold(1, 3, 2)?, x.unfold(-1, 1, 2)?, x.unfold(0, 0, 1)?]))
            .torch("lambda x: [x.unfold(1, 3, 2), x.unfold(-1, 1, 2), x.unfold(0, 0, 1)]")
            .on([2, 6])
            .on([1, 3, 2])
            .on([0, 5])
            .complex(),
        op("unfold of a scalar", |[x]| x.unfold(0, 1, 1)?.unfold_backward((), 0, 1, 1))
            .torch("lambda x: aten.unfold_backward(x.unfold(0, 1, 1), [], 0, 1, 1)")
            .on([]),
        op("unfold_backward", |[g]| Ok([g.unfold_backward([6, 2], 0, 3, 2)?, g.unfold_backward([2, 7], 1, 3, 4)?]))
            .torch("lambda g: [aten.unfold_backward(g, [6, 2], 0, 3, 2), aten.unfold_backward(g, [2, 7], 1, 3, 4)]")
            .on([2, 2, 3]),
        op("im2col", |[x]| x.im2col_with(2, |o| o.dilation([1, 2]).padding([0, 1]).stride([1, 2])))
            .torch("lambda x: F.unfold(x, 2, dilation=[1, 2], padding=[0, 1], stride=[1, 2])")
            .on([1, 2, 2, 3]),
        op("col2im", |[x]| x.col2im_with([2, 3], 2, |o| o.dilation([1, 2]).padding([0, 1]).stride([1, 2])))
            .torch("lambda x: F.fold(x, [2, 3], 2, dilation=[1, 2], padding=[0, 1], stride=[1, 2])")
            .on([1, 8, 2])
            .on([4, 2]),
        op("as_strided", |[x]| x.as_strided_with([2, 2, 3], [1, 0, 2], |o| o.storage_offset(1)))
            .torch("lambda x: x.as_strided([2, 2, 3], [1, 0, 2], 1)")
            .on([2, 4]),
        op("from_storage", |[x]| Tensor::from_storage(x, 1, [2, 2], [1, 3]))
            .torch("lambda x: x.new_empty(0).set_(x.untyped_storage(), 1, [2, 2], [1, 3])")
            .on([2, 3])
            .values_only(),
    ]
}
