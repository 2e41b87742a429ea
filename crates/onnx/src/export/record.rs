//! Runs the function once, and notes the primitives that reach a back end.

use std::collections::HashMap;
use std::panic::Location;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tapegrad_autograd::no_grad;
use tapegrad_tensor::seam::core::Layout;
use tapegrad_tensor::seam::{
    Call, Finally, Modes, NO_VALUES_ON_META, Operand, Outputs, Primitive, QuantizedOp, Recorder, ViewKey, eagerly,
};
use tapegrad_tensor::{Device, Error, ErrorKind, Generator, Program, Result, Tensor, ensure};

use super::lower::lower;

/// Tensors with their names.
pub(super) type Named = Vec<(String, Tensor)>;

/// What is being exported.
pub(super) struct Function<'a> {
    pub examples: Named,
    pub call: &'a mut dyn FnMut(&[Tensor]) -> Result<Named>,
    /// The line that asked for the export.
    pub caller: &'static Location<'static>,
}

/// One call of the function. Views are instructions here, so an operand is always a whole value.
#[derive(Default)]
pub(super) struct Recording {
    /// Its first values are the function's inputs.
    pub program: Program,
    pub input_count: usize,
    /// The values of the program's other inputs.
    pub constants: HashMap<usize, Tensor>,
    pub outputs: Vec<(String, usize)>,
}

#[derive(Default)]
struct Notes {
    recording: Recording,
    /// Each tensor is kept, so that its memory is neither overwritten nor given to another.
    known: HashMap<ViewKey, (usize, Tensor)>,
    /// The op that is being lowered, which the ops that stand for it are blamed on.
    lowering: Option<(&'static str, &'static Location<'static>)>,
}

#[derive(Default)]
struct Tracer(Mutex<Notes>);

impl Function<'_> {
    /// Calls the function with inputs of these shapes. No buffer is updated, and the generator stays where it was.
    pub(super) fn record(&mut self, shapes: &[Vec<usize>]) -> Result<Recording> {
        let tracer = Arc::new(Tracer::default());
        let mut inputs = Vec::new();
        for ((_, example), shape) in self.examples.iter().zip(shapes) {
            let input = Tensor::empty_with(shape, |o| o.dtype(example.dtype()).device(Device::meta()))?;
            tracer.notes().add_input(&input);
            inputs.push(input);
        }
        let generator_state = Generator::current().state();
        let _restore = Finally::new(|| Generator::current().set_state(generator_state));
        let watch = |modes: &mut Modes| {
            modes.is_dry_run = true;
            modes.recorder = Some(Arc::clone(&tracer) as _);
        };
        let outputs = eagerly(|| Modes::changed(watch, || no_grad(|| (self.call)(&inputs)))).map_err(explain)?;

        let mut notes = std::mem::take(&mut *tracer.notes());
        for (name, output) in outputs {
            let value = notes.value_of(&output).map_err(|error| error.blame(super::OP, self.caller))?;
            notes.recording.outputs.push((name, value));
        }
        Ok(Recording { input_count: inputs.len(), ..notes.recording })
    }
}

/// Says what the lack of values means for an export.
fn explain(error: Error) -> Error {
    if error.message() != NO_VALUES_ON_META {
        return error;
    }
    let message = "it reads a value that depends on the inputs, and an exported model would hold only the branch of one \
                   example; choose between tensors with `where_cond` instead";
    Error::new(ErrorKind::Argument, error.op().to_owned(), message).blame("", error.location())
}

impl Tracer {
    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Notes {
    fn add_input(&mut self, tensor: &Tensor) -> usize {
        let value = self.recording.program.push_input(tensor.dtype(), Layout::contiguous(tensor.shape()));
        self.known.insert(ViewKey::of(tensor), (value, tensor.clone()));
        value
    }

    /// The number of a tensor. One that no noted op has made is a constant.
    fn value_of(&mut self, tensor: &Tensor) -> Result<usize> {
        if let Some((value, _)) = self.known.get(&ViewKey::of(tensor)) {
            return Ok(*value);
        }
        ensure!(
            !tensor.device().is_meta(),
            Device,
            "",
            "a tensor of shape {:?} has no values to export: it is a weight on the meta device, or was made by an earlier \
             call of the function or on another thread",
            tensor.shape()
        );
        let value = self.add_input(tensor);
        self.recording.constants.insert(value, tensor.detach());
        Ok(value)
    }
}

impl Recorder for Tracer {
    fn record(self: Arc<Self>, call: &Call<'_>, inputs: &mut [Tensor]) -> Result<Option<Outputs>> {
        match call.primitive {
            // The ops that it is written in are noted when it runs.
            Primitive::Custom(_) => return Ok(None),
            // The result is then saved as a weight.
            Primitive::Quantized(QuantizedOp::Dequantize(_)) if self.notes().is_constant(&inputs[0]) => {
                return Ok(None);
            }
            _ => {}
        }
        let outer = self.notes().lowering;
        let (name, caller) = outer.unwrap_or((call.name, call.caller));
        self.notes().lowering = Some((name, caller));
        let lowered = lower(call.primitive, inputs);
        self.notes().lowering = outer;
        if let Some(outputs) = lowered? {
            return Ok(Some(outputs));
        }

        let operand = |x| Ok(Operand { value: self.notes().value_of(x)?, layout: Layout::contiguous(x.shape()) });
        let operands = inputs.iter().map(operand).collect::<Result<_>>()?;
        let outputs = call.run_now(inputs)?;
        let results = outputs.iter().map(|y| (y.dtype(), Layout::contiguous(y.shape())));
        let mut notes = self.notes();
        let values = notes.recording.program.push(&Call { name, caller, ..*call }, operands, results);
        for (value, output) in values.zip(&outputs) {
            notes.known.insert(ViewKey::of(output), (value, output.clone()));
        }
        Ok(Some(outputs))
    }
}

impl Notes {
    fn is_constant(&self, tensor: &Tensor) -> bool {
        let is_noted = |(value, _): &(usize, Tensor)| !self.recording.constants.contains_key(value);
        !tensor.device().is_meta() && !self.known.get(&ViewKey::of(tensor)).is_some_and(is_noted)
    }
}
