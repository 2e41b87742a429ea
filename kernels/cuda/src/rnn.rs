//! The recurrence of an LSTM or a GRU: a product and one fused kernel for each step.

use tapegrad_core::ops::rnn::{Cell, RnnKernels};
use tapegrad_core::{Layout, Result};

use crate::catalog::wide;
use crate::launch::Work;
use crate::matmul::{multiply, transposed};
use crate::{Array, Buffer, Context, copy};

impl RnnKernels<Buffer> for &'static Context {
    fn rnn(self, cell: Cell, gates: &mut Array, h0: &Array, c0: &Array, weight: &Array) -> Result<[Array; 2]> {
        let dtype = gates.dtype;
        let steps = gates.shape()[0];
        let hidden = h0.shape()[1];
        let given = gates;
        let weight = transposed(&widened(weight)?);
        let is_ready = given.dtype == wide(dtype) && given.layout.is_contiguous() && given.is_writable();
        let gates = if is_ready { given.clone() } else { copy::copy(given, wide(dtype), &[0, 1, 2])? };
        let states = || self.empty(gates.dtype, &[steps, h0.shape()[0], hidden]);
        let hs = states()?;
        let cs = states()?;
        let mut before = [widened(h0)?, widened(c0)?];
        let kernel = if cell == Cell::Lstm { "lstm_cell" } else { "gru_cell" };
        for index in 0..steps {
            let [gates, h, c] = [&gates, &hs, &cs].map(|all| step(all, index));
            multiply(&recurrent_part(cell, &gates), &before[0], &weight, true)?;
            self.launch(kernel, dtype, Work::threads(h.numel()), &[&gates, &before[1], &h, &c, &hidden])?;
            before = [h, c];
        }
        *given = gates.cast(dtype)?;
        Ok([hs.cast(dtype)?, cs.cast(dtype)?])
    }

    fn rnn_backward(
        self,
        cell: Cell,
        state_grads: [Option<&Array>; 2],
        gates: &Array,
        cells: &Array,
        c0: &Array,
        weight: &Array,
    ) -> Result<[Array; 2]> {
        let dtype = gates.dtype;
        let hidden = c0.shape()[1];
        let gates = copy::copy(gates, wide(dtype), &[0, 1, 2])?;
        let cells = widened(cells)?;
        let c0 = widened(c0)?;
        let weight = widened(weight)?;
        let [h_grad, c_grad] = state_grads.map(|grad| grad.map(widened).transpose());
        let grads = [h_grad?, c_grad?];
        let dh = self.zeros(c0.dtype, c0.shape())?;
        let dc = self.zeros(c0.dtype, c0.shape())?;
        let kernel = if cell == Cell::Lstm { "lstm_cell_backward" } else { "gru_cell_backward" };
        for index in (0..gates.shape()[0]).rev() {
            let gates = step(&gates, index);
            let c = step(&cells, index);
            let before = index.checked_sub(1).map_or_else(|| c0.clone(), |index| step(&cells, index));
            let [h_grad, c_grad] = grads.each_ref().map(|grad| grad.as_ref().map(|grad| step(grad, index)));
            self.launch(
                kernel,
                dtype,
                Work::threads(c.numel()),
                &[&gates, &before, &c, &h_grad.as_ref(), &c_grad.as_ref(), &dh, &dc, &hidden],
            )?;
            if index > 0 {
                multiply(&dh, &recurrent_part(cell, &gates), &weight, false)?;
            }
        }
        Ok([gates.cast(dtype)?, dc.cast(dtype)?])
    }
}

/// `x`, row-major and in the type that arithmetic is done in.
fn widened(x: &Array) -> Result<Array> {
    x.arranged(wide(x.dtype), &[0, 1, 2][..x.layout.rank()])
}

/// One matrix of a row-major stack.
fn step(all: &Array, index: usize) -> Array {
    let matrix = Layout::contiguous(&all.shape()[1..]);
    all.view(Layout { offset: all.layout.offset + index * matrix.numel(), ..matrix })
}

/// Those of one step's gates that get a share from the hidden state.
fn recurrent_part(cell: Cell, gates: &Array) -> Array {
    let mut layout = gates.layout.clone();
    layout.shape[1] = layout.shape[1] / 4 * cell.recurrent_gates();
    gates.view(layout)
}
