//! One step of a recurrent network.

use tapegrad_autograd::Param;
use tapegrad_tensor::{Result, Tensor, ensure, options};

use super::plain_constructor;
use crate::build::uniform_param;
use crate::module::{Copies, Walk, finished, located};
use crate::{Module, report_outputs};

/// The nonlinearity of an [`RNN`](crate::RNN) or an [`RNNCell`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RNNActivation {
    /// The hyperbolic tangent.
    Tanh,
    /// ReLU.
    Relu,
}

options! {
    /// The options of [`RNNCell`], [`GRUCell`] and [`LSTMCell`].
    RNNCellOptions {
        /// Whether there are biases.
        bias: bool = true,
        /// The nonlinearity of an [`RNNCell`].
        nonlinearity: Option<RNNActivation>,
    }
}

/// The hidden and the cell state of an LSTM.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LSTMState {
    /// The hidden state.
    pub h: Tensor,
    /// The cell state.
    pub c: Tensor,
}

impl LSTMState {
    /// A state to start from.
    pub fn new(h: Tensor, c: Tensor) -> Self {
        Self { h, c }
    }

    /// The same state without its history, for truncated backpropagation through time.
    #[must_use]
    pub fn detach(&self) -> Self {
        Self::new(self.h.detach(), self.c.detach())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Plain(RNNActivation),
    Gru,
    Lstm,
}

impl Kind {
    /// This kind with a chosen nonlinearity, which only a plain network has.
    #[track_caller]
    pub(super) fn with(self, name: &'static str, nonlinearity: Option<RNNActivation>) -> Result<Self> {
        let Some(chosen) = nonlinearity else { return Ok(self) };
        ensure!(matches!(self, Self::Plain(_)), Argument, name, "it has no choice of nonlinearity");
        Ok(Self::Plain(chosen))
    }
}

/// The weights of one layer and direction.
#[derive(Clone, Debug)]
pub(super) struct Cell {
    pub(super) kind: Kind,
    /// What PyTorch appends to the weights' names, such as `_l0_reverse`.
    suffix: String,
    pub(super) weight_ih: Param,
    pub(super) weight_hh: Param,
    pub(super) bias_ih: Option<Param>,
    pub(super) bias_hh: Option<Param>,
    pub(super) weight_hr: Option<Param>,
}

impl Cell {
    /// `projected` is 0 for no projection.
    #[track_caller]
    pub(super) fn new(kind: Kind, suffix: String, [inputs, hidden, projected]: [usize; 3], bias: bool) -> Result<Self> {
        let rows = hidden.saturating_mul(match kind {
            Kind::Plain(_) => 1,
            Kind::Gru => 3,
            Kind::Lstm => 4,
        });
        let optional = |wanted: bool, shape: &[usize]| wanted.then(|| uniform_param(shape, hidden)).transpose();
        Ok(Self {
            kind,
            suffix,
            weight_ih: uniform_param([rows, inputs], hidden)?,
            weight_hh: uniform_param([rows, if projected > 0 { projected } else { hidden }], hidden)?,
            bias_ih: optional(bias, &[rows])?,
            bias_hh: optional(bias, &[rows])?,
            weight_hr: optional(projected > 0, &[projected, hidden])?,
        })
    }

    /// The input's share of the gates, for one step or for all at once.
    #[track_caller]
    pub(super) fn input_gates(&self, x: &Tensor) -> Result<Tensor> {
        x.linear_with(&self.weight_ih, |o| o.bias(&self.bias_ih))
    }

    /// The state to start from, for one step's `gates`: the given one if it has the right shape, or else zeros.
    #[track_caller]
    pub(super) fn state_or_zeros(&self, gates: &Tensor, given: Option<&Tensor>) -> Result<Tensor> {
        let mut shape = gates.shape().to_vec();
        shape[gates.dim() - 1] = self.weight_hh.tensor()?.size(1)?;
        let Some(state) = given else { return gates.new_zeros(shape) };
        ensure!(state.shape() == shape, Shape, "forward", "the state has shape {:?}, not {shape:?}", state.shape());
        Ok(state.clone())
    }

    /// The next hidden state of a plain or a GRU cell.
    #[track_caller]
    fn step(&self, gates: &Tensor, h: &Tensor) -> Result<Tensor> {
        self.combine(gates, &h.linear_with(&self.weight_hh, |o| o.bias(&self.bias_hh))?, h)
    }

