//! Collectives between GPUs. They are never recorded, so they are no primitives.

use std::time::Duration;

#[cfg(feature = "cuda")]
use tapegrad_core::family::Holder;
use tapegrad_core::ops::collective::Collective;

use crate::{Device, Result, Tensor};

/// One GPU's end of NCCL.
pub struct Nccl(
    #[cfg(feature = "cuda")] tapegrad_cuda::nccl::Communicator,
    #[cfg(not(feature = "cuda"))] std::convert::Infallible,
);

#[cfg_attr(not(feature = "cuda"), allow(unused_variables))]
impl Nccl {
    /// Connects `[rank, ranks]` to the other ranks. `share` broadcasts a host tensor from rank 0. A collective that is
    /// not done after `timeout` fails every later wait for the `device`, which must be a GPU.
    pub fn open(
        device: &Device,
        place: [usize; 2],
        timeout: Duration,
        share: &dyn Fn(Tensor) -> Result<Tensor>,
    ) -> Result<Self> {
        #[cfg(feature = "cuda")]
        if let crate::device::Kind::Cuda(context) = device.0 {
            use tapegrad_cuda::nccl::{Communicator, Id};
            let share = |Id(mut id)| -> Result<Id> {
                let shared = share(Tensor::new(id)?)?.to_vec()?;
                id.copy_from_slice(&shared);
                Ok(Id(id))
            };
            return Communicator::open(context, place, timeout, share).map(Self);
        }
        unreachable!("{device} is no GPU")
    }

    /// Queues a collective on a vector that is on a GPU. No op may use the result before [`finish`](Self::finish).
    pub fn start(&mut self, collective: Collective, input: &Tensor) -> Result<Tensor> {
        #[cfg(feature = "cuda")]
        {
            let mut input = input.clone();
            input.settle()?;
            Ok(Tensor::wrap(crate::storage::Storage::Cuda(self.0.start(collective, input.array())?)))
        }
        #[cfg(not(feature = "cuda"))]
        match self.0 {}
    }

    /// Makes later ops wait for the collectives that have been started.
    pub fn finish(&mut self) -> Result<()> {
        #[cfg(feature = "cuda")]
        return Ok(self.0.finish()?);
        #[cfg(not(feature = "cuda"))]
        match self.0 {}
    }
}
