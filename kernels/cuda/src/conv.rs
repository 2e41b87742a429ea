//! Convolution over one to three dimensions, and its two gradients: by cuDNN where it is installed and can, and
//! otherwise as matrix products on the windows of a few samples at a time. The arguments are the CPU's.

use smallvec::SmallVec;
use tapegrad_core::ops::conv::Geometry;
use tapegrad_core::{DType, Layout, Result, Sizes, Span};

use crate::catalog::wide;
use crate::launch::{Param, Words, Work};
use crate::matmul::{multiply, transposed};
use crate::{Array, OnDevice, copy};

/// Samples are taken together until their windows have this many elements.
const MOST_COLUMNS: usize = 1 << 26;

/// Convolves `x` and adds `bias`, `[out channels]`. The result has `shape`.
pub fn conv(x: &Array, weight: &Array, bias: Option<&Array>, geometry: &Geometry, shape: &[usize]) -> Result<Array> {
    let problem = Problem { geometry, shapes: [x.shape(), weight.shape(), shape] };
    if let Some(out) = problem.by_cudnn(Direction::Forward, [x, weight], bias)? {
        return Ok(out);
    }
    let out = x.context().allocate(wide(x.dtype), Layout::ordered(shape, &problem.channels_first()))?;
    start_with(&out, bias)?;
    let weight = problem.filters(weight)?;
    for samples in problem.batches()? {
        multiply(&problem.results(&out, samples)?, &weight, &problem.to_columns(x, samples)?, true)?;
    }
    out.cast(x.dtype)
}

/// The adjoint of [`conv`] in its input, which has `shape`: a transposed convolution. `bias` is added.
pub fn conv_transpose(
    y: &Array,
    weight: &Array,
    bias: Option<&Array>,
    geometry: &Geometry,
    shape: &[usize],
) -> Result<Array> {
    let problem = Problem { geometry, shapes: [shape, weight.shape(), y.shape()] };
    if let Some(out) = problem.by_cudnn(Direction::Input, [weight, y], bias)? {
        return Ok(out);
    }
    let context = y.context();
    let out = y.context().empty(y.dtype, shape)?;
    let weight = transposed(&problem.filters(weight)?);
    let bias = bias.map(Array::contiguous).transpose()?;
    let y = y.arranged(weight.dtype, &problem.channels_first())?;
    for samples in problem.batches()? {
        let columns = problem.columns(&y, samples)?;
        let image = problem.image(&out, samples);
        multiply(&columns, &weight, &problem.results(&y, samples)?, false)?;
        context.launch(
            "from_columns",
            y.dtype,
            Work::threads(image.part.numel()),
            &[&columns, &bias.as_ref(), &image],
        )?;
    }
    Ok(out)
}

/// The adjoint of [`conv`] in its weight, which has `shape`. The result's dimensions are nested in `order`.
pub fn conv_weight(x: &Array, y: &Array, geometry: &Geometry, shape: &[usize], order: &[usize]) -> Result<Array> {
    let problem = Problem { geometry, shapes: [x.shape(), shape, y.shape()] };
    if let Some(out) = problem.by_cudnn(Direction::Weight, [x, y], None)? {
        return out.arranged(x.dtype, order);
    }
    let out = x.context().zeros(wide(x.dtype), shape)?;
    let sums = problem.filters(&out)?;
    let y = y.arranged(out.dtype, &problem.channels_first())?;
    for samples in problem.batches()? {
        multiply(&sums, &problem.results(&y, samples)?, &transposed(&problem.to_columns(x, samples)?), true)?;
    }
    out.arranged(x.dtype, order)
}

/// Fills an image with its channels' bias, or with zeros.
fn start_with(image: &Array, bias: Option<&Array>) -> Result<()> {
    let Some(bias) = bias else { return copy::fill(image, 0) };
    let shape: Sizes = (1..image.layout.rank()).map(|dim| if dim == 1 { bias.numel() } else { 1 }).collect();
    copy::write(image, &bias.reshape(&shape)?)
}

