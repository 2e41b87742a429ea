//! The CPU as a [`Backend`]: the kernel behind each primitive.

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

use crate::{
    Array, Buffer, adam, attention, conv, copy, creation, cross_entropy, gather, linalg, matmul, norm, pool, quantized,
    random, resample, rnn, softmax, sort, sparse, triangular, unfold,
};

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

    #[inline]
    fn matmul(self, factors: [&Array; 2], transposed: [bool; 2], bias: Option<&Array>) -> Result<Array> {
        matmul::matmul_transposed(factors, transposed, bias)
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

    fn max_pool_backward(self, grad: &Array, indices: &Array, _: &[Windows], inputs: &[usize]) -> Result<Array> {
        pool::max_pool_backward(grad, indices, inputs)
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
        cross_entropy::cross_entropy(logits, targets)
    }

    fn cross_entropy_backward(
        self,
        grad: &Array,
        statistics: &Array,
        logits: &Array,
        targets: &Array,
    ) -> Result<Array> {
        cross_entropy::cross_entropy_backward(grad, statistics, logits, targets)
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

    fn attention_backward_with_mask(
        self,
        attention: &Attention,
        grad: &Array,
        inputs: [&Array; 3],
        mask: &Array,
        outputs: [&Array; 2],
    ) -> Option<Result<[Array; 4]>> {
        Some(attention::backward_with_mask(attention, grad, inputs, mask, outputs))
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

    fn decompose(self, op: Linalg, a: &Array) -> Result<Vec<Array>> {
        Ok(match op {
            Linalg::Cholesky => vec![linalg::cholesky(a)?],
            Linalg::PivotedCholesky { tolerance } => linalg::cholesky_pivoted(a, tolerance)?.into(),
            Linalg::Lu { pivot, invertible } => linalg::lu(a, pivot, invertible)?.into(),
            Linalg::Permutation { rows } => vec![linalg::permutation(a, rows)?],
            Linalg::Geqrf => linalg::geqrf(a)?.into(),
            Linalg::Qr { complete } => linalg::qr(a, complete)?.into(),
            #[cfg(feature = "spectral")]
            Linalg::Svd { columns } => linalg::svd(a, columns)?.into(),
            #[cfg(feature = "spectral")]
            Linalg::Eigh { vectors } => linalg::eigh(a, vectors)?.into(),
            #[cfg(feature = "spectral")]
            Linalg::Eig { vectors } => linalg::eig(a, vectors)?.into(),
            #[cfg(not(feature = "spectral"))]
            Linalg::Svd { .. } | Linalg::Eigh { .. } | Linalg::Eig { .. } => left_out()?,
        })
    }

    #[cfg_attr(not(feature = "spectral"), allow(unused_variables))]
    fn fft(self, x: &Array, transform: Transform, len: usize, scale: f64) -> Result<Array> {
        #[cfg(feature = "spectral")]
        return crate::fft::fft(x, transform, len, scale);
        #[cfg(not(feature = "spectral"))]
        left_out()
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

/// Runs an element-wise kernel, which takes a constant as a zero-dim array like any other.
#[inline(always)]
fn with_arrays<R>(operands: &[Operand<'_, Buffer>], kernel: impl FnOnce(&[&Array]) -> Result<R>) -> Result<R> {
    let mut arrays = SmallVec::<[&Array; 3]>::new();
    for operand in operands {
        arrays.push(operand.array().expect("a value on the host is given to the CPU as an array"));
    }
    kernel(&arrays)
}

#[cfg(not(feature = "spectral"))]
fn left_out<T>() -> Result<T> {
    Err(crate::Error::Device("tapegrad was built without its feature `spectral`".into()))
}
