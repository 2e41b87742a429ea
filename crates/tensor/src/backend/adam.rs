//! The fused Adam update. It changes its tensors in place and is never recorded, so it is no primitive.

use tapegrad_cpu::Array;
use tapegrad_cpu::adam::Update;

use super::arrays::{Memory, array, array_mut};
use crate::device::Kind;
use crate::seam::list;
use crate::{Result, Tensor};

/// Applies updates whose tensors are real, carry no trace, and agree in shape and device. [`Update`] gives their
/// dtypes.
pub fn adam(updates: &mut [Update<'_, Tensor>]) -> Result<()> {
    for run in updates.chunk_by_mut(|a, b| a.grad.device() == b.grad.device()) {
        match run[0].grad.device().0 {
            Kind::Cpu => tapegrad_cpu::adam::adam(&mut on_arrays(run))?,
            #[cfg(feature = "cuda")]
            Kind::Cuda(_) => tapegrad_cuda::adam::adam(&mut on_arrays(run))?,
        }
    }
    Ok(())
}

fn on_arrays<'a, B: Memory>(updates: &'a mut [Update<'_, Tensor>]) -> Vec<Update<'a, Array<B>>> {
    let convert = |update: &'a mut Update<'_, Tensor>| Update {
        state: list(update.state.iter_mut().map(|tensor| array_mut(tensor))),
        grad: array(update.grad),
        coefficients: update.coefficients,
    };
    updates.iter_mut().map(convert).collect()
}
