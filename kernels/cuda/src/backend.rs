//! A GPU as a [`Backend`]: the kernels of the basic primitives. Each family implements its own trait.

use smallvec::SmallVec;
use tapegrad_core::ops::chain::{Chain, Head, Input};
use tapegrad_core::ops::random::{Distribution, Stream};
use tapegrad_core::ops::{elementwise, reduce};
use tapegrad_core::{Backend, Constant, DType, Operand, Result, Span};

use crate::{Array, Buffer, Context, copy, creation, matmul, random};

impl Backend<Buffer> for &'static Context {
    fn full(self, value: Constant, dtype: DType, shape: &[usize]) -> Result<Array> {
        creation::full(self, value, dtype, shape)
    }

    fn count(self, dtype: DType, shape: &[usize]) -> Result<Array> {
        creation::count(self, dtype, shape)
    }

    fn random(self, distribution: Distribution, stream: Stream, dtype: DType, shape: &[usize]) -> Result<Array> {
        random::fill(self, distribution, stream, dtype, shape)
    }

    fn map(self, op: elementwise::Op, dtype: DType, operands: &[Operand<'_, Buffer>]) -> Result<Array> {
        crate::elementwise::map(self, op, dtype, operands)
    }

    fn update(self, op: elementwise::Op, target: &mut Array, others: &[Operand<'_, Buffer>]) -> Result<()> {
        let operands: SmallVec<[_; 3]> = [Operand::Array(target)].into_iter().chain(others.iter().copied()).collect();
        crate::elementwise::map_into(op, target.dtype, &operands, target)
    }

    fn chain(self, chain: &Chain, head: Option<Head<'_, Buffer>>, inputs: &[Input<'_, Buffer>]) -> Result<Vec<Array>> {
        crate::chain::run(self, chain, head, inputs)
    }

    fn concat(self, parts: &[&Array], dim: usize) -> Result<Array> {
        copy::concat(parts, dim)
    }

    fn assign(self, target: &mut Array, spans: &[Span], source: &Array) -> Result<()> {
        copy::assign(target, spans, source)
    }

    fn reduce(self, op: reduce::Op, x: &Array, dims: u64, dtype: DType) -> Result<Array> {
        crate::reduce::reduce_to(op, x, dims, dtype)
    }

    fn matmul(self, [a, b]: [&Array; 2], transposed: [bool; 2], bias: Option<&Array>) -> Result<Array> {
        matmul::matmul(&a.transpose_if(transposed[0]), &b.transpose_if(transposed[1]), bias)
    }
}
