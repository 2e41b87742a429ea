//! The `match` from primitives to the kernels of a [`Backend`].

use smallvec::SmallVec;
use tapegrad_core::family::{Holder, arrays_and_last, target_and_arrays};
use tapegrad_core::ops::elementwise::Op;
use tapegrad_core::{Array, Backend, Constant, Layout, Operand, broadcasts_to};

use crate::primitive::{Outputs, Primitive, Source, any_family, bitcast, list};
use crate::storage::Stored;
use crate::{DType, Result, Scalar, Tensor};

/// Runs a primitive whose inputs are on `backend`, but for the constants of an element-wise op.
pub(super) fn run<M: Stored>(
    backend: impl Backend<M>,
    primitive: &Primitive,
    inputs: &mut [Tensor],
) -> Result<Outputs> {
    let output = match primitive {
        // Creation and conversion
        Primitive::Create { source, shape, dtype, device: _ } => match source {
            Source::Count => backend.count(*dtype, shape)?,
            Source::Random(distribution, stream) => backend.random(*distribution, *stream, *dtype, shape)?,
            Source::Fill(value) => backend.full(value.to_constant_of(*dtype)?, *dtype, shape)?,
        },
        Primitive::Cast(dtype) => only::<M>(inputs).cast(*dtype)?,
        Primitive::Bitcast(dtype) => {
            let x = only::<M>(inputs);
            Array { dtype: *dtype, ..view_or_copy(x, |layout| bitcast(layout, x.dtype.size(), dtype.size()))? }
        }
        Primitive::Copy => only::<M>(inputs).row_major_copy()?,
        Primitive::Transfer(device) => return Ok(Outputs::from_elem(device.place(inputs[0].download()?)?, 1)),

        // Element-wise ops
        Primitive::Elementwise { op, dtype } => map(backend, *op, *dtype, inputs)?,

        // Shapes
        Primitive::View(view) => view_or_copy(only(inputs), |layout| view.of(layout))?,
        Primitive::Concat { dim } => backend.concat(&inputs.iter().map(Holder::array).collect::<Vec<_>>(), *dim)?,
        Primitive::Assign(spans) => {
            let (target, [source]) = target_and_arrays(inputs);
            backend.assign(target, spans, source)?;
            target.clone()
        }

        // Reductions and products
        Primitive::Reduce { op, dims, dropped, divisor } => {
            let x = only(inputs);
            // The sum of some halves may overflow where their mean does not.
            let widens = divisor.is_some() && matches!(x.dtype, DType::F16 | DType::BF16);
            let total = backend.reduce(*op, x, *dims, if widens { DType::F32 } else { x.dtype })?;
            let result = finish_reduction(backend, total, *dropped, *divisor)?;
            if widens { result.cast(x.dtype)? } else { result }
        }
        Primitive::Matmul { transposed } => {
            let (factors, bias) = arrays_and_last(inputs);
            backend.matmul(factors, *transposed, bias)?
        }

        any_family!() => return super::families::run(primitive, inputs),

        // Ops defined elsewhere
        Primitive::Custom(op) => return super::run_custom(op.as_ref(), inputs),
    };
    Ok(Outputs::from_buf([Tensor::wrap(M::store(output))]))
}

#[inline]
pub(super) fn finish_reduction<M: Stored>(
    backend: impl Backend<M>,
    total: Array<M>,
    dropped: u64,
    divisor: Option<usize>,
) -> Result<Array<M>> {
    let mut total = total.squeeze(dropped);
    if let Some(divisor) = divisor {
        let divisor = Tensor::from(Scalar::from(divisor).to_array_of(total.dtype)?);
        backend.update(Op::Div, &mut total, &[operand(&divisor)])?;
    }
    Ok(total)
}

/// Runs an element-wise op, over its first operand if nothing else can see that.
#[inline]
fn map<M: Stored>(backend: impl Backend<M>, op: Op, dtype: DType, inputs: &mut [Tensor]) -> Result<Array<M>> {
    let (first, others) = inputs.split_first_mut().expect("an element-wise op has an operand");
    let could_hold_result = first.has_no_clone()
        && M::within(&first.value.storage).is_some()
        && [first.dtype(), op.output(dtype)] == [dtype; 2]
        && others.iter().all(|other| broadcasts_to(other.shape(), first.shape()));
    if could_hold_result && Holder::<M>::array_mut(first).is_writable() {
        let target = first.array_mut();
        backend.update(op, target, &operands(others))?;
        return Ok(target.clone());
    }
    Ok(backend.map(op, dtype, &operands(inputs))?)
}

fn view_or_copy<M: Stored>(x: &Array<M>, view: impl Fn(&Layout) -> Option<Layout>) -> Result<Array<M>> {
    if let Some(layout) = view(&x.layout) {
        return Ok(x.view(layout));
    }
    let x = x.row_major_copy()?;
    Ok(x.view(view(&x.layout).expect("a fresh row-major array has every view")))
}

impl<M: Stored> Holder<M> for Tensor {
    #[inline]
    fn array(&self) -> &Array<M> {
        M::within(&self.value.storage).expect("the inputs are on the back end's device")
    }

    /// The tensor's clones stay as they are.
    fn array_mut(&mut self) -> &mut Array<M> {
        M::within_mut(self.storage_mut()).expect("the inputs are on the back end's device")
    }
}

#[inline]
fn only<M: Stored>(inputs: &[Tensor]) -> &Array<M> {
    inputs[0].array()
}

#[inline]
pub(super) fn operand<M: Stored>(tensor: &Tensor) -> Operand<'_, M> {
    match M::within(&tensor.value.storage) {
        Some(array) => Operand::Array(array),
        None => Operand::Constant(Constant::of(Holder::<tapegrad_cpu::Buffer>::array(tensor))),
    }
}

#[inline]
fn operands<M: Stored>(tensors: &[Tensor]) -> SmallVec<[Operand<'_, M>; 3]> {
    list(tensors.iter().map(operand))
}
