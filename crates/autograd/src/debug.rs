//! Looking into the tape: where a NaN began, and a picture of it.

use std::collections::BTreeMap;

use tapegrad_tensor::seam::Modes;
use tapegrad_tensor::{Result, Tensor, bail};

use crate::gradients::tracked;

/// Runs `body` so that the first NaN in a recorded op's result, or in a gradient, is an error that names the line of
/// the forward call. It reads every such tensor, so it is slow.
pub fn detect_anomaly<R>(body: impl FnOnce() -> R) -> R {
    Modes::changed(|modes| modes.detects_anomaly = true, body)
}

/// Under [`detect_anomaly`], fails if `tensor`, which is `what` of the current op, holds a NaN.
#[inline]
pub(crate) fn check_for_nan(what: &str, tensor: &Tensor) -> Result<()> {
    // Under `vmap` there are no values to read.
    if Modes::read(|modes| modes.detects_anomaly) && tensor.detach().isnan()?.any(..)?.item().unwrap_or(false) {
        bail!(Numerical, "", "{what} holds NaN");
    }
    Ok(())
}

/// The tape behind a tracked tensor in Graphviz's language, for `dot -Tsvg`. Each op shows the line that called it,
/// and each leaf the line that made it.
#[track_caller]
pub fn to_dot(tensor: &Tensor) -> Result<String> {
    let root = &tracked("to_dot", tensor)?.entry;
    let mut lines = Vec::new();
    let mut frontier = BTreeMap::from([(root.number, root)]);
    while let Some((number, entry)) = frontier.pop_last() {
        let label = format!("{}\n{}:{}", entry.name, entry.caller.file(), entry.caller.line());
        let label = label.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").replace('&', "&amp;");
        let shape = if entry.is_leaf() { "ellipse" } else { "box" };
        lines.push(format!("  n{number} [shape={shape}, label=\"{label}\"];\n"));
        for source in entry.sources.iter().flatten() {
            lines.push(format!("  n{} -> n{number};\n", source.entry.number));
            frontier.insert(source.entry.number, &source.entry);
        }
    }
    Ok(format!("digraph tape {{\n{}}}\n", lines.concat()))
}
