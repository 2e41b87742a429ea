//! Formulas that exporters spell out for older operator sets, and that run faster as the one operator of a newer set.
//!
//! Only a formula's last node is replaced. The others are dropped later, unless something else reads them.

use std::collections::HashMap;
use std::f64::consts::SQRT_2;

use tapegrad_tensor::Tensor;

use super::graph::{Attribute, Graph, Node, Slot, Source};
use super::operators::{self, NEWEST_OPSET};

/// What a node becomes.
struct Replacement {
    operator: &'static str,
    inputs: Vec<Slot>,
    attributes: Vec<(String, Attribute)>,
}

pub(super) fn replace(graph: &mut Graph, sources: &[Source]) {
    let producers = graph.nodes.iter().filter_map(|node| Some((only_output(node)?, node))).collect();
    let formulas = Formulas { producers, sources };
    let find = |node| only_output(node).and_then(|y| formulas.gelu(y).or_else(|| formulas.layer_norm(y)));
    let found: Vec<_> = graph.nodes.iter().map(find).collect();
    for (node, replacement) in graph.nodes.iter_mut().zip(found) {
        let Some(Replacement { operator, inputs, attributes }) = replacement else { continue };
        node.operator = operators::find("", operator).expect("it is in the table");
        node.version = NEWEST_OPSET;
        node.inputs = inputs.into_iter().map(Some).collect();
        node.attributes = attributes;
    }
}

fn only_output(node: &Node) -> Option<Slot> {
    if let [output] = node.outputs[..] { output } else { None }
}

/// How the values of one graph are computed.
struct Formulas<'a> {
    producers: HashMap<Slot, &'a Node>,
    sources: &'a [Source],
}

impl Formulas<'_> {
    /// `x (erf(x / √2) + 1) 0.5`, where either of the products may come first.
    fn gelu(&self, y: Slot) -> Option<Replacement> {
        let is_gate = |gate, x| {
            let erf = self.beside(gate, "Add", 1.0).and_then(|erf| self.operands(erf, "Erf"));
            let quotient = erf.and_then(|[quotient]| self.operands(quotient, "Div"));
            quotient.is_some_and(|[dividend, divisor]| dividend == x && self.is_number(divisor, SQRT_2))
        };
        let [x, _] = match self.beside(y, "Mul", 0.5) {
            Some(product) => self.either_way(product, "Mul").find(|&[x, gate]| is_gate(gate, x))?,
            None => {
                let unhalved = |[half, gate]: [Slot; 2]| Some([self.beside(half, "Mul", 0.5)?, gate]);
                self.either_way(y, "Mul").filter_map(unhalved).find(|&[x, gate]| is_gate(gate, x))?
            }
        };
        Some(Replacement { operator: "Gelu", inputs: vec![x], attributes: Vec::new() })
    }

    /// `(x - mean(x)) / sqrt(mean((x - mean(x))²) + eps) weight + bias`, over the last dimension.
    fn layer_norm(&self, y: Slot) -> Option<Replacement> {
        let [scaled, bias] = self.operands(y, "Add")?;
        let [normalised, weight] = self.operands(scaled, "Mul")?;
        let [centred, deviation] = self.operands(normalised, "Div")?;
        let [x, mean] = self.operands(centred, "Sub")?;
        let [radicand] = self.operands(deviation, "Sqrt")?;
        let [variance, eps] = self.operands(radicand, "Add")?;
        let [base, exponent] = self.operands(self.averaged(variance)?, "Pow")?;
        let attributes = vec![("epsilon".into(), Attribute::Float(self.number(eps)?.item().ok()?))];
        let fits = self.averaged(mean)? == x && base == centred && self.is_number(exponent, 2.0);
        fits.then(|| Replacement { operator: "LayerNormalization", inputs: vec![x, weight, bias], attributes })
    }

    /// The inputs of the node that computes `value`, if it is this `operator`.
    fn operands<const N: usize>(&self, value: Slot, operator: &str) -> Option<[Slot; N]> {
        let node = self.producers.get(&value).filter(|node| node.operator.name == operator)?;
        node.inputs.iter().copied().collect::<Option<Vec<_>>>()?.try_into().ok()
    }

    /// The operands of a commutative operator, in both orders.
    fn either_way(&self, value: Slot, operator: &str) -> impl Iterator<Item = [Slot; 2]> {
        self.operands(value, operator).into_iter().flat_map(|[a, b]| [[a, b], [b, a]])
    }

    /// The other operand of a commutative operator, if one is this `number`.
    fn beside(&self, value: Slot, operator: &str, number: f64) -> Option<Slot> {
        self.either_way(value, operator).find(|&[_, other]| self.is_number(other, number)).map(|[operand, _]| operand)
    }

    /// What `mean` is the mean of, if that is over the last dimension and keeps it.
    fn averaged(&self, mean: Slot) -> Option<Slot> {
        let [x] = self.operands(mean, "ReduceMean")?;
        let attributes = &self.producers[&mean].attributes;
        let is_last =
            |(name, value): &(String, _)| matches!((&**name, value), ("axes", Attribute::Ints(axes)) if *axes == [-1]);
        let keeps = |(name, value): &(String, _)| matches!((&**name, value), ("keepdims", &Attribute::Int(1)));
        (attributes.iter().any(is_last) && attributes.iter().all(|each| is_last(each) || keeps(each))).then_some(x)
    }

    /// A constant float without dimensions.
    fn number(&self, value: Slot) -> Option<&Tensor> {
        let Source::Constant(tensor) = &self.sources[value] else { return None };
        (tensor.dim() == 0 && tensor.is_floating_point()).then_some(tensor)
    }

    /// Whether `value` is `expected`, as nearly as its dtype allows.
    fn is_number(&self, value: Slot, expected: f64) -> bool {
        let is_equal = |number: &Tensor| number.equal(number.full_like(expected)?);
        self.number(value).is_some_and(|number| is_equal(number).unwrap_or(false))
    }
}
