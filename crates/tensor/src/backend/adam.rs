//! The fused Adam update. It changes its tensors in place and is never recorded, so it is no primitive.

use tapegrad_cpu::adam::{self as kernel, Update};

use super::cpu::{array, array_mut};
use crate::tensor::Storage;
use crate::{Result, Tensor};

/// Applies updates whose tensors are real, carry no trace, and agree in shape, dtype and device.
pub fn adam(updates: &mut [Update<'_, Tensor>]) -> Result<()> {
    let mut on_cpu = Vec::with_capacity(updates.len());
    for update in updates {
        if let Storage::Cpu(_) = update.grad.value.storage {
            let state = update.state.iter_mut().map(|tensor| array_mut(tensor)).collect();
            on_cpu.push(Update { state, grad: array(update.grad), coefficients: update.coefficients });
        } else {
            composite(update)?;
        }
    }
    Ok(kernel::adam(&mut on_cpu)?)
}

/// The same formula in ops, for a device without the kernel.
fn composite(Update { state, grad, coefficients: c }: &mut Update<'_, Tensor>) -> Result<()> {
    let [param, m, v, largest @ ..] = &mut state[..] else { unreachable!("an update has a parameter and two moments") };
    let g = grad.widened()?.mul(c.grad_scale)?.addcmul(&**param, c.coupled_decay)?;
    m.assign(m.lerp(&g, 1.0 - c.betas[0])?)?;
    v.assign(v.lerp(g.square()?, 1.0 - c.betas[1])?)?;
    for largest in largest.iter_mut() {
        largest.maximum_(&**v)?;
    }
    let root = largest.first().unwrap_or(v).widened()?.sqrt()?.mul(c.root_scale)?.add(c.eps)?;
    param.assign(param.widened()?.mul(c.shrink)?.addcmul(m.div(root)?, -c.step_size)?)
}
