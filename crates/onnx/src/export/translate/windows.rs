//! Convolution, pooling and resampling.

use tapegrad_tensor::seam::core::ops::pool::Windows;
use tapegrad_tensor::seam::core::ops::resample::{Axis, Border, Divisor, Filter};
use tapegrad_tensor::seam::{Conv, ConvPart};
use tapegrad_tensor::{DType, Result, Tensor};

use super::{Operand, Translator};
use crate::export::graph::{Id, float, int, ints, text};
use crate::format::proto::Attribute;

/// The attributes of a pool over the dimensions after the first two. An adaptive one has them only if its windows are
/// equal.
fn pool_attributes(windows: &[Windows], inputs: &[usize], outputs: &[usize]) -> Option<Vec<Attribute>> {
    let mut columns: [Vec<usize>; 4] = Default::default();
    let mut rounds_up = false;
    for ((window, &inputs), &outputs) in windows.iter().zip(inputs).zip(outputs) {
        let row @ [size, stride, padding, dilation] = match *window {
            Windows::Sliding { size, stride, padding, dilation } => [size, stride, padding, dilation],
            Windows::Adaptive if inputs > 0 && inputs.checked_rem(outputs) == Some(0) => {
                [inputs / outputs, inputs / outputs, 0, 1]
            }
            Windows::Adaptive => return None,
        };
        rounds_up |= outputs.saturating_sub(1) * stride + (size - 1) * dilation + 1 > inputs + 2 * padding;
        columns.iter_mut().zip(row).for_each(|(column, value)| column.push(value));
    }
    let [sizes, strides, padding, dilations] = columns;
    Some(vec![
        ints("kernel_shape", &sizes),
        ints("strides", &strides),
        ints("pads", &padding.repeat(2)),
        ints("dilations", &dilations),
        int("ceil_mode", rounds_up),
    ])
}

/// The step of a filter that `Resize` has, and the attributes that choose it.
fn resize_attributes(filter: Filter) -> Option<(f64, Vec<Attribute>)> {
    let coordinates = |name| text("coordinate_transformation_mode", name);
    let aligned = |align_corners| coordinates(if align_corners { "align_corners" } else { "half_pixel" });
    Some(match filter {
        Filter::Nearest { step, centered: false } => {
            (step, vec![coordinates("asymmetric"), text("nearest_mode", "floor")])
        }
        Filter::Nearest { step, centered: true } => {
            (step, vec![aligned(false), text("nearest_mode", "round_prefer_ceil")])
        }
        Filter::Linear { step, align_corners } => (step, vec![aligned(align_corners), text("mode", "linear")]),
        Filter::Cubic { step, align_corners } => {
            (step, vec![aligned(align_corners), text("mode", "cubic"), float("cubic_coeff_a", -0.75)])
        }
        _ => return None,
    })
}

