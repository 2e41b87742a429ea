//! The cheapest ops on masks, `i32` and complex64, which cost less than the passes that would widen and narrow them.

use bytemuck::{cast_slice, cast_slice_mut};
use num_complex::{Complex32, Complex64};

use super::Op;
use crate::simd::dispatch;
use crate::threads::{self, GRAIN};
use crate::{DType, Element};

/// Fills the bytes of a result from those of a first and a last operand, which lie as it does.
pub(super) type Loop = fn(&[u8], &[u8], &mut [u8]);

/// The loop for `op` in `dtype`, if there is one. Its results are those of the table.
pub(super) fn loop_for(op: Op, dtype: DType) -> Option<Loop> {
    macro_rules! each {
        ($function:expr) => {
            Some(|a, b, out| zip(a, b, out, $function))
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
        (DType::Complex64, Op::Conj) => each!(|a: Complex32, _| a.conj()),
        (DType::Complex64, Op::Add) => each!(|a: Complex32, b| a + b),
        (DType::Complex64, Op::Sub) => each!(|a: Complex32, b| a - b),
        (DType::Complex64, Op::Mul) => each!(|a: Complex32, b| (a.cast::<Complex64>() * b.cast::<Complex64>()).cast()),
        _ => None,
    }
}

fn zip<T: Element>(a: &[u8], b: &[u8], out: &mut [u8], function: impl Fn(T, T) -> T + Sync) {
    /// These loops convert nothing and are bound by memory, so a task is measured in bytes.
    const BYTES_PER_TASK: usize = 8 * GRAIN;

    let [a, b] = [a, b].map(cast_slice::<u8, T>);
    let size = BYTES_PER_TASK / size_of::<T>();
    threads::for_chunks(cast_slice_mut::<u8, T>(out), size, |piece, out| {
        let pairs = a[piece * size..].iter().zip(&b[piece * size..]);
        dispatch!(_S => out.iter_mut().zip(pairs).for_each(|(out, (&a, &b))| *out = function(a, b)));
    });
}
