//! A GPU as a [`Backend`]: the kernel behind each primitive.

use std::ops::Range;

use smallvec::SmallVec;
use tapegrad_core::ops::adam::Update;
use tapegrad_core::ops::attention::Attention;
use tapegrad_core::ops::chain::{Chain, Head, Input};
use tapegrad_core::ops::conv::{Conv, ConvPart};
use tapegrad_core::ops::fft::Transform;
use tapegrad_core::ops::linalg::Linalg;
use tapegrad_core::ops::norm::Norm;
use tapegrad_core::ops::pool::Windows;
use tapegrad_core::ops::quantized::{Product, QFormat};
use tapegrad_core::ops::random::{Distribution, Stream};
use tapegrad_core::ops::resample::Axis;
use tapegrad_core::ops::rnn::Cell;
use tapegrad_core::ops::triangular::Triangle;
use tapegrad_core::ops::{elementwise, reduce, scan};
use tapegrad_core::{Backend, Constant, DType, Operand, Result, Span};
use tapegrad_cpu::Cpu;

use crate::{
    Array, Buffer, Context, OnDevice, adam, attention, conv, copy, creation, fft, gather, linalg, matmul, norm, pool,
    quantized, random, resample, rnn, softmax, sort, sparse, triangular, unfold,
};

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

    fn scan(self, op: scan::Op, x: &Array, dim: usize) -> Result<Array> {
        crate::scan::scan(op, x, dim)
    }

    fn recurrence(self, factors: &Array, terms: &Array, dim: usize, reverse: bool) -> Result<Array> {
        crate::scan::recurrence(factors, terms, dim, reverse)
    }

    fn arg_extreme(self, x: &Array, dim: usize, largest: bool) -> Result<Array> {
        sort::arg_extreme(x, dim, largest)
    }

    fn argsort(self, x: &Array, dim: usize, descending: bool, ranks: Range<usize>) -> Result<Array> {
        sort::argsort(x, dim, descending, ranks)
    }

    fn searchsorted(self, sorted: &Array, values: &Array, right: bool) -> Result<Array> {
        sort::searchsorted(sorted, values, right)
    }

    fn nonzero(self, x: &Array) -> Result<Array> {
        sort::nonzero(x)
    }

    fn gather(self, x: &Array, dim: usize, index: &Array) -> Result<Array> {
        gather::gather(x, dim, index)
    }

    fn scatter(
        self,
        target: &mut Array,
        dim: usize,
        index: &Array,
        source: &Array,
        op: Option<reduce::Op>,
    ) -> Result<()> {
        gather::scatter(target, dim, index, source, op)
    }

    fn matmul(self, [a, b]: [&Array; 2], transposed: [bool; 2], bias: Option<&Array>) -> Result<Array> {
        matmul::matmul(&a.transpose_if(transposed[0]), &b.transpose_if(transposed[1]), bias)
    }

    fn conv(self, conv: &Conv, [first, second]: [&Array; 2], bias: Option<&Array>) -> Result<Array> {
        let Conv { result, shape, order, geometry } = conv;
        match result {
            ConvPart::Input => conv::conv_transpose(first, second, bias, geometry, shape),
            ConvPart::Weight => conv::conv_weight(first, second, geometry, shape, order),
            ConvPart::Output => conv::conv(first, second, bias, geometry, shape),
        }
    }

    fn triangular_solve(self, a: &Array, b: &Array, triangle: Triangle) -> Result<Array> {
        triangular::triangular_solve(a, b, triangle)
    }

    fn resample(self, x: &Array, axes: &[Axis]) -> Result<Array> {
        resample::resample(x, axes)
    }

    fn max_pool(self, x: &Array, windows: &[Windows], outputs: &[usize]) -> Result<[Array; 2]> {
        pool::max_pool(x, windows, outputs).map(Into::into)
    }

    fn max_pool_backward(self, grad: &Array, indices: &Array, windows: &[Windows], inputs: &[usize]) -> Result<Array> {
        pool::max_pool_backward(grad, indices, windows, inputs)
    }

    fn unfold_backward(self, windows: &Array, dim: usize, len: usize, step: usize) -> Result<Array> {
        unfold::unfold_backward(windows, dim, len, step)
    }

    fn softmax(self, x: &Array, dim: usize, log: bool) -> Result<Array> {
        softmax::softmax(x, dim, log)
    }

    fn softmax_backward(self, grad: &Array, output: &Array, dim: usize, log: bool) -> Result<Array> {
        softmax::softmax_backward(grad, output, dim, log)
    }

    fn cross_entropy(self, logits: &Array, targets: &Array) -> Result<[Array; 2]> {
        softmax::cross_entropy(logits, targets)
    }

    fn cross_entropy_backward(
        self,
        grad: &Array,
        statistics: &Array,
        logits: &Array,
        targets: &Array,
    ) -> Result<Array> {
        softmax::cross_entropy_backward(grad, statistics, logits, targets)
    }

    fn norm(self, norm: &Norm, x: &Array, weight: Option<&Array>, bias: Option<&Array>) -> Result<[Array; 3]> {
        norm::forward(norm, x, weight, bias)
    }

    fn norm_backward(
        self,
        norm: &Norm,
        grad: &Array,
        x: &Array,
        weight: Option<&Array>,
        statistics: [&Array; 2],
    ) -> Result<[Array; 3]> {
        norm::backward(norm, grad, x, weight, statistics)
    }

    fn attention(self, attention: &Attention, inputs: [&Array; 3], mask: Option<&Array>) -> Result<[Array; 2]> {
        attention::forward(attention, inputs, mask)
    }

    fn attention_backward(
        self,
        attention: &Attention,
        grad: &Array,
        inputs: [&Array; 3],
        mask: Option<&Array>,
        outputs: [&Array; 2],
    ) -> Result<[Array; 3]> {
        attention::backward(attention, grad, inputs, mask, outputs)
    }

    fn rnn(self, cell: Cell, gates: &mut Array, h0: &Array, c0: &Array, weight: &Array) -> Result<[Array; 2]> {
        rnn::rnn(cell, gates, h0, c0, weight)
    }

    fn rnn_backward(
        self,
        cell: Cell,
        state_grads: [Option<&Array>; 2],
        gates: &Array,
        cells: &Array,
        c0: &Array,
        weight: &Array,
    ) -> Result<[Array; 2]> {
        rnn::rnn_backward(cell, state_grads, gates, cells, c0, weight)
    }

    fn adam(self, updates: &mut [Update<'_, Array>], condition: Option<&Array>) -> Result<()> {
        adam::adam(updates, condition)
    }

    /// These are the only primitives that may run on the host: those that cuSOLVER lacks, or declines.
    fn decompose(self, op: Linalg, a: &Array) -> Result<Vec<Array>> {
        let factors = match op {
            Linalg::Cholesky => linalg::cholesky(a)?.map(Vec::from),
            Linalg::Lu { pivot, invertible: _ } => linalg::lu(a, pivot)?.map(Vec::from),
            Linalg::Permutation { rows } => Some(vec![linalg::permutation(a, rows)?]),
            Linalg::Geqrf => linalg::geqrf(a)?.map(Vec::from),
            Linalg::Qr { complete } => linalg::qr(a, complete)?.map(Vec::from),
            Linalg::Svd { columns } => linalg::svd(a, columns)?.map(Vec::from),
            Linalg::Eigh { vectors } => linalg::eigh(a, vectors)?.map(Vec::from),
            Linalg::PivotedCholesky { .. } | Linalg::Eig { .. } => None,
        };
        match factors {
            Some(factors) => Ok(factors),
            None => Cpu.decompose(op, &a.download()?)?.iter().map(|factor| self.upload(factor)).collect(),
        }
    }

    fn fft(self, x: &Array, transform: Transform, len: usize, scale: f64) -> Result<Array> {
        fft::fft(x, transform, len, scale)
    }

    fn sparse_product(
        self,
        [rows, columns]: [&Array; 2],
        values: &Array,
        dense: &Array,
        height: usize,
    ) -> Result<Array> {
        sparse::product(rows, columns, values, dense, height)
    }

    fn sampled_product(self, [rows, columns]: [&Array; 2], a: &Array, b: &Array) -> Result<Array> {
        sparse::sampled_product(rows, columns, a, b)
    }

    fn dequantize(self, blocks: &Array, format: QFormat) -> Result<Array> {
        quantized::dequantize(blocks, format)
    }

    fn quantized_matmul(self, x: &Array, blocks: &Array, product: Product) -> Result<Array> {
        quantized::matmul(x, blocks, product)
    }
}
