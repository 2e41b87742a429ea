//! Computes a graph in f64, one operation at a time, as cuDNN's manual defines them.

use std::collections::HashMap;
use std::sync::Arc;

use cudarc::cudnn::sys::cudnnBackendAttributeName_t::{self as Name, *};
use cudarc::cudnn::sys::cudnnBackendDescriptorType_t::*;
use cudarc::cudnn::sys::cudnnDataType_t::{self, *};
use cudarc::cudnn::sys::cudnnPointwiseMode_t::{self, *};
use cudarc::cudnn::sys::cudnnReduceTensorOp_t::{self, CUDNN_REDUCE_TENSOR_ADD};
use tapegrad_core::{DType, Layout};
use tapegrad_cpu::Array;

use super::Descriptor;
use crate::driver::memory::Address;
use crate::trace;
use crate::values::{Strided, to_tf32};

/// For each direction of a convolution: its input, its weight, its output and its window, and which is the result.
#[rustfmt::skip]
const CONVOLUTIONS: [([Name; 4], usize); 3] = [
    ([CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC], 2),
    ([CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC], 0),
    ([CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC], 1),
];

struct Tensor {
    id: i64,
    /// A virtual tensor has no address.
    array: Strided,
    /// That of a tensor that came with the call.
    value: Option<f32>,
}

impl Tensor {
    fn shape(&self) -> &[usize] {
        &self.array.layout.shape
    }
}

enum Function {
    Pointwise {
        mode: cudnnPointwiseMode_t,
        axis: Option<usize>,
    },
    Matmul,
    Reduction(cudnnReduceTensorOp_t),
    Transpose,
    /// `result` is the output's place among the input, the weight and the output. The operands are the other two.
    Convolution {
        result: usize,
        window: Arc<Descriptor>,
    },
}

struct Operation {
    function: Function,
    operands: Vec<Tensor>,
    output: Tensor,
}

/// A graph with the data of one run.
pub(super) struct Graph {
    operations: Vec<Operation>,
    uses_tensor_cores: bool,
}

/// The values of a tensor in row-major order.
struct Values<'a> {
    shape: &'a [usize],
    all: &'a [f64],
}

impl Values<'_> {
    /// Where it has fewer elements than `whole`, each serves a group of neighbours.
    fn at(&self, index: &[usize], whole: &[usize]) -> f64 {
        let own = |dim: usize| index[dim] / (whole[dim] / self.shape[dim]);
        self.all[(0..index.len()).fold(0, |offset, dim| offset * self.shape[dim] + own(dim))]
    }
}

/// Each index of a shape, in row-major order.
fn indices(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    let strides = Layout::contiguous(shape).strides;
    (0..shape.iter().product()).map(move |at| shape.iter().zip(&strides).map(|(size, step)| at / step % size).collect())
}

fn tensor(descriptor: &Descriptor, addresses: &HashMap<i64, Address>) -> Tensor {
    let dtype = match descriptor.value::<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE) {
        CUDNN_DATA_BOOLEAN => DType::Bool,
        CUDNN_DATA_INT32 => DType::I32,
        CUDNN_DATA_HALF => DType::F16,
        CUDNN_DATA_BFLOAT16 => DType::BF16,
        CUDNN_DATA_FLOAT => DType::F32,
        _ => DType::F64,
    };
    let id = descriptor.value(CUDNN_ATTR_TENSOR_UNIQUE_ID);
    assert_ne!(descriptor.value::<bool>(CUDNN_ATTR_TENSOR_IS_VIRTUAL), addresses.contains_key(&id));
    let mut address = addresses.get(&id).copied().unwrap_or(0);
    let is_by_value: bool = descriptor.value(CUDNN_ATTR_TENSOR_IS_BY_VALUE);
    let value = is_by_value.then(|| unsafe { *(std::mem::take(&mut address) as *const f32) });
    assert!(address.is_multiple_of(descriptor.value(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)), "a tensor is not aligned");
    let [shape, strides] = [CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_ATTR_TENSOR_STRIDES].map(|name| descriptor.list(name));
    assert!(!shape.contains(&0) && !strides.contains(&0), "cuDNN takes only positive sizes and strides");
    Tensor { id, array: Strided::new(address, dtype, &shape, &strides), value }
}

