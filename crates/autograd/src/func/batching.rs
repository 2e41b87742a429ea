//! How each primitive runs on a batch: mostly as itself, with its dimensions shifted by one.

use std::sync::Arc;

use tapegrad_tensor::seam::core::ops::random::Stream;
use tapegrad_tensor::seam::core::{Sizes, Span};
use tapegrad_tensor::seam::{
    self, Call, Conv, ConvPart, Custom, Outputs, Primitive, QuantizedOp, Source, SparseOp, TriangularOp, View,
};
use tapegrad_tensor::{Result, Shape, Tensor, bail, ensure};

use super::Randomness;
use super::vmap::{Mapping, map};

/// The inputs of a primitive under `vmap`.
pub(super) struct Batch<'a> {
    pub(super) mapping: Mapping,
    /// As the mapped function sees them.
    pub(super) items: &'a [Tensor],
    /// With the batch as their first dimension, for those that differ from item to item.
    pub(super) batched: Vec<Option<Tensor>>,
}

impl Batch<'_> {
    /// The outputs, each with the batch first. It is `None` if the primitive has no batched form.
    pub(super) fn run(&self, call: &Call<'_>) -> Result<Option<Outputs>> {
        use Primitive::*;
        let run = |primitive: &Primitive, mut inputs: Vec<Tensor>| Call { primitive, ..*call }.run(&mut inputs);
        let mut primitive = call.primitive.clone();
        let inputs = match &mut primitive {
            Create { source, shape, .. } => {
                *shape = self.with_batch_dim(shape).to_sizes(call.name)?;
                // The stream has room for one item only, so the batch gets a stream of its own.
                if let Source::Random(_, stream) = source {
                    let [low, high, ..] = stream.block();
                    *stream = Stream { key: u64::from(high) << 32 | u64::from(low), counter: 0 };
                }
                Vec::new()
            }
            Cast(_) | Bitcast(_) | Copy | Transfer(_) => self.expanded()?,
            Elementwise { .. } | Triangular(TriangularOp::Solve(_)) => self.aligned(self.items.len(), 0)?,
            View(view) => return Ok(Some(run(&View(self.view(view)?), self.aligned(1, rank_of(view))?)?)),
            Assign(spans) => {
                spans.insert(0, Span::new(0, self.mapping.size));
                self.expanded()?
            }
            Reduce { dims, dropped, .. } => {
                // Both are masks with one bit for each dimension.
                *dims <<= 1;
                *dropped <<= 1;
                self.expanded()?
            }
            Concat { dim } => {
                *dim += 1;
                self.expanded()?
            }
            Matmul { .. } => return self.matmul(call).map(one),
            Conv(conv) => return self.conv(call, conv).map(one),
            Sparse(SparseOp::Product { height }) => {
                return self.mapped(|inputs| seam::sparse_product_by_lookup(*height, inputs));
            }
            Sparse(SparseOp::SampledProduct) => return self.mapped(sampled_product),
            Quantized(QuantizedOp::Matmul(_)) if self.batched[1].is_none() => {
                let x = self.batched_input(0)?;
                let y = run(&primitive, vec![x.flatten(0, -2)?, self.items[1].clone()])?;
                return y[0].unflatten(0, &x.shape()[..x.dim() - 1]).map(one);
            }
            Quantized(_) => bail!(Autograd, call.name, "quantized blocks cannot be mapped over"),
            Adam(_) => bail!(Autograd, "", "an optimizer cannot step under vmap"),
            Custom(op) => {
                *op = Arc::new(Mapped(Arc::clone(op), self.mapping));
                // `Mapped` batches the op's draws, so the `vmap` that is running must not do so again.
                return seam::hide_draws(|| run(&primitive, self.expanded()?)).map(Some);
            }
            other => {
                let op = other.family_mut().expect("every basic primitive has an arm above");
                if op.shape_depends_on_values() {
                    bail!(Autograd, call.name, "the shape of its result depends on values, so vmap cannot batch it");
                }
                if !op.add_batch_dim() {
                    return Ok(None);
                }
                self.expanded()?
            }
        };
        run(&primitive, inputs).map(Some)
    }

    /// `shape` with the size of the batch in front.
    fn with_batch_dim(&self, shape: &[usize]) -> Sizes {
        [self.mapping.size].into_iter().chain(shape.iter().copied()).collect()
    }

    /// An input with the batch first, repeated if all items share it.
    fn batched_input(&self, index: usize) -> Result<Tensor> {
        let item = &self.items[index];
        self.batched[index].clone().map_or_else(|| item.expand(self.with_batch_dim(item.shape())), Ok)
    }

    /// Every input as [`batched_input`](Self::batched_input) gives it.
    pub(super) fn expanded(&self) -> Result<Vec<Tensor>> {
        (0..self.items.len()).map(|index| self.batched_input(index)).collect()
    }

    /// The first `count` inputs, for an op that broadcasts them to `rank` dimensions at least. Shared ones stay as
    /// they are, and the others get ones after the batch, to keep it in front.
    fn aligned(&self, count: usize, rank: usize) -> Result<Vec<Tensor>> {
        let rank = self.items[..count].iter().map(Tensor::dim).fold(rank, usize::max);
        let align = |(item, batched): (&Tensor, &Option<Tensor>)| match batched {
            Some(batched) => {
                batched.reshape(self.with_batch_dim(&[&vec![1; rank - item.dim()], item.shape()].concat()))
            }
            None => Ok(item.clone()),
        };
        self.items.iter().zip(&self.batched).take(count).map(align).collect()
    }

    /// Maps a formula in other ops.
    fn mapped(&self, formula: impl FnOnce(&[Tensor]) -> Result<Tensor>) -> Result<Option<Outputs>> {
        let outputs = map(Box::new(|items| Ok(vec![formula(&items)?])), self.expanded()?, Randomness::Error)?;
        Ok(Some(outputs.into()))
    }

    fn view(&self, view: &View) -> Result<View> {
        Ok(match view {
            View::Reshape(shape) => View::Reshape(self.with_batch_dim(shape).to_sizes("vmap")?),
            View::Expand(shape) => View::Expand(self.with_batch_dim(shape).to_sizes("vmap")?),
            View::Permute(dims) => View::Permute([0].into_iter().chain(dims.iter().map(|dim| dim + 1)).collect()),
            View::Slice(spans) => View::Slice([Span::new(0, self.mapping.size)].iter().chain(spans).copied().collect()),
            &View::Unfold { dim, size, step } => View::Unfold { dim: dim + 1, size, step },
            View::Diagonal => View::Diagonal,
        })
    }

    fn matmul(&self, call: &Call<'_>) -> Result<Tensor> {
        let mut inputs = self.aligned(2, 0)?;
        let Some(Some(biases)) = self.batched.get(2) else {
            inputs.extend(self.items.get(2).cloned());
            return Ok(call.run(&mut inputs)?.swap_remove(0));
        };
        let rank = self.items[0].dim().max(self.items[1].dim());
        let shape = self.with_batch_dim(&[&vec![1; rank - 1], self.items[2].shape()].concat());
        call.run(&mut inputs)?[0].add(biases.reshape(shape)?)
    }

    /// With one weight for all, the batch joins the images'. Otherwise each item becomes a group of channels.
    fn conv(&self, call: &Call<'_>, conv: &Conv) -> Result<Tensor> {
        let size = self.mapping.size;
        let mut conv = conv.clone();
        let shape = self.with_batch_dim(&conv.shape).to_sizes(call.name)?;
        if size == 0 {
            return self.batched_input(0)?.new_zeros(shape);
        }
        let shares_weight = conv.result != ConvPart::Weight && self.batched[1..].iter().all(Option::is_none);
        let dim_of = |part| usize::from(!shares_weight && part != ConvPart::Weight);
        let merged = |index, dim: usize| self.batched_input(index)?.movedim(0, dim)?.flatten(dim, dim + 1);
        let mut inputs = self.items.to_vec();
        // A bias runs along the output channels, as a weight's first dimension does.
        let parts = conv.result.operands().into_iter().chain([ConvPart::Weight]);
        for (index, part) in parts.enumerate().take(if shares_weight { 1 } else { inputs.len() }) {
            inputs[index] = merged(index, dim_of(part))?;
        }
        let dim = dim_of(conv.result);
        conv.shape[dim] *= size;
        conv.geometry.groups *= if shares_weight { 1 } else { size };
        let y = Call { primitive: &Primitive::Conv(Arc::new(conv)), ..*call }.run(&mut inputs)?;
        y[0].unflatten(dim, [size, shape[dim + 1]])?.movedim(dim, 0)
    }
}

