//! A module as a table.

use std::collections::HashSet;

use tapegrad_tensor::Result;

use super::dry_run::Reports;
use super::walk::Place;
use super::{Member, Module, Walk};

/// A line of the table, without its path.
#[derive(PartialEq)]
struct Row {
    description: String,
    /// A layer's row shows the size of all that is below its path.
    is_layer: bool,
}

/// What is at one path.
#[derive(Default, PartialEq)]
struct Node {
    rows: Vec<Row>,
    /// The elements of the parameters and quantized weights here and below.
    count: usize,
    /// The memory of those and of the buffers.
    bytes: usize,
    children: Vec<(String, Node)>,
}

impl Node {
    /// Adds a row, if there is one, and a size at `path` below this node.
    fn add(&mut self, path: &str, row: Option<Row>, count: usize, bytes: usize) {
        self.count += count;
        self.bytes += bytes;
        if path.is_empty() {
            return self.rows.extend(row);
        }
        let (name, rest) = path.split_once('.').unwrap_or((path, ""));
        let position = self.children.iter().rposition(|(own, _)| own == name).unwrap_or_else(|| {
            self.children.push((name.to_owned(), Node::default()));
            self.children.len() - 1
        });
        self.children[position].1.add(rest, row, count, bytes);
    }

    /// Appends the cells of this node's lines. Equal neighbours in a list share theirs, under a range such as `0-11`.
    fn write(&self, path: &str, repeats: usize, lines: &mut Vec<[String; 4]>) {
        for row in &self.rows {
            let times = if repeats > 1 { format!(" × {repeats}") } else { String::new() };
            let [count, bytes] = match row.is_layer && self.bytes > 0 {
                true => [self.count.to_string(), describe_bytes(self.bytes)],
                false => Default::default(),
            };
            lines.push([path.to_owned(), format!("{}{times}", row.description), count, bytes]);
        }
        let is_position = |name: &str| name.parse::<usize>().is_ok();
        for run in self.children.chunk_by(|a, b| is_position(&a.0) && is_position(&b.0) && a.1 == b.1) {
            let name = match run {
                [(first, _), .., (last, _)] => format!("{first}-{last}"),
                _ => run[0].0.clone(),
            };
            run[0].1.write(&if path.is_empty() { name } else { format!("{path}.{name}") }, run.len(), lines);
        }
    }
}

/// The table of `module`, with the output shapes of those layers that are in `reports`.
pub(super) fn summary(module: &(impl Module + ?Sized), reports: &Reports) -> Result<String> {
    let mut places = Walk::places(module, &mut |_, _, _| {});
    places.retain(|place| place.is_announced);
    let mut outputs = places.iter().map(|place| describe_outputs(place, &places, reports));

    let mut root = Node::default();
    let mut seen = HashSet::new();
    let mut trainable = 0;
    let mut add = |path: &str, member: Member<'_>| -> Result<()> {
        let tensor_row = |description: String| Some(Row { description: format!("  {description}"), is_layer: false });
        match member {
            Member::Module(type_name) => {
                let shapes = outputs.next().flatten().map(|shapes| format!(" -> {shapes}")).unwrap_or_default();
                root.add(path, Some(Row { description: format!("{type_name}{shapes}"), is_layer: true }), 0, 0);
            }
            Member::Param(param) if !seen.insert(param.id()) => root.add(path, tensor_row("tied".into()), 0, 0),
            Member::Quantized(weight) if !seen.insert(weight.id()) => root.add(path, tensor_row("tied".into()), 0, 0),
            Member::Param(param) => {
                let tensor = param.tensor()?;
                let frozen = if param.is_frozen() { " frozen" } else { "" };
                trainable += if param.is_frozen() { 0 } else { tensor.numel() };
                let row = tensor_row(format!("{} {:?}{frozen}", tensor.dtype(), tensor.shape()));
                root.add(path, row, tensor.numel(), tensor.nbytes());
            }
            Member::Quantized(weight) => {
                let row = tensor_row(format!("{} {:?}", weight.format(), weight.shape()));
                root.add(path, row, weight.shape().iter().product(), weight.blocks().nbytes());
            }
            Member::Buffer(buffer) if seen.insert(buffer.id()) => root.add(path, None, 0, buffer.tensor()?.nbytes()),
            Member::Buffer(_) | Member::Mode(_) => {}
        }
        Ok(())
    };
    let mut outcome = Ok(());
    module.visit(&mut |path, member| outcome = outcome.clone().and_then(|()| add(path, member)));
    outcome?;

    let mut lines = Vec::new();
    root.write("", 1, &mut lines);
    let total = describe_bytes(root.bytes);
    Ok(format!("{}{total}, {} parameters, {trainable} trainable", aligned(&lines), root.count))
}

fn aligned(lines: &[[String; 4]]) -> String {
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
    let [paths, descriptions, counts, sizes] = std::array::from_fn(width);
    let write = |[path, description, count, bytes]: &[String; 4]| {
        let line = format!("{path:paths$}  {description:descriptions$}  {count:>counts$}  {bytes:>sizes$}");
        format!("{}\n", line.trim_end())
    };
    lines.iter().map(write).collect()
}

fn describe_bytes(bytes: usize) -> String {
    const UNITS: [&str; 6] = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    match bytes.checked_ilog(1024) {
        None | Some(0) => format!("{bytes} B"),
        Some(power) => format!("{:.1} {}", bytes as f64 / 1024f64.powi(power as i32), UNITS[power as usize - 1]),
    }
}

/// The shapes that a layer has returned, with commas between those of one call and `|` between calls.
fn describe_outputs(layer: &Place, all_layers: &[Place], reports: &Reports) -> Option<String> {
    let calls = reports.get(&layer.id)?;
    // Two fields of one type of size zero cannot be told apart, so neither is given the other's shape.
    if calls.len() > 1 && all_layers.iter().filter(|other| other.id == layer.id).count() > 1 {
        return None;
    }
    let describe = |shapes: &Vec<_>| shapes.iter().map(|shape| format!("{shape:?}")).collect::<Vec<_>>().join(", ");
    Some(calls.iter().map(describe).collect::<Vec<_>>().join(" | "))
}