impl Operation {
    fn new(descriptor: &Descriptor, addresses: &HashMap<i64, Address>) -> Self {
        let (function, operands, output) = match descriptor.kind {
            CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR => {
                let function = descriptor.link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
                let mode = function.value(CUDNN_ATTR_POINTWISE_MODE);
                let operands = vec![
                    CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                    CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                    CUDNN_ATTR_OPERATION_POINTWISE_TDESC,
                ];
                let axis = function.list(CUDNN_ATTR_POINTWISE_AXIS).pop();
                (Function::Pointwise { mode, axis }, operands, CUDNN_ATTR_OPERATION_POINTWISE_YDESC)
            }
            CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR => {
                let factors = vec![CUDNN_ATTR_OPERATION_MATMUL_ADESC, CUDNN_ATTR_OPERATION_MATMUL_BDESC];
                (Function::Matmul, factors, CUDNN_ATTR_OPERATION_MATMUL_CDESC)
            }
            CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR => {
                let op = descriptor.link(CUDNN_ATTR_OPERATION_REDUCTION_DESC).value(CUDNN_ATTR_REDUCTION_OPERATOR);
                let operands = vec![CUDNN_ATTR_OPERATION_REDUCTION_XDESC];
                (Function::Reduction(op), operands, CUDNN_ATTR_OPERATION_REDUCTION_YDESC)
            }
            CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR => {
                (Function::Transpose, vec![CUDNN_ATTR_OPERATION_RESHAPE_XDESC], CUDNN_ATTR_OPERATION_RESHAPE_YDESC)
            }
            kind => {
                let found = CONVOLUTIONS.into_iter().find(|(names, _)| !descriptor.links(names[3]).is_empty());
                let (names, result) = found.unwrap_or_else(|| panic!("there is no operation {kind:?}"));
                let mut parts = names[..3].to_vec();
                let output = parts.remove(result);
                (Function::Convolution { result, window: descriptor.link(names[3]) }, parts, output)
            }
        };
        let operands = operands.into_iter().flat_map(|name| descriptor.links(name));
        let operands = operands.map(|operand| tensor(&operand, addresses)).collect();
        Self { function, operands, output: tensor(&descriptor.link(output), addresses) }
    }

    fn compute(&self, operands: &[Values]) -> Vec<f64> {
        let shape = self.output.shape();
        let each = |value: &dyn Fn(Vec<usize>) -> f64| indices(shape).map(value).collect();
        let first = &operands[0];
        match self.function {
            Function::Pointwise { mode, axis } => each(&|index| {
                let operand = |k: usize| operands[k].at(&index, shape);
                match mode {
                    CUDNN_POINTWISE_ADD => operand(0) + operand(1),
                    CUDNN_POINTWISE_SUB => operand(0) - operand(1),
                    CUDNN_POINTWISE_MUL => operand(0) * operand(1),
                    CUDNN_POINTWISE_DIV => operand(0) / operand(1),
                    CUDNN_POINTWISE_EXP => operand(0).exp(),
                    CUDNN_POINTWISE_LOG => operand(0).ln(),
                    CUDNN_POINTWISE_GEN_INDEX => index[axis.expect("an index has an axis")] as f64,
                    CUDNN_POINTWISE_CMP_GE => (operand(0) >= operand(1)).into(),
                    CUDNN_POINTWISE_BINARY_SELECT => operand(usize::from(operand(2) == 0.0)),
                    _ => panic!("there is no {mode:?}"),
                }
            }),
            Function::Matmul => each(&|index| {
                let &[sample, head, row, column] = &index[..] else { panic!("a product has four dimensions") };
                let depth = first.shape[3];
                let right = |k| operands[1].at(&[sample, head, k, column], &[shape[0], shape[1], depth, shape[3]]);
                (0..depth).map(|k| first.at(&[sample, head, row, k], first.shape) * right(k)).sum()
            }),
            Function::Reduction(op) => {
                assert_eq!(shape, [&first.shape[..3], &[1]].concat());
                let combine = |a: f64, b| if op == CUDNN_REDUCE_TENSOR_ADD { a + b } else { a.max(b) };
                first.all.chunks(first.shape[3]).filter_map(|row| row.iter().copied().reduce(combine)).collect()
            }
            Function::Transpose => {
                assert_eq!(self.output.array.layout, self.operands[0].array.layout.transpose(2, 3));
                each(&|index| first.at(&[index[0], index[1], index[3], index[2]], first.shape))
            }
            Function::Convolution { result, ref window } => self.convolve(result, window, operands),
        }
    }

    /// The input, the weight and the output of a convolution.
    fn parts(&self, result: usize) -> [&Tensor; 3] {
        let mut parts = [&self.operands[0], &self.operands[1], &self.output];
        parts[result..].rotate_right(1);
        parts
    }

