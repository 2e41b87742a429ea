//! The distances between all pairs of rows, without storing their differences.

use crate::family::{Holder, arrays};
use crate::signature::{exactly, gives, require};
use crate::{Array, Backend, Error, Family, Memory, Result, Signature, Signatures};

/// How the difference of two rows is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    /// By the sum of its magnitudes.
    Manhattan,
    /// By the root of the sum of its squares.
    Euclidean,
}

/// The fused primitives of distances, for `a: [.., P, M]` and `b: [.., R, M]` of f32 or f64.
#[derive(Clone, Copy, Debug, PartialEq, strum::VariantNames)]
pub enum DistanceOp {
    /// `[a, b] -> [y]`, which is `[.., P, R]`.
    Forward(Metric),
    /// `[dy, y, a, b] -> [da]`. A distance of zero has no gradient. With the two sides swapped, this gives `db`.
    Backward(Metric),
}

/// The kernels of [`DistanceOp`]. A back end without them gets the composite forms.
pub trait DistanceKernels<M>: Sized {
    /// The distance of each row of `a` to each row of `b`.
    fn distances(self, _metric: Metric, _a: &Array<M>, _b: &Array<M>) -> Result<Array<M>> {
        Err(Error::NoKernel)
    }

    /// The gradient of the first of the `rows`, from their `distances` and the gradient of those.
    fn distances_backward(
        self,
        _metric: Metric,
        _grad: &Array<M>,
        _distances: &Array<M>,
        _rows: [&Array<M>; 2],
    ) -> Result<Array<M>> {
        Err(Error::NoKernel)
    }
}

impl Family for DistanceOp {
    fn outputs(&self, inputs: &[Signature]) -> Option<Signatures> {
        match self {
            Self::Forward(_) => gives([forward_output(inputs)?]),
            Self::Backward(_) => {
                let ([grad, distances], rows) = inputs.split_first_chunk()?;
                require(forward_output(rows)? == *distances && grad == distances)?;
                gives([rows[0].clone()])
            }
        }
    }

    fn add_batch_dim(&mut self) -> bool {
        true
    }

    fn run<M: Memory>(&self, backend: impl Backend<M>, inputs: &mut [impl Holder<M>]) -> Result<Vec<Array<M>>> {
        Ok(vec![match *self {
            Self::Forward(metric) => {
                let [a, b] = arrays(inputs);
                backend.distances(metric, a, b)?
            }
            Self::Backward(metric) => {
                let [grad, distances, a, b] = arrays(inputs);
                backend.distances_backward(metric, grad, distances, [a, b])?
            }
        }])
    }
}

fn forward_output(inputs: &[Signature]) -> Option<Signature> {
    let [a, b] = exactly(inputs)?;
    let &[a_rows, width] = a.shape.last_chunk()?;
    let &[b_rows, _] = b.shape.last_chunk()?;
    require(a.accumulator().and(b.accumulator())? == a.dtype && a.with_last(2, &[b_rows, width])? == *b)?;
    a.with_last(2, &[a_rows, b_rows])
}
