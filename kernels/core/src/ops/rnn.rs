//! The recurrence of a gated network.
//!
//! Both kinds of cell have four gates for each unit, a hidden state and a cell state, so that they share their kernels'
//! loops. Gates are `[steps, batch, 4 × hidden]`. A kernel is given the inputs' and biases' share of them, and adds
//! that of the previous hidden state.

use crate::family::{Holder, arrays, target_and_arrays};
use crate::signature::{exactly, gives, require};
use crate::{Array, Backend, Error, Family, Memory, Result, Signature, Signatures};

/// What one step computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    /// The gates are input, forget, cell and output.
    Lstm,
    /// The gates are reset, update, the hidden state's share of the new gate, and the new gate. The third is kept apart
    /// because the reset gate scales it, and it has no activation. The cell state equals the hidden state.
    Gru,
}

impl Cell {
    /// How many of the gates, from the first on, get a share from the hidden state. The weight has a square for each.
    pub const fn recurrent_gates(self) -> usize {
        match self {
            Self::Lstm => 4,
            Self::Gru => 3,
        }
    }
}

/// The fused primitives of the recurrence.
#[derive(Clone, Copy, Debug, PartialEq, strum::VariantNames)]
#[allow(missing_docs, reason = "a variant's comment covers its fields")]
pub enum RnnOp {
    /// `[gates, h0, c0, weight] -> [hidden states, cell states, activated gates]`.
    Forward(Cell),
    /// `[activated gates, cell states, c0, weight, grads..] -> [dgates, dc0]`, with the gradients of those of the
    /// forward pass's results that are `given`.
    Backward { cell: Cell, given: [bool; 3] },
}

/// One gradient for each result of the forward pass, from the `grads` of those that are `given`.
pub fn given_gradients<T>(given: [bool; 3], grads: &[T]) -> [Option<&T>; 3] {
    let mut grads = grads.iter();
    given.map(|given| given.then(|| grads.next()).flatten())
}

/// The kernels of [`RnnOp`].
pub trait RnnKernels<M> {
    /// Every step's hidden and cell states, from `h0` and `c0`, which are `[batch, hidden]`. The weight is
    /// `[recurrent gates × hidden, hidden]`. The gates are replaced by their activated values.
    fn rnn(
        self,
        cell: Cell,
        gates: &mut Array<M>,
        h0: &Array<M>,
        c0: &Array<M>,
        weight: &Array<M>,
    ) -> Result<[Array<M>; 2]>;

    /// The gradients of the gates before activation and of `c0`, from those of the hidden and the cell states.
    /// `None` stands for zeros.
    fn rnn_backward(
        self,
        cell: Cell,
        state_grads: [Option<&Array<M>>; 2],
        gates: &Array<M>,
        cells: &Array<M>,
        c0: &Array<M>,
        weight: &Array<M>,
    ) -> Result<[Array<M>; 2]>;
}

impl Family for RnnOp {
    fn outputs(&self, inputs: &[Signature]) -> Option<Signatures> {
        match *self {
            Self::Forward(cell) => {
                let [gates, h0, c0, weight] = exactly(inputs)?;
                let states = states(cell, gates, c0, weight)?;
                require(h0 == c0)?;
                gives([states.clone(), states, gates.clone()])
            }
            Self::Backward { cell, given } => {
                let ([gates, cells, c0, weight], grads) = inputs.split_first_chunk()?;
                require(states(cell, gates, c0, weight)? == *cells)?;
                require(grads.len() == given.iter().filter(|&&given| given).count())?;
                for (grad, result) in given_gradients(given, grads).into_iter().zip([cells, cells, gates]) {
                    require(grad.is_none_or(|grad| grad == result))?;
                }
                gives([gates.clone(), c0.clone()])
            }
        }
    }

    fn add_batch_dim(&mut self) -> bool {
        false
    }

    fn run<M: Memory>(&self, backend: impl Backend<M>, inputs: &mut [impl Holder<M>]) -> Result<Vec<Array<M>>> {
        match *self {
            Self::Forward(cell) => {
                let (gates, [h0, c0, weight]) = target_and_arrays(inputs);
                let [hidden, cells] = backend.rnn(cell, gates, h0, c0, weight)?;
                Ok(vec![hidden, cells, gates.clone()])
            }
            Self::Backward { cell, given } => {
                let (saved, grads) = inputs.split_at(4);
                let [gates, cells, c0, weight] = arrays(saved);
                let grads = given_gradients(given, grads).map(|grad| grad.map(Holder::array));
                // Only a higher derivative has a gradient for the activated gates.
                let [hidden_grad, cell_grad, None] = grads else { return Err(Error::NoKernel) };
                Ok(backend.rnn_backward(cell, [hidden_grad, cell_grad], gates, cells, c0, weight)?.into())
            }
        }
    }
}

/// The signature of all steps' hidden states, which is also that of their cell states.
fn states(cell: Cell, gates: &Signature, c0: &Signature, weight: &Signature) -> Option<Signature> {
    gates.accumulator()?;
    let [steps, batch, width] = gates.shape[..] else { return None };
    let hidden = width / 4;
    let of_shape = |shape: &[usize]| Signature::new(shape, gates.dtype);
    require(width == 4 * hidden && *c0 == of_shape(&[batch, hidden]))?;
    require(*weight == of_shape(&[cell.recurrent_gates() * hidden, hidden]))?;
    Some(of_shape(&[steps, batch, hidden]))
}
