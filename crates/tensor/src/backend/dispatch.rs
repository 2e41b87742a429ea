//! The `match` from primitives to the kernels of a [`Backend`].

use smallvec::SmallVec;
use tapegrad_core::ops::adam::Update;
use tapegrad_core::ops::elementwise::Op;
use tapegrad_core::{Array, Backend, Constant, Layout, Operand, broadcasts_to};

use crate::primitive::{AdamStep, Outputs, Primitive, Source, bitcast, list, named};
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
        Primitive::Concat { dim } => backend.concat(&inputs.iter().map(array).collect::<Vec<_>>(), *dim)?,
        Primitive::Assign(spans) => {
            let (target, [source]) = target_and_arrays(inputs);
            backend.assign(target, spans, source)?;
            target.clone()
        }

        // Reductions and scans
        Primitive::Reduce { op, dims, dropped, divisor } => {
            let x = only(inputs);
            // The sum of some halves may overflow where their mean does not.
            let widens = divisor.is_some() && matches!(x.dtype, DType::F16 | DType::BF16);
            let total = backend.reduce(*op, x, *dims, if widens { DType::F32 } else { x.dtype })?;
            let result = finish_reduction(backend, total, *dropped, *divisor)?;
            if widens { result.cast(x.dtype)? } else { result }
        }
        Primitive::Scan { op, dim } => backend.scan(*op, only(inputs), *dim)?,
        Primitive::Recurrence { dim, reverse } => {
            let [factors, terms] = arrays(inputs);
            backend.recurrence(factors, terms, *dim, *reverse)?
        }

        // Sorting, searching and indexing
        Primitive::Nonzero => backend.nonzero(only(inputs))?,
        Primitive::Gather { dim, sparse: _ } => {
            let [x, index] = arrays(inputs);
            backend.gather(x, *dim, index)?
        }
        Primitive::Scatter { dim, op } => {
            let (target, [index, source]) = target_and_arrays(inputs);
            backend.scatter(target, *dim, index, source, *op)?;
            target.clone()
        }

        // Products and convolution
        Primitive::Matmul { transposed } => {
            let (factors, bias) = arrays_and_last(inputs);
            backend.matmul(factors, *transposed, bias)?
        }
        Primitive::TriangularSolve(triangle) => {
            let [a, b] = arrays(inputs);
            backend.triangular_solve(a, b, *triangle)?
        }

        // Resampling and pooling
        Primitive::Resample(axes) => backend.resample(only(inputs), axes)?,

        // Fused ops
        // No kernel takes the gradient of the activated gates.
        Primitive::RnnBackward { given: [_, _, true], .. } => {
            return primitive.composite(inputs).expect("a fused primitive has a composite form");
        }

        // The large kernels that many programs never need
        super::families::members!() => return super::families::run(primitive, inputs),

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
    if could_hold_result && array_mut::<M>(first).is_writable() {
        let target = array_mut(first);
        backend.update(op, target, &operands(others))?;
        return Ok(target.clone());
    }
    Ok(backend.map(op, dtype, &operands(inputs))?)
}

pub(super) fn update_with_adam<M: Stored>(
    backend: impl Backend<M>,
    steps: &[AdamStep],
    inputs: &mut [Tensor],
) -> Result<()> {
    let (grads, rest) = inputs.split_at_mut(steps.len());
    let (states, condition) = rest.split_at_mut(steps.iter().map(|step| step.state_len).sum());
    let mut arrays = states.iter_mut().map(array_mut);
    let updates = steps.iter().zip(&*grads).map(|(step, grad)| Update {
        state: list(arrays.by_ref().take(step.state_len)),
        grad: array(grad),
        coefficients: step.coefficients,
    });
    Ok(backend.adam(&mut updates.collect::<Vec<_>>(), condition.first().map(array))?)
}

fn view_or_copy<M: Stored>(x: &Array<M>, view: impl Fn(&Layout) -> Option<Layout>) -> Result<Array<M>> {
    if let Some(layout) = view(&x.layout) {
        return Ok(x.view(layout));
    }
    let x = x.row_major_copy()?;
    Ok(x.view(view(&x.layout).expect("a fresh row-major array has every view")))
}

#[inline]
pub(super) fn array<M: Stored>(tensor: &Tensor) -> &Array<M> {
    M::within(&tensor.value.storage).expect("the inputs are on the back end's device")
}

/// The tensor's clones stay as they are, though the buffer may still be shared with them.
pub(super) fn array_mut<M: Stored>(tensor: &mut Tensor) -> &mut Array<M> {
    M::within_mut(tensor.storage_mut()).expect("the inputs are on the back end's device")
}

#[inline]
pub(super) fn only<M: Stored>(inputs: &[Tensor]) -> &Array<M> {
    array(&inputs[0])
}

#[inline]
pub(super) fn arrays<M: Stored, const N: usize>(inputs: &[Tensor]) -> [&Array<M>; N] {
    arrays_and_last(inputs).0
}

/// The arrays of `N` inputs, and of one more that may be left out.
#[inline]
pub(super) fn arrays_and_last<M: Stored, const N: usize>(inputs: &[Tensor]) -> ([&Array<M>; N], Option<&Array<M>>) {
    let (required, optional) = named(inputs);
    (required.each_ref().map(array), optional.first().map(array))
}

/// The first input for a kernel to change, and the `N` others.
pub(super) fn target_and_arrays<M: Stored, const N: usize>(inputs: &mut [Tensor]) -> (&mut Array<M>, [&Array<M>; N]) {
    let (target, others) = inputs.split_at_mut(1);
    (array_mut(&mut target[0]), arrays(others))
}

#[inline]
pub(super) fn operand<M: Stored>(tensor: &Tensor) -> Operand<'_, M> {
    match M::within(&tensor.value.storage) {
        Some(array) => Operand::Array(array),
        None => Operand::Constant(Constant::of(array::<tapegrad_cpu::Buffer>(tensor))),
    }
}

#[inline]
fn operands<M: Stored>(tensors: &[Tensor]) -> SmallVec<[Operand<'_, M>; 3]> {
    list(tensors.iter().map(operand))
}

#[inline]
pub(super) fn outputs<M: Stored>(arrays: impl IntoIterator<Item = Array<M>>) -> Outputs {
    list(arrays.into_iter().map(|array| Tensor::wrap(M::store(array))))
}
