//! What a `compile` scope does with each primitive: put it off, or run it at once.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use tapegrad_core::{Array, Layout};

use super::layout::{self, Role};
use super::run::Run;
use super::{Operand, Plan, Program};
use crate::modes::Modes;
use crate::primitive::{ConvPart, Outputs, Primitive};
use crate::promise::{Promise, Recorder};
use crate::storage::Storage;
use crate::trace::Call;
use crate::{Device, Result, Tensor, supplied};

/// A longer program is run before it grows. That bounds its memory, and the time of its plan.
const MOST_INSTRUCTIONS: usize = 128;
/// So is one that holds more large inputs, which eager execution might have freed by now.
const MOST_LARGE_INPUTS: usize = 16;
/// The bytes from which an input counts as large.
const LARGE: usize = 1 << 20;

/// One outermost `compile` scope.
pub(super) struct Recording {
    /// On the CPU, an op whose operands are all there and all smaller than this runs at once.
    fewest_elements: usize,
    /// Tells this scope from all others.
    round: u64,
    /// Whether an op has run with gradients enabled. Weights that are being trained change too often to keep packed.
    is_training: AtomicBool,
    pending: Mutex<Pending>,
    /// The plans that have run, if they are asked for.
    pub(super) plans: Option<Mutex<Vec<Plan>>>,
}

/// What has been put off. `roles` has an entry for each instruction, and the next two lists one for each value.
#[derive(Default)]
struct Pending {
    program: Program,
    roles: Vec<(Role, Device)>,
    /// The whole memory of each input.
    inputs: Vec<Option<Storage>>,
    promises: Vec<Weak<Promise>>,
    large_inputs: usize,
}

impl Recording {
    pub(super) fn new(fewest_elements: usize, keeps_plans: bool) -> Self {
        static ROUNDS: AtomicU64 = AtomicU64::new(0);
        Self {
            fewest_elements,
            round: ROUNDS.fetch_add(1, Relaxed),
            is_training: false.into(),
            pending: Mutex::default(),
            plans: keeps_plans.then(Mutex::default),
        }
    }

    fn has_put_off(&self, tensor: &Tensor) -> bool {
        tensor.pending().is_some_and(|promise| std::ptr::addr_eq(Arc::as_ptr(&promise.recorder), self))
    }

    /// Lets the weight of a product or a convolution keep its packed form, if this scope only infers.
    fn note_weight(&self, primitive: &Primitive, inputs: &[Tensor]) {
        let has_weight = match primitive {
            Primitive::Conv(conv) => conv.result != ConvPart::Weight,
            _ => matches!(primitive, Primitive::Matmul { .. }),
        };
        if !has_weight {
            return;
        }
        if Modes::read(|modes| modes.lowest_recording == 0) {
            self.is_training.store(true, Relaxed);
        }
        if !self.is_training.load(Relaxed)
            && let Some(Storage::Cpu(weight)) = inputs.get(1).map(|weight| &weight.value.storage)
        {
            weight.buffer.note_use_as_weight(self.round);
        }
    }

    /// Adds a call to the program, unless it cannot be put off.
    fn put_off(self: &Arc<Self>, call: &Call<'_>, inputs: &mut [Tensor]) -> Result<Option<Outputs>> {
        let Some(device) = device_for(inputs) else { return Ok(None) };
        let Some(role) = Role::of(call.primitive, inputs[0].dtype(), &device) else { return Ok(None) };
        let Some(outputs) = call.primitive.shape_rule(inputs)? else { return Ok(None) };
        Layout::count(&outputs[0].shape)?;
        let results = layout::results(call.primitive, inputs, &outputs);

        let mut pending = self.pending.lock();
        if pending.program.instructions.len() == MOST_INSTRUCTIONS || pending.large_inputs > MOST_LARGE_INPUTS {
            self.run(&mut pending)?;
        }
        // An input may have got its values since it was looked at, but under the lock it cannot.
        for input in inputs.iter_mut().filter(|input| input.pending().is_none()) {
            input.settle()?;
        }
        let operands = inputs.iter().map(|input| pending.operand(input)).collect();
        let values = pending.program.push(call, operands, results.iter().cloned());
        pending.roles.push((role, device.clone()));
        let defer = |(value, (dtype, layout))| {
            let recorder = Arc::clone(self) as Arc<dyn Recorder>;
            let promise = Arc::new(Promise { device: device.clone(), recorder, value, outcome: OnceLock::new() });
            pending.inputs.push(None);
            pending.promises.push(Arc::downgrade(&promise));
            Tensor::wrap(Storage::Deferred(Array { buffer: promise, dtype, layout }))
        };
        Ok(Some(values.zip(results).map(defer).collect()))
    }

