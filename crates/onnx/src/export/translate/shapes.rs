//! Views, reductions, sorting and indexing.

use std::ops::Range;

use tapegrad_tensor::seam::core::Span;
use tapegrad_tensor::seam::core::ops::{reduce, scan};
use tapegrad_tensor::seam::{Primitive, View};
use tapegrad_tensor::{DType, Result};

use super::{Operand, Translator};
use crate::export::graph::{Id, int, text};

impl Translator<'_> {
    pub(super) fn view(&mut self, view: &View, x: &Operand<'_>) -> Id {
        match view {
            View::Reshape(shape) => self.graph.reshape(x.id, shape),
            View::Permute(order) => self.graph.permute(x.id, order),
            View::Expand(shape) => self.graph.expand(x.id, shape),
            View::Slice(spans) => {
                let parts: Vec<_> =
                    spans.iter().copied().enumerate().filter(|(dim, span)| span.len != x.shape[*dim]).collect();
                self.slice(x.id, x.shape, &parts)
            }
            View::Unfold { .. } | View::Diagonal => unreachable!("these are lowered"),
        }
    }

    /// A span that runs to the end of its dimension is written so, and then needs no formula for its length.
    pub(super) fn slice(&mut self, x: Id, shape: &[usize], parts: &[(usize, Span)]) -> Id {
        if parts.is_empty() {
            return x;
        }
        let end = |&(dim, Span { start, len, step }): &(usize, Span)| match start + len * step {
            end if end >= shape[dim] && step > 1 => i64::MAX,
            end => end as i64,
        };
        let starts = self.graph.integers(parts.iter().map(|(_, span)| span.start as i64));
        let ends = self.graph.integers(parts.iter().map(end));
        let axes = self.graph.integers(parts.iter().map(|(dim, _)| *dim as i64));
        let steps = self.graph.integers(parts.iter().map(|(_, span)| span.step as i64));
        self.graph.op("Slice", &[x, starts, ends, axes, steps])
    }

    pub(super) fn concat(&mut self, parts: &[Operand<'_>], dim: usize) -> Id {
        self.graph.op_with("Concat", &parts.iter().map(|part| part.id).collect::<Vec<_>>(), [int("axis", dim)])
    }

    pub(super) fn reduce(
        &mut self,
        x: &Operand<'_>,
        op: reduce::Op,
        [dims, dropped]: [u64; 2],
        divisor: Option<usize>,
    ) -> Id {
        let members = |mask: u64| (0..x.shape.len()).filter(|dim| mask >> dim & 1 == 1).collect::<Vec<_>>();
        let is_mean = divisor == Some(members(dims).iter().map(|&dim| x.shape[dim]).product());
        let operator = match op {
            reduce::Op::Sum if is_mean => "ReduceMean",
            reduce::Op::Sum => "ReduceSum",
            reduce::Op::Prod => "ReduceProd",
            reduce::Op::Max => "ReduceMax",
            reduce::Op::Min => "ReduceMin",
        };
        let (mut result, dtype) = self.as_number(x);
        let graph = &mut self.graph;
        if dims != 0 {
            let axes = graph.sizes(&members(dims));
            result = graph.op_with(operator, &[result, axes], [int("keepdims", dropped != dims)]);
        }
        if dropped != 0 && dropped != dims {
            let axes = graph.sizes(&members(dropped));
            result = graph.op("Squeeze", &[result, axes]);
        }
        if let Some(divisor) = divisor.filter(|_| !is_mean) {
            let divisor = graph.real(divisor as f64, dtype);
            result = graph.op("Div", &[result, divisor]);
        }
        graph.cast(result, dtype, x.dtype)
    }

    pub(super) fn scan(&mut self, x: &Operand<'_>, op: scan::Op, dim: usize, reverse: bool) -> Result<Id> {
        if op != scan::Op::Sum {
            return self.refuse("any running total but a sum");
        }
        let axis = self.graph.integer(dim as i64, DType::I64);
        Ok(self.graph.op_with("CumSum", &[x.id, axis], [int("reverse", reverse)]))
    }

    pub(super) fn arg_extreme(&mut self, x: &Operand<'_>, dim: usize, largest: bool) -> Id {
        let (numbers, _) = self.as_number(x);
        self.graph.op_with(if largest { "ArgMax" } else { "ArgMin" }, &[numbers], [int("axis", dim)])
    }

    pub(super) fn argsort(&mut self, x: &Operand<'_>, dim: usize, descending: bool, ranks: &Range<usize>) -> Id {
        let (numbers, _) = self.as_number(x);
        let count = self.graph.sizes(&[ranks.end]);
        let [_, order] =
            self.graph.node("TopK", &[Some(numbers), Some(count)], [int("axis", dim), int("largest", descending)]);
        let wanted = (ranks.start > 0).then_some((dim, Span { start: ranks.start, len: ranks.len(), step: 1 }));
        self.slice(order, x.shape, wanted.as_slice())
    }

    /// A lookup of whole slices arrives as an index that is expanded over the other dimensions.
    pub(super) fn gather(&mut self, x: &Operand<'_>, index: &Operand<'_>, dim: usize) -> Result<Id> {
        if let Some(expansion) =
            self.producer(index.value).filter(|p| matches!(p.primitive, Primitive::View(View::Expand(_))))
        {
            let source = self.operand(expansion.operands[0].value)?;
            let len = index.shape[dim];
            let only_along_dim = (0..index.shape.len()).map(|other| if other == dim { len } else { 1 });
            if source.shape.iter().copied().eq(only_along_dim) {
                let list = self.graph.reshape(source.id, &[len]);
                return Ok(self.graph.op_with("Gather", &[x.id, list], [int("axis", dim)]));
            }
        }
        Ok(self.graph.op_with("GatherElements", &[x.id, index.id], [int("axis", dim)]))
    }

    pub(super) fn scatter(&mut self, operands: &[Operand<'_>], dim: usize, op: Option<reduce::Op>) -> Id {
        let reduction = match op {
            None => "none",
            Some(reduce::Op::Sum) => "add",
            Some(reduce::Op::Prod) => "mul",
            Some(reduce::Op::Max) => "max",
            Some(reduce::Op::Min) => "min",
        };
        let inputs = [0, 1, 2].map(|position| operands[position].id);
        self.graph.op_with("ScatterElements", &inputs, [int("axis", dim), text("reduction", reduction)])
    }
}
