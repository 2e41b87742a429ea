//! The rule of concatenation.

use crate::tape::Rule;

pub(crate) fn concat(rule: Rule<'_>, dim: usize) -> Rule<'_> {
    let sizes: Vec<usize> = rule.inputs.iter().map(|part| part.shape()[dim]).collect();
    rule.jointly(&[], move |step, _| {
        let Some(g) = step.grad(0) else { return Ok(()) };
        let mut start = 0;
        for (index, &size) in sizes.iter().enumerate() {
            step.give(index, g.narrow(dim, start, size)?);
            start += size;
        }
        Ok(())
    })
}
