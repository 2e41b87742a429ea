//! One layer and direction of an LSTM.

use crate::args::OptionalTensor;
use crate::autocast::{Policy, Scope};
use crate::backend::families;
use crate::ops::Lengths;
use crate::primitive::Primitive;
use crate::{AsTensor, DType, Result, Setting, Tensor, bail, ensure, options};

const OP: &str = "lstm_layer";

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
        layer(self, weight_ih.to_tensor()?, weight_hh.to_tensor()?, options(Default::default()))
    }
}

#[track_caller]
fn layer(x: &Tensor, weight_ih: Tensor, weight_hh: Tensor, options: LstmOptions) -> Result<LstmOutput> {
    if let Some(scope) = Scope::enter(Policy::LOWER, [x]) {
        let mut options = options;
        let LstmOptions { bias_ih, bias_hh, weight_hr, h0, c0, .. } = &mut options;
        for operand in [bias_ih, bias_hh, weight_hr, h0, c0] {
            *operand = scope.cast_option(operand.get()?)?.into_setting();
        }
        return layer(&scope.cast(x)?, scope.cast(&weight_ih)?, scope.cast(&weight_hh)?, options);
    }
    x.floating(OP)?;
    let (&[steps @ (1..), batch, features], &[rows @ (4..), state]) = (x.shape(), weight_hh.shape()) else {
        let x = x.shape();
        let weight = weight_hh.shape();
        bail!(
            Shape,
            OP,
            "expected an input [T, N, I] and a weight_hh [4H, H] with T and H above 0, not {x:?} and {weight:?}"
        );
    };
    let hidden = rows / 4;
    let projection = options.weight_hr.get()?;
    let state = if projection.is_some() { state } else { hidden };
    let biases = [options.bias_ih.get()?, options.bias_hh.get()?];
    let h0 = options.h0.get()?;
    let c0 = options.c0.get()?;
    let expected: [(_, _, &[usize]); 7] = [
        ("weight_hh", Some(&weight_hh), &[4 * hidden, state]),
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
            OP,
            "{name} must be {shape:?} for the input {:?}, but is {:?}",
            x.shape(),
            tensor.shape()
        );
        ensure!(tensor.dtype() == x.dtype(), DType, OP, "{name} is {}, but the input is {}", tensor.dtype(), x.dtype());
    }
    let order = StepOrder { reverse: options.reverse, lengths: options.lengths.of(OP, x)? };
    let bias = match biases {
        [Some(first), Some(second)] => Some(first.add(second)?),
        [first, second] => first.or(second),
    };
    let gates = order.arrange(x)?.contiguous()?.linear_with(weight_ih, |o| o.bias(bias))?;
    let zeros = |size| Tensor::zeros_with([batch, size], |o| o.like(x));
    let h0 = h0.map_or_else(|| zeros(state), Ok)?;
    let c0 = c0.map_or_else(|| zeros(hidden), Ok)?;
    let [hs, cs, _] = if projection.is_some() || batch == 0 {
        forward(&gates, [h0, c0], &weight_hh, projection.as_ref())?
    } else {
        families::recurrent::FAMILY.apply_many(OP, Primitive::Lstm, [gates, h0, c0, weight_hh])?
    };
    Ok(LstmOutput { output: order.arrange(&hs)?, h_n: order.last(&hs, steps)?, c_n: order.last(&cs, steps)? })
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

/// The four gates of `[N, 4H]`.
#[track_caller]
fn split(gates: &Tensor) -> Result<[Tensor; 4]> {
    gates.unflatten(1, (4, gates.shape()[1] / 4))?.unbind_array(1)
}

/// The composite form of [`Primitive::Lstm`], which can also project the hidden state.
#[track_caller]
pub(crate) fn forward(
    gates: &Tensor,
    [mut h, mut c]: [Tensor; 2],
    weight: &Tensor,
    projection: Option<&Tensor>,
) -> Result<[Tensor; 3]> {
    let mut hs = Vec::new();
    let mut cs = Vec::new();
    let mut activated = Vec::new();
    for input_gates in gates.unbind(0)? {
        let [i, f, g, o] = split(&input_gates.add(h.linear(weight)?)?)?;
        let [i, f, g, o] = [i.sigmoid()?, f.sigmoid()?, g.tanh()?, o.sigmoid()?];
        c = f.mul(c)?.add(i.mul(&g)?)?;
        h = o.mul(c.tanh()?)?;
        if let Some(projection) = projection {
            h = h.linear(projection)?;
        }
        hs.push(h.clone());
        cs.push(c.clone());
        activated.push(Tensor::cat([i, f, g, o], 1)?);
    }
    Ok([Tensor::stack(hs, 0)?, Tensor::stack(cs, 0)?, Tensor::stack(activated, 0)?])
}

/// The composite form of [`Primitive::LstmBackward`], given the gradients of the forward pass's three results.
pub(crate) fn backward([gates, cells, c0, weight]: [&Tensor; 4], grads: [Option<&Tensor>; 3]) -> Result<[Tensor; 2]> {
    let mut dh = c0.zeros_like()?;
    let mut dc = c0.zeros_like()?;
    let mut all_grad_gates = Vec::new();
    for step in (0..gates.shape()[0]).rev() {
        let plus = |total: Tensor, which: usize| match grads[which] {
            Some(grad) => total.add(grad.select(0, step)?),
            None => Ok(total),
        };
        let [i, f, g, o] = split(&gates.select(0, step)?)?;
        let tanh_c = cells.select(0, step)?.tanh()?;
        let previous_c = if step == 0 { c0.clone() } else { cells.select(0, step - 1)? };
        dh = plus(dh, 0)?;
        dc = plus(dc, 1)?.add(dh.mul(&o)?.mul(tanh_derivative(&tanh_c)?)?)?;
        let grad_activated = Tensor::cat([dc.mul(&g)?, dc.mul(previous_c)?, dc.mul(&i)?, dh.mul(tanh_c)?], 1)?;
        let derivatives = Tensor::cat(
            [sigmoid_derivative(&i)?, sigmoid_derivative(&f)?, tanh_derivative(&g)?, sigmoid_derivative(&o)?],
            1,
        )?;
        let grad_gates = plus(grad_activated, 2)?.mul(derivatives)?;
        dh = grad_gates.matmul(weight)?;
        dc = dc.mul(f)?;
        all_grad_gates.push(grad_gates);
    }
    Ok([Tensor::stack(all_grad_gates.iter().rev(), 0)?, dc])
}

fn sigmoid_derivative(y: &Tensor) -> Result<Tensor> {
    y.sub(y.square()?)
}

fn tanh_derivative(y: &Tensor) -> Result<Tensor> {
    y.square()?.neg()?.add(1)
}
