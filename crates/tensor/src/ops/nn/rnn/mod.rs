//! One layer and direction of an LSTM or a GRU.

mod composite;

pub(crate) use composite::composite;
use tapegrad_core::ops::rnn::Cell;

use crate::args::OptionalTensor;
use crate::autocast::{Policy, Scope};
use crate::call::apply_many;
use crate::ops::Lengths;
use crate::primitive::RnnOp;
use crate::{AsTensor, DType, Result, Setting, Tensor, bail, ensure, options};

options! {
    /// The options of [`Tensor::lstm_layer_with`]. `P` is the size of the hidden state: `H`, unless it is projected.
    LstmOptions {
        /// The bias of the input's share of the gates, `[4H]`.
        bias_ih: OptionalTensor,
        /// The bias of the hidden state's share of the gates, `[4H]`.
        bias_hh: OptionalTensor,
        /// A `[P, H]` projection of each hidden state.
        weight_hr: OptionalTensor,
        /// The first hidden state, `[N, P]`. By default it is zero.
        h0: OptionalTensor,
        /// The first cell state, `[N, H]`. By default it is zero.
        c0: OptionalTensor,
        /// Whether to run from each sequence's last step to its first. The output keeps the input's order.
        reverse: bool = false,
        /// Each sequence's length, from 1 to `T`. Input past it is ignored, and output there is zero.
        lengths: Lengths,
    }

    /// The options of [`Tensor::gru_layer_with`].
    GruOptions {
        /// The bias of the input's share of the gates, `[3H]`.
        bias_ih: OptionalTensor,
        /// The bias of the hidden state's share of the gates, `[3H]`.
        bias_hh: OptionalTensor,
        /// The first hidden state, `[N, H]`. By default it is zero.
        h0: OptionalTensor,
        /// Whether to run from each sequence's last step to its first. The output keeps the input's order.
        reverse: bool = false,
        /// Each sequence's length, from 1 to `T`. Input past it is ignored, and output there is zero.
        lengths: Lengths,
    }
}

/// The result of [`Tensor::lstm_layer`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LstmOutput {
    /// The hidden state at every step, `[T, N, P]`.
    pub output: Tensor,
    /// Each sequence's final hidden state, `[N, P]`.
    pub h_n: Tensor,
    /// Each sequence's final cell state, `[N, H]`.
    pub c_n: Tensor,
}

/// The result of [`Tensor::gru_layer`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GruOutput {
    /// The hidden state at every step, `[T, N, H]`.
    pub output: Tensor,
    /// Each sequence's final hidden state, `[N, H]`.
    pub h_n: Tensor,
}

/// # Recurrence
impl Tensor {
    /// Runs an LSTM over `N` sequences of `T` steps, `[T, N, I]`. The weights are `[4H, I]` and `[4H, H]`, with the
    /// input, forget, cell and output gates in that order, as in PyTorch.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let run = Tensor::ones([5, 2, 3])?.lstm_layer(Tensor::ones([16, 3])?, Tensor::zeros([16, 4])?)?;
    /// assert_eq!((run.output.shape(), run.c_n.shape()), (&[5, 2, 4][..], &[2, 4][..]));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn lstm_layer(&self, weight_ih: impl AsTensor, weight_hh: impl AsTensor) -> Result<LstmOutput> {
        self.lstm_layer_with(weight_ih, weight_hh, |o| o)
    }

    /// [`lstm_layer`](Self::lstm_layer) with biases, first states, a direction or lengths.
    #[track_caller]
    pub fn lstm_layer_with(
        &self,
        weight_ih: impl AsTensor,
        weight_hh: impl AsTensor,
        options: impl FnOnce(LstmOptions) -> LstmOptions,
    ) -> Result<LstmOutput> {
        layer(Cell::Lstm, self, weight_ih.to_tensor()?, weight_hh.to_tensor()?, options(Default::default()))
    }

    /// Runs a GRU over `N` sequences of `T` steps, `[T, N, I]`. The weights are `[3H, I]` and `[3H, H]`, with the
    /// reset, update and new gates in that order, as in PyTorch.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let run = Tensor::ones([5, 2, 3])?.gru_layer(Tensor::ones([12, 3])?, Tensor::zeros([12, 4])?)?;
    /// assert_eq!((run.output.shape(), run.h_n.shape()), (&[5, 2, 4][..], &[2, 4][..]));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn gru_layer(&self, weight_ih: impl AsTensor, weight_hh: impl AsTensor) -> Result<GruOutput> {
        self.gru_layer_with(weight_ih, weight_hh, |o| o)
    }

    /// [`gru_layer`](Self::gru_layer) with biases, a first state, a direction or lengths.
    #[track_caller]
    pub fn gru_layer_with(
        &self,
        weight_ih: impl AsTensor,
        weight_hh: impl AsTensor,
        options: impl FnOnce(GruOptions) -> GruOptions,
    ) -> Result<GruOutput> {
        let GruOptions { bias_ih, bias_hh, h0, reverse, lengths } = options(Default::default());
        let options = LstmOptions { bias_ih, bias_hh, h0, reverse, lengths, ..Default::default() };
        let run = layer(Cell::Gru, self, weight_ih.to_tensor()?, weight_hh.to_tensor()?, options)?;
        Ok(GruOutput { output: run.output, h_n: run.h_n })
    }
}

