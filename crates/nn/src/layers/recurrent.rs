//! Recurrent networks over whole sequences.

use tapegrad_autograd::Param;
use tapegrad_tensor::ops::Lengths;
use tapegrad_tensor::seam::OptionalTensor;
use tapegrad_tensor::{Result, Tensor, ensure, options};

use super::plain_constructor;
use super::recurrent_cell::{Cell, Kind};
use crate::module::{Copies, Walk, located};
use crate::{Apply, Dropout, Module, RNNActivation, report_outputs};

options! {
    /// The options of [`RNN`], [`GRU`] and [`LSTM`].
    RNNOptions {
        /// How many layers are stacked.
        num_layers: usize = 1,
        /// Whether there are biases.
        bias: bool = true,
        /// Whether input and output are `[N, T, ..]`, and not `[T, N, ..]`. States are never batch first.
        batch_first: bool = false,
        /// The dropout between layers.
        dropout: f64 = 0.0,
        /// Whether each layer also runs backward in time.
        bidirectional: bool = false,
        /// The nonlinearity of an [`RNN`].
        nonlinearity: Option<RNNActivation>,
        /// If it is not 0, the size that an [`LSTM`] projects its hidden state to.
        proj_size: usize = 0,
    }

    /// The options of a recurrent network's `forward_with`.
    RNNForwardOptions {
        /// The first hidden states, `[layers * directions, N, size]`. By default they are zero.
        h0: OptionalTensor,
        /// The first cell states of an [`LSTM`], likewise.
        c0: OptionalTensor,
        /// Each sequence's length, in place of a packed sequence. Input past it is ignored, and output there is zero.
        lengths: Lengths,
    }
}

/// What an [`RNN`] or a [`GRU`] returns.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RNNOutput {
    /// The last layer's hidden state at each step, with the directions side by side.
    pub output: Tensor,
    /// The final hidden states, `[layers * directions, N, size]`.
    pub h_n: Tensor,
}

/// What an [`LSTM`] returns.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LSTMOutput {
    /// The last layer's hidden state at each step, with the directions side by side.
    pub output: Tensor,
    /// The final hidden states, `[layers * directions, N, size]`.
    pub h_n: Tensor,
    /// The final cell states, `[layers * directions, N, hidden_size]`.
    pub c_n: Tensor,
}

/// The cells, by layer and then direction. They name their own weights.
#[derive(Clone, Debug)]
struct Cells(Vec<Cell>);

impl Module for Cells {
    fn walk_members(&self, walk: &mut Walk<'_>) {
        self.0.iter().for_each(|cell| cell.walk_members(walk));
    }

    fn copy_members(&self, copies: &mut Copies) -> Result<Self> {
        self.0.copy_members(copies).map(Self)
    }
}

#[derive(Debug, Module)]
struct Stack {
    name: &'static str,
    #[module(flatten)]
    cells: Cells,
    dropout: Dropout,
    directions: usize,
    batch_first: bool,
}

impl Stack {
    #[track_caller]
    fn new(name: &'static str, kind: Kind, inputs: usize, hidden: usize, options: RNNOptions) -> Result<Self> {
        let RNNOptions { num_layers, bias, batch_first, dropout, bidirectional, nonlinearity, proj_size } = options;
        let kind = kind.with(name, nonlinearity)?;
        let directions = 1 + usize::from(bidirectional);
        ensure!(hidden > 0 && num_layers > 0, Argument, name, "hidden_size and num_layers must be at least 1");
        let projects = proj_size == 0 || (kind == Kind::Lstm && proj_size < hidden);
        ensure!(projects, Argument, name, "only an LSTM has a proj_size, and it must be less than hidden_size");
        let mut cells = Vec::new();
        for (layer, suffix) in
            (0..num_layers).flat_map(|layer| ["", "_reverse"].into_iter().take(directions).map(move |s| (layer, s)))
        {
            let inputs = if layer == 0 { inputs } else { directions * if proj_size > 0 { proj_size } else { hidden } };
            cells.push(Cell::new(kind, format!("_l{layer}{suffix}"), [inputs, hidden, proj_size], bias)?);
        }
        Ok(Self { name, cells: Cells(cells), dropout: Dropout::new(dropout)?, directions, batch_first })
    }

