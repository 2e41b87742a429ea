//! The CPU as a [`Backend`]: the kernels of the basic primitives. Each family implements its own trait.

use smallvec::SmallVec;
use tapegrad_core::ops::chain::{Chain, Head, Input};
use tapegrad_core::ops::random::{Distribution, Stream};
use tapegrad_core::ops::{elementwise, reduce};
use tapegrad_core::{Backend, Constant, DType, Operand, Result, Span};

use crate::{Array, Buffer, copy, creation, matmul, random};

/// The host's processor.
#[derive(Clone, Copy, Debug)]
pub struct Cpu;

impl Backend<Buffer> for Cpu {
    fn full(self, value: Constant, dtype: DType, shape: &[usize]) -> Result<Array> {
        creation::full(value, dtype, shape)
    }

    fn count(self, dtype: DType, shape: &[usize]) -> Result<Array> {
        creation::count(dtype, shape)
    }

    fn random(self, distribution: Distribution, stream: Stream, dtype: DType, shape: &[usize]) -> Result<Array> {
        random::fill(distribution, stream, dtype, shape)
    }

    #[inline]
    fn map(self, op: elementwise::Op, dtype: DType, operands: &[Operand<'_, Buffer>]) -> Result<Array> {
        with_arrays(operands, |operands| crate::elementwise::map(op, dtype, operands))
    }

    #[inline]
    fn update(self, op: elementwise::Op, target: &mut Array, others: &[Operand<'_, Buffer>]) -> Result<()> {
        with_arrays(others, |others| crate::elementwise::update(op, target, others))
    }

    fn chain(self, chain: &Chain, head: Option<Head<'_, Buffer>>, inputs: &[Input<'_, Buffer>]) -> Result<Vec<Array>> {
        crate::elementwise::chain(chain, head, inputs)
    }

    fn concat(self, parts: &[&Array], dim: usize) -> Result<Array> {
        copy::concat(parts, dim)
    }

    fn assign(self, target: &mut Array, spans: &[Span], source: &Array) -> Result<()> {
        copy::assign(target, spans, source)
    }

    #[inline]
    fn reduce(self, op: reduce::Op, x: &Array, dims: u64, dtype: DType) -> Result<Array> {
        crate::reduce::reduce_to(op, x, dims, dtype)
    }

    #[inline]
    fn matmul(self, factors: [&Array; 2], transposed: [bool; 2], bias: Option<&Array>) -> Result<Array> {
        matmul::matmul_transposed(factors, transposed, bias)
    }
}

/// Runs an element-wise kernel, which takes a constant as a zero-dim array like any other.
#[inline(always)]
fn with_arrays<R>(operands: &[Operand<'_, Buffer>], kernel: impl FnOnce(&[&Array]) -> Result<R>) -> Result<R> {
    let mut arrays = SmallVec::<[&Array; 3]>::new();
    for operand in operands {
        arrays.push(operand.array().expect("a value on the host is given to the CPU as an array"));
    }
    kernel(&arrays)
}
