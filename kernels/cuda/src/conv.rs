//! Convolution over one to three dimensions, and its two gradients: by cuDNN where it is installed and can, and
//! otherwise as matrix products on the windows of a few samples at a time. The arguments are the CPU's.
//!
//! cuDNN is given, and gives, channels-last arrays, which are what its tensor-core kernels work on. The ops between two
//! convolutions keep that order, so only a network's first input is copied.

use tapegrad_core::ops::conv::{ConvKernels, ConvPart, Geometry};
use tapegrad_core::ops::elementwise::Op;
use tapegrad_core::{Layout, Result, Sizes, Span};

use crate::blas::PRODUCTS_PER_ELEMENT;
use crate::catalog::wide;
use crate::dnn::{Graph, Operation, Window};
use crate::launch::{Param, Words, Work};
use crate::matmul::{multiply, transposed};
use crate::{Array, Buffer, Context, OnDevice, Operand, copy, elementwise};

/// An engine of cuDNN's that needs more workspace than this is passed over.
const MOST_WORKSPACE: usize = 1 << 30;
/// Samples are taken together until their windows have this many elements.
const MOST_COLUMNS: usize = 1 << 26;

impl ConvKernels<Buffer> for &'static Context {
    fn conv(
        self,
        x: &Array,
        weight: &Array,
        bias: Option<&Array>,
        geometry: &Geometry,
        shape: &[usize],
    ) -> Result<Array> {
        let problem = Problem { geometry, shapes: [x.shape(), weight.shape(), shape] };
        if let Some(out) = problem.by_cudnn(ConvPart::Output, [x, weight], bias)? {
            return Ok(out);
        }
        let out = self.allocate(wide(x.dtype), Layout::ordered(shape, &problem.channels_first()))?;
        start_with(&out, bias)?;
        let weight = problem.filters(weight)?;
        for samples in problem.batches()? {
            multiply(&problem.results(&out, samples)?, &weight, &problem.to_columns(x, samples)?, true)?;
        }
        out.cast(x.dtype)
    }

    fn conv_transpose(
        self,
        y: &Array,
        weight: &Array,
        bias: Option<&Array>,
        geometry: &Geometry,
        shape: &[usize],
    ) -> Result<Array> {
        let problem = Problem { geometry, shapes: [shape, weight.shape(), y.shape()] };
        if let Some(out) = problem.by_cudnn(ConvPart::Input, [weight, y], bias)? {
            return Ok(out);
        }
        let out = self.empty(y.dtype, shape)?;
        let weight = transposed(&problem.filters(weight)?);
        let bias = bias.map(Array::contiguous).transpose()?;
        let y = y.arranged(weight.dtype, &problem.channels_first())?;
        for samples in problem.batches()? {
            let columns = problem.columns(&y, samples)?;
            let image = problem.image(&out, samples);
            multiply(&columns, &weight, &problem.results(&y, samples)?, false)?;
            self.launch(
                "from_columns",
                y.dtype,
                Work::threads(image.part.numel()),
                &[&columns, &bias.as_ref(), &image],
            )?;
        }
        Ok(out)
    }

    fn conv_weight(self, x: &Array, y: &Array, geometry: &Geometry, shape: &[usize], order: &[usize]) -> Result<Array> {
        let problem = Problem { geometry, shapes: [x.shape(), shape, y.shape()] };
        if let Some(out) = problem.by_cudnn(ConvPart::Weight, [x, y], None)? {
            return out.arranged(x.dtype, order);
        }
        let out = self.zeros(wide(x.dtype), shape)?;
        let sums = problem.filters(&out)?;
        let y = y.arranged(out.dtype, &problem.channels_first())?;
        for samples in problem.batches()? {
            multiply(&sums, &problem.results(&y, samples)?, &transposed(&problem.to_columns(x, samples)?), true)?;
        }
        out.arranged(x.dtype, order)
    }
}

/// Fills an image with its channels' bias, or with zeros.
fn start_with(image: &Array, bias: Option<&Array>) -> Result<()> {
    bias.map_or_else(|| copy::fill(image, 0), |bias| copy::write(image, &per_channel(bias, image)?))
}

/// A bias in a shape that broadcasts to an image.
fn per_channel(bias: &Array, image: &Array) -> Result<Array> {
    bias.reshape(&(1..image.layout.rank()).map(|dim| if dim == 1 { bias.numel() } else { 1 }).collect::<Sizes>())
}

struct Problem<'a> {
    geometry: &'a Geometry,
    /// Of the input, the weight and the output.
    shapes: [&'a [usize]; 3],
}

