//! Leaves a batch's padding out of the layers that treat each position by itself, which are most of an encoder's work.

use crate::prelude::*;

/// Which positions of a batch `[N, T]` are computed. The default is all of them.
#[derive(Default)]
pub(super) struct Packing(Option<Indices>);

struct Indices {
    /// The positions that are kept, counted through the whole batch.
    kept: Tensor,
    /// `[N, T]`: each position's place among those. Padding has the place of the token before it.
    places: Tensor,
}

impl Packing {
    /// Keeps the positions at which `mask` is not zero, and the first of each row, which a head may read in any case.
    pub(super) fn without_padding(mask: &Tensor, device: &Device) -> Result<Self> {
        /// Attention needs the batch's own shape. With less padding, copying to and from that costs what is saved.
        const LEAST_PADDING: f64 = 0.05;

        if mask.device().is_meta() {
            return Ok(Self(None));
        }
        let is_first = Tensor::arange_with(mask.size(1)?, |o| o.device(mask.device()))?.eq(0)?;
        let is_kept = mask.ne(0)?.logical_or(is_first)?.ravel()?;
        let kept = is_kept.argwhere()?.squeeze(1)?;
        if kept.numel() as f64 >= (1.0 - LEAST_PADDING) * mask.numel() as f64 {
            return Ok(Self(None));
        }
        let places = is_kept.cumsum(0)?.sub(1)?.reshape(mask.shape())?;
        Ok(Self(Some(Indices { kept: kept.to(device)?, places: places.to(device)? })))
    }

    /// From `[N, T, width]` to the positions that are computed.
    pub(super) fn pack(&self, x: Tensor) -> Result<Tensor> {
        match &self.0 {
            Some(indices) => x.flatten(0, 1)?.index_select(0, &indices.kept),
            None => Ok(x),
        }
    }

    /// Back to `[N, T, width]`. What stands at the padding has no meaning.
    pub(super) fn unpack(&self, x: Tensor) -> Result<Tensor> {
        match &self.0 {
            Some(Indices { places, .. }) => x.index_select(0, places.ravel()?)?.unflatten(0, places.shape()),
            None => Ok(x),
        }
    }
}
