//! Which rows of a parameter a rank holds. They are cut as `chunk` cuts them, so the last ranks may have fewer, or
//! none.

use std::ops::Range;
use std::sync::Arc;

use tapegrad_autograd::{Param, Placement};
use tapegrad_tensor::{Result, Tensor, ensure, seam};

use super::gatherer::{Gatherer, Snapshot};

struct Rows {
    gatherer: Arc<Gatherer>,
    /// What the gatherer knows the parameter by.
    number: usize,
    whole_shape: Vec<usize>,
}

/// Makes `param` keep only this rank's rows of `whole`, if that has any dimensions.
pub(super) fn cut(gatherer: &Arc<Gatherer>, param: &Param, whole: &Tensor) -> Result<()> {
    refuse_meta(whole)?;
    if whole.dim() > 0 {
        let number = gatherer.reserve_number();
        let rows = Rows { gatherer: Arc::clone(gatherer), number, whole_shape: whole.shape().into() };
        gatherer.register(number, &param.shard(Arc::new(rows), whole)?);
    }
    Ok(())
}

#[track_caller]
pub(super) fn refuse_meta(whole: &Tensor) -> Result<()> {
    let cause =
        "a parameter on the meta device has no values; to save memory, make the module in `FullySharded::build`";
    ensure!(!whole.device().is_meta(), Device, super::NEW, "{cause}");
    Ok(())
}

impl Placement for Rows {
    fn whole_shape(&self) -> &[usize] {
        &self.whole_shape
    }

    fn rows(&self) -> Range<usize> {
        let rows = self.whole_shape[0];
        let each = self.gatherer.rows_per_rank(rows);
        let rank = self.gatherer.world.rank();
        rows.min(rank * each)..rows.min((rank + 1) * each)
    }

    fn whole(&self, slice: &Param) -> Result<Tensor> {
        let snapshot = Snapshot::of(self.number, slice)?;
        let gatherer = Arc::clone(&self.gatherer);
        let own = &snapshot.values;
        seam::supplied(&self.whole_shape, own.dtype(), own.device(), move || gatherer.fetch(&snapshot))
    }

    fn group(&self) -> usize {
        Arc::as_ptr(&self.gatherer).addr()
    }

    fn all_gather(&self, op: &'static str, own: &Tensor) -> Result<Tensor> {
        self.gatherer.world.gather(op, own)
    }
}