    /// The output, and the final states: the hidden ones, and then an LSTM's cell states.
    #[track_caller]
    fn forward(&self, x: &Tensor, options: RNNForwardOptions) -> Result<(Tensor, Vec<Tensor>)> {
        let cells = &self.cells.0;
        let batched = x.dim() == 3;
        ensure!(
            batched || x.dim() == 2,
            Shape,
            self.name,
            "expected 2 or 3 dimensions, but the shape is {:?}",
            x.shape()
        );
        let mut initial_states = [options.h0.get()?, options.c0.get()?];
        ensure!(
            initial_states[1].is_none() || cells[0].kind == Kind::Lstm,
            Argument,
            self.name,
            "only an LSTM has a c0"
        );
        for first in initial_states.iter_mut().flatten() {
            let shape = first.shape();
            let count = cells.len();
            let fits = shape.len() == x.dim() && shape[0] == count;
            ensure!(fits, Shape, self.name, "expected {count} first states in {} dimensions, not {shape:?}", x.dim());
            *first = if batched { first.clone() } else { first.unsqueeze(1)? };
        }
        let time_major = |x: &Tensor| if self.batch_first { x.transpose(0, 1) } else { Ok(x.clone()) };
        let mut x = if batched { time_major(x)? } else { x.unsqueeze(1)? };

        let mut final_states = Vec::new();
        for (layer, pair) in cells.chunks(self.directions).enumerate() {
            let input = if layer > 0 { x.apply(&self.dropout)? } else { x };
            let mut outputs = Vec::new();
            for (direction, cell) in pair.iter().enumerate() {
                let own =
                    |first: &Option<Tensor>| first.as_ref().map(|all| all.select(0, final_states.len())).transpose();
                let first = [own(&initial_states[0])?, own(&initial_states[1])?];
                let (output, last) = run(cell, &input, first, direction == 1, &options.lengths)?;
                outputs.push(output);
                final_states.push(last);
            }
            x = if let [only] = &outputs[..] { only.clone() } else { Tensor::cat(outputs, 2)? };
        }

        let mut states = Vec::new();
        for part in 0..final_states[0].len() {
            let state = Tensor::stack(final_states.iter().map(|last| &last[part]), 0)?;
            states.push(if batched { state } else { state.squeeze(1)? });
        }
        Ok((if batched { time_major(&x)? } else { x.squeeze(1)? }, states))
    }
}

/// Runs one cell over `[T, N, I]`. Returns its output at each step, and its final states.
#[track_caller]
fn run(
    cell: &Cell,
    x: &Tensor,
    [h0, c0]: [Option<Tensor>; 2],
    reverse: bool,
    lengths: &Lengths,
) -> Result<(Tensor, Vec<Tensor>)> {
    if cell.kind == Kind::Lstm {
        let run = x.lstm_layer_with(&cell.weight_ih, &cell.weight_hh, |o| {
            let o = o.bias_ih(&cell.bias_ih).bias_hh(&cell.bias_hh).weight_hr(&cell.weight_hr);
            o.h0(h0).c0(c0).reverse(reverse).lengths(lengths.clone())
        })?;
        return Ok((run.output, vec![run.h_n, run.c_n]));
    }
    if cell.kind == Kind::Gru {
        let run = x.gru_layer_with(&cell.weight_ih, &cell.weight_hh, |o| {
            o.bias_ih(&cell.bias_ih).bias_hh(&cell.bias_hh).h0(h0.clone()).reverse(reverse).lengths(lengths.clone())
        })?;
        // Under autocast a first state keeps its precision, as it does in a `GRUCell`.
        let dtype = h0.map_or(run.output.dtype(), |h0| h0.dtype().promote(run.output.dtype()));
        return Ok((run.output.to(dtype)?, vec![run.h_n.to(dtype)?]));
    }
    let steps = x.size(0)?;
    ensure!(steps > 0, Shape, "forward", "the sequences are empty");
    // Padding is zeroed first, since a NaN in it would otherwise reach the gradients.
    let is_valid_step = lengths
        .of("forward", x)?
        .map(|ends| ends.unsqueeze(1)?.gt(Tensor::arange_with(steps, |o| o.device(x.device()))?.reshape([-1, 1, 1])?))
        .transpose()?;
    let masked = |values: Tensor| {
        is_valid_step.as_ref().map_or(Ok(values.clone()), |is_valid_step| is_valid_step.where_cond(&values, 0))
    };
    let mut outputs = cell.input_gates(&masked(x.clone())?)?.unbind(0)?;
    let mut h = cell.state_or_zeros(&outputs[0], h0.as_ref())?;
    // A parametrized weight is computed whenever it is read, and must be the same at every step.
    let weight = cell.weight_hh.tensor()?;
    let bias = cell.bias_hh.as_ref().map(Param::tensor).transpose()?;
    for count in 0..steps {
        let step = if reverse { steps - 1 - count } else { count };
        let next = cell.combine(&outputs[step], &h.linear_with(&weight, |o| o.bias(&bias))?, &h)?;
        h = if let Some(is_valid_step) = &is_valid_step {
            is_valid_step.select(0, step)?.where_cond(next, h)?
        } else {
            next
        };
        outputs[step] = h.clone();
    }
    Ok((masked(Tensor::stack(outputs, 0)?)?, vec![h]))
}

