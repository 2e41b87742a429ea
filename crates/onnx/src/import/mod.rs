//! Reading a model, and running it.
//!
//! `build` turns the file's graph into a `graph` of numbered values, with its functions inlined and its constants
//! folded. `run` goes through that node by node, and each of the `operators` is a function written in public ops.

mod build;
mod call;
mod graph;
mod idioms;
mod operators;
mod run;
mod simplify;

use std::collections::BTreeMap;
use std::fmt;
use std::fs;
use std::path::Path;
use std::sync::Arc;

pub use operators::operator_table;
use prost::bytes::Bytes;
use tapegrad_autograd::{Buffer, Param};
use tapegrad_io::about_file;
use tapegrad_nn::{Forward, Module};
use tapegrad_tensor::{AsTensor, DType, Result, Tensor, bail, compile, ensure};

use self::graph::{Network, Source};
use self::run::Run;
use crate::format::external::Folder;
use crate::format::{self, MOST_BYTES, require};

/// An ONNX model as a module.
///
/// Its floating-point initializers are its parameters, under their names in the file. Running statistics, quantized
/// weights and other large initializers that cannot be trained are its buffers. It has no training mode: it computes
/// what the file says, so a model that was exported for inference is fine-tuned without dropout.
#[derive(Module)]
pub struct Model {
    #[module(flatten)]
    parameters: BTreeMap<String, Param>,
    #[module(flatten)]
    buffers: BTreeMap<String, Buffer>,
    #[module(skip)]
    network: Arc<Network>,
}

/// An input or an output of a [`Model`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Its name.
    pub name: String,
    /// Its dtype, if the file gives one.
    pub dtype: Option<DType>,
    /// Its shape, if the file gives one.
    pub shape: Option<Vec<Size>>,
}

/// One size of a [`Port`].
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Size {
    /// Always this.
    Fixed(usize),
    /// Any size. It has a name such as `batch`, or else an empty one.
    Dynamic(String),
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => write!(f, "{size}"),
            Self::Dynamic(name) => write!(f, "{}", if name.is_empty() { "?" } else { name }.escape_debug()),
        }
    }
}

impl Model {
    /// Reads a model onto the CPU, with any external data from its folder. If it has operators that tapegrad lacks, the
    /// error lists them all.
    #[track_caller]
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_path(path.as_ref())
    }

    /// Reads the contents of a file that has no external data, such as a `Vec<u8>` or the result of `include_bytes!`.
    #[track_caller]
    pub fn load_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Result<Self> {
        let bytes = Bytes::from_owner(bytes);
        about_file("onnx::Model::load_bytes", "the model in memory".as_ref(), || Self::of_bytes(bytes, None))
    }

    #[track_caller]
    fn load_path(path: &Path) -> Result<Self> {
        about_file("onnx::Model::load", path, || {
            let file = fs::metadata(path)?;
            ensure!(file.is_file(), Io, "", "it is not a regular file");
            require!(file.len() <= MOST_BYTES as u64, "it has {} bytes, and the format's limit is 2 GiB", file.len());
            Self::of_bytes(fs::read(path)?.into(), Some(path))
        })
    }

    fn of_bytes(bytes: Bytes, path: Option<&Path>) -> Result<Self> {
        let mut network = build::network(&format::parse(bytes)?, Folder::of(path))?;
        let weights = simplify::take_weights(&mut network)?;
        simplify::fold(&mut network);
        Ok(Self { parameters: weights.parameters, buffers: weights.buffers, network: Arc::new(network) })
    }

    /// The inputs that it needs, in the file's order.
    pub fn inputs(&self) -> &[Port] {
        &self.network.inputs
    }

    /// Its outputs, in the file's order.
    pub fn outputs(&self) -> &[Port] {
        &self.network.outputs
    }

    /// The text metadata of the file.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.network.metadata
    }

    /// Runs the model on inputs that are given by name, and returns its [outputs](Self::outputs) in order. It does so
    /// under [`compile`].
    #[track_caller]
    pub fn run<'a>(&self, inputs: impl IntoIterator<Item = (&'a str, impl AsTensor)>) -> Result<Vec<Tensor>> {
        let given = inputs.into_iter().map(|(name, input)| Ok((name, input.to_tensor()?)));
        self.run_named(given.collect::<Result<_>>()?)
    }

    #[track_caller]
    fn run_named(&self, mut given: Vec<(&str, Tensor)>) -> Result<Vec<Tensor>> {
        const OP: &str = "onnx::Model::run";

        let names = || self.inputs().iter().map(|port| port.name.as_str()).collect::<Vec<_>>();
        let mut inputs = Vec::new();
        for port in self.inputs() {
            let Some(position) = given.iter().position(|(name, _)| *name == port.name) else {
                bail!(Argument, OP, "the input {:?} is missing; the model takes {:?}", port.name, names());
            };
            let input = given.swap_remove(position).1;
            port.check(OP, &input)?;
            inputs.push(input);
        }
        if let Some((name, _)) = given.first() {
            bail!(Argument, OP, "the input {name:?} is unknown or given twice; the model takes {:?}", names());
        }
        let value = |source: &Source| match source {
            Source::Computed => Ok(None),
            Source::Constant(tensor) => Ok(Some(tensor.clone())),
            Source::Parameter(name) => self.parameters[name].tensor().map(Some),
            Source::Buffer(name) => self.buffers[name].tensor().map(Some),
        };
        let run = Run::new(self.network.sources.iter().map(value).collect::<Result<_>>()?);
        let caller = std::panic::Location::caller();
        compile(|| run.graph(&self.network.graph, inputs)).map_err(|error| error.blame(OP, caller))
    }
}

impl Port {
    /// Floats of any width will do, since `Module::to` may have converted the weights.
    #[track_caller]
    fn check(&self, op: &'static str, input: &Tensor) -> Result<()> {
        let Self { name, dtype, shape } = self;
        if let Some(dtype) = *dtype {
            let fits = dtype == input.dtype() || (dtype.is_floating_point() && input.is_floating_point());
            ensure!(fits, DType, op, "the input {name:?} must be {dtype}, but is {}", input.dtype());
        }
        if let Some(shape) = shape {
            let fits = |(size, given): (&Size, &usize)| !matches!(size, Size::Fixed(size) if size != given);
            let fits = shape.len() == input.dim() && shape.iter().zip(input.shape()).all(fits);
            ensure!(fits, Shape, op, "the input {name:?} must be {shape:?}, but is {:?}", input.shape());
        }
        Ok(())
    }
}

/// For a model with one input. It gives the first output.
impl Forward for Model {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let input = self.inputs().first().map(|port| (port.name.as_str(), x.clone()));
        Ok(self.run_named(Vec::from_iter(input))?.swap_remove(0))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}
