//! Scaled dot-product attention that never keeps the scores of all queries and keys.
//!
//! cuDNN takes half precision on tensor cores. Our own kernel is much slower, and takes whatever cuDNN refuses. Both
//! give the same statistics, so either's backward pass can follow the other's forward pass.

mod graphs;
mod operands;

use tapegrad_core::ops::attention::{Attention, AttentionKernels, Dropout};
use tapegrad_core::ops::random::Distribution;
use tapegrad_core::{Layout, Result};

use self::operands::Operands;
use crate::array::without_repeats;
use crate::catalog::wide;
use crate::launch::{Param, Step, Walk, Words, Work};
use crate::matmul::{TILE, last_two};
use crate::random::threshold;
use crate::{Array, Buffer, Context, OnDevice};

impl AttentionKernels<Buffer> for &'static Context {
    /// The output and the statistics are as on the CPU.
    fn attention(self, options: &Attention, inputs: [&Array; 3], mask: Option<&Array>) -> Result<[Array; 2]> {
        let [q, _, v] = inputs;
        let statistics = self.empty(wide(q.dtype), &[&q.shape()[..q.layout.rank() - 1], &[2]].concat())?;
        if let Some(operands) = Operands::new(options, inputs, mask, options.dropout.is_none())?
            && let Some(out) = operands.forward(&statistics)?
        {
            return Ok([out, statistics]);
        }
        let out = with_rows(q, last_two(v)[1])?;
        let mask = widened(mask, q)?;
        let params: [&dyn Param; 3] = [&Problem::new(options, inputs, mask.as_ref())?, &Heads::new(&out)?, &statistics];
        self.launch("attention", q.dtype, tiles(&out), &params)?;
        Ok([out, statistics])
    }

    fn attention_backward(
        self,
        options: &Attention,
        grad: &Array,
        inputs: [&Array; 3],
        mask: Option<&Array>,
        [out, statistics]: [&Array; 2],
    ) -> Result<[Array; 3]> {
        let dtype = grad.dtype;
        let statistics = statistics.contiguous()?;
        if let Some(operands) = Operands::new(options, inputs, mask, false)?
            && let Some(grads) = operands.backward(grad, out, &statistics)?
        {
            return Ok(grads);
        }
        let mask = widened(mask, grad)?;
        let problem = Problem::new(options, inputs, mask.as_ref())?;
        let grads = Heads::new(grad)?;
        let means = self.empty(wide(dtype), &[statistics.numel() / 2])?;
        let work = Work::lines(means.numel(), last_two(out)[1], 1);
        self.launch("attention_means", dtype, work, &[&Heads::new(out)?, &grads, &means])?;
        let gradient = |input: usize, factor: &Array| {
            let result = with_rows(inputs[input], last_two(inputs[input])[1])?;
            let factor = Heads::new(factor)?;
            let heads = Heads::new(&result)?;
            let params: [&dyn Param; 7] = [&problem, &grads, &statistics, &means, &input, &factor, &heads];
            self.launch("attention_backward", dtype, tiles(&result), &params).map(|()| result.clone())
        };
        Ok([gradient(0, inputs[1])?, gradient(1, inputs[0])?, gradient(2, grad)?])
    }
}

/// A mask in the type that arithmetic on `model` is done in. What it repeats is converted once.
fn widened(mask: Option<&Array>, model: &Array) -> Result<Option<Array>> {
    let Some(mask) = mask else { return Ok(None) };
    let distinct = mask.view(without_repeats(&mask.layout)).cast(wide(model.dtype))?;
    Ok(Some(distinct.view(distinct.layout.broadcast(mask.shape()))))
}

/// An array like `model` but for its rows, which have `width` adjacent elements.
fn with_rows(model: &Array, width: usize) -> Result<Array> {
    let mut shape = model.layout.shape.clone();
    let mut order = model.layout.order();
    let last = model.layout.rank() - 1;
    shape[last] = width;
    order.retain(|dim| *dim != last);
    order.push(last);
    model.context().allocate(model.dtype, Layout::ordered(&shape, &order))
}

fn tiles(result: &Array) -> Work {
    let [rows, columns] = last_two(result);
    Work::whole_blocks(result.numel() / (rows * columns) * rows.div_ceil(TILE) * columns.div_ceil(TILE))
}

struct Heads<'a> {
    data: Option<&'a Array>,
    starts: Walk<1>,
    /// Rows and columns, and their strides.
    matrix: [usize; 4],
}

impl<'a> Heads<'a> {
    /// It tests false in a kernel if there is no array.
    fn optional(x: Option<&'a Array>) -> Result<Self> {
        x.map_or_else(|| Ok(Self { data: None, starts: Walk::new(&[], [&[]])?, matrix: [0; 4] }), Self::new)
    }

    fn new(x: &'a Array) -> Result<Self> {
        let Layout { shape, strides, .. } = &x.layout;
        let rows = x.layout.rank() - 2;
        let matrix = [shape[rows], shape[rows + 1], strides[rows], strides[rows + 1]];
        Ok(Self { data: Some(x), starts: Walk::new(&shape[..rows], [&strides[..rows]])?, matrix })
    }
}

impl Param for Heads<'_> {
    fn write(&self, words: &mut Words) {
        self.data.write(words);
        self.starts.write(words);
        let [rows, columns, row_step, column_step] = self.matrix;
        [rows, columns, row_step].write(words);
        Step(column_step).write(words);
    }
}

struct Problem<'a>([Heads<'a>; 4], Attention);

impl<'a> Problem<'a> {
    fn new(options: &Attention, [q, k, v]: [&'a Array; 3], mask: Option<&'a Array>) -> Result<Self> {
        Ok(Self([Heads::new(q)?, Heads::new(k)?, Heads::new(v)?, Heads::optional(mask)?], *options))
    }
}

impl Param for Problem<'_> {
    fn write(&self, words: &mut Words) {
        self.0.write(words);
        self.1.scale.write(words);
        self.1.causal.write(words);
        self.1.dropout.write(words);
    }
}

/// The probability that a weight is kept, and what it is then multiplied by.
fn survival(dropout: &Dropout) -> (f64, f64) {
    let Distribution::Bernoulli { p, value } = dropout.distribution else { unreachable!("dropout tosses coins") };
    (p, value)
}

impl Param for Option<Dropout> {
    fn write(&self, words: &mut Words) {
        self.is_some().write(words);
        let Some(dropout) = self else { return words.extend([0; 4]) };
        let (p, value) = survival(dropout);
        dropout.stream.write(words);
        threshold(p).write(words);
        value.write(words);
    }
}
