//! Writing a function of tensors as a model.
//!
//! `record` runs the function on the meta device and notes its primitives, after `lower` has rewritten those that ONNX
//! lacks. `translate` turns them into a `graph` of ONNX's operators. That is done at each of several `sizes`, and
//! `formula` then expresses every number that differs between the graphs by the shapes of earlier tensors. `write`
//! saves the result.

mod formula;
mod generalise;
mod graph;
mod lower;
mod record;
mod sizes;
mod translate;
mod write;

use std::collections::HashSet;
use std::panic::Location;
use std::path::Path;

use tapegrad_nn::Module;
use tapegrad_tensor::{AsTensor, Result, Tensor, ensure};

use self::generalise::Family;
use self::record::Function;
use self::sizes::{Dynamic, Recorded};

const OP: &str = "onnx::export";

/// The options of [`export_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ExportOptions {
    dynamic: Vec<Dynamic>,
    sizes: Vec<(String, Vec<usize>)>,
    names: Vec<(String, Result<Tensor>)>,
    metadata: Vec<(String, String)>,
    external_data: bool,
}

impl ExportOptions {
    /// Lets some dimensions have any size, which is the same for all of them. Each is given by its input and its
    /// position: `dynamic("batch", [("ids", 0), ("mask", 0)])`. A model may have up to eight such names.
    pub fn dynamic<'a>(mut self, name: &str, dims: impl IntoIterator<Item = (&'a str, usize)>) -> Self {
        let dims = dims.into_iter().map(|(input, dim)| (input.to_owned(), dim)).collect();
        self.dynamic.push(Dynamic { name: name.into(), dims, sizes: None });
        self
    }

    /// Gives the sizes at which the function is recorded for a dynamic name, if it does not take those that would be
    /// chosen. There must be three to eight, each 2 or more.
    pub fn sizes(mut self, name: &str, sizes: impl IntoIterator<Item = usize>) -> Self {
        self.sizes.push((name.into(), sizes.into_iter().collect()));
        self
    }

    /// Gives the weights in the file the names that they have in a module. They are otherwise numbered.
    pub fn names_from(mut self, module: &impl Module) -> Self {
        self.names.extend(module.named_parameters().into_iter().map(|(name, param)| (name, param.tensor())));
        self.names.extend(module.named_buffers().into_iter().map(|(name, buffer)| (name, buffer.tensor())));
        self
    }

    /// Adds a text to the file's metadata.
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.push((key.into(), value.into()));
        self
    }

    /// Puts the weights in a second file, whose name is the model's with `.data` after it. That is done in any case for
    /// a model of over 2 GiB.
    pub fn external_data(mut self, value: bool) -> Self {
        self.external_data = value;
        self
    }
}

/// Writes a function as an ONNX model, for inputs of just the shapes and dtypes of the examples.
///
/// The function gets the inputs in the order of the examples, and returns its outputs with their names. Every other
/// tensor that it uses is saved as a weight. It is run without gradients and on the meta device, so the examples'
/// values do not matter, and reading a value that depends on them is an error. So is an op that ONNX cannot express.
#[track_caller]
pub fn export<'a, O: IntoIterator<Item = (&'a str, Tensor)>>(
    path: impl AsRef<Path>,
    examples: impl IntoIterator<Item = (&'a str, impl AsTensor)>,
    function: impl FnMut(&[Tensor]) -> Result<O>,
) -> Result<()> {
    export_with(path, examples, function, |o| o)
}

/// [`export`] with dynamic sizes, names for the weights, metadata or external data.
///
/// With dynamic sizes the function is called about twenty times, at other sizes than the examples'. It is an error if
/// its ops are not the same each time.
#[track_caller]
pub fn export_with<'a, O: IntoIterator<Item = (&'a str, Tensor)>>(
    path: impl AsRef<Path>,
    examples: impl IntoIterator<Item = (&'a str, impl AsTensor)>,
    mut function: impl FnMut(&[Tensor]) -> Result<O>,
    options: impl FnOnce(ExportOptions) -> ExportOptions,
) -> Result<()> {
    let examples = examples.into_iter().map(|(name, example)| Ok((name.to_owned(), example.to_tensor()?)));
    let mut call =
        |inputs: &[Tensor]| Ok(function(inputs)?.into_iter().map(|(name, y)| (name.to_owned(), y)).collect());
    let function = Function { examples: examples.collect::<Result<_>>()?, call: &mut call, caller: Location::caller() };
    save(path.as_ref(), function, options(ExportOptions::default()))
}

#[track_caller]
fn save(path: &Path, mut function: Function<'_>, mut options: ExportOptions) -> Result<()> {
    let dynamic = sizes::checked(&function.examples, std::mem::take(&mut options.dynamic), &options.sizes)?;
    let Recorded { recordings, output_names } = sizes::record_all(&mut function, &dynamic)?;
    let input_names: Vec<_> = function.examples.iter().map(|(name, _)| name.clone()).collect();
    ensure!(!output_names.is_empty(), Argument, OP, "the function has no outputs");
    let mut seen = HashSet::new();
    for name in input_names.iter().chain(&output_names) {
        ensure!(!name.is_empty() && seen.insert(name), Argument, OP, "the name {name:?} is empty or is used twice");
    }
    let Family { graph, .. } = &recordings;
    let ports = write::Ports {
        inputs: recordings.describe(&input_names, &graph.inputs, &dynamic, &input_names),
        outputs: recordings.describe(&output_names, &graph.outputs, &dynamic, &input_names),
    };
    write::file(path, recordings.into_graph()?, ports, options)
}
