//! Adding up the ranks' gradients while the backward pass still runs.
//!
//! Buckets go in one order on all ranks, each as soon as it and those before it are full.

use std::ops::Range;

use tapegrad_autograd::Gradients;
use tapegrad_tensor::seam::core::ops::collective::Collective;
use tapegrad_tensor::seam::core::ops::reduce::Op;
use tapegrad_tensor::{Result, SparseTensor, Tensor};

use super::buckets::{messages, pack, unpack};
use super::collectives::{Map, narrowed, summable};
use super::world::{Outcome, Pending};
use super::{ReduceOp, World};

pub(super) const OP: &str = "DataParallel::backward";

/// Is told the position of each parameter whose gradient is complete.
pub(super) type Report<'a> = &'a mut dyn FnMut(usize, &mut Gradients) -> Result<()>;

pub(super) struct Exchange<'a> {
    pub(super) world: &'a World,
    /// Tracked values, in the order in which their gradients are expected.
    pub(super) params: &'a [Tensor],
    pub(super) buckets: Vec<Range<usize>>,
}

/// What the ranks have for a parameter. The greatest decides.
const ABSENT: i64 = 0;
const SPARSE: i64 = 1;
const DENSE: i64 = 2;

impl Exchange<'_> {
    /// Runs `backward`, and replaces each parameter's gradient with its sum over the ranks.
    #[track_caller]
    pub(super) fn run(
        &self,
        gradients: &mut Gradients,
        backward: impl FnOnce(&mut Gradients, Report<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut is_complete = vec![false; self.params.len()];
        let mut sent = Vec::new();
        backward(gradients, &mut |index, gradients| {
            is_complete[index] = true;
            let is_full = |bucket: &&Range<usize>| !is_complete[(*bucket).clone()].contains(&false);
            while let Some(bucket) = self.buckets.get(sent.len()).filter(is_full) {
                sent.push(self.send(bucket, gradients)?);
            }
            Ok(())
        })?;
        for bucket in &self.buckets[sent.len()..] {
            sent.push(self.send(bucket, gradients)?);
        }
        for (bucket, sums) in self.buckets.iter().zip(sent) {
            let params = &self.params[bucket.clone()];
            let Outcome { vectors, has_run } = sums.outcome()?;
            messages(params).iter().zip(vectors).try_for_each(|(params, vector)| put(gradients, params, &vector))?;
            if !has_run {
                self.sum_irregular(params, gradients)?;
            }
        }
        Ok(())
    }

    /// Takes a bucket's gradients and starts their sum, which runs only if every rank has all of them, and dense.
    fn send(&self, bucket: &Range<usize>, gradients: &mut Gradients) -> Result<Pending> {
        let params = &self.params[bucket.clone()];
        let mut vectors = Vec::new();
        if params.iter().all(|param| kind(gradients, param) == DENSE) {
            for params in messages(params) {
                let grads: Vec<Tensor> = params.iter().filter_map(|param| gradients.remove(param)).collect();
                vectors.push(summable(&pack(&grads)?)?);
            }
        }
        self.world.start(OP, &format!("the gradients {bucket:?}"), Collective::AllReduce(Op::Sum), vectors)
    }

    /// A parameter that no rank has used stays without a gradient, and one that none has a dense gradient of stays
    /// sparse.
    fn sum_irregular(&self, params: &[Tensor], gradients: &mut Gradients) -> Result<()> {
        let kinds = Tensor::new(Vec::from_iter(params.iter().map(|param| kind(gradients, param))))?;
        let kinds = self.world.apply(OP, Map::AllReduce(ReduceOp::Max), &kinds, false)?.to_vec::<i64>()?;
        let of_kind = |wanted| params.iter().zip(&kinds).filter(move |pair| *pair.1 == wanted).map(|pair| pair.0);

        let dense: Vec<Tensor> = of_kind(DENSE).cloned().collect();
        if !dense.is_empty() {
            let own = dense.iter().map(|param| gradients.remove(param).map_or_else(|| param.detach().zeros_like(), Ok));
            let vector = summable(&pack(&own.collect::<Result<Vec<_>>>()?)?)?;
            put(gradients, &dense, &self.world.apply(OP, Map::AllReduce(ReduceOp::Sum), &vector, false)?)?;
        }
        for table in of_kind(SPARSE) {
            let (ids, rows) = match gradients.get_sparse(table) {
                Some(own) => (own.indices().select(0, 0)?, own.values().clone()),
                None => (Tensor::arange(0)?.to(table.device())?, table.detach().narrow(0, 0, 0)?),
            };
            let ids = self.world.gather(OP, &ids)?;
            let rows = self.world.gather(OP, &rows)?;
            gradients.insert_sparse(table, &SparseTensor::coo(ids.unsqueeze(0)?, rows, table.shape())?)?;
        }
        Ok(())
    }
}

fn kind(gradients: &Gradients, param: &Tensor) -> i64 {
    match gradients.get_sparse(param) {
        Some(_) => SPARSE,
        None => gradients.get(param).map_or(ABSENT, |_| DENSE),
    }
}

/// Makes the parts of a [`summable`] vector the gradients of `params`, which have one dtype.
fn put(gradients: &mut Gradients, params: &[Tensor], vector: &Tensor) -> Result<()> {
    let grads = unpack(&narrowed(vector, params[0].dtype())?, params)?;
    params.iter().zip(grads).try_for_each(|(param, grad)| gradients.insert(param, grad))
}
