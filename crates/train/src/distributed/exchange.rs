//! Adding up the ranks' gradients while the backward pass still runs.
//!
//! Buckets go in one order on all ranks, each as soon as it and those before it are full. A second thread does the
//! waiting. What is left when the pass ends, the caller sends itself, so a model of one bucket needs no thread.

use std::ops::Range;
use std::sync::mpsc;
use std::{panic, thread};

use tapegrad_autograd::Gradients;
use tapegrad_tensor::seam::core::ops::collective::Collective;
use tapegrad_tensor::seam::core::ops::reduce::Op;
use tapegrad_tensor::{Result, SparseTensor, Tensor};

use super::buckets::{pack, unpack};
use super::collectives::{narrowed, widened};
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

/// A bucket after its turn.
enum Sent {
    /// The sum over all ranks.
    Summed(Tensor),
    /// Some rank lacks a dense gradient in it, so nothing was sent. This rank's vector comes back, if it had one.
    Irregular(Option<Tensor>),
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
        let sent = self.send_during(gradients, backward).and_then(|mut sent| {
            for bucket in &self.buckets[sent.len()..] {
                sent.push(self.send(bucket, self.take(bucket, gradients)?)?);
            }
            Ok(sent)
        });
        self.world.finish()?;
        for (bucket, sent) in self.buckets.iter().zip(sent?) {
            let params = &self.params[bucket.clone()];
            if let Sent::Summed(vector) | Sent::Irregular(Some(vector)) = &sent {
                put(gradients, params, vector)?;
            }
            if let Sent::Irregular(_) = sent {
                self.sum_irregular(params, gradients)?;
            }
        }
        Ok(())
    }

    /// Sends the leading buckets that fill up during `backward`, but never the last.
    fn send_during(
        &self,
        gradients: &mut Gradients,
        backward: impl FnOnce(&mut Gradients, Report<'_>) -> Result<()>,
    ) -> Result<Vec<Sent>> {
        let Some((_, early @ [_, ..])) = self.buckets.split_last() else {
            return backward(gradients, &mut |_, _| Ok(())).map(|()| Vec::new());
        };
        thread::scope(|scope| {
            let (queue, vectors) = mpsc::channel();
            let send_all = || early.iter().zip(vectors).map(|(bucket, vector)| self.send(bucket, vector)).collect();
            let sender = thread::Builder::new().name("tapegrad-exchange".into()).spawn_scoped(scope, send_all)?;
            let mut is_complete = vec![false; self.params.len()];
            let mut next = 0;
            let outcome = backward(gradients, &mut |index, gradients| {
                is_complete[index] = true;
                while let Some(bucket) = early.get(next).filter(|&bucket| !is_complete[bucket.clone()].contains(&false))
                {
                    // If the sender has failed, joining it tells why.
                    _ = queue.send(self.take(bucket, gradients)?);
                    next += 1;
                }
                Ok(())
            });
            drop(queue);
            let sent: Result<Vec<Sent>> = sender.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
            outcome.and(sent)
        })
    }

    /// Moves a bucket's gradients into one vector, if all are there and dense.
    fn take(&self, bucket: &Range<usize>, gradients: &mut Gradients) -> Result<Option<Tensor>> {
        let params = &self.params[bucket.clone()];
        if params.iter().any(|param| kind(gradients, param) != DENSE) {
            return Ok(None);
        }
        let grads: Vec<Tensor> = params.iter().filter_map(|param| gradients.remove(param)).collect();
        widened(&pack(&grads)?).map(Some)
    }

    /// It runs no kernel on the host, which would take the thread pool from the backward pass.
    fn send(&self, bucket: &Range<usize>, vector: Option<Tensor>) -> Result<Sent> {
        let meeting = self.world.meet(OP, &format!("the gradients {bucket:?}"), vector.is_some().into())?;
        match vector {
            Some(vector) if !meeting.numbers.contains(&0) => {
                meeting.start(Collective::AllReduce(Op::Sum), &vector).map(Sent::Summed)
            }
            vector => Ok(Sent::Irregular(vector)),
        }
    }

    /// A parameter that no rank has used stays without a gradient, and one that none has a dense gradient of stays sparse.
    fn sum_irregular(&self, params: &[Tensor], gradients: &mut Gradients) -> Result<()> {
        let kinds = Tensor::new(Vec::from_iter(params.iter().map(|param| kind(gradients, param))))?;
        let kinds = self.world.reduce(OP, Collective::AllReduce, &kinds, ReduceOp::Max)?.to_vec::<i64>()?;
        let of_kind = |wanted| params.iter().zip(&kinds).filter(move |pair| *pair.1 == wanted).map(|pair| pair.0);

        let dense: Vec<Tensor> = of_kind(DENSE).cloned().collect();
        if !dense.is_empty() {
            let own = dense.iter().map(|param| gradients.remove(param).map_or_else(|| param.detach().zeros_like(), Ok));
            let vector = widened(&pack(&own.collect::<Result<Vec<_>>>()?)?)?;
            put(gradients, &dense, &self.world.reduce(OP, Collective::AllReduce, &vector, ReduceOp::Sum)?)?;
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

/// Makes the parts of a [`widened`] vector the gradients of `params`, which have one dtype.
fn put(gradients: &mut Gradients, params: &[Tensor], vector: &Tensor) -> Result<()> {
    let grads = unpack(&narrowed(vector, params[0].dtype())?, params)?;
    params.iter().zip(grads).try_for_each(|(param, grad)| gradients.insert(param, grad))
}