macro_rules! networks {
    ($($(#[$doc:meta])* $name:ident = $kind:expr => $output:ident { $($state:ident $index:literal),* };)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Module)]
        pub struct $name(Stack);

        impl $name {
            plain_constructor! {
                /// A network of one layer and one direction.
                (input_size: usize, hidden_size: usize)
            }

            /// [`new`](Self::new) with options.
            #[track_caller]
            pub fn new_with(input_size: usize, hidden_size: usize, options: impl FnOnce(RNNOptions) -> RNNOptions) -> Result<Self> {
                Stack::new(stringify!($name), $kind, input_size, hidden_size, options(Default::default())).map(Self)
            }

            /// Runs over `[T, N, input_size]`, or one sequence `[T, input_size]`, from zero states.
            #[track_caller]
            pub fn forward(&self, x: &Tensor) -> Result<$output> {
                self.forward_with(x, |o| o)
            }

            /// [`forward`](Self::forward) from given states, or over sequences of different lengths.
            #[track_caller]
            pub fn forward_with(&self, x: &Tensor, options: impl FnOnce(RNNForwardOptions) -> RNNForwardOptions) -> Result<$output> {
                let (output, states) = located(self, self.0.forward(x, options(Default::default())))?;
                report_outputs(self, [&output].into_iter().chain(&states));
                Ok($output { output, $($state: states[$index].clone()),* })
            }
        }
    )*};
}

networks! {
    /// An Elman network.
    ///
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// let result = nn::RNN::new(4, 8)?.forward(&Tensor::randn([5, 3, 4])?)?; // [steps, batch, features]
    /// assert_eq!(result.output.shape(), [5, 3, 8]);
    /// assert!(result.h_n.select(0, 0)?.equal(result.output.select(0, -1)?)?);
    /// # Ok::<(), Error>(())
    /// ```
    RNN = Kind::Plain(RNNActivation::Tanh) => RNNOutput { h_n 0 };
    /// A network of gated recurrent units.
    ///
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// let gru = nn::GRU::new_with(4, 8, |o| o.bidirectional(true).batch_first(true))?;
    /// let result = gru.forward(&Tensor::randn([3, 5, 4])?)?;
    /// assert_eq!(result.output.shape(), [3, 5, 16]);
    /// assert_eq!(result.h_n.shape(), [2, 3, 8]);
    /// # Ok::<(), Error>(())
    /// ```
    GRU = Kind::Gru => RNNOutput { h_n 0 };
    /// A long short-term memory network.
    ///
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// let lstm = nn::LSTM::new_with(4, 8, |o| o.num_layers(2usize))?;
    /// let x = Tensor::randn([5, 3, 4])?; // [steps, batch, features]
    /// let first = lstm.forward(&x)?;
    /// let second = lstm.forward_with(&x, |o| o.h0(&first.h_n).c0(&first.c_n))?; // It goes on from there.
    /// assert_eq!(second.output.shape(), [5, 3, 8]);
    /// assert_eq!(second.c_n.shape(), [2, 3, 8]);
    /// # Ok::<(), Error>(())
    /// ```
    LSTM = Kind::Lstm => LSTMOutput { h_n 0, c_n 1 };
}
