//! Collectives on tensors, and their gradients.
//!
//! What is differentiated is the sum of all ranks' losses. Each collective is then a linear map, and its backward pass
//! is the collective that is its transpose.

use tapegrad_autograd::{Autograd, CustomOp, is_grad_enabled};
use tapegrad_tensor::seam::core::ops::collective::Collective;
use tapegrad_tensor::seam::core::ops::reduce::Op;
use tapegrad_tensor::{AsTensor, DType, Result, Tensor, bail, ensure, options, seam};

use super::World;
use super::world::{describe, kind_of_device};

/// How the ranks' elements are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReduceOp {
    /// Their sum. That of booleans is whether any is true.
    Sum,
    /// Their mean, for floats and complex numbers.
    #[doc(alias("Avg"))]
    Mean,
    /// Their product.
    Product,
    /// The least. If one is NaN, the result may be any of them.
    Min,
    /// The greatest. If one is NaN, the result may be any of them.
    Max,
}

options! {
    /// The options of [`World::all_reduce_with`] and [`World::reduce_scatter_with`].
    ReduceOptions {
        /// How the ranks' elements are combined.
        op: ReduceOp = ReduceOp::Sum,
    }

    /// The options of [`World::all_to_all_with`].
    AllToAllOptions {
        /// How many rows this rank sends to each rank. By default they all get equally many.
        input_split_sizes: Option<Vec<usize>>,
    }
}

