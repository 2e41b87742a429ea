//! The recurrence of a gated network.
//!
//! Both kinds of cell have four gates for each unit, a hidden state and a cell state, so that they share their kernels'
//! loops. Gates are `[steps, batch, 4 × hidden]`. A kernel is given the inputs' and biases' share of them, and adds
//! that of the previous hidden state.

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