    /// The same from the gates of the input and of the state `h`.
    #[track_caller]
    pub(super) fn combine(&self, gates: &Tensor, hidden_gates: &Tensor, h: &Tensor) -> Result<Tensor> {
        match self.kind {
            Kind::Plain(RNNActivation::Relu) => gates.add(hidden_gates)?.relu(),
            Kind::Plain(RNNActivation::Tanh) => gates.add(hidden_gates)?.tanh(),
            Kind::Gru | Kind::Lstm => {
                let [x_reset, x_update, x_new] = gates.unflatten(-1, [3, -1])?.unbind_array(-2)?;
                let [h_reset, h_update, h_new] = hidden_gates.unflatten(-1, [3, -1])?.unbind_array(-2)?;
                let new = x_reset.add(h_reset)?.sigmoid()?.mul(h_new)?.add(x_new)?.tanh()?;
                new.lerp(h, x_update.add(h_update)?.sigmoid()?)
            }
        }
    }
}

impl Module for Cell {
    fn walk_members(&self, walk: &mut Walk<'_>) {
        let mut field = |name: &str, module: &dyn Module| walk.field(&format!("{name}{}", self.suffix), module);
        field("weight_ih", &self.weight_ih);
        field("weight_hh", &self.weight_hh);
        field("bias_ih", &self.bias_ih);
        field("bias_hh", &self.bias_hh);
        field("weight_hr", &self.weight_hr);
    }

    fn copy_members(&self, copies: &mut Copies) -> Result<Self> {
        Ok(Self {
            weight_ih: self.weight_ih.copy_members(copies)?,
            weight_hh: self.weight_hh.copy_members(copies)?,
            bias_ih: self.bias_ih.copy_members(copies)?,
            bias_hh: self.bias_hh.copy_members(copies)?,
            weight_hr: self.weight_hr.copy_members(copies)?,
            ..self.clone()
        })
    }
}

macro_rules! cells {
    ($($(#[$doc:meta])* $name:ident = $kind:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Module)]
        pub struct $name(Cell);

        impl $name {
            plain_constructor! {
                /// A cell with biases.
                (input_size: usize, hidden_size: usize)
            }

            /// [`new`](Self::new) with options.
            #[track_caller]
            pub fn new_with(input_size: usize, hidden_size: usize, options: impl FnOnce(RNNCellOptions) -> RNNCellOptions) -> Result<Self> {
                let options = options(Default::default());
                let kind = $kind.with(stringify!($name), options.nonlinearity)?;
                Cell::new(kind, String::new(), [input_size, hidden_size, 0], options.bias).map(Self)
            }
        }
    )*};
}

cells! {
    /// One step of an Elman network.
    RNNCell = Kind::Plain(RNNActivation::Tanh);
    /// One step of a gated recurrent unit.
    ///
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// let cell = nn::GRUCell::new(4, 8)?;
    /// let x = Tensor::randn([3, 4])?;
    /// let hidden = cell.forward(&x, None)?;
    /// assert_eq!(cell.forward(&x, Some(&hidden))?.shape(), [3, 8]);
    /// # Ok::<(), Error>(())
    /// ```
    GRUCell = Kind::Gru;
    /// One step of a long short-term memory.
    ///
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// let cell = nn::LSTMCell::new(4, 8)?;
    /// let x = Tensor::randn([3, 4])?;
    /// let state = cell.forward(&x, None)?;
    /// assert_eq!(cell.forward(&x, Some(&state))?.h.shape(), [3, 8]);
    /// # Ok::<(), Error>(())
    /// ```
    LSTMCell = Kind::Lstm;
}

macro_rules! steps {
    ($($name:ident),*) => {$(
        impl $name {
            /// The next hidden state, from `[N, input_size]` or `[input_size]` and the last state, which starts as zeros.
            #[track_caller]
            pub fn forward(&self, x: &Tensor, h: Option<&Tensor>) -> Result<Tensor> {
                let gates = located(self, self.0.input_gates(x))?;
                finished(self, self.0.step(&gates, &self.0.state_or_zeros(&gates, h)?))
            }
        }
    )*};
}

steps!(RNNCell, GRUCell);

impl LSTMCell {
    /// The next state, from `[N, input_size]` or `[input_size]` and the last state, which starts as zeros.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, state: Option<&LSTMState>) -> Result<LSTMState> {
        let cell = &self.0;
        let gates = located(self, self.0.input_gates(x))?;
        let h = cell.state_or_zeros(&gates, state.map(|s| &s.h))?;
        let c = cell.state_or_zeros(&gates, state.map(|s| &s.c))?;
        let gates = gates.add(h.linear_with(&cell.weight_hh, |o| o.bias(&cell.bias_hh))?)?;
        let [input, forget, new, output] = gates.unflatten(-1, [4, -1])?.unbind_array(-2)?;
        let c = forget.sigmoid()?.mul(c)?.add(input.sigmoid()?.mul(new.tanh()?)?)?;
        let h = output.sigmoid()?.mul(c.tanh()?)?;
        report_outputs(self, [&h, &c]);
        Ok(LSTMState { h, c })
    }
}