impl World {
    /// Waits until every rank has called it.
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        self.meet("barrier", "all ranks", 0).map(drop)
    }

    /// Returns the tensor of rank `root` on every rank. The other ranks must pass one of the same shape and dtype,
    /// which is tracked if that one is.
    #[track_caller]
    pub fn broadcast(&self, tensor: impl AsTensor, root: usize) -> Result<Tensor> {
        self.recorded("broadcast", Map::Broadcast(root), &tensor.to_tensor()?)
    }

    /// The sum of the ranks' tensors, element by element. It keeps their dtype, and adds f16 and bf16 in f32.
    #[track_caller]
    pub fn all_reduce(&self, tensor: impl AsTensor) -> Result<Tensor> {
        self.all_reduce_with(tensor, |o| o)
    }

    /// [`all_reduce`](Self::all_reduce) with another reduction.
    #[track_caller]
    pub fn all_reduce_with(
        &self,
        tensor: impl AsTensor,
        options: impl FnOnce(ReduceOptions) -> ReduceOptions,
    ) -> Result<Tensor> {
        self.recorded("all_reduce", Map::AllReduce(options(Default::default()).op), &tensor.to_tensor()?)
    }

    /// This rank's part of the sum of the ranks' tensors, whose first dimension is cut into equal parts.
    #[doc(alias("reduce_scatter_tensor"))]
    #[track_caller]
    pub fn reduce_scatter(&self, tensor: impl AsTensor) -> Result<Tensor> {
        self.reduce_scatter_with(tensor, |o| o)
    }

    /// [`reduce_scatter`](Self::reduce_scatter) with another reduction.
    #[track_caller]
    pub fn reduce_scatter_with(
        &self,
        tensor: impl AsTensor,
        options: impl FnOnce(ReduceOptions) -> ReduceOptions,
    ) -> Result<Tensor> {
        self.recorded("reduce_scatter", Map::ReduceScatter(options(Default::default()).op), &tensor.to_tensor()?)
    }

    /// Joins the ranks' tensors along the first dimension, whose size may differ between them. Zero-dimensional
    /// tensors are joined into a vector.
    #[doc(alias("all_gather_into_tensor"))]
    #[track_caller]
    pub fn all_gather(&self, tensor: impl AsTensor) -> Result<Tensor> {
        self.gather("all_gather", &tensor.to_tensor()?.atleast_1d()?)
    }

    /// Cuts the first dimension into equal parts, and sends one to each rank. The result is the parts that this rank
    /// gets, joined in the order of their senders.
    #[doc(alias("all_to_all_single"))]
    #[track_caller]
    pub fn all_to_all(&self, tensor: impl AsTensor) -> Result<Tensor> {
        self.all_to_all_with(tensor, |o| o)
    }

    /// [`all_to_all`](Self::all_to_all) with parts of any sizes.
    #[track_caller]
    pub fn all_to_all_with(
        &self,
        tensor: impl AsTensor,
        options: impl FnOnce(AllToAllOptions) -> AllToAllOptions,
    ) -> Result<Tensor> {
        match options(Default::default()).input_split_sizes {
            None => self.recorded("all_to_all", Map::AllToAll, &tensor.to_tensor()?),
            Some(sizes) => self.swap_unequal_parts(&tensor.to_tensor()?, &sizes),
        }
    }

    /// Gives a tensor to the rank `to`, and returns when that has called [`receive`](Self::receive). No gradient comes
    /// back, so the tensor must not be tracked.
    #[track_caller]
    pub fn send(&self, tensor: impl AsTensor, to: usize) -> Result<()> {
        let tensor = tensor.to_tensor()?;
        let cause = "no gradient comes back from the receiver, but the tensor is tracked; detach it";
        ensure!(!is_recorded(&tensor), Autograd, "send", "{cause}");
        self.pass("send", &tensor.detach(), self.rank(), to).map(drop)
    }

    /// The tensor that the rank `from` [sends](Self::send). It must have the shape and dtype of `like`, and is put on
    /// that one's device.
    #[doc(alias("recv"))]
    #[track_caller]
    pub fn receive(&self, like: impl AsTensor, from: usize) -> Result<Tensor> {
        self.pass("receive", &like.to_tensor()?.detach(), from, self.rank())
    }

    /// A broadcast within a pair.
    #[track_caller]
    fn pass(&self, op: &'static str, tensor: &Tensor, from: usize, to: usize) -> Result<Tensor> {
        ensure!(from.max(to) < self.size(), Argument, op, "there is no rank {} among {}", from.max(to), self.size());
        ensure!(from != to, Argument, op, "rank {from} cannot send to itself");
        let subject = format!("{} from rank {from}", describe(tensor));
        let broadcast = Collective::Broadcast(usize::from(from > to));
        let caller = std::panic::Location::caller();
        let vector = self.among([from.min(to), from.max(to)]).run("a message", &subject, broadcast, tensor.ravel()?);
        vector.map_err(|error| error.blame(op, caller))?.reshape(tensor.shape())
    }

    /// Pads all ranks' rows to one number, gathers them, and leaves the padding out.
    #[track_caller]
    pub(super) fn gather(&self, op: &'static str, tensor: &Tensor) -> Result<Tensor> {
        let subject = format!("rows of {} {:?} on {}", tensor.dtype(), &tensor.shape()[1..], kind_of_device(tensor));
        let counts = Vec::from_iter(self.meet(op, &subject, tensor.size(0)? as u64)?.iter().map(|&n| n as usize));
        let most = counts.iter().copied().max().unwrap_or(0);
        without_padding(self.recorded(op, Map::AllGather, &padded(tensor, most)?)?, &counts, most)
    }

    /// Pads all parts to one size, swaps them, and leaves the padding out.
    #[track_caller]
    fn swap_unequal_parts(&self, tensor: &Tensor, sizes: &[usize]) -> Result<Tensor> {
        let op = "all_to_all";
        let ranks = self.size();
        ensure!(sizes.len() == ranks, Argument, op, "there are {} split sizes for {ranks} ranks", sizes.len());
        let parts = tensor.split_with_sizes(sizes, 0)?;
        let own = Tensor::new(Vec::from_iter(sizes.iter().map(|&size| size as i64)))?;
        let all = self.run(op, "the split sizes", Collective::AllGather, own)?.to_vec::<i64>()?;
        let most = all.iter().copied().max().unwrap_or(0) as usize;
        let counts = Vec::from_iter(all.chunks(ranks).map(|sizes| sizes[self.rank()] as usize));
        let even = Tensor::cat(parts.iter().map(|part| padded(part, most)).collect::<Result<Vec<_>>>()?, 0)?;
        without_padding(self.recorded(op, Map::AllToAll, &even)?, &counts, most)
    }

    /// Runs `map`, so that derivatives pass through it.
    #[track_caller]
    fn recorded(&self, op: &'static str, map: Map, tensor: &Tensor) -> Result<Tensor> {
        let is_tracked = is_recorded(tensor);
        if seam::trace(tensor).is_none() {
            return self.apply(op, map, tensor, is_tracked);
        }
        if let Map::AllReduce(how) | Map::ReduceScatter(how) = map
            && !matches!(how, ReduceOp::Sum | ReduceOp::Mean)
        {
            // A rank's derivative depends on the others' values, so it gets them and combines them itself.
            let terms = match map {
                Map::AllReduce(_) => self.recorded(op, Map::AllGather, &tensor.unsqueeze(0)?)?,
                _ => self
                    .recorded(op, Map::AllToAll, tensor)?
                    .unflatten(0, [self.size(), self.part_rows(op, tensor)?])?,
            };
            return match how {
                ReduceOp::Min => terms.amin(0),
                ReduceOp::Max => terms.amax(0),
                _ => terms.prod(0),
            };
        }
        let [forward, backward, tangents] = [(); 3].map(|()| self.clone());
        let collective = CustomOp::new(
            op,
            move |[x]| Ok([forward.apply(op, map, x, is_tracked)?]),
            move |[grad], _, _| Ok([backward.transposed(op, map, grad)?]),
        );
        let [result] = collective.with_jvp(move |[t], _, _| Ok([tangents.recorded(op, map, t)?])).call([tensor])?;
        Ok(result)
    }

    fn transposed(&self, op: &'static str, map: Map, grad: &Tensor) -> Result<Tensor> {
        match map {
            Map::Broadcast(root) => {
                let total = self.recorded(op, Map::AllReduce(ReduceOp::Sum), grad)?;
                // The other ranks' zeros stay on the tape, so that all take part in a second derivative.
                total.masked_fill(Tensor::new(self.rank() != root)?, 0)
            }
            Map::AllGather => self.recorded(op, Map::ReduceScatter(ReduceOp::Sum), grad),
            Map::ReduceScatter(ReduceOp::Mean) => self.recorded(op, Map::AllGather, &grad.div(self.size())?),
            Map::ReduceScatter(_) => self.recorded(op, Map::AllGather, grad),
            Map::AllReduce(_) | Map::AllToAll => self.recorded(op, map, grad),
        }
    }

    /// Runs `map` on a tensor's values. The ranks must agree on whether it `is_tracked`, as all or none of them can
    /// take part in its backward pass.
    #[track_caller]
    pub(super) fn apply(&self, op: &'static str, map: Map, tensor: &Tensor, is_tracked: bool) -> Result<Tensor> {
        let subject = format!("{}{}", if is_tracked { "tracked " } else { "" }, describe(tensor));
        let mut shape = tensor.shape().to_vec();
        let vector = match map {
            Map::Broadcast(root) => {
                ensure!(root < self.size(), Argument, op, "there is no rank {root} among {}", self.size());
                self.run(op, &format!("{subject} from rank {root}"), Collective::Broadcast(root), tensor.ravel()?)?
            }
            Map::AllGather => {
                shape[0] *= self.size();
                self.run(op, &subject, Collective::AllGather, tensor.ravel()?)?
            }
            Map::AllToAll => {
                self.part_rows(op, tensor)?;
                self.run(op, &subject, Collective::AllToAll, tensor.ravel()?)?
            }
            Map::AllReduce(how) => self.reduce(op, &subject, Collective::AllReduce, tensor, how)?,
            Map::ReduceScatter(how) => {
                let rows = self.part_rows(op, tensor)?;
                shape[0] = rows;
                self.reduce(op, &subject, Collective::ReduceScatter, tensor, how)?
            }
        };
        vector.reshape(shape)
    }

    /// The rows that fall to each rank.
    #[track_caller]
    fn part_rows(&self, op: &'static str, tensor: &Tensor) -> Result<usize> {
        let ranks = self.size();
        match tensor.shape() {
            [rows, ..] if rows.is_multiple_of(ranks) => Ok(rows / ranks),
            shape => bail!(Shape, op, "the first dimension of {shape:?} does not divide among {ranks} ranks"),
        }
    }

    /// Gives a vector.
    #[track_caller]
    fn reduce(
        &self,
        op: &'static str,
        subject: &str,
        collective: fn(Op) -> Collective,
        tensor: &Tensor,
        how: ReduceOp,
    ) -> Result<Tensor> {
        let dtype = tensor.dtype();
        let (combine, is_defined) = match how {
            ReduceOp::Sum => (Op::Sum, true),
            ReduceOp::Mean => (Op::Sum, dtype.is_inexact()),
            ReduceOp::Product => (Op::Prod, !dtype.is_complex()),
            ReduceOp::Min => (Op::Min, !dtype.is_complex()),
            ReduceOp::Max => (Op::Max, !dtype.is_complex()),
        };
        ensure!(is_defined, DType, op, "{how:?} is not defined for {dtype}");
        let combined = self.run(op, &format!("{subject} by {how:?}"), collective(combine), widened(tensor)?)?;
        narrowed(&if how == ReduceOp::Mean { combined.div(self.size())? } else { combined }, dtype)
    }
}

