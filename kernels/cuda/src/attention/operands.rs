//! Attention by cuDNN: brings the operands into the form that it takes, and cuts the heads into pieces.
//!
//! cuDNN's usual backward pass adds with atomics. The one whose results repeat holds the scores' gradients in its
//! workspace instead. And its own dropout would draw other numbers than every other op does, so it is given our mask.
//! Both take two bytes for each score, and so only some of the heads go into one call.

use tapegrad_core::ops::attention::Attention;
use tapegrad_core::{DType, Layout, Result, Sizes, Span};

use super::graphs::{self, Piece};
use super::{Heads, with_rows};
use crate::blas::PRODUCTS_PER_ELEMENT;
use crate::dnn::Graph;
use crate::launch::{Param, Work};
use crate::matmul::last_two;
use crate::variant::Access;
use crate::{Array, OnDevice, copy};

/// The scores of one piece, which take 1 GiB. One head may have more.
const MOST_SCORES: usize = 1 << 29;
/// cuDNN reads 16 bytes at a time, so sizes and strides must be multiples of this many halves.
const ALIGNMENT: usize = 8;

/// The operands of one pass, as `[samples, heads, rows, columns]`.
pub(super) struct Operands<'a> {
    options: &'a Attention,
    /// The leading dimensions that the caller has.
    batch: &'a [usize],
    inputs: [Array; 3],
    mask: Option<Mask>,
}

/// A mask whose rows are moved so that the largest visible value of each is zero.
struct Mask {
    /// It has size 1 in the dimensions in which it repeats.
    moved: Array,
    /// What each query's row was moved by, `[batch.., queries, 1]`.
    peaks: Array,
}

