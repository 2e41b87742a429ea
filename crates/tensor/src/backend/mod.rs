//! Runs primitives on the device that holds their inputs.

mod cpu;

use crate::seam::{Outputs, Primitive};
use crate::tensor::Storage;
use crate::{Result, Tensor, ensure};

/// Runs a primitive on inputs that carry no trace.
pub(crate) fn run(primitive: &Primitive, inputs: &mut [Tensor]) -> Result<Outputs> {
    let present = inputs.iter().all(|input| !matches!(input.value.storage, Storage::Absent(_)));
    ensure!(present, Autograd, "", "a tensor has lost its values, having escaped from vmap");
    cpu::run(primitive, inputs)
}
