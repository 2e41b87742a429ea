//! A backward pass that says when each gradient is complete, so that data parallelism can send it meanwhile.

use std::collections::BTreeMap;

use tapegrad_tensor::{Result, Tensor, ensure};

use crate::Gradients;
use crate::backward::seeds;
use crate::gradients::tracked;
use crate::tape::{Key, Link, Replay, Targets};

/// One pass that has yet to run. It serves `tapegrad-train`, and is no part of the public API.
#[doc(hidden)]
pub struct ReportingPass {
    seeds: Vec<(Link, Tensor)>,
    positions: BTreeMap<Key, usize>,
}

impl ReportingPass {
    /// The pass of `factor × loss` for the op `op`, which watches the tracked `leaves`.
    #[track_caller]
    pub fn new(op: &'static str, loss: &Tensor, factor: f64, leaves: &[Tensor]) -> Result<Self> {
        let dtype = loss.dtype();
        let shape = loss.shape();
        let is_number = loss.numel() == 1 && !loss.is_complex();
        ensure!(is_number, Autograd, op, "the loss is {dtype} {shape:?}, not one real number");
        let mut positions = BTreeMap::new();
        for (position, leaf) in leaves.iter().enumerate() {
            positions.insert(tracked(op, leaf)?.key(), position);
        }
        // A factor that overflows an f16 loss is no error: its infinite gradients tell a scaler to back off.
        let seed = loss.ones_like()?.mul(factor)?;
        Ok(Self { seeds: seeds(op, &[(loss.clone(), seed)])?, positions })
    }

    /// Adds to `gradients`, and calls `report` with the position of each watched leaf as soon as its total is there.
    pub fn run(
        self,
        gradients: &mut Gradients,
        report: &mut dyn FnMut(usize, &mut Gradients) -> Result<()>,
    ) -> Result<()> {
        let targets = Targets::leaves();
        Replay { level: 0, targets, retain: false, record: false }.run(self.seeds, &mut |key, grad| {
            gradients.accumulate(key, grad)?;
            self.positions.get(&key).map_or(Ok(()), |&position| report(position, gradients))
        })
    }
}
