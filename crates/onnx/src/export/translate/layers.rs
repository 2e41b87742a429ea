//! Products, and the fused primitives.

use tapegrad_tensor::seam::core::ops::attention::Attention;
use tapegrad_tensor::seam::core::ops::norm::{Norm, Over, by_channel};
use tapegrad_tensor::{DType, Result};

use super::elementwise::IS_TRAINING;
use super::{Operand, Translator};
use crate::export::graph::{Id, float, int};

impl Translator<'_> {
    pub(super) fn matmul(&mut self, operands: &[Operand<'_>], transposed: [bool; 2]) -> Id {
        let ids: Vec<_> = operands.iter().map(|operand| operand.id).collect();
        if operands[..2].iter().all(|factor| factor.shape.len() == 2 && factor.dtype.is_floating_point()) {
            return self.graph.op_with("Gemm", &ids, [int("transA", transposed[0]), int("transB", transposed[1])]);
        }
        let factors = [0, 1].map(|side| {
            let rank = operands[side].shape.len();
            let mut order: Vec<_> = (0..rank).collect();
            if transposed[side] {
                order.swap(rank - 2, rank - 1);
            }
            self.graph.permute(ids[side], &order)
        });
        let product = self.graph.op("MatMul", &factors);
        ids.get(2).map_or(product, |&bias| self.graph.op("Add", &[product, bias]))
    }

    pub(super) fn softmax(&mut self, x: &Operand<'_>, dim: usize, log: bool) -> Id {
        self.graph.op_with(if log { "LogSoftmax" } else { "Softmax" }, &[x.id], [int("axis", dim)])
    }

    /// The input is `[samples, channels, ..]`, and the weight and the bias may be wider than it.
    pub(super) fn norm(&mut self, norm: &Norm, operands: &[Operand<'_>]) -> Result<Id> {
        let x = &operands[0];
        let [samples, channels, positions] = by_channel(x.shape);
        let wide = x.dtype.promote(DType::F32);
        let graph = &mut self.graph;
        let input = graph.cast(x.id, x.dtype, wide);
        let [weight, bias] = [(1, 1.0), (2, 0.0)].map(|(position, neutral)| match operands.get(position) {
            Some(given) => given.id,
            None => {
                let neutral = graph.real(neutral, wide);
                graph.expand(neutral, &[channels])
            }
        });
        let epsilon = float("epsilon", norm.eps);
        let result = match (norm.over, norm.centred) {
            (Over::Groups(1), centred) if positions == 1 => {
                let rows = graph.reshape(input, &x.shape[..2]);
                let rows = match centred {
                    true => graph.op_with("LayerNormalization", &[rows, weight, bias], [epsilon]),
                    false => graph.op_with("RMSNormalization", &[rows, weight], [epsilon]),
                };
                graph.reshape(rows, x.shape)
            }
            (Over::Groups(groups), true) if x.shape.len() == 2 => {
                let planes = graph.reshape(input, &[samples, channels, 1]);
                let planes =
                    graph.op_with("GroupNormalization", &[planes, weight, bias], [epsilon, int("num_groups", groups)]);
                graph.reshape(planes, x.shape)
            }
            (Over::Groups(groups), true) if groups == channels => {
                graph.op_with("InstanceNormalization", &[input, weight, bias], [epsilon])
            }
            (Over::Groups(groups), true) => {
                graph.op_with("GroupNormalization", &[input, weight, bias], [epsilon, int("num_groups", groups)])
            }
            // The whole batch is normalised as one sample.
            (Over::Batch, true) => {
                let planes = graph.reshape(input, &[samples, channels, positions]);
                let channels_first = graph.permute(planes, &[1, 0, 2]);
                let sample = graph.reshape(channels_first, &[1, channels, samples * positions]);
                let sample = graph.op_with("InstanceNormalization", &[sample, weight, bias], [epsilon]);
                let channels_first = graph.reshape(sample, &[channels, samples, positions]);
                let planes = graph.permute(channels_first, &[1, 0, 2]);
                graph.reshape(planes, x.shape)
            }
            _ => return self.refuse("an RMS norm over groups"),
        };
        Ok(graph.cast(result, wide, x.dtype))
    }

    /// ONNX's operator takes exactly two leading dimensions.
    pub(super) fn attention(&mut self, attention: &Attention, operands: &[Operand<'_>], shape: &[usize]) -> Result<Id> {
        if attention.dropout.is_some() {
            return Err(self.graph.origin.error(IS_TRAINING));
        }
        let graph = &mut self.graph;
        let (leading, _) = shape.split_at(shape.len() - 2);
        let (batch, heads) = leading.split_at(leading.len().min(1));
        let mut inputs = Vec::new();
        for x in operands {
            let input = graph.cast(x.id, x.dtype, operands[0].dtype);
            let sizes =
                [batch.iter().product(), heads.iter().product(), x.shape[leading.len()], x.shape[leading.len() + 1]];
            inputs.push(if leading.len() == 2 { input } else { graph.reshape(input, &sizes) });
        }
        let result =
            graph.op_with("Attention", &inputs, [float("scale", attention.scale), int("is_causal", attention.causal)]);
        Ok(if leading.len() == 2 { result } else { graph.reshape(result, shape) })
    }
}
