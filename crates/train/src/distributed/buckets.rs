//! Runs of tensors that travel as one vector, since each message has a cost whatever its size.

use std::ops::Range;

use tapegrad_tensor::{Result, Tensor};

use super::World;
use super::collectives::Map;

/// The size at which a bucket is closed. It keeps a message's fixed cost small, and lets most models fill several.
pub(super) const BUCKET_BYTES: usize = 4 << 20;

/// Cuts a list into runs of one dtype and device. A run ends with the tensor that brings it to `bytes`.
pub(super) fn plan(tensors: &[Tensor], bytes: usize) -> Vec<Range<usize>> {
    let mut buckets = Vec::new();
    let mut start = 0;
    let mut filled = 0;
    for (index, tensor) in tensors.iter().enumerate() {
        filled += tensor.numel() * tensor.element_size();
        let is_alike = |next: &Tensor| (next.dtype(), next.device()) == (tensor.dtype(), tensor.device());
        if filled >= bytes || !tensors.get(index + 1).is_some_and(is_alike) {
            buckets.push(start..index + 1);
            start = index + 1;
            filled = 0;
        }
    }
    buckets
}

/// Sorts a bucket's tensors into those that are packed together. Each large one stays alone, as copying it would cost
/// more than a message of its own.
pub(super) fn messages(tensors: &[Tensor]) -> Vec<Vec<Tensor>> {
    const LARGE_BYTES: usize = 256 << 10;

    let (large, small): (Vec<_>, Vec<_>) = tensors.iter().cloned().partition(|tensor| tensor.nbytes() >= LARGE_BYTES);
    large.into_iter().map(|alone| vec![alone]).chain((!small.is_empty()).then_some(small)).collect()
}

/// The elements of one or more tensors as one vector.
pub(super) fn pack(tensors: &[Tensor]) -> Result<Tensor> {
    match tensors {
        [alone] => alone.detach().ravel(),
        _ => Tensor::cat(tensors.iter().map(|tensor| tensor.detach().ravel()).collect::<Result<Vec<_>>>()?, 0),
    }
}

/// Views of a vector in the shapes of `models`.
pub(super) fn unpack(vector: &Tensor, models: &[Tensor]) -> Result<Vec<Tensor>> {
    let mut end = 0;
    let next = |model: &Tensor| {
        end += model.numel();
        vector.narrow(0, end - model.numel(), model.numel())?.reshape(model.shape())
    };
    models.iter().map(next).collect()
}

impl World {
    /// Calls `take` on every rank but `root` with the position and the values of each of the tensors that `root` gives.
    #[track_caller]
    pub(super) fn broadcast_all(
        &self,
        op: &'static str,
        tensors: Vec<Tensor>,
        root: usize,
        mut take: impl FnMut(usize, Tensor) -> Result<()>,
    ) -> Result<()> {
        let buckets = plan(&tensors, BUCKET_BYTES);
        let mut tensors = tensors.into_iter();
        for bucket in buckets {
            // The old values are let go of bucket by bucket, so that memory never holds a model twice.
            let own: Vec<Tensor> = tensors.by_ref().take(bucket.len()).collect();
            let vector = self.apply(op, Map::Broadcast(root), &pack(&own)?, false)?;
            if self.rank() != root {
                // A view that outlived the others would keep the whole vector.
                bucket.zip(unpack(&vector, &own)?).try_for_each(|(index, view)| take(index, view.copy()?))?;
            }
        }
        Ok(())
    }
}
