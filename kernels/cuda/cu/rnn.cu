// One step of an LSTM or a GRU, for a thread per sample and hidden unit. `Cell` in the core crate names the gates.
#include "work.cuh"

// Activates `gates` in place.
KERNEL(lstm_cell, floating, Exact<W> gates, Exact<W> c_before, Exact<W> h, Exact<W> c, i64 hidden) {
  for (i64 item : work) {
    i64 sample = item, unit = take(sample, hidden);
    W* own = &gates[4 * sample * hidden + unit];
    W i = 1 / (1 + exp(-own[0])), f = 1 / (1 + exp(-own[hidden]));
    W g = tanh(own[2 * hidden]), o = 1 / (1 + exp(-own[3 * hidden]));
    own[0] = i, own[hidden] = f, own[2 * hidden] = g, own[3 * hidden] = o;
    W cell = f * c_before[item] + i * g;
    c[item] = cell, h[item] = o * tanh(cell);
  }
}

// Replaces the activated gates with their gradients before activation, and `dc` with the previous step's. `dh` is
// what the next step passes back; `h_grad` and `c_grad` come from outside, and may be absent.
KERNEL(lstm_cell_backward, floating, Exact<W> gates, Exact<W> c_before, Exact<W> c, Exact<W> h_grad, Exact<W> c_grad,
       Exact<W> dh, Exact<W> dc, i64 hidden) {
  for (i64 item : work) {
    i64 sample = item, unit = take(sample, hidden);
    W* own = &gates[4 * sample * hidden + unit];
    W i = own[0], f = own[hidden], g = own[2 * hidden], o = own[3 * hidden], squashed = tanh(c[item]);
    W outer = dh[item] + (h_grad ? h_grad[item] : 0);
    W total = outer * o * (1 - squashed * squashed) + dc[item] + (c_grad ? c_grad[item] : 0);
    own[0] = total * g * i * (1 - i);
    own[hidden] = total * c_before[item] * f * (1 - f);
    own[2 * hidden] = total * i * (1 - g * g);
    own[3 * hidden] = outer * squashed * o * (1 - o);
    dc[item] = total * f;
  }
}

// As `lstm_cell`.
KERNEL(gru_cell, floating, Exact<W> gates, Exact<W> c_before, Exact<W> h, Exact<W> c, i64 hidden) {
  for (i64 item : work) {
    i64 sample = item, unit = take(sample, hidden);
    W* own = &gates[4 * sample * hidden + unit];
    W reset = 1 / (1 + exp(-own[0])), update = 1 / (1 + exp(-own[hidden]));
    W fresh = tanh(own[3 * hidden] + reset * own[2 * hidden]);
    own[0] = reset, own[hidden] = update, own[3 * hidden] = fresh;
    W state = fresh + update * (c_before[item] - fresh);
    c[item] = state, h[item] = state;
  }
}

// As `lstm_cell_backward`.
KERNEL(gru_cell_backward, floating, Exact<W> gates, Exact<W> c_before, Exact<W> c, Exact<W> h_grad, Exact<W> c_grad,
       Exact<W> dh, Exact<W> dc, i64 hidden) {
  for (i64 item : work) {
    i64 sample = item, unit = take(sample, hidden);
    W* own = &gates[4 * sample * hidden + unit];
    W reset = own[0], update = own[hidden], fresh = own[3 * hidden];
    W total = dh[item] + (h_grad ? h_grad[item] : 0) + dc[item] + (c_grad ? c_grad[item] : 0);
    W inner = total * (1 - update) * (1 - fresh * fresh);
    own[0] = inner * own[2 * hidden] * reset * (1 - reset);
    own[hidden] = total * (c_before[item] - fresh) * update * (1 - update);
    own[2 * hidden] = inner * reset;
    own[3 * hidden] = inner;
    dc[item] = total * update;
  }
}
