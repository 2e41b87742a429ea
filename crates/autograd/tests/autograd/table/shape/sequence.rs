use tapegrad_tensor::{PaddingSide, Tensor};

use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("pad_sequence", |[a, b]| {
            let before = Tensor::pad_sequence_with([a, b], |o| o.padding_side(PaddingSide::Left).padding_value(2))?;
            Ok([Tensor::pad_sequence([a, b])?, before])
        })
        .torch("lambda *both: [nn.utils.rnn.pad_sequence(both), nn.utils.rnn.pad_sequence(both, False, 2, 'left')]")
        .on(([1, 2], [3, 2]))
        .on(([2], [0])),
    ]
}
