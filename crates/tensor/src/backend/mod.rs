//! Runs primitives on the device that holds their inputs.

pub(crate) mod chain;
pub(crate) mod condition;
mod dispatch;
pub(crate) mod families;
pub(crate) mod nccl;

use std::sync::LazyLock;

use tapegrad_core::Signature;
use tapegrad_cpu::Cpu;

use crate::device::Kind;
use crate::modes::Modes;
use crate::primitive::{Custom, Outputs, Primitive, signature};
use crate::storage::{NO_VALUES_ON_META, Storage};
use crate::{Device, Result, Tensor, bail, ensure, lost_write, supplied};

/// Runs a primitive on inputs that carry no trace.
#[inline]
pub(crate) fn run(primitive: &Primitive, inputs: &mut [Tensor]) -> Result<Outputs> {
    let on_host = !inputs.is_empty() && inputs.iter().all(|input| matches!(input.value.storage, Storage::Cpu(_)));
    if on_host && primitive.is_plainly_sound_on_cpu(inputs) && !cfg!(debug_assertions) {
        check_settings()?;
        return dispatch::run(Cpu, primitive, inputs);
    }
    run_anywhere(primitive, inputs, on_host)
}

fn run_anywhere(primitive: &Primitive, inputs: &mut [Tensor], on_host: bool) -> Result<Outputs> {
    if !on_host && let Some(outputs) = supplied::pass_on(primitive, inputs)? {
        return Ok(outputs);
    }
    if !on_host
        && inputs.iter_mut().try_fold(false, |any, input| input.settle().map(|was_deferred| any | was_deferred))?
    {
        return run(primitive, inputs);
    }
    let device = match primitive {
        // Nothing needs to be read for a tensor that will have no values.
        Primitive::Transfer(device) if device.is_meta() => Device::meta(),
        _ if on_host => Device::cpu(),
        _ => gather(primitive, inputs)?,
    };
    match device.0 {
        Kind::Cpu => {
            check_settings()?;
            run_checked(primitive, inputs, |inputs| dispatch::run(Cpu, primitive, inputs))
        }
        #[cfg(feature = "cuda")]
        Kind::Cuda(context) => run_checked(primitive, inputs, |inputs| dispatch::run(context, primitive, inputs)),
        Kind::Meta => run_on_meta(primitive, inputs),
    }
}

/// Runs a kernel once the shape rule has passed its inputs, which is what makes the kernel's `unsafe` sound.
#[inline(always)]
fn run_checked(
    primitive: &Primitive,
    inputs: &mut [Tensor],
    kernel: impl FnOnce(&mut [Tensor]) -> Result<Outputs>,
) -> Result<Outputs> {
    let promised = primitive.shape_rule(inputs)?;
    let outputs = kernel(inputs)?;
    // So every test of an op is a test of its primitives' shape rules too.
    if let Some(promised) = promised.filter(|_| cfg!(debug_assertions)) {
        let found: Vec<Signature> = outputs.iter().map(signature).collect();
        assert_eq!(promised[..], found, "the shape rule of {primitive:?} disagrees with its kernel");
    }
    Ok(outputs)
}

fn run_on_meta(primitive: &Primitive, inputs: &mut [Tensor]) -> Result<Outputs> {
    match primitive {
        Primitive::Custom(op) => return run_custom(op.as_ref(), inputs),
        Primitive::Transfer(device) if !device.is_meta() && !is_dry_run() => bail!(Device, "", "{NO_VALUES_ON_META}"),
        _ => {}
    }
    let Some(signatures) = primitive.shape_rule(inputs)? else {
        bail!(Device, "", "the shape of the result depends on values, which the meta device does not have");
    };
    signatures.iter().map(|Signature { shape, dtype }| Ok(Tensor::wrap(Storage::meta(shape, *dtype)?))).collect()
}

fn is_dry_run() -> bool {
    Modes::read(|modes| modes.is_dry_run)
}

/// Runs the forward function of an op that is defined elsewhere. What that returns is new, however it was made.
fn run_custom(op: &dyn Custom, inputs: &mut [Tensor]) -> Result<Outputs> {
    let mut outputs = op.forward(inputs)?;
    outputs.iter_mut().for_each(lost_write::adopt);
    Ok(outputs)
}

/// Finds the device of a call, and brings to it the single values that are on the host. Nothing larger is moved
/// unasked.
fn gather(primitive: &Primitive, inputs: &mut [Tensor]) -> Result<Device> {
    let present = inputs.iter().all(|input| !matches!(input.value.storage, Storage::Absent(_)));
    ensure!(present, Autograd, "", "a tensor has lost its values, having escaped from vmap");
    if is_dry_run() && inputs.iter().any(|input| input.device().is_meta()) {
        return Ok(Device::meta());
    }
    let device = match primitive {
        Primitive::Create { device, .. } => device.clone(),
        _ => inputs.iter().map(Tensor::device).find(|device| !device.is_cpu()).unwrap_or_default(),
    };
    let is_single = |x: &Tensor| x.device().is_cpu() && x.stride().iter().all(|&stride| stride == 0);
    if let Some(stray) = inputs.iter().find(|x| x.device() != device && !is_single(x)) {
        let shape = stray.shape();
        let other = stray.device();
        bail!(
            Device,
            "",
            "an operand is on {device}, but another, of shape {shape:?}, is on {other}: move one with `to`"
        );
    }
    // An element-wise kernel takes a constant with its launch.
    let is_constant = |x: &Tensor| x.dim() == 0 && matches!(primitive, Primitive::Elementwise { .. });
    for x in inputs.iter_mut().filter(|x| is_single(x) && !is_constant(x)) {
        *x = device.place(x.download()?)?;
    }
    Ok(device)
}

/// Fails if `TAPEGRAD_THREADS` or `TAPEGRAD_SIMD` has a value with no meaning. The first call also tells the user of an
/// unoptimised build how to mend it.
#[inline]
fn check_settings() -> Result<()> {
    static OUTCOME: LazyLock<tapegrad_core::Result<()>> = LazyLock::new(|| {
        if !tapegrad_cpu::IS_OPTIMISED {
            eprintln!(
                "tapegrad: this build is unoptimised, and about fifty times slower than it could be. Build with \
                 --release, or add this to your Cargo.toml:\n\n[profile.dev.package.\"*\"]\nopt-level = 3\n"
            );
        }
        tapegrad_cpu::threads::configured()?;
        tapegrad_cpu::simd::Level::configured().map(drop)
    });
    OUTCOME.as_ref().map_err(Clone::clone)?;
    Ok(())
}