    /// Plans and runs what is pending. Other threads that need a value wait for the lock meanwhile.
    fn run(&self, pending: &mut Pending) -> Result<()> {
        if pending.roles.is_empty() {
            return Ok(());
        }
        let Pending { program, roles, inputs, promises, .. } = std::mem::take(pending);
        let promises: Vec<_> = promises.iter().map(Weak::upgrade).collect();
        let plan = Plan::new(program, roles, promises.iter().map(Option::is_some).collect());
        let outcome = Modes::changed(|modes| modes.recorder = None, || Run::all(&plan, inputs, promises));
        if let Some(plans) = &self.plans {
            plans.lock().push(plan);
        }
        outcome
    }
}

impl Recorder for Recording {
    fn record(self: Arc<Self>, call: &Call<'_>, inputs: &mut [Tensor]) -> Result<Option<Outputs>> {
        if let Some(outputs) = supplied::pass_on(call.primitive, inputs)? {
            return Ok(Some(outputs));
        }
        let mut is_waiting = false;
        for input in &mut *inputs {
            if self.has_put_off(input) { is_waiting = true } else { _ = input.settle()? }
        }
        self.note_weight(call.primitive, inputs);
        let is_small = |x: &Tensor| x.numel() < self.fewest_elements && x.device().is_cpu();
        let runs_beside = match call.primitive {
            Primitive::View(view) if is_waiting => {
                call.primitive.shape_rule(inputs)?;
                // A view of a deferred tensor is just another layout of the same promise.
                if let Some(layout) = view.of(inputs[0].layout()) {
                    return Ok(Some(Outputs::from_elem(Tensor::wrap(inputs[0].value.storage.with_layout(layout)), 1)));
                }
                false
            }
            Primitive::View(_) => true,
            Primitive::Create { shape, .. } => Layout::count(shape)? < self.fewest_elements,
            _ => inputs.iter().all(is_small),
        };
        if runs_beside && !is_waiting {
            return Ok(None);
        }
        let outputs = self.put_off(call, inputs)?;
        if outputs.is_none() {
            // The kernel then finds its inputs as unshared, and memory as free, as eager execution would have left
            // them.
            self.catch_up()?;
        }
        Ok(outputs)
    }

    fn defers(&self) -> bool {
        true
    }

    fn catch_up(&self) -> Result<()> {
        self.run(&mut self.pending.lock())
    }
}

impl Pending {
    fn operand(&mut self, tensor: &Tensor) -> Operand {
        let layout = tensor.layout().clone();
        if let Some(promise) = tensor.pending() {
            return Operand { value: promise.value, layout };
        }
        let storage = &tensor.value.storage;
        let is_same = |known: &Storage| known.block() == storage.block() && known.dtype() == storage.dtype();
        let value = self.inputs.iter().position(|known| known.as_ref().is_some_and(is_same)).unwrap_or_else(|| {
            self.inputs.push(Some(storage.with_layout(Layout::contiguous(&[0]))));
            self.promises.push(Weak::new());
            self.large_inputs += usize::from(tensor.nbytes() >= LARGE);
            self.program.push_input(tensor.dtype(), layout.clone())
        });
        Operand { value, layout }
    }
}

/// The device that would run a call, if all inputs are plainly ready for it. None may be empty, nor lie in memory that
/// another library could change meanwhile.
fn device_for(inputs: &[Tensor]) -> Option<Device> {
    let device = inputs.iter().map(Tensor::device).reduce(|found, other| if found.is_cpu() { other } else { found })?;
    let is_ready = |x: &Tensor| match &x.value.storage {
        Storage::Cpu(array) => !array.buffer.is_foreign() && (device.is_cpu() || x.dim() == 0),
        Storage::Meta(_) | Storage::Absent(_) => false,
        _ => x.device() == device,
    };
    inputs.iter().all(|x| is_ready(x) && !x.is_empty()).then_some(device)
}
