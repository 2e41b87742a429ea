//! `RNN`, `GRU` and `LSTM`.

use tapegrad_tensor::{Result, Tensor};

use super::elementwise::{elu, leaky_relu};
use super::index::reversed;
use super::operators;
use crate::format::{refuse, require};
use crate::import::call::Call;

operators! {
    "RNN" ("activation_alpha activation_beta activations clip direction hidden_size layout") => |call| run(call, Cell::Plain);
    "GRU" ("activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset") => |call| {
        run(call, Cell::Gru)
    };
    "LSTM" ("activation_alpha activation_beta activations clip direction hidden_size input_forget layout") => |call| {
        run(call, Cell::Lstm)
    };
}

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    Plain,
    /// The gates are in the order update, reset, new.
    Gru,
    /// The gates are in the order input, output, forget, cell.
    Lstm,
}

impl Cell {
    fn usual_activations(self) -> &'static [&'static str] {
        match self {
            Self::Plain => &["Tanh"],
            Self::Gru => &["Sigmoid", "Tanh"],
            Self::Lstm => &["Sigmoid", "Tanh", "Tanh"],
        }
    }
}

/// An activation function, given its two coefficients.
type Function = fn(&Tensor, f64, f64) -> Result<Tensor>;
type Activation = Box<dyn Fn(&Tensor) -> Result<Tensor>>;

/// The weights of one direction.
struct Layer<'a> {
    call: &'a Call<'a>,
    cell: Cell,
    /// Of the input, and of the state.
    weights: [Tensor; 2],
    biases: [Option<Tensor>; 2],
    peepholes: Option<Tensor>,
    activations: &'a [Activation],
}

fn run(call: &Call<'_>, cell: Cell) -> Result<Vec<Tensor>> {
    let is_batch_first = call.flag("layout", false)?;
    let time_first = |x: Tensor| if is_batch_first { x.transpose(0, 1) } else { Ok(x) };
    let x = time_first(call.input(0)?)?;
    let [steps, batch, _] = x.dims()?;
    let directions: &[bool] = call
        .choice("direction", &[("forward", &[false][..]), ("reverse", &[true]), ("bidirectional", &[false, true])])?;
    let activations = activations(call, cell, directions.len())?;
    let is_ragged = call.values::<i64>(4)?.is_some_and(|lengths| lengths.iter().any(|&len| len != steps as i64));
    let lengths = call.optional(4)?.filter(|_| is_ragged);

    // The outputs of all steps, and then each of the last states.
    let mut results = vec![Vec::new(); if cell == Cell::Lstm { 3 } else { 2 }];
    for ((direction, &is_reversed), activations) in
        directions.iter().enumerate().zip(activations.chunks(activations.len() / directions.len()))
    {
        let own = |index| call.optional(index)?.map(|all| all.select(0, direction)).transpose();
        let weights = [call.input(1)?.select(0, direction)?, call.input(2)?.select(0, direction)?];
        let biases = own(3)?
            .map_or(Ok([None, None]), |both| both.unflatten(0, [2, -1])?.unbind_array(0).map(|both| both.map(Some)))?;
        let initial = |index| match call.optional(index)? {
            Some(all) => time_first(all)?.select(0, direction),
            None => x.new_zeros([batch, weights[1].size(1)?]),
        };
        let states = (5..4 + results.len()).map(initial).collect::<Result<_>>()?;
        let in_order = |x: &Tensor| match &lengths {
            _ if !is_reversed => Ok(x.clone()),
            Some(lengths) => reversed(x, lengths, 0, 1),
            None => x.flip(0),
        };
        let layer = Layer { call, cell, weights, biases, peepholes: own(7)?, activations };
        let (outputs, states) = layer.run(&in_order(&x)?, states, lengths.as_ref())?;
        results.iter_mut().zip([in_order(&outputs)?].into_iter().chain(states)).for_each(|(all, own)| all.push(own));
    }
    let outputs = Tensor::stack(results.remove(0), 1)?;
    let outputs = if is_batch_first { outputs.permute([2, 0, 1, 3]) } else { Ok(outputs) };
    [outputs].into_iter().chain(results.into_iter().map(|states| time_first(Tensor::stack(states, 0)?))).collect()
}