impl Translator<'_> {
    pub(super) fn conv(&mut self, conv: &Conv, operands: &[Operand<'_>]) -> Result<Id> {
        let geometry = &conv.geometry;
        let (operator, inputs, outputs) = match conv.result {
            ConvPart::Output => ("Conv", operands[0].shape, &conv.shape[..]),
            ConvPart::Input => ("ConvTranspose", &conv.shape[..], operands[0].shape),
            ConvPart::Weight => return self.refuse("the gradient of a convolution's weight"),
        };
        let kernel = &operands[1].shape[2..];
        let mut pads = geometry.padding.to_vec();
        let mut unread = Vec::new();
        for (dim, &before) in geometry.padding.iter().enumerate() {
            let reach = outputs[dim + 2].saturating_sub(1) * geometry.stride[dim]
                + (kernel[dim] - 1) * geometry.dilation[dim]
                + 1;
            // The far end has the padding of the near one, and more only if the last window needs it.
            let after = before.max(reach.saturating_sub(before + inputs[dim + 2]));
            pads.push(after);
            unread.push(before + inputs[dim + 2] + after - reach);
        }
        let mut attributes = vec![
            ints("kernel_shape", kernel),
            ints("strides", &geometry.stride),
            ints("pads", &pads),
            ints("dilations", &geometry.dilation),
            int("group", geometry.groups),
        ];
        let inputs: Vec<_> = operands.iter().map(|x| x.id).collect();
        if unread.iter().zip(&geometry.stride).all(|(unread, stride)| unread < stride) {
            attributes.extend((conv.result == ConvPart::Input).then(|| ints("output_padding", &unread)));
            return Ok(self.graph.op_with(operator, &inputs, attributes));
        }
        if conv.result == ConvPart::Output {
            return self.refuse("a convolution that leaves out its last windows");
        }
        // Runtimes take no output padding of a stride or more. So the far end is left whole, and cropped or padded
        // afterwards.
        let near = &geometry.padding;
        attributes[2] = ints("pads", &[&near[..], &vec![0; near.len()]].concat());
        let whole = self.graph.op_with(operator, &inputs[..2], attributes);
        let far = unread.iter().zip(&pads[near.len()..]).map(|(&unread, &after)| unread as i64 - after as i64);
        let ends = self.graph.integers(std::iter::repeat_n(0, near.len() + 4).chain(far));
        let result = self.graph.op("Pad", &[whole, ends]);
        let Some(&bias) = inputs.get(2) else { return Ok(result) };
        let bias = self.graph.reshape(bias, &[&conv.shape[1..2], &vec![1; near.len()]].concat());
        Ok(self.graph.op("Add", &[result, bias]))
    }

    pub(super) fn max_pool(
        &mut self,
        x: &Operand<'_>,
        windows: &[Windows],
        shape: &[usize],
        with_indices: bool,
    ) -> Result<Vec<Id>> {
        let first = shape.len() - windows.len();
        let is_global =
            windows.iter().all(|window| *window == Windows::Adaptive) && shape[first..].iter().all(|&size| size == 1);
        if is_global && !with_indices {
            let axes = self.graph.integers(first as i64..shape.len() as i64);
            return Ok(vec![self.graph.op("ReduceMax", &[x.id, axes])]);
        }
        let Some(attributes) = pool_attributes(windows, &x.shape[first..], &shape[first..]).filter(|_| first == 2)
        else {
            return self.refuse("a maximum over windows of unequal sizes");
        };
        if !with_indices {
            return Ok(vec![self.graph.op_with("MaxPool", &[x.id], attributes)]);
        }
        // ONNX counts positions through the whole batch, and we within one channel.
        let [values, positions] = self.graph.node("MaxPool", &[Some(x.id)], attributes);
        let plane = self.graph.integer(x.shape[first..].iter().product::<usize>() as i64, DType::I64);
        Ok(vec![values, self.graph.op("Mod", &[positions, plane])])
    }

    pub(super) fn resample(&mut self, x: &Operand<'_>, axes: &[Axis]) -> Result<Id> {
        let mut axes = axes.to_vec();
        axes.sort_by_key(|axis| axis.dim);
        let is_plain =
            axes.iter().all(|axis| !axis.transposed && !axis.fixed_point && axis.dim >= 2) && !axes.is_empty();
        if is_plain
            && x.dtype.is_floating_point()
            && let Some(result) = self.average_pool(x, &axes).or_else(|| self.resize(x, &axes))
        {
            return Ok(result);
        }
        axes.iter().try_fold(x.id, |id, axis| self.resample_one(&Operand { id, ..*x }, axis))
    }

    fn average_pool(&mut self, x: &Operand<'_>, axes: &[Axis]) -> Option<Id> {
        let Filter::Average { divisor, .. } = axes[0].filter else { return None };
        let mut windows = vec![Windows::Sliding { size: 1, stride: 1, padding: 0, dilation: 1 }; x.shape.len() - 2];
        let mut outputs = x.shape[2..].to_vec();
        for axis in axes {
            let Filter::Average { windows: own, divisor: own_divisor } = axis.filter else { return None };
            if own_divisor != divisor || divisor == Divisor::One || (own == Windows::Adaptive && axis.outputs == 1) {
                return None;
            }
            windows[axis.dim - 2] = own;
            outputs[axis.dim - 2] = axis.outputs;
        }
        let mut attributes = pool_attributes(&windows, &x.shape[2..], &outputs)?;
        attributes.push(int("count_include_pad", divisor == Divisor::InputsAndPadding));
        Some(self.graph.op_with("AveragePool", &[x.id], attributes))
    }

    fn resize(&mut self, x: &Operand<'_>, axes: &[Axis]) -> Option<Id> {
        let (_, attributes) = resize_attributes(axes[0].filter)?;
        let mut sizes = x.shape.to_vec();
        let mut scales = vec![1.0f32; sizes.len()];
        let mut follows_sizes = true;
        for axis in axes {
            let (step, _) = resize_attributes(axis.filter).filter(|(_, own)| *own == attributes)?;
            let is_aligned = matches!(
                axis.filter,
                Filter::Linear { align_corners: true, .. } | Filter::Cubic { align_corners: true, .. }
            );
            follows_sizes &= is_aligned || (step * axis.outputs as f64 / axis.inputs as f64 - 1.0).abs() < 1e-6;
            sizes[axis.dim] = axis.outputs;
            scales[axis.dim] = step.recip() as f32;
        }
        let inputs = if follows_sizes {
            [Some(x.id), None, None, Some(self.graph.sizes(&sizes))]
        } else {
            // A runtime may ignore a scale that leaves the size as it is.
            let gives_size = |axis: &Axis| {
                (axis.inputs as f32 * scales[axis.dim]) as usize == axis.outputs && axis.outputs != axis.inputs
            };
            let scales = axes.iter().all(gives_size).then(|| Tensor::from_slice(&scales, [scales.len()]))?;
            [Some(x.id), None, Some(self.graph.constant(&scales.ok()?).ok()?), None]
        };
        let [result] = self.graph.node("Resize", &inputs, attributes);
        Some(result)
    }

    /// One dimension, by an operator of its own, or else by the filter's matrix, which holds for only one size.
    fn resample_one(&mut self, x: &Operand<'_>, axis: &Axis) -> Result<Id> {
        let graph = &mut self.graph;
        let dim = graph.sizes(&[axis.dim]);
        match axis.filter {
            Filter::Reverse => {
                let [last, past_first] = [-1, i64::MIN].map(|bound| graph.integers([bound]));
                return Ok(graph.op("Slice", &[x.id, last, past_first, dim, last]));
            }
            _ if axis.transposed => {}
            Filter::Average { windows: Windows::Adaptive, divisor } if axis.outputs == 1 => {
                return Ok(graph.op(if divisor == Divisor::One { "ReduceSum" } else { "ReduceMean" }, &[x.id, dim]));
            }
            Filter::Pad { before: before @ 0.., border } if axis.outputs >= axis.inputs + before as usize => {
                let pads = graph.sizes(&[before as usize, axis.outputs - axis.inputs - before as usize]);
                let mode = match border {
                    Border::Reflect => "reflect",
                    Border::Replicate => "edge",
                    Border::Circular => "wrap",
                };
                let [result] = graph.node("Pad", &[Some(x.id), Some(pads), None, Some(dim)], [text("mode", mode)]);
                return Ok(result);
            }
            _ => {}
        }
        let taps = axis.taps(x.dtype)?;
        if axis.selects() {
            let sources = graph.sizes(&taps.sources);
            return Ok(graph.op_with("Gather", &[x.id, sources], [int("axis", axis.dim)]));
        }
        if !x.dtype.is_floating_point() {
            return self.refuse("resampling integers");
        }
        let results = taps.rows();
        let sources = if axis.transposed { axis.outputs } else { axis.inputs };
        let mut matrix = vec![0.0; sources * results];
        for (result, terms) in taps.starts.windows(2).enumerate() {
            (terms[0]..terms[1]).for_each(|term| matrix[taps.sources[term] * results + result] += taps.weights[term]);
        }
        let matrix = graph.constant(&Tensor::from_slice(&matrix, [sources, results])?.to(x.dtype)?)?;
        let mut order: Vec<_> = (0..x.shape.len()).collect();
        order.swap(axis.dim, x.shape.len() - 1);
        let rows = graph.permute(x.id, &order);
        let rows = graph.op("MatMul", &[rows, matrix]);
        Ok(graph.permute(rows, &order))
    }
}
