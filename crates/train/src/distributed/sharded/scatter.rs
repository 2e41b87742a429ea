//! Turns whole gradients into slices of their sums, while the backward pass goes on.
//!
//! They travel in blocks. One is on its way while the next fills, so a rank holds no more than two.

use std::fmt::Write;
use std::mem::take;

use tapegrad_autograd::Param;
use tapegrad_tensor::seam::core::ops::collective::Collective;
use tapegrad_tensor::seam::core::ops::reduce::Op;
use tapegrad_tensor::{Result, Tensor};

use super::BACKWARD;
use super::gatherer::Gatherer;
use crate::distributed::collectives::{narrowed, padded, summable};
use crate::distributed::world::Pending;

pub(super) struct Scatter<'a> {
    gatherer: &'a Gatherer,
    params: &'a [(String, Param)],
    /// For each parameter, the total so far of this rank's slice.
    totals: Vec<Option<Tensor>>,
    /// The block that is filling: the parameters' positions, and their gradients.
    positions: Vec<usize>,
    vectors: Vec<Tensor>,
    under_way: Option<(Vec<usize>, Pending)>,
}

impl<'a> Scatter<'a> {
    pub(super) fn new(gatherer: &'a Gatherer, params: &'a [(String, Param)], totals: Vec<Option<Tensor>>) -> Self {
        Self { gatherer, params, totals, positions: Vec::new(), vectors: Vec::new(), under_way: None }
    }

    /// Takes the whole gradient of the parameter at `position`.
    pub(super) fn push(&mut self, position: usize, grad: &Tensor) -> Result<()> {
        let rows = self.gatherer.rows_per_rank(grad.size(0)?) * self.gatherer.world.size();
        self.positions.push(position);
        self.vectors.push(summable(&padded(grad, rows)?)?);
        if self.vectors.iter().map(Tensor::nbytes).sum::<usize>() >= self.gatherer.block_bytes {
            self.advance()?;
        }
        Ok(())
    }

    /// The total of each slice that has one.
    pub(super) fn finish(mut self) -> Result<Vec<Option<Tensor>>> {
        while !self.vectors.is_empty() || self.under_way.is_some() {
            self.advance()?;
        }
        Ok(self.totals)
    }

    /// Receives the block that is under way, and sends the one that has been filling.
    fn advance(&mut self) -> Result<()> {
        if let Some((positions, sums)) = self.under_way.take() {
            positions.into_iter().zip(sums.wait()?).try_for_each(|(position, sum)| self.add(position, &sum))?;
        }
        if !self.vectors.is_empty() {
            let mut subject = String::from("the gradients");
            self.positions
                .iter()
                .for_each(|&position| _ = write!(subject, "\na gradient of `{}`", self.params[position].0));
            let collective = Collective::ReduceScatter(Op::Sum);
            let sums = self.gatherer.world.start(BACKWARD, &subject, collective, take(&mut self.vectors))?;
            self.under_way = Some((take(&mut self.positions), sums));
        }
        Ok(())
    }

    fn add(&mut self, position: usize, padded_sum: &Tensor) -> Result<()> {
        let slice = self.params[position].1.slice().expect("only sharded parameters are pushed").tensor()?;
        let grad = narrowed(padded_sum, slice.dtype())?.narrow(0, 0, slice.numel())?.reshape(slice.shape())?;
        let total = &mut self.totals[position];
        match total {
            Some(total) => total.add_(grad)?,
            None => *total = Some(grad),
        }
        Ok(())
    }
}
