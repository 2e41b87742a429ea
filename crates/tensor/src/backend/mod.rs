//! Runs primitives on the device that holds their inputs.

pub(crate) mod adam;
mod arrays;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod linalg;
pub(crate) mod nccl;

use tapegrad_cpu::Array;

use crate::device::Kind;
use crate::seam::{Custom, Outputs, Primitive};
use crate::tensor::Storage;
use crate::{Device, Result, Tensor, ensure, lost_write};

/// Runs a primitive on inputs that carry no trace.
#[inline]
pub(crate) fn run(primitive: &Primitive, inputs: &mut [Tensor]) -> Result<Outputs> {
    let on_host = !inputs.is_empty() && inputs.iter().all(|input| matches!(input.value.storage, Storage::Cpu(_)));
    if on_host { cpu::run(primitive, inputs) } else { run_anywhere(primitive, inputs) }
}

fn run_anywhere(primitive: &Primitive, inputs: &mut [Tensor]) -> Result<Outputs> {
    let present = inputs.iter().all(|input| !matches!(input.value.storage, Storage::Absent(_)));
    ensure!(present, Autograd, "", "a tensor has lost its values, having escaped from vmap");
    let device = match primitive {
        Primitive::Create { device, .. } => device.clone(),
        _ => inputs.iter().map(Tensor::device).find(|device| !device.is_cpu()).unwrap_or_default(),
    };
    match device.0 {
        Kind::Cpu => cpu::run(primitive, inputs),
        #[cfg(feature = "cuda")]
        Kind::Cuda(context) => cuda::run(context, primitive, inputs),
    }
}

/// Runs the forward function of an op that is defined elsewhere. What that returns is new, however it was made.
fn run_custom(op: &dyn Custom, inputs: &mut [Tensor]) -> Result<Outputs> {
    let mut outputs = op.forward(inputs)?;
    outputs.iter_mut().for_each(lost_write::adopt);
    Ok(outputs)
}

/// A tensor on `device` with the values of a host array.
fn place(host: Array, device: &Device) -> Result<Tensor> {
    Ok(match device.0 {
        Kind::Cpu => host.into(),
        #[cfg(feature = "cuda")]
        Kind::Cuda(context) => Tensor::wrap(Storage::Cuda(context.upload(&host)?)),
    })
}