/// The functions of all directions. Each clips its argument first, if the node asks for that.
fn activations(call: &Call<'_>, cell: Cell, directions: usize) -> Result<Vec<Activation>> {
    let usual = cell.usual_activations();
    let names =
        call.texts("activations")?.map_or(usual.repeat(directions), |names| names.iter().map(String::as_str).collect());
    require!(
        names.len() >= usual.len() * directions,
        "it needs {} activations, but has {names:?}",
        usual.len() * directions
    );
    // Only the functions that take a coefficient use one up.
    let mut alphas = call.floats("activation_alpha")?.unwrap_or_default().iter().copied();
    let mut betas = call.floats("activation_beta")?.unwrap_or_default().iter().copied();
    let limit = call.optional_float("clip")?;
    let activation = |(index, name): (usize, &&str)| -> Result<Activation> {
        let (function, defaults): (Function, &[f64]) = match name.to_lowercase().as_str() {
            "sigmoid" => (|x, _, _| x.sigmoid(), &[]),
            "tanh" => (|x, _, _| x.tanh(), &[]),
            "relu" => (|x, _, _| x.relu(), &[]),
            "softsign" => (|x, _, _| x.softsign(), &[]),
            "softplus" => (|x, _, _| x.softplus(), &[]),
            "leakyrelu" => (|x, alpha, _| leaky_relu(x, alpha), &[0.01]),
            "thresholdedrelu" => (|x, alpha, _| x.threshold(alpha, 0), &[1.0]),
            "elu" => (|x, alpha, _| elu(x, alpha), &[1.0]),
            "affine" => (|x, alpha, beta| x.mul(alpha)?.add(beta), &[1.0, 0.0]),
            "scaledtanh" => (|x, alpha, beta| x.mul(beta)?.tanh()?.mul(alpha), &[1.0, 1.0]),
            "hardsigmoid" => (|x, alpha, beta| x.mul(alpha)?.add(beta)?.clamp(0, 1), &[0.2, 0.5]),
            _ => refuse!("there is no activation {name:?}"),
        };
        let alpha = defaults.first().map_or(0.0, |&default| alphas.next().unwrap_or(default));
        let beta = defaults.get(1).map_or(0.0, |&default| betas.next().unwrap_or(default));
        // An LSTM's third function is of the cell state, and not of a gate.
        let limit = limit.filter(|_| index % usual.len() < 2);
        Ok(Box::new(move |x| function(&limit.map_or(Ok(x.clone()), |limit| x.clamp(-limit, limit))?, alpha, beta)))
    };
    names.iter().take(usual.len() * directions).enumerate().map(activation).collect()
}

