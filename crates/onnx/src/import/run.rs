//! One run of a model.

use std::cell::RefCell;

use tapegrad_tensor::{Result, Tensor};

use super::call::Call;
use super::graph::{Graph, Node, Slot};
use crate::format::{refuse, require};

/// The values that exist at one moment, by their slots.
pub(super) struct Run(RefCell<Vec<Option<Tensor>>>);

impl Run {
    pub(super) fn new(values: Vec<Option<Tensor>>) -> Self {
        Self(RefCell::new(values))
    }

    pub(super) fn graph(&self, graph: &Graph, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        require!(
            inputs.len() == graph.inputs.len(),
            "a graph takes {} inputs, but gets {}",
            graph.inputs.len(),
            inputs.len()
        );
        graph.inputs.iter().zip(inputs).for_each(|(&slot, input)| self.0.borrow_mut()[slot] = Some(input));
        for node in &graph.nodes {
            self.node(node).map_err(|error| error.within(format_args!("{} {:?}", node.operator.name, node.name)))?;
        }
        graph.outputs.iter().map(|&slot| self.value(slot)).collect()
    }

    fn value(&self, slot: Slot) -> Result<Tensor> {
        let Some(value) = self.0.borrow()[slot].clone() else {
            refuse!("it reads an output that its operator does not give")
        };
        Ok(value)
    }

    fn node(&self, node: &Node) -> Result<()> {
        let inputs = node.inputs.iter().map(|slot| slot.map(|slot| self.value(slot)).transpose());
        let outputs = (node.operator.run)(&Call::new(node, inputs.collect::<Result<_>>()?, self))?;
        let mut values = self.0.borrow_mut();
        // Under `compile`, a value that is let go here need never be stored.
        node.last_reads.iter().for_each(|&slot| values[slot] = None);
        for (slot, output) in node.outputs.iter().zip(outputs) {
            slot.inspect(|&slot| values[slot] = Some(output));
        }
        Ok(())
    }
}
