use tapegrad_tensor::PadMode::*;

use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("pad", |[x]| x.pad_with([2, -1, 0, 1], |o| o.value(1.5)))
            .torch("lambda x: pad(x, [2, -1, 0, 1], value=1.5)")
            .on([2, 3])
            .on([0, 1]),
        op("pad reflect", |[x]| x.pad_with([2, -1, 1, 1], |o| o.mode(Reflect)))
            .torch("lambda x: pad(x, [2, -1, 1, 1], 'reflect')")
            .on([1, 2, 3])
            .complex(),
        op("pad replicate", |[x]| x.pad_with([3, 1], |o| o.mode(Replicate)))
            .torch("lambda x: pad(x, [3, 1], 'replicate')")
            .on([2, 2]),
        op("pad circular", |[x]| x.pad_with([2, -1, 1, 2], |o| o.mode(Circular)))
            .torch("lambda x: pad(x, [2, -1, 1, 2], 'circular')")
            .on([1, 2, 3]),
    ]
}
