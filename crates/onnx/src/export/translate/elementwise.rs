//! Element-wise ops, and new tensors.

use tapegrad_tensor::seam::Source;
use tapegrad_tensor::seam::core::ops::elementwise::Op;
use tapegrad_tensor::seam::core::ops::random::Distribution;
use tapegrad_tensor::{DType, Result, Scalar};

use super::{Operand, Translator};
use crate::export::graph::{Id, Numbers, Value, float, int, text};

/// The operator that takes an op's operands just as they are.
fn same_operator(op: Op, dtype: DType) -> Option<&'static str> {
    let is_bool = dtype == DType::Bool;
    Some(match op {
        Op::Add | Op::Maximum | Op::ClampMin | Op::BitOr if is_bool => "Or",
        Op::Mul | Op::Minimum | Op::ClampMax | Op::BitAnd if is_bool => "And",
        Op::BitXor if is_bool => "Xor",
        Op::Neg => "Neg",
        Op::Abs => "Abs",
        Op::Sign => "Sign",
        Op::Floor => "Floor",
        Op::Ceil => "Ceil",
        Op::Round => "Round",
        Op::Add => "Add",
        Op::Sub => "Sub",
        Op::Mul => "Mul",
        // Only integers come here for the last two.
        Op::Div | Op::TruncDivide => "Div",
        Op::Remainder => "Mod",
        Op::Maximum | Op::ClampMin => "Max",
        Op::Minimum | Op::ClampMax => "Min",
        Op::Clamp => "Clip",
        Op::Pow => "Pow",
        Op::Sqrt => "Sqrt",
        Op::Exp => "Exp",
        Op::Log => "Log",
        Op::Sin => "Sin",
        Op::Cos => "Cos",
        Op::Tan => "Tan",
        Op::Asin => "Asin",
        Op::Acos => "Acos",
        Op::Atan => "Atan",
        Op::Sinh => "Sinh",
        Op::Cosh => "Cosh",
        Op::Tanh => "Tanh",
        Op::Asinh => "Asinh",
        Op::Acosh => "Acosh",
        Op::Atanh => "Atanh",
        Op::Erf => "Erf",
        Op::Relu if dtype.is_floating_point() => "Relu",
        Op::Sigmoid => "Sigmoid",
        Op::Softplus => "Softplus",
        Op::Gelu => "Gelu",
        Op::Hardswish => "HardSwish",
        Op::Mish => "Mish",
        Op::BitAnd => "BitwiseAnd",
        Op::BitOr => "BitwiseOr",
        Op::BitXor => "BitwiseXor",
        Op::Eq => "Equal",
        Op::Lt => "Less",
        Op::Le => "LessOrEqual",
        Op::Gt => "Greater",
        Op::Ge => "GreaterOrEqual",
        Op::Where => "Where",
        _ => return None,
    })
}

impl Translator<'_> {
    pub(super) fn elementwise(&mut self, op: Op, dtype: DType, operands: &[Operand<'_>]) -> Result<Id> {
        // ONNX does not order booleans, and runtimes seldom choose between them.
        let needs_numbers = dtype == DType::Bool && matches!(op, Op::Lt | Op::Le | Op::Gt | Op::Ge | Op::Where);
        let computed = if needs_numbers { DType::I32 } else { dtype };
        let mut inputs = Vec::new();
        for (position, x) in operands.iter().enumerate() {
            let is_condition = op == Op::Where && position == 0;
            inputs.push(if is_condition { x.id } else { self.graph.cast(x.id, x.dtype, computed) });
        }
        let graph = &mut self.graph;
        Ok(match (op, same_operator(op, dtype)) {
            (Op::Where, Some(operator)) => {
                let chosen = graph.op(operator, &inputs);
                graph.cast(chosen, computed, dtype)
            }
            (_, Some(operator)) => graph.op(operator, &inputs),
            (Op::Relu, _) => {
                let zero = graph.integer(0, dtype);
                graph.op("Max", &[inputs[0], zero])
            }
            (Op::Fmod, _) => graph.op_with("Mod", &inputs, [int("fmod", 1)]),
            (Op::GeluTanh, _) => graph.op_with("Gelu", &inputs, [text("approximate", "tanh")]),
            (Op::Hardsigmoid, _) => graph.op_with("HardSigmoid", &inputs, [float("alpha", 1.0 / 6.0)]),
            (Op::LeakyRelu | Op::Elu, _) if let Value::Numbers(Numbers::Real(bits, _)) = graph.values[inputs[1]] => {
                let operator = if op == Op::Elu { "Elu" } else { "LeakyRelu" };
                graph.op_with(operator, &inputs[..1], [float("alpha", f64::from_bits(bits))])
            }
            (Op::LeakyRelu, _) => graph.op("PRelu", &inputs),
            _ => return self.refuse(format_args!("the element-wise function {}", op.name())),
        })
    }

    pub(super) fn create(&mut self, source: &Source, shape: &[usize], dtype: DType) -> Result<Id> {
        let graph = &mut self.graph;
        let (operator, attributes) = match *source {
            Source::Fill(value) => {
                let value = match value {
                    Scalar::Bool(value) => graph.integer(value.into(), dtype),
                    Scalar::Int(value) => graph.integer(value, dtype),
                    Scalar::Float(value) => graph.real(value, dtype),
                    _ => return self.refuse("complex numbers"),
                };
                return Ok(if shape.is_empty() { value } else { graph.expand(value, shape) });
            }
            Source::Count => {
                let bounds =
                    [0, shape.iter().product::<usize>() as i64, 1].map(|bound| graph.integer(bound, DType::I64));
                let count = graph.op("Range", &bounds);
                let count = if shape.len() == 1 { count } else { graph.reshape(count, shape) };
                return Ok(graph.cast(count, DType::I64, dtype));
            }
            Source::Random(Distribution::Uniform { low, high }, _) => {
                ("RandomUniformLike", [float("low", low), float("high", high)])
            }
            Source::Random(Distribution::Normal { mean, std }, _) => {
                ("RandomNormalLike", [float("mean", mean), float("scale", std)])
            }
            Source::Random(Distribution::Bernoulli { .. }, _) => return Err(graph.origin.error(IS_TRAINING)),
            Source::Random(Distribution::Integers { .. }, _) => return self.refuse("random integers"),
        };
        let zero = graph.real(0.0, dtype);
        let template = graph.expand(zero, shape);
        Ok(graph.op_with(operator, &[template], attributes))
    }
}

pub(super) const IS_TRAINING: &str = "it draws a random mask, which an exported model would draw for ever; put the model in evaluation mode with `eval()`";
