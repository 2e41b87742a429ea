//! A module as a table.

use std::collections::HashSet;

use tapegrad_autograd::Param;
use tapegrad_tensor::{QTensor, Result};

use super::Member;

type Visitor<'a> = dyn FnMut(&str, Member<'_>) + 'a;

enum Line {
    Module(&'static str),
    Param(Param),
    Quantized(QTensor),
}

pub(super) fn summary(visit: &dyn Fn(&mut Visitor<'_>)) -> Result<String> {
    let mut members = Vec::new();
    visit(&mut |path, member| match member {
        Member::Module(name) => members.push((path.to_owned(), Line::Module(name))),
        Member::Param(param) => members.push((path.to_owned(), Line::Param(param.clone()))),
        Member::Quantized(weight) => members.push((path.to_owned(), Line::Quantized(weight.share_blocks()))),
        Member::Buffer(_) | Member::Mode(_) => {}
    });
    let width = members.iter().map(|(path, _)| path.chars().count()).max().unwrap_or(0);
    let (mut table, mut seen, mut total, mut trainable) = (String::new(), HashSet::new(), 0, 0);
    for (path, member) in members {
        let description = match member {
            Line::Module(type_name) => type_name.to_owned(),
            Line::Param(param) if !seen.insert(param.id()) => "  tied".to_owned(),
            Line::Quantized(weight) if !seen.insert(weight.id()) => "  tied".to_owned(),
            Line::Quantized(weight) => {
                total += weight.shape().iter().product::<usize>();
                format!("  {} {:?}", weight.format(), weight.shape())
            }
            Line::Param(param) => {
                let (tensor, frozen) = (param.tensor()?, param.is_frozen());
                total += tensor.numel();
                trainable += if frozen { 0 } else { tensor.numel() };
                format!("  {} {:?}{}", tensor.dtype(), tensor.shape(), if frozen { " frozen" } else { "" })
            }
        };
        table += &format!("{path:width$}  {description}\n");
    }
    Ok(format!("{table}{total} parameters, {trainable} trainable"))
}
