//! Turns the tensors and the operations of a graph into descriptors.

use cudarc::cudnn::sys::cudnnBackendAttributeName_t::*;
use cudarc::cudnn::sys::cudnnBackendDescriptorType_t::*;
use cudarc::cudnn::sys::cudnnDataType_t::{self, *};
use cudarc::cudnn::sys::cudnnPointwiseMode_t::*;
use cudarc::cudnn::sys::{self, cudnnReduceTensorOp_t::*};
use tapegrad_core::ops::conv::ConvPart;
use tapegrad_core::{DType, Result};

use super::descriptor::{Descriptor, Link};
use crate::dnn::{Id, Operation, Place, Pointwise, Reduction, Structure, Tensor, Window};
use crate::variant::WIDEST;

/// The descriptor of a whole graph, with all that it refers to.
pub(super) struct OperationGraph {
    pub(super) whole: Descriptor,
    _parts: Vec<Descriptor>,
}

/// The number by which cuDNN knows a tensor.
pub(super) fn unique_id(tensor: Id) -> i64 {
    tensor as i64 + 1
}

impl OperationGraph {
    /// With `varying_sizes`, its kernels can serve other sizes too.
    pub(super) fn new(handle: sys::cudnnHandle_t, structure: &Structure, varying_sizes: bool) -> Result<Self> {
        let tensors = structure.tensors.iter().enumerate().map(|(id, tensor)| describe_tensor(id, tensor));
        let mut parts = Parts { structure, made: tensors.collect::<Result<_>>()? };
        let operations = structure.operations.iter().map(|operation| parts.operation(operation));
        let operations = operations.collect::<Result<Vec<_>>>()?;
        let mut whole = Descriptor::new(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)?
            .with(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, &[handle])?
            .with(CUDNN_ATTR_OPERATIONGRAPH_OPS, &operations)?;
        if varying_sizes {
            whole = whole.with(CUDNN_ATTR_OPERATIONGRAPH_IS_DYNAMIC_SHAPE_ENABLED, &[true])?;
        }
        Ok(Self { whole: whole.finish()?, _parts: parts.made })
    }
}

fn describe_tensor(id: Id, Tensor { dtype, shape, strides, place }: &Tensor) -> Result<Descriptor> {
    let alignment = if let Place::Device(alignment) = *place { alignment } else { WIDEST };
    Descriptor::new(CUDNN_BACKEND_TENSOR_DESCRIPTOR)?
        .with(CUDNN_ATTR_TENSOR_UNIQUE_ID, &[unique_id(id)])?
        .with(CUDNN_ATTR_TENSOR_DATA_TYPE, &[data_type(*dtype)])?
        .with_sizes(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)?
        .with_sizes(CUDNN_ATTR_TENSOR_STRIDES, strides)?
        .with_sizes(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, &[alignment])?
        .with(CUDNN_ATTR_TENSOR_IS_VIRTUAL, &[*place == Place::Virtual])?
        .with(CUDNN_ATTR_TENSOR_IS_BY_VALUE, &[*place == Place::Host])?
        .finish()
}

fn data_type(dtype: DType) -> cudnnDataType_t {
    match dtype {
        DType::Bool => CUDNN_DATA_BOOLEAN,
        DType::I32 => CUDNN_DATA_INT32,
        DType::F16 => CUDNN_DATA_HALF,
        DType::BF16 => CUDNN_DATA_BFLOAT16,
        DType::F32 => CUDNN_DATA_FLOAT,
        DType::F64 => CUDNN_DATA_DOUBLE,
        other => unreachable!("no graph has a tensor of {other}"),
    }
}

/// The descriptors that have been made so far. Those of the tensors come first.
struct Parts<'a> {
    structure: &'a Structure,
    made: Vec<Descriptor>,
}

