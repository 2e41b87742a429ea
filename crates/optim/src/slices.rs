//! What changes if parameters are sharded, and each rank has only a slice of them.

use std::sync::Arc;

use tapegrad_autograd::{Param, Placement};
use tapegrad_tensor::{Result, Tensor, ensure};

/// A number for each gradient, such as its norm, with the placement of its parameter if that is a slice.
pub(crate) type Measures = Vec<(Option<Arc<dyn Placement>>, Tensor)>;

/// The measures as one vector, with those of the other ranks' slices. There must be some.
pub(crate) fn over_all_ranks(op: &'static str, mut measures: Measures) -> Result<Tensor> {
    let device = measures[0].1.device();
    let group = |placement: &Option<Arc<dyn Placement>>| placement.as_ref().map(|placement| placement.group());
    let mut vectors = Vec::new();
    while let Some((placement, _)) = measures.first().cloned() {
        let alike = measures.extract_if(.., |(other, _)| group(other) == group(&placement));
        let own = Tensor::stack(alike.map(|(_, measure)| measure.to(&device)).collect::<Result<Vec<_>>>()?, 0)?;
        vectors.push(placement.map_or(Ok(own.clone()), |placement| placement.all_gather(op, &own))?);
    }
    if vectors.len() == 1 { Ok(vectors.swap_remove(0)) } else { Tensor::cat(vectors, 0) }
}

/// Refuses slices, for an optimizer whose update of one element depends on others.
#[track_caller]
pub(crate) fn require_whole(op: &'static str, params: &[Param]) -> Result<()> {
    let is_whole = params.iter().all(|param| param.placement().is_none());
    ensure!(is_whole, Argument, op, "it needs whole parameters, but these are sharded");
    Ok(())
}
