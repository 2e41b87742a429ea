//! A convolution, as a form that is linear in each of its input, its weight and its output.

use std::sync::Arc;

use crate::family::{Holder, arrays_and_last};
use crate::signature::{gives, require, with_optional};
use crate::{Array, Backend, Family, Memory, Result, Signature, Signatures, Sizes};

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

/// `[first, second, bias?] -> [y]`: one part of a real floating-point convolution over one to three dimensions, from
/// its [operands](ConvPart::operands). An image may get a bias, `[channels]`.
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

/// The kernels of [`Conv`]. The result has `shape`.
pub trait ConvKernels<M> {
    /// Convolves `x`, and adds `bias`.
    fn conv(
        self,
        x: &Array<M>,
        weight: &Array<M>,
        bias: Option<&Array<M>>,
        geometry: &Geometry,
        shape: &[usize],
    ) -> Result<Array<M>>;

    /// The adjoint of a convolution in its input, plus `bias`.
    fn conv_transpose(
        self,
        y: &Array<M>,
        weight: &Array<M>,
        bias: Option<&Array<M>>,
        geometry: &Geometry,
        shape: &[usize],
    ) -> Result<Array<M>>;

    /// The adjoint of a convolution in its weight. The result's dimensions are best nested in `order`.
    fn conv_weight(
        self,
        x: &Array<M>,
        y: &Array<M>,
        geometry: &Geometry,
        shape: &[usize],
        order: &[usize],
    ) -> Result<Array<M>>;
}

impl Conv {
    /// Calls the kernel of this part.
    pub fn run_on<M>(
        &self,
        backend: impl ConvKernels<M>,
        [first, second]: [&Array<M>; 2],
        bias: Option<&Array<M>>,
    ) -> Result<Array<M>> {
        let Self { result, shape, order, geometry } = self;
        match result {
            ConvPart::Input => backend.conv_transpose(first, second, bias, geometry, shape),
            ConvPart::Weight => backend.conv_weight(first, second, geometry, shape, order),
            ConvPart::Output => backend.conv(first, second, bias, geometry, shape),
        }
    }
}

/// The description is large, so primitives share it.
impl Family for Arc<Conv> {
    /// The sizes of the images need not agree with the geometry, as whatever lies outside an image counts as zero.
    fn outputs(&self, inputs: &[Signature]) -> Option<Signatures> {
        let ([first, second], bias) = with_optional(inputs)?;
        let [input, weight, output] = match self.result {
            ConvPart::Input => [&self.shape, &second.shape, &first.shape],
            ConvPart::Weight => [&first.shape, &self.shape, &second.shape],
            ConvPart::Output => [&first.shape, &second.shape, &self.shape],
        };
        let Geometry { stride, padding, dilation, groups } = &self.geometry;
        let dims = stride.len();
        require((1..=3).contains(&dims) && padding.len() == dims && dilation.len() == dims)?;
        require(!stride.contains(&0) && !dilation.contains(&0))?;
        require([input, weight, output].iter().all(|shape| shape.len() == 2 + dims))?;

        let &[batch, in_channels] = input.first_chunk()?;
        let &[out_channels, group_channels] = weight.first_chunk()?;
        require(output[..2] == [batch, out_channels])?;
        require(out_channels.checked_rem(*groups)? == 0 && group_channels.checked_mul(*groups)? == in_channels)?;

        let dtype = first.dtype;
        require(dtype.is_floating_point() && second.dtype == dtype)?;
        if let Some(bias) = bias {
            require(self.result != ConvPart::Weight && *bias == Signature::new(&[self.shape[1]], dtype))?;
        }
        gives([Signature::new(&self.shape, dtype)])
    }

    fn add_batch_dim(&mut self) -> bool {
        false
    }

    fn run<M: Memory>(&self, backend: impl Backend<M>, inputs: &mut [impl Holder<M>]) -> Result<Vec<Array<M>>> {
        let (operands, bias) = arrays_and_last(inputs);
        Ok(vec![self.run_on(backend, operands, bias)?])
    }
}
