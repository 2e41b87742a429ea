//! LSTMs and GRUs.
//!
//! ONNX's operators include the product that made the gates. So that product is traced back through the ops with which
//! the layer prepares them.

use tapegrad_tensor::Result;
use tapegrad_tensor::seam::core::Span;
use tapegrad_tensor::seam::{Instruction, Primitive, View};

use super::{Operand, Translator};
use crate::export::graph::{Id, int};

/// The operands that both operators have, with their gates in ONNX's order.
struct Layer {
    x: Id,
    input_weight: Id,
    hidden_weight: Id,
    input_bias: Option<Id>,
    h0: Id,
}

impl<'a> Translator<'a> {
    /// ONNX's operator gives only the last of the values `cells`.
    pub(super) fn lstm(&mut self, [gates, h0, c0, weight]: [&Operand<'_>; 4], cells: usize) -> Result<Vec<Id>> {
        let &[steps, batch, _] = gates.shape else { unreachable!("the shape rule has passed the gates") };
        let hidden = h0.shape[1];
        let takes_last_step = |reader: &Instruction| match &reader.primitive {
            Primitive::View(View::Slice(spans)) => spans[0].start == steps - 1,
            _ => steps == 1,
        };
        let mut readers =
            self.recording.program.instructions.iter().filter(|i| self.is_needed[i.results.clone()].contains(&true));
        if readers
            .any(|reader| reader.operands.iter().any(|operand| operand.value == cells) && !takes_last_step(reader))
        {
            return self.refuse("the cell states of sequences with different lengths");
        }
        // Our gates are input, forget, cell and output. ONNX's are input, output, forget and cell.
        let Layer { x, input_weight, hidden_weight, input_bias, h0 } = self.layer(gates, h0, weight, &[0, 3, 1, 2])?;

        let graph = &mut self.graph;
        let bias = input_bias.map(|bias| {
            let second_half = graph.sizes(&[0, 0, 0, 4 * hidden]);
            graph.op("Pad", &[bias, second_half])
        });
        let c0 = graph.reshape(c0.id, &[1, batch, hidden]);
        let inputs = [Some(x), Some(input_weight), Some(hidden_weight), bias, None, Some(h0), Some(c0)];
        let [states, _, last_cell] = graph.node("LSTM", &inputs, [int("hidden_size", hidden)]);
        Ok(vec![graph.reshape(states, &[steps, batch, hidden]), graph.expand(last_cell, &[steps, batch, hidden])])
    }

    /// The third of our gates is the bias that the reset gate scales, repeated for each step and sequence.
    pub(super) fn gru(&mut self, [gates, h0, weight]: [&Operand<'_>; 3]) -> Result<Vec<Id>> {
        let &[steps, batch, _] = gates.shape else { unreachable!("the shape rule has passed the gates") };
        let hidden = h0.shape[1];
        // Our gates are reset, update and new. ONNX's are update, reset and new.
        let Layer { x, input_weight, hidden_weight, input_bias, h0 } = self.layer(gates, h0, weight, &[1, 0, 2])?;
        let (Some(input_bias), Some(repeated)) =
            (input_bias, self.producer(gates.value).and_then(|join| join.operands.get(1)))
        else {
            return self.refuse("a GRU whose gates are not those of `gru_layer`");
        };
        let repeated = self.operand(repeated.value)?;
        let first = Span::new(0, 1);
        let scaled_bias = self.slice(repeated.id, repeated.shape, &[(0, first), (1, first)]);

        let graph = &mut self.graph;
        let scaled_bias = graph.reshape(scaled_bias, &[1, hidden]);
        let two_gates_before = graph.sizes(&[0, 2 * hidden, 0, 0]);
        let hidden_bias = graph.op("Pad", &[scaled_bias, two_gates_before]);
        let bias = graph.op_with("Concat", &[input_bias, hidden_bias], [int("axis", 1)]);
        let inputs = [Some(x), Some(input_weight), Some(hidden_weight), Some(bias), None, Some(h0)];
        let [states] = graph.node("GRU", &inputs, [int("hidden_size", hidden), int("linear_before_reset", 1)]);
        Ok(vec![graph.reshape(states, &[steps, batch, hidden])])
    }

    /// `order` has the place among our gates of each of ONNX's.
    fn layer(&mut self, gates: &Operand<'_>, h0: &Operand<'_>, weight: &Operand<'_>, order: &[i64]) -> Result<Layer> {
        let Some(product) = self.projection(gates.value) else {
            return self.refuse("a recurrent layer without an input weight");
        };
        let factors = product.operands.iter().map(|operand| self.operand(operand.value)).collect::<Result<Vec<_>>>()?;
        let [steps, batch] = [0, 1].map(|dim| gates.shape[dim]);
        let hidden = h0.shape[1];

        let graph = &mut self.graph;
        let places = graph.integers(order.iter().copied());
        let mut reordered = |x: &Operand<'_>| {
            let by_gate = graph.reshape(x.id, &[&[order.len(), hidden], &x.shape[1..]].concat());
            let by_gate = graph.op("Gather", &[by_gate, places]);
            graph.reshape(by_gate, &[&[1], x.shape].concat())
        };
        Ok(Layer {
            input_weight: reordered(&factors[1]),
            hidden_weight: reordered(weight),
            input_bias: factors.get(2).map(reordered),
            x: graph.reshape(factors[0].id, &[steps, batch, factors[1].shape[1]]),
            h0: graph.reshape(h0.id, &[1, batch, hidden]),
        })
    }

    /// The linear layer that some gates come from. A GRU's have been cut apart and joined again.
    fn projection(&self, gates: usize) -> Option<&'a Instruction> {
        let producer = self.producer(gates)?;
        match producer.primitive {
            Primitive::Matmul { transposed: [false, true] } => Some(producer),
            Primitive::View(View::Reshape(_) | View::Slice(_)) | Primitive::Concat { .. } => {
                self.projection(producer.operands[0].value)
            }
            _ => None,
        }
    }
}
