//! Ops that are defined outside the primitive enum.

use std::{fmt, ptr};

use super::Outputs;
use crate::{Result, Tensor};

/// An op given as functions of tensors.
pub trait Custom: Send + Sync {
    /// How many outputs it has.
    fn output_count(&self) -> usize;

    /// Computes the outputs from inputs that are not tracked.
    fn forward(&self, inputs: &[Tensor]) -> Result<Outputs>;

    /// Maps one gradient per output to one per input, where `None` means that the input gets none.
    fn backward(&self, grads: &[Tensor], inputs: &[Tensor], outputs: &[Tensor]) -> Result<Vec<Option<Tensor>>>;

    /// Maps one tangent per input to one per output. With `None`, forward mode transposes `backward` instead, which
    /// must then be written in ops.
    fn tangents(&self, _tangents: &[Tensor], _inputs: &[Tensor], _outputs: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
        Ok(None)
    }
}

impl fmt::Debug for dyn Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:p}", ptr::from_ref(self).cast::<()>())
    }
}

/// Functions cannot be compared, so an op equals only itself.
impl PartialEq for dyn Custom {
    fn eq(&self, other: &Self) -> bool {
        ptr::addr_eq(self, other)
    }
}