impl Problem<'_> {
    /// `known` are the two parts beside the `result`, in their order in `shapes`.
    fn by_cudnn(&self, result: ConvPart, known: [&Array; 2], bias: Option<&Array>) -> Result<Option<Array>> {
        let context = known[0].context();
        let dtype = known[0].dtype;
        let Some(window) = self.window().filter(|_| context.cudnn_version().is_some()) else { return Ok(None) };
        let order: Sizes = [0].into_iter().chain(2..self.shapes[0].len()).chain([1]).collect();
        let out = context.allocate(dtype, Layout::channels_last(self.shapes[result as usize]))?;
        let mut arrays = [copy::aligned(known[0], &order)?, copy::aligned(known[1], &order)?, out.clone()];
        arrays[result as usize..].rotate_right(1);

        let mut graph = Graph::default();
        graph.structure.tf32 = context.tf32();
        let parts = arrays.each_ref().map(|x| {
            // cuDNN tells the order from the strides, those of dimensions of one element too.
            let layout = Layout::channels_last(&two_dimensional(x.shape(), 1, 3));
            graph.array(&x.view(Layout { offset: x.layout.offset, ..layout }))
        });
        graph.push(Operation::Convolution { result, window: Box::new(window), parts });
        let outputs = arrays[2].numel();
        let elements = outputs.max(outputs * self.sizes().1 / PRODUCTS_PER_ELEMENT);
        if !context.run_graph(graph, MOST_WORKSPACE, elements)? {
            return Ok(None);
        }
        if let Some(bias) = bias {
            let operands = [&out, &per_channel(bias, &out)?];
            elementwise::map_into(Op::Add, dtype, &operands.map(Operand::Array), &out)?;
        }
        Ok(Some(out))
    }

    /// It is `None` where cuDNN cannot follow: for empty arrays, for 2³¹ elements or more, and for an output that ends
    /// before the input does.
    fn window(&self) -> Option<Window> {
        let [input, weight, output] = self.shapes;
        let Geometry { stride, padding, dilation, .. } = self.geometry;
        let is_small = |size: usize| size <= i32::MAX as usize;
        let fits = |shape: &&[usize]| Layout::count(shape).is_ok_and(|count| count > 0 && is_small(count));
        if !(self.shapes.iter().all(fits)
            && [stride, padding, dilation].into_iter().flatten().all(|&size| is_small(size)))
        {
            return None;
        }
        let far_padding = |k: usize| {
            let reach = (output[k + 2] - 1) * stride[k] + (weight[k + 2] - 1) * dilation[k] + 1;
            let gives_output = |far: &usize| (reach..reach + stride[k]).contains(&(padding[k] + input[k + 2] + far));
            // Most engines take only even padding.
            [padding[k], reach.saturating_sub(padding[k] + input[k + 2])].into_iter().find(gives_output)
        };
        let far: Sizes = (0..stride.len()).map(far_padding).collect::<Option<_>>()?;
        Some(Window {
            padding: [padding, &far].map(|padding| two_dimensional(padding, 0, 1)),
            stride: two_dimensional(stride, 1, 1),
            dilation: two_dimensional(dilation, 1, 1),
        })
    }

    /// The order in which the outputs of one channel, over all samples, are one row of a matrix.
    fn channels_first(&self) -> Sizes {
        [1, 0].into_iter().chain(2..self.shapes[0].len()).collect()
    }

    /// The number of outputs of one sample and channel, and of elements in one group's window.
    fn sizes(&self) -> (usize, usize) {
        (self.shapes[2][2..].iter().product(), self.shapes[1][1..].iter().product())
    }

    fn batches(&self) -> Result<impl Iterator<Item = Span>> {
        let samples = self.shapes[0][0];
        let (outputs, window) = self.sizes();
        let together = (MOST_COLUMNS / Layout::count(&[self.geometry.groups, window, outputs])?.max(1)).max(1);
        Ok((0..samples).step_by(together).map(move |first| Span::new(first, together.min(samples - first))))
    }

    /// A weight as `[groups, outputs of a group, window]`.
    fn filters(&self, weight: &Array) -> Result<Array> {
        let groups = self.geometry.groups;
        let order: Sizes = (0..weight.layout.rank()).collect();
        weight.arranged(wide(weight.dtype), &order)?.reshape(&[groups, weight.shape()[0] / groups, self.sizes().1])
    }

    /// A view of some samples of a channels-first output, as `[groups, outputs of a group, samples × outputs]`.
    fn results(&self, y: &Array, samples: Span) -> Result<Array> {
        let groups = self.geometry.groups;
        let part = y.layout.clone().narrow(0, samples).transpose(0, 1);
        y.view(part).reshape(&[groups, y.shape()[1] / groups, samples.len * self.sizes().0])
    }

    /// Room for `[groups, window, samples × outputs]`.
    fn columns(&self, model: &Array, samples: Span) -> Result<Array> {
        let (outputs, window) = self.sizes();
        model.context().empty(wide(model.dtype), &[self.geometry.groups, window, samples.len * outputs])
    }

    fn to_columns(&self, x: &Array, samples: Span) -> Result<Array> {
        let columns = self.columns(x, samples)?;
        x.context().launch(
            "to_columns",
            x.dtype,
            Work::threads(columns.numel()),
            &[&self.image(x, samples), &columns],
        )?;
        Ok(columns)
    }

    fn image(&self, x: &Array, samples: Span) -> Image {
        let g = self.geometry;
        let [input, weight, output] = self.shapes;
        let mut axes = [[1, 1, 1, 1, 0, 1, 0]; 3];
        for (k, axis) in axes[5 - input.len()..].iter_mut().enumerate() {
            let dim = k + 2;
            *axis =
                [input[dim], output[dim], weight[dim], g.stride[k], g.padding[k], g.dilation[k], x.layout.strides[dim]];
        }
        Image { part: x.view(x.layout.clone().narrow(0, samples)), axes }
    }
}

struct Image {
    part: Array,
    axes: [[usize; 7]; 3],
}

impl Param for Image {
    fn write(&self, words: &mut Words) {
        self.part.write(words);
        [self.part.shape()[0], self.part.layout.strides[0], self.part.layout.strides[1]].write(words);
        self.axes.write(words);
    }
}

/// cuDNN has no one-dimensional convolution. So a list of the length that it has in one gets a `neutral` last element.
fn two_dimensional(list: &[usize], neutral: usize, len_in_one: usize) -> Sizes {
    list.iter().copied().chain((list.len() == len_in_one).then_some(neutral)).collect()
}