/// A collective on tensors that have one shape on all ranks.
#[derive(Clone, Copy)]
pub(super) enum Map {
    Broadcast(usize),
    AllGather,
    AllToAll,
    AllReduce(ReduceOp),
    ReduceScatter(ReduceOp),
}

fn is_recorded(tensor: &Tensor) -> bool {
    tensor.is_tracked() && is_grad_enabled()
}

/// `tensor` with rows of zeros after its own, up to so many `rows`.
pub(super) fn padded(tensor: &Tensor, rows: usize) -> Result<Tensor> {
    match rows - tensor.size(0)? {
        0 => Ok(tensor.clone()),
        missing => Tensor::cat([tensor, &tensor.new_zeros([&[missing], &tensor.shape()[1..]].concat())?], 0),
    }
}

/// The first `counts` rows of each run of `most`.
fn without_padding(tensor: Tensor, counts: &[usize], most: usize) -> Result<Tensor> {
    if counts.iter().all(|&count| count == most) {
        return Ok(tensor);
    }
    let parts = counts.iter().enumerate().map(|(rank, &count)| tensor.narrow(0, rank * most, count));
    Tensor::cat(parts.collect::<Result<Vec<_>>>()?, 0)
}

/// The elements as a vector of a dtype that the host and NCCL both reduce.
#[track_caller]
pub(super) fn widened(tensor: &Tensor) -> Result<Tensor> {
    let real = if tensor.is_complex() { tensor.view_as_real()? } else { tensor.clone() };
    real.to(if real.is_floating_point() { real.dtype().promote(DType::F32) } else { DType::I64 })?.ravel()
}

/// A gradient as a vector to be summed. NCCL takes half precision as it is, which halves the traffic.
#[track_caller]
pub(super) fn summable(grad: &Tensor) -> Result<Tensor> {
    if grad.is_floating_point() && grad.device().is_cuda() { grad.ravel() } else { widened(grad) }
}

/// Undoes [`widened`] or [`summable`], but for the shape.
#[track_caller]
pub(super) fn narrowed(vector: &Tensor, dtype: DType) -> Result<Tensor> {
    if dtype.is_complex() { vector.view_dtype(dtype) } else { vector.to(dtype) }
}
