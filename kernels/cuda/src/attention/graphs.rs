//! Attention as graphs for cuDNN. It fuses them only if their operations come in just this form and order.

use tapegrad_core::ops::attention::Attention;

use super::survival;
use crate::Array;
use crate::dnn::Pointwise::{Add, AtLeast, Div, Exp, Index, Log, Mul, Select, Sub};
use crate::dnn::Reduction::{Max, Sum};
use crate::dnn::{Graph, Id};
use crate::matmul::transposed;

/// The operands of one call, as `[samples, heads, rows, columns]`.
pub(super) struct Piece<'a> {
    pub(super) options: &'a Attention,
    pub(super) inputs: [Array; 3],
    pub(super) mask: Option<Array>,
    /// Under dropout, one for each weight that is kept and zero for the others.
    pub(super) kept: Option<Array>,
}

/// Writes the output, and the logarithm of each query's denominator.
pub(super) fn forward(piece: &Piece, [out, log_sums]: [Array; 2]) -> Graph {
    let [q, k, v] = &piece.inputs;
    let mut graph = Graph::default();
    let factors = [graph.array(q), graph.array(&transposed(k))];
    let scores = piece.scores(&mut graph, factors);
    let scores = piece.hide_future(&mut graph, scores);

    let peaks = graph.reduce_rows(Max, scores);
    let below_peak = graph.map(Sub, &[scores, peaks]);
    let powers = graph.map(Exp, &[below_peak]);
    let sums = graph.reduce_rows(Sum, powers);
    let logarithms = graph.map(Log, &[sums]);
    let statistics = graph.map(Add, &[peaks, logarithms]);
    graph.store(statistics, &log_sums);
    let mut weights = graph.map(Div, &[powers, sums]);

    if let Some(kept) = &piece.kept {
        let raised = graph.scaled(weights, piece.dropout_factor());
        let kept = graph.array(kept);
        weights = graph.map(Mul, &[raised, kept]);
    }
    let weights = graph.rounded(weights, q.dtype);
    let values = graph.array(v);
    let mixed = graph.matmul(weights, values);
    graph.store(mixed, &out);
    graph.structure.family = Some(piece.family());
    graph
}

/// Writes the three gradients. `means` is room for the weighted mean of the gradients of each query's weights.
pub(super) fn backward(piece: &Piece, [grad, out, log_sums, means, dq, dk, dv]: [Array; 7]) -> Graph {
    let [q, k, v] = &piece.inputs;
    let dtype = q.dtype;
    let mut graph = Graph::default();
    let [q, k, v, grad, out] = [q, &transposed(k), &transposed(v), &grad, &out].map(|x| graph.array(x));
    let kept = piece.kept.as_ref().map(|kept| graph.array(kept));
    let dropped = |graph: &mut Graph, x: Id| kept.map_or(x, |kept| graph.map(Mul, &[x, kept]));
    let raised = |graph: &mut Graph, x: Id| kept.map_or(x, |_| graph.scaled(x, piece.dropout_factor()));
    let store_transposed_product = |graph: &mut Graph, a: Id, b: Id, result: &Array| {
        let a = graph.transpose(a);
        let a = graph.rounded(a, dtype);
        let product = graph.matmul(a, b);
        graph.store(product, result);
    };

    // The factor of dropout is taken out of the means here, and put back once they have been subtracted.
    let products = graph.map(Mul, &[grad, out]);
    let sums = graph.reduce_rows(Sum, products);
    let mean = graph.scaled(sums, piece.options.dropout.map_or(1.0, |dropout| survival(&dropout).0 as f32));
    graph.store(mean, &means);

    let scores = piece.scores(&mut graph, [q, k]);
    let log_sums = graph.array(&log_sums);
    let exponents = graph.map(Sub, &[scores, log_sums]);
    let exponents = piece.hide_future(&mut graph, exponents);
    let weights = graph.map(Exp, &[exponents]);
    let mixing = dropped(&mut graph, weights);
    let mixing = raised(&mut graph, mixing);
    store_transposed_product(&mut graph, mixing, grad, &dv);

    let weight_grads = graph.matmul(grad, v);
    let weight_grads = dropped(&mut graph, weight_grads);
    let above_mean = graph.map(Sub, &[weight_grads, mean]);
    let score_grads = graph.map(Mul, &[above_mean, weights]);
    let score_grads = raised(&mut graph, score_grads);
    let product_grads = graph.scaled(score_grads, piece.options.scale as f32);
    store_transposed_product(&mut graph, product_grads, q, &dk);

    // Written straight to its array, this gradient is summed in a fixed order.
    let keys = graph.transpose(k);
    let query_grads = graph.matmul(product_grads, keys);
    graph.store(query_grads, &dq);
    graph
}

impl Piece<'_> {
    /// From the queries and the transposed keys.
    fn scores(&self, graph: &mut Graph, [q, k]: [Id; 2]) -> Id {
        let products = graph.matmul(q, k);
        let scores = graph.scaled(products, self.options.scale as f32);
        let Some(mask) = &self.mask else { return scores };
        let mask = graph.array(mask);
        graph.map(Add, &[scores, mask])
    }

    fn hide_future(&self, graph: &mut Graph, scores: Id) -> Id {
        if !self.options.causal {
            return scores;
        }
        let positions = [2, 3].map(|dim| graph.map(Index(dim), &[scores]));
        let is_seen = graph.map(AtLeast, &positions);
        let hidden = graph.number(f32::NEG_INFINITY);
        graph.map(Select, &[scores, hidden, is_seen])
    }

    fn dropout_factor(&self) -> f32 {
        self.options.dropout.map_or(1.0, |dropout| survival(&dropout).1 as f32)
    }

    /// What a forward kernel is compiled for: all but the number of samples and the lengths. Without it, each new token
    /// of a generation would compile a kernel.
    fn family(&self) -> Vec<usize> {
        let [q, k, v] = self.inputs.each_ref().map(Array::shape);
        let flags = [self.options.causal, self.kept.is_some(), q[2] == 1];
        let repeats = self.mask.iter().flat_map(|mask| mask.shape().iter().map(|&size| size == 1));
        let sizes = [self.inputs[0].dtype as usize, q[1], k[1], q[3], v[3]];
        sizes.into_iter().chain(flags.into_iter().chain(repeats).map(usize::from)).collect()
    }
}
