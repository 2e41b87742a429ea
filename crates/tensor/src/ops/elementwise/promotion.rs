//! Broadcasting and dtype promotion: the checks in front of every element-wise primitive.

use tapegrad_core::broadcast;
use tapegrad_core::ops::elementwise::{Op, Rule};
use tapegrad_core::{Layout, Sizes};

use crate::autocast::Policy;
use crate::call::{apply, apply_in_place};
use crate::lost_write::writing;
use crate::primitive::{Inputs, Primitive, list};
use crate::{DType, Result, Tensor, autocast, bail, ensure};

/// The dtype of a result computed from `operands`, as in `torch.result_type`: a zero-dim tensor counts only if it
/// is a higher kind of number than the others, and a scalar argument only if it is higher than those.
pub fn result_type(operands: &[Tensor]) -> DType {
    if let [first, others @ ..] = operands
        && !first.is_number()
        && others.iter().all(|other| other.dtype() == first.dtype() && !other.is_number())
    {
        return first.dtype();
    }
    let mut tiers = [None::<DType>; 3];
    for operand in operands {
        let (tier, dtype) = match operand.dtype() {
            DType::F64 if operand.is_number() => (2, DType::F32),
            DType::Complex128 if operand.is_number() => (2, DType::Complex64),
            dtype => (usize::from(operand.is_number()) + usize::from(operand.dim() == 0), dtype),
        };
        tiers[tier] = Some(tiers[tier].map_or(dtype, |known| known.promote(dtype)));
    }
    let yield_to = |weak: DType, strong: DType| match () {
        _ if weak.can_cast(strong) => strong,
        _ if weak.is_complex() && strong.is_floating_point() => strong.to_complex(),
        _ => weak,
    };
    tiers.into_iter().rev().flatten().reduce(yield_to).unwrap_or(DType::F32)
}

/// `dtype`, or f32 in place of an integer or boolean type.
pub(crate) fn inexact(dtype: DType) -> DType {
    if dtype.is_inexact() { dtype } else { DType::F32 }
}

/// The distance from 1 to the next number of an inexact dtype.
pub fn epsilon(dtype: DType) -> f64 {
    match dtype.to_real() {
        DType::F16 => half::f16::EPSILON.into(),
        DType::BF16 => half::bf16::EPSILON.into(),
        DType::F64 => f64::EPSILON,
        _ => f32::EPSILON.into(),
    }
}

impl Tensor {
    /// In f32 if it is f16 or bf16, so that a formula of several steps rounds only once.
    #[doc(hidden)]
    #[track_caller]
    pub fn widened(&self) -> Result<Tensor> {
        if matches!(self.dtype(), DType::F16 | DType::BF16) { self.to(DType::F32) } else { Ok(self.clone()) }
    }

    /// This tensor, unless it is not of the real floats that `op` needs.
    #[track_caller]
    pub(crate) fn floating(&self, op: &'static str) -> Result<&Tensor> {
        ensure!(self.is_floating_point(), DType, op, "it is not defined for {}", self.dtype());
        Ok(self)
    }
}

/// The shape that `shapes` broadcast to.
#[track_caller]
pub(crate) fn broadcast_shape<'a>(
    op: &'static str,
    shapes: impl Iterator<Item = &'a [usize]> + Clone,
) -> Result<Sizes> {
    let Some(shape) = broadcast(shapes.clone()) else {
        let shapes: Vec<String> = shapes.map(|shape| format!("{shape:?}")).collect();
        bail!(Shape, op, "the shapes {} do not broadcast", shapes.join(" and "));
    };
    ensure!(Layout::count(&shape).is_ok(), Shape, op, "the number of elements of shape {shape:?} overflows");
    Ok(shape)
}

/// Applies an element-wise op, promoting and broadcasting its operands. It reuses the first one's buffer if it can.
#[track_caller]
pub fn elementwise<const N: usize>(op: Op, mut operands: [Tensor; N]) -> Result<Tensor> {
    map(op, &mut operands)
}

#[track_caller]
fn map(op: Op, operands: &mut [Tensor]) -> Result<Tensor> {
    let _scope = autocast::convert(Policy::of(op), operands)?;
    if let Some(dtype) = common_float_dtype(op, operands) {
        return apply(op.name(), Primitive::Elementwise { op, dtype }, operands);
    }
    let (dtype, _) = check(op, operands)?;
    if needs_single_precision(op, dtype, operands) {
        return map_in_single_precision(op, operands)?.to(dtype);
    }
    convert(op, dtype, operands)?;
    let numbers = operands.iter().all(Tensor::is_number);
    let result = apply(op.name(), Primitive::Elementwise { op, dtype }, operands)?;
    Ok(if numbers { result.into_number() } else { result })
}

/// Applies an element-wise op to `target` and `others`, keeping the target's shape and dtype.
#[track_caller]
pub(crate) fn elementwise_in_place(op: Op, target: &mut Tensor, others: &[Tensor]) -> Result<()> {
    writing!(op.name(), target, update(op, target, others))
}