fn one(output: Tensor) -> Option<Outputs> {
    Some([output].into_iter().collect())
}

/// The rank that a view broadcasts its input to, if it does.
fn rank_of(view: &View) -> usize {
    if let View::Expand(shape) = view { shape.len() } else { 0 }
}

fn sampled_product(inputs: &[Tensor]) -> Result<Tensor> {
    let [rows, columns, a, b] = inputs else { unreachable!("the primitive has four inputs") };
    a.index_select(0, rows)?.mul(b.index_select(0, columns)?)?.sum(1)
}

/// A custom op whose functions are each mapped over the batch.
struct Mapped(Arc<dyn Custom>, Mapping);

impl Mapped {
    fn map(
        &self,
        lists: [&[Tensor]; 3],
        function: impl FnOnce([&[Tensor]; 3]) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let on_items = |items: Vec<Tensor>| {
            let (first, rest) = items.split_at(lists[0].len());
            let (second, third) = rest.split_at(lists[1].len());
            function([first, second, third])
        };
        let results = map(Box::new(on_items), lists.concat(), self.1.randomness)?;
        // Such a tensor would count as a second batch, which nothing unwraps.
        let captures = self.1.batch(&results).batched.iter().any(Option::is_some);
        ensure!(
            !captures,
            Autograd,
            "vmap",
            "a custom op or a hook uses a mapped tensor that is not one of its inputs"
        );
        Ok(results)
    }
}

impl Custom for Mapped {
    fn output_count(&self) -> usize {
        self.0.output_count()
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Outputs> {
        Ok(self.map([inputs, &[], &[]], |[inputs, ..]| Ok(self.0.forward(inputs)?.into_vec()))?.into())
    }

    fn backward(&self, grads: &[Tensor], inputs: &[Tensor], outputs: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let mut are_given = Vec::new();
        let given = self.map([grads, inputs, outputs], |[grads, inputs, outputs]| {
            let found = self.0.backward(grads, inputs, outputs)?;
            are_given.extend(found.iter().map(Option::is_some));
            Ok(found.into_iter().flatten().collect())
        })?;
        let mut given = given.into_iter();
        Ok(are_given.into_iter().map(|is_given| if is_given { given.next() } else { None }).collect())
    }

    fn tangents(&self, tangents: &[Tensor], inputs: &[Tensor], outputs: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
        let found = self.map([tangents, inputs, outputs], |[tangents, inputs, outputs]| {
            Ok(self.0.tangents(tangents, inputs, outputs)?.unwrap_or_default())
        })?;
        Ok(Some(found).filter(|found| !found.is_empty()))
    }
}
