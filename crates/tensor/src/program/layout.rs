//! Which primitives can be put off, and the layouts of their results.
//!
//! The order of a later sum follows from its operand's layout, and so do its last bits. So a deferred tensor must have
//! the very layout that the kernel will give. A primitive has a rule here only if a plan can fuse it, and if it cannot
//! fail but for want of memory.

use smallvec::SmallVec;
use tapegrad_core::ops::conv::ConvPart;
use tapegrad_core::{DType, Layout, Signature, Sizes};

use crate::primitive::{NormOp, Primitive};
use crate::{Device, Tensor};

/// The part that a primitive can take in a chain.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    /// A product, a convolution or a norm, whose result the steps go on from.
    Head,
    /// An element-wise op or a cast, which computes in this dtype.
    Step(DType),
    /// A reduction.
    Tail,
}

/// The type that arithmetic on a real floating-point dtype is done in.
pub(super) fn wide(dtype: DType) -> DType {
    dtype.promote(DType::F32)
}

impl Role {
    /// `first` is the dtype of the first operand. Only the CPU's layouts of heads and tails are known beforehand.
    pub(super) fn of(primitive: &Primitive, first: DType, device: &Device) -> Option<Self> {
        let is_wide = matches!(first, DType::F32 | DType::F64);
        match *primitive {
            Primitive::Elementwise { dtype, .. } if dtype.is_floating_point() => Some(Self::Step(wide(dtype))),
            Primitive::Cast(to) if to.is_floating_point() && to != first && !first.is_complex() => {
                // Going through the wide type must not round twice.
                let is_exact_in_f32 = matches!(first, DType::Bool | DType::F16 | DType::BF16 | DType::F32);
                (to == wide(to) || is_exact_in_f32).then_some(Self::Step(wide(to)))
            }
            _ if !device.is_cpu() || !is_wide => None,
            Primitive::Matmul { .. } | Primitive::Norm(NormOp::Forward(_)) => Some(Self::Head),
            Primitive::Conv(ref conv) if conv.result != ConvPart::Weight => Some(Self::Head),
            Primitive::Reduce { .. } => Some(Self::Tail),
            _ => None,
        }
    }
}

/// The dtype and the layout of each result of a primitive that has a [`Role`], given the answer of its shape rule.
pub(super) fn results(
    primitive: &Primitive,
    inputs: &[Tensor],
    outputs: &[Signature],
) -> SmallVec<[(DType, Layout); 1]> {
    let shape = &outputs[0].shape;
    let x = inputs[0].layout();
    let first = match *primitive {
        Primitive::Elementwise { .. } => Layout::of_map(shape, inputs.iter().map(Tensor::layout)),
        Primitive::Cast(_) => Layout::ordered(shape, &x.order()),
        Primitive::Conv(_) => Layout::channels_last(shape),
        Primitive::Norm(_) => {
            let order = tapegrad_cpu::norm::order(x);
            if x.is_ordered(&order) { Layout { offset: 0, ..x.clone() } } else { Layout::ordered(shape, &order) }
        }
        Primitive::Reduce { dims, dropped, .. } => {
            let has = |mask: u64, dim: usize| dim < 64 && mask >> dim & 1 == 1;
            let kept: Sizes = (0..x.rank()).map(|dim| if has(dims, dim) { 1 } else { x.shape[dim] }).collect();
            let remaining: Sizes = (0..x.rank()).filter(|&dim| !has(dropped, dim)).collect();
            Layout::ordered(&kept, &x.order()).permute(&remaining)
        }
        _ => Layout::contiguous(shape),
    };
    let others = outputs[1..].iter().map(|output| (output.dtype, Layout::contiguous(&output.shape)));
    [(outputs[0].dtype, first)].into_iter().chain(others).collect()
}
