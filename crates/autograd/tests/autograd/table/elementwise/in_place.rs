//! The ops that exist only in place.

use tapegrad_tensor::{Result, Tensor};

use crate::harness::{Row, ints, mask, op};

/// What `write` makes of a copy of `x`.
fn written(x: &Tensor, write: impl FnOnce(&mut Tensor) -> Result<()>) -> Result<Tensor> {
    let mut target = x.copy()?;
    write(&mut target)?;
    Ok(target)
}

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("fill_", |[x, value]| Ok([written(x, |y| y.fill_(value))?, written(x, |y| y.zero_())?]))
            .torch("lambda x, value: [x.clone().fill_(value), x.clone().zero_()]")
            .on(([2, 2], [])),
        op("copy_", |[x, source]| written(x, |y| y.copy_(source)))
            .torch("lambda x, source: x.clone().copy_(source)")
            .on(([2, 3], [3])),
        op("assign", |[x, source]| written(x, |y| y.assign(source.gt(0)?)))
            .torch("lambda x, source: gt(source, 0, out=x)")
            .on(([3], [3]))
            .integers()
            .values_only(),
        op("where_", |[x, other]| written(x, |y| y.where_(mask(x, [1, 0, 1])?, other)))
            .torch("lambda x, other: x.where(tensor([1, 0, 1]).bool(), other)")
            .on(([2, 3], [3])),
        op("embedding_renorm_", |[w]| written(w, |y| y.embedding_renorm_(ints(w, [2, 0, 2])?, 1.0, 2.0)))
            .torch("lambda w: embedding_renorm_(w, tensor([2, 0, 2]), 1, 2)")
            .on([4, 2])
            .values_only(),
        op("fill_diagonal_", |[x]| written(x, |y| y.fill_diagonal_(5)))
            .torch("lambda x: x.clone().fill_diagonal_(5)")
            .on([2, 3])
            .on([5, 2])
            .on([2, 2, 2])
            .on([0, 2]),
        op("fill_diagonal_, wrapping", |[x]| written(x, |y| y.fill_diagonal_with_(5, |o| o.wrap(true))))
            .torch("lambda x: x.clone().fill_diagonal_(5, wrap=True)")
            .on([5, 2])
            .on([4, 2])
            .values_only(),
    ]
}