#[track_caller]
fn update(op: Op, target: &mut Tensor, others: &[Tensor]) -> Result<()> {
    let mut operands: Inputs = list([&*target].into_iter().chain(others).cloned());
    let (dtype, shape) = check(op, &operands)?;
    let fits_target = *shape == *target.shape() && [dtype, op.output(dtype)] == [target.dtype(); 2];
    if !fits_target || needs_single_precision(op, dtype, &operands) {
        return target.store(op.name(), map(op, &mut operands)?);
    }
    convert(op, dtype, &mut operands)?;
    drop(operands.remove(0));
    apply_in_place(op.name(), Primitive::Elementwise { op, dtype }, target, operands)
}

/// The dtype of the usual case, in which there is nothing to promote, broadcast or move: floats that are all alike but
/// for real scalar arguments after the first.
#[inline]
fn common_float_dtype(op: Op, operands: &[Tensor]) -> Option<DType> {
    let first = &operands[0];
    let dtype = operands[0].dtype();
    let is_alike = |x: &Tensor| match x.is_number() {
        true => !x.is_complex(),
        false => x.dtype() == dtype && x.is_same_size(first) && x.device() == first.device(),
    };
    let is_plain = matches!(dtype, DType::F32 | DType::F64) && !first.is_number() && op.rule() != Rule::Select;
    (is_plain && op.accepts(dtype) && operands[1..].iter().all(is_alike)).then_some(dtype)
}

/// The dtype that the op is computed in, and the shape of its result.
#[track_caller]
fn check(op: Op, operands: &[Tensor]) -> Result<(DType, Sizes)> {
    let (conditions, values) = operands.split_at(usize::from(op.rule() == Rule::Select));
    if let Some(condition) = conditions.iter().find(|condition| condition.dtype() != DType::Bool) {
        bail!(DType, op.name(), "the condition must be bool, but is {}", condition.dtype());
    }
    let mut dtype = result_type(values);
    if op.rule() == Rule::Float {
        dtype = inexact(dtype);
    }
    // Arithmetic among scalar arguments gives another, so that a composite loses no precision on them.
    if dtype.is_inexact() && operands.iter().all(Tensor::is_number) {
        dtype = dtype.promote(DType::F64);
    }
    ensure!(op.accepts(dtype), DType, op.name(), "it is not defined for {dtype}");
    Ok((dtype, broadcast_shape(op.name(), operands.iter().map(Tensor::shape))?))
}

/// Whether `operand` is a zero-dim tensor that must not be rounded to the f16 or bf16 of the result: a count of 70,000
/// is infinite in f16, though a sum divided by it is not. To be compared with such values, it is rounded as they were.
fn stays_unrounded(op: Op, dtype: DType, operand: &Tensor) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
        && !matches!(op.rule(), Rule::Test | Rule::Select)
        && operand.dim() == 0
        && operand.dtype() != dtype
}

/// Whether an operand that [stays unrounded](stays_unrounded) is traced, so that it cannot be passed as a number. Its
/// gradient is a sum over the whole result, which needs the range of f32 too.
fn needs_single_precision(op: Op, dtype: DType, operands: &[Tensor]) -> bool {
    operands.iter().any(|operand| operand.trace.is_some() && stays_unrounded(op, dtype, operand))
}

#[track_caller]
fn map_in_single_precision(op: Op, operands: &[Tensor]) -> Result<Tensor> {
    let mut widened = Inputs::new();
    for operand in operands {
        widened.push(if operand.is_number() { operand.clone() } else { operand.to(DType::F32)? });
    }
    convert(op, DType::F32, &mut widened)?;
    apply(op.name(), Primitive::Elementwise { op, dtype: DType::F32 }, widened)
}

/// Brings the operands to the `dtype` that the op is computed in, but for the numbers that kernels read as they are.
#[track_caller]
fn convert(op: Op, dtype: DType, operands: &mut [Tensor]) -> Result<()> {
    // Kernels read a scalar at their own precision, so `half * 1e-6` is not rounded twice. But to be compared with
    // f16 or bf16 values, it must be rounded as they were.
    let round_numbers = op.rule() == Rule::Test && matches!(dtype, DType::F16 | DType::BF16);
    // As in PyTorch, an integer wraps to the dtype: to a u8, -1 is 255. A bound or an exponent is taken as it is.
    let wrap_numbers = dtype.is_integer() && !matches!(op, Op::ClampMin | Op::ClampMax | Op::Pow);
    // A back end takes a zero-dim operand from the host as it is, but a gradient must find its way back there.
    if let Some(device) = operands.iter().map(Tensor::device).find(|device| !device.is_cpu()) {
        for operand in operands.iter_mut().filter(|x| x.dim() == 0 && x.trace.is_some() && x.device().is_cpu()) {
            *operand = operand.to(&device)?;
        }
    }
    let selects = op.rule() == Rule::Select;
    for operand in operands[usize::from(selects)..].iter_mut().filter(|operand| operand.dtype() != dtype) {
        if !operand.is_number() {
            let is_unrounded = stays_unrounded(op, dtype, operand);
            *operand = if is_unrounded { operand.to(DType::F64)?.into_number() } else { operand.to(dtype)? };
        } else if round_numbers || wrap_numbers {
            if selects {
                operand.require_fits(op.name(), dtype)?;
            }
            *operand = operand.to(dtype)?;
        }
    }
    Ok(())
}
