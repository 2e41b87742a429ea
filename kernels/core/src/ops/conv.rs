//! A convolution, as a form that is linear in each of its input, its weight and its output.

use crate::Sizes;

/// How a window moves. Output `i` reads inputs `i * stride - padding + tap * dilation` along each dimension, and
/// those out of bounds are zero. The sizes of both are given apart, so the far end may have any padding.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// The distance between windows, per dimension.
    pub stride: Sizes,
    /// The zeros before the first input, per dimension.
    pub padding: Sizes,
    /// The distance between a window's taps, per dimension.
    pub dilation: Sizes,
    /// Into how many independent convolutions the channels are split.
    pub groups: usize,
}

/// One of the three tensors of a convolution. Any of them is computed from the other two, and its derivatives are
/// again of that kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
#[derive(Clone, Debug, PartialEq, Eq)]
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