/// A GRU has only some of the `options`.
#[track_caller]
fn layer(cell: Cell, x: &Tensor, weight_ih: Tensor, weight_hh: Tensor, options: LstmOptions) -> Result<LstmOutput> {
    if let Some(scope) = Scope::enter(Policy::LOWER, [x]) {
        let mut options = options;
        let LstmOptions { bias_ih, bias_hh, weight_hr, h0, c0, .. } = &mut options;
        for operand in [bias_ih, bias_hh, weight_hr, h0, c0] {
            *operand = scope.cast_option(operand.get()?)?.into_setting();
        }
        return layer(cell, &scope.cast(x)?, scope.cast(&weight_ih)?, scope.cast(&weight_hh)?, options);
    }
    let op = if cell == Cell::Lstm { "lstm_layer" } else { "gru_layer" };
    x.floating(op)?;
    let count = cell.recurrent_gates();
    let (steps, batch, features, rows, state) = match (x.shape(), weight_hh.shape()) {
        (&[steps @ (1..), batch, features], &[rows, state]) if rows >= count => (steps, batch, features, rows, state),
        (x, weight) => bail!(
            Shape,
            op,
            "expected an input [T, N, I] and a weight_hh [{count}H, H] with T and H above 0, not {x:?} and {weight:?}"
        ),
    };
    let hidden = rows / count;
    let projection = options.weight_hr.get()?;
    let state = if projection.is_some() { state } else { hidden };
    let biases = [options.bias_ih.get()?, options.bias_hh.get()?];
    let h0 = options.h0.get()?;
    let c0 = options.c0.get()?;
    let expected: [(_, _, &[usize]); 7] = [
        ("weight_hh", Some(&weight_hh), &[count * hidden, state]),
        ("weight_ih", Some(&weight_ih), &[rows, features]),
        ("weight_hr", projection.as_ref(), &[state, hidden]),
        ("bias_ih", biases[0].as_ref(), &[rows]),
        ("bias_hh", biases[1].as_ref(), &[rows]),
        ("h0", h0.as_ref(), &[batch, state]),
        ("c0", c0.as_ref(), &[batch, hidden]),
    ];
    for (name, tensor, shape) in expected {
        let Some(tensor) = tensor else { continue };
        ensure!(
            tensor.shape() == shape,
            Shape,
            op,
            "{name} must be {shape:?} for the input {:?}, but is {:?}",
            x.shape(),
            tensor.shape()
        );
        ensure!(tensor.dtype() == x.dtype(), DType, op, "{name} is {}, but the input is {}", tensor.dtype(), x.dtype());
    }
    let order = StepOrder { reverse: options.reverse, lengths: options.lengths.of(op, x)? };
    let gates = input_gates(cell, &order.arrange(x)?.contiguous()?, weight_ih, biases)?;
    let zeros = |size| Tensor::zeros_with([batch, size], |o| o.like(x));
    let h0 = h0.map_or_else(|| zeros(state), Ok)?;
    let c0 = if cell == Cell::Gru { h0.clone() } else { c0.map_or_else(|| zeros(hidden), Ok)? };
    let [hs, cs, _] = if projection.is_some() || batch == 0 {
        composite::forward(cell, &gates, [h0, c0], &weight_hh, projection.as_ref())?
    } else {
        apply_many(op, RnnOp::Forward(cell), [gates, h0, c0, weight_hh])?
    };
    Ok(LstmOutput { output: order.arrange(&hs)?, h_n: order.last(&hs, steps)?, c_n: order.last(&cs, steps)? })
}

/// The inputs' and biases' share of the four gates.
#[track_caller]
fn input_gates(cell: Cell, x: &Tensor, weight: Tensor, [bias_ih, bias_hh]: [Option<Tensor>; 2]) -> Result<Tensor> {
    let with_bias = |from_state: Option<Tensor>| match (bias_ih, from_state) {
        (Some(first), Some(second)) => first.add(second).map(Some),
        (first, second) => Ok(first.or(second)),
    };
    if cell == Cell::Lstm {
        let bias = with_bias(bias_hh)?;
        return x.linear_with(weight, |o| o.bias(bias));
    }
    // The last third of the hidden state's bias is scaled by the reset gate, and so goes to a gate of its own.
    let hidden = weight.shape()[0] / 3;
    let bias_hh = bias_hh.map_or_else(|| x.new_zeros(3 * hidden), Ok)?;
    let bias = with_bias(Some(bias_hh.narrow(0, 0, 2 * hidden)?.pad([0, hidden])?))?;
    let parts = x.linear_with(weight, |o| o.bias(bias))?.split(2 * hidden, 2)?;
    let held = bias_hh.narrow(0, 2 * hidden, hidden)?.expand(parts[1].shape())?;
    Tensor::cat([&parts[0], &held, &parts[1]], 2)
}

/// Puts sequences in the order in which they are run, padding last. Doing so twice restores the input's order.
struct StepOrder {
    reverse: bool,
    /// `[N]`.
    lengths: Option<Tensor>,
}

impl StepOrder {
    /// Also zeroes the padding.
    #[track_caller]
    fn arrange(&self, x: &Tensor) -> Result<Tensor> {
        let Some(lengths) = &self.lengths else { return if self.reverse { x.flip(0) } else { Ok(x.clone()) } };
        let time = Tensor::arange_with(x.shape()[0] as i64, |o| o.like(x).dtype(DType::I64))?.reshape((-1, 1, 1))?;
        let steps_left = lengths.unsqueeze(1)?.sub(time)?.sub(1)?;
        let x = if self.reverse { x.gather(0, steps_left.relu()?.expand(x.shape())?)? } else { x.clone() };
        x.masked_fill(steps_left.lt(0)?, 0)
    }

    #[track_caller]
    fn last(&self, states: &Tensor, steps: usize) -> Result<Tensor> {
        let Some(lengths) = &self.lengths else { return states.select(0, steps - 1) };
        states.gather(0, lengths.sub(1)?.unsqueeze(1)?.expand(&states.shape()[1..])?.unsqueeze(0)?)?.squeeze(0)
    }
}