impl Layer<'_> {
    /// The output of every step, and the last states. Beyond its length a sequence gives zeros, and keeps its states.
    fn run(&self, x: &Tensor, mut states: Vec<Tensor>, lengths: Option<&Tensor>) -> Result<(Tensor, Vec<Tensor>)> {
        if lengths.is_none() && self.is_pytorchs()? && !x.is_empty() {
            return self.run_fused(x, &states);
        }
        let from_inputs = x.linear_with(&self.weights[0], |o| o.bias(self.biases[0].clone()))?;
        let mut outputs = vec![states[0].unsqueeze(0)?.narrow(0, 0, 0)?];
        for step in 0..x.size(0)? {
            let mut next = self.step(&from_inputs.select(0, step)?, &states)?;
            let mut output = next[0].clone();
            if let Some(lengths) = lengths {
                let goes_on = lengths.gt(step)?.unsqueeze(1)?;
                output = goes_on.where_cond(output, 0)?;
                next =
                    next.iter().zip(&states).map(|(new, old)| goes_on.where_cond(new, old)).collect::<Result<_>>()?;
            }
            outputs.push(output.unsqueeze(0)?);
            states = next;
        }
        Ok((Tensor::cat(outputs, 0)?, states))
    }

    /// Whether this is an LSTM or a GRU as PyTorch defines it, for which there is a kernel.
    fn is_pytorchs(&self) -> Result<bool> {
        let call = self.call;
        let usual = self.cell.usual_activations().iter().cycle();
        let has_usual_functions =
            call.texts("activations")?.unwrap_or_default().iter().zip(usual).all(|(name, usual)| name == usual);
        let has_usual_gates = match self.cell {
            Cell::Plain => false,
            Cell::Gru => call.flag("linear_before_reset", false)?,
            Cell::Lstm => self.peepholes.is_none() && !call.flag("input_forget", false)?,
        };
        Ok(has_usual_functions && has_usual_gates && call.optional_float("clip")?.is_none())
    }

    fn run_fused(&self, x: &Tensor, states: &[Tensor]) -> Result<(Tensor, Vec<Tensor>)> {
        // Where each of PyTorch's gates lies among ONNX's.
        let order: &[usize] = if self.cell == Cell::Gru { &[1, 0, 2] } else { &[0, 2, 3, 1] };
        let reordered = |gates: &Tensor| {
            let gates = gates.unflatten(0, (order.len(), -1))?.unbind(0)?;
            Tensor::cat(order.iter().map(|&gate| &gates[gate]), 0)
        };
        let [bias_ih, bias_hh] = self.biases.each_ref().map(|bias| bias.as_ref().map(reordered).transpose());
        let [bias_ih, bias_hh] = [bias_ih?, bias_hh?];
        let [weight_ih, weight_hh] = [reordered(&self.weights[0])?, reordered(&self.weights[1])?];
        if self.cell == Cell::Gru {
            let run = x.gru_layer_with(weight_ih, weight_hh, |o| o.bias_ih(bias_ih).bias_hh(bias_hh).h0(&states[0]))?;
            return Ok((run.output, vec![run.h_n]));
        }
        let run = x.lstm_layer_with(weight_ih, weight_hh, |o| {
            o.bias_ih(bias_ih).bias_hh(bias_hh).h0(&states[0]).c0(&states[1])
        })?;
        Ok((run.output, vec![run.h_n, run.c_n]))
    }

    /// The next states, given the input's share of the gates.
    fn step(&self, from_input: &Tensor, states: &[Tensor]) -> Result<Vec<Tensor>> {
        let hidden = &states[0];
        let from_state = hidden.linear_with(&self.weights[1], |o| o.bias(self.biases[1].clone()))?;
        let gate = &self.activations[0];
        match self.cell {
            Cell::Plain => Ok(vec![gate(&from_input.add(from_state)?)?]),
            Cell::Gru => {
                let [update_x, reset_x, new_x] = from_input.unflatten(1, [3, -1])?.unbind_array(1)?;
                let [update_h, reset_h, new_h] = from_state.unflatten(1, [3, -1])?.unbind_array(1)?;
                let reset = gate(&reset_x.add(reset_h)?)?;
                let new_h = if self.call.flag("linear_before_reset", false)? {
                    reset.mul(new_h)?
                } else {
                    let last_third = |all: &Tensor| all.slice(0, 2 * hidden.size(1)?..);
                    let bias = self.biases[1].as_ref().map(last_third).transpose()?;
                    reset.mul(hidden)?.linear_with(last_third(&self.weights[1])?, |o| o.bias(bias))?
                };
                Ok(vec![self.activations[1](&new_x.add(new_h)?)?.lerp(hidden, gate(&update_x.add(update_h)?)?)?])
            }
            Cell::Lstm => {
                let [input, output, forget, candidate] =
                    from_input.add(from_state)?.unflatten(1, [4, -1])?.unbind_array(1)?;
                let peeping = |index: usize, sum: Tensor, cell: &Tensor| match &self.peepholes {
                    Some(all) => gate(&sum.addcmul(all.unflatten(0, [3, -1])?.select(0, index)?, cell)?),
                    None => gate(&sum),
                };
                let input = peeping(0, input, &states[1])?;
                let forget = if self.call.flag("input_forget", false)? {
                    input.rsub(1)?
                } else {
                    peeping(2, forget, &states[1])?
                };
                let cell = forget.mul(&states[1])?.addcmul(input, self.activations[1](&candidate)?)?;
                Ok(vec![peeping(1, output, &cell)?.mul(self.activations[2](&cell)?)?, cell])
            }
        }
    }
}