/// Which of the input, the weight and the output is computed from the other two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Direction {
    Input,
    Weight,
    Forward,
}

struct Problem<'a> {
    geometry: &'a Geometry,
    /// Of the input, the weight and the output.
    shapes: [&'a [usize]; 3],
}

impl Problem<'_> {
    /// `known` are the two arrays that the direction does not compute, in their order in `shapes`.
    fn by_cudnn(&self, direction: Direction, known: [&Array; 2], bias: Option<&Array>) -> Result<Option<Array>> {
        let context = known[0].context();
        let dtype = known[0].dtype;
        let Some(gpu) = context.machine.gpu().filter(|gpu| gpu.has_cudnn()) else { return Ok(None) };
        let Some(described) = Described::new(dtype, self.geometry, self.shapes) else { return Ok(None) };
        let out = context.empty(dtype, self.shapes[direction as usize])?;
        if bias.is_some() {
            start_with(&out, bias)?;
        }
        // Its vectorised kernels assume that an array starts where an allocation would.
        let aligned = |x: &Array| match x.address() % 16 {
            0 => x.contiguous(),
            _ => copy::copy(x, dtype, &(0..x.layout.rank()).collect::<Sizes>()),
        };
        let mut arrays = [aligned(known[0])?, aligned(known[1])?, out.clone()];
        arrays[direction as usize..].rotate_right(1);
        Ok(gpu.conv(&described, direction, arrays.each_ref(), bias.is_some())?.then_some(out))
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
        let (groups, order): (_, Sizes) = (self.geometry.groups, (0..weight.layout.rank()).collect());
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

type Ints = SmallVec<[i32; 5]>;

/// A convolution of row-major arrays, in the terms of cuDNN.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the fields are cuDNN's")]
pub struct Described {
    pub dtype: DType,
    /// Sizes and strides.
    pub input: [Ints; 2],
    pub weight: Ints,
    /// Sizes and strides.
    pub output: [Ints; 2],
    pub padding: Ints,
    pub stride: Ints,
    pub dilation: Ints,
    pub groups: i32,
}

impl Described {
    /// Takes the shapes of the input, the weight and the output. It is `None` where cuDNN cannot follow: for empty
    /// arrays, for 2³¹ elements or more, and where the far end is padded differently from the near one.
    pub fn new(dtype: DType, geometry: &Geometry, shapes: [&[usize]; 3]) -> Option<Self> {
        let [input, weight, output] = shapes;
        let Geometry { stride, padding, dilation, groups } = geometry;
        // cuDNN has no one-dimensional convolution, so that gets a second dimension, of one element.
        let ints = |list: &[usize], neutral| -> Option<Ints> {
            list.iter().chain((input.len() == 3).then_some(&neutral)).map(|&value| value.try_into().ok()).collect()
        };
        let tensor = |shape: &[usize]| Some([ints(shape, 1)?, ints(&Layout::contiguous(shape).strides, 1)?]);
        let fits = |shape: &&[usize]| Layout::count(shape).is_ok_and(|count| (1..=i32::MAX as usize).contains(&count));
        let is_symmetric = |k: usize| {
            let slack = (input[k + 2] + 2 * padding[k]).checked_sub((weight[k + 2] - 1) * dilation[k] + 1);
            slack.is_some_and(|slack| slack / stride[k] + 1 == output[k + 2])
        };
        let described = Self {
            dtype,
            input: tensor(input)?,
            weight: ints(weight, 1)?,
            output: tensor(output)?,
            padding: ints(padding, 0)?,
            stride: ints(stride, 1)?,
            dilation: ints(dilation, 1)?,
            groups: (*groups).try_into().ok()?,
        };
        (shapes.iter().all(fits) && (0..stride.len()).all(is_symmetric)).then_some(described)
    }
}
