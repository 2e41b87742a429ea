//! Tensors that hold no elements, and get them from a function whenever they are read.
//!
//! A view or a conversion of such a tensor is one too. So whatever keeps a sharded weight, as the tape does, keeps no
//! memory.

use std::sync::Arc;

use tapegrad_core::{Array, DType, Layout};

use crate::modes::eagerly;
use crate::primitive::{Outputs, Primitive};
use crate::storage::Storage;
use crate::{Device, Result, Tensor};

/// What stands in for the memory of a tensor and of its views.
pub(crate) struct Supply {
    pub(crate) device: Device,
    /// It gives the elements, in row-major order.
    fetch: Box<dyn Fn() -> Result<Tensor> + Send + Sync>,
}

/// A tensor whose values `fetch` gives for each read. That must have this shape, dtype and device, and no trace.
pub fn supplied(
    shape: &[usize],
    dtype: DType,
    device: Device,
    fetch: impl Fn() -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Tensor> {
    let len = Layout::count(shape)?;
    let checked = move || fetch().inspect(|values| assert_eq!((values.numel(), values.dtype()), (len, dtype)));
    let supply = Supply { device, fetch: Box::new(checked) };
    Ok(Tensor::wrap(Storage::Supplied(Array { buffer: Arc::new(supply), dtype, layout: Layout::contiguous(shape) })))
}

/// The elements of a supplied array.
pub(crate) fn fetch(array: &Array<Supply>) -> Result<Storage> {
    let mut whole = eagerly(|| (array.buffer.fetch)()?.contiguous())?;
    whole.settle()?;
    Ok(whole.value.storage.viewed(&array.layout))
}

/// The result of a view or a conversion of a supplied tensor, without reading it.
pub(crate) fn pass_on(primitive: &Primitive, inputs: &[Tensor]) -> Result<Option<Outputs>> {
    let [input] = inputs else { return Ok(None) };
    let Storage::Supplied(array) = &input.value.storage else { return Ok(None) };
    let result = match *primitive {
        Primitive::View(ref view) => {
            primitive.shape_rule(inputs)?;
            view.of(&array.layout).map(|layout| Array { layout, ..array.clone() })
        }
        Primitive::Cast(dtype) => {
            let source = Arc::clone(&array.buffer);
            let supply = Supply { device: source.device.clone(), fetch: Box::new(move || (source.fetch)()?.to(dtype)) };
            Some(Array { buffer: Arc::new(supply), dtype, layout: array.layout.clone() })
        }
        _ => None,
    };
    Ok(result.map(|array| Outputs::from_elem(Tensor::wrap(Storage::Supplied(array)), 1)))
}