impl<'a> Operands<'a> {
    /// It is `None` for what cuDNN is known to refuse or to get wrong. If it `may_group`, keys and values that several
    /// heads share stay as they are. Otherwise each head gets a copy.
    pub(super) fn new(
        options: &'a Attention,
        [q, k, v]: [&'a Array; 3],
        mask: Option<&Array>,
        may_group: bool,
    ) -> Result<Option<Self>> {
        let context = q.context();
        let [keys, width] = last_two(v);
        let is_supported = matches!(q.dtype, DType::F16 | DType::BF16)
            && context.gpu.architecture >= 80
            && (last_two(q)[1] | width).is_multiple_of(ALIGNMENT)
            && keys > 1
            // Before 9.10 an infinity in a mask gives NaN, and before 9.16 a last tile of keys that is not whole may.
            && context.cudnn_version() >= Some(if keys.is_multiple_of(128) { 91_000 } else { 91_600 });
        let distinct = mask.map(|mask| distinct_rows(mask, options.causal));
        // With a causal mask each query needs a row of its own, which for a long sequence would take too much memory.
        if !is_supported || distinct.as_ref().is_some_and(|mask| mask.numel() > MOST_SCORES) {
            return Ok(None);
        }
        let batch = &q.shape()[..q.layout.rank() - 2];
        let is_grouped = may_group && batch.len() > 1 && [k, v].iter().all(|x| x.layout.strides[batch.len() - 1] == 0);
        let shared = |x: &Array| match is_grouped {
            true => readable(&x.view(x.layout.clone().narrow(batch.len() - 1, Span::new(0, 1)))),
            false => readable(x),
        };
        let inputs = [readable(q)?, shared(k)?, shared(v)?];
        let mask = distinct.map(|mask| Mask::new(&mask, options.causal, q)).transpose()?;
        Ok(Some(Self { options, batch, inputs, mask }))
    }

    /// The output, unless cuDNN refuses. It fills the `statistics`.
    pub(super) fn forward(&self, statistics: &Array) -> Result<Option<Array>> {
        let [q, _, v] = &self.inputs;
        let out = with_rows(q, v.shape()[3])?;
        let log_sums = self.per_query()?;
        let most_scores = if self.options.dropout.is_some() { MOST_SCORES } else { usize::MAX };
        if !self.in_pieces(most_scores, [&out, &log_sums], graphs::forward)? {
            return Ok(None);
        }
        let params: [&dyn Param; 4] = [&log_sums, &self.peaks()?, statistics, &Heads::new(&out)?];
        let work = Access::singly(log_sums.numel()).threads();
        q.context().launch("attention_from_log_sums", DType::F32, work, &params)?;
        self.in_callers_shape(&out).map(Some)
    }

    /// The gradients of the queries, the keys and the values, unless cuDNN refuses.
    pub(super) fn backward(&self, grad: &Array, out: &Array, statistics: &Array) -> Result<Option<[Array; 3]>> {
        let q = &self.inputs[0];
        let log_sums = self.per_query()?;
        let params: [&dyn Param; 4] = [statistics, &self.peaks()?, &q.shape()[2], &log_sums];
        let work = Access::singly(log_sums.numel()).threads();
        q.context().launch("attention_to_log_sums", DType::F32, work, &params)?;
        let [dq, dk, dv] = self.inputs.each_ref().map(|x| with_rows(x, x.shape()[3]));
        let [dq, dk, dv] = [dq?, dk?, dv?];
        let arrays = [&readable(grad)?, &readable(out)?, &log_sums, &self.per_query()?, &dq, &dk, &dv];
        if !self.in_pieces(MOST_SCORES, arrays, graphs::backward)? {
            return Ok(None);
        }
        Ok(Some([self.in_callers_shape(&dq)?, self.in_callers_shape(&dk)?, self.in_callers_shape(&dv)?]))
    }

    /// Runs the graph that `describe` gives for each piece, with that piece of the `others`. Says whether all ran.
    fn in_pieces<const N: usize>(
        &self,
        most_scores: usize,
        others: [&Array; N],
        describe: fn(&Piece, [Array; N]) -> Graph,
    ) -> Result<bool> {
        let [q, k, _] = &self.inputs;
        let &[samples, heads, queries, depth] = q.shape() else { unreachable!("it has four dimensions") };
        let keys = k.shape()[2];
        let together = (most_scores / (queries * keys)).max(1);
        for samples in spans(samples, (together / heads).max(1)) {
            for some_heads in spans(heads, together) {
                let part = |x: &Array| {
                    let dims = [(0, samples, q.shape()[0]), (1, some_heads, heads)].into_iter();
                    let own = dims.filter(|&(dim, _, size)| x.shape()[dim] == size);
                    x.view(own.fold(x.layout.clone(), |layout, (dim, span, _)| layout.narrow(dim, span)))
                };
                let inputs = self.inputs.each_ref().map(part);
                let shape = [samples.len, some_heads.len, queries, keys];
                let first_row = (samples.start * heads + some_heads.start) * queries;
                let kept = self.options.dropout.map(|_| self.draw(shape, first_row)).transpose()?;
                let mask = self.mask.as_ref().map(|mask| part(&mask.moved));
                let graph =
                    describe(&Piece { options: self.options, inputs, mask, kept: kept.clone() }, others.map(part));
                let elements = shape.iter().product::<usize>() * 2 * depth / PRODUCTS_PER_ELEMENT;
                if !q.context().run_graph(graph, usize::MAX, elements)? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Ones for the weights that dropout keeps, in a piece of this shape.
    fn draw(&self, shape: [usize; 4], first_row: usize) -> Result<Array> {
        let q = &self.inputs[0];
        let (whole, kept) = with_aligned_rows(q, q.dtype, &shape)?;
        let params: [&dyn Param; 5] = [&self.options.dropout, &first_row, &shape[3], &whole, &whole.shape()[3]];
        q.context().launch(
            "attention_dropout",
            DType::F32,
            Access::in_packs(whole.numel(), [&whole]).threads(),
            &params,
        )?;
        Ok(kept)
    }

    /// Room for one f32 for each query.
    fn per_query(&self) -> Result<Array> {
        let q = &self.inputs[0];
        q.context().empty(DType::F32, &[&q.shape()[..3], &[1]].concat())
    }

    fn peaks(&self) -> Result<Heads<'_>> {
        Heads::optional(self.mask.as_ref().map(|mask| &mask.peaks))
    }

    fn in_callers_shape(&self, x: &Array) -> Result<Array> {
        x.reshape(&[self.batch, &last_two(x)].concat())
    }
}

impl Mask {
    fn new(distinct: &Array, causal: bool, q: &Array) -> Result<Self> {
        let context = distinct.context();
        let (_, moved) = with_aligned_rows(distinct, DType::F32, &four_dims(distinct.shape()))?;
        let per_row = |x: &Array| [&x.shape()[..x.layout.rank() - 1], &[1]].concat();
        let peaks = context.empty(DType::F32, &per_row(distinct))?;
        let work = Work::lines(peaks.numel(), last_two(distinct)[1], 1).with(Access::singly(distinct.numel()));
        let params: [&dyn Param; 4] = [&Heads::new(distinct)?, &causal, &Heads::new(&moved)?, &peaks];
        context.launch("attention_mask", DType::F32, work, &params)?;
        Ok(Self { moved, peaks: peaks.view(peaks.layout.broadcast(&per_row(q))) })
    }
}

/// The first leading dimension counts the samples, unless it is the only one. The others together count the heads.
fn four_dims(shape: &[usize]) -> [usize; 4] {
    let (batch, &[rows, columns]) = shape.split_last_chunk().expect("a matrix has two dimensions");
    let (samples, heads) = batch.split_at(usize::from(batch.len() > 1));
    [samples.iter().product(), heads.iter().product(), rows, columns]
}

/// `x` in four dimensions: where it lies if cuDNN can read it there, and otherwise a copy.
fn readable(x: &Array) -> Result<Array> {
    let shape = four_dims(x.shape());
    let packed = Layout::contiguous(&shape);
    let view = x.layout.reshape(&shape).map(|mut layout| {
        // The stride of a dimension of one element means nothing, but cuDNN checks it all the same.
        (0..3).filter(|&dim| shape[dim] == 1).for_each(|dim| layout.strides[dim] = packed.strides[dim]);
        layout
    });
    let has_aligned_rows = |layout: &Layout| {
        layout.strides[3] == 1 && layout.strides[..3].iter().all(|&stride| stride > 0 && stride % ALIGNMENT == 0)
    };
    match view.filter(|layout| has_aligned_rows(layout) && copy::is_aligned(x)) {
        Some(layout) => Ok(x.view(layout)),
        None => Ok(x.row_major_copy()?.view(packed)),
    }
}

/// A mask with one sample, one head or one row, wherever all have the same.
fn distinct_rows(mask: &Array, causal: bool) -> Array {
    let rows = mask.layout.rank() - 2;
    let first_head = usize::from(rows > 1);
    let mut layout = mask.layout.clone();
    for dims in [0..first_head, first_head..rows, rows..rows + usize::from(!causal)] {
        if dims.clone().all(|dim| layout.shape[dim] == 1 || layout.strides[dim] == 0) {
            layout.shape[dims].fill(1);
        }
    }
    mask.view(layout)
}

/// A new array whose rows are padded to start at aligned addresses, and its part of this `shape`.
fn with_aligned_rows(beside: &Array, dtype: DType, shape: &[usize; 4]) -> Result<(Array, Array)> {
    let mut padded = Sizes::from_slice(shape);
    padded[3] = shape[3].next_multiple_of(ALIGNMENT);
    let whole = beside.context().empty(dtype, &padded)?;
    let part = whole.view(whole.layout.clone().narrow(3, Span::new(0, shape[3])));
    Ok((whole, part))
}

fn spans(len: usize, most: usize) -> impl Iterator<Item = Span> {
    (0..len).step_by(most).map(move |first| Span::new(first, most.min(len - first)))
}
