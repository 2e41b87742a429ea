//! Separable linear resampling: each dimension is multiplied by a sparse matrix that a [`Filter`] describes.

mod filter;
mod taps;

pub use filter::{Border, Curve, Divisor, Filter};
pub use taps::{Axis, Taps};

use crate::family::Holder;
use crate::signature::{gives, require, single};
use crate::{Array, Backend, Family, Memory, Result, Signature, Signatures};

/// `[x] -> [y]`: each of these distinct dimensions multiplied by its sparse matrix.
#[derive(Clone, Debug, PartialEq)]
pub struct Resample(pub Vec<Axis>);

/// The kernel of [`Resample`].
pub trait ResampleKernels<M> {
    /// Multiplies each of the dimensions that `axes` name by its sparse matrix. The result has the memory order of `x`.
    fn resample(self, x: &Array<M>, axes: &[Axis]) -> Result<Array<M>>;
}

impl Family for Resample {
    fn outputs(&self, inputs: &[Signature]) -> Option<Signatures> {
        let x = single(inputs)?;
        let mut output = x.clone();
        for (position, axis) in self.0.iter().enumerate() {
            let is_distinct = self.0[..position].iter().all(|earlier| earlier.dim != axis.dim);
            require(is_distinct && *x.shape.get(axis.dim)? == axis.transpose().result_size())?;
            output = output.with_size(axis.dim, axis.result_size())?;
        }
        gives([output])
    }

    fn add_batch_dim(&mut self) -> bool {
        self.0.iter_mut().for_each(|axis| axis.dim += 1);
        true
    }

    fn run<M: Memory>(&self, backend: impl Backend<M>, inputs: &mut [impl Holder<M>]) -> Result<Vec<Array<M>>> {
        Ok(vec![backend.resample(inputs[0].array(), &self.0)?])
    }
}