    fn convolve(&self, result: usize, window: &Descriptor, operands: &[Values]) -> Vec<f64> {
        let [input, weight, output] = self.parts(result).map(Tensor::shape);
        let names = [
            CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS,
            CUDNN_ATTR_CONVOLUTION_POST_PADDINGS,
            CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES,
            CUDNN_ATTR_CONVOLUTION_DILATIONS,
        ];
        let [near, far, stride, dilation] = names.map(|name| window.list::<usize>(name));
        let size = |k: usize| (near[k] + input[k + 2] + far[k] - (weight[k + 2] - 1) * dilation[k] - 1) / stride[k] + 1;
        assert!(stride.len() >= 2 && output[2..].iter().copied().eq((0..stride.len()).map(size)));
        let outputs_per_group = output[1] / (input[1] / weight[1]);
        let taps: Vec<_> = indices(&weight[1..]).collect();
        let mut sums = vec![0.0; self.output.array.layout.numel()];
        for (at_output, position) in indices(output).enumerate() {
            for (at_tap, tap) in taps.iter().enumerate() {
                let channel = position[1] / outputs_per_group * weight[1] + tap[0];
                let at_input = (0..stride.len()).try_fold(position[0] * input[1] + channel, |offset, k| {
                    let pixel = (position[k + 2] * stride[k] + tap[k + 1] * dilation[k]).checked_sub(near[k])?;
                    (pixel < input[k + 2]).then(|| offset * input[k + 2] + pixel)
                });
                let Some(at_input) = at_input else { continue };
                let mut places = [at_input, position[1] * taps.len() + at_tap, at_output];
                places[result..].rotate_left(1);
                sums[places[2]] += operands[0].all[places[0]] * operands[1].all[places[1]];
            }
        }
        sums
    }
}

impl Graph {
    pub(super) fn new(graph: &Descriptor, addresses: &HashMap<i64, Address>, uses_tensor_cores: bool) -> Self {
        let operations = graph.links(CUDNN_ATTR_OPERATIONGRAPH_OPS);
        Self {
            operations: operations.iter().map(|operation| Operation::new(operation, addresses)).collect(),
            uses_tensor_cores,
        }
    }

    fn rounds_to_tf32(&self, operation: &Operation) -> bool {
        let is_convolution = matches!(operation.function, Function::Convolution { .. });
        is_convolution && self.uses_tensor_cores && operation.output.array.dtype == DType::F32
    }

    pub(super) fn run(&self) {
        let mut known: HashMap<i64, Vec<f64>> = HashMap::new();
        for operation in &self.operations {
            for Tensor { id, array, value } in &operation.operands {
                let round = if self.rounds_to_tf32(operation) { to_tf32 } else { |value| value };
                let read = || array.numbers().iter().map(|number| round(number.re)).collect();
                known.entry(*id).or_insert_with(|| value.map_or_else(read, |value| vec![value.into()]));
            }
            let operands =
                operation.operands.iter().map(|tensor| Values { shape: tensor.shape(), all: &known[&tensor.id] });
            let results = operation.compute(&operands.collect::<Vec<_>>());
            let Tensor { id, array, .. } = &operation.output;
            let results =
                Array::from_slice(&results, &array.layout.shape).and_then(|results| results.cast(array.dtype));
            let results = results.expect("the host has room");
            if array.address != 0 {
                array.set(&results);
            }
            known.insert(*id, results.to_vec().expect("the host has room"));
        }
    }

    pub(super) fn trace(&self) {
        let tensors = self.operations.iter().flat_map(|operation| operation.operands.iter().chain([&operation.output]));
        let stored = tensors.filter(|tensor| tensor.array.address != 0);
        let sizes: HashMap<_, _> = stored.map(|x| (x.id, x.array.layout.numel() * x.array.dtype.size())).collect();
        let mut bytes: usize = sizes.values().sum();
        let first = &self.operations[0];
        let dtype = if self.rounds_to_tf32(first) { "tf32".into() } else { first.operands[0].array.dtype.to_string() };
        if let Function::Convolution { result, .. } = first.function {
            let [input, weight, output] = first.parts(result).map(|part| &part.array.layout);
            assert_eq!(input.strides[1], 1, "a convolution is not channels-last");
            let operations = 2 * output.numel() * weight.numel() / weight.shape[0];
            return trace::write("convolution", &[("dtype", &dtype), ("operations", &operations), ("bytes", &bytes)]);
        }
        let is_select =
            |x: &Operation| matches!(x.function, Function::Pointwise { mode: CUDNN_POINTWISE_BINARY_SELECT, .. });
        // A causal kernel skips the tiles that are hidden.
        let share = if self.operations.iter().any(is_select) { 2 } else { 1 };
        let products: Vec<_> = self.operations.iter().filter(|x| matches!(x.function, Function::Matmul)).collect();
        let work = |product: &&Operation| 2 * product.output.array.layout.numel() * product.operands[0].shape()[3];
        let operations = products.iter().map(work).sum::<usize>() / share;
        if products.len() > 2 {
            // The backward pass writes the scores' gradients to its workspace as halves, and reads them again.
            bytes += 4 * products[0].output.array.layout.numel() / share;
        }
        trace::write("attention", &[("dtype", &dtype), ("operations", &operations), ("bytes", &bytes)]);
    }
}
