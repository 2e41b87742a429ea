//! Between tensors and the arrays that kernels take, for any back end.

use std::sync::Arc;

use smallvec::SmallVec;
use tapegrad_cpu::elementwise::{Op, broadcasts_to};
use tapegrad_cpu::{self as kernels, Array, Layout, Sizes};

use crate::seam::{Outputs, list};
use crate::tensor::Storage;
use crate::{DType, Result, Tensor};

/// The memory of one back end.
pub(super) trait Memory: Sized {
    fn within(storage: &Storage) -> Option<&Array<Self>>;
    fn within_mut(storage: &mut Storage) -> Option<&mut Array<Self>>;
    fn store(array: Array<Self>) -> Storage;
    fn row_major_copy(x: &Array<Self>) -> kernels::Result<Array<Self>>;
}

macro_rules! memory {
    ($variant:ident, $kernels:ident) => {
        impl Memory for $kernels::Buffer {
            #[inline]
            fn within(storage: &Storage) -> Option<&Array<Self>> {
                if let Storage::$variant(array) = storage { Some(array) } else { None }
            }

            #[inline]
            fn within_mut(storage: &mut Storage) -> Option<&mut Array<Self>> {
                if let Storage::$variant(array) = storage { Some(array) } else { None }
            }

            #[inline]
            fn store(array: Array<Self>) -> Storage {
                Storage::$variant(array)
            }

            fn row_major_copy(x: &Array<Self>) -> kernels::Result<Array<Self>> {
                $kernels::copy::copy(x, x.dtype, &(0..x.layout.rank()).collect::<Sizes>())
            }
        }
    };
}

memory!(Cpu, tapegrad_cpu);
#[cfg(feature = "cuda")]
memory!(Cuda, tapegrad_cuda);

pub(super) fn array<B: Memory>(tensor: &Tensor) -> &Array<B> {
    B::within(&tensor.value.storage).expect("the inputs are on the back end's device")
}

/// Leaves the tensor's clones as they are. The buffer may still be shared with them.
pub(super) fn array_mut<B: Memory>(tensor: &mut Tensor) -> &mut Array<B> {
    B::within_mut(&mut Arc::make_mut(&mut tensor.value).storage).expect("the inputs are on the back end's device")
}

#[inline]
pub(super) fn arrays<B: Memory>(tensors: &[Tensor]) -> SmallVec<[&Array<B>; 4]> {
    list(tensors.iter().map(array))
}

#[inline]
pub(super) fn outputs<B: Memory>(arrays: impl IntoIterator<Item = Array<B>>) -> Outputs {
    list(arrays.into_iter().map(|array| Tensor::wrap(B::store(array))))
}

/// Runs a kernel that changes the first input, and returns that.
pub(super) fn modify<B: Memory>(
    inputs: &mut [Tensor],
    kernel: impl FnOnce(&mut Array<B>, &[&Array<B>]) -> kernels::Result<()>,
) -> Result<Array<B>> {
    let (target, others) = inputs.split_at_mut(1);
    let target = array_mut(&mut target[0]);
    kernel(target, &arrays(others))?;
    Ok(target.clone())
}

pub(super) fn view_or_copy<B: Memory>(x: &Array<B>, view: impl Fn(&Layout) -> Option<Layout>) -> Result<Array<B>> {
    if let Some(layout) = view(&x.layout) {
        return Ok(x.view(layout));
    }
    let x = B::row_major_copy(x)?;
    Ok(x.view(view(&x.layout).expect("a fresh row-major array has every view")))
}

/// Whether the first operand has no clone, and has the shape and dtype of the result.
#[inline]
pub(super) fn result_fits_first(op: Op, dtype: DType, inputs: &[Tensor]) -> bool {
    let first = &inputs[0];
    Arc::strong_count(&first.value) == 1
        && [first.dtype(), op.output(dtype)] == [dtype; 2]
        && inputs[1..].iter().all(|other| broadcasts_to(other.shape(), first.shape()))
}
