//! The rule of an op that brings its own backward function.

use std::sync::Arc;

use tapegrad_tensor::lost_write::adopt;
use tapegrad_tensor::seam::Custom;
use tapegrad_tensor::{Result, Tensor};

use crate::gradients::check_fit;
use crate::tape::{Kept, Rule};

pub(super) fn rule<'a>(rule: Rule<'a>, op: &Arc<dyn Custom>) -> Rule<'a> {
    let op = Arc::clone(op);
    let count = rule.inputs.len();
    let everything: Vec<Kept> = (0..count).map(Kept::In).chain((0..op.output_count()).map(Kept::Out)).collect();
    rule.jointly(&everything, move |step, kept| {
        let (inputs, outputs) = kept.split_at(count);
        let grad = |(index, output): (usize, &Tensor)| step.grad(index).map_or_else(|| output.zeros_like(), Ok);
        let grads = outputs.iter().enumerate().map(grad).collect::<Result<Vec<_>>>()?;
        let mut given = op.backward(&grads, inputs, outputs)?;
        // The function has put its writes to use by returning them, even if they are not wanted.
        given.iter_mut().flatten().for_each(adopt);
        for (index, grad) in given.into_iter().enumerate() {
            if let Some(grad) = grad.filter(|_| step.wants(index)) {
                check_fit("", &grad, &inputs[index]).map_err(|error| error.within(format_args!("input {index}")))?;
                step.give(index, grad);
            }
        }
        Ok(())
    })
}