impl Parts<'_> {
    fn keep(&mut self, descriptor: Descriptor) -> Result<Link> {
        let link = descriptor.link();
        self.made.push(descriptor.finish()?);
        Ok(link)
    }

    fn tensor(&self, id: Id) -> [Link; 1] {
        [self.made[id].link()]
    }

    fn operation(&mut self, operation: &Operation) -> Result<Link> {
        let descriptor = match *operation {
            Operation::Pointwise { op, ref inputs, output } => self.pointwise(op, inputs, output)?,
            Operation::Matmul { factors, output } => self.matmul(factors, output)?,
            Operation::Reduce { op, input, output } => self.reduction(op, input, output)?,
            Operation::Reshape { input, output } => Descriptor::new(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)?
                .with(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, &self.tensor(input))?
                .with(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, &self.tensor(output))?,
            Operation::Convolution { result, ref window, parts } => self.convolution(result, window, parts)?,
        };
        self.keep(descriptor)
    }

    fn pointwise(&mut self, op: Pointwise, inputs: &[Id], output: Id) -> Result<Descriptor> {
        let mode = match op {
            Pointwise::Add => CUDNN_POINTWISE_ADD,
            Pointwise::Sub => CUDNN_POINTWISE_SUB,
            Pointwise::Mul => CUDNN_POINTWISE_MUL,
            Pointwise::Div => CUDNN_POINTWISE_DIV,
            Pointwise::Exp => CUDNN_POINTWISE_EXP,
            Pointwise::Log => CUDNN_POINTWISE_LOG,
            Pointwise::Index(_) => CUDNN_POINTWISE_GEN_INDEX,
            Pointwise::AtLeast => CUDNN_POINTWISE_CMP_GE,
            Pointwise::Select => CUDNN_POINTWISE_BINARY_SELECT,
        };
        let precision = if op == Pointwise::AtLeast { CUDNN_DATA_BOOLEAN } else { CUDNN_DATA_FLOAT };
        let mut function = Descriptor::new(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)?
            .with(CUDNN_ATTR_POINTWISE_MODE, &[mode])?
            .with(CUDNN_ATTR_POINTWISE_MATH_PREC, &[precision])?;
        if let Pointwise::Index(dim) = op {
            function = function.with_sizes(CUDNN_ATTR_POINTWISE_AXIS, &[dim])?;
        }
        let operation = Descriptor::new(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)?
            .with(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, &[self.keep(function)?])?
            .with(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, &self.tensor(output))?;
        let names = [
            CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
            CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
            CUDNN_ATTR_OPERATION_POINTWISE_TDESC,
        ];
        names
            .into_iter()
            .zip(inputs)
            .try_fold(operation, |operation, (name, &id)| operation.with(name, &self.tensor(id)))
    }

    fn matmul(&mut self, [a, b]: [Id; 2], output: Id) -> Result<Descriptor> {
        let product =
            Descriptor::new(CUDNN_BACKEND_MATMUL_DESCRIPTOR)?.with(CUDNN_ATTR_MATMUL_COMP_TYPE, &[CUDNN_DATA_FLOAT])?;
        Descriptor::new(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)?
            .with(CUDNN_ATTR_OPERATION_MATMUL_DESC, &[self.keep(product)?])?
            .with(CUDNN_ATTR_OPERATION_MATMUL_ADESC, &self.tensor(a))?
            .with(CUDNN_ATTR_OPERATION_MATMUL_BDESC, &self.tensor(b))?
            .with(CUDNN_ATTR_OPERATION_MATMUL_CDESC, &self.tensor(output))
    }

    fn reduction(&mut self, op: Reduction, input: Id, output: Id) -> Result<Descriptor> {
        let op = if op == Reduction::Sum { CUDNN_REDUCE_TENSOR_ADD } else { CUDNN_REDUCE_TENSOR_MAX };
        let reduction = Descriptor::new(CUDNN_BACKEND_REDUCTION_DESCRIPTOR)?
            .with(CUDNN_ATTR_REDUCTION_OPERATOR, &[op])?
            .with(CUDNN_ATTR_REDUCTION_COMP_TYPE, &[CUDNN_DATA_FLOAT])?;
        Descriptor::new(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)?
            .with(CUDNN_ATTR_OPERATION_REDUCTION_DESC, &[self.keep(reduction)?])?
            .with(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, &self.tensor(input))?
            .with(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, &self.tensor(output))
    }

    fn convolution(&mut self, result: ConvPart, window: &Window, parts: [Id; 3]) -> Result<Descriptor> {
        let is_double = self.structure.tensors[parts[0]].dtype == DType::F64;
        let convolution = Descriptor::new(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)?
            .with(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, &[if is_double { CUDNN_DATA_DOUBLE } else { CUDNN_DATA_FLOAT }])?
            .with(CUDNN_ATTR_CONVOLUTION_CONV_MODE, &[sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION])?
            .with_sizes(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, &[window.stride.len()])?
            .with_sizes(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, &window.padding[0])?
            .with_sizes(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, &window.padding[1])?
            .with_sizes(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, &window.stride)?
            .with_sizes(CUDNN_ATTR_CONVOLUTION_DILATIONS, &window.dilation)?;
        let (kind, [input, weight, output, described, alpha, beta]) = match result {
            ConvPart::Output => (
                CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                [
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
                ],
            ),
            ConvPart::Input => (
                CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                [
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
                ],
            ),
            ConvPart::Weight => (
                CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                [
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
                ],
            ),
        };
        let operation = Descriptor::new(kind)?
            .with(described, &[self.keep(convolution)?])?
            .with(input, &self.tensor(parts[0]))?
            .with(weight, &self.tensor(parts[1]))?
            .with(output, &self.tensor(parts[2]))?;
        match is_double {
            true => operation.with(alpha, &[1f64])?.with(beta, &[0f64]),
            false => operation.with(alpha, &[1f32])?.with(beta, &[0f32]),
        }
    }
}
