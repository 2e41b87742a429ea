use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("flip", |[x]| Ok([x.flip([0, -1])?, x.fliplr()?, x.flipud()?, x.rot90()?]))
            .torch("lambda x: [x.flip(0, -1), x.fliplr(), x.flipud(), x.rot90()]")
            .on([2, 3])
            .on([0, 2]),
        op("roll", |[x]| Ok([x.roll([1, -4], [0, 1])?, x.roll(2, ())?]))
            .torch("lambda x: [x.roll([1, -4], [0, 1]), x.roll(2)]")
            .on([2, 3]),
        op("repeat", |[x]| Ok([x.repeat([2, 1, 2])?, x.tile(2)?]))
            .torch("lambda x: [x.repeat(2, 1, 2), x.tile(2)]")
            .on([2, 2])
            .on([]),
        op("pixel_shuffle", |[x]| x.pixel_shuffle(2)).torch("lambda x: pixel_shuffle(x, 2)").on([1, 4, 1, 2]),
        op("pixel_unshuffle", |[x]| x.pixel_unshuffle(2)).torch("lambda x: pixel_unshuffle(x, 2)").on([1, 2, 4]),
        op("channel_shuffle", |[x]| x.channel_shuffle(2)).torch("lambda x: channel_shuffle(x, 2)").on([1, 6, 1]),
    ]
}
