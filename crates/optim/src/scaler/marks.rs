//! How gradients tell which scale their loss was multiplied with.
//!
//! A *mark* is a parameter that is always 0 and stands for one scale. It is added to each loss that has that scale, so
//! the backward pass gives it a gradient, which stays with the others however they are accumulated, cloned or delayed.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tapegrad_autograd::{Gradients, Param};
use tapegrad_tensor::{Device, Result, Tensor};

/// The most marks that are kept: enough for every power of two in f32.
const CAPACITY: usize = 256;

/// What a mark says of the gradients beside it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scaling {
    By(f64),
    /// They have been unscaled.
    Undone,
}

/// The marks of a scaler, which its clones share.
#[derive(Clone, Debug, Default)]
pub(super) struct Marks(Arc<Mutex<Issued>>);

#[derive(Debug, Default)]
struct Issued {
    /// The one that was used last comes last.
    marks: VecDeque<Mark>,
    losses: u64,
}

#[derive(Debug)]
struct Mark {
    scaling: Scaling,
    device: Device,
    param: Param,
}

impl Marks {
    /// `loss`, which has been multiplied by `scale`, with a mark that says so.
    #[track_caller]
    pub(super) fn mark_loss(&self, loss: &Tensor, scale: f64) -> Result<Tensor> {
        let mut issued = self.lock();
        issued.losses += 1;
        loss.add(issued.mark(Scaling::By(scale), loss.device())?)
    }

    /// Notes in `gradients` that they have been unscaled.
    #[track_caller]
    pub(super) fn mark_undone(&self, gradients: &mut Gradients, device: Device) -> Result<()> {
        let mark = self.lock().mark(Scaling::Undone, device)?;
        let zero = mark.tensor()?.detach();
        gradients.insert(mark, zero)
    }

    /// Takes the marks out of `gradients`, and gives each scaling that they stand for once.
    pub(super) fn take(&self, gradients: &mut Gradients) -> Vec<Scaling> {
        let mut found = Vec::new();
        for mark in &self.lock().marks {
            if gradients.remove(&mark.param).is_some() && !found.contains(&mark.scaling) {
                found.push(mark.scaling);
            }
        }
        found
    }

    /// How many losses have been marked.
    pub(super) fn losses(&self) -> u64 {
        self.lock().losses
    }

    fn lock(&self) -> MutexGuard<'_, Issued> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Issued {
    #[track_caller]
    fn mark(&mut self, scaling: Scaling, device: Device) -> Result<Param> {
        let known = self.marks.iter().rposition(|mark| mark.scaling == scaling && mark.device == device);
        let param = match known.and_then(|index| self.marks.remove(index)) {
            Some(mark) => mark.param,
            None => Param::new(Tensor::zeros_with((), |o| o.device(&device))?)?,
        };
        if self.marks.len() == CAPACITY {
            self.marks.pop_front();
        }
        self.marks.push_back(Mark { scaling, device, param: param.clone() });
        Ok(param)
    }
}
