//! A module as a table.

use std::collections::HashSet;

use tapegrad_autograd::Param;
use tapegrad_tensor::{QTensor, Result};

use super::dry_run::{LayerId, Reports};
use super::{Member, Module, Walk};

enum Row {
    Module(&'static str),
    Param(Param),
    Quantized(QTensor),
}

/// The table of `module`, with the output shapes of those layers that are in `reports`.
pub(super) fn summary(module: &(impl Module + ?Sized), reports: &Reports) -> Result<String> {
    let mut rows = Vec::new();
    let layers = Walk::layers(module, &mut |path, member, _| match member {
        Member::Module(name) => rows.push((path.to_owned(), Row::Module(name))),
        Member::Param(param) => rows.push((path.to_owned(), Row::Param(param.clone()))),
        Member::Quantized(weight) => rows.push((path.to_owned(), Row::Quantized(weight.share_blocks()))),
        Member::Buffer(_) | Member::Mode(_) => {}
    });
    let mut outputs = layers.iter().map(|layer| describe_outputs(layer, &layers, reports));
    let width = rows.iter().map(|(path, _)| path.chars().count()).max().unwrap_or(0);

    let mut table = String::new();
    let mut seen = HashSet::new();
    let mut total = 0;
    let mut trainable = 0;
    for (path, row) in rows {
        let description = match row {
            Row::Module(type_name) => match outputs.next().flatten() {
                Some(shapes) => format!("{type_name} -> {shapes}"),
                None => type_name.to_owned(),
            },
            Row::Param(param) if !seen.insert(param.id()) => "  tied".to_owned(),
            Row::Quantized(weight) if !seen.insert(weight.id()) => "  tied".to_owned(),
            Row::Quantized(weight) => {
                total += weight.shape().iter().product::<usize>();
                format!("  {} {:?}", weight.format(), weight.shape())
            }
            Row::Param(param) => {
                let tensor = param.tensor()?;
                let frozen = param.is_frozen();
                total += tensor.numel();
                trainable += if frozen { 0 } else { tensor.numel() };
                format!("  {} {:?}{}", tensor.dtype(), tensor.shape(), if frozen { " frozen" } else { "" })
            }
        };
        table += &format!("{path:width$}  {description}\n");
    }
    Ok(format!("{table}{total} parameters, {trainable} trainable"))
}

/// The shapes that `layer` has returned, with commas between those of one call and `|` between calls.
fn describe_outputs(layer: &LayerId, all_layers: &[LayerId], reports: &Reports) -> Option<String> {
    let calls = reports.get(layer)?;
    // Two fields of one type of size zero cannot be told apart, so neither is given the other's shape.
    if calls.len() > 1 && all_layers.iter().filter(|&other| other == layer).count() > 1 {
        return None;
    }
    let describe = |shapes: &Vec<_>| shapes.iter().map(|shape| format!("{shape:?}")).collect::<Vec<_>>().join(", ");
    Some(calls.iter().map(describe).collect::<Vec<_>>().join(" | "))
}
