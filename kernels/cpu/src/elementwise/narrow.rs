//! The cheapest ops on narrow dtypes, which cost less than the passes that would widen and narrow them.

use bytemuck::{cast_slice, cast_slice_mut};
use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

use super::operand::{is_single, single_bytes};
use super::{Op, Scalar};
use crate::simd::{dispatch, halves};
use crate::threads::{self, GRAIN};
use crate::{Array, DType, Element};

/// These loops are bound by memory, so a task is measured in bytes.
const BYTES_PER_TASK: usize = 8 * GRAIN;
/// How many bytes of copies of a single value stand in for an operand. More would take longer to write for each call.
const REPEATED_BYTES: usize = 1024;

/// Fills the bytes of a result from those of a first and a last operand, which are at least as many.
type Loop = fn(&[u8], &[u8], &mut [u8]);

/// Fills the dense `out`, unless the op, the dtype or the layouts do not suit. The results are those of the table.
pub(super) fn run(op: Op, dtype: DType, operands: &[&Array], out: &mut Array) -> Option<()> {
    let direct = loop_for(op, dtype)?;
    let first = operands[0];
    let last = operands[operands.len() - 1];
    let is_alike = |x: &Array| x.layout.lies_like(&out.layout);
    let repeats_last = !is_alike(last);
    if [first.dtype, last.dtype] != [dtype; 2] || !is_alike(first) || (repeats_last && !is_single(last)) {
        return None;
    }
    threads::for_chunks(out.bytes_mut(), BYTES_PER_TASK, |task, out| {
        let start = task * BYTES_PER_TASK;
        if !repeats_last {
            return direct(&first.bytes()[start..], &last.bytes()[start..], out);
        }
        let mut room = [0u64; REPEATED_BYTES / size_of::<u64>()];
        let repeated = cast_slice_mut::<u64, u8>(&mut room);
        repeated.iter_mut().zip(single_bytes(last).iter().cycle()).take(out.len()).for_each(|(to, from)| *to = *from);
        for (out, first) in out.chunks_mut(REPEATED_BYTES).zip(first.bytes()[start..].chunks(REPEATED_BYTES)) {
            direct(first, repeated, out);
        }
    });
    Some(())
}

fn loop_for(op: Op, dtype: DType) -> Option<Loop> {
    macro_rules! each {
        ($function:expr) => {
            Some(|a, b, out| zip(cast_slice(a), cast_slice(b), cast_slice_mut(out), $function))
        };
    }
    macro_rules! each_half {
        ($operator:tt) => {
            match dtype {
                DType::BF16 => each!(|a: bf16, b: bf16| (a.cast::<f32>() $operator b.cast::<f32>()).cast()),
                _ => Some(|a, b, out| {
                    halves::zip_f16(cast_slice(a), cast_slice(b), cast_slice_mut::<u8, f16>(out), |a, b| a $operator b)
                }),
            }
        };
    }
    match (dtype, op) {
        // Each bit of the result depends only on that bit of the operands, so bytes serve for elements of any size.
        (_, Op::BitAnd) => each!(|a: u8, b| a & b),
        (_, Op::BitOr) => each!(|a: u8, b| a | b),
        (_, Op::BitXor) => each!(|a: u8, b| a ^ b),
        (DType::I32, Op::Add) => each!(i32::wrapping_add),
        (DType::I32, Op::Sub) => each!(i32::wrapping_sub),
        (DType::I32, Op::Mul) => each!(i32::wrapping_mul),
        (DType::F16 | DType::BF16, Op::Add) => each_half!(+),
        (DType::F16 | DType::BF16, Op::Mul) => each_half!(*),
        (DType::Complex64, Op::Conj) => each!(|a: Complex32, _| a.conj()),
        (DType::Complex64, Op::Add) => each!(|a: Complex32, b| a + b),
        (DType::Complex64, Op::Sub) => each!(|a: Complex32, b| a - b),
        (DType::Complex64, Op::Mul) => each!(|a: Complex32, b| a * b),
        _ => None,
    }
}

/// The function of the general loop over tiles. It is the table's, but for a product of complex64: that rounds each
/// step to single precision, as the direct loop does, so that its bits do not depend on the operands' layout.
pub(super) fn function_for<W: Scalar>(op: Op, dtype: DType) -> fn(Op, &[&[W]], &mut [W]) {
    if W::DTYPE != DType::Complex128 || (dtype, op) != (DType::Complex64, Op::Mul) {
        return W::apply;
    }
    |_, operands, out| {
        let multiply = |a: Complex64, b: Complex64| (a.cast::<Complex32>() * b.cast::<Complex32>()).cast();
        zip(cast_slice(operands[0]), cast_slice(operands[1]), cast_slice_mut(out), multiply);
    }
}

fn zip<T: Element>(a: &[T], b: &[T], out: &mut [T], function: impl Fn(T, T) -> T) {
    dispatch!(_S => out.iter_mut().zip(a.iter().zip(b)).for_each(|(out, (&a, &b))| *out = function(a, b)));
}
