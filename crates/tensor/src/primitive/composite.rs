//! The slow twins of the fused primitives.

use super::Primitive;
use crate::seam::Outputs;
use crate::{Result, Tensor};

impl Primitive {
    /// Computes a fused primitive, all of its outputs, from simpler ops. It is `None` for any other primitive.
    ///
    /// This is what gives a fused backward pass its own derivative, and what transforms and back ends fall back
    /// on. So it must derive everything from the differentiable inputs, and not from saved statistics.
    pub fn composite(&self, inputs: &[Tensor]) -> Option<Result<Outputs>> {
        let _ = inputs;
        None
    }
}
