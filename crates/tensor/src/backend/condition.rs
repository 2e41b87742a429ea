//! A decision that a GPU can act on before the host has heard of it.

use std::fmt;
use std::sync::{Arc, OnceLock};

#[cfg(feature = "cuda")]
use tapegrad_core::family::Holder;

use crate::{Result, Tensor};

/// One bool on any device. Reading it waits only for the ops that were called before it was made.
#[derive(Clone)]
pub struct Condition(Arc<Shared>);

struct Shared {
    tensor: Tensor,
    #[cfg(feature = "cuda")]
    flag: Option<tapegrad_cuda::Flag>,
    value: OnceLock<bool>,
}

impl Condition {
    /// `tensor` must be an untracked bool with no dimensions.
    pub fn new(mut tensor: Tensor) -> Result<Self> {
        tensor.settle()?;
        Ok(Self(Arc::new(Shared {
            #[cfg(feature = "cuda")]
            flag: tensor.device().is_cuda().then(|| tapegrad_cuda::Flag::new(tensor.array())).transpose()?,
            tensor,
            value: OnceLock::new(),
        })))
    }

    /// For a kernel to read.
    pub fn tensor(&self) -> &Tensor {
        &self.0.tensor
    }

    /// Its value.
    pub fn holds(&self) -> Result<bool> {
        if let Some(&value) = self.0.value.get() {
            return Ok(value);
        }
        let value = self.read()?;
        Ok(*self.0.value.get_or_init(|| value))
    }

    fn read(&self) -> Result<bool> {
        #[cfg(feature = "cuda")]
        if let Some(flag) = &self.0.flag {
            return Ok(flag.read()?);
        }
        self.0.tensor.item()
    }
}

impl fmt::Debug for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Condition").field(&self.0.value.get()).finish()
    }
}
