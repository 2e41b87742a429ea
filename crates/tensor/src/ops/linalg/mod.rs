//! Products, decompositions, and sparse and quantized matrices.
//!
//! The decompositions take stacks of matrices, in f32, f64 and the complex dtypes.

pub(crate) mod all_pairs;
mod quantized;
pub(crate) mod sparse_by_lookup;

// These are in the order of their topics in the documentation of `Tensor`.
pub(crate) mod matmul;

mod product;

mod einsum;

pub(crate) mod distance;

mod norm;

mod solve;

mod triangular;

mod least_squares;

mod determinant;

mod cholesky;

mod lu;

mod qr;

mod spectral;

mod low_rank;

mod functions;

mod sparse;

use std::sync::Arc;

pub use cholesky::*;
pub use determinant::*;
pub use distance::*;
pub use einsum::*;
pub use functions::*;
pub use least_squares::*;
pub use low_rank::*;
pub use lu::*;
pub use matmul::*;
pub use norm::*;
pub use product::*;
pub use qr::*;
pub use quantized::*;
pub use solve::*;
pub use sparse::*;
pub use spectral::*;
use tapegrad_core::Sizes;
pub use triangular::*;

use crate::autocast::{Policy, Scope};
use crate::call::{apply, apply_many};
use crate::ops::elementwise::promotion::{broadcast_shape, epsilon};
use crate::primitive::{Custom, Linalg, Outputs, Primitive};
use crate::{DType, Result, Tensor, bail, ensure};

impl Tensor {
    /// The rows and columns of a stack of matrices of any dtype.
    #[track_caller]
    fn sides(&self, op: &'static str) -> Result<[usize; 2]> {
        let Some(&sides) = self.shape().last_chunk() else {
            bail!(Shape, op, "expected a matrix or a stack of them, but the shape is {:?}", self.shape());
        };
        Ok(sides)
    }

    /// The side of a stack of square matrices of any dtype.
    #[track_caller]
    fn square_side(&self, op: &'static str) -> Result<usize> {
        let [rows, cols] = self.sides(op)?;
        ensure!(rows == cols, Shape, op, "expected square matrices, but the shape is {:?}", self.shape());
        Ok(rows)
    }

    /// The dimensions in front of the matrices.
    fn batch(&self) -> &[usize] {
        &self.shape()[..self.dim().saturating_sub(2)]
    }

    #[track_caller]
    fn check_precision(&self, op: &'static str) -> Result<()> {
        let dtype = self.dtype();
        let fits = matches!(dtype.to_real(), DType::F32 | DType::F64);
        ensure!(fits, DType, op, "expected f32, f64 or a complex dtype, but the tensor is {dtype}");
        Ok(())
    }

    /// The broadcast batch dimensions of two stacks of matrices, which must have one dtype, fit for decompositions.
    #[track_caller]
    fn common_batch(&self, op: &'static str, other: &Tensor) -> Result<Sizes> {
        self.check_precision(op)?;
        let own = self.dtype();
        let others = other.dtype();
        ensure!(own == others, DType, op, "the operands must have one dtype, but are {own} and {others}");
        broadcast_shape(op, [self.batch(), other.batch()].into_iter())
    }

    #[track_caller]
    fn decompose<const N: usize>(&self, op: &'static str, how: Linalg) -> Result<[Tensor; N]> {
        if let Some(scope) = Scope::enter(Policy::FULL, [self]) {
            return scope.cast(self)?.decompose(op, how);
        }
        self.sides(op)?;
        self.check_precision(op)?;
        apply_many(op, how, [self.clone()])
    }

    /// The diagonal of each matrix.
    #[track_caller]
    fn diagonals(&self) -> Result<Tensor> {
        self.diagonal_with(|o| o.dim1(-2).dim2(-1))
    }

    /// What lies below the diagonal.
    #[track_caller]
    fn strictly_lower(&self) -> Result<Tensor> {
        self.tril_with(|o| o.diagonal(-1))
    }

    /// An identity matrix with this tensor's dtype and device.
    #[track_caller]
    fn identity(&self, rows: usize, cols: usize) -> Result<Tensor> {
        Tensor::eye_with(rows, |o| o.m(cols).like(self))
    }

    /// What PyTorch returns in place of a result that was not asked for.
    #[track_caller]
    fn empty_result(&self, dtype: DType) -> Result<Tensor> {
        Tensor::zeros_with(0, |o| o.like(self).dtype(dtype))
    }

    /// The distance from 1 to the next number of this tensor's precision.
    fn epsilon(&self) -> f64 {
        epsilon(self.dtype())
    }
}

/// A composite with a derivative of its own, where that of its steps would be slower or would not exist.
struct Formula {
    value: fn(inputs: &[Tensor]) -> Result<Tensor>,
    /// The gradients of the leading inputs. The others are constants, computed from those.
    gradients: fn(g: &Tensor, inputs: &[Tensor], value: &Tensor) -> Result<Vec<Tensor>>,
}

impl Formula {
    #[track_caller]
    fn apply(self, op: &'static str, inputs: impl AsMut<[Tensor]>) -> Result<Tensor> {
        apply(op, Primitive::Custom(Arc::new(self)), inputs)
    }
}

impl Custom for Formula {
    fn output_count(&self) -> usize {
        1
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Outputs> {
        Ok(Outputs::from_elem((self.value)(inputs)?, 1))
    }

    fn backward(&self, grads: &[Tensor], inputs: &[Tensor], outputs: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let mut gradients = (self.gradients)(&grads[0], inputs, &outputs[0])?.into_iter();
        inputs.iter().map(|input| gradients.next().map(|g| g.sum_to_size(input.shape())).transpose()).collect()
    }
}
