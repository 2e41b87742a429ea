use tapegrad_tensor::{LstmOutput, Tensor};

use crate::harness::{Row, op};

fn all(run: LstmOutput) -> [Tensor; 3] {
    [run.output, run.h_n, run.c_n]
}

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("lstm_layer", |[x, w, u, b, h, c]| x.lstm_layer_with(w, u, |o| o.bias_hh(b).h0(h).c0(c)).map(all))
            .torch("lambda x, w, u, b, h, c: lstm(x, (h, c), weight_ih=w, weight_hh=u, bias_hh=b)")
            .on(([2, 1, 1], [8, 1], [8, 2], [8], [1, 2], [1, 2]))
            .within(-1.0, 1.0),
        op("lstm_layer, lengths", |[x, w, u]| x.lstm_layer_with(w, u, |o| o.reverse(true).lengths([2, 3])).map(all))
            .torch("lambda x, w, u: reversed_lstm(x, [2, 3], weight_ih=w, weight_hh=u)")
            .on(([3, 2, 1], [4, 1], [4, 1])),
        op("lstm_layer, projected", |[x, w, u, p]| {
            Ok(x.lstm_layer_with(w, u, |o| o.weight_hr(p).reverse(true))?.output)
        })
        .torch("lambda x, w, u, p: reversed_lstm(x, [2], weight_ih=w, weight_hh=u, weight_hr=p)[0]")
        .on(([2, 1, 1], [8, 1], [8, 1], [1, 2])),
        op("gru_layer", |[x, w, u, a, b, h]| {
            x.gru_layer_with(w, u, |o| o.bias_ih(a).bias_hh(b).h0(h)).map(|run| [run.output, run.h_n])
        })
        .torch("lambda x, w, u, a, b, h: gru(x, h, weight_ih=w, weight_hh=u, bias_ih=a, bias_hh=b)")
        .on(([3, 2, 1], [6, 1], [6, 2], [6], [6], [2, 2]))
        .within(-1.0, 1.0),
        op("gru_layer, reversed", |[x, w, u]| Ok(x.gru_layer_with(w, u, |o| o.reverse(true))?.output))
            .torch("lambda x, w, u: gru(x.flip(0), weight_ih=w, weight_hh=u)[0].flip(0)")
            .on(([2, 1, 2], [3, 2], [3, 1])),
    ]
}
