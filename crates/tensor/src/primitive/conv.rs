//! A convolution, as a form that is linear in each of its input, its weight and its output.

use tapegrad_cpu::conv::{self, Geometry};
use tapegrad_cpu::{Array, Sizes};

/// One of the three tensors of a convolution. Any of them is computed from the other two, and its derivatives are
/// again of that kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConvPart {
    /// `[batch, in channels, ..]`. Computing it is a transposed convolution.
    Input,
    /// `[out channels, in channels / groups, ..]`.
    Weight,
    /// `[batch, out channels, ..]`.
    Output,
}

impl ConvPart {
    /// The parts that this one is computed from, in the order of the primitive's inputs.
    pub fn operands(self) -> [ConvPart; 2] {
        match self {
            Self::Input => [Self::Output, Self::Weight],
            Self::Weight => [Self::Input, Self::Output],
            Self::Output => [Self::Input, Self::Weight],
        }
    }
}

/// What the convolution primitive computes, over one to three dimensions.
#[derive(Clone, Debug)]
pub struct Conv {
    /// Which part is the result.
    pub result: ConvPart,
    /// The shape of the result.
    pub shape: Sizes,
    /// The memory order that suits a resulting weight best, outermost first. It is a hint, and unused for images.
    pub order: Sizes,
    /// How the window moves.
    pub geometry: Geometry,
}

impl Conv {
    pub(crate) fn run_on_cpu(&self, inputs: &[&Array]) -> tapegrad_cpu::Result<Array> {
        let (Self { geometry, shape, order, .. }, bias) = (self, inputs.get(2).copied());
        match self.result {
            ConvPart::Input => conv::conv_transpose(inputs[0], inputs[1], bias, geometry, shape),
            ConvPart::Weight => conv::conv_weight(inputs[0], inputs[1], geometry, shape, order),
            ConvPart::Output => conv::conv(inputs[0], inputs[1], bias, geometry, shape),
        }
    }
}
